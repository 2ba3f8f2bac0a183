"""Frame autoencoders: [batch, height, width, 1] to [batch, height / 4, width / 4, 4] and back.

An encoder returns the posterior's mean and log-variance. A decoder's last layer is named "out".
"""

import math
from typing import Any

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from einops import rearrange, repeat

from fadiff_jax.settings import CHANNELS, FACTOR, Autoencoder
from precip_common.numerics.filters import coarsen
from precip_common.numerics.forms import attention
from precip_common.numerics.layers import Conv, dense, from_patches, to_patches

MULTIPLIERS = (1, 2, 4)
Posterior = tuple[jax.Array, jax.Array]


def group_norm(x: jax.Array) -> jax.Array:
    """Up to 32 groups, as in latent diffusion."""
    return nn.GroupNorm(math.gcd(32, x.shape[-1]), dtype=x.dtype)(x)


def conv(x: jax.Array, width: int, size: int = 3, **options: Any) -> jax.Array:
    """A square convolution in x's precision."""
    return Conv(width, (size, size), dtype=x.dtype, **options)(x)


class Residual(nn.Module):
    """Two normalised convolutions around a skip, on [batch, y, x, channel]."""

    width: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        h = conv(nn.silu(group_norm(x)), self.width)
        h = conv(nn.silu(group_norm(h)), self.width)
        return h + (x if x.shape[-1] == self.width else conv(x, self.width, 1))


class Middle(nn.Module):
    """Self-attention between two residual blocks."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        width = x.shape[-1]
        x = Residual(width)(x)
        qkv = rearrange(conv(group_norm(x), 3 * width, 1), "b h w (n c) -> n b (h w) 1 c", n=3)
        return Residual(width)(x + conv(attention(*qkv).reshape(x.shape), width, 1))


class Coder(nn.Module):
    """What encoders and decoders share."""

    settings: Autoencoder
    dtype: Any = jnp.float32
    remat: bool = False

    def level(self, x: jax.Array, multiplier: int, blocks: int) -> jax.Array:
        """The residual blocks of one resolution."""
        block = nn.remat(Residual) if self.remat else Residual
        for index in range(blocks):
            x = block(self.settings.width * multiplier, name=f"level{multiplier}_{index}")(x)
        return x


class LdmEncoder(Coder):
    """The KL autoencoder of latent diffusion (Rombach et al., 2022), at a factor of 4."""

    @nn.compact
    def __call__(self, frames: jax.Array) -> Posterior:
        chex.assert_shape(frames, (None, None, None, 1))
        x = conv(frames.astype(self.dtype), self.settings.width)
        for multiplier in MULTIPLIERS:
            x = self.level(x, multiplier, self.settings.blocks)
            if multiplier != MULTIPLIERS[-1]:
                x = conv(x, x.shape[-1], strides=2, padding=((0, 1), (0, 1)))
        x = conv(nn.silu(group_norm(Middle()(x))), 2 * CHANNELS)
        mean, log_variance = jnp.split(conv(x.astype(jnp.float32), 2 * CHANNELS, 1), 2, -1)
        return mean, jnp.clip(log_variance, -30, 20)


class LdmDecoder(Coder):
    """The mirror of `LdmEncoder`."""

    @nn.compact
    def __call__(self, latents: jax.Array) -> jax.Array:
        chex.assert_shape(latents, (None, None, None, CHANNELS))
        x = conv(latents, CHANNELS, 1).astype(self.dtype)
        x = Middle()(conv(x, self.settings.width * MULTIPLIERS[-1]))
        for multiplier in reversed(MULTIPLIERS):
            x = self.level(x, multiplier, self.settings.blocks + 1)
            if multiplier != MULTIPLIERS[0]:
                x = conv(repeat(x, "b h w c -> b (h 2) (w 2) c"), x.shape[-1])
        return conv(nn.silu(group_norm(x)).astype(jnp.float32), 1, name="out")


def enlarge(cells: jax.Array, size: int = FACTOR, method: str = "cubic") -> jax.Array:
    """[..., y, x, channel], interpolated to `size` times as many points a side."""
    *leading, height, width, channels = cells.shape
    return jax.image.resize(cells, (*leading, height * size, width * size, channels), method)


def trunk(x: jax.Array, settings: Autoencoder) -> jax.Array:
    """Local and without normalisation, so that a cell's result does not depend on the tile."""
    x = conv(x, settings.width)
    for _ in range(settings.blocks):
        h = nn.relu(conv(nn.relu(x), settings.width))
        x += dense(h, settings.width, kernel_init=nn.initializers.zeros)
    return x


class ShuffleEncoder(Coder):
    """Our addition: every convolution runs at the latent's resolution.

    Channel 0 is the cell's mean, and the others code what interpolating the means leaves out. So
    a smooth change to channel 0 decodes to a smooth change of the frame.
    """

    @nn.compact
    def __call__(self, frames: jax.Array) -> Posterior:
        chex.assert_shape(frames, (None, None, None, 1))
        means = coarsen(frames[..., 0], FACTOR)[..., None]
        rest = FACTOR * to_patches(frames - enlarge(means), FACTOR)
        x = trunk(jnp.concatenate([means, rest], -1).astype(self.dtype), self.settings)
        x = dense(x.astype(jnp.float32), 2 * CHANNELS - 1)
        mean = jnp.concatenate([means, x[..., : CHANNELS - 1] / FACTOR], -1)
        return mean, jnp.clip(x[..., CHANNELS - 1 :] - 10, -30, 20)


class ShuffleDecoder(Coder):
    """The interpolated cell means, plus a shuffled correction."""

    @nn.compact
    def __call__(self, latents: jax.Array) -> jax.Array:
        chex.assert_shape(latents, (None, None, None, CHANNELS))
        x = trunk(latents.astype(self.dtype), self.settings).astype(jnp.float32)
        rest = dense(x, FACTOR**2, kernel_init=nn.initializers.zeros, name="out")
        return enlarge(latents[..., :1]) + from_patches(rest, FACTOR)


def coders(settings: Autoencoder, dtype: Any, remat: bool = False) -> tuple[Coder, Coder]:
    """The encoder and the decoder that `settings` describe."""
    ldm = settings.kind == "ldm"
    encoder, decoder = (LdmEncoder, LdmDecoder) if ldm else (ShuffleEncoder, ShuffleDecoder)
    return encoder(settings, dtype, remat), decoder(settings, dtype, remat)


class Discriminator(nn.Module):
    """The PatchGAN of latent diffusion, with GroupNorm so that it carries no batch statistics."""

    width: int = 64
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, frames: jax.Array) -> jax.Array:
        chex.assert_shape(frames, (None, None, None, 1))
        x = nn.leaky_relu(conv(frames.astype(self.dtype), self.width, 4, strides=2), 0.2)
        for multiplier, stride in ((2, 2), (4, 2), (8, 1)):
            x = conv(x, self.width * multiplier, 4, strides=stride, use_bias=False)
            x = nn.leaky_relu(group_norm(x), 0.2)
        return conv(x, 1, 4).astype(jnp.float32)
