"""The frequency-aware module: a gate on the 3D DCT of [batch, time, height, width, channel]."""

import functools

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import fft

from precip_common.backend import Program

KNOTS = 8  # the spatial gate's values along an axis, from the mean to the Nyquist frequency


@functools.cache
def dct_matrix(size: int) -> np.ndarray:
    """[frequency, position] of the orthonormal DCT-II. Its transpose is its inverse."""
    # Compiled ahead of time, so that it runs at once even while a network is being traced.
    build = Program(lambda: fft.dct(jnp.eye(size), norm="ortho", axis=0), optimised=False)
    return np.asarray(build.jitted.lower().compile()())


def dct3(x: jax.Array, *, inverse: bool = False) -> jax.Array:
    """`dctn` over time and space as three matrix products: faster, and a batch stays sharded.

    Each product takes its axis from one end of an example and leaves it at the other, so none
    needs a transposed copy.
    """
    chex.assert_rank(x, 5)
    batch, *sizes, channels = x.shape
    matrices = [jnp.asarray(dct_matrix(size), x.dtype) for size in sizes]
    if inverse:
        x = jnp.moveaxis(x, -1, 1)
        for matrix in reversed(matrices):
            x = jnp.einsum("kn,brk->bnr", matrix, x.reshape(batch, -1, len(matrix)))
        return x.reshape(batch, *sizes, channels)
    for matrix in matrices:
        x = jnp.einsum("bnr,kn->brk", x.reshape(batch, len(matrix), -1), matrix)
    return jnp.moveaxis(x.reshape(batch, channels, *sizes), 1, -1)


class PaperGate(nn.Module):
    """Eq. 8, IDCT(sigmoid(s) DCT(x)), in closed form: a scale per channel commutes with the DCT."""

    @nn.compact
    def __call__(self, x: jax.Array, level: jax.Array) -> jax.Array:
        return x * nn.sigmoid(self.param("s", nn.initializers.zeros, x.shape[-1:])).astype(x.dtype)


class SpectralGate(nn.Module):
    """Our addition: a gate for each frequency and channel, which starts equal to `PaperGate`.

    Its logit adds a profile along each axis, an offset and a tilt over spatial frequency that
    depend on the noise `level`'s embedding, and a term in the coefficient's own energy, with which
    it can shrink weak coefficients as a Wiener filter does. Spatial profiles are functions of
    cycles per patch, so they serve any grid.
    """

    @nn.compact
    def __call__(self, x: jax.Array, level: jax.Array) -> jax.Array:
        _, frames, height, width, channels = x.shape

        def profile(name: str, rows: int) -> jax.Array:
            return self.param(name, nn.initializers.zeros, (rows, channels))

        ky, kx = np.arange(height) / height, np.arange(width) / width
        vertical = _interpolation(ky) @ profile("y", KNOTS)
        horizontal = _interpolation(kx) @ profile("x", KNOTS)
        by_level = nn.Dense(2 * channels, kernel_init=nn.initializers.zeros)(nn.silu(level))
        offset, tilt = jnp.split(by_level[:, None, None, None], 2, -1)
        plane = (
            vertical[:, None] + horizontal + tilt * np.hypot(ky[:, None], kx)[..., None] + offset
        )
        spectrum = dct3(x)
        energy = spectrum**2 / (1 + spectrum**2)
        logit = plane + profile("time", frames)[:, None, None] + profile("content", 1) * energy
        return dct3(spectrum * nn.sigmoid(logit).astype(x.dtype), inverse=True)


def _interpolation(frequencies: np.ndarray) -> np.ndarray:
    """[frequency, knot] weights of linear interpolation."""
    position = np.minimum(frequencies * KNOTS, KNOTS - 1)
    return np.maximum(1 - np.abs(position[:, None] - np.arange(KNOTS)), 0).astype("float32")
