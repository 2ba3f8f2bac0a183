"""One file's frames, and which of a feed's files belong together."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from precip_common.errors import InputError
from precip_common.fields.grid import Grid
from precip_common.fields.header import Header
from precip_common.fields.times import iso
from precip_common.io.lazy import Keys
from precip_common.io.readers.base import naming, noting

_RECENT = 7  # files that say which product a feed is of; an odd number, so that a change never ties


@dataclass(frozen=True, eq=False)
class Part:
    """One file's frames. The file is open only during a read, so a feed may replace it."""

    path: Path
    header: Header
    version: tuple[int, int] | None

    @property
    def latest(self) -> np.datetime64:
        return self.header.times.max()

    @contextlib.contextmanager
    def reading(self) -> Iterator[Header]:
        """The header, to read values by. Any failure names the file."""
        with naming(self.path):
            if self.version != version_of(self.path):
                raise InputError("It has changed since it was opened. Open it again.")
            yield self.header


def version_of(path: Path) -> tuple[int, int] | None:
    """What changes when a file is rewritten. A Zarr store may grow while it is read."""
    if path.is_dir():
        return None
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def describe_grid(grid: Grid) -> str:
    """A grid's size and spacing, in words."""
    return "{} x {} cells of {:.0f} x {:.0f} m".format(*grid.shape, *grid.spacing)


def products(parts: Sequence[Part], skipped: dict[Path, str]) -> list[list[Part]]:
    """The parts in groups that can be stacked. A forecast never joins observations."""
    groups: list[list[Part]] = []
    runs = {part.header.reference_time for part in parts}
    for part in parts:
        with noting(skipped), naming(part.path):
            alike = (group for group in groups if not _difference(group[0], part, len(runs) == 1))
            if (group := next(alike, None)) is None:
                groups.append(group := [])
            group.append(part)
    return groups


def main_product(parts: Sequence[Part], skipped: dict[Path, str]) -> list[Part]:
    """The product that most of the latest files are of. Observations outrank forecasts.

    The other files go into `skipped`. Two products that run side by side are refused.
    """
    groups = products(parts, skipped)
    if len(groups) < 2:
        return groups[0] if groups else []
    candidates = [group for group in groups if _is_observed(group[0].header)] or groups
    since = np.unique([part.latest for group in candidates for part in group])[-_RECENT:][0]
    recent = [[part for part in group if part.latest >= since] for group in candidates]
    sizes = [(len(group), sum(len(part.header.times) for part in group)) for group in recent]
    best, *others = sorted(range(len(candidates)), key=sizes.__getitem__, reverse=True)
    main = candidates[best]
    for other in others[:1]:
        ends = [[part.latest for part in recent[index]] for index in (best, other)]
        close = sizes[best][0] < 2 * sizes[other][0] and sizes[other][0] > 1
        if sizes[best] == sizes[other] or (close and max(map(min, ends)) <= min(map(max, ends))):
            raise InputError(
                f"{main[0].path} and {candidates[other][0].path} differ in their "
                f"{_difference(main[0], candidates[other][0])}. Open one product at a time."
            )
    for group in groups:
        for part in () if group is main else group:
            cause = _difference(main[0], group[0])
            skipped[part.path] = f"{part.path}: It differs from the other files in its {cause}."
    return main


def without_broken_end(parts: Sequence[Part], skipped: dict[Path, str]) -> list[Part]:
    """Leaves out the latest files for as long as their values cannot be read.

    A feed's latest file is often half written, which its header may not show. A forecast should
    then start from the one before. The frame that passes stays in memory for that forecast.
    """
    left = sorted(parts, key=lambda part: part.latest)
    while left:
        with noting(skipped), left[-1].reading() as header:
            if len(header.times) == 1 and header.members is None:
                header.variable.load()
            else:
                keys: Keys = {"member": slice(-1, None), "time": np.array([header.times.argmax()])}
                header.axes.read(header.variable, keys)
            break
        left.pop()
    kept = set(left)
    return [part for part in parts if part in kept]


def _is_observed(header: Header) -> bool:
    return not header.is_forecast and header.sizes.get("member", 1) == 1


def _difference(first: Part, other: Part, one_run: bool = False) -> str:
    """What keeps two parts from being stacked. `one_run` lets an analysis join its forecast."""
    one, two = first.header, other.header
    if one.is_forecast != two.is_forecast and not one_run:
        start = (one if one.is_forecast else two).reference_time
        return f"kind (observations, and a forecast from {iso(np.datetime64(start))})"
    if not one.grid.matches(two.grid):
        return f"grid, or its place ({describe_grid(one.grid)}; {describe_grid(two.grid)})"
    if one.unit and two.unit and one.unit.is_dbz != two.unit.is_dbz:
        return "quantity (reflectivity and rain)"
    if one.is_running or two.is_running:
        bounded = (h.unit and h.unit.is_accumulation and h.periods is not None for h in (one, two))
        if one.is_running != two.is_running and not all(bounded):
            return "quantity (running totals, and rain in each step)"
    elif one.periods is not None and two.periods is not None:
        minutes = one.periods[0] / 60, two.periods[0] / 60
        if not 0.5 < minutes[0] / minutes[1] < 2:
            return "periods ({:g} and {:g} minutes)".format(*minutes)
    if not np.array_equal(np.asarray(one.levels), np.asarray(two.levels)):
        return "levels"
    return "" if np.array_equal(np.asarray(one.members), np.asarray(two.members)) else "members"
