"""Small layers that the U-Net and its two guiding modules share."""

import functools
import math
from typing import Any

import flax.linen as nn
import jax

from precip_common.layers import depthwise

# A module that ends in this starts as the identity, and stays so if it is never trained.
ZeroConv = functools.partial(nn.Conv, kernel_init=nn.initializers.zeros)


def normalise(x: jax.Array, local: bool, dtype: Any) -> jax.Array:
    """Group norm with up to 32 groups, unless the network is to use nothing but nearby pixels."""
    return x if local else nn.GroupNorm(math.gcd(32, x.shape[-1]), dtype=dtype)(x)


class Depthwise(nn.Module):
    taps: tuple[int, int]

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        init = nn.initializers.normal(math.prod(self.taps) ** -0.5)
        return depthwise(x, self.param("kernel", init, (*self.taps, x.shape[-1])))
