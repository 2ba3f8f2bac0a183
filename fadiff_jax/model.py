"""FADiff as pure functions of its parameters: encode, denoise, sample, decode.

A `given` is a dict of what conditions a batch of forecasts:
    past: [batch, frame, y, x, 4], the latents of the latest frames;
    observed: [batch, 1, y, x, 1], whether the latest frame saw each latent cell;
and, for a model with a first guess, the entries of `guidance.guide` with "advected" as latents.
"""

import functools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from fadiff_jax import guidance
from fadiff_jax.autoencoder import coders
from fadiff_jax.first_guess import FirstGuess, Guess
from fadiff_jax.network import FahtNet
from fadiff_jax.scaling import Scaling
from fadiff_jax.settings import CHANNELS, FACTOR, Model, Sampler
from motion3d_jax.flow import estimate_flow
from precip_common.diffusion import schedules, solvers
from precip_common.layers import apply
from precip_common.maps import coarsen, fill_blocks
from precip_common.training.devices import compute_dtype

Params = dict[str, Any]  # encoder, decoder, network and, if there is one, first_guess
Given = dict[str, jax.Array]
PROCESS = schedules.LinearVP()


@dataclass(frozen=True)
class FADiff:
    settings: Model
    scaling: Scaling
    latent_scale: float = 1.0  # gives the latents unit variance
    remat: bool = False

    def network(self) -> FahtNet:
        return FahtNet(self.settings.denoiser, compute_dtype(), self.remat)

    def init(self, key: jax.Array) -> Params:
        """The denoising stage's parameters."""
        settings, side = self.settings, self.settings.multiple // FACTOR
        latents = jnp.zeros((1, settings.leads, side, side, CHANNELS))
        past = jnp.zeros((1, settings.context, side, side, CHANNELS))
        params, guide, (network_key, guess_key) = {}, None, jax.random.split(key)
        if settings.first_guess:
            features = jnp.zeros((*latents.shape[:-1], guidance.FEATURES))
            guess, variables = FirstGuess().init_with_output(guess_key, latents, features, 1.0)
            params["first_guess"], guide = variables["params"], _summary(guess)
        variables = self.network().init(network_key, latents, jnp.ones(1), past, guide)
        return params | {"network": variables["params"]}

    def encode(self, params: Params, scaled: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The posterior's mean and standard deviation for frames [..., y, x]. NaN counts as dry."""
        encoder = coders(self.settings.autoencoder, compute_dtype())[0]
        frames = jnp.nan_to_num(scaled, nan=self.scaling.dry).reshape(-1, *scaled.shape[-2:], 1)
        mean, log_variance = apply(encoder, params["encoder"], frames)
        mean, std = (self.latent_scale * x for x in (mean, jnp.exp(log_variance / 2)))
        shape = *scaled.shape[:-2], *mean.shape[1:]
        return mean.reshape(shape), std.reshape(shape)

    def decode(self, params: Params, latents: jax.Array) -> jax.Array:
        """Scaled frames [..., y, x]."""
        decoder = coders(self.settings.autoencoder, compute_dtype())[1]
        flat = latents.reshape(-1, *latents.shape[-3:]) / self.latent_scale
        frames = apply(decoder, params["decoder"], flat)
        return frames.reshape(*latents.shape[:-3], *frames.shape[1:3])

    def flow(self, history: jax.Array) -> jax.Array:
        """Pixels per step [2, y, x] for frames [time, y, x]; zero without `settings.motion`."""
        if not self.settings.motion:
            return jnp.zeros((2, *history.shape[1:]))
        return estimate_flow(history)

    def prepare(self, history: jax.Array, flow: jax.Array) -> dict[str, jax.Array]:
        """The part of the condition that needs the whole grid and no weights, for one forecast."""
        scaled = self.scaling.compress(history)
        past = [scaled[-1]]
        for frame in scaled[-2 : -self.settings.context - 1 : -1]:  # a gap takes the next frame
            past.insert(0, jnp.where(jnp.isnan(frame), past[0], frame))
        guide = (
            guidance.guide(scaled, flow, self.settings.leads) if self.settings.first_guess else {}
        )
        return guide | {"past": jnp.stack(past)}

    def condition(self, params: Params, prepared: dict[str, jax.Array]) -> Given:
        """Encodes a batch of what `prepare` gave."""
        frames = [name for name in ("past", "advected") if name in prepared]
        latents = {name: self.encode(params, prepared[name])[0] for name in frames}
        return prepared | latents | {"observed": observed_cells(prepared["past"][:, -1:])}

    def guess(self, params: Params, given: Given) -> Guess | None:
        if not self.settings.first_guess:
            return None
        inputs = given["advected"], given["features"], self.latent_scale
        return apply(FirstGuess(), params["first_guess"], *inputs)

    def target(
        self,
        params: Params,
        given: Given,
        guess: Guess | None,
        noisy: jax.Array,
        log_snr: jax.Array,
        kept: jax.Array | None = None,
    ) -> jax.Array:
        """The network's output: the noise (eq. 3) or, around a first guess, the velocity."""
        time = jnp.broadcast_to(PROCESS.time(log_snr), len(noisy))
        inputs = noisy, time, given["past"], guess and _summary(guess), kept
        return apply(self.network(), params["network"], *inputs)

    def denoise(
        self,
        params: Params,
        given: Given,
        guess: Guess | None,
        noisy: jax.Array,
        log_snr: jax.Array,
    ) -> jax.Array:
        """The clean estimate. No loss covers unobserved cells, so they are held as in training."""
        output = self.target(params, given, guess, noisy, log_snr)
        if guess:
            return given["observed"] * schedules.clean_from_velocity(noisy, output, log_snr)
        clean = schedules.clean_from_noise(noisy, output, log_snr)
        return jnp.where(given["observed"], clean, given["past"][:, -1:])

    def sample(
        self,
        params: Params,
        given: Given,
        guess: Guess | None,
        noise: jax.Array,
        sampler: Sampler,
        *,
        unroll: bool = False,
    ) -> jax.Array:
        """Scaled frames [batch, lead, y, x] from latent noise, which `Guess.noise` colours."""
        denoise = functools.partial(self.denoise, params, given, guess)
        if sampler.solver == "euler":
            latents = solvers.euler(denoise, noise, PROCESS, sampler.calls)
        elif sampler.solver == "dpm":
            latents = solvers.dpm_solver(
                denoise, noise, PROCESS.levels(sampler.calls), unroll=unroll
            )
        else:
            latents = solvers.angular(denoise, noise, sampler.calls, unroll=unroll)
        if not guess:
            return self.decode(params, latents)
        frames = self.decode(params, guess.mean + guess.spread * latents)
        gain, near_rain = (fill_blocks(x[..., 0], FACTOR) for x in (guess.detail, guess.spread))
        textured = frames + jnp.tanh(3 * jax.nn.relu(frames)) * gain * given["detail"]
        return jnp.where(near_rain > 0, textured, 0)


def observed_cells(frames: jax.Array) -> jax.Array:
    """[..., y / 4, x / 4, 1]: whether any pixel of each latent cell of [..., y, x] is known."""
    return coarsen(jnp.isfinite(frames).astype(jnp.float32), FACTOR)[..., None] > 0


def _summary(guess: Guess) -> jax.Array:
    """What the network is told of the first guess."""
    return jnp.concatenate([guess.mean[..., :1], guess.spread[..., :1]], -1)
