"""Least squares over Gaussian windows: from each cell's equations to a flow."""

import jax
import jax.numpy as jnp
import numpy as np

from motion3d_jax.cells import CELL, REACH
from precip_common.numerics.filters import gaussian_matrix

# Chosen by the CSI and the MAE of 16-step forecasts on training days.
WINDOW = 10.0  # pixels: the standard deviation of the last window
# The window, and wider ones that reach into dry areas: how many times as wide, and their weights.
WIDTHS, WEIGHTS = np.array([[1, 3, 9], [1, 0.2, 0.01]], "float32")
EVERYWHERE = 0.001  # the weight of the whole grid's mean, beyond even those
# Ridges, as shares of the matrix's trace. The first gives zero along an edge with no other feature.
RIDGE, TURN_RIDGE = 1e-4, 0.05


def windowed(x: jax.Array, window: jax.Array | float) -> jax.Array:
    """Sums over a Gaussian window of `window` pixels, with wider and fainter ones around it."""
    bells = jax.vmap(gaussian_matrix, (None, 0, None))  # all at once, which compiles sooner
    rows, columns = (bells(size, WIDTHS * window / CELL, REACH) for size in x.shape[-2:])
    across = jnp.tensordot(x, WEIGHTS[:, None, None] * columns, (-1, -1), precision="highest")
    sums = jnp.einsum("kiy,...ykx->...ix", rows, across, precision="highest")
    return sums + EVERYWHERE * x.mean((-2, -1), keepdims=True)


def solve(
    equations: jax.Array, window: jax.Array | float, doubt: jax.Array | float = 0.0
) -> jax.Array:
    """The flow (2, h, w) that best meets `Evidence.equations` (5, h, w) around each cell.

    The rain in a window may turn as well as shift. A shift alone cannot follow a curved band, whose
    edges forbid every direction somewhere. `doubt` is the weight of a flow of zero.
    """
    sums = windowed(equations, window)
    trace = sums[0] + sums[2] + 1e-12
    yy, yx, xx, by, bx = sums / trace
    ty, tx, tt, bt = _turning(equations, window) / trace
    tt, ridge = tt + TURN_RIDGE, RIDGE + doubt / trace
    # The rate of turning is eliminated first.
    yy, yx, xx = yy - ty * ty / tt + ridge, yx - ty * tx / tt, xx - tx * tx / tt + ridge
    by, bx = by - ty * bt / tt, bx - tx * bt / tt
    return jnp.stack([xx * by - yx * bx, yy * bx - yx * by]) / (yy * xx - yx * yx)


def _turning(equations: jax.Array, window: jax.Array | float) -> jax.Array:
    """The row of the equations for a turn (x, -y) about each cell, with x and y in windows."""

    def moments(size: int) -> list[jax.Array]:
        offset = (jnp.arange(size) - jnp.arange(size)[:, None]) * CELL / window
        return [gaussian_matrix(size, window / CELL, REACH) * offset**n for n in range(3)]

    rows, columns = (moments(size) for size in equations.shape[1:])

    def total(plane: jax.Array, y: int = 0, x: int = 0) -> jax.Array:
        return jnp.linalg.multi_dot([rows[y], plane, columns[x].T], precision="highest")

    yy, yx, xx, by, bx = equations
    ty, tx, bt = (total(a, x=1) - total(b, y=1) for a, b in ((yy, yx), (yx, xx), (by, bx)))
    return jnp.stack([ty, tx, total(yy, x=2) - 2 * total(yx, y=1, x=1) + total(xx, y=2), bt])
