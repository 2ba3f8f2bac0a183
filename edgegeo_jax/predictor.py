"""Coarse rain to fine rain, tile by tile on every device."""

import functools
import itertools
import logging
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
import xarray as xr

from edgegeo_jax.elevation import Elevation, Terrain
from edgegeo_jax.grids import fill_missing, repeat
from edgegeo_jax.model import EdgeGeoDiff, Guide, Scales
from edgegeo_jax.settings import FACTOR, Settings
from precip_common.backend import Params, on_devices
from precip_common.diffusion.noise import member_noise
from precip_common.fields import Field, Forecast, Grid, to_field
from precip_common.fields.field import checked
from precip_common.numerics import tiling
from precip_common.numerics.layers import from_patches
from precip_common.predictor import Predictor
from precip_common.settings import require_count
from precip_common.weights import Weights

VALUES_AT_ONCE = 2**26  # of the members that are drawn together, and share their first stage
SIZE_STEP = 8  # cells: grids are padded to a multiple, so that like sizes share a compiled program
log = logging.getLogger(__name__)


class Downscaler(Predictor[Settings]):
    """Refines rain four times along each side. `edgegeo_jax.load` makes one."""

    def __init__(self, weights: Weights[Settings]) -> None:
        super().__init__(weights)
        scales = Scales(weights.card.constants["peak"], **weights.card.constants["scales"])
        self.model = EdgeGeoDiff(self.settings.model, scales)
        # On a device once, since the paper's weights take longer to send than a few calls to run.
        self._params = jax.device_put({"first": {}} | weights.params, jax.local_devices()[0])

    def _select(self, rain: xr.DataArray) -> Field:
        return checked(to_field(rain))

    def forecast(
        self,
        field: Field,
        terrain: Terrain | None = None,
        members: int | None = None,
        seed: int = 0,
        calls: int | None = None,
    ) -> Forecast:
        """`precip_rate` (member, time, y, x) in mm/h, for every time of the input.

        Args:
            field: a volume gives its column maximum. If it has members, each gives the member of
                the same number.
            terrain: elevation in metres, as an array or a file, in any projection.
            members: the ensemble's size; `sampler.members` by default. 0 gives the first stage
                alone, which adds no member axis.
            seed: with a member's number and the valid time, it decides that member's noise.
            calls: of the denoiser per field; `sampler.calls` by default. 0 is the paper's chain.
        """
        count = self.settings.sampler.members if members is None else members
        for name, value in (("members", count), ("seed", seed), ("calls", calls or 0)):
            require_count(name, value, 0)
        grid, coarse = field.grid.refined(FACTOR), field.column
        elevation = self.elevation(terrain, grid) if count else None
        if field.members is None:
            labels = np.arange(count) if count else None
            size = max(VALUES_AT_ONCE // (FACTOR**2 * coarse.size), 1)
            groups = [(coarse, range(count)[k : k + size]) for k in range(0, count or 1, size)]
        else:
            labels = field.members
            if members and members != len(labels):
                log.warning("The input has %d members, and so has the output.", len(labels))
            numbered = labels.dtype.kind in "iu" and labels.min() >= 0
            numbers = labels.tolist() if numbered else range(len(labels))
            groups = [(x, range(k, k + bool(count))) for x, k in zip(coarse, numbers, strict=True)]

        def draw() -> Iterator[np.ndarray]:
            for frames, group in groups:
                fine = np.empty((len(group) or 1, len(frames), *grid.shape), "float32")
                for index, time in enumerate(field.times):
                    inputs = frames[index], elevation, grid.spacing, group
                    fine[:, index] = self.refine(*inputs, seed=seed, time=time, calls=calls)
                yield from fine

        notes = {"terrain": "none" if elevation is None else "used"}
        return Forecast(field, grid, field.times, draw(), labels, attrs=notes)

    def refine(
        self,
        coarse: np.ndarray,
        elevation: np.ndarray | None,
        spacing: tuple[float, float],
        members: Sequence[int],
        *,
        seed: int = 0,
        time: np.datetime64 | None = None,
        calls: int | None = None,
    ) -> np.ndarray:
        """One north-up map to (member, y, x); with no `members`, to the first stage's (1, y, x).

        `elevation` and `spacing` are the fine grid's. Tiles share one field of noise, so they
        agree where they overlap. Their weights are constant in a cell, so the blend conserves it.
        """
        sampler, multiple = self.settings.sampler, self.settings.model.unet.multiple
        calls = sampler.calls if calls is None else calls
        shape = tuple(tiling.round_up(side, max(multiple, SIZE_STEP)) for side in coarse.shape)
        size, overlap = (
            tiling.round_up(pixels, FACTOR * multiple) // FACTOR
            for pixels in (sampler.tile, sampler.overlap)
        )
        wet = tiling.pad_to(coarse > 0, shape, False)
        tiles = tiling.tiles((shape[0], shape[1]), size, overlap, multiple)
        tiles = [tile for tile in tiles if tile.cut(wet).any()]
        total = np.zeros((max(len(members), 1), *(FACTOR * side for side in shape)), "float32")
        if tiles:
            extra = [(0, want - have) for want, have in zip(shape, coarse.shape, strict=True)]
            filled = np.pad(fill_missing(coarse), extra, "edge")
            if members:
                if elevation is not None:
                    elevation = np.pad(elevation, FACTOR * np.array(extra), "edge")
                guides = self._guides(tiles, filled, elevation, spacing)
                pieces = self._samples(tiles, guides, filled.shape, members, seed, time, calls)
            else:
                first = functools.partial(_first_stage, self.model)
                jobs = (tile.cut(filled) for tile in tiles)
                pieces = on_devices(first, self._params["first"], jobs)
            for (tile, member), piece in zip(itertools.product(tiles, total), pieces, strict=True):
                tile.add(member, piece, FACTOR)
        total = total[:, : FACTOR * coarse.shape[0], : FACTOR * coarse.shape[1]]
        np.copyto(total, np.nan, where=repeat(np.isnan(coarse)))
        return total

    def _guides(
        self,
        tiles: list[tiling.Tile],
        coarse: np.ndarray,
        elevation: np.ndarray | None,
        spacing: tuple[float, float],
    ) -> Iterator[Guide]:
        metres = np.array([spacing], "float32")
        jobs = (
            (tile.cut(coarse), None if elevation is None else tile.cut(elevation, FACTOR), metres)
            for tile in tiles
        )
        return on_devices(functools.partial(_guide, self.model), self._params, jobs)

    def _samples(
        self,
        tiles: list[tiling.Tile],
        guides: Iterator[Guide],
        shape: tuple[int, ...],
        members: Sequence[int],
        seed: int,
        time: np.datetime64 | None,
        calls: int,
    ) -> Iterator[np.ndarray]:
        # Noise that stood still from frame to frame would print its pattern on accumulations.
        minute = 0 if time is None else int(time.astype("datetime64[m]").astype("int64")) % 2**32
        fine = tuple(FACTOR * side for side in shape)
        noises = [member_noise(seed, k, fine, minute) for k in members]
        keys = [np.random.SeedSequence([seed, k, minute]).generate_state(2) for k in members]
        cells = np.arange(np.prod(shape), dtype="uint32").reshape(shape)
        jobs = (
            (guide, tile.cut(noise, FACTOR), key, tile.cut(cells))
            for tile, guide in zip(tiles, guides, strict=True)
            for noise, key in zip(noises, keys, strict=True)
        )
        sample = functools.partial(_sample, self.model, calls)
        return on_devices(sample, self._params["diffusion"], jobs)

    def elevation(self, terrain: Terrain | None, grid: Grid) -> np.ndarray | None:
        """`terrain` on the output's grid, or None if there is none or the model cannot use it."""
        if terrain is None:
            return None
        values = Elevation.open(terrain).for_output(grid)
        encoder = self.weights.params["diffusion"]["conditioner"].get("terrain")
        if encoder is None or not np.any(encoder["term_0"]["kernel"]):
            log.warning("This model was trained without terrain, so it ignores it.")
            return None
        return values


@functools.partial(jax.jit, static_argnums=0)
def _first_stage(model: EdgeGeoDiff, params: Params, coarse: jax.Array) -> jax.Array:
    return model.finish(model.estimate(params, coarse[None]).mean, coarse[None])[0]


@functools.partial(jax.jit, static_argnums=0)
def _guide(model: EdgeGeoDiff, params: Params, job: tuple[Any, ...]) -> Guide:
    coarse, elevation, spacing = job
    estimate = model.estimate(params["first"], coarse[None])
    elevation = None if elevation is None else elevation[None]
    return model.guide(params["diffusion"], coarse[None], estimate, elevation, spacing)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _sample(model: EdgeGeoDiff, calls: int, params: Params, job: tuple[Any, ...]) -> jax.Array:
    guide, noise, key, cells = job

    def fresh_noise(step: jax.Array) -> jax.Array:
        """Keyed by cell, so that overlapping tiles draw the same values."""
        base = jax.random.fold_in(jax.random.wrap_key_data(key, impl="threefry2x32"), step)
        draw = jax.vmap(lambda n: jax.random.normal(jax.random.fold_in(base, n), (FACTOR**2,)))
        return from_patches(jax.vmap(draw)(cells), FACTOR)[None, ..., 0]

    return model.sample(params, guide, noise[None], calls, fresh_noise)[0]
