"""A folder of radar files as three splits of windows."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import grain
import numpy as np
import xarray as xr
from tqdm.auto import tqdm

from precip_common.datasets import store
from precip_common.datasets.cases import spread, wettest
from precip_common.datasets.series import Series, Window, join
from precip_common.datasets.splits import split_by_date
from precip_common.datasets.synthetic import storm
from precip_common.errors import InputError
from precip_common.fields import Field, to_field
from precip_common.fields.description import Description, span
from precip_common.fields.field import ALL
from precip_common.fields.units import WET
from precip_common.io.pieces import list_pieces, noting
from precip_common.settings import DataSettings, EvaluationSettings

SYNTHETIC_DAYS = 12
UNIFORM_SHARE = 0.05  # of the windows fall anywhere, so that a model also sees dry weather
COARSE = 8  # a window's place is chosen on every eighth pixel
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Archive:
    """Series by split: a `DataSource`, and the windows to train on."""

    splits: dict[str, list[Series]]  # train, validation, test
    synthetic: bool
    unreadable: dict[Path, str]  # with the cause

    @property
    def description(self) -> Description:
        """What a model card says of this archive."""
        train = self.splits["train"]
        return Description(
            {
                name: sorted({f for s in runs for f in s.files})
                for name, runs in self.splits.items()
            },
            span([size for series in train for size in series.grid.spacing]),
            span([series.step for series in train if series.step] or [0.0]),
            self.synthetic,
            tuple(sorted(file.name for file in self.unreadable)),
        )

    def origin(self, choice: EvaluationSettings) -> str:
        """See `DataSource`."""
        if self.synthetic:
            return "synthetic storms, not real radar"
        if choice.split == "all":
            return "all splits, the training data included"
        dates = {str(t) for s in self._series("test") for t in s.times.astype("datetime64[D]")}
        split = "test split" if self.splits["test"] else "validation split (there is no test split)"
        return f"the {split}: {len(dates)} date(s) from {min(dates)} to {max(dates)}"

    def windows(
        self,
        split: str,
        frames: int,
        size: int,
        seed: int = 0,
        *,
        anchor: int | None = None,
        balance: float = 0.0,
    ) -> grain.MapDataset[Window]:
        """Endless random windows, flipped and turned. Window n depends on `seed` and n alone.

        A window's chance grows with the square root of the wet area in its frame `anchor` (the
        middle one by default), and it covers a wet pixel of that frame. For forecasts, anchor on an
        input frame: favouring wet targets would teach a model that rain grows.

        A grid's chance is that of its windows to the power 1 - `balance`, so that a radar with a
        long archive does not crowd out the others.
        """
        at = frames // 2 if anchor is None else anchor
        runs, owners, starts, wet = _windows(self._series(split), frames, at, stride=1)
        grids = np.unique([series.grid.key for series in runs], return_inverse=True)[1][owners]
        favour = np.sqrt(wet) / np.bincount(grids, np.sqrt(wet)).clip(1)[grids] ** balance
        favour /= max(favour.sum(), 1)
        chances = np.cumsum((1 - UNIFORM_SHARE) * favour + UNIFORM_SHARE / len(wet))

        def draw(_: int, rng: np.random.Generator) -> Window:
            index = np.searchsorted(chances, rng.uniform(0, chances[-1]))
            series = runs[owners[index]][starts[index] : starts[index] + frames]
            shape = np.array(series.grid.shape)
            wet_pixels = np.argwhere(_wet_map(series[at : at + 1])) * COARSE
            aimed = len(wet_pixels) and rng.uniform() > UNIFORM_SHARE
            inside = rng.choice(wet_pixels) if aimed else rng.integers(shape)
            row, column = np.clip(inside - rng.integers(size, size=2), 0, (shape - size).clip(0))
            return Window(series, int(row), int(column), size, int(rng.integers(8)))

        return grain.MapDataset.range(1).repeat().random_map(draw, seed=seed)

    def cases(self, frames: int, choice: EvaluationSettings) -> Iterator[Field]:
        """Windows that do not overlap in time: from the wetter half, if not all are chosen."""
        runs, owners, starts, wet = _windows(
            self._series(choice.split), frames, frames // 2, frames
        )
        chosen, count = np.arange(len(wet)), choice.cases
        if 0 < count < len(wet):
            chosen = np.sort(np.argsort(-wet, kind="stable")[: max(count, (wet > 0).sum() // 2)])
        for index in chosen[spread(len(chosen), count)]:
            field = runs[owners[index]][starts[index] : starts[index] + frames].field()
            yield field.part(ALL, *wettest(field, choice.size))

    def _series(self, split: str) -> list[Series]:
        if split == "all":
            return [series for runs in self.splits.values() for series in runs]
        return self.splits[split] or self.splits["validation"]


def open_archive(
    data: DataSettings,
    frames: int,
    *,
    synthetic: Callable[[int], xr.DataArray] | None = None,
    prepare: store.Prepare | None = None,
    variant: str = "",
) -> Archive:
    """Indexes `data.path`, keeping the series that hold `frames` frames without a gap.

    Args:
        data: the folder and its split.
        frames: the length of a window.
        synthetic: makes day n of the synthetic archive; moving storms by default.
        prepare: applied to the frames before they are cached, such as quality control.
        variant: names `prepare` and its settings in the cache.
    """
    unreadable: dict[Path, str] = {}
    if data.path:
        blocks, pieces = [], list(list_pieces(data.path, unreadable, **data.reading))
        for piece in tqdm(pieces, "reading", unit="file", delay=2):
            with noting(unreadable):
                blocks += store.stored_blocks(piece, prepare, (data.reading, variant))
        if not blocks:
            raise InputError(
                f"No file in {data.path} can be read. {next(iter(unreadable.values()))}"
            )
        for file, cause in unreadable.items():
            log.warning("%s is a gap in the archive. %s", file.name, cause)
    elif data.synthetic:
        log.warning("There is no data.path, so this run uses synthetic storms.")
        make = synthetic or (lambda day: storm(day, frames + 8, (data.size + 32,) * 2))
        days = [prepare(make(day)) if prepare else make(day) for day in range(SYNTHETIC_DAYS)]
        blocks = [store.block_of(to_field(day), f"synthetic-{n}") for n, day in enumerate(days)]
    else:
        raise InputError(
            "This config has no data of its own. Give a folder of radar files with "
            "--config.data.path=DIR, or add :tiny to the config's name for synthetic storms."
        )
    return Archive(split_by_date(join(blocks), data, frames), not data.path, unreadable)


def _wet_map(frame: Series) -> np.ndarray:
    return frame.composite(slice(None, None, COARSE), slice(None, None, COARSE))[0] >= WET


def _windows(
    runs: list[Series], frames: int, anchor: int, stride: int
) -> tuple[list[Series], np.ndarray, np.ndarray, np.ndarray]:
    """The runs, and for every window its run, its first frame and its anchor's wet pixels."""
    starts = [np.arange(0, len(series) - frames + 1, stride) for series in runs]
    owners = np.repeat(np.arange(len(runs)), [len(first) for first in starts])
    if not len(owners):
        raise InputError(f"No series in this split has {frames} frames without a gap.")
    wet = [series.wet[first + anchor] for series, first in zip(runs, starts, strict=True)]
    return runs, owners, np.concatenate(starts), np.concatenate(wet)
