"""One fourfold pass over a series of frames of any size, tile by tile on every device."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from edgegeo_jax import cascade, noise
from edgegeo_jax.grids import fill_missing, repeat
from edgegeo_jax.model import EdgeGeoDiff
from edgegeo_jax.settings import FACTOR, Sampler
from precip_common.backend import Params, on_devices
from precip_common.diffusion.noise import member_noise
from precip_common.numerics import tiling

LEAST_MEMORY = 0.03  # detail that keeps less correlation than this is not worth carrying

_estimate = jax.jit(cascade.estimate_tile, static_argnums=0)
_guide = jax.jit(cascade.guide_tile, static_argnums=(0, 1, 2))
_sample = jax.jit(cascade.sample_tile, static_argnums=(0, 1))


class _Frame(NamedTuple):
    time: np.datetime64 | None
    coarse: np.ndarray
    noise: np.ndarray


@dataclass
class Pass:
    """Called with each frame in time's order, since it remembers the last one's noise."""

    model: EdgeGeoDiff
    params: Params
    sampler: Sampler
    seed: int
    index: int  # in the cascade
    members: Sequence[int]  # none for the first stage alone
    elevation: np.ndarray | None  # on the fine grid
    spacing: tuple[float, float]  # likewise
    _last: _Frame | None = field(default=None, init=False)

    def __call__(self, coarse: np.ndarray, time: np.datetime64 | None) -> np.ndarray:
        """One north-up map to (member, y, x).

        Tiles share one field of noise, so they agree where they overlap. Their weights are constant
        in a cell, so the blend conserves it.
        """
        extra = cascade.padding(self.model, coarse.shape)
        multiple = self.model.settings.unet.multiple
        wet = np.pad(coarse > 0, extra)
        size, overlap = (
            tiling.round_up(pixels, FACTOR * multiple) // FACTOR
            for pixels in (self.sampler.tile, self.sampler.overlap)
        )
        tiles = [t for t in tiling.tiles(wet.shape, size, overlap, multiple) if t.cut(wet).any()]
        total = np.zeros((len(self.members) or 1, *(FACTOR * n for n in wet.shape)), "float32")
        if tiles:
            filled, ground = np.pad(fill_missing(coarse), extra, "edge"), self.elevation
            ground = None if ground is None else np.pad(ground, FACTOR * extra, "edge")
            metres = np.array(self.spacing, "float32")
            jobs = (
                (tile.cut(filled), None if ground is None else tile.cut(ground, FACTOR), metres)
                for tile in tiles
            )
            if self.members:
                pieces = self._draws(jobs, tiles, filled, time)
            else:
                first = functools.partial(_estimate, self.model)
                pieces = on_devices(first, self.params, jobs)
            for (tile, member), piece in zip(itertools.product(tiles, total), pieces, strict=True):
                tile.add(member, piece, FACTOR)
        total = total[:, : FACTOR * coarse.shape[0], : FACTOR * coarse.shape[1]]
        np.copyto(total, np.nan, where=repeat(np.isnan(coarse)))
        return total

    def _draws(
        self,
        jobs: Iterable[Any],
        tiles: list[tiling.Tile],
        coarse: np.ndarray,
        time: np.datetime64 | None,
    ) -> Iterator[np.ndarray]:
        """Each tile's members in turn. A coupled member needs the draws of its whole group."""
        size = cascade.group_size(self.model, self.sampler.coupled, self.index)
        firsts = sorted({member // size * size for member in self.members})
        groups = np.add.outer(firsts, np.arange(size)).astype("uint32")
        start, chain = cascade.pass_keys(noise.frame_key(self.seed, time), self.index)
        numbers = groups.ravel().tolist()
        noises = np.split(self._noises(numbers, coarse, time, start), len(groups))
        cells = np.arange(coarse.size, dtype="int32").reshape(coarse.shape)
        first = functools.partial(_guide, self.model, self.index > 0, size > 1)
        guides = map(jax.device_put, on_devices(first, self.params, jobs))
        draws = (
            (guide, tile.cut(values, FACTOR), chain, group, tile.cut(cells))
            for tile, guide in zip(tiles, guides, strict=True)
            for values, group in zip(noises, groups, strict=True)
        )
        sample = functools.partial(_sample, self.model, self.sampler.calls)
        pieces = itertools.chain.from_iterable(on_devices(sample, self.params, draws))
        for _ in tiles:
            drawn = dict(zip(numbers, pieces, strict=False))
            yield from (drawn[member] for member in self.members)

    def _noises(
        self, members: list[int], coarse: np.ndarray, time: np.datetime64 | None, key: jax.Array
    ) -> np.ndarray:
        """(member, y, x): fresh noise, mixed with the last frame's where the rain has taken it."""
        shape = tuple(FACTOR * side for side in coarse.shape)
        if self.sampler.keyed:
            values = np.array([noise.paired(key, np.uint32(k), shape) for k in members])
        else:
            stream = noise.minute_of(time) + 2**32 * self.index
            values = np.array([member_noise(self.seed, k, shape, stream) for k in members])
        if (last := self._last) and time is not None and last.time is not None:
            seconds = float((time - last.time) / np.timedelta64(1, "s"))
            if (kept := noise.memory(seconds, self.spacing, self.sampler.lifetime)) > LEAST_MEMORY:
                reach = noise.FASTEST * seconds / (FACTOR * min(self.spacing))
                moved = noise.shifts(last.coarse, coarse, reach)
                values = noise.carried(last.noise, values, moved, kept)
        self._last = _Frame(time, coarse, values)
        return values
