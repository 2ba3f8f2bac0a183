"""The two estimators of motion: the paper's, which reads frames, and ours, which corrects a guess.

Both take a batch of single levels, and give pixels per step along rows and then columns.
"""

from typing import Any

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp

from motion3d_jax.cells import CELL, outflow
from motion3d_jax.flow import to_pixels
from motion3d_jax.proposals import Proposal
from motion3d_jax.settings import Model
from motion3d_jax.unet import UNet, uniform
from precip_common.advection import pixel_points, warp
from precip_common.fields.units import DRIZZLE

DRY = -15.0  # dBR; it stands for less than drizzle (eq. 7)
LEEWAY = 0.3  # how far a proposal's weight may stray from its mean
SPREAD = 0.1  # per step: the largest divergence that the U-Net may add
REACH = 400.0  # pixels: the longest wave of divergence, so that an outflow stays near its cause


def to_dbr(rain: jax.Array) -> jax.Array:
    """10 log10 of the rain in mm/h (eq. 7). NaN stays NaN."""
    return jnp.where(rain < DRIZZLE, DRY, 10 * jnp.log10(jnp.maximum(rain, DRIZZLE)))


class MotionNet(nn.Module):
    """The paper's network: rain [batch, time, y, x] to a flow [batch, 2, y, x].

    Time collapses by the maximum over each half, and after the head by the mean. The authors take
    the maximum there too, which favours one sign of the velocity, and drop out the result.
    """

    model: Model
    dtype: Any = jnp.float32
    remat: bool = False

    @nn.compact
    def __call__(
        self, rain: jax.Array, dropout: jax.Array | float = 0.0, key: jax.Array | None = None
    ) -> jax.Array:
        chex.assert_rank(rain, 4)
        x = jnp.nan_to_num(to_dbr(rain), nan=DRY)[..., None].astype(self.dtype)
        x = UNet(self.model.width, self.model.depth, remat=self.remat)(x, dropout, key)
        halves = jnp.stack([half.max(1) for half in jnp.array_split(x, 2, axis=1)], 1)
        init = uniform(self.model.width)
        flow = nn.Dense(2, kernel_init=init, bias_init=init)(halves.astype(jnp.float32)).mean(1)
        return jnp.moveaxis(flow, -1, 1)


class Corrector(nn.Module):
    """The first guess plus a weighted sum of `proposals`, on cells. Untrained, it adds nothing.

    With `model.evolution` it also says where the rain's area will widen or shrink, as a divergence.
    The U-Net is small and sees no time axis, so it stays in float32 on every device.
    """

    model: Model
    remat: bool = False

    @nn.compact
    def __call__(
        self, given: Proposal, dropout: jax.Array | float = 0.0, key: jax.Array | None = None
    ) -> jax.Array:
        chex.assert_shape(given.flow, (None, 2, None, None))
        model, zeros = self.model, nn.initializers.zeros
        x, changes = given.features, given.changes
        if model.evolution:
            x = jnp.concatenate([x, given.upwind], -1)
            broad = given.evolving[:, None] * given.broad
            changes = jnp.concatenate([changes, broad[:, None]], 1)
        unet = UNet(model.width, model.depth, gain=6**0.5, remat=self.remat)
        x, count = unet(x[:, None], dropout, key)[:, 0], changes.shape[1]
        local = LEEWAY * jnp.tanh(nn.Dense(count, kernel_init=zeros)(x))
        # The means are stored at a fifth of their size, so that they learn five times as fast.
        weights = 5 * self.param("means", zeros, (count,)) + local
        change = (jnp.moveaxis(weights, -1, 1)[:, :, None] * changes).sum(1)
        if model.evolution:
            share = jnp.tanh(nn.Dense(1, kernel_init=zeros)(x))[..., 0]
            divergence = SPREAD * share * given.evolving * given.allowed
            change += CELL * jax.vmap(outflow, (0, None))(divergence, REACH / CELL)
        return given.flow + given.allowed[:, None] * change


def fill_gaps(rain: jax.Array, guess: jax.Array) -> jax.Array:
    """Replaces missing frames by the latest, moved back along the first guess.

    The paper's network would take a missing frame for a dry one.
    """
    flow, ages = to_pixels(guess, rain.shape), jnp.arange(len(rain))[::-1]
    stand_ins = jax.lax.map(lambda n: warp(rain[-1], pixel_points(rain.shape[1:]) + n * flow), ages)
    return jnp.where(jnp.isnan(rain).all((1, 2), keepdims=True), stand_ins, rain)
