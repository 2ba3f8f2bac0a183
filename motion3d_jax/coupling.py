"""Vertical coupling: levels share one motion unless their echoes show otherwise. Our addition.

Independent estimates differ by their noise. That pulls a storm's levels apart, so that its column
maximum splits and grows (the paper's figures 11 and 12). Here each level keeps only the part of its
deviation d from the shared flow that its own frames support. The test is the ratio

    q = sum(energy |d|^2) / sum(misfit)

over a wide window: the error that sharing would add, over the error that growth and decay leave
anyway. The smooth part of d is tested first, since shear is smooth and noise is not.
"""

import chex
import jax
import jax.numpy as jnp

from motion3d_jax.windows import WINDOW, windowed

WIDE = 48.0  # pixels
# The values of q at which half of a deviation is kept: its smooth part, then the rest.
SMOOTH_LIMIT, ROUGH_LIMIT = 0.005, 0.3
TURNS = 3
FAINT = 1e-4  # a mean energy below this is that of a few specks, which are no evidence
NEARNESS = 0.05  # how much less a level counts, per level of distance, when an empty one borrows


@jax.jit
def couple(flow: jax.Array, energy: jax.Array, misfit: jax.Array) -> jax.Array:
    """Flows (z, 2, h, w) on cells, given each level's `Evidence` (z, h, w), lowest first."""
    chex.assert_shape([energy, misfit], (len(flow), *flow.shape[2:]))
    energy, misfit = energy[:, None], misfit[:, None]
    weight = windowed(energy, WINDOW) + 1e-20
    support = windowed(energy, WIDE)
    noise = windowed(misfit, WIDE) + 1e-20

    def supported(deviation: jax.Array, limit: float) -> jax.Array:
        gain = windowed(energy * (deviation**2).sum(1, keepdims=True), WIDE)
        return deviation * (1 - 1 / (1 + (gain / (limit * noise)) ** 4))

    def shared(shear: jax.Array) -> jax.Array:
        return (weight * (flow - shear)).sum(0) / weight.sum(0)

    # In turns, since under shear the plain mean jumps wherever another level's echo takes over.
    def improve(_: int, shear: jax.Array) -> jax.Array:
        smooth = windowed(energy * (flow - shared(shear)), WIDE) / (support + 1e-20)
        return supported(smooth, SMOOTH_LIMIT)

    shear = jax.lax.fori_loop(0, TURNS, improve, jnp.zeros_like(flow))
    common = shared(shear)
    kept = shear + supported(flow - common - shear, ROUGH_LIMIT)
    return common + _borrow(kept, trust=support**2 / (support**2 + FAINT**2))


def _borrow(deviation: jax.Array, trust: jax.Array) -> jax.Array:
    """Where a level has no evidence, the deviation of the nearest ones that have."""
    index = jnp.arange(len(deviation))
    nearness = NEARNESS ** jnp.minimum(jnp.abs(index[:, None] - index), 16)
    total, weight = (jnp.tensordot(nearness, x, 1) for x in (trust * deviation, trust))
    return trust * deviation + (1 - trust) * total / (weight + 1e-30)
