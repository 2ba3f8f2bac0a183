"""Block means and Gaussian smoothing of maps [..., y, x], in forms that are fast on a CPU."""

from typing import Any

import jax
import jax.numpy as jnp
from einops import reduce


def coarsen(maps: Any, factor: int) -> Any:
    """Means of square blocks, in NumPy or JAX. A block with a NaN is NaN.

    It halves by slices for as long as it can: in both libraries that beats a reduction.
    """
    while factor % 2 == 0:
        maps = maps[..., ::2, :] + maps[..., 1::2, :]
        maps, factor = (maps[..., ::2] + maps[..., 1::2]) / 4, factor // 2
    if factor == 1:
        return maps
    return reduce(maps, "... (h i) (w j) -> ... h w", "mean", i=factor, j=factor)


def fill_blocks(maps: Any, factor: int) -> Any:
    """Each value in all pixels of a square block, in NumPy or JAX."""
    return maps.repeat(factor, -1).repeat(factor, -2)


def gaussian_matrix(size: int, sigma: jax.Array | float, reach: float) -> jax.Array:
    """Smooths one axis, with zeros outside it, at the same cost for any `sigma`.

    The bell is cut at `reach` sigmas: its far tails would be slow denormal numbers.
    """
    index = jnp.arange(size, dtype=jnp.float32)
    distance = jnp.abs(index[:, None] - index) / sigma
    bell = jnp.exp(-0.5 * jnp.minimum(distance, reach) ** 2) / (sigma * (2 * jnp.pi) ** 0.5)
    return jnp.where(distance <= reach, bell, 0)
