"""A radar archive, SEVIR or CIKM behind one face: windows to train on, and cases to test on."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from typing import Any

import grain
import numpy as np
import xarray as xr
from scipy import ndimage

from fadiff_jax import datasets
from fadiff_jax.settings import Settings
from precip_common.datasets.archive import open_archive
from precip_common.datasets.series import Placement
from precip_common.errors import InputError
from precip_common.fields import Grid, rate_to_dbz
from precip_common.files import cache_dir
from precip_common.maps import coarsen
from precip_common.verification import THRESHOLDS

INTENSITY_SPREAD = 0.4  # the standard deviation of the logarithm of a window's random factor
SMOOTHED_SHARE = 0.3


@dataclass(frozen=True)
class Source:
    """Arrays are in the quantity's own units, with NaN where nothing was observed."""

    windows: dict[str, grain.MapDataset]  # train and validation: [history + leads, y, x]
    frames: dict[str, grain.MapDataset]  # the same, endless: [y, x]
    test_cases: Callable[[], Iterable[xr.DataArray]]
    test_data: str  # in words
    description: dict[str, Any]  # for the checkpoint


def open_source(settings: Settings) -> Source:
    data = settings.data
    if data.dataset == "radar":
        return _radar(settings)
    if data.synthetic and not data.path:
        return _imitation(settings)
    return _benchmark(settings)


def _radar(settings: Settings) -> Source:
    data, history, length = settings.data, settings.model.history, settings.frames
    archive = open_archive(data, length)

    def draw(split: str, count: int, size: int, anchor: int) -> grain.MapDataset:
        """Endless windows. One in four is coarsened, which makes showers small and short-lived."""
        plain, coarse = (
            archive.placements(
                split, count, size * factor, settings.seed + factor, anchor=anchor
            ).map(functools.partial(_read, factor=factor))
            for factor in (1, 2)
        )
        mixed = grain.MapDataset.mix([plain, coarse], [3, 1])
        return mixed.random_map(_as_another_radar, seed=settings.seed)

    windows, frames = {}, {}
    for split, count in _counts(settings).items():
        windows[split] = draw(split, length, data.size, history - 1)[:count]
        frames[split] = draw(split, 1, data.crop or data.size, 0).map(lambda rain: rain[0])
    return Source(
        windows,
        frames,
        lambda: archive.cases("test", length, settings.evaluation.cases, settings.evaluation.size),
        archive.test_data,
        archive.description | {"value_range": None, "thresholds": THRESHOLDS},
    )


def _counts(settings: Settings) -> dict[str, int]:
    return {
        "train": settings.data.windows,
        "validation": settings.train.denoiser.validation_examples,
    }


def _read(placement: Placement, factor: int) -> np.ndarray:
    return coarsen(placement.composite(), factor)


def _as_another_radar(rain: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Radars disagree on the amount of rain, and some products are much smoother than others."""
    if rng.uniform() < SMOOTHED_SHARE:
        rain = ndimage.gaussian_filter(rain, rng.uniform(0.5, 1.3), truncate=2.5, axes=(1, 2))
    return rain * np.float32(rng.lognormal(0, INTENSITY_SPREAD))


def _imitation(settings: Settings) -> Source:
    """Synthetic storms, whose 0 to 60 dBZ are stretched over a public data set's range."""
    storms, facts = _radar(settings), datasets.DESCRIPTIONS[settings.data.dataset]

    def stretch(rain: np.ndarray) -> np.ndarray:
        return np.interp(rate_to_dbz(rain), (0, 60), facts.value_range).astype("float32")

    return Source(
        {split: rain.map(stretch) for split, rain in storms.windows.items()},
        {split: rain.map(stretch) for split, rain in storms.frames.items()},
        lambda: (_labelled(stretch(case.values), facts) for case in storms.test_cases()),
        storms.test_data,
        storms.description | _description(facts),
    )


def _benchmark(settings: Settings) -> Source:
    data, length = settings.data, settings.frames
    protocol, cache = asdict(getattr(data, data.dataset)), cache_dir() / "datasets"
    try:
        benchmark = datasets.open_benchmark(data.dataset, data.path, length, cache, **protocol)
    except InputError as error:
        hint = " For an archive of radar files, add --config.data.dataset=radar."
        raise InputError(f"{error}{hint if data.path else ''}") from error

    def one_frame(window: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        side = data.crop or window.shape[-1]
        row, column = rng.integers(window.shape[-1] - side + 1, size=2)
        return window[rng.integers(length), row : row + side, column : column + side]

    windows, frames = {}, {}
    for split, count in _counts(settings).items():
        shuffled = benchmark.splits[split].shuffle(settings.seed)
        windows[split] = shuffled[: count or None]
        frames[split] = shuffled.repeat().random_map(one_frame, seed=settings.seed)
    test = benchmark.splits["test"]
    chosen = np.linspace(0, len(test) - 1, min(settings.evaluation.cases or len(test), len(test)))
    return Source(
        windows,
        frames,
        lambda: (_labelled(test[round(index)], benchmark) for index in chosen),
        f"{len(chosen)} of the {len(test)} test sequences. {benchmark.protocol}",
        _description(benchmark) | {"data": benchmark.files, "synthetic": False},
    )


def _description(facts: datasets.Description) -> dict[str, Any]:
    names = ("quantity", "units", "value_range", "thresholds")
    ranges = {"pixel_size": [facts.spacing] * 2, "time_step": [facts.step] * 2}
    return {name: getattr(facts, name) for name in names} | ranges


def _labelled(window: np.ndarray, facts: datasets.Description) -> xr.DataArray:
    """A sequence on a local grid, at nominal times."""
    times = np.datetime64("2000", "ns") + np.arange(len(window)) * np.timedelta64(
        int(facts.step), "s"
    )
    grid = Grid.local(window.shape[1:], facts.spacing)
    return grid.label(window, {"time": times}, {"units": facts.units})
