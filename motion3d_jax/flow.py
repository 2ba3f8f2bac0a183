"""The first guess: dense Lucas-Kanade on all frames, from coarse to fine. Nothing is trained.

Each pass measures what the flow so far leaves unexplained (`evidence.weigh`), and solves for a
better one in a narrower window (`windows.solve`). Three things that change a radar image are not
motion, and are kept out: static clutter, noise, and growth.

Flows are in pixels per step, towards higher rows and then higher columns. Within this module,
frames are latest first and flows are on the grid of `cells`.
"""

import functools
import operator

import chex
import jax
import jax.numpy as jnp
import numpy as np

from motion3d_jax import cells
from motion3d_jax.cells import CELL, blur, blur_known, pad_to_multiple, pool_known, refine
from motion3d_jax.evidence import Evidence, weigh
from motion3d_jax.windows import WINDOW, solve, windowed

# Chosen by the CSI and the MAE of 16-step forecasts on training days.
SOFTNESS = 0.3  # mm/h; images are log(1 + rain / SOFTNESS)
# Each pass is (steps between paired frames, window). Near pairs catch fast rain; far pairs then
# measure it more exactly. The coarse passes also blur the images, by so many cells.
COARSE_PASSES = ((1, 96, 3.0), (1, 96, 3.0), (1, 48, 1.5), (1, 32, 1.0), (1, 20, 0.7), (1, 16, 0.5))
MIDDLE_PASSES = ((1, 12), (1, 8), (1, 8), (2, 8))
FINE_LAG = 3  # of the one last pass
CLEAR = 0.3  # the share of the misfit at which half of the flow's detail is kept
STEADY = 2.0  # a speck is clutter if its mean height is so many times its deviation in 8 frames
# Gradients that correlate less than the first from frame to frame are noise; from the second on
# they count in full. Independent frames reach 0.2, since the flow is fitted to them.
COHERENCE = (0.25, 0.4)
COHERENCE_WINDOW = 24.0  # pixels
DOUBT = 0.02  # the weight of noise, as evidence that nothing moves
# Pixels. Rain that spreads or shrinks over a shorter wavelength is growing, and not moving.
SPREADING = 160.0
SMALL = 64  # pixels; a grid with a side no longer than this has too few cells for the passes above
SMALL_PASSES = ((1, 48), (1, 24), (2, 16), (3, 16), (3, 16), (3, 16), (3, 16))
STEADYING = 0.1  # the weight of a small grid's mean flow, as a share of its mean evidence


@jax.jit
def estimate_flow(rain: jax.Array) -> jax.Array:
    """(2, height, width): pixels per step towards higher rows, then higher columns.

    `rain` is (time, height, width) in mm/h, oldest first, of any size from 2 frames up. NaN is not
    observed, and whole frames may be NaN. Where the frames show no motion the flow is that of the
    surroundings, or else zero.
    """
    chex.assert_rank(rain, 3)
    return to_pixels(first_guess(to_images(rain))[0], rain.shape[1:])


def to_images(rain: jax.Array) -> jax.Array:
    """What motion is measured on: `logarithms` of rain (time, y, x), `without_clutter`."""
    return without_clutter(logarithms(rain))


def logarithms(rain: jax.Array) -> jax.Array:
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
    """The flow (2, h, w) on cells from `to_images`, and the last pass's evidence without noise."""
    if min(images.shape[1:]) <= SMALL // 2:
        return _on_a_small_grid(images)
    quarter = pool_known(images)
    eighth = pool_known(quarter)

    def improve(state: tuple, frames: jax.Array, lag: jax.Array, window: jax.Array) -> tuple:
        evidence = weigh(frames, state[0], state[1], lag, window)
        if frames is quarter:
            flow, detail, clear = _with_detail(state[0], evidence, window)
            return (flow + clear * detail, evidence.energy), evidence
        return (solve(evidence.equations, window), evidence.energy), evidence

    zeros = jnp.zeros((2, *eighth.shape[1:]), jnp.float32)
    state, _ = jax.lax.scan(
        lambda s, p: improve(s, blur_known(eighth, p[2]), p[0], p[1]),
        (zeros, zeros[0]),
        jnp.array(COARSE_PASSES),
    )
    middle: Evidence
    state, middle = jax.lax.scan(
        lambda s, p: improve(s, quarter, *p), state, jnp.array(MIDDLE_PASSES, jnp.float32)
    )
    evidence = weigh(images, *state, FINE_LAG, WINDOW)

    # Noise is judged on neighbouring frames, since real showers do not outlive a longer lag.
    trust = _trust(jax.tree.map(lambda passes: passes[1], middle))
    doubt = DOUBT * windowed(2 * (1 - trust) * evidence.energy, WINDOW)
    evidence = evidence._replace(equations=trust * evidence.equations)
    flow, detail, clear = _with_detail(state[0], evidence, WINDOW, doubt)
    flow += trust * clear * detail
    flow -= cells.divergent_part(flow, SPREADING / CELL)
    # A path that circles meets the same divergence again and again, so a vortex keeps none.
    return flow - clear * cells.divergent_part(flow, jnp.inf), evidence


def _on_a_small_grid(images: jax.Array) -> tuple[jax.Array, Evidence]:
    """`first_guess` where rain crosses the grid within the frames.

    Coarser images would be all rim, so a search takes their place. Rain that comes in would pass
    for growth, and upwind lies outside the grid, so neither is allowed for.
    """
    sides = np.array(images.shape[1:]) * 2
    zeros = jnp.zeros(sides // CELL, jnp.float32)
    shift = _best_shift(images)
    longest = jnp.maximum(1, 1 / (4 * jnp.abs(shift / sides).max() + 1e-3)) // 1

    def improve(flow: jax.Array, step: jax.Array) -> tuple[jax.Array, Evidence]:
        evidence = weigh(images, flow, zeros, jnp.minimum(step[0], longest), None)
        mean = jnp.array([1, 0, 1, *flow.mean((1, 2))])[:, None, None]
        steadied = evidence.equations + STEADYING * evidence.energy.mean() * mean
        return solve(steadied, step[1]), evidence._replace(equations=steadied)

    passes = jnp.array(SMALL_PASSES, jnp.float32)
    flow, found = jax.lax.scan(improve, shift[:, None, None] + zeros, passes)
    near, last = (jax.tree.map(operator.itemgetter(index), found) for index in (1, -1))
    trust = _trust(near)
    flow -= cells.divergent_part(flow, SPREADING / CELL)
    return trust * flow, last._replace(equations=trust * last.equations)


def _best_shift(images: jax.Array) -> jax.Array:
    """The whole shift (2,), in pixels per step, at which neighbouring frames correlate best."""
    height, width = images.shape[1:]
    reach = [min(side // 3, SMALL // 4) for side in (height, width)]
    shifts = np.indices([2 * n + 1 for n in reach]).reshape(2, -1).T - reach
    older = jnp.pad(images[1:], [(0, 0), *zip(reach, reach, strict=True)], constant_values=jnp.nan)

    def correlation(shift: jax.Array) -> jax.Array:
        moved = jax.lax.dynamic_slice(older, (0, *(np.array(reach) - shift)), images[1:].shape)
        pair = jnp.stack([images[:-1] + 0 * moved, moved + 0 * images[:-1]])
        new, old = jnp.nan_to_num(pair - jnp.nanmean(pair, (2, 3), keepdims=True))
        return (new * old).sum() * jax.lax.rsqrt((new**2).sum() * (old**2).sum() + 1e-6)

    # Along an edge all shifts match alike, and the shortest should win.
    scores = jax.lax.map(correlation, shifts) - 1e-3 * np.hypot(*shifts.T)
    return 2 * jnp.asarray(shifts, jnp.float32)[scores.argmax()]


def _with_detail(
    flow: jax.Array, evidence: Evidence, window: jax.Array | float, doubt: jax.Array | float = 0.0
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """`solve`, what its window smooths out of `flow`, and from 0 to 1 how clear that detail is.

    In most rain such detail is noise. In an eyewall it is a third of the wind.
    """
    yy, yx, xx = evidence.equations[:3]
    met = jnp.stack([yy, yx, xx, yy * flow[0] + yx * flow[1], yx * flow[0] + xx * flow[1]])
    both = jnp.stack([evidence.equations, met]), jnp.array([1.0, 0.0])  # one loop compiles sooner
    better, smoothed = jax.lax.map(lambda each: solve(each[0], window, each[1] * doubt), both)
    dy, dx = detail = flow - smoothed
    added = yy * dy**2 + 2 * yx * dy * dx + xx * dx**2
    added, misfit = blur(jnp.stack([added, evidence.misfit]), COHERENCE_WINDOW / CELL)
    return better, detail, 1 - 1 / (1 + (added / (CLEAR * misfit + 1e-12)) ** 2)


def without_clutter(images: jax.Array) -> jax.Array:
    """Levels the peaks and the holes, up to 4 pixels wide, that stay in place in every frame."""

    def height(image: jax.Array) -> jax.Array:
        """How far a frame stands out from itself after an opening and a closing."""
        picks = jnp.fmin, jnp.fmax, jnp.fmax, jnp.fmin
        return image - functools.reduce(cells.extreme, picks, image)

    def add(sums: jax.Array, frame: jax.Array) -> tuple[jax.Array, None]:
        return sums + jnp.nan_to_num(jnp.stack([0 * frame + 1, frame, frame**2])), None

    heights = jax.lax.map(height, images)
    (seen, total, squares), _ = jax.lax.scan(add, jnp.zeros((3, *images.shape[1:])), heights)
    steady = STEADY * jnp.maximum(1, 7 / jnp.maximum(seen - 1, 1))  # fewer frames agree by chance
    static = total**2 > steady**2 * (seen * squares - total**2)
    return images - static * heights


def _trust(evidence: Evidence) -> jax.Array:
    """From 0 where paired frames share no pattern, to 1."""
    planes = jnp.stack([evidence.energy, evidence.unshared])
    energy, unshared = blur(planes, COHERENCE_WINDOW / CELL)
    correlation = (energy - unshared) / (energy + unshared + 1e-9)
    return jnp.clip((correlation - COHERENCE[0]) / (COHERENCE[1] - COHERENCE[0]), 0, 1)
