"""The paper's two losses, per example. Pixels that were not observed count in none."""

import jax
import jax.numpy as jnp

from fadiff_jax.autoencoder import Discriminator, coders
from fadiff_jax.model import PROCESS, FADiff
from fadiff_jax.network import drop_path
from fadiff_jax.settings import Train
from precip_common.backend import Params, compute_dtype
from precip_common.diffusion import schedules
from precip_common.numerics.layers import apply, masked_mean
from precip_common.training.stage import VALIDATING, Batch, Terms

frozen = jax.lax.stop_gradient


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
    batch = _as_float32(batch)
    target_key, level_key, noise_key, drop_key = jax.random.split(key, 4)
    clean, known = _target(batch, target_key)
    log_snr, noise = PROCESS.draw(level_key, len(clean)), jax.random.normal(noise_key, clean.shape)
    noisy, kept = schedules.diffuse(clean, noise, log_snr), _kept(model, drop_key, len(clean), step)
    error = model.output(params, batch, noisy, log_snr, kept) - noise
    return {"loss": masked_mean(error**2, known)}


def _target(batch: Batch, key: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A draw from the future latents' posterior, and where it counts."""
    noise = jax.random.normal(key, batch["target"].shape)
    return batch["target"] + batch["target_std"] * noise, batch["known"] & batch["observed"]


def _kept(model: FADiff, key: jax.Array, count: int, step: jax.Array) -> jax.Array:
    return jnp.where(step == VALIDATING, 1, drop_path(key, model.settings.denoiser, count))


def _as_float32(batch: Batch) -> Batch:
    return {name: x if x.dtype == bool else x.astype(jnp.float32) for name, x in batch.items()}
