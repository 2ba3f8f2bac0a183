"""Training windows encoded once and kept on disk. Encoding costs more than a denoiser's step."""

import functools
import hashlib
import shutil
from pathlib import Path
from typing import Any

import grain
import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from tqdm.auto import tqdm

from fadiff_jax.model import FADiff, observed_cells
from precip_common.backend import Params, on_devices
from precip_common.datasets.store import mapped
from precip_common.files import replacing, require_space
from precip_common.training.batches import reading_threads

SHARD = 64  # windows in a file
Example = dict[str, np.ndarray]


def encode_window(model: FADiff, params: Params, window: jax.Array) -> dict[str, jax.Array]:
    """A window [time, y, x] as one forecast's `given`, with the future that it should predict."""
    history, future = jnp.split(window, [model.settings.history])
    prepared = model.prepare(history, model.flow(history))
    example = jax.tree.map(
        lambda x: x[0], model.condition(params, jax.tree.map(lambda x: x[None], prepared))
    )
    example["target"], example["target_std"] = model.encode(params, model.scaling.compress(future))
    example["known"] = observed_cells(future)
    return {name: x if x.dtype == bool else x.astype(jnp.float16) for name, x in example.items()}


def cached(
    model: FADiff, params: Params, windows: grain.MapDataset, folder: Path, recipe: Any
) -> grain.MapDataset[Example]:
    """`encode_window` of every window, as memory maps under `folder`.

    Hosts share the work, and a stopped run keeps its finished files. A cache made with other
    weights or another `recipe` is replaced.
    """
    digest = hashlib.sha256(repr((recipe, model.latent_scale, len(windows))).encode())
    for array in jax.tree.leaves(params):
        digest.update(np.asarray(array).tobytes())
    current = folder.resolve() / digest.hexdigest()[:16]
    for outdated in set(current.parent.glob("*")) - {current}:
        shutil.rmtree(outdated, ignore_errors=True)  # another host may be at it too
    files = [current / f"{start}.npy" for start in range(0, len(windows), SHARD)]
    mine = list(enumerate(files))[jax.process_index() :: jax.process_count()]
    if missing := [(number, file) for number, file in mine if not file.exists()]:
        encode, threads = jax.jit(functools.partial(encode_window, model)), reading_threads()
        shapes = jax.eval_shape(encode, params, windows[0])
        record = np.dtype([(name, x.dtype, x.shape) for name, x in shapes.items()], align=True)
        size = record.itemsize * min(SHARD * len(missing), len(windows))
        require_space(current, size, "The cache of latents")
        for number, file in tqdm(missing, f"encoding {folder.name}", unit="file", delay=2):
            part = windows[number * SHARD : (number + 1) * SHARD]
            rows = np.zeros(len(part), record)
            feed = part.to_iter_dataset(
                grain.ReadOptions(threads, prefetch_buffer_size=2 * threads)
            )
            for row, example in zip(rows, on_devices(encode, params, feed), strict=True):
                for name, value in example.items():
                    row[name] = value
            with replacing(file) as partial:
                np.save(partial, rows)
    multihost_utils.sync_global_devices("latents")

    def read(index: int) -> Example:
        rows = mapped(files[index // SHARD])
        return {name: rows[name][index % SHARD] for name in rows.dtype.names or ()}

    return grain.MapDataset.range(len(windows)).map(read)


def crop(example: Example, rows: slice, columns: slice) -> Example:
    """A window, in latent cells, of an example's arrays."""
    return {name: x[:, rows, columns] for name, x in example.items()}
