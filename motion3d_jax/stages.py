"""The one training stage of the motion system."""

import functools

import jax
import jax.numpy as jnp

from motion3d_jax import data, losses
from motion3d_jax.cells import CELL
from motion3d_jax.flow import first_guess, to_images, to_pixels
from motion3d_jax.network import Corrector, MotionNet
from motion3d_jax.proposals import propose
from motion3d_jax.settings import Settings
from motion3d_jax.slovak import Slovak
from precip_common.backend import compute_dtype
from precip_common.datasets.archive import Archive
from precip_common.numerics.filters import coarsen
from precip_common.training.run import Run
from precip_common.training.stage import VALIDATING, Batch, Params, Stage, Terms


def train(settings: Settings, run: Run) -> None:
    """Fits the one stage."""
    source = data.open_source(settings, settings.frames)
    run.describe(source.description)
    run.fit(motion_stage(settings, source))


def motion_stage(settings: Settings, source: Archive | Slovak) -> Stage:
    """Eq. 6. As in the paper, the data term alone picks the best weights."""
    model, recipe, size = settings.model, settings.train, settings.data.size

    def network_and_inputs(past: jax.Array) -> tuple[Corrector | MotionNet, tuple]:
        if not model.first_guess:
            return MotionNet(model, compute_dtype(), recipe.motion.remat), (past,)
        images = jax.vmap(to_images)(past)
        proposal = jax.vmap(propose)(images, *jax.vmap(first_guess)(images))
        return Corrector(model, recipe.motion.remat), (proposal,)

    def init(key: jax.Array) -> Params:
        network, inputs = network_and_inputs(jnp.zeros((1, model.history, size, size)))
        return network.init(key, *inputs)

    def loss(params: Params, batch: Batch, key: jax.Array, step: jax.Array) -> Terms:
        rain = batch["rain"]
        network, inputs = network_and_inputs(rain[:, : model.history])
        dropout = jnp.where(step == VALIDATING, 0, model.dropout)
        flow = jnp.asarray(network.apply(params, *inputs, dropout, key))
        cells = flow if model.first_guess else coarsen(flow, CELL)
        pixels = to_pixels(flow, rain.shape) if model.first_guess else flow
        if recipe.loss == "path":
            error = jax.vmap(losses.path_loss)(cells, rain[:, model.history - 1 :])
        else:
            sequence_loss = functools.partial(losses.sequence_loss, scales=recipe.scales)
            error = jax.vmap(sequence_loss)(pixels, rain)
        if not recipe.beta:
            return {"loss": error, "data": error}
        spread = jax.vmap(functools.partial(losses.divergence_loss, scales=recipe.scales))(pixels)
        total = (1 - recipe.beta) * error + recipe.beta * spread
        return {"loss": total, "data": error, "divergence": spread}

    training, validation = (
        data.examples(source, split, settings) for split in ("train", "validation")
    )
    return Stage("motion", recipe.motion, init, loss, training, validation, monitor="data")
