"""The three stages' losses, per example. Pixels that were not observed count in none."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jax.scipy.stats import norm

from fadiff_jax import guidance
from fadiff_jax.autoencoder import Discriminator, coders
from fadiff_jax.first_guess import LEAST_SPREAD, NOISE_FIELDS, noise_fields
from fadiff_jax.frequency import dct_matrix
from fadiff_jax.model import PROCESS, FADiff
from fadiff_jax.network import drop_path
from fadiff_jax.settings import Sampler, Train
from precip_common.backend import Params, compute_dtype
from precip_common.diffusion import schedules, solvers
from precip_common.numerics.filters import coarsen
from precip_common.numerics.layers import apply, masked_mean
from precip_common.training.stage import VALIDATING, Batch, Terms

frozen = jax.lax.stop_gradient
LARGEST_DEPARTURE = 6.0  # in spreads; a cell born far from any rain would swamp the loss
# The fair CRPS has 0.5 here, and barely restrains the far tail, which then inflates the mean rain.
SPREAD_REWARD = 0.46


def autoencoder_loss(
    model: FADiff, train: Train, params: Params, batch: Batch, key: jax.Array, step: jax.Array
) -> Terms:
    """L2 + KL + a hinge adversarial loss, each summed over a frame as in latent diffusion.

    One gradient serves both players: each term sees the other player's parameters frozen.
    """
    encoder, decoder = coders(model.settings.autoencoder, compute_dtype(), model.remat)
    scaled = model.scaling.compress(batch["frame"])[..., None]
    known, truth = jnp.isfinite(scaled), jnp.nan_to_num(scaled, nan=model.scaling.dry)
    mean, log_variance = apply(encoder, params["encoder"], truth)
    latents = mean + jnp.exp(log_variance / 2) * jax.random.normal(key, mean.shape)

    def decode(decoder_params: Params, latents: jax.Array) -> jax.Array:
        frames = apply(decoder, decoder_params, latents)
        if model.scaling.value_range is None:  # below dry is dry, which allows sharp edges
            frames = jnp.where(truth > 0, frames, jax.nn.relu(frames))
        return jnp.where(known, frames, truth)

    def squared_error(frames: jax.Array) -> jax.Array:
        return jnp.sum((frames - truth) ** 2, (1, 2, 3))

    frames = decode(params["decoder"], latents)
    kl = jnp.sum(mean**2 + jnp.exp(log_variance) - 1 - log_variance, (1, 2, 3)) / 2
    terms = {"reconstruction": squared_error(frames), "kl": kl}
    loss = terms["reconstruction"] + train.kl_weight * kl
    if not train.adversarial_weight:
        return terms | {"loss": loss}

    def judge(judge_params: Params, frames: jax.Array) -> jax.Array:
        discriminator = Discriminator(train.discriminator_width, compute_dtype())
        return apply(discriminator, judge_params, frames)

    def generator_loss(frames: jax.Array) -> jax.Array:
        return -judge(frozen(params["discriminator"]), frames).mean((1, 2, 3))

    # The adaptive weight makes both terms pull equally hard on the decoder's last kernel.
    fixed = frozen(params["decoder"])
    _, pull = jax.vjp(
        lambda kernel: decode(fixed | {"out": fixed["out"] | {"kernel": kernel}}, frozen(latents)),
        fixed["out"]["kernel"],
    )
    plain, adversarial = (
        jnp.linalg.norm(pull(jax.vjp(term, frozen(frames))[1](batch["weight"])[0])[0].ravel())
        for term in (squared_error, generator_loss)
    )
    weight = jnp.clip(plain / (adversarial + 1e-4 * batch["weight"].sum() + 1e-12), 0, 1e4)
    real, fake = (judge(params["discriminator"], x) for x in (truth, frozen(frames)))
    terms["discriminator"] = (jax.nn.relu(1 - real) + jax.nn.relu(1 + fake)).mean((1, 2, 3)) / 2
    terms["generator"] = generator_loss(frames)
    adversarial_loss = (
        train.adversarial_weight * frozen(weight) * terms["generator"] + terms["discriminator"]
    )
    started = step >= train.adversarial_start * train.autoencoder.steps
    return terms | {"loss": loss + jnp.where(started, adversarial_loss, 0)}


def denoiser_loss(
    model: FADiff, params: Params, batch: Batch, key: jax.Array, step: jax.Array
) -> Terms:
    """Eq. 3: the squared error of the noise."""
    batch, (target_key, level_key, noise_key, drop_key) = (
        _as_float32(batch),
        jax.random.split(key, 4),
    )
    clean, known = _target(batch, target_key)
    log_snr, noise = PROCESS.draw(level_key, len(clean)), jax.random.normal(noise_key, clean.shape)
    noisy, kept = schedules.diffuse(clean, noise, log_snr), _kept(model, drop_key, len(clean), step)
    error = model.output(params, batch, noisy, log_snr, kept) - noise
    return {"loss": masked_mean(error**2, known)}


def guided_loss(
    model: FADiff, params: Params, batch: Batch, key: jax.Array, step: jax.Array
) -> Terms:
    """The first guess's CRPS, plus the squared error of the velocity around that guess."""
    batch, (target_key, level_key, noise_key, drop_key) = (
        _as_float32(batch),
        jax.random.split(key, 4),
    )
    (clean, known), given = _target(batch, target_key), model.complete(params, batch)
    guess, kept = given["guess"], _kept(model, drop_key, len(clean), step)
    spread = guess.spread + LEAST_SPREAD / 10
    departure = (clean - guess.mean) / spread
    emphasis = np.array([3, 1 / 3, 1 / 3, 1 / 3], "float32")  # the cell's mean decides the skill
    crps = masked_mean(emphasis * spread * _gaussian_crps(departure), known) / _activity(batch)
    clean = frozen(jnp.clip(departure, -LARGEST_DEPARTURE, LARGEST_DEPARTURE)) * known
    log_snr = schedules.CosineVP().draw(level_key, len(clean))
    noise = frozen(guess).noise(_noise(noise_key, batch["shift"]))
    error = model.output(
        params, frozen(given), schedules.diffuse(clean, noise, log_snr), log_snr, kept
    )
    error -= schedules.velocity(clean, noise, log_snr)
    velocity = masked_mean(emphasis * frozen(spread) * error**2, known) / _activity(batch)
    return {"loss": crps + velocity, "first_guess": crps, "velocity": velocity}


def calibration_loss(
    model: FADiff,
    train: Train,
    sampler: Sampler,
    params: Params,
    batch: Batch,
    key: jax.Array,
    step: jax.Array,
) -> Terms:
    """Our addition: the almost fair CRPS of two members, through the sampler and the decoder.

    The CRPS of single pixels says nothing about structure. So it is also taken of area means and
    of the total over the leads, and the members' power in each octave is held to the observed.
    """
    batch = _as_float32(batch)
    # An example's two members lie side by side, so they stay on its device.
    given = jax.tree.map(lambda x: x.repeat(2, 0), model.complete(params, batch))
    noise = given["guess"].noise(_noise(key, batch["shift"].repeat(2, 0)))
    scaled = model.sample(params, given, noise, sampler, partial(solvers.angular, unroll=True))
    scaled = rearrange(scaled, "(b member) t y x -> member b t y x", member=2)
    known = jnp.isfinite(batch["future"])
    scaled, truth = jax.nn.relu(scaled) * known, jnp.nan_to_num(batch["future"])
    scaled_truth, rain = model.scaling.compress(truth), model.scaling.expand(scaled)

    def crps(members: jax.Array, observed: jax.Array) -> jax.Array:
        fair = jnp.abs(members - observed).mean(0) - SPREAD_REWARD * jnp.abs(
            members[0] - members[1]
        )
        return fair.mean((1, 2, 3))

    def areas(frames: jax.Array) -> jax.Array:
        return coarsen(frames, model.settings.multiple)

    # Weights come from the input alone, which keeps the score proper.
    activity = _activity(batch)
    typical = activity * (1 + 2 * _activity(batch, power=2) / activity) ** 2 / 2
    terms = {
        "crps": crps(rain, truth) / typical,
        "scaled_crps": crps(scaled, scaled_truth) / activity,
        "area_crps": crps(areas(rain), areas(truth)) / typical,
        "total_crps": crps(*(x.mean(-3, keepdims=True) for x in (rain, truth))) / typical,
        "spectrum": _spectrum_error(scaled, scaled_truth),
    }
    structure = (terms["area_crps"] + terms["total_crps"]) / 3 + train.spectrum_weight * terms[
        "spectrum"
    ]
    return terms | {"loss": terms["crps"] + terms["scaled_crps"] + structure}


def _target(batch: Batch, key: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A draw from the future latents' posterior, and where it counts."""
    noise = jax.random.normal(key, batch["target"].shape)
    return batch["target"] + batch["target_std"] * noise, batch["known"] & batch["observed"]


def _kept(model: FADiff, key: jax.Array, count: int, step: jax.Array) -> jax.Array:
    return jnp.where(step == VALIDATING, 1, drop_path(key, model.settings.denoiser, count))


def _as_float32(batch: Batch) -> Batch:
    return {name: x if x.dtype == bool else x.astype(jnp.float32) for name, x in batch.items()}


def _noise(key: jax.Array, shift: jax.Array) -> jax.Array:
    white = jax.random.normal(key, (*shift.shape[:-1], NOISE_FIELDS))
    return jax.vmap(noise_fields)(white, shift)


def _activity(batch: Batch, power: int = 1) -> jax.Array:
    """Each example's amount of rain, which a loss is divided by so that no storm dominates."""
    return (guidance.feature(batch["features"], "activity") ** power).mean((1, 2, 3)) + 0.1**power


def _gaussian_crps(z: jax.Array) -> jax.Array:
    """The CRPS of a standard normal forecast against z (Gneiting et al., 2005)."""
    return z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - 1 / np.sqrt(np.pi)


def _spectrum_error(members: jax.Array, truth: jax.Array) -> jax.Array:
    """The squared error of the log power in each octave from 2 to 32 pixels.

    It is the product of the two members' errors. Their luck is independent, so only the error that
    they share counts, and the term does not shrink the ensemble's spread.
    """
    height, width = truth.shape[-2:]
    frequency = np.hypot(np.arange(height)[:, None] / height, np.arange(width) / width) / 2
    bands = [(frequency >= low) & (frequency < 2 * low) for low in 2.0 ** -np.arange(2, 6)]
    octaves = np.stack(bands, -1).astype("float32") / frequency.size

    def log_power(frames: jax.Array) -> jax.Array:
        spectrum = dct_matrix(height) @ frames @ dct_matrix(width).T
        return jnp.log(jnp.tensordot((spectrum**2).mean(-3), octaves, 2) + 1e-4)

    errors = log_power(members) - log_power(truth)
    return (errors[0] * errors[1]).mean(-1)
