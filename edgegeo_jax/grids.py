"""Operators between a coarse grid and the one four times finer, on `[..., height, width]` arrays.

`coarsen` and `repeat` take NumPy and JAX arrays alike.
"""

from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from scipy import ndimage

from edgegeo_jax.settings import FACTOR
from precip_common.numerics import filters


def coarsen(fine: Any) -> Any:
    """Each cell's mean. A cell with a missing pixel is missing."""
    return filters.coarsen(fine, FACTOR)


def repeat(coarse: Any) -> Any:
    """Each cell's value in all of its pixels."""
    return filters.fill_blocks(coarse, FACTOR)


def bicubic(coarse: jax.Array) -> jax.Array:
    """Keys' cubic convolution with a = -0.5 (PyTorch and OpenCV use -0.75), half-pixel centres."""
    *leading, height, width = coarse.shape
    return jax.image.resize(coarse, (*leading, FACTOR * height, FACTOR * width), "cubic")


def conserve(fine: jax.Array, coarse: jax.Array) -> jax.Array:
    """Clips `fine` at zero and scales each block so that its mean is the coarse cell's value.

    A block that holds no rain is filled evenly, and a dry cell comes out exactly dry.
    """
    chex.assert_shape(fine, (..., *(FACTOR * side for side in coarse.shape[-2:])))
    fine = jnp.maximum(fine, 0)
    fine = jnp.where(repeat(coarsen(fine) < 1e-12), 1, fine)
    return fine * repeat(coarse / coarsen(fine))


def neighbours(field: jax.Array) -> list[jax.Array]:
    """The 3x3 window around each pixel as nine maps, row by row; edges are replicated."""
    height, width = field.shape[-2:]
    padded = jnp.pad(field, [(0, 0)] * (field.ndim - 2) + [(1, 1), (1, 1)], "edge")
    return [padded[..., i : i + height, j : j + width] for i in range(3) for j in range(3)]


def laplacian(field: jax.Array) -> jax.Array:
    """The five-point stencil, with edges replicated."""
    padded = jnp.pad(field, [(0, 0)] * (field.ndim - 2) + [(1, 1), (1, 1)], "edge")
    vertical = padded[..., :-2, 1:-1] + padded[..., 2:, 1:-1]
    return vertical + padded[..., 1:-1, :-2] + padded[..., 1:-1, 2:] - 4 * field


def fill_missing(field: np.ndarray) -> np.ndarray:
    """One (y, x) map with each NaN replaced by the nearest value, or by 0 if there is none.

    Filling with zeros would make rain seem to end at the edge of the radar's coverage.
    """
    missing = np.isnan(field)
    if missing.all() or not missing.any():
        return np.nan_to_num(field)
    nearest = ndimage.distance_transform_edt(missing, return_distances=False, return_indices=True)
    return field[tuple(nearest)]
