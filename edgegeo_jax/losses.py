"""Loss terms on (batch, y, x) fields. Each returns one value per example."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange

from edgegeo_jax.grids import laplacian, neighbours, repeat
from precip_common.numerics.layers import masked_mean

HAAR_LEVELS = 4
CHARBONNIER = 1e-3


def _mean(values: jax.Array) -> jax.Array:
    return values.mean((-2, -1))


def power(field: jax.Array) -> jax.Array:
    """|F field|^2 for the orthonormal Fourier transform F of square fields.

    F is applied as matrices, because an FFT would gather a batch that is spread over devices.
    """
    matrix = np.fft.fft(np.eye(field.shape[-1]), norm="ortho")
    parts = np.stack([matrix.real, matrix.imag]).astype("float32")
    both = jnp.einsum("pki,bij,qlj->pqbkl", parts, field, parts, precision="highest")
    return (both[0, 0] - both[1, 1]) ** 2 + (both[0, 1] + both[1, 0]) ** 2


def fft_loss(error: jax.Array) -> jax.Array:
    """The mean of |F error|^2. By Parseval's theorem that is the mean squared error."""
    return _mean(error**2)


def amplitude_loss(field: jax.Array, truth: jax.Array) -> jax.Array:
    """The mean of (|F field| - |F truth|)^2: the other reading of "FFT loss", blind to phase."""
    return _mean((jnp.sqrt(power(field) + 1e-12) - jnp.sqrt(power(truth) + 1e-12)) ** 2)


def haar_loss(error: jax.Array) -> jax.Array:
    """The mean squares of the three orthonormal Haar detail bands, summed over four levels."""
    chex.assert_rank(error, 3)
    total = jnp.zeros(len(error))
    for _ in range(HAAR_LEVELS):
        p, q, r, s = rearrange(error, "b (h i) (w j) -> (i j) b h w", i=2, j=2) / 2
        total += _mean((p + q - r - s) ** 2 + (p - q + r - s) ** 2 + (p - q - r + s) ** 2)
        error = p + q + r + s
    return total


def edge_loss(error: jax.Array, observed: jax.Array) -> jax.Array:
    """The mean of sqrt(Lap(error)^2 + 0.001^2), where the pixels around were observed."""
    chex.assert_equal_shape([error, observed])
    charbonnier = jnp.sqrt(laplacian(error) ** 2 + CHARBONNIER**2)
    return masked_mean(charbonnier, jnp.stack(neighbours(observed)).all(0))


def relative_loss(error: jax.Array, coarse: jax.Array) -> jax.Array:
    """The squared error over (cell's rain + 0.2 mm/h)^1.5, which is roughly how it grows.

    One downpour then does not outweigh all other examples. The weight depends on the input alone,
    so the best answer is still the conditional mean.
    """
    return _mean(error**2 / (repeat(coarse) + 0.2) ** 1.5)


def spread_loss(error: jax.Array, spread: jax.Array, counted: jax.Array) -> jax.Array:
    """Laplace's negative log-likelihood, which is least where `spread` is the mean of |error|."""
    chex.assert_rank(error, 3)
    return _mean((jnp.abs(error) / spread + jnp.log(spread)) * counted)
