"""What a forecaster takes from an ensemble. Members lie along the first axis; NaN is unknown."""

from collections.abc import Sequence

import numpy as np


def mean(members: np.ndarray) -> np.ndarray:
    """The mean of the members that know a pixel; NaN where none does."""
    total = np.zeros(members.shape[1:], np.float64)
    for member in members:
        total += np.where(np.isnan(member), 0, member)
    return _share(total, members)


def matched_mean(members: np.ndarray) -> np.ndarray:
    """The probability-matched mean: (member, ..., y, x) -> (..., y, x), one frame at a time.

    It has the pattern of the ensemble mean and the members' distribution of values, so it keeps
    the peaks that averaging flattens. A member that does not know a pixel takes the others' mean
    there, which keeps pixels dry that no member wets.
    """
    matched = np.full(members.shape[1:], np.nan, np.float32)
    for index in np.ndindex(members.shape[1:-2]):
        frame = np.asarray(members[:, *index])
        average = mean(frame)
        # Where every member has the lowest value, so has the result. That spares most sorting.
        wet = np.fmax.reduce(frame) > np.fmin.reduce(frame, axis=None)
        matched[index], pattern, values = average, average[wet], frame[:, wet]
        matched[index][wet] = match(pattern, np.where(np.isnan(values), pattern, values))
    return matched


def match(pattern: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Gives the k-th smallest of `pattern` (n,) the k-th of n quantiles of `members` (m, n)."""
    count = len(members)
    matched = np.empty(pattern.shape, members.dtype)
    matched[np.argsort(pattern)] = np.sort(members, axis=None)[count // 2 :: count]
    return matched


def exceedance(members: np.ndarray, thresholds: Sequence[float]) -> np.ndarray:
    """The share of members at or above each threshold: (member, ...) -> (threshold, ...)."""
    counts = np.zeros((len(thresholds), *members.shape[1:]), np.float32)
    for member in members:
        for count, threshold in zip(counts, thresholds, strict=True):
            count += member >= float(threshold)
    return _share(counts, members)


def accumulation(rates: np.ndarray, step: float) -> np.ndarray:
    """The running total in mm of rates (..., time, y, x) in mm/h that each last `step` seconds.

    The result has the shape of `rates`; its last time is the total. A pixel is unknown from its
    first unknown rate on.
    """
    return np.cumsum(rates, axis=-3, dtype=np.float32) * np.float32(step / 3600)


def _share(total: np.ndarray, members: np.ndarray) -> np.ndarray:
    known = np.zeros(members.shape[1:], np.float32)
    for member in members:
        known += ~np.isnan(member)
    with np.errstate(invalid="ignore"):
        return (total / known).astype(np.float32, copy=False)
