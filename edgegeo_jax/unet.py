"""The denoiser: SR3's U-Net (Saharia et al. 2021) with terrain terms and edge-aware skips."""

from typing import Any, NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from einops import rearrange

from edgegeo_jax.edge_module import EdgeEncoder, EdgeIntegration
from edgegeo_jax.geo_encoder import GeoEncoder
from edgegeo_jax.layers import ZeroConv, normalise
from edgegeo_jax.settings import Denoiser
from precip_common.numerics.forms import attention
from precip_common.numerics.layers import Conv, from_patches, sinusoids, to_patches


class Context(NamedTuple):
    """All that the denoiser needs and that depends on neither the noise nor its level."""

    stem: jax.Array
    edges: list[jax.Array]  # per level below the first; empty without the edge module
    terrain: list[jax.Array]  # per level; empty without terrain


class Conditions(NamedTuple):
    """What a conditioner is given."""

    guide: jax.Array  # (batch, y, x, channel), from the first stage's result
    edges: jax.Array  # (batch, y, x): its Laplacian
    terrain: tuple[jax.Array, jax.Array] | None  # the result of `terrain_channels`
    features: jax.Array | None  # the first stage's own


class Conditioner(nn.Module):
    """Computes the `Context`, once for all calls and all members."""

    settings: Denoiser
    dtype: Any = jnp.float32
    remat: bool = False

    @nn.compact
    def __call__(self, conditions: Conditions) -> Context:
        guide, edges, terrain, _ = conditions
        chex.assert_shape(guide, (*edges.shape, None))
        s, dtype = self.settings, self.dtype
        # The paper convolves [noisy; guide]. That is this convolution plus one of the noisy field.
        channels = to_patches(jnp.concatenate([guide, edges[..., None]], -1), s.patch)
        stem = Conv(s.width * s.multipliers[0], (3, 3), use_bias=False, dtype=dtype)(channels)
        return Context(
            stem,
            EdgeEncoder(s, dtype, name="edges")(edges) if s.edge_module else [],
            GeoEncoder(s, dtype, self.remat, name="terrain")(*terrain) if terrain else [],
        )


class Block(nn.Module):
    """Two convolutions around the noise level's embedding, then self-attention if asked for."""

    settings: Denoiser
    width: int
    attend: bool
    dtype: Any

    @nn.compact
    def __call__(self, x: jax.Array, level: jax.Array, dropout: jax.Array | None) -> jax.Array:
        s, width, dtype = self.settings, self.width, self.dtype
        h = Conv(width, (3, 3), dtype=dtype)(nn.silu(normalise(x, s, dtype)))
        if s.local:
            h *= 1 + nn.Dense(width, kernel_init=nn.initializers.zeros, dtype=dtype)(level)
        h = nn.silu(normalise(h + nn.Dense(width, dtype=dtype)(level), s, dtype))
        if s.dropout and dropout is not None:
            kept = jax.random.bernoulli(self.make_rng("dropout"), 1 - dropout, h.shape)
            h = jnp.where(kept, h / (1 - dropout).astype(h.dtype), 0)
        if x.shape[-1] != width:
            x = nn.Dense(width, dtype=dtype)(x)
        x += Conv(width, (3, 3), kernel_init=nn.initializers.zeros, dtype=dtype)(h)
        if self.attend:
            parts = nn.Dense(3 * width, False, dtype)(normalise(x, s, dtype))
            mixed = attention(*rearrange(parts, "b h w (part c) -> part b (h w) 1 c", part=3))
            x += ZeroConv(width, (1, 1), dtype=dtype)(mixed.reshape(x.shape))
        return x


class UNet(nn.Module):
    """`noisy` (batch, y, x) at the levels `log_snr` (batch,) to the noise or the velocity in it."""

    settings: Denoiser
    dtype: Any = jnp.float32
    remat: bool = False

    @nn.compact
    def __call__(
        self,
        noisy: jax.Array,
        log_snr: jax.Array,
        context: Context,
        dropout: jax.Array | None = None,
    ) -> jax.Array:
        chex.assert_shape(noisy, (len(log_snr), None, None))
        s, dtype = self.settings, self.dtype
        widths = [s.width * multiplier for multiplier in s.multipliers]
        attended = len(widths) - s.attention_levels
        embedding = nn.Dense(4 * s.width, dtype=dtype)(sinusoids(log_snr, s.width, period=100))
        embedding = nn.Dense(s.width, dtype=dtype)(nn.silu(embedding))[:, None, None]

        def block(x: jax.Array, width: int, attend: bool, name: str) -> jax.Array:
            kind = nn.remat(Block) if self.remat else Block
            return kind(s, width, attend, dtype, name=name)(x, embedding, dropout)

        x = Conv(widths[0], (3, 3), dtype=dtype)(to_patches(noisy[..., None], s.patch))
        x += context.stem
        skips = [x]
        for level, width in enumerate(widths):
            if level:
                x = Conv(x.shape[-1], (3, 3), 2, dtype=dtype)(x)
                edge = nn.remat(EdgeIntegration) if self.remat else EdgeIntegration
                skips.append(
                    edge(s, dtype, name=f"edge_{level}")(x, context.edges[level - 1])
                    if s.edge_module
                    else x
                )
            for index in range(s.blocks):
                x = block(x, width, level >= attended, f"down_{level}_{index}")
                if context.terrain and index == 0:
                    x += context.terrain[level]
                skips.append(x)

        if s.attention_levels:
            x = block(block(x, widths[-1], True, "middle_0"), widths[-1], False, "middle_1")

        for level, width in reversed(list(enumerate(widths))):
            for index in range(s.blocks + 1):
                x = jnp.concatenate([x, skips.pop()], -1)
                x = block(x, width, level >= attended, f"up_{level}_{index}")
            if level:
                x = Conv(width, (3, 3), dtype=dtype)(x.repeat(2, 1).repeat(2, 2))

        x = x if s.local else nn.silu(normalise(x, s, dtype))
        x = ZeroConv(s.patch**2, (3, 3), dtype=dtype)(x)
        return from_patches(x, s.patch)[..., 0].astype(jnp.float32)
