"""Members, a best estimate and the inflow, for any grid and length, tile by tile on every device.

The scene and the U-Net cover the whole grid. Each tile has its own spectrum of noise. The tiles'
noise is blended before any member is drawn from it, so that overlapping tiles agree. Rows of tiles
are taken a band at a time, so that only the scene grows with the grid's area.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fadiff_jax.layout import cell_tiles
from fadiff_jax.quantile import best, programs
from fadiff_jax.quantile.model import LEADS, Outlook, QuantileFADiff
from fadiff_jax.quantile.scene import MAPS
from fadiff_jax.settings import FACTOR, Sampler
from precip_common import advection
from precip_common.backend import Params, Program, compiling_ahead, on_devices
from precip_common.diffusion.strata import PAIRS
from precip_common.fields import Band, Map
from precip_common.fields.forecast import BEST, INFLOW
from precip_common.numerics import tiling

# Pixels. Up to here, optimising what runs once takes as long as it saves in fifty forecasts.
SMALL_GRID = 2**16
NOISE_AHEAD = 2**26  # values that are kept for later bands, which draw any others again
_COMPILED: set[tuple] = set()


def seed_key(seed: int) -> jax.Array:
    """The key that `predict` draws from for a seed."""
    return jax.random.wrap_key_data(
        jnp.asarray(np.random.SeedSequence(seed).generate_state(4)), impl="rbg"
    )


def forecast(
    model: QuantileFADiff,
    params: Params,
    key: jax.Array,
    history: jax.Array,
    scales: jax.Array,
    steps: int = 12,
    calls: int = 1,
) -> jax.Array:
    """Eight members [member, lead, y, x] in mm/h, as one pure function on one tile.

    `history` is [model.history, y, x] in mm/h, with sides that divide by `model.multiple`, and
    `scales` are the metres per pixel and the seconds per step.
    """
    scene = programs.describe.nested(model, history, scales, None)
    encoded = programs.encode.nested(model, params, scene.maps)
    waves, parts = programs.tile_waves.nested(model, history, scene.flow, scene.about), []
    points = here = advection.pixel_points(scene.flow.shape[1:])
    state: Any = programs.silence(waves)
    for first in range(0, steps, LEADS):
        points, outlook = programs.look_ahead.nested(
            model, params, scene, encoded, here, points, first
        )
        state, fields = programs.advance.nested(params["noise"], key, (0, 0, first), waves, state)
        pairs = [
            programs.pair.nested(model, calls, params, (outlook, x))
            for x in programs.strata.nested(fields)
        ]
        parts.append(jnp.concatenate(pairs))
    return jnp.where(jnp.isnan(history[-1]), jnp.nan, jnp.concatenate(parts, 1)[:, :steps])


class Ensemble:
    """One forecast. What covers the whole grid is computed when it is made."""

    def __init__(
        self,
        model: QuantileFADiff,
        params: Params,
        sampler: Sampler,
        history: jax.Array,
        scales: tuple[float, float],
        steps: int,
        flow: np.ndarray | None,
    ) -> None:
        """The arguments are `forecast`'s. `flow` [2, y, x] replaces the model's own."""
        self.model, self.params, self.calls, self.steps = model, params, sampler.calls, steps
        self.firsts, frames = range(0, steps, LEADS), np.asarray(history)
        self.unknown, self.put = np.isnan(frames[-1]), _beside(history)
        tiles = cell_tiles(history.shape, model.settings, sampler)
        self.spans = sorted({(FACTOR * t.rows.start, FACTOR * t.rows.stop) for t in tiles})
        given = history, np.array(scales, "float32"), flow
        self._compile(given, tiles[0].cut(frames, FACTOR))
        self.scene = scene = self._once(programs.describe)(model, *given)
        self.encoded = self._once(programs.encode)(model, params, scene.maps)
        moving = np.asarray(scene.flow)
        self.tiles = dict(_wet(tiles, np.asarray(scene.maps), np.abs(moving).max() * steps))
        waves = self._once(programs.tile_waves)
        self.waves = {
            number: waves(model, tile.cut(frames, FACTOR), tile.cut(moving), scene.about)
            for number, tile in self.tiles.items()
        }
        self.cells, self.inflow = np.indices(moving.shape[1:], "float32"), []
        points = self.put(self.cells)
        for _ in self.firsts:  # dry tiles have an inflow too, so the tiles' paths do not serve
            points, outside = self._once(programs.from_outside)(scene, points)
            self.inflow.append(np.packbits(outside, -1))

    def bands(self, count: int, seed: int, most: float) -> Iterator[Band]:
        """From north to south, each with about `most` pixels times leads or one row of tiles.

        A band is valid until the next is asked for. The values are the same however the grid is
        divided. Members come in groups of 8.
        """
        height, width = self.unknown.shape
        rows = min(most / (LEADS * len(self.firsts) * width), height)
        spans, carried, noises = list(self.spans), _Carried({}, {}), _Noise(self, seed)
        while spans:
            top, bottom = spans.pop(0)
            while spans and spans[0][1] - top <= rows:
                bottom = spans.pop(0)[1]
            done = slice(top, spans[0][0] if spans else height)
            band = _Rows(self, done, bottom, carried)
            members = band.members(count, noises)
            yield Band(done, members, band.maps())
            for _ in members if spans else ():  # the next band builds on them
                pass

    def _once(self, program: Program) -> Program:
        return program if self.unknown.size > SMALL_GRID else program.unoptimised

    def _compile(self, given: tuple, frames: np.ndarray) -> None:
        """All programs side by side. `frames` are those of one tile."""
        model, params = self.model, self.params
        key = model, self.calls, given[0].shape, frames.shape, given[2] is None
        if key in _COMPILED:
            return
        _COMPILED.add(key)
        with compiling_ahead(given[0].sharding) as ahead:
            scene = ahead(self._once(programs.describe), model, *given)
            encoded = ahead(self._once(programs.encode), model, params, scene.maps)
            ahead(self._once(programs.from_outside), scene, scene.flow)
            cells = np.zeros((2, *np.array(frames.shape[1:]) // FACTOR), "float32")
            waves = ahead(self._once(programs.tile_waves), model, frames, cells, scene.about)
            here = self.put(cells)
            _, outlook = ahead(programs.look_ahead, model, params, scene, encoded, here, here, 0)
            state = self.put(programs.silence(waves))
            _, fields = ahead(
                programs.advance, params["noise"], seed_key(0), (0, 0, 0), waves, state
            )
            scores = ahead(programs.strata, self.put(np.zeros(fields.shape, fields.dtype)))
            job = outlook, scores.update(shape=scores.shape[1:])
            ahead(programs.pair, model, self.calls, params, job)
            ahead(best.pattern_and_sample, None, outlook)

    def outlooks(self, tile: tiling.Tile) -> Iterator[Outlook]:
        """One tile's, for each of `firsts`."""
        points = here = self.put(tile.cut(self.cells))
        for first in self.firsts:
            points, outlook = programs.look_ahead(
                self.model, self.params, self.scene, self.encoded, here, points, first
            )
            yield outlook


class _Noise:
    """The tiles' noise, blended for one band of rows after another."""

    def __init__(self, whole: Ensemble, seed: int) -> None:
        self.whole, self.key = whole, seed_key(seed)
        # By group and tile: the number of values that it will hold, and its fields so far.
        self._ahead: dict[tuple[int, int], tuple[int, list[np.ndarray]]] = {}

    def scores(self, group: int, band: _Rows) -> list[np.ndarray]:
        """One group's stratified noise for each of `band.parts`. Other bands' tiles reach in."""
        whole, reach, scores = self.whole, band.reach, []
        near = {n: part for n, tile in whole.tiles.items() if (part := _clipped(tile, reach))}
        sources = {n: self._fields(group, n, band.rows.stop) for n in near}
        for _ in whole.firsts:
            blended = np.zeros((PAIRS, LEADS, *band.unknown.shape), "float32")
            for n, (tile, own) in near.items():
                # Independent fields keep their variance under the roots of the weights.
                roots = {w: getattr(tile, w) ** 0.5 for w in ("row_weights", "column_weights")}
                dataclasses.replace(tile, **roots).add(blended, next(sources[n])[own], FACTOR)
            cuts = (whole.put(tile.cut(blended, FACTOR)) for tile in band.tiles)
            scores.append([np.asarray(programs.strata(cut)) for cut in cuts])
        return [each for of_tile in zip(*scores, strict=True) for each in of_tile]

    def _fields(self, group: int, number: int, later: int) -> Iterator[np.ndarray]:
        """A tile's [PAIRS, lead, y, x] for each of `firsts`.

        Three bands need them, so the rows from the next band's first, `later`, are kept.
        """
        whole, waves, tile = self.whole, self.whole.waves[number], self.whole.tiles[number]
        _, known = self._ahead.pop((group, number), (0, list[np.ndarray]()))
        kept: list[np.ndarray] = []
        rows = FACTOR * tile.rows.stop - max(later, FACTOR * tile.rows.start)
        size = PAIRS * LEADS * len(whole.firsts) * rows * FACTOR * len(tile.column_weights)
        if rows > 0 and size + sum(held for held, _ in self._ahead.values()) <= NOISE_AHEAD:
            self._ahead[group, number] = size, kept
        state = None if known else whole.put(programs.silence(waves))
        for first in whole.firsts:
            if known:
                fields = known.pop(0)
            else:
                place, params = (group, number, first), whole.params["noise"]
                state, fields = programs.advance(params, self.key, place, waves, state)
                fields = np.asarray(fields)
            if (group, number) in self._ahead:
                kept.append(np.ascontiguousarray(fields[:, :, -rows:]))
            yield fields


class _Carried(NamedTuple):
    """What passes from band to band."""

    below: dict[object, np.ndarray]  # what its tiles add below its rows, by pair or map
    buffers: dict[int, np.ndarray]  # to add in, by the number of fields


class _Rows:
    """The tiles that start in some rows, and reach down to `bottom`."""

    def __init__(self, whole: Ensemble, rows: slice, bottom: int, carried: _Carried) -> None:
        self.whole, self.rows, self.carried = whole, rows, carried
        self.reach = slice(rows.start, bottom)
        self.unknown = whole.unknown[self.reach]
        own = [t for t in whole.tiles.values() if rows.start <= FACTOR * t.rows.start < rows.stop]
        self.outlooks = [outlook for tile in own for outlook in whole.outlooks(tile)]
        self.tiles = [part[0] for tile in own if (part := _clipped(tile, self.reach))]
        self.parts = list(itertools.product(self.tiles, whole.firsts))

    def maps(self) -> dict[str, Map]:
        """The inflow, and the best estimate: a smooth pattern with the distribution's values."""

        def matched() -> Iterator[np.ndarray]:
            patterns = on_devices(best.pattern_and_sample, None, self.outlooks)
            for (tile, _), (pattern, sample, most) in zip(self.parts, patterns, strict=True):
                seen = ~tile.cut(self.unknown, FACTOR)
                frames = [best.match(a, b, seen) for a, b in zip(pattern, sample, strict=True)]
                yield np.minimum(frames, most)[None]

        values = self._blend("best", 1, matched())[0]
        packed = np.concatenate([bits[:, self.rows] for bits in self.whole.inflow])
        inflow = np.unpackbits(packed[: len(values)], -1, values.shape[-1])
        return {BEST: Map(values, {}), INFLOW: Map(inflow, {})}

    def members(self, count: int, noises: _Noise) -> Iterator[np.ndarray]:
        """[lead, y, x] each, valid until the next is asked for."""
        whole = self.whole
        draw = functools.partial(programs.pair, whole.model, whole.calls)
        for pair in range(-(-count // 2)):
            if pair % PAIRS == 0:
                scores = []  # those of the last group go first
                scores = noises.scores(pair // PAIRS, self)
            jobs = zip(self.outlooks, (each[pair % PAIRS] for each in scores), strict=True)
            drawn = self._blend(pair, 2, on_devices(draw, whole.params, jobs))
            yield from drawn[: count - 2 * pair]
        self.outlooks.clear()

    def _blend(self, name: object, count: int, parts: Iterable[np.ndarray]) -> np.ndarray:
        """The finished rows [count, lead, y, x] of the sum of all `self.parts`."""
        shape = count, LEADS * len(self.whole.firsts), *self.unknown.shape
        (below, buffers), size = self.carried, math.prod(shape)
        if len(buffers.get(count, ())) < size:
            buffers[count] = np.empty(size, "float32")
        totals = buffers[count][:size].reshape(shape)
        totals[:] = np.where(self.unknown, np.float32("nan"), np.float32(0))
        if (above := below.get(name)) is not None:
            totals[:, :, : above.shape[2]] = above
        for (tile, first), rain in zip(self.parts, parts, strict=True):
            tile.add(totals[:, first : first + LEADS], rain, FACTOR)
        done = self.rows.stop - self.rows.start
        below[name] = totals[:, :, done:].copy()
        return totals[:, : self.whole.steps, :done]


def _clipped(tile: tiling.Tile, rows: slice) -> tuple[tiling.Tile, Any] | None:
    """The part of a tile within some rows of pixels, counted from their first, and its index."""
    top, start = rows.start // FACTOR, tile.rows.start
    low, high = max(top, start), min(rows.stop // FACTOR, tile.rows.stop)
    if low >= high:
        return None
    weights = tile.row_weights[low - start : high - start]
    part = dataclasses.replace(tile, rows=slice(low - top, high - top), row_weights=weights)
    end = tile.rows.stop  # the index counts back from it, so it also serves the tile's last rows
    return part, np.s_[..., FACTOR * (low - end) : FACTOR * (high - end) or None, :]


def _wet(
    tiles: list[tiling.Tile], maps: np.ndarray, travel: float
) -> Iterator[tuple[int, tiling.Tile]]:
    """With their numbers, the tiles that are observed and that any rain can reach."""
    ceiling, known = (maps[..., MAPS.index(name)] != 0 for name in ("ceiling", "known"))
    reach = int(travel) + 2
    for number, tile in enumerate(tiles):
        around = tuple(
            slice(max(s.start - reach, 0), s.stop + reach) for s in (tile.rows, tile.columns)
        )
        if tile.cut(known).any() and ceiling[around].any():
            yield number, tile


def _beside(array: jax.Array) -> Any:
    """Puts arrays on the same device. A program would compile again for one that is on none."""
    return functools.partial(jax.device_put, device=array.sharding)
