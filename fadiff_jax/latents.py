"""Training windows encoded once and kept on disk. Encoding costs more than a denoiser's step."""

import functools
import hashlib
from pathlib import Path
from typing import Any

import grain
import jax
import jax.numpy as jnp
import numpy as np

from fadiff_jax.model import FADiff, observed_cells
from precip_common.backend import Params, on_devices
from precip_common.training import records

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
    """`encode_window` of every window, kept under `folder` for these weights and this `recipe`."""
    weights = hashlib.sha256(b"".join(np.asarray(x).tobytes() for x in jax.tree.leaves(params)))
    encode = functools.partial(on_devices, jax.jit(functools.partial(encode_window, model)), params)
    return records.cached(
        windows, folder, (recipe, model.latent_scale, weights.hexdigest()), encode
    )


def crop(example: Example, rows: slice, columns: slice) -> Example:
    """A window, in latent cells, of an example's arrays."""
    return {name: x[:, rows, columns] for name, x in example.items()}
