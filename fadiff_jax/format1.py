"""The model that format 1 shipped, for prediction only: FADiff around a Gaussian first guess.

The denoiser works on (latent - mean) / spread, under noise that is correlated like a forecast's
error and moves with the rain. Maps are on the latent grid and in `Scaling`'s units.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates

from fadiff_jax import guidance
from fadiff_jax.autoencoder import enlarge
from fadiff_jax.guidance import SCALES, SIGMAS
from fadiff_jax.model import FADiff, Given, Noises
from fadiff_jax.settings import CHANNELS, FACTOR
from motion3d_jax.flow import estimate_flow
from precip_common import advection
from precip_common.backend import Params
from precip_common.diffusion import schedules
from precip_common.diffusion.noise import member_noise
from precip_common.diffusion.strata import PAIRS, stratify
from precip_common.numerics.filters import fill_blocks, gaussian_matrix
from precip_common.numerics.layers import apply, dense

TEXTURE_ONSET = 3  # per unit of scaled rain: the latest frame's detail fades in by about 0.5 mm/h
WIDTH = 64
NOISE_SCALES = (0.6, 1.4, 3.0, 7.0)  # latent cells; they mix into channel 0, the cell's mean
NOISE_MEMORY = (0.7, 0.88, 0.96, 0.99, 0.5, 0.5, 0.5)  # per step; the last three are white
NOISE_FIELDS = len(NOISE_MEMORY)
LEAST_SPREAD = 0.02  # near rain, which keeps the standardised departure finite
FAINT = 0.05  # of the activity: below it the spread falls linearly, and above it as a root
FIRST_DETAIL = 0.7  # the gain that training starts from


class Guess(NamedTuple):
    """All are [batch, lead, y, x, any] on the latent grid."""

    mean: jax.Array
    spread: jax.Array
    colour: jax.Array  # the weights of the noise's scales, of length 1
    detail: jax.Array  # the gain of the advected frame's finest octave

    @property
    def summary(self) -> jax.Array:
        """What the network is told of the first guess."""
        return jnp.concatenate([self.mean[..., :1], self.spread[..., :1]], -1)

    def noise(self, fields: jax.Array, others: Sequence[jax.Array] = ()) -> jax.Array:
        """Latent noise of unit variance from `noise_fields`, stratified with `others`' if given."""
        count = len(NOISE_SCALES)

        def mix(fields: jax.Array) -> jax.Array:
            # Term by term: on a CPU, a reduction over so short an axis is several times slower.
            terms = (fields[..., n, None] * self.colour[..., n, None] for n in range(count))
            return functools.reduce(jnp.add, terms)

        level = stratify(mix(fields), list(map(mix, others))) if others else mix(fields)
        return jnp.concatenate([level, fields[..., count:]], -1)


class FirstGuess(nn.Module):
    """A perceptron on each cell's guidance. It runs once per forecast, not per member or call."""

    @nn.compact
    def __call__(self, advected: jax.Array, features: jax.Array, latent_scale: float) -> Guess:
        """From the advected frame's latents and `guide`'s features."""
        chex.assert_equal_shape_prefix([advected, features], 4)
        advected /= latent_scale
        x = jnp.concatenate([advected[..., :1], features], -1)
        x = nn.gelu(dense(x, WIDTH))
        x += nn.gelu(dense(x, WIDTH))

        sizes = [1 + len(SCALES), 1, 1, CHANNELS, len(NOISE_SCALES), 1]
        heads = dense(x, sum(sizes), kernel_init=nn.initializers.zeros)
        blend, growth, memory, spread, colour, detail = jnp.split(heads, np.cumsum(sizes)[:-1], -1)

        # The mean is a blend of blurs plus growth. Both it and the spread vanish far from rain.
        blurs = jnp.stack(
            [advected[..., 0], *(guidance.feature(features, f"mean_{s}") for s in SCALES)], -1
        )
        activity = guidance.feature(features, "activity")[..., None]
        size = activity / jnp.sqrt(activity + FAINT) / 2
        blend = nn.softmax(blend - np.arange(sizes[0]) / 2)
        level = (blend * blurs).sum(-1, keepdims=True) + size * growth
        mean = jnp.concatenate([level, advected[..., 1:] * nn.sigmoid(memory - 1)], -1)
        spread = size * nn.softplus(spread) + LEAST_SPREAD * jnp.tanh(2 * size / FAINT)
        colour = jnp.exp(nn.log_softmax(colour) / 2)
        return Guess(mean * latent_scale, spread * latent_scale, colour, FIRST_DETAIL + detail)


@jax.jit
def noise_fields(white: jax.Array, shift: jax.Array) -> jax.Array:
    """Unit-variance fields at several scales that persist over the leads and move with the rain.

    Args:
        white: [lead, y, x, NOISE_FIELDS] standard normal values.
        shift: [lead, y, x, 2], from each cell to its departure point.
    """
    leads, height, width, _ = white.shape
    fields = list(jnp.moveaxis(white, -1, 0))
    for index, sigma in enumerate(NOISE_SCALES):
        rows, columns = (gaussian_matrix(size, sigma, SIGMAS) for size in (height, width))
        rows, columns = (m / jnp.linalg.norm(m, axis=1, keepdims=True) for m in (rows, columns))
        fields[index] = rows @ fields[index] @ columns.T
    for index, memory in enumerate(NOISE_MEMORY):
        fields[index] = jnp.tensordot(_persistence(leads, memory), fields[index], 1)
    points = jnp.round(advection.pixel_points((height, width)) + jnp.moveaxis(shift, -1, 1)).astype(
        int
    )
    row, column = _mirror(points[:, 0], height), _mirror(points[:, 1], width)
    return jnp.stack(fields, -1)[jnp.arange(leads)[:, None, None], row, column]


def _persistence(leads: int, memory: float) -> np.ndarray:
    """The Cholesky factor of the correlation between leads: a random walk that forgets."""
    lead = np.arange(1, leads + 1)
    early, late = np.minimum.outer(lead, lead), np.maximum.outer(lead, lead)
    return np.linalg.cholesky(np.sqrt(early / late) * memory ** (late - early)).astype("float32")


def _mirror(index: jax.Array, size: int) -> jax.Array:
    index %= 2 * size
    return jnp.minimum(index, 2 * size - 1 - index)


def guide(history: jax.Array, flow: jax.Array, leads: int) -> dict[str, jax.Array]:
    """For each lead: the advected frame, its finest octave, the features and the way back."""
    past = guidance.summarise(history, flow)
    here, flow, known = advection.pixel_points(past.flow.shape[1:]), past.flow, past.known[-1]
    limits = np.array(known.shape, "float32")[:, None, None] - 1

    def at_lead(points: jax.Array, lead: jax.Array) -> tuple[jax.Array, dict[str, jax.Array]]:
        points = advection.step_back(flow, points)
        shift = jnp.moveaxis(points - here, 0, -1)
        outside = jnp.linalg.norm(points - jnp.clip(points, 0, limits), axis=0)
        carried = jax.vmap(lambda m: map_coordinates(m, list(points), 1, "nearest"), 0, -1)(
            past.moving
        )
        local = [
            map_coordinates(known, list(points), 1),
            jnp.log1p(outside),
            jnp.log1p(jnp.linalg.norm(shift, axis=-1)),
            jnp.full_like(outside, jnp.log(lead / 4)),
            *past.fixed,
        ]
        moved = jnp.moveaxis(FACTOR * enlarge(shift, method="linear"), -1, 0)
        fine = list(moved + advection.pixel_points(past.latest.shape))
        return points, {
            "advected": map_coordinates(past.latest, fine, 1, "nearest"),
            "detail": map_coordinates(
                past.detail, fine, 0, "mirror"
            ),  # bilinear would smooth it away
            "features": jnp.concatenate([carried, jnp.stack(local, -1)], -1),
            "shift": shift,
        }

    return jax.lax.scan(at_lead, here, jnp.arange(1.0, leads + 1))[1]


class GuidedFADiff(FADiff):
    """Its `given` also has the entries of `guide`, with "advected" as latents."""

    def flow(self, history: jax.Array) -> jax.Array:
        return estimate_flow(history) if self.settings.motion else super().flow(history)

    def prepare(self, history: jax.Array, flow: jax.Array) -> dict[str, jax.Array]:
        guided = guide(self.scaling.compress(history), flow, self.settings.leads)
        return guided | super().prepare(history, flow)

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
            return by_tile(np.asarray(noise_fields(white, shift)))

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
