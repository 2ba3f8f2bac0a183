"""What pairs of frames say about the flow: the sums of Lucas-Kanade's least squares, on cells.

Two frames k steps apart are each moved half-way towards the other. That is the midpoint rule of
the extrapolation, so the flow is the tangent of a curved path and not its chord. Where the flow V
is off by d, and the rain grows by a share s per step, the older then exceeds the newer by
k (g . d - s h). Here g is their gradient, and h the change of the image per change of log(rain).
With s fitted first, in a wider window, the sums for the better flow V' are

    (sum g g^T) V' = sum g (g . V + difference / k + s h).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.ndimage import map_coordinates

from motion3d_jax.cells import CELL, blur, gradient, refine
from motion3d_jax.windows import windowed
from precip_common.numerics.filters import coarsen

# Chosen by the CSI and the MAE of 16-step forecasts on training days.
RECENCY = 0.85  # the weight of a pair of frames, per step of its age
SATURATION = 20.0  # keeps the sharpest edges from outweighing all else
HEAVY = 0.5  # heavier rain counts for more, by this much per unit of the image
GROWTH_WINDOW = 60.0  # pixels, at least; in a narrow window a moving edge passes for growth
STEERING_WINDOW = 80.0  # pixels; wide enough for a vortex to cancel out


class Evidence(NamedTuple):
    """What the frames in each cell say about the flow."""

    equations: jax.Array  # (5, h, w): the matrix's yy, yx and xx, then the right side's y and x
    misfit: jax.Array  # (h, w): the weighted squared difference per step that the flow leaves
    unshared: jax.Array  # (h, w): the `energy` of half the frames' difference; noise has as much

    @property
    def energy(self) -> jax.Array:
        """The misfit that an error of one pixel per step, in any direction, would add."""
        return (self.equations[..., 0, :, :] + self.equations[..., 2, :, :]) / 2


def weigh(
    images: jax.Array,
    flow: jax.Array,
    energy: jax.Array,
    lag: jax.Array | int,
    window: jax.Array | float | None,
) -> Evidence:
    """Pairs each frame with the observed one that is nearest to `lag` steps older.

    The pattern of the flow travels with the steering wind, which is its mean over a wide window.
    So older pairs are read further upwind, and all the evidence holds for the latest time.

    Args:
        images: (time, y, x), latest first, at any whole multiple of the cells' resolution.
        flow, energy: the flow so far (2, h, w), and the `Evidence.energy` that it rests on.
        lag: in steps.
        window: the one that the equations will be solved in, in pixels. None fits no growth.
    """
    factor = images.shape[-1] // flow.shape[-1]
    scale = factor / CELL  # from the radar's pixels to those of `images`
    wide = windowed(jnp.concatenate([energy * flow, energy[None]]), STEERING_WINDOW)
    velocity, steering = scale * refine(jnp.stack([flow, wide[:2] / (wide[2] + 1e-20)]), factor)
    ages = jnp.arange(len(images))
    rows, columns = jnp.indices(images.shape[1:], jnp.float32, sparse=True)
    observed = jax.lax.map(lambda image: ~jnp.isnan(image).all(), images)

    def add_pair(age: jax.Array, sums: list[jax.Array]) -> list[jax.Array]:
        usable = (ages > age) & observed
        partner = jnp.argmin(jnp.where(usable, jnp.abs(ages - age - lag), jnp.inf))
        steps = jnp.maximum(partner - age, 1)

        def moved(frame: tuple[jax.Array, jax.Array]) -> jax.Array:
            shift = frame[1] * velocity - (age + steps / 2) * steering
            points = [rows + shift[0], columns + shift[1]]
            return map_coordinates(images[frame[0]], points, order=1, cval=jnp.nan)

        # As a loop, since XLA would otherwise sample a frame again for each of its uses.
        new, old = jax.lax.map(moved, (jnp.stack([age, partner]), jnp.array([0.5, -0.5]) * steps))
        mean = (new + old) / 2
        (gy, gx), (uy, ux) = gradient(mean), gradient((new - old) / 2)
        root = usable.any() * RECENCY ** (age / 2) * steps / lag
        root *= (1 + HEAVY * mean) * jax.lax.rsqrt(1 + SATURATION * (gy**2 + gx**2))
        parts = *(scale * g for g in (gy, gx, uy, ux)), (old - new) / steps, 1 - jnp.exp(-mean)
        known = ~jnp.isnan(gy + gx + mean)
        y, x, uy, ux, d, h = (jnp.where(known, root * part, 0) for part in parts)
        products = y * y, y * x, x * x, y * d, x * d, d * d, h * y, h * x, h * d, h * h
        return [a + b for a, b in zip(sums, (*products, uy * uy + ux * ux), strict=True)]

    sums = jax.lax.fori_loop(0, len(images) - 1, add_pair, [jnp.zeros_like(images[0])] * 11)
    yy, yx, xx, yd, xd, misfit, hy, hx, hd, hh, unshared = (coarsen(s, factor) for s in sums)
    growth = jnp.zeros(())
    if window is not None:
        hd, hh = blur(jnp.stack([hd, hh]), jnp.maximum(GROWTH_WINDOW, 2 * window) / CELL)
        growth = -hd / (hh + 1e-9)
    by = yd + growth * hy + yy * flow[0] + yx * flow[1]
    bx = xd + growth * hx + yx * flow[0] + xx * flow[1]
    return Evidence(jnp.stack([yy, yx, xx, by, bx]), misfit, unshared / 2)
