"""Operations whose fastest form depends on the backend. No other module asks which it is."""

import functools
import os
from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange

MANY_TOKENS = 1024  # from here on, attention without cuDNN takes one head at a time


def attention(query: jax.Array, key: jax.Array, value: jax.Array) -> jax.Array:
    """softmax(Q K^T / sqrt(d)) V on [batch, token, head, d], fused by cuDNN where that applies."""
    chex.assert_rank([query, key, value], 4)
    depth = query.shape[-1]
    fused = (
        query.dtype == jnp.bfloat16
        and uses_cudnn()
        and depth <= 128
        and depth % 8 == 0
        and query.shape[1] % 2 == key.shape[1] % 2 == 0
    )
    if fused:
        return jax.nn.dot_product_attention(query, key, value, implementation="cudnn")
    heads = [jnp.moveaxis(x, 2, 0) for x in (query, key, value)]
    if key.shape[1] < MANY_TOKENS:
        return jax.vmap(_one_head, out_axes=2)(heads)
    return jnp.moveaxis(jax.lax.map(jax.checkpoint(_one_head), heads), 0, 2)  # keeps no scores


def uses_cudnn() -> bool:
    """On NVIDIA's GPUs from Ampere on, unless `PRECIP_CUDNN=0`. ROCm names its GPUs "gfx..."."""
    if jax.default_backend() != "gpu" or os.environ.get("PRECIP_CUDNN") == "0":
        return False
    major = str(jax.local_devices()[0].compute_capability).partition(".")[0]
    return major.isdigit() and int(major) >= 8


def _one_head(inputs: list[jax.Array]) -> jax.Array:
    """Dividing last is up to three times as fast on a CPU."""
    query, key, value = inputs
    product = functools.partial(jnp.einsum, preferred_element_type=jnp.float32)
    scores = product("bqd,bkd->bqk", query * query.shape[-1] ** -0.5, key)
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
    total = product("bqk,bkd->bqd", weights.astype(value.dtype), value)
    return (total / weights.sum(-1, keepdims=True)).astype(value.dtype)


def depthwise(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Correlates each channel of [batch, *space, channel] with its own kernel [*taps, channel].

    There are two or three space axes, odd numbers of taps, and zeros outside.
    """
    chex.assert_rank(x, kernel.ndim + 1)
    form = depthwise_by_slices if jax.default_backend() == "cpu" else depthwise_by_planes
    return form(x, kernel.astype(x.dtype))


@jax.custom_vjp
def depthwise_by_slices(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """A sum of shifted slices, which XLA fuses into one pass. Its CPU convolution is far slower."""
    padded, total = _pad_for(x, kernel), jnp.zeros_like(x)
    for tap in np.ndindex(kernel.shape[:-1]):
        window = (slice(start, start + n) for start, n in zip(tap, x.shape[1:-1], strict=True))
        total += padded[:, *window] * kernel[tap]
    return total


def _pad_for(x: jax.Array, kernel: jax.Array) -> jax.Array:
    return jnp.pad(x, [(0, 0), *((n // 2, n // 2) for n in kernel.shape[:-1]), (0, 0)])


def _slices_gradient(
    inputs: tuple[jax.Array, jax.Array], grad: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The automatic gradient stores a padded copy per tap, and takes twice as long as this."""
    x, kernel = inputs
    padded, taps = _pad_for(x, kernel), np.array(list(np.ndindex(kernel.shape[:-1])))

    def at(tap: jax.Array) -> jax.Array:
        window = jax.lax.dynamic_slice(padded, (0, *tap, 0), x.shape)
        return (window * grad).reshape(len(x), -1, x.shape[-1]).sum(1)

    mirrored = jnp.flip(kernel, range(kernel.ndim - 1))
    return depthwise_by_slices(grad, mirrored), jax.lax.map(at, taps).sum(1).reshape(kernel.shape)


depthwise_by_slices.defvjp(
    lambda x, kernel: (depthwise_by_slices(x, kernel), (x, kernel)), _slices_gradient
)


def depthwise_by_planes(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """One 2D convolution per tap in time: accelerators have tuned kernels for 2D only."""
    if kernel.ndim == 3:
        return jax.lax.conv_general_dilated(
            x,
            kernel[:, :, None],
            window_strides=(1, 1),
            padding="SAME",
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
            feature_group_count=x.shape[-1],
        )
    frames, reach = x.shape[1], len(kernel) // 2
    planes = rearrange(x, "b t h w c -> (b t) h w c")
    total = jnp.zeros_like(x)
    for tap in range(len(kernel)):
        filtered = depthwise_by_planes(planes, kernel[tap]).reshape(x.shape)
        padded = jnp.pad(filtered, [(0, 0), (reach, reach), (0, 0), (0, 0), (0, 0)])
        total += padded[:, tap : tap + frames]
    return total


def channel_mean(x: jax.Array) -> jax.Array:
    """[..., channel] -> [..., 1], in float32.

    A CPU takes it as a matrix product. Around a reduction, XLA there stores each operand of the
    sums that lead to it, such as all the taps of a convolution.
    """
    if jax.default_backend() != "cpu":
        return x.mean(-1, keepdims=True)
    return (x @ jnp.full(x.shape[-1], 1 / x.shape[-1], jnp.float32))[..., None]


def valid_convolution(convolve: Callable[[str], jax.Array]) -> jax.Array:
    """`convolve("VALID")` for a 3 x 3 kernel on [batch, y, x, channel].

    XLA's CPU kernel is three to eight times as fast when it pads, so there a rim is dropped.
    """
    return convolve("SAME")[:, 1:-1, 1:-1] if jax.default_backend() == "cpu" else convolve("VALID")


def convolution_in_time(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Correlates [batch, time, y, x, channel] with a kernel [taps, 3, 3, channel, out], unpadded.

    A CPU is six times as fast with the neighbouring times stacked into the channels of a 2D
    convolution. That copy is `taps` times the input, which accelerators neither need nor can hold.
    """
    taps, kernel = len(kernel), kernel.astype(x.dtype)
    convolve = functools.partial(jax.lax.conv_general_dilated, padding="VALID")
    if taps > 1 and jax.default_backend() != "cpu":
        return convolve(x, kernel, (1, 1, 1), dimension_numbers=("NDHWC", "DHWIO", "NDHWC"))
    times = x.shape[1] - taps + 1
    stacked = jnp.concatenate([x[:, tap : tap + times] for tap in range(taps)], -1)
    planes, kernel = jax.lax.collapse(stacked, 0, 2), rearrange(kernel, "t h w c o -> h w (t c) o")
    layout = "NHWC", "HWIO", "NHWC"
    planes = valid_convolution(
        lambda pad: convolve(planes, kernel, (1, 1), padding=pad, dimension_numbers=layout)
    )
    return rearrange(planes, "(b t) h w c -> b t h w c", t=times)


def unroll_gradients() -> bool:
    """Whether to unroll a loop with a convolution's gradient. Rolled, a CPU is far slower."""
    return jax.default_backend() == "cpu"
