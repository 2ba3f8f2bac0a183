"""Test cases, and what any source of them offers."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from precip_common.fields import Field, Grid
from precip_common.fields.field import ALL
from precip_common.fields.units import WET
from precip_common.settings import EvaluationSettings


@dataclass(frozen=True)
class Case:
    """What a model is given, and what it should give."""

    given: Field
    truth: np.ndarray  # (time, y, x), north-up; NaN is not scored
    times: np.ndarray  # of the truth
    grid: Grid  # likewise
    terrain: np.ndarray | None = None  # elevation on that grid

    @classmethod
    def after(cls, given: Field, later: Field) -> Case:
        """A forecast of the `later` frames, scored where the latest given frame saw anything."""
        unseen = np.isnan(given.part(slice(-1, None)).column)
        return cls(given, np.where(unseen, np.nan, later.column), later.times, later.grid)


class DataSource(Protocol):
    """An archive, a public data set or some files."""

    def cases(self, frames: int, choice: EvaluationSettings) -> Iterator[Field]:
        """The chosen windows, each of `frames` frames without a gap."""

    def origin(self, choice: EvaluationSettings) -> str:
        """What they are drawn from, in words."""


def spread(total: int, count: int) -> np.ndarray:
    """`count` indices from 0 to `total` - 1, evenly apart; all of them for a count of 0."""
    return np.linspace(0, total - 1, min(count or total, total)).round().astype(int)


def wettest(field: Field, size: int, wet: float = WET) -> tuple[slice, slice]:
    """The rows and columns, at most `size` of each, with the most values of `wet` or more."""
    counts = (field.values >= wet).reshape(-1, *field.grid.shape).sum(0)
    spans = [ALL, ALL]
    for axis, profile in enumerate([counts.sum(1), counts.sum(0)]):
        if 0 < size < len(profile):
            start = int(np.convolve(profile, np.ones(size), "valid").argmax())
            spans[axis] = slice(start, start + size)
    return spans[0], spans[1]
