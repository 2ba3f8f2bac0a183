"""Groups of members that cover each pixel's distribution evenly.

Eight independent draws are a noisy sample of a pixel: their mean is off, and by chance they crowd
or scatter. So a head predicts eight quantiles for each pixel, and the draws only decide which
member takes which. That is ensemble copula coupling.
"""

from typing import Any, NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from edgegeo_jax.first_stage import TRACE
from edgegeo_jax.grids import conserve, repeat, root
from edgegeo_jax.layers import ZeroConv
from edgegeo_jax.settings import FACTOR, GROUP
from precip_common.numerics.layers import from_patches

CHANCES = (np.arange(GROUP, dtype="float32") + 0.5) / GROUP  # where so many have the least CRPS
TIE = 0.25  # spreads: draws that are closer share their ranks, which keeps members continuous
ROUNDS = 2  # of scaling to the pixels' means and to the cells' in turn
LEAST = 1e-3  # a share of the mean that no quantile falls below, so that any can be scaled


class Quantiles(NamedTuple):
    """A pixel's quantiles at `CHANCES` are `mean` (batch, y, x) times `shares`."""

    mean: jax.Array
    shares: jax.Array  # (GROUP, batch, y, x); they average to 1


class QuantileHead(nn.Module):
    """Corrects the first stage's mean, and the quantiles of a Gaussian around its root.

    `features` are on the coarse grid. They know the terrain, which the first stage does not.
    """

    dtype: Any = jnp.float32

    @nn.compact
    def __call__(
        self, features: jax.Array, coarse: jax.Array, mean: jax.Array, scale: jax.Array
    ) -> Quantiles:
        chex.assert_shape(features, (*coarse.shape, None))
        x = ZeroConv((GROUP + 2) * FACTOR**2, (1, 1), dtype=self.dtype)(features)
        x = jnp.moveaxis(from_patches(x.astype(jnp.float32), FACTOR), -1, 0) / 4
        scores = special.ndtri(CHANCES)[:, None, None, None] + x[2:]
        rain = jnp.maximum(root(mean) + scale * scores, 0) ** 2 + LEAST * scale**2
        contrast = jnp.log((jnp.maximum(mean, 0) + TRACE) / (repeat(coarse) + TRACE))
        gain = jnp.exp(2 * jnp.tanh((x[0] + x[1] * contrast) / 4))
        return Quantiles(conserve(mean * gain, coarse), rain / rain.mean(0))


def couple(
    draws: jax.Array, quantiles: Quantiles, coarse: jax.Array, scale: jax.Array, temperature: float
) -> jax.Array:
    """`draws` (GROUP, batch, y, x) in mm/h, each moved to the quantile of its rank.

    Each member keeps the cells' rain exactly, and the group's mean is nearly `quantiles.mean`.
    """
    chex.assert_equal_shape([draws, quantiles.shares])
    scores = root(draws) / (2 * TIE * scale)

    def share(own: jax.Array) -> jax.Array:
        rank = jnp.asarray(sum(jnp.clip(own - other + 0.5, 0, 1) for other in scores)) - 0.5
        parts = (x * jnp.maximum(1 - abs(rank - k), 0) for k, x in enumerate(quantiles.shares))
        return 1 + temperature * (jnp.asarray(sum(parts)) - 1)

    def balance(_: int, members: jax.Array) -> jax.Array:
        return conserve(members * (GROUP * quantiles.mean / (sum(members) + 1e-12)), coarse)

    # Unrolled, these loops are fused into one that computes each rank many times over.
    return jax.lax.fori_loop(0, ROUNDS, balance, jax.lax.map(share, scores))
