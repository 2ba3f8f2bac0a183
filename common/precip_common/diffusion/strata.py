"""Ensembles whose members cover the distribution evenly at every point."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr, ndtri

PAIRS = 4  # of members that are stratified together


def stratify(own: jax.Array, others: Sequence[jax.Array]) -> jax.Array:
    """Moves standard normal `own` so that it and n `others` form a Latin hypercube.

    Applied to each of n + 1 independent fields, it leaves one of them and their negatives in every
    1 / (2n + 2) of probability, at every point. A field keeps its rank by size, and its place in
    that rank's stratum is its place between its two neighbours. That place is exactly uniform, so
    each field stays standard normal; and neighbours that cross meet at their strata's border, so
    it stays continuous.
    """
    tail = 2 * ndtr(-jnp.abs(own))
    rank, below, above = jnp.zeros_like(tail), jnp.zeros_like(tail), jnp.ones_like(tail)
    for other in (2 * ndtr(-jnp.abs(field)) for field in others):
        rank += other < tail
        below = jnp.where(other < tail, jnp.maximum(below, other), below)
        above = jnp.where(other < tail, above, jnp.minimum(above, other))
    place = (rank + (tail - below) / (above - below + 1e-12)) / (len(others) + 1)
    return -jnp.sign(own) * ndtri(jnp.maximum(place, 1e-7) / 2)
