"""Our addition: the rain's amount, texture and trends, as the past frames show them.

Nothing here is learned, so training computes it once per window. Maps are on the latent grid and
in `Scaling`'s units, and distances are in latent cells.
"""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from fadiff_jax.autoencoder import enlarge
from fadiff_jax.settings import FACTOR
from precip_common import advection
from precip_common.numerics.filters import coarsen, gaussian_matrix

SCALES = (1, 2, 4, 8, 16)  # of the Gaussian means of the latest frame
# Each feature, in the network's order, with the gain that brings it to about 1 on real rain.
FEATURES = {
    **{f"mean_{sigma}": 1 for sigma in SCALES},
    **{"activity": 1, "strength_near": 1, "strength_far": 1, "wet_near": 1, "wet_far": 1},
    **{"texture_fine": 8, "texture_cell": 6, "texture_broad": 4, "seen_near": 1, "seen_far": 1},
    **{"growth_near": 6, "growth_far": 6, "trend_near": 12, "trend_far": 12},
    **{"change": 4, "decay_young": 3, "decay_old": 5, "decay_broad": 8},
    **dict.fromkeys(("covered", "outside", "distance", "lead", "usual", "latest", "climate"), 1),
}
SIGMAS = 4  # standard deviations at which a Gaussian is cut, so that far from rain all is zero
# Rain is hardly ever rougher than these. A speck of clutter or a line of interference is, and
# the networks would answer it with hundreds of mm/h.
ROUGHEST, SHARPEST = 2.5, 0.8


def feature(features: jax.Array, name: str) -> jax.Array:
    """One map of the FEATURES."""
    return features[..., list(FEATURES).index(name)]


def blur(maps: jax.Array, weights: jax.Array, sigma: float) -> jax.Array:
    """The weighted Gaussian mean of [..., y, x], which also extends a map where weights are 0."""
    rows, columns = (gaussian_matrix(size, sigma, SIGMAS) for size in maps.shape[-2:])
    return (rows @ (maps * weights) @ columns) / (rows @ weights @ columns + 1e-3)


class Past(NamedTuple):
    """What some frames say, at the latest time. All but the first two are on cells."""

    latest: jax.Array  # [y, x], with its gaps filled from their surroundings
    detail: jax.Array  # what the means of 2 x 2 pixels leave of it
    cells: jax.Array  # [time, y, x]: each cell's mean
    known: jax.Array  # and its observed share
    flow: jax.Array  # [2, y, x] in cells per step
    moving: jax.Array  # the FEATURES that travel with the rain, [feature, y, x]
    fixed: jax.Array  # and the last three, which stay in place


def summarise(history: jax.Array, flow: jax.Array) -> Past:
    """From scaled frames [time, y, x], NaN where unknown, and a flow in pixels per step."""
    chex.assert_shape(flow, (2, *history.shape[1:]))
    cells, known = jax.lax.map(  # frame by frame, which spares two copies of them all
        lambda x: (_cells(jnp.nan_to_num(x)), _cells(jnp.isfinite(x).astype(jnp.float32))), history
    )
    cells, flow = cells / jnp.maximum(known, 1e-6), _cells(flow) / FACTOR
    # Filling gaps from their surroundings keeps the edge of the coverage from moving as a front.
    nearby = enlarge(blur(cells[-1], known[-1], 1)[..., None], method="linear")[..., 0]
    latest = jnp.where(jnp.isnan(history[-1]), nearby, history[-1])
    detail = latest - enlarge(coarsen(latest, 2)[..., None], 2)[..., 0]
    detail = jnp.clip(detail, -SHARPEST, SHARPEST)
    moving = jnp.stack(
        [*_levels(latest, detail, cells[-1], known[-1]), *_changes(cells, known, flow)]
    )
    mean = (cells * known).sum(0) / jnp.maximum(known.sum(0), 1e-6)
    fixed = [blur(mean, known[-1], 2), blur(cells[-1], known[-1], 2), blur(mean, known[-1], 8)]
    return Past(latest, detail, cells, known, flow, moving, jnp.stack(fixed))


def _gains(*kinds: str) -> np.ndarray:
    gains = [gain for name, gain in FEATURES.items() if name.startswith(kinds)]
    return np.array(gains, "float32")[:, None, None]


def _cells(frames: jax.Array) -> jax.Array:
    return coarsen(frames, FACTOR)


def _levels(
    latest: jax.Array, detail: jax.Array, cells: jax.Array, known: jax.Array
) -> list[jax.Array]:
    """How much it rains nearby, how widely, and how rough the rain is."""
    means = [blur(cells, known, sigma) for sigma in SCALES]
    power, wet = _cells(latest**2), _cells((latest > 0.3).astype(jnp.float32))
    strength = [jnp.sqrt(blur(power, known, sigma)) for sigma in (1.5, 4, 12)]
    bands = jnp.stack([_cells(detail**2), (cells - means[0]) ** 2, (means[0] - means[2]) ** 2])
    texture = jnp.sqrt(blur(bands, known, 12)) / (strength[2] + 0.02)
    return [
        *means,
        jnp.stack(strength).mean(0),
        *strength[:2],
        *(blur(wet, known, sigma) for sigma in (1.5, 6)),
        *jnp.minimum(texture * _gains("texture"), ROUGHEST),
        *(blur(known, jnp.ones_like(known), sigma) for sigma in (2, 6)),
    ]


def _changes(cells: jax.Array, known: jax.Array, flow: jax.Array) -> list[jax.Array]:
    """Trends along the motion, and how fast the rain loses its pattern there.

    Each is a weighted mean over the earlier frames that exist, so a missing frame is just absent.
    """
    ages = np.arange(1, len(cells), dtype="float32")[:, None, None]
    points = advection.trajectories(flow, advection.pixel_points(flow.shape[1:]), len(ages))
    earlier, seen = jax.vmap(advection.warp_masked)(
        jnp.where(known > 0.5, cells, jnp.nan)[-2::-1], points
    )
    change, seen = cells[-1] - earlier, seen * known[-1]

    def over_ages(values: jax.Array, weights: np.ndarray, sigma: float) -> jax.Array:
        total = (seen * weights / weights.sum()).sum(0)
        mean = (values * seen * weights / weights.sum()).sum(0) / jnp.maximum(total, 1e-6)
        return blur(mean, jnp.sqrt(total), sigma)

    young, old = np.exp(-ages), ages
    power = jnp.sqrt(blur(cells[-1] ** 2, known[-1], 12)) + 0.02
    broad = blur(change, seen, 2)
    changes = [
        *(over_ages(change / ages, young, sigma) for sigma in (1, 3)),
        *(over_ages(change / ages, old, sigma) for sigma in (1.5, 6)),
        jnp.sqrt(over_ages(change**2 / ages, young + 0.1, 2)),
        jnp.sqrt(over_ages(change**2 / ages, young, 12)) / power,
        jnp.sqrt(over_ages(change**2 / ages, old, 12)) / power,
        jnp.sqrt(over_ages(broad**2 / ages, old, 12)) / power,
    ]
    return list(jnp.stack(changes) * _gains("growth", "trend", "change", "decay"))
