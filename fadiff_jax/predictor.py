"""Labelled frames in, a labelled ensemble out: for any grid, length and number of members."""

import functools
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from fadiff_jax import guidance
from fadiff_jax.first_guess import NOISE_FIELDS, PAIRS, noise_fields
from fadiff_jax.model import FADiff, Params
from fadiff_jax.scaling import Scaling
from fadiff_jax.settings import CHANNELS, FACTOR, Sampler, Settings
from precip_common import tiling
from precip_common.diffusion.noise import member_noise
from precip_common.errors import InputError
from precip_common.fields import Field, output_dataset, recent
from precip_common.settings import from_config, require_count
from precip_common.training.devices import on_devices
from precip_common.training.weights import Weights

MEMBERS = 8
TRACE = 0.02  # mm/h; less is below what a radar sees, and is written as dry
QUANTITIES = {"mm h-1": "rain", "dBZ": "dbz"}  # `to_field`'s names; all else is "native"


@dataclass(frozen=True)
class Start:
    """What the members of one run of the network share. Dry tiles are left out."""

    tiles: list[tiling.Tile]
    conditions: list[Any]
    shift: np.ndarray | None  # the motion that the noise follows
    shape: tuple[int, int]  # in latent cells


class Nowcaster:
    def __init__(self, weights: Weights) -> None:
        self.weights, self.settings = weights, from_config(Settings, weights.config)
        self.name, self.units = weights.record["quantity"], weights.record["units"]
        self.quantity = QUANTITIES.get(self.units, "native")
        value_range = weights.record["value_range"]
        scaling = Scaling(value_range and tuple(value_range))
        self.model = FADiff(self.settings.model, scaling, weights.constants["latent_scale"])
        stages = weights.params
        self.params = stages["autoencoder"] | stages["denoiser"] | stages.get("calibration", {})

    def predict(
        self, rain: xr.DataArray, steps: int = 12, members: int = MEMBERS, seed: int = 0
    ) -> xr.Dataset:
        """An ensemble (member, time, y, x) that follows the latest frames of `rain`.

        It is NaN where the latest frame saw nothing. A volume counts as its column maximum.
        Member k depends on `seed` and k alone.
        """
        field = self._read(rain, steps, members, seed)
        values = np.empty((members, steps, *field.grid.shape), "float32")
        for index, member in enumerate(self._members(field, steps, members, seed)):
            values[index] = member
        return self._label(field, values, 0, seed)

    def stream(
        self, rain: xr.DataArray, steps: int = 12, members: int = MEMBERS, seed: int = 0
    ) -> Iterator[xr.Dataset]:
        """`predict`, one member at a time, for `write_members`."""
        field = self._read(rain, steps, members, seed)
        return (
            self._label(field, member[None].copy(), index, seed)
            for index, member in enumerate(self._members(field, steps, members, seed))
        )

    def _read(self, rain: xr.DataArray, steps: int, members: int, seed: int) -> Field:
        require_count("steps", steps)
        require_count("members", members)
        require_count("seed", seed, least=0)
        if self.quantity == "native" and rain.attrs.get("units") != self.units:
            raise InputError(
                f"This model forecasts {self.units}, and the input's units are "
                f"{rain.attrs.get('units')!r}. Give it {self.units}, or use a model of rain."
            )
        history = self.settings.model.history
        field = recent(rain, history, least=min(history, 2), quantity=self.quantity)
        field.attrs.update(self.weights.check_range(field.grid.spacing, field.step))
        return field

    def _label(self, field: Field, values: np.ndarray, first: int, seed: int) -> xr.Dataset:
        leading = {
            "member": first + np.arange(len(values)),
            "time": field.lead_times(values.shape[1]),
        }
        forecast = field.grid.label(values, leading, {"units": self.units})
        sampler = self.settings.sampler
        about = {"seed": str(seed), "sampler": f"{sampler.solver}, {sampler.calls} calls"}
        return output_dataset({self.name: forecast}, field, model=self.weights.identity | about)

    def _members(self, field: Field, steps: int, members: int, seed: int) -> Iterator[np.ndarray]:
        """[lead, y, x] each, valid until the next is asked for.

        Past the trained length, a member goes on from its own last frames.
        """
        settings, (height, width) = self.settings.model, field.grid.shape
        frames = field.column
        shape = tuple(tiling.round_up(n, settings.multiple) for n in (height, width))
        history = np.full((settings.history, *shape), np.nan, "float32")
        history[-len(frames) :, :height, :width] = frames
        unknown, flow = np.isnan(history[-1]), self.model.flow(jnp.asarray(history))
        first = self._run(self._start(history, flow), range(members), seed, 0, unknown)
        for member, frames in enumerate(first):
            while len(frames) < steps:
                latest = np.concatenate([history, frames[-settings.history :]])[-settings.history :]
                (more,) = self._run(self._start(latest, flow), [member], seed, len(frames), unknown)
                frames = np.concatenate([frames, more])
            yield frames[:steps, :height, :width]

    def _start(self, history: np.ndarray, flow: jax.Array) -> Start:
        prepared = jax.device_get(_prepare(self.model, history, flow))
        sampler, align = self.settings.sampler, self.settings.model.multiple // FACTOR
        shape = history.shape[1] // FACTOR, history.shape[2] // FACTOR
        size, overlap = (
            tiling.round_up(n // FACTOR, align) for n in (sampler.tile, sampler.overlap)
        )
        tiles, parts = [], []
        for tile in tiling.tiles(shape, size, overlap, align):
            part = {
                name: tile.cut(x, FACTOR) if x.ndim == 3 else x[:, tile.rows, tile.columns]
                for name, x in prepared.items()
            }
            if "features" in part:
                wet = part["features"][..., guidance.ACTIVITY].any()
            else:
                wet = (part["past"] > self.model.scaling.dry).any()
            if wet:
                tiles.append(tile)
                parts.append(part)
        conditions = list(on_devices(functools.partial(_condition, self.model), self.params, parts))
        return Start(tiles, conditions, prepared.get("shift"), shape)

    def _run(
        self, start: Start, members: Iterable[int], seed: int, lead: int, unknown: np.ndarray
    ) -> Iterator[np.ndarray]:
        """One run of the network for each member, with its tiles blended into one reused array."""
        leads = self.settings.model.leads

        def by_tile(noise: np.ndarray) -> list[np.ndarray]:
            return [noise[None, :, tile.rows, tile.columns].copy() for tile in start.tiles]

        @functools.lru_cache(PAIRS)
        def fields(pair: int) -> list[np.ndarray]:
            white = member_noise(seed, 2 * pair, (leads, *start.shape, NOISE_FIELDS), lead)
            return by_tile(np.asarray(_noise_fields(white, start.shift)))

        def noise_of(member: int) -> list[Iterable[np.ndarray]]:
            """Its own noise and, around a first guess, that of the other pairs in its group."""
            if start.shift is None:
                return [by_tile(member_noise(seed, member, (leads, *start.shape, CHANNELS), lead))]
            pair = member // 2
            first = pair - pair % PAIRS
            own = map(np.negative, fields(pair)) if member % 2 else fields(pair)
            return [own, *(fields(n) for n in range(first, first + PAIRS) if n != pair)]

        def jobs() -> Iterator[Any]:
            for member in members if start.tiles else ():
                yield from zip(start.conditions, zip(*noise_of(member), strict=True), strict=True)

        sample = functools.partial(_sample, self.model, self.settings.sampler)
        results = on_devices(sample, self.params, jobs())
        total = np.empty((leads, *unknown.shape), "float32")
        dry = np.where(unknown, np.float32("nan"), np.float32(self.model.scaling.lowest))
        for _ in members:
            total[:] = dry
            for tile, excess in zip(
                start.tiles, itertools.islice(results, len(start.tiles)), strict=True
            ):
                tile.add(total, excess, FACTOR)
            yield total

    def reconstruct(self, frames: np.ndarray) -> np.ndarray:
        """[time, y, x] through the autoencoder alone: the most that a latent forecast can keep."""
        height, width = frames.shape[1:]
        shape = tuple(tiling.round_up(n, FACTOR) for n in (height, width))
        coder = self.weights.params["autoencoder"]
        round_trip = functools.partial(_round_trip, self.model)
        decoded = on_devices(round_trip, coder, tiling.pad_to(frames, shape))
        return np.array(list(decoded))[:, :height, :width]


_prepare, _noise_fields = jax.jit(FADiff.prepare, static_argnums=0), jax.jit(noise_fields)


@functools.partial(jax.jit, static_argnums=0)
def _condition(model: FADiff, params: Params, prepared: dict[str, jax.Array]) -> Any:
    given = model.condition(params, jax.tree.map(lambda x: x[None], prepared))
    needed = {name: x for name, x in given.items() if name in ("past", "observed", "detail")}
    return needed, model.guess(params, given)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _sample(model: FADiff, sampler: Sampler, params: Params, job: Any) -> jax.Array:
    """The excess over the dry value, which blends with the zeros of tiles left out."""
    (given, guess), (noise, *others) = job
    noise = guess.noise(noise, others) if guess else noise
    scaled = model.sample(params, given, guess, noise, sampler)[0]
    excess = model.scaling.expand(scaled) - model.scaling.lowest
    return excess * (excess >= TRACE)


@functools.partial(jax.jit, static_argnums=0)
def _round_trip(model: FADiff, params: Params, frame: jax.Array) -> jax.Array:
    encoded = model.encode(params, model.scaling.compress(frame))[0]
    return model.scaling.expand(model.decode(params, encoded))
