"""The interpolations that a downscaler has to beat."""

import jax
import numpy as np

from edgegeo_jax.grids import bicubic, conserve, fill_missing, repeat


@jax.jit
def _interpolations(coarse: jax.Array) -> tuple[jax.Array, jax.Array]:
    fine = bicubic(coarse[None]).clip(0)
    return fine, conserve(fine, coarse[None])


def interpolations(coarse: np.ndarray) -> dict[str, np.ndarray]:
    """Bicubic interpolation, as it is and with each cell scaled to its rain: (1, y, x) each."""
    fields, missing = _interpolations(fill_missing(coarse)), repeat(np.isnan(coarse))
    names = "bicubic", "conserving bicubic"
    return {name: np.where(missing, np.nan, fine) for name, fine in zip(names, fields, strict=True)}
