"""Pieces of networks that more than one system uses."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange

from precip_common.numerics.forms import channel_mean, convolution


def apply(module: nn.Module, params: Any, *inputs: Any) -> Any:
    """A module as a pure function of its parameters."""
    return module.apply({"params": params}, *inputs)


def dense(x: jax.Array, width: int, **options: Any) -> jax.Array:
    """`nn.Dense` in x's precision, on x as a matrix: that halves the gradient's time on a CPU."""
    flat = nn.Dense(width, dtype=x.dtype, **options)(x.reshape(-1, x.shape[-1]))
    return flat.reshape(*x.shape[:-1], width)


def _convolve(x: jax.Array, kernel: jax.Array, strides: tuple, padding: Any, **more: Any) -> Any:
    if (kernel.shape[:-2], tuple(strides), padding) == ((3, 3), (1, 1), "SAME"):
        return convolution(x, kernel)
    return jax.lax.conv_general_dilated(x, kernel, strides, padding, **more)


# `nn.Conv` with no dilation or groups, whose 3 x 3 kernels are `forms.convolution`'s.
Conv = functools.partial(nn.Conv, conv_general_dilated=_convolve)


def sinusoids(position: jax.Array, width: int, period: float = 10_000.0) -> jax.Array:
    """[..., width] sines and cosines of `position`, at angular frequencies from 1 to 1 / period."""
    frequencies = period ** -np.linspace(0, 1, width // 2, endpoint=False, dtype="float32")
    angles = jnp.asarray(position, jnp.float32)[..., None] * frequencies
    return jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], -1)


def to_patches(x: jax.Array, size: int) -> jax.Array:
    """Moves each size x size block of [..., height, width, channel] into the channels."""
    return rearrange(x, "... (h i) (w j) c -> ... h w (i j c)", i=size, j=size)


def from_patches(x: jax.Array, size: int) -> jax.Array:
    """Pixel shuffle: the inverse of `to_patches`."""
    return rearrange(x, "... h w (i j c) -> ... (h i) (w j) c", i=size, j=size)


def masked_mean(values: jax.Array, mask: jax.Array) -> jax.Array:
    """Each example's mean over `mask`; 0 where the mask is empty. `values` must hold no NaN."""
    mask = jnp.broadcast_to(mask, values.shape)
    axes = tuple(range(1, values.ndim))
    return jnp.sum(values * mask, axes) / jnp.maximum(jnp.sum(mask, axes), 1)


def standardise(x: jax.Array) -> jax.Array:
    """[..., channel] with zero mean and unit variance over the channels."""
    exact = x.astype(jnp.float32)
    centre = channel_mean(exact)
    variance = jnp.maximum(channel_mean(exact**2) - centre**2, 0)
    return ((exact - centre) * jax.lax.rsqrt(variance + 1e-6)).astype(x.dtype)
