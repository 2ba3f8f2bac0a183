"""Operations whose fastest form depends on the backend. No other module asks which it is."""

import functools
import itertools
import math
import os

import chex
import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange

MANY_TOKENS = 1024  # from here on, attention without cuDNN takes one head at a time
RUN = 1024  # pixels whose channels stay in the cache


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


def convolution(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Correlates [batch, y, x, channel] with a kernel [3, 3, channel, out], with zeros outside."""
    lone_cpu = jax.default_backend() == "cpu" and jax.device_count() == 1
    return (convolution_by_runs if lone_cpu else _convolution)(x, kernel.astype(x.dtype))


def _convolution(x: jax.Array, kernel: jax.Array, padding: str = "SAME") -> jax.Array:
    space = "DHW"[5 - x.ndim :]
    layout = f"N{space}C", f"{space}IO", f"N{space}C"
    return jax.lax.conv_general_dilated(x, kernel, (1,) * len(space), padding, None, None, layout)


@jax.custom_vjp
def convolution_by_runs(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Its kernel's gradient is summed over runs of pixels that stay in a CPU's cache.

    That is up to ten times as fast as XLA's own, but would gather a sharded batch.
    """
    return _convolution(x, kernel)


def _runs_gradient(
    inputs: tuple[jax.Array, jax.Array], grad: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Three rows of x against three columns of `grad` give all nine taps in one product."""
    x, kernel = inputs
    (height, width), count, steps = x.shape[1:3], math.prod(x.shape[:3]), np.arange(-1, 2)

    def near(maps: jax.Array, at: jax.Array, inside: jax.Array) -> jax.Array:
        rows = maps.reshape(count, -1).at[at].get(mode="clip", wrap_negative_indices=False)
        return jnp.where(inside[..., None], rows, 0).reshape(RUN, -1)

    def add(run: jax.Array, total: jax.Array) -> jax.Array:
        pixel = RUN * run + jnp.arange(RUN)[:, None]
        row, column = pixel // width % height + steps, pixel % width - steps
        rows = near(x, pixel + width * steps, (row >= 0) & (row < height) & (pixel < count))
        return total + rows.T @ near(grad, pixel - steps, (column >= 0) & (column < width))

    zeros = jnp.zeros([3 * size for size in kernel.shape[2:]], x.dtype)
    total = jax.lax.fori_loop(0, -(-count // RUN), add, zeros)
    mirrored = jnp.flip(kernel, (0, 1)).swapaxes(2, 3)
    return _convolution(grad, mirrored), rearrange(total, "(i c) (j o) -> i j c o", i=3, j=3)


convolution_by_runs.defvjp(lambda x, kernel: (_convolution(x, kernel), (x, kernel)), _runs_gradient)


def convolution_in_time(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Correlates [batch, time, y, x, channel] with [1 or 3, 3, 3, channel, out]; edges repeat."""
    kernel, on_cpu = kernel.astype(x.dtype), jax.default_backend() == "cpu"
    if len(kernel) > 1 and on_cpu:
        return convolution_by_planes(x, kernel)
    x = jnp.pad(x, [(0, 0), (len(kernel) // 2,) * 2, (1, 1), (1, 1), (0, 0)], "edge")
    if len(kernel) > 1:
        return _convolution(x, kernel, "VALID")
    if on_cpu:  # XLA's kernel there is three to eight times as fast when it pads
        return _convolution(x[:, 0], kernel[0])[:, None, 1:-1, 1:-1]
    return _convolution(x[:, 0], kernel[0], "VALID")[:, None]


def convolution_by_planes(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """One 2D convolution with a channel for each tap in time, which a CPU runs many times as fast.

    That result is three times as large, which accelerators neither need nor can hold.
    """
    stacked = rearrange(kernel, "t h w c o -> h w c (t o)")
    planes = convolution(_with_rim(jax.lax.collapse(x, 0, 2)), stacked)
    return _over_taps(planes.reshape(*x.shape[:2], *planes.shape[1:3], 3, -1))


@jax.custom_vjp
def _with_rim(x: jax.Array) -> jax.Array:
    """[batch, y, x, channel] with its edges repeated once. `jnp.pad` takes four passes each way."""
    x = jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    for axis, (edge, inner) in itertools.product((1, 2), ((0, 1), (-1, -2))):
        x = _set(x, edge, axis, jax.lax.index_in_dim(x, inner, axis))
    return x


def _rim_gradient(_: None, grad: jax.Array) -> tuple[jax.Array]:
    for axis, (edge, inner) in itertools.product((1, 2), ((0, 1), (-1, -2))):
        both = jax.lax.index_in_dim(grad, edge, axis) + jax.lax.index_in_dim(grad, inner, axis)
        grad = _set(grad, inner, axis, both)
    return (grad[:, 1:-1, 1:-1],)


def _set(x: jax.Array, index: int, axis: int, line: jax.Array) -> jax.Array:
    """In place, which XLA does only once `line` is stored."""
    return jax.lax.dynamic_update_index_in_dim(x, jax.lax.optimization_barrier(line), index, axis)


_with_rim.defvjp(lambda x: (_with_rim(x), None), _rim_gradient)


def _over_taps(planes: jax.Array) -> jax.Array:
    """The sum over taps of [batch, time, y, x, tap, out], each at its time, without the rim."""
    before, now, after = (planes[:, :, 1:-1, 1:-1, tap] for tap in range(3))
    before = jnp.concatenate([before[:, :1], before[:, :-1]], 1)
    return before + now + jnp.concatenate([after[:, 1:], after[:, -1:]], 1)


def unroll_gradients() -> bool:
    """Whether to unroll a loop with a convolution's gradient. Rolled, a CPU is far slower."""
    return jax.default_backend() == "cpu"
