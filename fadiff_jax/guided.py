"""Our addition: FADiff on the departure from a first guess, with the velocity as its target."""

import functools
from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp
import numpy as np

from fadiff_jax import guidance
from fadiff_jax.first_guess import NOISE_FIELDS, PAIRS, FirstGuess, noise_fields
from fadiff_jax.model import FADiff, Given, Noises
from fadiff_jax.scaling import Scaling
from fadiff_jax.settings import FACTOR, Model
from motion3d_jax.flow import estimate_flow
from precip_common.backend import Params
from precip_common.diffusion import schedules
from precip_common.diffusion.noise import member_noise
from precip_common.numerics.filters import fill_blocks
from precip_common.numerics.layers import apply

TEXTURE_ONSET = 3  # per unit of scaled rain: the latest frame's detail fades in by about 0.5 mm/h
_noise_fields = jax.jit(noise_fields)


class GuidedFADiff(FADiff):
    """Its `given` also has the entries of `guidance.guide`, with "advected" as latents."""

    def init(self, key: jax.Array, guide: jax.Array | None = None) -> Params:
        inputs = (self._blank(self.settings.leads, n) for n in (4, len(guidance.FEATURES)))
        guess, variables = FirstGuess().init_with_output(jax.random.split(key)[1], *inputs, 1.0)
        return super().init(key, guess.summary) | {"first_guess": variables["params"]}

    def flow(self, history: jax.Array) -> jax.Array:
        return estimate_flow(history) if self.settings.motion else super().flow(history)

    def prepare(self, history: jax.Array, flow: jax.Array) -> dict[str, jax.Array]:
        guide = guidance.guide(self.scaling.compress(history), flow, self.settings.leads)
        return guide | super().prepare(history, flow)

    def is_wet(self, prepared: Given) -> bool:
        return bool(guidance.feature(prepared["features"], "activity").any())

    def condition(self, params: Params, prepared: Given) -> Given:
        advected = self.encode(params, prepared["advected"])[0]
        return prepared | super().condition(params, prepared) | {"advected": advected}

    def complete(self, params: Params, given: Given) -> Given:
        inputs = given["advected"], given["features"], self.latent_scale
        guess = apply(FirstGuess(), params["first_guess"], *inputs)
        kept = {name: given[name] for name in ("past", "observed", "detail") if name in given}
        return kept | {"guess": guess, "guide": guess.summary}

    def noises(self, prepared: Given, seed: int, stream: int, by_tile: Callable) -> Noises:
        """A member's own noise, and then that of the other pairs in its group."""
        shift = prepared["shift"]

        @functools.lru_cache(PAIRS)
        def fields(pair: int) -> list[np.ndarray]:
            white = member_noise(seed, 2 * pair, (*shift.shape[:-1], NOISE_FIELDS), stream)
            return by_tile(np.asarray(_noise_fields(white, shift)))

        def of(member: int) -> Iterable[list[np.ndarray]]:
            pair, first = member // 2, member // 2 // PAIRS * PAIRS
            others = [fields(n) for n in range(first, first + PAIRS) if n != pair]
            for own, *rest in zip(fields(pair), *others, strict=True):
                yield [-own if member % 2 else own, *rest]

        return of

    def colour(self, given: Given, noises: list[jax.Array]) -> jax.Array:
        return given["guess"].noise(noises[0], noises[1:])

    def denoise(self, params: Params, given: Given, z: jax.Array, log_snr: jax.Array) -> jax.Array:
        velocity = self.output(params, given, z, log_snr)
        return given["observed"] * schedules.clean_from_velocity(z, velocity, log_snr)

    def _frames(self, params: Params, given: Given, latents: jax.Array) -> jax.Array:
        guess = given["guess"]
        frames = self.decode(params, guess.mean + guess.spread * latents)
        gain, near_rain = (fill_blocks(x[..., 0], FACTOR) for x in (guess.detail, guess.spread))
        textured = frames + jnp.tanh(TEXTURE_ONSET * jax.nn.relu(frames)) * gain * given["detail"]
        return jnp.where(near_rain > 0, textured, 0)


def build(settings: Model, scaling: Scaling, latent_scale: float = 1.0) -> FADiff:
    """The variant that `settings` describe."""
    return (GuidedFADiff if settings.first_guess else FADiff)(settings, scaling, latent_scale)
