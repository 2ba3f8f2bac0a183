"""Examples that cost more than a training step, computed once and kept on disk."""

import hashlib
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import grain
import jax
import numpy as np
from jax.experimental import multihost_utils
from tqdm.auto import tqdm

from precip_common.datasets.store import mapped
from precip_common.files import replacing, require_space
from precip_common.training.batches import reading_threads

SHARD = 64  # examples in a file


def cached(
    examples: grain.MapDataset,
    folder: Path,
    recipe: object,
    compute: Callable[[Iterable], Iterator] = iter,
) -> grain.MapDataset:
    """What `compute` makes of `examples`, dicts of arrays of fixed shapes, as memory maps.

    Hosts share the work, and a stopped run keeps its finished files. A cache of another `recipe`
    in `folder` is replaced.
    """
    digest = hashlib.sha256(repr((recipe, len(examples))).encode()).hexdigest()
    current = folder.resolve() / digest[:16]
    for outdated in set(current.parent.glob("*")) - {current}:
        shutil.rmtree(outdated, ignore_errors=True)  # another host may be at it too
    files = {start: current / f"{start}.npy" for start in range(0, len(examples), SHARD)}
    mine = list(files)[jax.process_index() :: jax.process_count()]
    threads = reading_threads()
    if missing := [start for start in mine if not files[start].exists()]:
        record = np.dtype(
            [(name, x.dtype, x.shape) for name, x in next(compute([examples[0]])).items()],
            align=True,
        )
        size = record.itemsize * min(SHARD * len(missing), len(examples))
        require_space(current, size, "The cache of examples")
        for start in tqdm(missing, f"preparing {folder.name}", unit="file", delay=2):
            part = examples[start : start + SHARD]
            rows = np.zeros(len(part), record)
            feed = part.to_iter_dataset(grain.ReadOptions(threads, 2 * threads))
            for row, example in zip(rows, compute(feed), strict=True):
                for name, value in example.items():
                    row[name] = value
            with replacing(files[start]) as partial:
                np.save(partial, rows)
    multihost_utils.sync_global_devices("examples")

    def read(index: int) -> dict[str, np.ndarray]:
        rows = mapped(files[index - index % SHARD])
        return {name: rows[name][index % SHARD] for name in rows.dtype.names or ()}

    return grain.MapDataset.range(len(examples)).map(read)
