"""The interpolations that a downscaler has to beat."""

import functools

import jax
import numpy as np

from edgegeo_jax.grids import bicubic, conserve, fill_missing, repeat
from edgegeo_jax.settings import FACTOR


@functools.partial(jax.jit, static_argnums=1)
def _interpolations(coarse: jax.Array, factor: int) -> tuple[jax.Array, jax.Array]:
    fine = bicubic(coarse[None], factor).clip(0)
    return fine, conserve(fine, coarse[None])


def interpolations(coarse: np.ndarray, factor: int = FACTOR) -> dict[str, np.ndarray]:
    """Bicubic interpolation, as it is and with each cell scaled to its rain: (1, y, x) each."""
    fields = _interpolations(fill_missing(coarse), factor)
    missing = repeat(np.isnan(coarse), factor)
    names = "bicubic", "conserving bicubic"
    return {name: np.where(missing, np.nan, fine) for name, fine in zip(names, fields, strict=True)}
