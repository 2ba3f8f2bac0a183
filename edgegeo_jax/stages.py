"""The two training stages, and the scales that are measured before each."""

import functools
import logging

import jax
import jax.numpy as jnp
import numpy as np

from edgegeo_jax import losses
from edgegeo_jax.data import Pairs
from edgegeo_jax.grids import root
from edgegeo_jax.model import Dropout, EdgeGeoDiff, Scales
from edgegeo_jax.settings import DiffusionLoss, FirstLoss, Settings
from precip_common.diffusion import schedules
from precip_common.training.run import Run
from precip_common.training.stage import VALIDATING, Batch, Examples, Params, Stage, Terms

MEASURED_EXAMPLES = 256
BRIEF_EVERY = 5  # one step in so many trains the denoiser for a second pass


def train(settings: Settings, run: Run) -> None:
    """Fits the first stage, and then the denoiser."""
    settings.check_training()
    if settings.data.coarse_path and settings.model.conserve:
        logging.getLogger(__name__).warning(
            "This model keeps each coarse cell's rain, so it cannot correct a bias in "
            "data.coarse_path. configs/edgegeo.py can."
        )
    pairs = Pairs(settings.data)
    run.describe(pairs.description)
    data = [pairs.examples(split, settings.seed) for split in ("train", "validation")]
    plain = pairs.examples("train", settings.seed, dither=False)  # a mean has no texture to learn
    peak = run.constant("peak", lambda: measure_peak(plain))

    def later() -> Stage:
        shapes = jax.eval_shape(unscaled.init_first, jax.random.key(0))
        blank = jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), shapes)
        return diffusion_stage(settings, Scales(peak), blank, *data)

    unscaled, first = EdgeGeoDiff(settings.model, Scales(peak)), {}
    run.check_memory(later)
    if settings.model.first.network != "bicubic":
        first = run.fit(first_stage(settings, Scales(peak), plain, data[1]))
    scales = run.constant("scales", lambda: measure_scales(unscaled, first, data[0]))
    run.fit(diffusion_stage(settings, Scales(peak, **scales), first, *data))


def first_stage(settings: Settings, scales: Scales, train: Examples, validation: Examples) -> Stage:
    """The deterministic stage, on the weighted sum of `train.first_loss`'s terms."""
    model = EdgeGeoDiff(settings.model, scales, settings.train.first.remat)

    def loss(params: Params, batch: Batch, key: jax.Array, step: jax.Array) -> Terms:
        coarse, observed, fine = batch["coarse"], *_truth(batch)
        mean, spread, _ = model.estimate(params, coarse, batch["spacing"])
        error = (mean - fine) * observed
        root_error = jnp.sqrt(fine) - jnp.sqrt(jnp.maximum(jax.lax.stop_gradient(mean), 0))
        # The paper's terms mix squares and absolute values, so their weights presume its scale.
        terms = {
            "fft": losses.fft_loss(error / scales.peak),
            "haar": losses.haar_loss(error / scales.peak),
            "edge": losses.edge_loss(error / scales.peak, observed),
            "amplitude": losses.amplitude_loss(mean * observed / scales.peak, fine / scales.peak),
            "relative": losses.relative_loss(error, coarse),
            "spread": losses.spread_loss(root_error, spread, observed & model.uncertain(coarse)),
        }
        return _weighted(terms, settings.train.first_loss)

    return Stage("first", settings.train.first, model.init_first, loss, train, validation)


def diffusion_stage(
    settings: Settings, scales: Scales, first: Params, train: Examples, validation: Examples
) -> Stage:
    """Denoising at a random level, and the shortcut's scores, under the frozen `first` stage."""
    model = EdgeGeoDiff(settings.model, scales, settings.train.diffusion.remat)

    def loss(params: Params, batch: Batch, key: jax.Array, step: jax.Array) -> Terms:
        coarse, observed, fine = batch["coarse"], *_truth(batch)
        full = functools.partial(model.estimate, first, coarse, batch["spacing"])
        brief = functools.partial(full, brief=True)
        estimate = jax.lax.cond(step % BRIEF_EVERY, full, brief) if settings.model.brief else full()
        guide = model.guide(params, coarse, estimate, batch.get("elevation"), batch["spacing"])
        counted = observed & model.uncertain(coarse)
        clean = model.state(guide, fine) * observed
        keys = jax.random.split(key, 4)
        noise = jax.random.normal(keys[0], fine.shape)
        levels = model.target.schedule.draw(keys[1], len(fine))
        dropout = Dropout(keys[2], jnp.where(step == VALIDATING, 0, settings.model.unet.dropout))
        output = model.output(
            params, guide, schedules.diffuse(clean, noise, levels), levels, dropout
        )
        error = output - model.target.wanted(clean, noise, levels)
        terms = {"denoising": (jnp.abs(error) ** settings.train.norm * counted).mean((1, 2))}
        weight = losses.smoothness(estimate.spread, coarse)
        if guide.quantiles:
            terms["quantiles"] = weight * losses.quantile_loss(
                guide.quantiles, fine, observed, coarse
            )
            terms["mean"] = losses.window_loss((guide.quantiles.mean - fine) * observed, coarse)
        if settings.train.diffusion_loss.scores_members:
            noises = jax.random.normal(keys[3], (len(fine), 2, *fine.shape[1:]))
            pair = [model.sample(params, guide, noises[:, k], 1) * observed for k in range(2)]
            roots = [root(field) for field in (*pair, fine)]
            terms["crps"] = weight * losses.crps_loss([*pair, fine], coarse)
            terms["texture"] = weight * losses.texture_loss(roots)
            terms["spectrum"] = losses.spectrum_loss(roots)
        return _weighted(terms, settings.train.diffusion_loss)

    return Stage(
        "diffusion", settings.train.diffusion, model.init_diffusion, loss, train, validation
    )


def measure_peak(examples: Examples) -> float:
    """The heaviest rain of the first examples, and at least 1 mm/h."""
    return float(np.nanmax(_stacked(examples)["fine"], initial=1))


def measure_scales(model: EdgeGeoDiff, first: Params, examples: Examples) -> dict[str, float]:
    """`Scales`' root mean squares, given the trained first stage."""

    @jax.jit
    def squares(batch: Batch) -> tuple[jax.Array, Terms]:
        observed, fine = _truth(batch)
        estimate = model.estimate(first, batch["coarse"], batch["spacing"])
        centre, scale = model.frame(estimate)
        fields = {
            "field": model.space.compress(estimate.mean),
            "edge": model.edges(estimate),
            "target": (model.space.compress(fine) - centre) / scale,
        }
        counted = observed & model.uncertain(batch["coarse"])
        return counted.sum(), {name: (f**2 * counted).sum() for name, f in fields.items()}

    count, sums = jax.device_get(squares(_stacked(examples)))
    return {name: float(np.sqrt(total / count)) if total else 1.0 for name, total in sums.items()}


def _weighted(terms: Terms, loss: FirstLoss | DiffusionLoss) -> Terms:
    """The terms that have a weight, and their weighted sum."""
    weights = {name: weight for name in terms if (weight := getattr(loss, name))}
    zero = jnp.zeros_like(next(iter(terms.values())))
    total = sum((weight * terms[name] for name, weight in weights.items()), zero)
    return {name: terms[name] for name in weights} | {"loss": total}


def _truth(batch: Batch) -> tuple[jax.Array, jax.Array]:
    """Where the fine rain was observed, and that rain with zeros elsewhere."""
    return jnp.isfinite(batch["fine"]), jnp.nan_to_num(batch["fine"])


def _stacked(examples: Examples) -> dict[str, np.ndarray]:
    rows = [examples[index] for index in range(MEASURED_EXAMPLES)]
    return {name: np.stack([row[name] for row in rows]) for name in ("coarse", "fine", "spacing")}
