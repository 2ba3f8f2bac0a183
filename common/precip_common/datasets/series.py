"""Runs of frames on one grid without a gap, and the windows cut from them."""

import dataclasses
import itertools
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from precip_common.datasets.store import Block
from precip_common.errors import InputError
from precip_common.fields import Field, Grid
from precip_common.fields.field import ALL
from precip_common.numerics.tiling import pad_to

JITTER = 0.25  # of a step: a frame this far off its slot still continues a series


@dataclass(frozen=True)
class Series:
    """Frames on one grid, a regular step apart, that are read when they are used."""

    frames: tuple[tuple[Block, int], ...]
    times: np.ndarray
    wet: np.ndarray  # wet pixels per frame
    step: float | None  # seconds; None for a lone frame

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, span: slice) -> Series:
        return dataclasses.replace(
            self, frames=self.frames[span], times=self.times[span], wet=self.wet[span]
        )

    @property
    def grid(self) -> Grid:
        return self.frames[0][0].grid

    @property
    def levels(self) -> tuple[float, ...] | None:
        return self.frames[0][0].levels

    @property
    def files(self) -> list[str]:
        return sorted({file for block, _ in self.frames for file in block.files})

    def read(self, rows: slice = ALL, columns: slice = ALL) -> np.ndarray:
        """mm/h as float32 [time, [z,] y, x], with row 0 north and NaN where not observed."""
        parts = []
        for _, group in itertools.groupby(self.frames, lambda frame: id(frame[0])):
            blocks, indices = zip(*group, strict=True)
            parts.append(blocks[0].values[..., rows, columns][list(indices)])
        return np.concatenate(parts, dtype="float32")

    def composite(self, rows: slice = ALL, columns: slice = ALL) -> np.ndarray:
        """`read` as [time, y, x]: a volume gives its maximum over the known levels."""
        rain = self.read(rows, columns)
        return np.fmax.reduce(rain, axis=1) if self.levels else rain

    def field(self) -> Field:
        """All frames, at their nominal times."""
        times = self.times[0] + np.arange(len(self)) * np.timedelta64(round(self.step or 0), "s")
        levels = np.array(self.levels) if self.levels else None
        dims = ("time", "z", "y", "x") if self.levels else ("time", "y", "x")
        return Field(self.read(), dims, times, self.step, self.grid, levels)


@dataclass(frozen=True)
class Window:
    """A square window on some frames, and one of the square's eight symmetries."""

    series: Series
    row: int
    column: int
    size: int
    symmetry: int = 0  # bits: flip the rows, flip the columns, then swap the two

    @property
    def spacing(self) -> tuple[float, float]:
        """Metres between the window's rows, and between its columns."""
        dy, dx = self.series.grid.spacing
        return (dx, dy) if self.symmetry & 4 else (dy, dx)

    def read(self) -> np.ndarray:
        """mm/h [time, [z,] size, size]; NaN where not observed or beyond the grid."""
        return self._orient(self.series.read(*self._window(1)), 1)

    def composite(self) -> np.ndarray:
        """The same of `Series.composite`."""
        return self._orient(self.series.composite(*self._window(1)), 1)

    def cut(self, array: np.ndarray, scale: int = 1) -> np.ndarray:
        """The same window of a north-up array [..., y, x] on a grid `scale` times as fine."""
        rows, columns = self._window(scale)
        return self._orient(array[..., rows, columns].astype("float32"), scale)

    def _window(self, scale: int) -> tuple[slice, ...]:
        return tuple(slice(n * scale, (n + self.size) * scale) for n in (self.row, self.column))

    def _orient(self, window: np.ndarray, scale: int) -> np.ndarray:
        window = pad_to(window, (self.size * scale,) * 2)
        flipped = tuple(axis for bit, axis in ((1, -2), (2, -1)) if self.symmetry & bit)
        window = np.flip(window, flipped)
        return np.ascontiguousarray(window.swapaxes(-1, -2) if self.symmetry & 4 else window)


def join(blocks: list[Block]) -> list[Series]:
    """Sorts frames by grid and time, and cuts at every gap. An all-missing frame is a gap."""
    by_grid: dict[object, list[tuple[Block, int]]] = defaultdict(list)
    for block in blocks:
        by_grid[block.grid.key, block.levels] += [(block, i) for i in range(len(block.times))]
    return [series for frames in by_grid.values() for series in _runs(_in_order(frames))]


def _in_order(frames: list[tuple[Block, int]]) -> list[tuple[Block, int]]:
    unique: dict[np.datetime64, tuple[Block, int]] = {}
    for block, index in frames:
        first, at = unique.setdefault(block.times[index], (block, index))
        if first is not block and not np.array_equal(
            first.values[at], block.values[index], equal_nan=True
        ):
            raise InputError(
                f"{first.files[0]} and {block.files[0]} hold different rain for "
                f"{block.times[index].astype('datetime64[s]')}. Remove one of them."
            )
    return [unique[time] for time in sorted(unique)]


def _runs(frames: list[tuple[Block, int]]) -> list[Series]:
    times = np.array([block.times[index] for block, index in frames])
    wet = np.array([block.wet[index] for block, index in frames])
    gaps = np.diff(times) / np.timedelta64(1, "s")
    runs, start = [], 0
    while start < len(frames):
        if wet[start] < 0:
            start += 1
            continue
        # The step is judged nearby, since one grid's archive may change its schedule.
        step = _step(gaps[start : start + 16])
        stop = start + 1
        while stop < len(frames) and wet[stop] >= 0 and abs(gaps[stop - 1] - step) <= JITTER * step:
            stop += 1
        span = slice(start, stop)
        known = step if stop - start > 1 else None
        runs.append(Series(tuple(frames[span]), times[span], wet[span], known))
        start = stop
    return runs


def _step(gaps: np.ndarray) -> float:
    """The mean of the intervals that are not gaps, to the nearest 10 s if over a minute."""
    if not len(gaps):
        return 0.0
    usual = gaps[gaps < 1.75 * np.quantile(gaps, 0.25, method="lower")].mean()
    return float(np.round(usual, -1 if usual > 55 else 0))
