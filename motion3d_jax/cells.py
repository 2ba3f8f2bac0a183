"""The coarse grid that motion is estimated on: pooling onto it, smoothing on it, leaving it.

Functions act on the last two axes. NaN is not observed.
"""

import jax
import jax.numpy as jnp

from precip_common.numerics.filters import gaussian_matrix

CELL = 8  # pixels along a cell's side


def pad_to_multiple(x: jax.Array, multiple: int, value: float = jnp.nan) -> jax.Array:
    """Extends the grid to the south and the east."""
    extra = [(0, 0)] * (x.ndim - 2) + [(0, -size % multiple) for size in x.shape[-2:]]
    return jnp.pad(x, extra, constant_values=value)


def pool_known(x: jax.Array) -> jax.Array:
    """Means of the observed pixels in 2 x 2 blocks that are at least half observed."""
    corners = [x[..., row::2, column::2] for column in (0, 1) for row in (0, 1)]
    count = sum((~jnp.isnan(corner)).astype(x.dtype) for corner in corners)
    total = sum(jnp.where(jnp.isnan(corner), 0, corner) for corner in corners)
    return jnp.where(count >= 2, total / count, jnp.nan)


def blur(x: jax.Array, sigma: jax.Array | float) -> jax.Array:
    """A Gaussian filter with zeros outside."""
    rows, columns = (gaussian_matrix(size, sigma, reach=6) for size in x.shape[-2:])
    return jnp.matmul(jnp.matmul(rows, x, precision="highest"), columns, precision="highest")


def blur_known(x: jax.Array, sigma: jax.Array | float) -> jax.Array:
    """The Gaussian mean of what is observed nearby, at the observed cells."""
    known = ~jnp.isnan(x)
    total, weight = blur(jnp.stack([jnp.where(known, x, 0), known]), sigma)
    return jnp.where(known, total / weight, jnp.nan)


def refine(x: jax.Array, factor: int) -> jax.Array:
    """Bilinear interpolation onto a finer grid with the same outer edges."""
    shape = (*x.shape[:-2], x.shape[-2] * factor, x.shape[-1] * factor)
    return jax.image.resize(x, shape, "linear") if factor > 1 else x


def gradient(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Central differences along rows and along columns; NaN at the border."""
    x = jnp.pad(x, 1, constant_values=jnp.nan)
    return (x[2:, 1:-1] - x[:-2, 1:-1]) / 2, (x[1:-1, 2:] - x[1:-1, :-2]) / 2
