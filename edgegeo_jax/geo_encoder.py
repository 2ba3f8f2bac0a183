"""The geographical prior encoder (section 3.2.2), reconstructed from the paper's prose."""

from typing import Any

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp

from edgegeo_jax.layers import Depthwise, ZeroConv
from edgegeo_jax.settings import Denoiser
from precip_common.numerics.filters import coarsen
from precip_common.numerics.layers import to_patches


class GeoBlock(nn.Module):
    """Channel attention (CBAM), then spatial attention (MSCA), fused by a learnt weight map.

    A = SiLU(Conv1 [LReLU(Conv3 U); LReLU(Conv5 U)]), each of the two at half the width
    C = A sigmoid(MLP(mean A) + MLP(max A))
    S = C Conv1(D + sum_k DW_kx1(DW_1xk D)), with D = DW5x5(C)
    W = sigmoid(ResSE(C + S) + the mean of C + S over channels);  result W S + (1 - W) C
    """

    kernels: tuple[int, ...]
    dtype: Any

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        width, dtype = x.shape[-1], self.dtype

        def bottleneck(pooled: jax.Array, reduction: int, bias: bool) -> jax.Array:
            hidden = nn.Dense(max(width // reduction, 2), bias, dtype)(pooled)
            return nn.Dense(width, bias, dtype)(nn.relu(hidden))[..., None, None, :]

        halves = [nn.Conv(width // 2, (k, k), dtype=dtype)(x) for k in (3, 5)]
        x = nn.silu(nn.Dense(width, dtype=dtype)(nn.leaky_relu(jnp.concatenate(halves, -1), 0.2)))
        pooled = jnp.stack([x.mean((1, 2)), x.max((1, 2))])
        channel = x * nn.sigmoid(bottleneck(pooled, 16, True).sum(0))

        near = Depthwise((5, 5))(channel)
        strips = sum((Depthwise((k, 1))(Depthwise((1, k))(near)) for k in self.kernels), near)
        spatial = channel * nn.Dense(width, dtype=dtype)(strips)

        both = channel + spatial
        excited = both + both * nn.sigmoid(bottleneck(both.mean((1, 2)), 2, False))
        weight = nn.sigmoid(excited + both.mean(-1, keepdims=True))
        return weight * spatial + (1 - weight) * channel


class GeoEncoder(nn.Module):
    """Terrain channels to one term per U-Net level, which is exactly zero where they are unknown.

    The terms start at zero too, so terrain cannot disturb a model that was trained without any.
    """

    settings: Denoiser
    dtype: Any
    remat: bool = False

    @nn.compact
    def __call__(self, channels: jax.Array, known: jax.Array) -> list[jax.Array]:
        chex.assert_shape(channels, (*known.shape, None))
        s, dtype = self.settings, self.dtype
        block = nn.remat(GeoBlock) if self.remat else GeoBlock
        x, terms = to_patches(channels, s.patch), []
        for level, multiplier in enumerate(s.multipliers):
            x = nn.Conv(s.geo_width * multiplier, (3, 3), 2 if level else 1, dtype=dtype)(x)
            x = block(s.geo_kernels, dtype, name=f"block_{level}")(x)
            share = coarsen(known.astype(dtype), s.patch * 2**level)[..., None]
            term = ZeroConv(s.width * multiplier, (1, 1), dtype=dtype, name=f"term_{level}")(x)
            terms.append(term * share)
        return terms
