"""Training examples and test cases, from any radar archive or from the paper's data set."""

import functools
import threading
from collections import defaultdict
from dataclasses import replace
from typing import Any

import grain
import numpy as np
import xarray as xr

from motion3d_jax import volumes
from motion3d_jax.settings import Settings
from motion3d_jax.slovak import Slovak, is_slovak
from precip_common.datasets.archive import Archive, open_archive
from precip_common.datasets.series import Window
from precip_common.datasets.synthetic import storm
from precip_common.errors import InputError
from precip_common.fields.units import WET

SYNTHETIC_LEVELS = 4
SEQUENCES = 8  # are kept while their levels are taken: twice the batches that are read ahead


def open_source(settings: Settings, frames: int) -> Archive | Slovak:
    """The data that `data.path` names, with quality control applied, or synthetic volumes."""
    data = settings.data
    if data.path and is_slovak(data.path):
        return Slovak(data.path)
    if not (data.path or data.synthetic or settings.model.first_guess):
        raise InputError(
            "Unpack the paper's data set (doi:10.5281/zenodo.20077116) as DIR/radar_files and "
            "DIR/metadata, or take any folder of radar files, and give --config.data.path=DIR. "
            "Or add :tiny to the config's name for synthetic storms."
        )
    return open_archive(
        data,
        frames,
        synthetic=functools.partial(synthetic_volume, frames=frames + 4, size=data.size + 16),
        prepare=functools.partial(volumes.cleaned, quality=settings.quality),
        variant=repr(settings.quality),
    )


def synthetic_volume(day: int, frames: int, size: int) -> xr.DataArray:
    """A storm whose wind changes with height on every other day."""
    base, shear = np.random.default_rng(day).uniform(-1, 1, (2, 2)) * [[6], [day % 2]]
    wind = base + shear * np.arange(SYNTHETIC_LEVELS)[:, None]
    return storm(day, frames, (size, size), wind=wind)


def examples(source: Archive | Slovak, split: str, settings: Settings) -> grain.MapDataset:
    """Slices {"rain": [time, y, x]} in mm/h: endless, but for the paper's validation split.

    With `model.levels` set, consecutive examples are the levels of one sequence, as in the paper's
    batches. Otherwise each is one wet level of another sequence.
    """
    model, frames, size = settings.model, settings.frames, settings.data.size
    if isinstance(source, Slovak):
        readers, fewest = source.windows(split, frames, size, settings.seed, model.levels), 16
    else:
        readers = _windows(source, split, settings).map(lambda window: window.read)
        fewest = min(len(series.levels or [0]) for series in source.splits[split])
    run = min(model.levels, fewest) or 1

    def slices(window: int) -> np.ndarray:
        rain = volumes.pool_levels(volumes.with_levels(readers[window]()), model.levels)
        dry = ~(rain[model.history - 1] >= WET).any((1, 2))
        order = np.argsort(dry + np.random.default_rng(window).uniform(size=len(dry)))
        return rain.swapaxes(0, 1)[np.sort(order[:run])]

    # The threads that want one sequence's levels wait for the first of them to read it.
    locks, kept = [threading.Lock() for _ in range(SEQUENCES)], [(-1, np.empty(0))] * SEQUENCES

    def example(index: int) -> dict[str, Any]:
        window, level = divmod(index, run)
        if run == 1:
            return {"rain": slices(window)[0]}
        with locks[slot := window % SEQUENCES]:
            if kept[slot][0] != window:
                kept[slot] = window, slices(window)
            return {"rain": kept[slot][1][level]}

    return grain.MapDataset.range(min(len(readers) * run, 2**62)).map(example)


def _windows(archive: Archive, split: str, settings: Settings) -> grain.MapDataset[Window]:
    """A grid's share is the root of its number of dates, so that no one climate or day rules."""
    by_grid = defaultdict(list)
    for series in archive.splits[split]:
        by_grid[series.grid.key].append(series)
    frames, size, latest = settings.frames, settings.data.size, settings.model.history - 1
    return grain.MapDataset.mix(
        [
            replace(archive, splits={split: runs}).windows(split, frames, size, seed, anchor=latest)
            for seed, runs in enumerate(by_grid.values(), settings.seed * len(by_grid))
        ],
        [len({s.times[0].astype("M8[D]") for s in runs}) ** 0.5 for runs in by_grid.values()],
    )
