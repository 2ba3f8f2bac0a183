"""Our addition: a Gaussian first guess of the future latents, which diffusion then corrects.

The denoiser works on (latent - mean) / spread, under noise that is correlated like a forecast's
error and moves with the rain. With a denoiser that outputs zero, the members are this Gaussian.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr, ndtri

from fadiff_jax.guidance import SCALES, SIGMAS, feature
from fadiff_jax.settings import CHANNELS
from precip_common.advection import pixel_points
from precip_common.numerics.filters import gaussian_matrix
from precip_common.numerics.layers import dense

WIDTH = 64
NOISE_SCALES = (0.6, 1.4, 3.0, 7.0)  # latent cells; they mix into channel 0, the cell's mean
NOISE_MEMORY = (0.7, 0.88, 0.96, 0.99, 0.5, 0.5, 0.5)  # per step; the last three are white
NOISE_FIELDS = len(NOISE_MEMORY)
LEAST_SPREAD = 0.02  # near rain, which keeps the standardised departure finite
FAINT = 0.05  # of the activity: below it the spread falls linearly, and above it as a root
FIRST_DETAIL = 0.7  # the gain that training starts from
PAIRS = 4  # of members that are stratified together


class Guess(NamedTuple):
    """All are [batch, lead, y, x, any] on the latent grid."""

    mean: jax.Array
    spread: jax.Array
    colour: jax.Array  # the weights of the noise's scales, of length 1
    detail: jax.Array  # the gain of the advected frame's finest octave

    @property
    def summary(self) -> jax.Array:
        """What the network is told of the first guess."""
        return jnp.concatenate([self.mean[..., :1], self.spread[..., :1]], -1)

    def noise(self, fields: jax.Array, others: Sequence[jax.Array] = ()) -> jax.Array:
        """Latent noise of unit variance from `noise_fields`, stratified with `others`' if given."""
        count = len(NOISE_SCALES)

        def mix(fields: jax.Array) -> jax.Array:
            # Term by term: on a CPU, a reduction over so short an axis is several times slower.
            terms = (fields[..., n, None] * self.colour[..., n, None] for n in range(count))
            return functools.reduce(jnp.add, terms)

        level = stratify(mix(fields), list(map(mix, others))) if others else mix(fields)
        return jnp.concatenate([level, fields[..., count:]], -1)


class FirstGuess(nn.Module):
    """A perceptron on each cell's guidance. It runs once per forecast, not per member or call."""

    @nn.compact
    def __call__(self, advected: jax.Array, features: jax.Array, latent_scale: float) -> Guess:
        """From the advected frame's latents and `guidance.guide`'s features."""
        chex.assert_equal_shape_prefix([advected, features], 4)
        advected /= latent_scale
        x = jnp.concatenate([advected[..., :1], features], -1)
        x = nn.gelu(dense(x, WIDTH))
        x += nn.gelu(dense(x, WIDTH))

        sizes = [1 + len(SCALES), 1, 1, CHANNELS, len(NOISE_SCALES), 1]
        heads = dense(x, sum(sizes), kernel_init=nn.initializers.zeros)
        blend, growth, memory, spread, colour, detail = jnp.split(heads, np.cumsum(sizes)[:-1], -1)

        # The mean is a blend of blurs plus growth. Both it and the spread vanish far from rain.
        blurs = jnp.stack([advected[..., 0], *(feature(features, f"mean_{s}") for s in SCALES)], -1)
        activity = feature(features, "activity")[..., None]
        size = activity / jnp.sqrt(activity + FAINT) / 2
        blend = nn.softmax(blend - np.arange(sizes[0]) / 2)
        level = (blend * blurs).sum(-1, keepdims=True) + size * growth
        mean = jnp.concatenate([level, advected[..., 1:] * nn.sigmoid(memory - 1)], -1)
        spread = size * nn.softplus(spread) + LEAST_SPREAD * jnp.tanh(2 * size / FAINT)
        colour = jnp.exp(nn.log_softmax(colour) / 2)
        return Guess(mean * latent_scale, spread * latent_scale, colour, FIRST_DETAIL + detail)


def noise_fields(white: jax.Array, shift: jax.Array) -> jax.Array:
    """Unit-variance fields at several scales that persist over the leads and move with the rain.

    Args:
        white: [lead, y, x, NOISE_FIELDS] standard normal values.
        shift: [lead, y, x, 2], from each cell to its departure point.
    """
    leads, height, width, _ = white.shape
    fields = list(jnp.moveaxis(white, -1, 0))
    for index, sigma in enumerate(NOISE_SCALES):
        rows, columns = (gaussian_matrix(size, sigma, SIGMAS) for size in (height, width))
        rows, columns = (m / jnp.linalg.norm(m, axis=1, keepdims=True) for m in (rows, columns))
        fields[index] = rows @ fields[index] @ columns.T
    for index, memory in enumerate(NOISE_MEMORY):
        fields[index] = jnp.tensordot(_persistence(leads, memory), fields[index], 1)
    points = jnp.round(pixel_points((height, width)) + jnp.moveaxis(shift, -1, 1)).astype(int)
    row, column = _mirror(points[:, 0], height), _mirror(points[:, 1], width)
    return jnp.stack(fields, -1)[jnp.arange(leads)[:, None, None], row, column]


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


def _persistence(leads: int, memory: float) -> np.ndarray:
    """The Cholesky factor of the correlation between leads: a random walk that forgets."""
    lead = np.arange(1, leads + 1)
    early, late = np.minimum.outer(lead, lead), np.maximum.outer(lead, lead)
    return np.linalg.cholesky(np.sqrt(early / late) * memory ** (late - early)).astype("float32")


def _mirror(index: jax.Array, size: int) -> jax.Array:
    index %= 2 * size
    return jnp.minimum(index, 2 * size - 1 - index)
