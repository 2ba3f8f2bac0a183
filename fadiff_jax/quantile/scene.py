"""What the past frames say, and where each later pixel's rain comes from. Nothing is learned.

Rain is in `Scaling`'s units. Maps are on cells of 4 x 4 pixels, and distances are in cells.
"""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax.scipy.ndimage import map_coordinates

from fadiff_jax import guidance
from fadiff_jax.guidance import blur
from fadiff_jax.scaling import Scaling
from fadiff_jax.settings import FACTOR
from precip_common import advection
from precip_common.numerics.filters import coarsen

RAIN = Scaling()
AGES = (1, 2, 4, 7)  # steps; the change since each is a map
REGION = 32  # the scale of the weather's regime, and of the steering flow
BLOCK, BLOCKS = 4, 13  # the heaviest rain nearby is that of so many blocks of so many cells a side
FAINTEST, COARSEST = 0.05, 1.0  # mm/h: the range of the least rain that radars report
MAPS = (
    *("flow_y", "flow_x", "cell", "known"),
    *list(guidance.FEATURES)[:-7],
    *("usual", "latest", "climate", "history"),
    *(f"since_{age}" for age in AGES),
    *("regime", "regime_wet", "regime_trend", "heaviest", "ceiling"),
)
PLACES = {"departure": slice(0, 2), "steered": slice(2, 4), "arrival": slice(4, 6), "lead": 6}


class Scene(NamedTuple):
    """The latest time, as the networks see it."""

    maps: jax.Array  # [y, x, MAPS]
    about: jax.Array  # [3]: the logarithms of km per pixel and of the step over 5 min; the floor
    pixels: jax.Array  # complex [4 y, 4 x]: the latest frame, and i times the same blurred
    flow: jax.Array  # [2, y, x] per step
    steering: jax.Array  # the same, averaged over a region


def named(maps: jax.Array, *names: str) -> jax.Array:
    """Some of the MAPS, along the last axis."""
    return jnp.stack([maps[..., MAPS.index(name)] for name in names], -1)


def describe(history: jax.Array, flow: jax.Array, scales: jax.Array) -> Scene:
    """From mm/h [time, y, x], NaN where unknown, and a flow [2, y, x] in pixels per step.

    `scales` are the metres per pixel and the seconds per step.
    """
    chex.assert_shape(scales, (2,))
    past = guidance.summarise(RAIN.compress(history), flow)
    cells, known = past.cells[-1], past.known[-1]
    path = advection.trajectories(past.flow, advection.pixel_points(cells.shape), max(AGES))
    changes = []
    for age in (min(age, len(history) - 1) for age in AGES):
        earlier = jnp.where(past.known[-1 - age] > 0.5, past.cells[-1 - age], jnp.nan)
        moved, seen = advection.warp_masked(earlier, path[age - 1])
        changes.append((cells - moved) * seen * known)
    regime = blur(jnp.stack([cells, jnp.tanh(4 * cells), 4 * changes[-1]]), known, REGION)
    heaviest, ceiling = _ceiling(jnp.nan_to_num(history[-4:]))
    maps = [*past.flow, cells, known, *past.moving, *past.fixed, past.known.mean(0), *changes]
    maps = [*maps, *regime, heaviest, ceiling]
    # A little below the least rain seen, so that a radar's lowest class counts as wet.
    floor = jnp.clip(0.8 * jnp.where(history > 0, history, jnp.inf)[-1].min(), FAINTEST, COARSEST)
    about = jnp.append(jnp.log(scales / jnp.array([1000, 300])), RAIN.compress(floor))
    pixels = jax.lax.complex(past.latest, smooth(past.latest))
    steering = blur(past.flow, cells * known + 0.02, REGION / 2)
    return Scene(jnp.stack(maps, -1), about, pixels, past.flow, steering)


def places(scene: Scene, arrival: jax.Array, departure: jax.Array, lead: jax.Array) -> jax.Array:
    """[..., 7]: the PLACES of points [2, ...] that left `departure` `lead` steps before."""
    steered = arrival - lead * advection.sample_flow(scene.steering, arrival)
    lead = jnp.broadcast_to(lead, arrival.shape[1:])
    return jnp.stack([*departure, *steered, *arrival, lead], -1)


def carried(scene: Scene, points: jax.Array) -> jax.Array:
    """[..., 2]: the latest frame and its blur at `points` [2, ...], which are in cells."""
    both = map_coordinates(scene.pixels, list(FACTOR * points + (FACTOR - 1) / 2), 1, "nearest")
    return jnp.stack([both.real, both.imag], -1)


def smooth(maps: jax.Array) -> jax.Array:
    """[..., y, x] under a binomial filter of 7 taps, whose standard deviation is 1.2 points."""
    for _ in "yx":
        padded = jnp.pad(maps, [(0, 0)] * (maps.ndim - 2) + [(3, 3), (0, 0)], "edge")
        taps = enumerate((1, 6, 15, 20, 15, 6, 1))
        terms = (w / 64 * padded[..., n : n + maps.shape[-2], :] for n, w in taps)
        maps = sum(terms, jnp.zeros(())).swapaxes(-1, -2)
    return maps


def _ceiling(rain: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The heaviest cell nearby, and the most that a member may have. Both are 0 far from rain.

    Showers grow to a few times what is there. The limit goes by the cells' means, so that a speck
    or a line of interference does not raise it, and stays near the heaviest pixel in a cloudburst.
    """
    shape = tuple(side // FACTOR for side in rain.shape[1:])

    def nearby(values: jax.Array, block: int) -> jax.Array:
        for size, stride, padding in ((block, block, "VALID"), (BLOCKS, 1, "SAME")):
            values = jax.lax.reduce_window(
                values, 0.0, jax.lax.max, (size,) * 2, (stride,) * 2, padding
            )
        return jax.image.resize(blur(values, jnp.ones_like(values), 1), shape, "linear")

    cell, pixel = nearby(coarsen(rain, FACTOR).max(0), BLOCK), nearby(rain.max(0), FACTOR * BLOCK)
    limit = jnp.minimum(4 * cell + 3 * jnp.tanh(cell / 0.1), 1.2 * pixel + 25)
    return RAIN.compress(cell) / 2, RAIN.compress(limit)
