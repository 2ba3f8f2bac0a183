"""What a forecaster takes from an ensemble. Members lie along the first axis; NaN is unknown."""

from collections.abc import Iterable, Sequence
from types import EllipsisType

import numpy as np

from precip_common.fields.units import FLOAT16

Index = int | slice | EllipsisType | tuple[int | slice, ...]
_ASCENDING = np.argsort(FLOAT16)


class Tally:
    """The mean and the exceedance of members (..., y, x) that pass one by one.

    A member's NaN is left out. A pixel that no member knows is NaN. Each value costs five bytes,
    and one more for each threshold. `at` indexes a member, so that a large result can be taken in
    parts.
    """

    def __init__(
        self, members: Iterable[np.ndarray] = (), thresholds: Sequence[float] = ()
    ) -> None:
        self.thresholds, self.count = tuple(map(float, thresholds)), 0
        for member in members:
            self.add(member)

    def add(self, member: np.ndarray) -> None:
        """Counts one more member, and keeps no reference to it."""
        if not self.count:
            self._total = np.zeros(member.shape, np.float32)
            self._counts = np.zeros((1 + len(self.thresholds), *member.shape), np.uint8)
        self.count += 1
        self._counts = self._counts.astype(np.min_scalar_type(self.count), copy=False)
        for index in np.ndindex(member.shape[:-2]):  # frame by frame, which stays in the cache
            frame = member[index]
            for counts, threshold in zip(self._counts, (-np.inf, *self.thresholds), strict=True):
                counts[index] += (frame >= threshold).view(np.uint8)
            np.add(self._total[index], frame, out=self._total[index], where=frame == frame)

    def mean(self, at: Index = ...) -> np.ndarray:
        """(..., y, x)."""
        with np.errstate(invalid="ignore"):
            return np.divide(self._total[at], self._counts[0][at], dtype=np.float32)

    def share(self, threshold: float, at: Index = ...) -> np.ndarray:
        """(..., y, x): `exceedance` for one of the thresholds."""
        counts = self._counts[1 + self.thresholds.index(threshold)]
        with np.errstate(invalid="ignore"):
            return np.divide(counts[at], self._counts[0][at], dtype=np.float32)

    def exceedance(self, at: Index = ...) -> np.ndarray:
        """(threshold, ..., y, x): the share of members at or above each threshold."""
        with np.errstate(invalid="ignore"):
            counts = self._counts[:, *(at if isinstance(at, tuple) else [at])]
            return np.divide(counts[1:], counts[0], dtype=np.float32)


class Statistics(Tally):
    """A `Tally` that also counts each frame's values, for the matched mean."""

    def add(self, member: np.ndarray) -> None:
        if not self.count:
            self._histograms = np.zeros((*member.shape[:-2], len(FLOAT16)), np.int64)
        super().add(member)
        for index in np.ndindex(member.shape[:-2]):
            frame = member[index]
            known = ~np.isnan(frame)
            codes = frame[known & (frame != 0)].astype(np.float16).view(np.uint16)
            self._histograms[index] += np.bincount(codes, minlength=len(FLOAT16))
            self._histograms[index][0] += np.count_nonzero(known) - len(codes)

    def matched_mean(self, at: Index = ...) -> np.ndarray:
        """(..., y, x): the mean's pattern with the members' distribution of values, per frame.

        It keeps the peaks that averaging flattens. The values have the 11 bits of a float16.
        """
        matched, histograms, known = self.mean(at), self._histograms[at], self._counts[0][at]
        for index in np.ndindex(matched.shape[:-2]):
            frame, below = matched[index], histograms[index][_ASCENDING].cumsum()
            # Where every member has the lowest value, so has the result. That spares most sorting.
            wet = frame > FLOAT16[_ASCENDING[np.argmax(below > 0)]]
            ranks = np.argsort(frame[wet])[::-1]
            per_pixel = below[-1] / (np.count_nonzero(known[index]) or 1)
            places = np.floor(below[-1] - per_pixel * (np.arange(len(ranks)) + 0.5))
            values = np.empty(len(ranks), np.float32)
            values[ranks] = FLOAT16[_ASCENDING[np.searchsorted(below, places, "right")]]
            frame[wet] = values
        return matched


def mean(members: np.ndarray) -> np.ndarray:
    """(member, ..., y, x) -> (..., y, x): the mean of the members that know a pixel."""
    return Tally(members).mean()


def matched_mean(members: np.ndarray) -> np.ndarray:
    """(member, ..., y, x) -> (..., y, x): the probability-matched mean of each frame, exactly.

    A member that does not know a pixel takes the others' mean there.
    """
    matched = mean(members)
    for index in np.ndindex(members.shape[1:-2]):
        frame = np.asarray(members[:, *index])
        wet = np.fmax.reduce(frame) > np.fmin.reduce(frame, axis=None)
        pattern, values = matched[index][wet], frame[:, wet]
        matched[index][wet] = match(pattern, np.where(np.isnan(values), pattern, values))
    return matched


def exceedance(members: np.ndarray, thresholds: Sequence[float]) -> np.ndarray:
    """(member, ..., y, x) -> (threshold, ..., y, x): the share at or above each threshold."""
    return Tally(members, thresholds).exceedance()


def percentiles(members: np.ndarray, percents: Sequence[float]) -> np.ndarray:
    """(member, ..., y, x) -> (percentile, ..., y, x), of the members that know a pixel.

    It equals `np.nanpercentile`, which loops over the pixels in Python.
    """
    ranked = np.sort(np.asarray(members, np.float32), axis=0)  # NaN goes last
    last = np.maximum(np.count_nonzero(~np.isnan(ranked), axis=0) - 1, 0)
    places = np.multiply.outer(np.asarray(percents, np.float32) / 100, last.astype(np.float32))
    low, high = (np.take_along_axis(ranked, f(places).astype(int), 0) for f in (np.floor, np.ceil))
    return low + (high - low) * (places % 1)


def match(pattern: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Gives the k-th smallest of `pattern` (n,) the k-th of n quantiles of `members` (m, n)."""
    count = len(members)
    matched = np.empty(pattern.shape, members.dtype)
    matched[np.argsort(pattern)] = np.sort(members, axis=None)[count // 2 :: count]
    return matched


def accumulation(rates: np.ndarray, step: float) -> np.ndarray:
    """The running total in mm of rates (..., time, y, x) in mm/h that each last `step` seconds.

    The result has the shape of `rates`; its last time is the total. A pixel is unknown from its
    first unknown rate on.
    """
    return np.cumsum(rates, axis=-3, dtype=np.float32) * np.float32(step / 3600)
