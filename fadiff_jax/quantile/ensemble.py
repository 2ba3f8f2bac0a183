"""Members, a best estimate and the inflow, for any grid and length, tile by tile on every device.

The scene and the U-Net cover the whole grid. Each tile has its own spectrum of noise. The tiles'
noise is blended before any member is drawn from it, so that overlapping tiles agree.
"""

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import ndtri

from fadiff_jax.quantile import noise
from fadiff_jax.quantile.distribution import gather
from fadiff_jax.quantile.model import LEADS, Outlook, QuantileFADiff, stratified
from fadiff_jax.quantile.phases import interpolate, to_frames
from fadiff_jax.quantile.scene import MAPS, Scene, named
from fadiff_jax.settings import FACTOR, Sampler
from precip_common import advection
from precip_common.backend import Params, on_devices
from precip_common.diffusion.strata import PAIRS
from precip_common.numerics import tiling

# The best estimate's pattern is the mean of the scaled rain at these scores. They lie above the
# median, which is dry wherever rain is less likely than not.
PATTERN = (-0.3, 0.4, 1.1, 1.8)
SHARES = 1 - np.geomspace(1, 1e-4, 96)  # of the pixels, at which its values are matched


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
    scene, encoded = _read(model, params, history, scales, None)
    waves, parts = _waves(model, history, scene.flow, scene.about), []
    points = here = advection.pixel_points(scene.flow.shape[1:])
    state = _silence(waves)
    for first in range(0, steps, LEADS):
        points, outlook = _outlook(model, params, scene, encoded, here, points, first)
        state, fields = _advance(params["noise"], key, (0, 0, first), waves, state)
        parts.append(
            jnp.concatenate([_pair(model, calls, params, (outlook, x)) for x in _strata(fields)])
        )
    return jnp.where(jnp.isnan(history[-1]), jnp.nan, jnp.concatenate(parts, 1)[:, :steps])


class Ensemble:
    """One forecast. All that its members share is computed when it is made."""

    def __init__(
        self,
        model: QuantileFADiff,
        params: Params,
        sampler: Sampler,
        history: np.ndarray,
        scales: tuple[float, float],
        steps: int,
        flow: np.ndarray | None,
    ) -> None:
        """The arguments are `forecast`'s. `flow` [2, y, x] replaces the model's own."""
        self.model, self.params, self.calls, self.steps = model, params, sampler.calls, steps
        self.firsts, self.unknown = range(0, steps, LEADS), np.isnan(history[-1])
        scene, encoded = _read(model, params, history, np.array(scales, "float32"), flow)
        self.inflow = np.concatenate(list(_inflow(scene, self.firsts)))[:steps]
        self.tiles = dict(_wet_tiles(scene, sampler, model.settings.multiple // FACTOR, steps))
        self.waves, self.outlooks = [], []
        cells, moving = np.indices(scene.flow.shape[1:], "float32"), np.asarray(scene.flow)
        for tile in self.tiles.values():
            points = here = tile.cut(cells)
            self.waves.append(
                _waves(model, tile.cut(history, FACTOR), tile.cut(moving), scene.about)
            )
            for first in self.firsts:
                points, outlook = _outlook(model, params, scene, encoded, here, points, first)
                self.outlooks.append(outlook)

    def best_estimate(self) -> np.ndarray:
        """[lead, y, x]: a smooth pattern of the distribution, with its own values."""
        total = self._blank(1)[0]
        parts = on_devices(_pattern, None, self.outlooks)
        for (tile, first), (pattern, sample) in zip(self._parts(), parts, strict=True):
            seen = ~tile.cut(self.unknown, FACTOR)
            matched = np.array(
                [_match(*frames, seen) for frames in zip(pattern, sample, strict=True)]
            )
            tile.add(total[first : first + LEADS], matched, FACTOR)
        return total[: self.steps]

    def members(self, count: int, seed: int) -> Iterator[np.ndarray]:
        """[lead, y, x] each, valid until the next is asked for. They come in groups of 8."""
        draw, totals = functools.partial(_pair, self.model, self.calls), None
        for pair in range(-(-count // 2)):
            if pair % PAIRS == 0:
                scores = self._scores(seed_key(seed), pair // PAIRS)
            jobs = ((outlook, scores[n][pair % PAIRS]) for n, outlook in enumerate(self.outlooks))
            totals = self._blank(2, totals)
            for (tile, first), rain in zip(
                self._parts(), on_devices(draw, self.params, jobs), strict=True
            ):
                tile.add(totals[:, first : first + LEADS], rain, FACTOR)
            yield from totals[: count - 2 * pair, : self.steps]

    def _parts(self) -> Iterator[tuple[tiling.Tile, int]]:
        return itertools.product(self.tiles.values(), self.firsts)

    def _blank(self, count: int, reused: np.ndarray | None = None) -> np.ndarray:
        shape = count, LEADS * len(self.firsts), *self.unknown.shape
        total = np.empty(shape, "float32") if reused is None else reused
        total[:] = np.where(self.unknown, np.float32("nan"), np.float32(0))
        return total

    def _scores(self, key: jax.Array, group: int) -> dict[int, np.ndarray]:
        """One group's stratified noise, for each of `_parts`."""
        states, scores = [_silence(waves) for waves in self.waves], {}
        for chunk, first in enumerate(self.firsts):
            blended = np.zeros((PAIRS, LEADS, *self.unknown.shape), "float32")
            for n, (number, tile) in enumerate(self.tiles.items()):
                place = group, number, first
                states[n], fields = _advance(
                    self.params["noise"], key, place, self.waves[n], states[n]
                )
                # Independent fields keep their variance under the roots of the weights.
                roots = {
                    name: getattr(tile, name) ** 0.5 for name in ("row_weights", "column_weights")
                }
                dataclasses.replace(tile, **roots).add(blended, np.asarray(fields), FACTOR)
            for n, tile in enumerate(self.tiles.values()):
                scores[n * len(self.firsts) + chunk] = np.asarray(
                    _strata(tile.cut(blended, FACTOR))
                )
        return scores


def _wet_tiles(
    scene: Scene, sampler: Sampler, align: int, steps: int
) -> Iterator[tuple[int, tiling.Tile]]:
    """With their numbers, the tiles that are observed and that any rain can reach."""
    ceiling, known = np.moveaxis(np.asarray(named(scene.maps, "ceiling", "known")), -1, 0)
    size, overlap = (tiling.round_up(n // FACTOR, align) for n in (sampler.tile, sampler.overlap))
    reach = int(np.abs(np.asarray(scene.flow)).max() * steps) + 2
    for number, tile in enumerate(tiling.tiles(known.shape, size, overlap, align)):
        around = tuple(
            slice(max(s.start - reach, 0), s.stop + reach) for s in (tile.rows, tile.columns)
        )
        if tile.cut(known).any() and ceiling[around].any():
            yield number, tile


def _inflow(scene: Scene, firsts: range) -> Iterator[np.ndarray]:
    points = advection.pixel_points(scene.flow.shape[1:])
    for _ in firsts:
        points, outside = _from_outside(scene, points)
        yield np.asarray(outside)


def _match(pattern: np.ndarray, sample: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Gives `pattern` (y, x) the distribution of `sample`, in order of size, where it is `seen`."""
    ranks = (SHARES * (np.count_nonzero(seen) - 1)).astype(int)
    pattern_sorted, values = np.sort(pattern[seen]), np.sort(sample[seen])
    dry = np.searchsorted(values, 0, "right")
    if dry == len(values):
        return np.zeros_like(pattern)
    ranks = np.append(dry, ranks[ranks > dry])
    matched, wet = np.zeros_like(pattern), pattern >= max(pattern_sorted[dry], np.float32(1e-6))
    matched[wet] = np.interp(pattern[wet], pattern_sorted[ranks], values[ranks])
    return matched


def _silence(waves: noise.Waves) -> jax.Array:
    return jnp.zeros((PAIRS, *waves.power.shape), jnp.complex64)


def _stored(tree: Any, dtype: Any = jnp.float16) -> Any:
    """What waits for the members is kept in half precision, so that a continent fits in memory."""
    return jax.tree.map(lambda x: x.astype(dtype), tree)


_waves = jax.jit(lambda model, *inputs: noise.damped(model.waves(*inputs)), static_argnums=0)
_scene = jax.jit(QuantileFADiff.scene, static_argnums=0)
_encode = jax.jit(lambda model, params, maps: model.encode(params, maps[None]), static_argnums=0)
_strata = jax.jit(lambda fields: _stored(stratified(fields)))


def _read(model: QuantileFADiff, params: Params, history: Any, scales: Any, flow: Any) -> tuple:
    scene = _scene(model, history, scales, flow)
    return scene, _encode(model, params, scene.maps)


@functools.partial(jax.jit, static_argnums=0)
def _outlook(
    model: QuantileFADiff,
    params: Params,
    scene: Scene,
    encoded: list[jax.Array],
    here: jax.Array,
    points: jax.Array,
    first: int,
) -> tuple[jax.Array, Outlook]:
    at, frames = model.trace(scene, here, points, first + jnp.arange(1.0, LEADS + 1))
    outlook = model.outlook(params, scene.maps, encoded, scene.about, (at, frames))
    return jnp.moveaxis(at[-1, ..., :2], -1, 0), _stored(outlook)


@jax.jit
def _from_outside(scene: Scene, points: jax.Array) -> tuple[jax.Array, jax.Array]:
    path = advection.trajectories(scene.flow, points, LEADS)
    known = jnp.pad(jnp.sign(scene.maps[..., MAPS.index("known")]), 1)[None, ..., None]
    seen = gather(known, jnp.moveaxis(path, 1, -1).reshape(1, -1, 2) + 1).reshape(path[:, 0].shape)
    return path[-1], to_frames(interpolate(seen) <= 0.5).astype(jnp.uint8)


@jax.jit
def _advance(
    params: Params, key: jax.Array, place: tuple, waves: noise.Waves, state: jax.Array
) -> tuple:
    key = functools.reduce(jax.random.fold_in, place, key)
    return noise.advance(params, key, waves, state, place[-1] + jnp.arange(1.0, LEADS + 1))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _pair(model: QuantileFADiff, calls: int, params: Params, job: tuple) -> jax.Array:
    """Two members [2, lead, y, x] from opposite noise."""
    outlook, scores = _stored(job, jnp.float32)
    return outlook.rain(model.sample(params, outlook, jnp.stack([scores, -scores]), calls))


@jax.jit
def _pattern(_: None, outlook: Outlook) -> tuple[jax.Array, jax.Array]:
    """The pattern, and one fixed, evenly spread draw of every pixel. Both are [lead, y, x]."""
    outlook = _stored(outlook, jnp.float32)
    shape = outlook.centre.shape[1:]
    golden = (np.arange(np.prod(shape[2:])) * (5**0.5 - 1) / 2 % 1).reshape(shape[2:])
    shares = (np.arange(FACTOR**2).reshape(*shape[:2], 1, 1) + golden.clip(1e-3)) / FACTOR**2
    pattern = sum(jax.nn.softplus(4 * (outlook.at(score) - outlook.floor)) for score in PATTERN)
    return to_frames(jnp.asarray(pattern)), outlook.rain(ndtri(shares).astype("float32"))
