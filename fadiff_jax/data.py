"""A radar archive, SEVIR or CIKM behind one face: windows to train on, and cases to test on."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace

import grain
import numpy as np
from scipy import ndimage

from fadiff_jax import datasets
from fadiff_jax.settings import Settings
from precip_common.datasets.archive import open_archive
from precip_common.datasets.cases import spread
from precip_common.datasets.series import Window
from precip_common.errors import InputError
from precip_common.fields import Field, Grid, rate_to_dbz
from precip_common.fields.description import Description
from precip_common.fields.times import duration
from precip_common.files import cache_dir
from precip_common.numerics.filters import coarsen
from precip_common.settings import EvaluationSettings

INTENSITY_SPREAD = 0.4  # the standard deviation of the logarithm of a window's random factor
SMOOTHED_SHARE = 0.3


@dataclass(frozen=True)
class TrainingData:
    """A `DataSource` with its training examples, in the quantity's own units. NaN is unobserved."""

    windows: dict[str, grain.MapDataset]  # train and validation: [history + leads, y, x]
    frames: dict[str, grain.MapDataset]  # the same, endless: [y, x]
    cases: Callable[[int, EvaluationSettings], Iterator[Field]]
    origin: Callable[[EvaluationSettings], str]
    description: Description


def open_source(settings: Settings, length: int) -> TrainingData:
    """The data that `settings.data` names, in windows of `length` frames."""
    if settings.data.dataset == "radar":
        return _radar(settings, length)
    synthetic = settings.data.synthetic and not settings.data.path
    return (_imitation if synthetic else _benchmark)(settings, length)


def _radar(settings: Settings, length: int) -> TrainingData:
    data, history, archive = settings.data, settings.history, open_archive(settings.data, length)

    def draw(split: str, count: int, size: int, anchor: int) -> grain.MapDataset:
        """Endless windows. One in four is coarsened, which makes showers small and short-lived."""
        plain, coarse = (
            archive.windows(split, count, size * factor, settings.seed + factor, anchor=anchor).map(
                functools.partial(_read, factor=factor)
            )
            for factor in (1, 2)
        )
        mixed = grain.MapDataset.mix([plain, coarse], [3, 1])
        return mixed.random_map(_as_another_radar, seed=settings.seed)

    windows, frames = {}, {}
    for split, count in _counts(settings).items():
        windows[split] = draw(split, length, data.size, history - 1)[:count]
        frames[split] = draw(split, 1, data.crop or data.size, 0).map(lambda rain: rain[0])
    return TrainingData(windows, frames, archive.cases, archive.origin, archive.description)


def _counts(settings: Settings) -> dict[str, int]:
    return {
        "train": settings.data.windows,
        "validation": settings.train.denoiser.validation_examples,
    }


def _read(window: Window, factor: int) -> np.ndarray:
    return coarsen(window.composite(), factor)


def _as_another_radar(rain: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Radars disagree on the amount of rain, and some products are much smoother than others."""
    if rng.uniform() < SMOOTHED_SHARE:
        rain = ndimage.gaussian_filter(rain, rng.uniform(0.5, 1.3), truncate=2.5, axes=(1, 2))
    return rain * np.float32(rng.lognormal(0, INTENSITY_SPREAD))


def _imitation(settings: Settings, length: int) -> TrainingData:
    """Synthetic storms, whose 0 to 60 dBZ are stretched over a public data set's range."""
    storms, facts = _radar(settings, length), datasets.DESCRIPTIONS[settings.data.dataset]

    def stretch(rain: np.ndarray) -> np.ndarray:
        return np.interp(rate_to_dbz(rain), (0, 60), facts.value_range).astype("float32")

    return TrainingData(
        {split: rain.map(stretch) for split, rain in storms.windows.items()},
        {split: rain.map(stretch) for split, rain in storms.frames.items()},
        lambda *choice: (_field(stretch(case.values), facts) for case in storms.cases(*choice)),
        storms.origin,
        replace(_description(facts, storms.description.data), synthetic=True),
    )


def _benchmark(settings: Settings, length: int) -> TrainingData:
    data = settings.data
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
    return TrainingData(
        windows,
        frames,
        lambda _, choice: (
            _field(test[int(n)], benchmark) for n in spread(len(test), choice.cases)
        ),
        lambda choice: (
            f"{len(spread(len(test), choice.cases))} of the {len(test)} test sequences. "
            + benchmark.protocol
        ),
        _description(benchmark, benchmark.files),
    )


def _description(facts: datasets.Description, files: dict[str, list[str]]) -> Description:
    same = {n: getattr(facts, n) for n in ("quantity", "units", "value_range", "thresholds")}
    return Description(files, (facts.spacing,) * 2, (facts.step,) * 2, **same)


def _field(values: np.ndarray, facts: datasets.Description) -> Field:
    """A sequence on a local grid, at nominal times."""
    times = np.datetime64("2000", "ns") + duration(facts.step * np.arange(len(values)))
    grid = Grid.local(values.shape[1:], facts.spacing)
    return Field(values, ("time", "y", "x"), times, facts.step, grid)
