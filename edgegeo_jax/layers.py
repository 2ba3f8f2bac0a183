"""Small layers that the U-Net and its two guiding modules share."""

import functools
import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from edgegeo_jax.settings import Denoiser
from precip_common.numerics.forms import depthwise

# A module that ends in this starts as the identity, and stays so if it is never trained.
ZeroConv = functools.partial(nn.Conv, kernel_init=nn.initializers.zeros)


def normalise(x: jax.Array, settings: Denoiser, dtype: Any) -> jax.Array:
    """Group norm in `settings.groups`, unless the network is to use nothing but nearby pixels."""
    groups = math.gcd(settings.groups, x.shape[-1])
    return x if settings.local else nn.GroupNorm(groups, dtype=dtype)(x)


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
