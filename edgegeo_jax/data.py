"""Pairs of coarse and fine rain with their terrain: windows for training, fields for evaluation."""

import dataclasses
import functools
import logging
from collections.abc import Iterator

import grain
import numpy as np

from edgegeo_jax import variations
from edgegeo_jax.elevation import Elevation
from edgegeo_jax.grids import coarsen, fill_missing, repeat
from edgegeo_jax.settings import FACTOR, Data, Settings
from precip_common.datasets.archive import Archive, open_archive
from precip_common.datasets.cases import DataSource
from precip_common.datasets.series import Series, Window
from precip_common.datasets.synthetic import storm
from precip_common.errors import InputError
from precip_common.fields import Field, Grid
from precip_common.fields.description import Description
from precip_common.io import list_files
from precip_common.numerics import filters
from precip_common.settings import EvaluationSettings

log = logging.getLogger(__name__)
Example = dict[str, np.ndarray]


def open_source(settings: Settings, frames: int) -> Pairs:
    """The pairs that `settings.data` names."""
    return Pairs(settings.data)


class Pairs(DataSource):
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
    def description(self) -> Description:
        """The archive's, with the size of the cells that the model is given."""
        low, high = (description := self.archive.description).pixel_size
        if self.data.halved_share and self.data.largest_cell:
            grids = {series.grid.key: series.grid for series in self.archive.splits["train"]}
            high = max(
                max(g.spacing) * variations.largest_zoom(g, self.data) for g in grids.values()
            )
        return dataclasses.replace(description, pixel_size=(FACTOR * low, FACTOR * high))

    def origin(self, choice: EvaluationSettings) -> str:
        return self.archive.origin(choice)

    def cases(self, frames: int, choice: EvaluationSettings) -> Iterator[Field]:
        return self.archive.cases(frames, choice)

    def companions(self, fine: Field) -> tuple[np.ndarray | None, np.ndarray | None]:
        """The terrain under one whole frame of the archive, and its own coarse frame (1, y, x)."""
        own = self._coarse.get((fine.grid.key, _minute(fine.times[0])))
        return self._maps.get(fine.grid.key), own.composite() if own else None

    def examples(self, split: str, seed: int, dither: bool = True) -> grain.MapDataset[Example]:
        """Endless windows: `coarse`, which holds no NaN, `fine`, and terrain if there is any."""
        data = self.data if split == "train" else Data()  # whose defaults vary nothing
        data = data if dither else dataclasses.replace(data, dithered_share=0.0)
        longest = max(map(len, self.archive.splits[split] or self.archive.splits["validation"]))
        single, several = (
            self.archive.windows(
                split, n, self.data.size, seed, anchor=0, balance=self.data.balance
            )
            for n in (1, min(longest, variations.MOST_FRAMES))
        )

        def read(index: int) -> Example:
            rng = np.random.default_rng([seed, index])
            window = (several if rng.uniform() < data.accumulated_share else single)[index]
            assert window is not None
            return self._example(window, data, rng)

        return grain.MapDataset.range(1).repeat().map_with_index(lambda index, _: read(index))

    def _example(self, window: Window, data: Data, rng: np.random.Generator) -> Example:
        series, zoom = window.series, 1
        if rng.uniform() < data.halved_share:
            zoom = variations.draw_zoom(variations.largest_zoom(series.grid, data), rng)
        window = variations.widened(variations.within_an_hour(window, rng), zoom)
        terrain = self._maps.get(series.grid.key) if rng.uniform() >= data.terrain_dropout else None
        if terrain is not None:  # a slope that faces the wind must keep its bearing
            window = dataclasses.replace(window, symmetry=0)
        if self._coarse:  # the window then has to start at a cell's corner
            row, column, size = (n // FACTOR for n in (window.row, window.column, window.size))
            window = dataclasses.replace(window, row=FACTOR * row, column=FACTOR * column)
            own = self._coarse[series.grid.key, _minute(series.times[0])]
            parts = Window(own, row, column, size, window.symmetry), window
            coarse, fine = (filters.coarsen(part.composite()[0], zoom) for part in parts)
        else:
            fine = variations.varied(window.composite(), zoom, data, rng)
            coarse = coarsen(fine)
        gain, stretch = np.array([data.intensity_range, data.spacing_range]) ** rng.uniform(
            -1, 1, 2
        )
        example = {
            "coarse": float(gain) * fill_missing(coarse),
            "fine": float(gain) * np.where(repeat(np.isnan(coarse)), np.nan, fine),
            "spacing": np.array(window.spacing, "float32") * float(zoom * stretch),
        }
        if terrain is not None:  # stretched with its pixels, so that slopes stay true
            return example | {
                "elevation": float(stretch) * filters.coarsen(window.cut(terrain), zoom)
            }
        return example | ({"elevation": np.full_like(fine, np.nan)} if self._maps else {})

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
