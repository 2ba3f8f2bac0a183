"""Ensembles whose members cover the distribution evenly at every point."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax.scipy.special import erf, erfinv

PAIRS = 4  # of members that are stratified together


def stratify(own: jax.Array, others: Sequence[jax.Array]) -> jax.Array:
    """Moves standard normal `own` so that it and n `others` form a Latin hypercube.

    Applied to each of n + 1 independent fields, it leaves one of them and their negatives in every
    1 / (2n + 2) of probability, at every point. A field keeps its rank by size, and its place in
    that rank's stratum is its place between its two neighbours. That place is exactly uniform, so
    each field stays standard normal; and neighbours that cross meet at their strata's border, so
    it stays continuous.
    """
    tail = _tail(own)
    rank, below, above = jnp.zeros_like(tail), jnp.zeros_like(tail), jnp.ones_like(tail)
    for other in map(_tail, others):
        rank += other < tail
        below = jnp.where(other < tail, jnp.maximum(below, other), below)
        above = jnp.where(other < tail, above, jnp.minimum(above, other))
    place = (rank + (tail - below) / (above - below + 1e-12)) / (len(others) + 1)
    return jnp.sign(own) * 2**0.5 * erfinv(1 - jnp.maximum(place, 1e-6))


def _tail(scores: jax.Array) -> jax.Array:
    """The chance of a larger size. `erf` and its inverse are several times as fast as `ndtr`'s."""
    return 1 - erf(jnp.abs(scores) / 2**0.5)
