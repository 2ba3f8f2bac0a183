"""Small layers that the U-Net and its two guiding modules share."""

import functools
import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from precip_common.numerics.forms import depthwise

# A module that ends in this starts as the identity, and stays so if it is never trained.
ZeroConv = functools.partial(nn.Conv, kernel_init=nn.initializers.zeros)


def normalise(x: jax.Array, local: bool, dtype: Any) -> jax.Array:
    """Group norm with up to 32 groups, unless the network is to use nothing but nearby pixels."""
    return x if local else nn.GroupNorm(math.gcd(32, x.shape[-1]), dtype=dtype)(x)


class Depthwise(nn.Module):
    """A depthwise convolution, plus a parallel square one of `inner` taps a side.

    Convolution is linear, so the two run as one.
    """

    taps: tuple[int, int]
    inner: int = 0

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        init = nn.initializers.normal(math.prod(self.taps) ** -0.5)
        kernel = self.param("kernel", init, (*self.taps, x.shape[-1]))
        if self.inner:
            inner = self.param("inner", init, (self.inner, self.inner, x.shape[-1]))
            kernel += jnp.pad(inner, [((n - self.inner) // 2,) * 2 for n in self.taps] + [(0, 0)])
        return depthwise(x, kernel)
