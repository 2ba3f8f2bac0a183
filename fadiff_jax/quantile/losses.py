"""The two stages' losses, per example. Pixels that were not observed count in neither."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from einops import reduce
from jax.scipy.special import ndtr, ndtri

from fadiff_jax.frequency import dct_matrix
from fadiff_jax.quantile import noise
from fadiff_jax.quantile.distribution import median, normal_score, quantile
from fadiff_jax.quantile.model import START, Outlook, QuantileFADiff, split_octaves, stratified
from fadiff_jax.quantile.phases import cell_means, interpolate, to_frames, to_phases
from fadiff_jax.quantile.scene import PLACES, RAIN, named
from fadiff_jax.settings import Settings
from precip_common.backend import Params
from precip_common.numerics.filters import coarsen
from precip_common.training.stage import VALIDATING, Batch, Terms

SCORES = np.linspace(-2.2, 3.4, 12, dtype="float32")  # where the quantile function is scored
BLOCK = 16  # pixels; the side of the areas whose peak and whose mean are scored
SOFT_FLOOR = 0.04  # the width of the step at the floor, in scaled rain, so that it has a gradient
# The weight of the members' mutual distance in the CRPS. Independent members need 8 / 7 for it to
# be fair, and perfectly stratified ones 1. Where rain is unlikely, ours are as good as independent,
# so a lower weight trades their cores for a slightly better CRPS.
FAIRNESS = 1.08
VELOCITY_WEIGHT = 0.2
frozen = jax.lax.stop_gradient


def quantile_loss(
    model: QuantileFADiff, params: Params, batch: Batch, key: jax.Array, step: jax.Array
) -> Terms:
    """The pinball loss at points, of the rain and of the scaled rain. Its integral is the CRPS."""
    maps = batch["maps"]
    about, frames, truth, share = (
        batch[name].astype(jnp.float32) for name in ("about", "carried", "truth", "share")
    )
    outputs = model.head(params, model.encode(params, maps), about, batch["places"])
    outputs = jnp.moveaxis(outputs, -1, 0)
    # [score, corner, example, point]. The scores shift a little at every step.
    jitter = (jax.random.uniform(key) - 0.5) * (SCORES[1] - SCORES[0]) * (step != VALIDATING)
    scores = (SCORES + jitter)[:, None, None, None]
    centre = median(outputs[:3], jnp.moveaxis(frames, 2, 0))
    values = centre + quantile(jnp.zeros(()), outputs[3:], scores)
    floor, weight = about[:, 2:], jnp.moveaxis(jnp.isfinite(truth), -1, 0) * share
    truth = jnp.maximum(RAIN.compress(jnp.moveaxis(jnp.nan_to_num(truth), -1, 0)), floor)
    values = jnp.where(truth > floor, values, jnp.maximum(values, floor))  # dry is dry, however low
    emphasis = jnp.exp(-(scores**2) / 4.5)  # wider than the CRPS's own, for the sake of the cores

    def pinball(errors: jax.Array) -> jax.Array:
        losses = emphasis * errors * (ndtr(scores) - (errors < 0)) * weight
        return losses.sum((0, 1)).mean(-1) / (weight.sum(0).mean(-1) + 1e-3) / 3

    level, rate = _typical(maps)
    terms = {
        "scaled": pinball(truth - values) / level,
        "rate": pinball(RAIN.expand(truth) - RAIN.expand(values)) / rate,
    }
    return terms | {"loss": terms["scaled"] + terms["rate"]}


def denoiser_loss(
    model: QuantileFADiff,
    settings: Settings,
    quantiles: Params,
    params: Params,
    batch: Batch,
    key: jax.Array,
    step: jax.Array,
) -> Terms:
    """The denoising error, and the CRPS of 8 sampled members' pixels, areas, peaks and spectra."""

    def one(example: Batch, key: jax.Array) -> Terms:
        example = {name: x.astype(jnp.float32) for name, x in example.items()}
        maps, about, at = example["maps"], example["about"], example["crop_places"]
        encoded = model.encode(quantiles, maps[None])
        outlook = model.outlook(quantiles, maps, encoded, about, (at, example["crop_carried"]))
        keys, leads, side = jax.random.split(key, 3), at[:, 0, 0, PLACES["lead"]], 4 * at.shape[1]
        waves = noise.Waves(example["amplitude"] ** 2, example["velocity"], about)
        state = noise.start(params["noise"], keys[0], waves, leads[0] - 1)
        fields = noise.advance(params["noise"], keys[1], waves, state, leads)[1]
        repeats = (-(-side // n) for n in fields.shape[2:])
        fields = jnp.tile(fields, (1, 1, *repeats))[..., :side, :side]
        scores, calls = stratified(fields), settings.sampler.calls
        values = outlook.at(
            model.sample(params, outlook, jnp.concatenate([scores, -scores]), calls)
        )
        terms = ensemble_terms(to_frames(values), example["crop_truth"], outlook)
        loss = terms["pixels"] + terms["peaks"] + (terms["areas"] + terms["total"]) / 2
        loss += settings.train.spectrum_weight * terms["spectrum"] + terms["outline"]
        if calls:
            fresh = frozen(to_phases(fields[:2]))
            terms["velocity"] = _velocity_error(
                model, params, outlook, example["crop_truth"], fresh, keys[2]
            )
            loss += VELOCITY_WEIGHT * terms["velocity"]
        return terms | {"loss": loss}

    seeds = jax.random.bits(key, (len(batch["weight"]), 2))
    return jax.vmap(one)(batch, jax.random.wrap_key_data(seeds, impl="threefry2x32"))


def crps(members: jax.Array, truth: jax.Array, fairness: float = FAIRNESS) -> jax.Array:
    """Of each value, for members along the first axis."""
    distance = sum(jnp.abs(a - b) for a, b in itertools.combinations(members, 2))
    error = sum((jnp.abs(x - truth) for x in members), jnp.zeros(()))
    return (error - fairness * distance / len(members)) / len(members)


def ensemble_terms(values: jax.Array, truth: jax.Array, outlook: Outlook) -> Terms:
    """Scores of scaled members [member, lead, y, x] against mm/h, each over its expected size."""
    known = jnp.isfinite(truth)
    wet = jax.nn.sigmoid((values - outlook.floor) / SOFT_FLOOR) * known
    rain, truth = wet * RAIN.expand(values), jnp.nan_to_num(truth)
    # From the forecast and not from the truth, which keeps the scores proper.
    cells = outlook.guide[..., 0]
    usual, heavy = (RAIN.expand(cells + outlook.guide[..., n]).mean() + 0.1 * n for n in (1, 2))

    def peaks(frames: jax.Array) -> jax.Array:
        return reduce(frames, "... (h i) (w j) -> ... h w", "max", i=BLOCK, j=BLOCK)

    def spectrum(members: jax.Array, observed: jax.Array) -> jax.Array:
        sizes = _octaves(members)
        error = crps(sizes, _octaves(observed), len(sizes) / (len(sizes) - 1))
        return 4 * (error / (frozen(sizes.mean(0)) + 0.02)).mean()

    # Real rain has smooth edges and few specks, which the outline's length tells.
    outlines = _outline(jnp.where(values >= outlook.floor, 1, 0) * known + wet - frozen(wet))
    error = crps(outlines, _outline(RAIN.compress(truth) >= outlook.floor), 8 / 7)
    return {
        "pixels": crps(rain, truth).mean() / usual * 2,
        "areas": crps(coarsen(rain, BLOCK), coarsen(truth, BLOCK)).mean() / usual * 2,
        "total": crps(rain.mean(1), truth.mean(0)).mean() / usual * 2,
        "peaks": crps(peaks(rain), peaks(truth)).mean() / heavy,
        "spectrum": spectrum(wet * jnp.sqrt(RAIN.expand(values) + 1e-6), jnp.sqrt(truth)),
        "outline": error / (frozen(outlines.mean()) + 0.01),
    }


def _outline(wet: jax.Array) -> jax.Array:
    """[..., lead, y, x] to the share of neighbouring pixels of which just one is wet."""
    down, across = ((jnp.diff(wet * 1.0, axis=n) ** 2).mean((-3, -2, -1)) for n in (-2, -1))
    return (down + across) / 2


def _octaves(frames: jax.Array) -> jax.Array:
    """[..., lead, y, x] to the root mean square in each octave from 2 to 64 pixels."""
    size = frames.shape[-1]
    frequency = np.hypot(*np.indices((size, size))) / size / 2
    bands = [(frequency >= low) & (frequency < 2 * low) for low in 2.0 ** -np.arange(2, 7)]
    power = ((dct_matrix(size) @ frames @ dct_matrix(size).T) ** 2).mean(-3)
    return jnp.sqrt(jnp.tensordot(power, np.stack(bands, -1).astype("float32"), 2) / size**2 + 1e-5)


def _velocity_error(
    model: QuantileFADiff,
    params: Params,
    outlook: Outlook,
    truth: jax.Array,
    fields: jax.Array,
    key: jax.Array,
) -> jax.Array:
    """Eq. 3 on the truth's normal scores. A dry pixel's is only bounded, so it is drawn."""
    values, slopes = to_phases(RAIN.compress(truth)), [interpolate(x) for x in outlook.slopes]
    score = normal_score(outlook.centre, slopes, jnp.fmax(values, outlook.floor))
    drawn = ndtri((ndtr(fields[1]) * ndtr(score)).clip(1e-4, 1 - 1e-4))
    clean = cell_means(
        jnp.where(values > outlook.floor, score, jnp.where(jnp.isnan(values), fields[1], drawn))
    )
    cells, _, bands = split_octaves(fields[:1])
    angle = jax.random.uniform(key, maxval=START)
    alpha, sigma = jnp.cos(angle), jnp.sin(angle)
    velocity = model.velocity(params, outlook, alpha * clean + sigma * cells, bands, angle)[0]
    counted = cell_means(
        jnp.isfinite(values) * (1 - ndtr(score * (values <= outlook.floor)) + 0 * score)
    )
    return (counted * (velocity - (alpha * cells - sigma * clean)) ** 2).mean()


def _typical(maps: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each window's mean scaled rain and rate. Dividing by them keeps floods from ruling."""
    cell, known = jnp.moveaxis(named(maps, "cell", "known"), -1, 0)
    area = known.sum((1, 2)) + 1
    level, rate = ((x * known).sum((1, 2)) / area for x in (cell, RAIN.expand(cell)))
    return level + 0.1, rate + 0.15
