"""The deterministic stage: coarse rain to its expected fine field, both in mm/h."""

from typing import Any, NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp

from edgegeo_jax.grids import bicubic, conserve, neighbours, repeat, root
from edgegeo_jax.layers import ZeroConv
from edgegeo_jax.settings import FACTOR, First
from precip_common.numerics.filters import gaussian_matrix
from precip_common.numerics.forms import convolution
from precip_common.numerics.layers import from_patches

TRACE = 0.02  # mm/h; keeps the logarithm of a dry pixel near that of the lightest rain
LOG_GAIN = 6  # bounds the logarithm of a correction, so that it cannot overflow
FLOOR = 0.02  # of a cell's rain is spread evenly, so that any of its pixels can be made wet
SPREAD, LEAST_SPREAD = 0.1, 0.003  # of the root's error: the usual at 1 mm/h, and a floor
SURROUNDINGS = 8.0  # cells: the sigma over which roughness is averaged, a third of a window
USUAL_PIXEL = 1000.0  # metres


class Estimate(NamedTuple):
    """The first stage's result: `mean` and `spread` are (batch, y, x) on the fine grid."""

    mean: jax.Array
    spread: jax.Array  # the expected size of the error of sqrt(mean); 1 if it is not predicted
    features: jax.Array | None = None  # (batch, y, x, channel) on the coarse grid, if it has any


def usual_spread(coarse: jax.Array) -> jax.Array:
    """That of each cell, before anything is learnt."""
    return SPREAD * (coarse + TRACE) ** 0.25


class CentralDifferenceConv(nn.Module):
    """sum_k W_k x(p + k) - theta x(p) sum_k W_k (Yu et al. 2020), as one 3x3 convolution."""

    width: int
    theta: float
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        shape = (3, 3, x.shape[-1], self.width)
        kernel = self.param(
            "kernel", nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform"), shape
        )
        bias = self.param("bias", nn.initializers.zeros, (self.width,))
        kernel = jnp.asarray(kernel).at[1, 1].add(-self.theta * kernel.sum((0, 1)))
        return convolution(x.astype(self.dtype), kernel) + bias.astype(self.dtype)


class PreHFAN(nn.Module):
    """Bicubic interpolation plus three shuffled central difference convolutions (section 3.1.1).

    The convolutions see rain divided by `peak`.
    """

    settings: First
    peak: float
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, coarse: jax.Array, spacing: jax.Array) -> Estimate:
        chex.assert_rank(coarse, 3)
        x = coarse[..., None] / self.peak
        for width in self.settings.widths:
            x = nn.relu(CentralDifferenceConv(width, self.settings.theta, self.dtype)(x))
        x = CentralDifferenceConv(FACTOR**2, self.settings.theta, self.dtype)(x)
        mean = bicubic(coarse) + self.peak * from_patches(x.astype(jnp.float32), FACTOR)[..., 0]
        return Estimate(mean, jnp.ones_like(mean))


class Conserving(nn.Module):
    """Our first stage. It shares out each cell's rain among its pixels, and predicts its own error.

    It sees the logarithm of rain and its central differences, which are the same in drizzle and in
    a downpour of the same shape. It corrects the interpolated root of the rain by a bounded factor.
    """

    settings: First
    dtype: Any = jnp.float32
    remat: bool = False

    @nn.compact
    def __call__(self, coarse: jax.Array, spacing: jax.Array) -> Estimate:
        chex.assert_shape([coarse, spacing], (len(coarse), ...))
        level = jnp.log(coarse + TRACE)
        steps = jnp.stack(neighbours(level), -1) - level[..., None]
        own = jnp.stack([level / 2, coarse > 0], -1)
        x = jnp.concatenate([steps, jnp.tanh(4 * steps), own], -1)
        x = nn.Conv(self.settings.widths[0], (3, 3), dtype=self.dtype)(x)
        block = nn.remat(_Residual) if self.remat else _Residual
        for index, width in enumerate(self.settings.widths):
            x = block(width, self.dtype, name=f"block_{index}")(x)
            if index == 0 and self.settings.roughness:
                read = Roughness(self.settings.roughness, self.dtype, name="roughness")
                x += read(x, coarse > 0, spacing)
        features = x
        x = ZeroConv(2 * FACTOR**2, (1, 1), dtype=self.dtype)(x).astype(jnp.float32)
        gain, breadth = jnp.moveaxis(
            jnp.exp(LOG_GAIN * jnp.tanh(from_patches(x, FACTOR) / 2 / LOG_GAIN)), -1, 0
        )
        cell = repeat(coarse)
        smooth = jnp.maximum(bicubic(root(coarse)), 0) ** 2 + FLOOR * cell
        spread = breadth * repeat(usual_spread(coarse)) + LEAST_SPREAD
        return Estimate(conserve(smooth * gain, coarse), spread, features)


class Roughness(nn.Module):
    """What kind of field this is: learnt energies of the wet cells far around, and the pixel size.

    A few cells cannot tell a noisy radar from a smooth product, but some hundreds can.
    """

    measures: int
    dtype: Any

    @nn.compact
    def __call__(self, x: jax.Array, wet: jax.Array, spacing: jax.Array) -> jax.Array:
        chex.assert_shape(x, (*wet.shape, None))
        energies = nn.Dense(self.measures, dtype=self.dtype)(x).astype(jnp.float32) ** 2
        sums = jnp.concatenate([energies, jnp.ones_like(energies[..., :1])], -1) * wet[..., None]
        down, across = (gaussian_matrix(side, SURROUNDINGS, 2) for side in wet.shape[1:])
        sums = jnp.einsum("xj,byjc->byxc", across, jnp.einsum("yi,bijc->byjc", down, sums))
        # The constants stand for about one wet cell's weight, and for an energy too low to matter.
        means = jnp.log(sums[..., :-1] / (sums[..., -1:] + 2e-3) + 1e-2) / 2
        size = jnp.log(spacing / USUAL_PIXEL).mean(-1)[:, None, None, None]
        both = jnp.concatenate([means, jnp.broadcast_to(size, (*wet.shape, 1))], -1)
        hidden = nn.silu(nn.Dense(2 * self.measures, dtype=self.dtype)(both))
        return ZeroConv(x.shape[-1], (1, 1), dtype=self.dtype)(hidden)


class _Residual(nn.Module):
    width: int
    dtype: Any

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        hidden = nn.silu(nn.Conv(self.width, (3, 3), dtype=self.dtype)(x))
        return x + 0.5 * ZeroConv(x.shape[-1], (3, 3), dtype=self.dtype)(hidden)


class Interpolation(nn.Module):
    """No first stage: the ablation of Pre-HFAN."""

    def __call__(self, coarse: jax.Array, spacing: jax.Array) -> Estimate:
        mean = bicubic(coarse)
        return Estimate(mean, jnp.ones_like(mean))
