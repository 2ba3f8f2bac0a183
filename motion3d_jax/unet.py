"""The paper's U-Net (section IV-B), on [batch, time, height, width, channel]."""

from collections.abc import Callable

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from einops import rearrange, reduce, repeat

from precip_common.numerics.forms import valid_convolution


def uniform(fan_in: int, gain: float = 1.0) -> Callable[..., jax.Array]:
    """U(-b, b) with b = gain / sqrt(fan_in). A gain of 1 is PyTorch's default; sqrt(6) is He's."""
    bound = gain / fan_in**0.5
    return lambda key, shape, dtype=jnp.float32: jax.random.uniform(
        key, shape, dtype, -bound, bound
    )


class Convolution(nn.Module):
    """3 x 3 x 3 with repeated edges, or 3 x 3 where there is only one time.

    It runs as one 2D convolution with the neighbouring times in the channels, which is the same
    sum and several times as fast on a CPU.
    """

    width: int
    gain: float = 1.0

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        batch, times = x.shape[:2]
        reach = min(times - 1, 1)
        x = jnp.pad(x, [(0, 0), (reach, reach), (1, 1), (1, 1), (0, 0)], "edge")
        x = jnp.concatenate([x[:, tap : tap + times] for tap in range(2 * reach + 1)], -1)
        fan_in = 9 * x.shape[-1]
        init: dict = {"kernel_init": uniform(fan_in, self.gain), "bias_init": uniform(fan_in)}
        planes = rearrange(x, "b t h w c -> (b t) h w c")
        x = valid_convolution(
            lambda pad: nn.Conv(self.width, (3, 3), padding=pad, dtype=x.dtype, **init)(planes)
        )
        return rearrange(x, "(b t) h w c -> b t h w c", b=batch)


class Block(nn.Module):
    """Two convolutions with ReLU and no normalisation, then dropout of whole channels."""

    width: int
    gain: float

    @nn.compact
    def __call__(
        self, x: jax.Array, dropout: jax.Array | float, key: jax.Array | None
    ) -> jax.Array:
        for _ in range(2):
            x = nn.relu(Convolution(self.width, self.gain)(x))
        if key is None:
            return x
        kept = jax.random.uniform(key, (len(x), 1, 1, 1, self.width)) >= dropout
        return x * (kept / (1 - dropout)).astype(x.dtype)


class UNet(nn.Module):
    """Features of `width` channels. Only space is pooled, after padding it to divide evenly."""

    width: int
    depth: int
    gain: float = 1.0
    remat: bool = False

    @nn.compact
    def __call__(
        self, x: jax.Array, dropout: jax.Array | float, key: jax.Array | None
    ) -> jax.Array:
        """`key` draws the dropout, whose rate may be traced; None turns it off."""
        chex.assert_rank(x, 5)

        def block(x: jax.Array, level: int, index: int) -> jax.Array:
            kind = nn.remat(Block) if self.remat else Block
            own_key = None if key is None else jax.random.fold_in(key, index)
            return kind(self.width * 2**level, self.gain, name=f"block{index}")(x, dropout, own_key)

        (height, width), multiple = x.shape[2:4], 2**self.depth
        extra = [(0, 0), (0, 0), (0, -height % multiple), (0, -width % multiple), (0, 0)]
        x, skips = jnp.pad(x, extra, "edge"), []
        for level in range(self.depth):
            skips.append(block(x, level, level))
            x = reduce(skips[-1], "b t (h 2) (w 2) c -> b t h w c", "max")
        x = block(x, self.depth, self.depth)
        for level in reversed(range(self.depth)):
            x = repeat(x, "b t h w c -> b t (h 2) (w 2) c")
            x = block(jnp.concatenate([x, skips.pop()], -1), level, 2 * self.depth - level)
        return x[:, :, :height, :width]
