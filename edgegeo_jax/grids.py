"""Operators between a coarse grid and a finer one, on `[..., height, width]` arrays.

`coarsen` and `repeat` take NumPy and JAX arrays alike.
"""

import functools
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from scipy import ndimage

from edgegeo_jax.settings import FACTOR
from precip_common.numerics import filters

CEILING = 500.0  # mm/h, about 66 dBZ: a radar pixel beyond that is hail or clutter
# Nor does a pixel exceed so many times the heaviest cell around, plus so many mm/h. Radars do hold
# such lone spikes, and a model learns them, but they are clutter.
SPIKE, SPECKLE = 8.0, 5.0


def coarsen(fine: Any, factor: int = FACTOR) -> Any:
    """Each cell's mean. A cell with a missing pixel is missing."""
    return filters.coarsen(fine, factor)


def repeat(coarse: Any, factor: int = FACTOR) -> Any:
    """Each cell's value in all of its pixels."""
    return filters.fill_blocks(coarse, factor)


def bicubic(coarse: jax.Array, factor: int = FACTOR) -> jax.Array:
    """Keys' cubic convolution with a = -0.5 (PyTorch and OpenCV use -0.75), half-pixel centres."""
    *leading, height, width = coarse.shape
    return jax.image.resize(coarse, (*leading, factor * height, factor * width), "cubic")


def error_size(rain: jax.Array) -> jax.Array:
    """(rain + 0.2 mm/h)^0.75, which is roughly how the error of a refinement grows with rain."""
    return (rain + 0.2) ** 0.75


def root(rain: jax.Array) -> jax.Array:
    """The square root, and 0 below 0. Its slope at 0 is taken as 0, so gradients stay finite."""
    return jnp.where(rain > 0, jnp.sqrt(jnp.where(rain > 0, rain, 1)), 0)


def conserve(fine: jax.Array, coarse: jax.Array) -> jax.Array:
    """Clips `fine` at zero and scales each block so that its mean is the coarse cell's value.

    A block that holds no rain is filled evenly, and a dry cell comes out exactly dry.
    """
    factor = fine.shape[-1] // coarse.shape[-1]
    chex.assert_shape(fine, (..., *(factor * side for side in coarse.shape[-2:])))
    fine = jnp.maximum(fine, 0)
    empty = (means := coarsen(fine, factor)) < 1e-12
    gain = jnp.where(empty, 0, coarse / jnp.where(empty, 1, means))
    return fine * repeat(gain, factor) + repeat(jnp.where(empty, coarse, 0), factor)


def capped(fine: jax.Array, coarse: jax.Array) -> jax.Array:
    """Draws a cell's pixels towards its value until none is a spike. Its mean is kept."""
    largest = functools.partial(functools.reduce, jnp.maximum)  # faster on a CPU than a reduction
    rows = largest(fine[..., row::FACTOR, :] for row in range(FACTOR))
    above = largest(rows[..., column::FACTOR] for column in range(FACTOR)) - coarse
    around = largest(neighbours(coarse))
    room = jnp.maximum(jnp.minimum(SPIKE * around + SPECKLE, CEILING) - coarse, 0)
    cut = jnp.where(above > room, 1 - room / jnp.maximum(above, 1e-6), 0)
    return fine + repeat(cut) * (repeat(coarse) - fine)


def neighbours(field: jax.Array) -> list[jax.Array]:
    """The 3x3 window around each pixel as nine maps, row by row; edges are replicated."""
    height, width = field.shape[-2:]
    padded = jnp.pad(field, [(0, 0)] * (field.ndim - 2) + [(1, 1), (1, 1)], "edge")
    return [padded[..., i : i + height, j : j + width] for i in range(3) for j in range(3)]


def laplacian(field: jax.Array) -> jax.Array:
    """The five-point stencil, with edges replicated."""
    leading = [(0, 0)] * (field.ndim - 2)  # no flux through the edges, which takes no copy
    down = jnp.pad(jnp.diff(field, axis=-2), [*leading, (1, 1), (0, 0)])
    across = jnp.pad(jnp.diff(field, axis=-1), [*leading, (0, 0), (1, 1)])
    return jnp.diff(down, axis=-2) + jnp.diff(across, axis=-1)


def fill_missing(field: np.ndarray) -> np.ndarray:
    """One (y, x) map with each NaN replaced by the nearest value, or by 0 if there is none.

    Filling with zeros would make rain seem to end at the edge of the radar's coverage.
    """
    missing = np.isnan(field)
    if missing.all() or not missing.any():
        return np.nan_to_num(field)
    nearest = ndimage.distance_transform_edt(missing, return_distances=False, return_indices=True)
    return field[tuple(nearest)]
