"""Our denoiser: a few gated convolutions on the coarse grid, with a cell's pixels as channels.

Detail is noise that is filtered to suit its place: along a band, weaker in a smooth product. That
is a product of noise and context. So the context, which all members share, sets a gain for every
channel, and little is left to compute per member.
"""

from typing import Any, NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp

from edgegeo_jax.geo_encoder import GeoEncoder
from edgegeo_jax.layers import ZeroConv
from edgegeo_jax.settings import FACTOR, Denoiser
from edgegeo_jax.unet import Conditions
from precip_common.numerics.layers import from_patches, sinusoids, to_patches


class Gates(NamedTuple):
    """Maps (batch, y, x, channel) on the coarse grid that depend on neither noise nor level."""

    stem: jax.Array
    gains: list[jax.Array]  # for the first convolution, and for each block
    direct: jax.Array  # for each pixel's own noise
    hidden: jax.Array  # what they were all computed from


class GateConditioner(nn.Module):
    """Computes the `Gates`, once for all calls and all members."""

    settings: Denoiser
    dtype: Any = jnp.float32
    remat: bool = False

    @nn.compact
    def __call__(self, conditions: Conditions) -> Gates:
        guide, edges, terrain, features = conditions
        chex.assert_shape(guide, (*edges.shape, None))
        s, dtype = self.settings, self.dtype

        def head(x: jax.Array, width: int, name: str) -> jax.Array:
            return ZeroConv(width, (1, 1), dtype=dtype, name=name)(x)

        x = nn.Conv(s.width, (1, 1), dtype=dtype, name="guide")(to_patches(guide, FACTOR))
        x += head(to_patches(edges[..., None], FACTOR), s.width, "edges")
        if features is not None:
            x += head(features, s.width, "features")
        if terrain:
            x += GeoEncoder(s, dtype, self.remat, name="terrain")(*terrain)[0]
        x += nn.Conv(s.width, (3, 3), dtype=dtype)(nn.silu(x))
        hidden = nn.silu(x)
        gains = [head(hidden, s.width, f"gain_{index}") for index in range(s.blocks + 1)]
        return Gates(head(x, s.width, "stem"), gains, head(hidden, FACTOR**2, "direct"), hidden)


class Gated(nn.Module):
    """`noisy` (batch, y, x) at the levels `log_snr` (batch,) to what the model's target wants."""

    settings: Denoiser
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(
        self, noisy: jax.Array, log_snr: jax.Array, gates: Gates, dropout: None = None
    ) -> jax.Array:
        chex.assert_shape(noisy, (len(log_snr), None, None))
        width, dtype = self.settings.width, self.dtype
        level = nn.silu(nn.Dense(width, dtype=dtype)(sinusoids(log_snr / 2, width, period=30)))

        def by_level(width: int, start: float) -> jax.Array:
            zeros = nn.initializers.zeros
            return start + nn.Dense(width, kernel_init=zeros, dtype=dtype)(level)[:, None, None]

        def gated(x: jax.Array, gain: jax.Array) -> jax.Array:
            x = nn.Conv(width, (3, 3), use_bias=False, dtype=dtype)(x)
            return x * (1 + gain) * by_level(width, 1) + by_level(width, 0)

        noise = to_patches(noisy[..., None], FACTOR)
        x = gated(noise, gates.gains[0]) + gates.stem
        for gain in gates.gains[1:]:
            x += ZeroConv(width, (1, 1), dtype=dtype)(nn.relu(gated(x, gain)))
        x = ZeroConv(FACTOR**2, (3, 3), dtype=dtype)(x * by_level(width, 1))
        x += noise * (gates.direct * by_level(FACTOR**2, 1) + by_level(FACTOR**2, 0))
        return from_patches(x, FACTOR)[..., 0].astype(jnp.float32)
