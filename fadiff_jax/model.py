"""The paper's FADiff as pure functions of its parameters: encode, denoise, sample, decode.

A `given` is a dict of what conditions a batch of forecasts:
    past: [batch, frame, y, x, 4], the latents of the latest frames;
    observed: [batch, 1, y, x, 1], whether the latest frame saw each latent cell.
"""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from fadiff_jax.autoencoder import coders
from fadiff_jax.network import FahtNet
from fadiff_jax.scaling import Scaling
from fadiff_jax.settings import CHANNELS, FACTOR, Model, Sampler
from precip_common.backend import Params, compute_dtype
from precip_common.diffusion import schedules, solvers
from precip_common.numerics.filters import coarsen
from precip_common.numerics.layers import apply

Given = dict[str, Any]
Noises = Callable[[int], Iterable[list[np.ndarray]]]  # a member's number to its noise, by tile
PROCESS = schedules.LinearVP()
FAINTEST = 0.02  # mm/h; less is below what a radar sees, and is written as dry


class Solver(Protocol):
    """From noise to clean latents, in `calls` calls of `denoise`."""

    def __call__(self, denoise: solvers.Denoiser, noise: jax.Array, calls: int, /) -> jax.Array: ...


SOLVERS: dict[str, Solver] = {
    "euler": lambda denoise, noise, calls: solvers.euler(denoise, noise, PROCESS, calls),
    "dpm": lambda denoise, noise, calls: solvers.dpm_solver(denoise, noise, PROCESS.levels(calls)),
    "angular": solvers.angular,
}


@dataclass(frozen=True)
class FADiff:
    """Its `params` hold the encoder, the decoder and the network."""

    settings: Model
    scaling: Scaling
    latent_scale: float = 1.0  # gives the latents unit variance
    remat: bool = False

    @property
    def network(self) -> nn.Module:
        """The denoiser, with the arguments of `FahtNet`. A subclass may return its own."""
        return FahtNet(self.settings.denoiser, compute_dtype(), self.remat)

    def forecast(
        self, params: Params, key: jax.Array, history: jax.Array, sampler: Sampler
    ) -> jax.Array:
        """One member [lead, y, x] after `history` [time, y, x], both in the quantity's units.

        Row 0 is north, NaN is not observed, and the sides divide by `settings.multiple`. On a grid
        of one tile, `member_key(seed, k)` gives the member k of `predict`.
        """
        chex.assert_shape(history, (self.settings.history, None, None))
        for side in history.shape[1:]:
            chex.assert_is_divisible(side, self.settings.multiple)
        prepared = self.prepare(history, self.flow(history))
        given = self.condition(params, jax.tree.map(lambda x: x[None], prepared))
        scaled = self.sample(params, given, self._noise(key, history.shape[1:])[None], sampler)
        values = self.scaling.lowest + self.is_wet(prepared) * self.excess(scaled[0])
        return jnp.where(jnp.isnan(history[-1]), jnp.nan, values)

    def excess(self, scaled: jax.Array) -> jax.Array:
        """Scaled frames as the quantity's excess over its dry value."""
        excess = self.scaling.expand(scaled) - self.scaling.lowest
        return excess * (excess >= FAINTEST)

    def init(self, key: jax.Array) -> Params:
        """The denoising stage's parameters."""
        inputs = self._blank(self.settings.leads), jnp.ones(1), self._blank(self.settings.context)
        return {"network": self.network.init(jax.random.split(key)[0], *inputs)["params"]}

    def encode(self, params: Params, scaled: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The posterior's mean and standard deviation for frames [..., y, x]. NaN counts as dry."""
        encoder = coders(self.settings.autoencoder, compute_dtype())[0]
        frames = jnp.nan_to_num(scaled, nan=self.scaling.dry).reshape(-1, *scaled.shape[-2:], 1)
        mean, log_variance = apply(encoder, params["encoder"], frames)
        mean, std = (self.latent_scale * x for x in (mean, jnp.exp(log_variance / 2)))
        shape = *scaled.shape[:-2], *mean.shape[1:]
        return mean.reshape(shape), std.reshape(shape)

    def decode(self, params: Params, latents: jax.Array) -> jax.Array:
        """Scaled frames [..., y, x] for latents [..., y / 4, x / 4, 4]."""
        decoder = coders(self.settings.autoencoder, compute_dtype())[1]
        flat = latents.reshape(-1, *latents.shape[-3:]) / self.latent_scale
        frames = apply(decoder, params["decoder"], flat)
        return frames.reshape(*latents.shape[:-3], *frames.shape[1:3])

    def flow(self, history: jax.Array) -> jax.Array:
        """Pixels per step [2, y, x] for frames [time, y, x]. The paper's model uses none."""
        return jnp.zeros((2, *history.shape[1:]))

    def prepare(self, history: jax.Array, flow: jax.Array) -> dict[str, jax.Array]:
        """The part of the condition that needs the whole grid and no weights, for one forecast."""
        chex.assert_shape(history, (self.settings.history, *flow.shape[1:]))
        scaled = self.scaling.compress(history)
        past = [scaled[-1]]
        for frame in scaled[-2 : -self.settings.context - 1 : -1]:  # a gap takes the next frame
            past.insert(0, jnp.where(jnp.isnan(frame), past[0], frame))
        return {"past": jnp.stack(past)}

    def is_wet(self, prepared: Given) -> bool:
        """Whether a tile of what `prepare` gave can have any rain."""
        return (prepared["past"] > self.scaling.dry).any()

    def condition(self, params: Params, prepared: Given) -> Given:
        """Encodes a batch of what `prepare` gave."""
        past = prepared["past"]
        return {"past": self.encode(params, past)[0], "observed": observed_cells(past[:, -1:])}

    def complete(self, params: Params, given: Given) -> Given:
        """All that sampling needs, with what the denoising stage's parameters add to `given`."""
        return given

    def noises(self, prepared: Given, seed: int, stream: int, by_tile: Callable) -> Noises:
        """Each member's arrays for `colour`. `by_tile` cuts one [lead, y, x, any] into tiles."""
        pixels = prepared["past"].shape[1:]

        def of(member: int) -> Iterable[list[np.ndarray]]:
            noise = np.asarray(self._noise(member_key(seed, member, stream), pixels))
            return ([part] for part in by_tile(noise))

        return of

    def colour(self, given: Given, noises: list[jax.Array]) -> jax.Array:
        """The latent noise that a member starts from."""
        return noises[0]

    def output(
        self, params: Params, given: Given, noisy: jax.Array, log_snr: jax.Array, kept: Any = None
    ) -> jax.Array:
        """One call of FAHT-Net on `noisy` [batch, lead, y, x, 4]: the noise in it (eq. 3)."""
        time = jnp.broadcast_to(PROCESS.time(log_snr), len(noisy))
        inputs = noisy, time, given["past"], given.get("guide"), kept
        return apply(self.network, params["network"], *inputs)

    def denoise(self, params: Params, given: Given, z: jax.Array, log_snr: jax.Array) -> jax.Array:
        """The clean estimate. No loss covers unobserved cells, so they are held as in training."""
        clean = schedules.clean_from_noise(z, self.output(params, given, z, log_snr), log_snr)
        return jnp.where(given["observed"], clean, given["past"][:, -1:])

    def sample(self, params: Params, given: Given, noise: jax.Array, sampler: Sampler) -> jax.Array:
        """Scaled frames [batch, lead, y, x] from `noise`."""
        denoise = functools.partial(self.denoise, params, given)
        latents = SOLVERS[sampler.solver](denoise, noise, sampler.calls)
        return self._frames(params, given, latents)

    def _frames(self, params: Params, given: Given, latents: jax.Array) -> jax.Array:
        return self.decode(params, latents)

    def _noise(self, key: jax.Array, pixels: tuple[int, ...]) -> jax.Array:
        cells = (side // FACTOR for side in pixels)
        return jax.random.normal(key, (self.settings.leads, *cells, CHANNELS))

    def _blank(self, frames: int, channels: int = CHANNELS) -> jax.Array:
        side = self.settings.multiple // FACTOR
        return jnp.zeros((1, frames, side, side, channels))


def member_key(seed: int, member: int, lead: int = 0) -> jax.Array:
    """The key of a member's noise, for the run of the network that starts after `lead` leads."""
    return jax.random.fold_in(jax.random.fold_in(jax.random.key(seed % 2**32), member), lead)


def observed_cells(frames: jax.Array) -> jax.Array:
    """[..., y / 4, x / 4, 1]: whether any pixel of each latent cell of [..., y, x] is known."""
    return coarsen(jnp.isfinite(frames).astype(jnp.float32), FACTOR)[..., None] > 0
