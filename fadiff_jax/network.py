"""FAHT-Net: attention, 3D convolution and a frequency gate on patches of the latent frames."""

from typing import Any

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from einops import rearrange

from fadiff_jax.frequency import PaperGate, SpectralGate
from fadiff_jax.settings import CHANNELS, Denoiser
from precip_common.numerics.forms import attention, depthwise
from precip_common.numerics.layers import dense, from_patches, sinusoids, standardise, to_patches

ZEROS = nn.initializers.zeros


class LayerNorm(nn.Module):
    """`nn.LayerNorm` by way of `standardise`."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1:])
        return (standardise(x) * scale + self.param("bias", ZEROS, x.shape[-1:])).astype(x.dtype)


def modulation(level: jax.Array, count: int, dtype: Any) -> list[jax.Array]:
    """`count` vectors per example from the noise level's embedding; all start at zero."""
    values = nn.Dense(count * level.shape[-1], kernel_init=ZEROS, name="modulation")(nn.silu(level))
    return jnp.split(values.astype(dtype)[:, None, None, None], count, -1)


class JointAttention(nn.Module):
    """Eq. 5 over all frames at once: on the whole grid, or within each square of `window`."""

    heads: int
    window: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        batch, frames, height, width, channels = x.shape
        rows, columns = self.window or height, self.window or width
        sizes = {"b": batch, "t": frames, "i": rows, "j": columns, "h": height // rows}
        x = rearrange(x, "b t (h i) (w j) c -> (b h w) (t i j) c", **sizes)
        qkv = dense(x, 3 * channels, use_bias=False)
        heads = [part.reshape(*x.shape[:2], self.heads, -1) for part in jnp.split(qkv, 3, -1)]
        x = dense(attention(*heads).reshape(x.shape), channels)
        return rearrange(x, "(b h w) (t i j) c -> b t (h i) (w j) c", **sizes)


class LocalMixer(nn.Module):
    """ConvNeXt in 3D: depthwise convolution, norm, inverted bottleneck, layer scale.

    Without `convolution` only the bottleneck is left, which is a transformer's MLP.
    """

    settings: Denoiser

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        channels, size = x.shape[-1], self.settings.kernel
        scale = jnp.ones(channels)
        if self.settings.convolution:
            spread = nn.initializers.normal(size**-1.5)
            x = depthwise(x, self.param("depthwise", spread, (size, size, size, channels)))
            x = LayerNorm()(x)
            # ConvNeXt starts this at 1e-6, which behind a zero gate would stop the gradient.
            scale = self.param("layer_scale", nn.initializers.ones, (channels,))
        x = nn.gelu(dense(x, self.settings.expansion * channels))
        return dense(x, channels) * scale.astype(x.dtype)


class HybridBlock(nn.Module):
    """Eq. 6 to 8, with residuals and with the modulation after the norm, which would cancel it."""

    settings: Denoiser

    @nn.compact
    def __call__(self, x: jax.Array, level: jax.Array, kept: jax.Array) -> jax.Array:
        settings = self.settings
        shift1, scale1, gate1, shift2, scale2, gate2 = modulation(level, 6, x.dtype)
        if settings.frequency != "none":
            gate = SpectralGate if settings.frequency == "spectral" else PaperGate
            x += gate(name="frequency")(standardise(x), level)
        attend = JointAttention(settings.heads, settings.window, name="attention")
        x += gate1 * attend(standardise(x) * (1 + scale1) + shift1)
        local = LocalMixer(settings, name="local")(standardise(x) * (1 + scale2) + shift2)
        return x + gate2 * kept.astype(x.dtype)[:, None, None, None, None] * local


class FahtNet(nn.Module):
    """U-ViT's layout: blocks down, a middle one, and blocks up with long skips."""

    settings: Denoiser
    dtype: Any = jnp.float32
    remat: bool = False

    @nn.compact
    def __call__(
        self,
        noisy: jax.Array,
        time: jax.Array,
        past: jax.Array,
        guide: jax.Array | None = None,
        kept: jax.Array | None = None,
    ) -> jax.Array:
        """The training target (noise or velocity) for `noisy`.

        Args:
            noisy: [batch, lead, height, width, 4].
            time: [batch], the diffusion time from 0 to 1.
            past: [batch, frame, height, width, 4], the observed latents.
            guide: [batch, lead, height, width, any], more that is known about each lead.
            kept: from `drop_path`, in training.
        """
        chex.assert_shape([noisy, past], (len(time), None, *noisy.shape[2:4], CHANNELS))
        settings, width, leads = self.settings, self.settings.width, noisy.shape[1]
        level = nn.Dense(width)(nn.silu(nn.Dense(width)(sinusoids(999 * time, 256))))
        x = self._embed(jnp.concatenate([past, noisy], 1), "patches")
        if guide is not None:
            x += jnp.pad(self._embed(guide, "guide"), [(0, 0), (past.shape[1], 0), *[(0, 0)] * 3])
        x += self._positions(*x.shape[1:4]).astype(self.dtype)

        block = nn.remat(HybridBlock) if self.remat else HybridBlock
        skips: list[jax.Array] = []
        kept = jnp.ones((len(x), settings.blocks)) if kept is None else kept
        for index in range(settings.blocks):
            if index > settings.depth:
                joined = jnp.concatenate([x, skips.pop()], -1)
                x = dense(joined, width, name=f"skip{index}")
            x = block(settings, name=f"block{index}")(x, level, kept[:, index])
            if index < settings.depth:
                skips.append(x)

        shift, scale = modulation(level, 2, jnp.float32)
        x = standardise(x[:, -leads:].astype(jnp.float32)) * (1 + scale) + shift
        x = dense(x, settings.patch**2 * CHANNELS, kernel_init=ZEROS, name="head")
        return nn.Conv(CHANNELS, (3, 3), name="out")(from_patches(x, settings.patch))

    def _embed(self, frames: jax.Array, name: str) -> jax.Array:
        patches = to_patches(frames, self.settings.patch)
        return dense(patches.astype(self.dtype), self.settings.width, name=name)

    def _positions(self, frames: int, height: int, width: int) -> jax.Array:
        """A learned vector per frame and, under global attention, a fixed code of the place."""
        channels, window = self.settings.width, self.settings.window
        learned = self.param("frames", nn.initializers.truncated_normal(0.02), (frames, channels))
        if window:  # a code that repeated with the windows would print their grid on the rain
            return learned[:, None, None]
        rows, columns = jnp.indices((height, width))
        fixed = [sinusoids(rows, channels // 2), sinusoids(columns, channels // 2)]
        return learned[:, None, None] + jnp.concatenate(fixed, -1)


def drop_path(key: jax.Array, settings: Denoiser, batch: int) -> jax.Array:
    """[batch, block] factors that drop the local branch, more often the deeper it lies."""
    chance = 1 - jnp.linspace(0, settings.drop_path, settings.blocks)
    return jax.random.bernoulli(key, chance, (batch, settings.blocks)) / chance
