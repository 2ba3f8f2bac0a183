"""Ways in which the first guess may be wrong, for the U-Net to weigh. Our addition.

A network that writes flows itself must first learn to measure motion, and a few days of radar do
not teach that. Here it only weighs changes that are measured for it. Each of them turns with the
grid and vanishes for rain that moves as a rigid whole, so no weights can spoil that case.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from einops import rearrange
from jax.scipy.ndimage import map_coordinates

from motion3d_jax.cells import CELL, blur, blur_known, divergent_part, gradient, pool_known, refine
from motion3d_jax.evidence import Evidence, weigh
from motion3d_jax.flow import FINE_LAG, SPREADING
from motion3d_jax.windows import WINDOW, solve, windowed
from precip_common.advection import pixel_points, sample_flow
from precip_common.numerics.filters import coarsen

NARROW, WIDE = WINDOW / 2, 4 * WINDOW
BROAD_BLUR, BROAD_LAG, BROAD_WINDOW = 1.5, 3, 32.0  # in 4 pixels, steps, and pixels
DRIFT = (3.0, 10.0)  # steps
UPWIND = (0.0, 4.0, 11.0)  # steps; the rain that will pass a cell is now so far upwind
RIGID = 0.06  # of misfit plus energy: interpolation leaves less misfit, real rain over 0.15
VORTEX = 0.15  # per step: the vorticity at which half of a change is allowed


class Proposal(NamedTuple):
    """All that the U-Net is given, on cells. Features are scaled to about 1 on real rain."""

    flow: jax.Array  # (2, h, w): the first guess
    changes: jax.Array  # (count, 2, h, w)
    broad: jax.Array  # (2, h, w): the change to the motion of broad patterns, which outlive cells
    features: jax.Array  # (h, w, channel) to judge the changes by
    upwind: jax.Array  # (h, w, channel): the strength and the trend of the rain that will pass
    evolving: jax.Array  # (h, w): 0 where the rain moves rigidly or is featureless, up to 1
    allowed: jax.Array  # (h, w): 0 in rigid rain and in a vortex, which no training day holds


def propose(images: jax.Array, flow: jax.Array, evidence: Evidence) -> Proposal:
    """Measures the changes and their features.

    Args:
        images: from `flow.to_images`.
        flow, evidence: from `flow.first_guess`.

    The changes are, in order: the first guess solved in a narrower and in a wider window; the flow
    as it would be if it drifted with the rain; a slower flow where the pattern is tied to the
    ground; and flows up the slope of the rain's growth, on two scales.
    """
    solved = jax.lax.map(
        lambda window: solve(evidence.equations, window), jnp.array([NARROW, WIDE])
    )
    points = pixel_points(flow.shape[1:])
    drifted = jax.vmap(lambda n: sample_flow(flow, points - n / CELL * flow))(jnp.array(DRIFT))
    changes = jnp.concatenate([solved, drifted]) - flow

    local = coarsen(_against_latest(images, _align(images, flow)), 2)
    near, far = jax.lax.map(lambda window: _mean(local, window), jnp.array([WINDOW, 2.5 * WINDOW]))
    _, moving_error, still_error, power = (near + far) / 2
    anchored = moving_error / (moving_error + still_error + 1e-4)
    slopes = [scale * jnp.stack(gradient(means[0])) for scale, means in ((2, near), (6, far))]
    changes = jnp.concatenate([changes, jnp.nan_to_num(jnp.stack([-flow * anchored, *slopes]))])

    # A soft limit, so that one wild proposal cannot carry the flow away.
    speed, sizes = _length(flow), _length(changes)
    shrink = jax.lax.rsqrt(1 + (sizes / (1 + speed / 4)) ** 2)
    latest = coarsen(pool_known(images[0]), 2)
    energy, misfit = windowed(jnp.stack([evidence.energy, evidence.misfit]), WINDOW)
    features = [
        jnp.nan_to_num(latest) / 2,
        jnp.isnan(latest),
        near[0],
        far[0],
        3 * anchored,
        3 * moving_error / (power + 1e-4),
        jnp.log1p(speed),
        jnp.log(energy + 1e-5) / 4 + 2,
        *(sizes * shrink),
    ]
    unrest = misfit / (misfit + energy + 1e-9)
    trends = [
        features[0],
        coarsen(jnp.nan_to_num(images[0]) ** 4, 4) ** 0.25 / 2,  # nearly the cell's peak
        2 * near[0],
        3 * far[0],
        10 * _divergence_and_vorticity(changes[0])[0],
        2 * unrest,
    ]
    vorticity = blur(_divergence_and_vorticity(flow)[1] ** 2, WIDE / 2 / CELL) ** 0.5
    # Two or three frames show less of a trend than the U-Net was trained to expect.
    span = jnp.clip(((~jnp.isnan(images).all((1, 2))).sum() - 1) / FINE_LAG, 0, 1)
    return Proposal(
        flow,
        changes * shrink[:, None],
        _broad_change(images, flow, evidence),
        jnp.stack(features, -1),
        _upwind(jnp.stack(trends), flow),
        jnp.tanh(5 * unrest) * energy / (energy + 0.01 * misfit + 1e-9),
        span * unrest**4 / (unrest**4 + RIGID**4) / (1 + (vorticity / VORTEX) ** 4),
    )


def _broad_change(images: jax.Array, flow: jax.Array, evidence: Evidence) -> jax.Array:
    """One more pass, on blurred images. It is limited to about a pixel per step."""
    blurred = blur_known(pool_known(images), BROAD_BLUR)
    equations = weigh(blurred, flow, evidence.energy, BROAD_LAG, BROAD_WINDOW).equations
    change = solve(equations, BROAD_WINDOW) - flow
    change -= divergent_part(change, SPREADING / CELL)
    return change * jax.lax.rsqrt(1 + (change**2).sum(0))


def _upwind(planes: jax.Array, flow: jax.Array) -> jax.Array:
    """Planes (count, h, w) as they are `UPWIND` of each cell, in the last axis."""
    steps = jnp.array(UPWIND)[:, None, None, None]
    points = (pixel_points(flow.shape[1:]) - steps / CELL * flow).swapaxes(0, 1)
    found = jax.vmap(lambda plane: map_coordinates(plane, list(points), 1, "nearest"))(planes)
    return rearrange(found, "plane step h w -> h w (plane step)")


def _divergence_and_vorticity(flow: jax.Array) -> jax.Array:
    """Per step; zero on the rim."""
    (yy, yx), (xy, xx) = gradient(flow[0]), gradient(flow[1])
    return jnp.nan_to_num(jnp.stack([yy + xx, yx - xy])) / CELL


def _align(images: jax.Array, flow: jax.Array) -> jax.Array:
    """Every frame moved to the latest time, along straight lines."""
    factor = images.shape[-1] // flow.shape[-1]
    velocity = refine(flow, factor) * factor / CELL
    ages = jnp.arange(len(images), dtype=jnp.float32)

    def move(image: jax.Array, age: jax.Array) -> jax.Array:
        points = pixel_points(image.shape) - age * velocity
        return map_coordinates(image, list(points), order=1, cval=jnp.nan)

    return jax.vmap(move)(images, ages)


def _against_latest(images: jax.Array, aligned: jax.Array) -> jax.Array:
    """Means over the past frames, at half the images' resolution.

    They are the growth along the motion, its square, the squared change in place, and the power.
    """
    still, moved = pool_known(images[0]), coarsen(aligned[0], 2)

    def add(age: jax.Array, sums: jax.Array) -> jax.Array:
        past = coarsen(aligned[age], 2)
        growth, change = moved - past, still - pool_known(images[age])
        terms = jnp.stack([growth, growth**2, change**2, moved**2 + past**2])
        terms += 0 * growth * change  # so that all share their gaps
        return sums + jnp.stack([jnp.nan_to_num(terms), ~jnp.isnan(terms)])

    total, count = jax.lax.fori_loop(1, len(images), add, jnp.zeros((2, 4, *still.shape)))
    return total / count


def _mean(values: jax.Array, window: jax.Array) -> jax.Array:
    """The mean of what is known nearby, of planes that share their gaps."""
    known = ~jnp.isnan(values[:1])
    sums = windowed(jnp.concatenate([jnp.where(known, values, 0), known]), window)
    return sums[:-1] / (sums[-1] + 1e-9)


def _length(vectors: jax.Array) -> jax.Array:
    return jnp.hypot(vectors[..., 0, :, :], vectors[..., 1, :, :])
