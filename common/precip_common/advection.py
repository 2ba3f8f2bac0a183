"""Semi-Lagrangian extrapolation: Germann and Zawadzki's backward scheme, as pysteps has it.

A flow is (2, height, width): pixels per step towards higher rows, then higher columns. Points are
(2, ...): rows, then columns. NaN marks what is unknown. All but `each_lead` is differentiable.

Within this module a pair is one complex number, row + i column. One lookup then fetches both
components of the flow, which nearly halves the time on a CPU.
"""

import functools
from collections.abc import Iterator, Sequence

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates

SUBPIXELS = 2**16  # points are rounded to this, so that no weight is tiny without being zero
HUGE = 1e15  # more than any value of a field, and less than HUGE**2 / SUBPIXELS**2
Points = jax.Array | Sequence[jax.Array]


def pixel_points(shape: tuple[int, ...]) -> jax.Array:
    """Every pixel's own position. Always float32: bfloat16 cannot tell 383 from 384."""
    return jnp.indices(shape, dtype=jnp.float32)


def _packed(pair: jax.Array) -> jax.Array:
    return jax.lax.complex(*jnp.asarray(pair, jnp.float32))


def _unpacked(packed: jax.Array, axis: int = 0) -> jax.Array:
    return jnp.stack([packed.real, packed.imag], axis)


def _bilinear(plane: jax.Array, points: Points) -> jax.Array:
    return map_coordinates(plane, list(points), order=1, mode="nearest")


def sample_flow(flow: jax.Array, points: jax.Array) -> jax.Array:
    """The flow at `points`, bilinear, continued beyond the edge by the edge's values."""
    chex.assert_shape([flow, points], (2, ...))
    return _unpacked(_bilinear(_packed(flow), points))


def step_back(flow: jax.Array, points: jax.Array, duration: jax.Array | float = 1.0) -> jax.Array:
    """Where `points` were `duration` steps ago, by the midpoint rule: p - t V(p - t V(p) / 2)."""
    chex.assert_shape([flow, points], (2, ...))
    return _unpacked(_step_back(_packed(flow * duration), _packed(points)))


def _step_back(flow: jax.Array, points: jax.Array) -> jax.Array:
    # As a loop, since XLA would otherwise find the midpoints again for each of their uses.
    def stage(index: jax.Array, guess: jax.Array) -> jax.Array:
        return points - index / 2 * _bilinear(flow, (guess.real, guess.imag))

    return jax.lax.fori_loop(1, 3, stage, points)


def trajectories(flow: jax.Array, points: jax.Array, steps: int) -> jax.Array:
    """(steps, 2, ...): where `points` were 1 to `steps` steps ago."""
    chex.assert_shape([flow, points], (2, ...))
    flow = _packed(flow)

    def advance(points: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        points = _step_back(flow, points)
        return points, points

    return _unpacked(jax.lax.scan(advance, _packed(points), length=steps)[1], axis=1)


def _nodes(size: int, stride: int) -> np.ndarray:
    """Every `stride`-th index, and the last."""
    return np.append(np.arange(0, size - 1, stride), size - 1).astype("float32")


def _between_nodes(values: jax.Array, shape: tuple[int, ...], stride: int) -> jax.Array:
    """`values` (rows, columns) on a lattice of `_nodes`, interpolated to every pixel."""
    for axis in (1, 0) if stride > 1 else ():
        # Each node starts a run of `stride` pixels; the runs are then cut to the grid.
        lengths = np.diff(_nodes(shape[axis], stride), append=np.float32(shape[axis]))
        share = np.arange(stride, dtype="float32") / lengths[:, None]
        last = jax.lax.slice_in_dim(values, -1, None, axis=axis)
        rise = jnp.expand_dims(jnp.diff(values, axis=axis, append=last), axis + 1)
        runs = jnp.expand_dims(values, axis + 1) + rise * (share if axis else share[..., None])
        runs = jax.lax.collapse(runs, axis, axis + 2)
        values = jax.lax.slice_in_dim(runs, 0, shape[axis], axis=axis)
    return values


@jax.custom_jvp
def _marked(field: jax.Array, points: Points) -> jax.Array:
    """Samples that are huge where they draw on a NaN.

    A NaN itself would spoil even a sample that gives it no weight. Warping a mask beside the field
    gives the same as this, and takes several times as long on a CPU.
    """
    points = [jnp.floor(along * SUBPIXELS + 0.5) / SUBPIXELS for along in points]
    return _bilinear(jnp.where(jnp.isnan(field), HUGE**2, field), points)


@_marked.defjvp
def _marked_jvp(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    """The marks are not rain, so the slope is that of a field with zeros in their place."""
    _, slope = jax.jvp(lambda f, p: _bilinear(jnp.where(jnp.isnan(f), 0, f), p), primals, tangents)
    return _marked(*primals), slope


def warp_masked(field: jax.Array, points: Points) -> tuple[jax.Array, jax.Array]:
    """Bilinear samples of `field` (height, width) at `points` (2, ...), and which are known.

    A sample is unknown if it lies outside the grid or draws on a NaN. Its value is then 0, so that
    a masked loss has finite gradients.
    """
    chex.assert_rank(field, 2)
    values = _marked(field.astype(jnp.float32), points)
    known = values < HUGE
    for along, size in zip(points, field.shape, strict=True):
        known &= (along >= -0.5 / SUBPIXELS) & (along <= size - 1 + 0.5 / SUBPIXELS)
    return jnp.where(known, values, 0), known


def warp(field: jax.Array, points: Points) -> jax.Array:
    """Bilinear samples of `field` (height, width) at `points` (2, ...), NaN where unknown."""
    values, known = warp_masked(field, points)
    return jnp.where(known, values, jnp.nan)


@functools.partial(jax.jit, static_argnames="stride")
def _start(flow: jax.Array, stride: int) -> tuple[jax.Array, jax.Array]:
    """The flow and the lattice that is traced along it, both packed."""
    nodes = jnp.meshgrid(*(_nodes(size, stride) for size in flow.shape[1:]), indexing="ij")
    return _packed(flow), jax.lax.complex(*nodes)


@functools.partial(jax.jit, static_argnames="stride")
def _advance(
    field: jax.Array, flow: jax.Array, traced: jax.Array, stride: int
) -> tuple[jax.Array, jax.Array]:
    """The lattice one step further back, and the field at its points."""
    traced = _step_back(flow, traced)
    points = [_between_nodes(part, field.shape, stride) for part in (traced.real, traced.imag)]
    return traced, warp(field, points)


@functools.partial(jax.jit, static_argnames=("steps", "stride"))
def extrapolate(field: jax.Array, flow: jax.Array, steps: int, stride: int = 1) -> jax.Array:
    """(steps, height, width): `field` carried along `flow`, NaN where it comes from no data.

    Each lead samples `field` once, so interpolation does not blur it more and more. Trajectories
    are traced from every `stride`-th pixel and interpolated in between. That is exact for a linear
    flow, and close for one that is smooth over `stride` pixels.
    """
    chex.assert_shape(flow, (2, *field.shape))
    flow, lattice = _start(flow, stride)

    # A frame is stored one turn late: fused with its storing, it would be computed on one core.
    def advance(lead: jax.Array, state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        traced, frame, frames = state
        return *_advance(field, flow, traced, stride), frames.at[lead - 1].set(frame)

    blank = jnp.zeros((steps, *field.shape), jnp.float32)
    _, last, frames = jax.lax.fori_loop(0, steps, advance, (lattice, blank[0], blank))
    return frames.at[-1].set(last)


def each_lead(
    field: np.ndarray, flow: np.ndarray, steps: int, stride: int = 1
) -> Iterator[np.ndarray]:
    """The frames of `extrapolate` in turn, each computed while the caller uses the one before."""
    on_device, (packed, traced) = jnp.asarray(field), _start(flow, stride)
    traced, frame = _advance(on_device, packed, traced, stride)
    for _ in range(steps - 1):
        ready, (traced, frame) = frame, _advance(on_device, packed, traced, stride)
        yield np.asarray(ready)
    yield np.asarray(frame)
