"""The first guess: dense Lucas-Kanade on all frames, from coarse to fine. Nothing is trained.

The flow V moves every past frame to the latest time. Where V is off by d, two of the moved frames
that are k steps apart differ by k g . d, with g their gradient. Least squares over a window w give

    (sum w g g^T) V' = sum w g (g . V + difference / k).

Flows are in pixels per step, towards higher rows and then higher columns. Within this module,
frames are latest first and flows are on the grid of `cells`.
"""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax.scipy.ndimage import map_coordinates

from motion3d_jax.cells import CELL, blur, blur_known, gradient, pad_to_multiple, pool_known, refine
from precip_common.advection import pixel_points
from precip_common.numerics.filters import coarsen

# Chosen by the CSI of 16-step forecasts on the training days.
SOFTNESS = 0.3  # mm/h; images are log(1 + rain / SOFTNESS)
RECENCY = 0.85  # the weight of a pair of frames, per step of its age
SATURATION = 10.0  # keeps the sharpest edges from outweighing all else
WINDOW = 10.0  # pixels: the standard deviation of the last and narrowest window
FILL = ((3.0, 0.1), (9.0, 0.01))  # wider windows that reach into dry areas: (times as wide, weight)
EVERYWHERE = 0.001  # the weight of the whole grid's mean, beyond even those
# Each pass is (steps between paired frames, window). Near pairs catch fast rain; far pairs then
# measure it more exactly. The coarse passes also blur the images, by so many cells.
COARSE_PASSES = ((1, 96, 3.0), (1, 96, 3.0), (1, 48, 1.5), (1, 48, 1.5), (1, 32, 0.7), (1, 32, 0.7))
MIDDLE_PASSES = ((1, 2 * WINDOW), (1, 2 * WINDOW), (2, WINDOW), (2, WINDOW))
FINE_PASSES = ((3, WINDOW), (3, WINDOW))


class Evidence(NamedTuple):
    """What the frames in each cell say about the flow."""

    equations: jax.Array  # (5, h, w): the matrix's yy, yx and xx, then the right side's y and x
    misfit: jax.Array  # (h, w): the weighted squared difference per step that the flow leaves

    @property
    def energy(self) -> jax.Array:
        """The misfit that an error of one pixel per step, in any direction, would add."""
        return (self.equations[..., 0, :, :] + self.equations[..., 2, :, :]) / 2


@jax.jit
def estimate_flow(rain: jax.Array) -> jax.Array:
    """(2, height, width): pixels per step towards higher rows, then higher columns.

    `rain` is (time, height, width) in mm/h, oldest first, of any size from 2 frames up. NaN is not
    observed, and whole frames may be NaN. Where no frames show any motion the flow is zero.
    """
    chex.assert_rank(rain, 3)
    return to_pixels(first_guess(to_images(rain))[0], rain.shape[1:])


def to_images(rain: jax.Array) -> jax.Array:
    """Logarithms of the rain at half resolution, latest first, padded to whole cells.

    A frame with no rain at all counts as missing: against it, any rain would seem to spread out.
    """
    logarithm = jnp.log(1 + jnp.maximum(rain.astype(jnp.float32), 0) / SOFTNESS)
    images = pool_known(pad_to_multiple(logarithm, CELL))[::-1]
    return jnp.where((images > 0).any((1, 2), keepdims=True), images, jnp.nan)


def to_pixels(flow: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """A flow [..., 2, h, w] on cells, interpolated to a grid of `shape`."""
    return refine(flow, CELL)[..., : shape[-2], : shape[-1]]


def first_guess(images: jax.Array) -> tuple[jax.Array, Evidence]:
    """The flow on cells, and the evidence of the last pass."""
    quarter = pool_known(images)
    eighth = pool_known(quarter)

    def improve(state: tuple, frames: jax.Array, lag: jax.Array, window: jax.Array) -> tuple:
        evidence = weigh(align(frames, state[0]), state[0], lag)
        return (solve(evidence.equations, window), evidence), None

    zeros = jnp.zeros((5, *eighth.shape[1:]), jnp.float32)
    state = zeros[:2], Evidence(zeros, zeros[0])
    for step, passes in (
        (lambda s, p: improve(s, blur_known(eighth, p[2]), p[0], p[1]), COARSE_PASSES),
        (lambda s, p: improve(s, quarter, *p), MIDDLE_PASSES),
        (lambda s, p: improve(s, images, *p), FINE_PASSES),
    ):
        state, _ = jax.lax.scan(step, state, jnp.array(passes, jnp.float32))
    return state


def align(images: jax.Array, flow: jax.Array) -> jax.Array:
    """Every frame moved to the latest time, along straight lines."""
    factor = images.shape[-1] // flow.shape[-1]
    velocity = refine(flow, factor) * factor / CELL
    ages = jnp.arange(len(images), dtype=jnp.float32)

    def move(image: jax.Array, age: jax.Array) -> jax.Array:
        points = pixel_points(image.shape) - age * velocity
        return map_coordinates(image, list(points), order=1, cval=jnp.nan)

    return jax.vmap(move)(images, ages)


def weigh(aligned: jax.Array, flow: jax.Array, lag: jax.Array) -> Evidence:
    """Pairs each frame with the observed one that is nearest to `lag` steps older."""
    factor = aligned.shape[-1] // flow.shape[-1]
    ages = jnp.arange(len(aligned))
    observed = ~jnp.isnan(aligned).all((1, 2))

    def add_pair(age: jax.Array, sums: list[jax.Array]) -> list[jax.Array]:
        usable = (ages > age) & observed
        partner = jnp.argmin(jnp.where(usable, jnp.abs(ages - age - lag), jnp.inf))
        steps = jnp.maximum(partner - age, 1)
        new, old = aligned[age], aligned[partner]
        gy, gx = gradient((new + old) / 2)
        root = usable.any() * RECENCY ** (age / 2) * steps / lag
        root *= jax.lax.rsqrt(1 + SATURATION * (gy**2 + gx**2))
        parts = gy * factor / CELL, gx * factor / CELL, (old - new) / steps
        known = ~jnp.isnan(gy + gx + new + old)
        y, x, change = (jnp.where(known, root * part, 0) for part in parts)
        products = y * y, y * x, x * x, y * change, x * change, change * change
        return [total + product for total, product in zip(sums, products, strict=True)]

    sums = jax.lax.fori_loop(0, len(aligned) - 1, add_pair, [jnp.zeros_like(aligned[0])] * 6)
    yy, yx, xx, by, bx, misfit = coarsen(jnp.stack(sums), factor)
    right = by + yy * flow[0] + yx * flow[1], bx + yx * flow[0] + xx * flow[1]
    return Evidence(jnp.stack([yy, yx, xx, *right]), misfit)


def windowed(x: jax.Array, window: jax.Array | float) -> jax.Array:
    """Sums over a Gaussian window of `window` pixels, with wider and fainter ones around it."""
    fill = sum(weight * blur(x, times * window / CELL) for times, weight in FILL)
    return blur(x, window / CELL) + fill + EVERYWHERE * x.mean((-2, -1), keepdims=True)


def solve(equations: jax.Array, window: jax.Array | float) -> jax.Array:
    """The least-squares flow. The slight ridge gives zero along an edge with no other feature."""
    yy, yx, xx, by, bx = windowed(equations, window)
    trace = yy + xx + 1e-12
    yy, xx, yx, by, bx = yy / trace + 1e-4, xx / trace + 1e-4, yx / trace, by / trace, bx / trace
    return jnp.stack([xx * by - yx * bx, yy * bx - yx * by]) / (yy * xx - yx * yx)
