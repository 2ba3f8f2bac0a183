"""The coarse grid that motion is estimated on: pooling onto it, smoothing on it, leaving it.

Functions act on the last two axes. NaN is not observed.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from precip_common.numerics.filters import gaussian_matrix

CELL = 8  # pixels along a cell's side
REACH = 6  # standard deviations at which a Gaussian is cut
_product = functools.partial(jnp.linalg.multi_dot, precision="highest")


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
    rows, columns = (gaussian_matrix(size, sigma, REACH) for size in x.shape[-2:])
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


def extreme(x: jax.Array, pick: Callable[[jax.Array, jax.Array], jax.Array]) -> jax.Array:
    """`jnp.fmin` or `jnp.fmax` over each 3 x 3 neighbourhood."""
    x = jnp.pad(x, [(0, 0)] * (x.ndim - 2) + [(1, 1)] * 2, constant_values=jnp.nan)
    x = pick(pick(x[..., :-2, :], x[..., 1:-1, :]), x[..., 2:, :])
    return pick(pick(x[..., :-2], x[..., 1:-1]), x[..., 2:])


def divergent_part(flow: jax.Array, wavelength: float) -> jax.Array:
    """The part of a flow (2, h, w) that spreads or gathers, in waves shorter than `wavelength`.

    It is the gradient of a potential that is zero on the grid's edge (Helmholtz), so a uniform flow
    has none. Of a wave of exactly `wavelength` cells it holds half.
    """
    (ky, sin_y, cos_y), (kx, sin_x, cos_x) = (_waves(size) for size in flow.shape[1:])
    down, across = _product([cos_y, flow[0], sin_x.T]), _product([sin_y, flow[1], cos_x.T])
    return _gathering(ky[:, None] * down + kx * across, wavelength)


def outflow(divergence: jax.Array, wavelength: float) -> jax.Array:
    """The flow (2, h, w) without rotation that has `divergence`, up to `wavelength` as above."""
    (_, sin_y, _), (_, sin_x, _) = (_waves(size) for size in divergence.shape)
    return _gathering(-_product([sin_y, divergence, sin_x.T]), wavelength)


def _gathering(convergence: jax.Array, wavelength: float) -> jax.Array:
    """Solves the screened Poisson equation for a convergence that is given in sines."""
    (ky, sin_y, cos_y), (kx, sin_x, cos_x) = (_waves(size + 1) for size in convergence.shape)
    potential = convergence / (ky[:, None] ** 2 + kx**2 + (2 * jnp.pi / wavelength) ** 2)
    slopes = [cos_y.T, ky[:, None] * potential, sin_x], [sin_y.T, kx * potential, cos_x]
    return jnp.stack([_product(slope) for slope in slopes])


def _waves(size: int) -> list[np.ndarray]:
    """Wavenumbers, and their orthonormal sines and cosines (wave, cell), but for the constant."""
    k = np.pi * np.arange(1, size) / size
    phase, norm = k[:, None] * (np.arange(size) + 0.5), (2 / size) ** 0.5
    return [x.astype("float32") for x in (k, norm * np.sin(phase), norm * np.cos(phase))]
