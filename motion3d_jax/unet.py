"""The paper's U-Net (section IV-B), on [batch, time, height, width, channel]."""

from collections.abc import Callable

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from einops import rearrange, reduce, repeat

from precip_common.numerics.forms import convolution_in_time


def uniform(fan_in: int, gain: float = 1.0) -> Callable[..., jax.Array]:
    """U(-b, b) with b = gain / sqrt(fan_in). A gain of 1 is PyTorch's default; sqrt(6) is He's."""
    bound = gain / fan_in**0.5
    return lambda key, shape, dtype=jnp.float32: jax.random.uniform(
        key, shape, dtype, -bound, bound
    )


class Convolution(nn.Module):
    """3 x 3 x 3 with repeated edges, or 3 x 3 where there is only one time."""

    width: int
    gain: float = 1.0

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        reach = min(x.shape[1] - 1, 1)
        channels = (2 * reach + 1) * x.shape[-1]

        def init(key: jax.Array) -> dict[str, jax.Array]:
            """Exports hold the kernel as that of a 2D convolution, with the times in its inputs."""
            first, second = jax.random.split(key)
            kernel = uniform(9 * channels, self.gain)(first, (3, 3, channels, self.width))
            return {"bias": uniform(9 * channels)(second, (self.width,)), "kernel": kernel}

        params = self.param("Conv_0", init)
        kernel = rearrange(params["kernel"], "h w (t c) o -> t h w c o", c=x.shape[-1])
        return convolution_in_time(x, kernel) + params["bias"].astype(x.dtype)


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
