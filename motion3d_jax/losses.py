"""Losses without labels: a flow is good if it carries the rain onto the frames that follow.

Each takes one example, with rain (time, y, x) in mm/h. What is not observed, and what would flow in
from there or from beyond the edge, counts in none of them.
"""

import chex
import jax
import jax.numpy as jnp
import numpy as np

from motion3d_jax.cells import CELL, pool_known, refine
from motion3d_jax.network import to_dbr
from precip_common.advection import pixel_points, trajectories, warp_masked
from precip_common.numerics.filters import coarsen

STRIDE = 4  # the path loss samples every fourth row and column
THRESHOLDS = 10 * np.log10([0.5, 2.0, 5.0], dtype="float32")  # dBR
SOFTNESS = 1.0  # dB over which an event fades in
FEW = 20.0  # samples; an example with fewer events than this counts for less
ABSOLUTE_WEIGHT = 0.4  # at 0.15, the flow gains overlap by inflating the rain, and the MAE rises


def sequence_loss(flow: jax.Array, rain: jax.Array, scales: int) -> jax.Array:
    """Eq. 3: the squared error in dBR of one step between all neighbouring frames.

    It is the mean over pairs, over all pixels, and over `scales` halvings of the frames and of the
    flow (2, y, x), which is slowed to match (section IV-C2).
    """
    chex.assert_shape(flow, (2, *rain.shape[1:]))
    frames, total = to_dbr(rain), jnp.zeros(())
    for scale in range(scales):
        if scale:
            frames, flow = pool_known(frames), coarsen(flow, 2) / 2
        points = pixel_points(flow.shape[1:]) - flow
        moved, known = jax.vmap(warp_masked, (0, None))(frames[:-1], points)
        error = moved - jnp.nan_to_num(frames[1:])
        total += jnp.mean(jnp.where(known & ~jnp.isnan(frames[1:]), error**2, 0))
    return total / scales


def divergence(flow: jax.Array) -> jax.Array:
    """Eq. 4 by Sobel filters, per step, on all but the outermost pixels."""
    chex.assert_shape(flow, (2, None, None))

    def slope(x: jax.Array) -> jax.Array:
        across = x[:, :-2] + 2 * x[:, 1:-1] + x[:, 2:]
        return (across[2:] - across[:-2]) / 8

    return slope(flow[0]) + slope(flow[1].T).T


def divergence_loss(flow: jax.Array, scales: int) -> jax.Array:
    """Eq. 5 at the scales of `sequence_loss`. As with the authors, the rim counts as zero."""
    total = jnp.zeros(())
    for scale in range(scales):
        flow = coarsen(flow, 2) / 2 if scale else flow
        total += jnp.abs(divergence(flow)).sum() / flow[0].size
    return total / scales


def path_loss(flow: jax.Array, rain: jax.Array) -> jax.Array:
    """The error of the forecast itself: of the first frame, carried to all the others. Ours.

    It is 1 minus a smooth CSI, plus a share of the absolute error over the amount of rain. Both are
    ratios, so a day of showers teaches as much as a day of floods. `flow` (2, h, w) is on cells.
    """
    chex.assert_shape(flow, (2, *(side // CELL for side in rain.shape[1:])))
    cells = pixel_points(flow.shape[1:])
    shifts = CELL * refine(trajectories(flow / CELL, cells, len(rain) - 1) - cells, CELL // STRIDE)
    sampled = (slice(STRIDE // 2, None, STRIDE),) * 2
    points = pixel_points(rain.shape[1:])[:, None, *sampled] + shifts.swapaxes(0, 1)
    forecast, known = warp_masked(to_dbr(rain[0]), points)
    observed = to_dbr(rain[1:, *sampled])
    known &= ~jnp.isnan(observed)
    both = jnp.stack([forecast, jnp.nan_to_num(observed)])

    said, seen = known * jax.nn.sigmoid(
        (both[:, None] - THRESHOLDS[:, None, None, None]) / SOFTNESS
    )
    hits = (said * seen).sum((1, 2, 3))
    union = (said**2 + seen**2).sum((1, 2, 3)) - hits
    rates = known * 10 ** (both / 10)
    error = jnp.abs(rates[0] - rates[1]).sum() / (2 * rates[1].sum() + FEW)
    return 1 - jnp.mean(hits / (union + FEW)) + ABSOLUTE_WEIGHT * jnp.log1p(2 * error)
