"""Pairs of coarse and fine rain with their terrain: windows for training, fields for evaluation."""

import dataclasses
import functools
import logging
from collections.abc import Iterator
from dataclasses import dataclass

import grain
import numpy as np
import xarray as xr

from edgegeo_jax.elevation import Elevation
from edgegeo_jax.grids import coarsen, fill_missing, repeat
from edgegeo_jax.settings import FACTOR, Data
from precip_common import maps
from precip_common.datasets.archive import Archive, open_archive
from precip_common.datasets.series import Placement, Series, wettest
from precip_common.datasets.synthetic import storm
from precip_common.errors import InputError
from precip_common.fields import Grid, list_files, to_field

log = logging.getLogger(__name__)
Example = dict[str, np.ndarray]


@dataclass(frozen=True)
class Pair:
    """North-up maps. All but `coarse` are on the fine grid, and NaN is unknown."""

    coarse: np.ndarray
    fine: np.ndarray
    elevation: np.ndarray | None
    spacing: tuple[float, float]  # of the fine pixels, in metres
    time: np.datetime64

    @classmethod
    def of(
        cls,
        rain: xr.DataArray,
        size: int,
        elevation: np.ndarray | None,
        coarse: np.ndarray | None = None,
    ) -> "Pair":
        """One frame of fine rain, cut to whole cells and to its wettest `size` pixels a side."""
        field = to_field(rain)
        if field.members is not None:
            raise InputError("An ensemble cannot be the truth of an evaluation; give observations.")
        height, width = (side // FACTOR for side in field.grid.shape)
        if min(height, width) < 2:
            raise InputError(f"{field.grid.shape} pixels are too few to coarsen {FACTOR} times.")
        fine = field.column[0, : FACTOR * height, : FACTOR * width]
        coarse = coarsen(fine) if coarse is None else coarse
        cells = xr.DataArray(coarse, {"y": range(height), "x": range(width)}, ("y", "x"))
        cells = wettest(cells, size // FACTOR)
        window = tuple(
            slice(FACTOR * int(cells[dim][0]), FACTOR * (int(cells[dim][-1]) + 1)) for dim in "yx"
        )
        return cls(
            cells.values,
            np.where(repeat(np.isnan(cells.values)), np.nan, fine[window]),
            None if elevation is None else elevation[window],
            field.grid.spacing,
            field.times[0],
        )


class Pairs:
    """The archive of `data.path`, with the user's coarse files and terrain where they are given."""

    def __init__(self, data: Data) -> None:
        self.data = data
        side = data.size + 32
        self.archive = open_archive(data, 1, synthetic=lambda day: storm(day, 4, (side, side)))
        self._coarse: dict[tuple[str, np.datetime64], Series] = {}
        if data.coarse_path:
            self.archive = self._match_coarse()
        self._maps: dict[str, np.ndarray | None] = {}
        if data.terrain_path:
            terrains = [Elevation.open(path) for path in list_files(data.terrain_path)]
            self._maps = {key: _best_terrain(terrains, g) for key, g in self._grids.items()}
            placed = sum(values is not None for values in self._maps.values())
            if not placed:
                raise InputError(
                    f"No terrain in {data.terrain_path} lies under the rain. Terrain needs a "
                    "projection, as does the rain, unless it has the fine rain's coordinates."
                )
            if placed < len(self._maps):
                log.warning("%d of %d grids have terrain.", placed, len(self._maps))

    @functools.cached_property
    def _grids(self) -> dict[str, Grid]:
        return {s.grid.key: s.grid for runs in self.archive.splits.values() for s in runs}

    @property
    def description(self) -> dict[str, object]:
        """The archive's, with the size of the cells that the model is given."""
        description = self.archive.description
        return description | {"pixel_size": [FACTOR * size for size in description["pixel_size"]]}

    def examples(self, split: str, seed: int) -> grain.MapDataset[Example]:
        """Endless windows: `coarse`, which holds no NaN, `fine`, and terrain if there is any."""
        data, augment = self.data, split == "train"
        windows = {n: self.archive.placements(split, 1, n * data.size, seed) for n in (1, 2)}

        def read(index: int) -> Example:
            rng = np.random.default_rng([seed, index])
            zoom = 2 if augment and rng.uniform() < data.halved_share else 1
            placement = windows[zoom][index]
            assert placement is not None
            coarse, fine, elevation = (maps.coarsen(part, zoom) for part in self._read(placement))
            gain = data.intensity_range ** rng.uniform(-1, 1) if augment else 1.0
            if augment and rng.uniform() < data.terrain_dropout:
                elevation = np.full_like(fine, np.nan)
            rain = {
                "coarse": gain * fill_missing(coarse),
                "fine": gain * np.where(repeat(np.isnan(coarse)), np.nan, fine),
                "spacing": zoom * np.array(placement.spacing, "float32"),
            }
            return rain | ({"elevation": elevation} if self._maps else {})

        return grain.MapDataset.range(1).repeat().map_with_index(lambda index, _: read(index))

    def cases(self, count: int, size: int) -> Iterator[Pair]:
        """Fields of the test split."""
        for rain in self.archive.cases("test", 1, count):
            key, coarse = Grid.of(rain).key, None
            if self._coarse:
                coarse = self._coarse[key, _minute(to_field(rain).times[0])].composite()[0]
            yield Pair.of(rain, size, self._maps.get(key), coarse)

    def _read(self, placement: Placement) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        series = placement.series
        if self._coarse:  # the window then has to start at a cell's corner
            row, column, size = (
                n // FACTOR for n in (placement.row, placement.column, placement.size)
            )
            placement = dataclasses.replace(placement, row=FACTOR * row, column=FACTOR * column)
        fine = placement.composite()[0]
        if self._coarse:
            own = self._coarse[series.grid.key, _minute(series.times[0])]
            coarse = Placement(own, row, column, size, placement.symmetry).composite()[0]
        else:
            coarse = coarsen(fine)
        terrain = self._maps.get(series.grid.key)
        return (
            coarse,
            fine,
            np.full_like(fine, np.nan) if terrain is None else placement.cut(terrain),
        )

    def _match_coarse(self) -> Archive:
        """The archive without the frames that no coarse frame matches in grid and time."""
        data = self.data
        own = dataclasses.replace(data, path=data.coarse_path, pixel_size=FACTOR * data.pixel_size)
        for runs in open_archive(own, 1).splits.values():
            for series in runs:
                for key, grid in self._grids.items():
                    if grid.coarsened(FACTOR).matches(series.grid):
                        for index, time in enumerate(series.times):
                            self._coarse[key, _minute(time)] = series[index : index + 1]
        splits = {
            split: [
                series[index : index + 1]
                for series in runs
                for index, time in enumerate(series.times)
                if (series.grid.key, _minute(time)) in self._coarse
            ]
            for split, runs in self.archive.splits.items()
        }
        if not splits["train"] or not splits["validation"]:
            raise InputError(
                f"The files in {data.coarse_path} leave no pairs for training or for validation. A "
                f"coarse frame needs a fine one's time and edges, and {FACTOR} times its spacing."
            )
        frames = sum(len(series) for runs in self.archive.splits.values() for series in runs)
        if unmatched := frames - sum(map(len, splits.values())):
            log.warning("%d of %d fine frames have no coarse one.", unmatched, frames)
        return dataclasses.replace(self.archive, splits=splits)


def _minute(time: np.datetime64) -> np.datetime64:
    return (time + np.timedelta64(30, "s")).astype("datetime64[m]")


def _best_terrain(terrains: list[Elevation], grid: Grid) -> np.ndarray | None:
    """The terrain that covers most of `grid`, on that grid."""
    covers = [terrain.cover(grid) for terrain in terrains]
    return terrains[int(np.argmax(covers))].on(grid) if max(covers) else None
