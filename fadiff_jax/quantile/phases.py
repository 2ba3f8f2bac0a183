"""Pixels held by their place in a cell: [..., 4, 4, y / 4, x / 4].

In this layout, interpolating from cells to pixels is a sum of whole planes, which fuses with
whatever uses it. Maps on cells are [..., y / 4, x / 4].
"""

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange

from fadiff_jax.settings import FACTOR

OFFSETS = (np.arange(FACTOR, dtype="float32") + 0.5) / FACTOR - 0.5  # from the cell's centre


def to_phases(frames: jax.Array) -> jax.Array:
    """From [..., y, x]."""
    return rearrange(frames, "... (h i) (w j) -> ... i j h w", i=FACTOR, j=FACTOR)


def to_frames(phases: jax.Array) -> jax.Array:
    """The inverse of `to_phases`."""
    return rearrange(phases, "... i j h w -> ... (h i) (w j)")


def cell_means(phases: jax.Array) -> jax.Array:
    """The mean of each cell's pixels."""
    planes = (phases[..., i, j, :, :] for i, j in np.ndindex(FACTOR, FACTOR))
    return sum(planes, jnp.zeros(())) / FACTOR**2


def pair_means(phases: jax.Array) -> jax.Array:
    """The mean of each 2 x 2 pixels, in all four of them."""
    rows = phases[..., ::2, :, :, :] + phases[..., 1::2, :, :, :]
    return ((rows[..., ::2, :, :] + rows[..., 1::2, :, :]) / 4).repeat(2, -3).repeat(2, -4)


def interpolate(cells: jax.Array) -> jax.Array:
    """Bilinear values at every pixel, with the edge continued."""
    before, own, after = (
        jnp.asarray(w[:, None, None])
        for w in ((-OFFSETS).clip(0), 1 - abs(OFFSETS), OFFSETS.clip(0))
    )
    x = jnp.pad(cells, [(0, 0)] * (cells.ndim - 2) + [(1, 1), (1, 1)], "edge")[..., None, :, :]
    x = (before * x[..., :-2, :] + own * x[..., 1:-1, :] + after * x[..., 2:, :])[..., None, :, :]
    return before * x[..., :-2] + own * x[..., 1:-1] + after * x[..., 2:]
