"""The shipped model's training: the quantiles, and then the denoiser under them."""

import functools
from dataclasses import replace

import grain
import jax

from fadiff_jax.quantile import losses
from fadiff_jax.quantile.examples import examples, forecastable, turned
from fadiff_jax.quantile.model import LEADS, QuantileFADiff
from fadiff_jax.settings import Settings
from precip_common.backend import Params
from precip_common.datasets.archive import open_archive
from precip_common.errors import InputError
from precip_common.fields.description import span
from precip_common.training.records import cached
from precip_common.training.run import Run
from precip_common.training.stage import Stage

Splits = list[grain.MapDataset]  # training and validation


def train(settings: Settings, run: Run) -> None:
    """Caches the examples, and fits the two stages."""
    if settings.train.autoencoder.steps or settings.train.calibration.steps:
        raise InputError(
            "A model with quantiles has no autoencoder or calibration stage. Leave their steps at "
            "0, and set train.quantiles.steps and train.denoiser.steps."
        )
    archive = open_archive(settings.data, settings.history + LEADS)
    steps = span([series.step or 0 for series in forecastable(archive.splits["train"])])
    run.describe(replace(archive.description, time_step=steps))
    counts = {
        "train": settings.data.windows,
        "validation": settings.train.quantiles.validation_examples,
    }
    model, splits = settings.model, []
    for split, count in counts.items():
        runs = archive.splits[split]
        recipe = settings.seed, settings.data, model.history, model.horizon, model.motion
        drawn = examples(runs, settings, settings.seed)[:count]
        splits.append(cached(drawn, run.workdir / "examples" / split, (recipe, run.content)))
    first = quantile_stage(settings, splits)
    run.check_memory(lambda: denoiser_stage(settings, splits, first.init(jax.random.key(0))))
    quantiles = run.fit(first)
    run.fit(denoiser_stage(settings, splits, quantiles))


def quantile_stage(settings: Settings, splits: Splits) -> Stage:
    """The U-Net and the head, on points."""
    model, endless = QuantileFADiff(settings.model), splits[0].shuffle(settings.seed).repeat()
    data = [part.random_map(turned, seed=settings.seed) for part in (endless, splits[1])]
    loss = functools.partial(losses.quantile_loss, model)
    return Stage("quantiles", settings.train.quantiles, model.init_quantiles, loss, *data)


def denoiser_stage(settings: Settings, splits: Splits, quantiles: Params) -> Stage:
    """FAHT-Net and the noise's spectrum, on crops, under the frozen `quantiles`."""
    model = QuantileFADiff(settings.model, settings.train.denoiser.remat)
    loss = functools.partial(losses.denoiser_loss, model, settings, quantiles)
    endless = splits[0].shuffle(settings.seed).repeat()
    return Stage("denoiser", settings.train.denoiser, model.init_denoiser, loss, endless, splits[1])
