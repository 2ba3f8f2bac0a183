"""Semi-Lagrangian extrapolation: Germann and Zawadzki's backward scheme, as pysteps has it.

A flow is (2, height, width): pixels per step towards higher rows, then higher columns. Points are
(2, ...): rows, then columns. NaN marks what is unknown. Everything is pure and differentiable.

Two real planes are interpolated as one complex plane, which halves the memory reads.
"""

import functools

import jax
import jax.numpy as jnp
from jax.scipy.ndimage import map_coordinates

# A sample is known if no more than this share of its weight falls on unknown pixels. It is above
# zero so that rounding in a whole-pixel shift does not widen every gap.
TOLERANCE = 1e-3


def pixel_points(shape: tuple[int, ...]) -> jax.Array:
    """Every pixel's own position. Always float32: bfloat16 cannot tell 383 from 384."""
    return jnp.indices(shape, dtype=jnp.float32)


def sample_flow(flow: jax.Array, points: jax.Array) -> jax.Array:
    """The flow at `points`, bilinear, continued beyond the edge by the edge's values."""
    flow = flow.astype(jnp.float32)
    packed = map_coordinates(jax.lax.complex(flow[0], flow[1]), list(points), 1, mode="nearest")
    return jnp.stack([packed.real, packed.imag])


def step_back(flow: jax.Array, points: jax.Array, duration: jax.Array | float = 1.0) -> jax.Array:
    """Where `points` were `duration` steps ago, by the midpoint rule: p - t V(p - t V(p) / 2)."""
    midpoints = points - duration / 2 * sample_flow(flow, points)
    return points - duration * sample_flow(flow, midpoints)


@functools.partial(jax.jit, static_argnames="steps")
def departures(flow: jax.Array, steps: int) -> jax.Array:
    """(steps, 2, height, width): where the rain on each pixel at leads 1 to `steps` is now."""

    def advance(points: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        points = step_back(flow, points)
        return points, points

    return jax.lax.scan(advance, pixel_points(flow.shape[1:]), length=steps)[1]


def warp_masked(field: jax.Array, points: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Bilinear samples of `field` (height, width) at `points` (2, ...), and which are known.

    A sample is unknown if it lies outside the grid or draws on a NaN. Its value is then finite
    and meaningless, so that a masked loss has finite gradients.
    """
    missing = jnp.isnan(field)
    planes = jnp.where(missing, 0, field).astype(jnp.float32), missing.astype(jnp.float32)
    packed = map_coordinates(jax.lax.complex(*planes), list(points), 1, mode="nearest")
    known = packed.imag <= TOLERANCE
    for along, size in zip(points, field.shape, strict=True):
        known &= (along >= -TOLERANCE) & (along <= size - 1 + TOLERANCE)
    return packed.real, known


def warp(field: jax.Array, points: jax.Array) -> jax.Array:
    """Bilinear samples of `field` (height, width) at `points` (2, ...), NaN where unknown."""
    values, known = warp_masked(field, points)
    return jnp.where(known, values, jnp.nan)


@functools.partial(jax.jit, static_argnames="steps")
def extrapolate(field: jax.Array, flow: jax.Array, steps: int) -> jax.Array:
    """(steps, height, width): `field` carried by a steady flow, NaN where it comes from no data.

    Each lead samples `field` once, so interpolation does not blur it more and more.
    """

    def advance(points: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        points = step_back(flow, points)
        return points, warp(field, points)

    return jax.lax.scan(advance, pixel_points(field.shape), length=steps)[1]
