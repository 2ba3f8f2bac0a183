"""Members of a model with an autoencoder, for any grid and length, tile by tile on every device."""

import functools
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fadiff_jax.layout import cell_tiles, padded_history
from fadiff_jax.model import FADiff, Given, member_key
from fadiff_jax.settings import FACTOR, Sampler
from precip_common.backend import Params, in_batches, on_devices
from precip_common.numerics import tiling


@dataclass(frozen=True)
class LatentEnsemble:
    """A model with its parameters and its sampler."""

    model: FADiff
    params: Params
    sampler: Sampler

    def members(
        self, frames: np.ndarray, steps: int, members: int, seed: int, given: Any
    ) -> Iterator[np.ndarray]:
        """[lead, y, x] each, valid until the next is asked for.

        `frames` [time, y, x] are the past, and `given` is the caller's flow or None.
        Past the trained length, a member goes on from its own last frames.
        """
        settings, (height, width) = self.model.settings, frames.shape[1:]
        history = padded_history(frames, settings)
        flow = (
            self.model.flow(jnp.asarray(history))
            if given is None
            else jnp.asarray(tiling.pad_to(given, history.shape[1:], 0), "float32")
        )
        first = self._run(history, flow, range(members), seed, 0)
        for member, frames in enumerate(first):
            while len(frames) < steps:
                latest = np.concatenate([history, frames[-settings.history :]])[-settings.history :]
                (more,) = self._run(latest, flow, [member], seed, len(frames))
                frames = np.concatenate([frames, more])
            yield frames[:steps, :height, :width]

    def fits_a_batch(self, shape: tuple[int, int], steps: int) -> bool:
        """Whether `batched` serves: the paper's model, on one tile and in one run of its leads."""
        settings = self.model.settings
        small = max(shape) <= self.sampler.tile and steps <= settings.leads
        return small and not settings.first_guess

    def batched(self, cases: Iterable[np.ndarray], members: int, seed: int) -> Iterator[np.ndarray]:
        """[member, lead, y, x] for each case's past frames, on the grid as padded to patches."""
        keys = [jax.random.key_data(member_key(seed, k)) for k in range(members)]
        histories = (padded_history(frames, self.model.settings) for frames in cases)
        jobs = ((key, history) for history in histories for key in keys)
        forecast = functools.partial(_forecasts, self.model, self.sampler)
        results = in_batches(forecast, self.params, jobs)
        while ensemble := list(itertools.islice(results, members)):
            yield np.stack(ensemble)

    def _run(
        self, history: np.ndarray, flow: jax.Array, members: Iterable[int], seed: int, lead: int
    ) -> Iterator[np.ndarray]:
        """One run of the network for each member, with its wet tiles blended into one array."""
        model, sampler = self.model, self.sampler
        prepared = jax.device_get(_prepare(model, history, flow))

        def part(tile: tiling.Tile) -> Given:
            return {
                name: tile.cut(x, FACTOR) if x.ndim == 3 else x[:, tile.rows, tile.columns]
                for name, x in prepared.items()
            }

        def by_tile(noise: np.ndarray) -> list[np.ndarray]:
            return [noise[None, :, tile.rows, tile.columns].copy() for tile in tiles]

        tiles = cell_tiles(history.shape, model.settings, sampler)
        tiles = [tile for tile in tiles if model.is_wet(part(tile))]
        given = list(on_devices(functools.partial(_given, model), self.params, map(part, tiles)))
        noises = model.noises(prepared, seed, lead, by_tile)
        prepared.clear()  # the members need only what was made of it
        jobs = (job for k in members if tiles for job in zip(given, noises(k), strict=True))
        results = on_devices(functools.partial(_sample, model, sampler), self.params, jobs)
        total = np.empty((model.settings.leads, *history.shape[1:]), "float32")
        dry = np.where(np.isnan(history[-1]), np.float32("nan"), np.float32(model.scaling.lowest))
        for _ in members:
            total[:] = dry
            for tile, excess in zip(tiles, itertools.islice(results, len(tiles)), strict=True):
                tile.add(total, excess, FACTOR)
            yield total

    def reconstruct(self, frames: np.ndarray) -> np.ndarray:
        """[time, y, x] through the autoencoder alone: the most that a latent forecast can keep."""
        height, width = frames.shape[1:]
        shape = tuple(tiling.round_up(n, FACTOR) for n in (height, width))
        round_trip = functools.partial(_round_trip, self.model)
        decoded = on_devices(round_trip, self.params, tiling.pad_to(frames, shape))
        return np.array(list(decoded))[:, :height, :width]


@functools.partial(jax.jit, static_argnums=0)
def _prepare(model: FADiff, history: jax.Array, flow: jax.Array) -> Given:
    return model.prepare(history, flow)


@functools.partial(jax.jit, static_argnums=0)
def _given(model: FADiff, params: Params, prepared: Given) -> Given:
    return model.complete(
        params, model.condition(params, jax.tree.map(lambda x: x[None], prepared))
    )


@functools.partial(jax.jit, static_argnums=(0, 1))
def _sample(model: FADiff, sampler: Sampler, params: Params, job: Any) -> jax.Array:
    """The excess over the dry value, which blends with the zeros of tiles left out."""
    return model.excess(model.sample(params, job[0], model.colour(*job), sampler)[0])


@functools.partial(jax.jit, static_argnums=(0, 1))
def _forecasts(model: FADiff, sampler: Sampler, params: Params, jobs: Any) -> jax.Array:
    forecast = functools.partial(model.forecast, params, sampler=sampler)
    return jax.vmap(forecast)(jax.random.wrap_key_data(jobs[0]), jobs[1])


@functools.partial(jax.jit, static_argnums=0)
def _round_trip(model: FADiff, params: Params, frame: jax.Array) -> jax.Array:
    encoded = model.encode(params, model.scaling.compress(frame))[0]
    return model.scaling.expand(model.decode(params, encoded))
