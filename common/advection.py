"""Semi-Lagrangian extrapolation: Germann and Zawadzki's backward scheme, as pysteps has it.

A flow is (2, height, width): pixels per step towards higher rows, then higher columns. Points are
(2, ...): rows, then columns. NaN marks what is unknown. Everything is pure and differentiable.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates

SUBPIXELS = 2**16  # points are rounded to this, so that no weight is tiny without being zero
HUGE = 1e15  # more than any value of a field, and less than HUGE**2 / SUBPIXELS**2
SAMPLES_AT_ONCE = 2**23  # leads are warped together, which is faster, up to this many pixels


def pixel_points(shape: tuple[int, ...]) -> jax.Array:
    """Every pixel's own position. Always float32: bfloat16 cannot tell 383 from 384."""
    return jnp.indices(shape, dtype=jnp.float32)


def _bilinear(plane: jax.Array, points: jax.Array) -> jax.Array:
    return map_coordinates(plane.astype(jnp.float32), list(points), order=1, mode="nearest")


def sample_flow(flow: jax.Array, points: jax.Array) -> jax.Array:
    """The flow at `points`, bilinear, continued beyond the edge by the edge's values."""
    return jnp.stack([_bilinear(component, points) for component in flow])


def step_back(flow: jax.Array, points: jax.Array, duration: jax.Array | float = 1.0) -> jax.Array:
    """Where `points` were `duration` steps ago, by the midpoint rule: p - t V(p - t V(p) / 2)."""

    # As a loop, since XLA would otherwise find the midpoints again for each component.
    def stage(index: jax.Array, guess: jax.Array) -> jax.Array:
        return points - duration * index / 2 * sample_flow(flow, guess)

    return jax.lax.fori_loop(1, 3, stage, points)


def trajectories(flow: jax.Array, points: jax.Array, steps: int) -> jax.Array:
    """(steps, 2, ...): where `points` were 1 to `steps` steps ago."""

    def advance(points: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        points = step_back(flow, points)
        return points, points

    return jax.lax.scan(advance, points, length=steps)[1]


@functools.partial(jax.jit, static_argnames=("steps", "stride"))
def departures(flow: jax.Array, steps: int, stride: int = 1) -> jax.Array:
    """(steps, 2, height, width): where the rain on each pixel at leads 1 to `steps` is now.

    Trajectories are traced from every `stride`-th pixel and interpolated in between. That is exact
    for a linear flow, and close for one that is smooth over `stride` pixels.
    """
    shifts = _lattice_shifts(flow, steps, stride)
    return _points(shifts.swapaxes(0, 1), flow.shape[1:], stride).swapaxes(0, 1)


def _nodes(size: int, stride: int) -> np.ndarray:
    """Every `stride`-th index, and the last."""
    return np.append(np.arange(0, size - 1, stride), size - 1).astype("float32")


def _lattice_shifts(flow: jax.Array, steps: int, stride: int) -> jax.Array:
    nodes = jnp.stack(jnp.meshgrid(*(_nodes(n, stride) for n in flow.shape[1:]), indexing="ij"))
    return trajectories(flow, nodes, steps) - nodes


def _points(shifts: jax.Array, shape: tuple[int, ...], stride: int) -> jax.Array:
    """Every pixel's position plus the lattice's `shifts` (2, lead, rows, columns), interpolated."""
    for axis in (3, 2) if stride > 1 else ():
        size = shape[axis - 2]
        # Each node starts a run of `stride` pixels; the runs are then cut to the grid.
        lengths = np.diff(_nodes(size, stride), append=np.float32(size))
        share = np.arange(stride, dtype="float32") / lengths[:, None]
        last = jax.lax.slice_in_dim(shifts, -1, None, axis=axis)
        rise = jnp.expand_dims(jnp.diff(shifts, axis=axis, append=last), axis + 1)
        runs = jnp.expand_dims(shifts, axis + 1) + rise * (share if axis == 3 else share[..., None])
        shifts = jax.lax.slice_in_dim(jax.lax.collapse(runs, axis, axis + 2), 0, size, axis=axis)
    return pixel_points(shape)[:, None] + shifts


@jax.custom_jvp
def _marked(field: jax.Array, points: jax.Array) -> jax.Array:
    """Samples that are huge where they draw on a NaN.

    A NaN itself would spoil even a sample that gives it no weight. Warping a mask beside the field
    gives the same as this, and takes several times as long on a CPU.
    """
    points = jnp.floor(points * SUBPIXELS + 0.5) / SUBPIXELS
    return _bilinear(jnp.where(jnp.isnan(field), HUGE**2, field.astype(jnp.float32)), points)


@_marked.defjvp
def _marked_jvp(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    """The marks are not rain, so the slope is that of a field with zeros in their place."""
    _, slope = jax.jvp(lambda f, p: _bilinear(jnp.where(jnp.isnan(f), 0, f), p), primals, tangents)
    return _marked(*primals), slope


def warp_masked(field: jax.Array, points: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Bilinear samples of `field` (height, width) at `points` (2, ...), and which are known.

    A sample is unknown if it lies outside the grid or draws on a NaN. Its value is then 0, so that
    a masked loss has finite gradients.
    """
    values = _marked(field, points)
    known = values < HUGE
    for along, size in zip(points, field.shape, strict=True):
        known &= (along >= -0.5 / SUBPIXELS) & (along <= size - 1 + 0.5 / SUBPIXELS)
    return jnp.where(known, values, 0), known


def warp(field: jax.Array, points: jax.Array) -> jax.Array:
    """Bilinear samples of `field` (height, width) at `points` (2, ...), NaN where unknown."""
    values, known = warp_masked(field, points)
    return jnp.where(known, values, jnp.nan)


@functools.partial(jax.jit, static_argnames=("steps", "stride"))
def extrapolate(field: jax.Array, flow: jax.Array, steps: int, stride: int = 1) -> jax.Array:
    """(steps, height, width): `field` at its `departures`, NaN where it comes from no data.

    Each lead samples `field` once, so interpolation does not blur it more and more.
    """

    def leads(shifts: jax.Array) -> jax.Array:
        points = _points(shifts.swapaxes(0, 1), field.shape, stride)
        return warp(field, jax.lax.optimization_barrier(points))

    together = steps if steps * field.size <= SAMPLES_AT_ONCE else 1
    shifts = _lattice_shifts(flow, steps, stride)
    groups = shifts.reshape(-1, together, *shifts.shape[1:])
    return jax.lax.map(leads, groups).reshape(steps, *field.shape)
