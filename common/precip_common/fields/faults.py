"""The faults of a radar feed: frames that are missing, repeat, or have dropped to zeros."""

import itertools
import logging

import numpy as np

from precip_common.errors import InputError
from precip_common.fields.outages import find_outages
from precip_common.fields.times import iso, seconds

logger = logging.getLogger(__name__)

FLAGS = ("missing_times", "stale", "suspect")  # the attributes of an output that name those faults


def observed(frames: np.ndarray) -> np.ndarray:
    """Whether each of `frames` [time, ...] has a pixel that is not NaN."""
    return ~np.isnan(_peaks(frames))


def require_start(frames: np.ndarray, times: np.ndarray, least: int) -> None:
    """Refuses frames that cannot start a forecast."""
    usable = observed(frames)
    if not usable[-1]:
        raise InputError(
            f"The latest frame, {iso(times[-1])}, has no observed pixel (all NaN). "
            "Wait for the next one, or start from an earlier time."
        )
    if usable.sum() < least:
        missing = "" if usable.all() else f" (missing: {', '.join(map(iso, times[~usable]))})"
        raise InputError(
            f"A forecast needs at least {least} recent frames, but got {usable.sum()}{missing}. "
            f"Give more frames up to {iso(times[-1])}."
        )


def mask_outages(
    frames: np.ndarray, times: np.ndarray, spacing: tuple[float, float], wet: float
) -> dict[str, str]:
    """Makes suspect zeros NaN, in place, and warns. Refuses if that is all of the latest frame."""
    column = np.fmax.reduce(frames, axis=1) if frames.ndim == 4 else frames
    masks = find_outages(column, spacing, float(seconds(np.diff(times)).max(initial=0)), wet)
    if not masks:
        return {}
    if (latest := len(times) - 1) in masks and masks[latest].all():
        raise InputError(
            f"The latest frame, {iso(times[-1])}, is all zeros just after wide rain, so it "
            "is an outage. Wait for the next one, or start from an earlier time."
        )
    for index, mask in masks.items():
        frames[index][..., mask] = np.nan
    note = ", ".join(f"{mask.mean():.0%} of {iso(times[n])}" for n, mask in masks.items())
    logger.warning("Rain drops to zeros in %s; treating that as not observed.", note)
    return {"suspect": f"zeros taken for an outage: {note}"}


def flag_faults(
    frames: np.ndarray, times: np.ndarray, expected: np.ndarray, wet: float
) -> dict[str, str]:
    """Warns of `expected` times that have no observed frame, and of repeats that exceed `wet`."""
    peaks, flags = _peaks(frames), {}
    usable = np.flatnonzero(~np.isnan(peaks))
    if missing := ", ".join(map(iso, np.setdiff1d(expected, times[usable]))):
        flags["missing_times"] = missing
        logger.warning("Frames are missing at %s; using the others.", missing)
    repeated = [
        iso(times[later])
        for earlier, later in itertools.pairwise(usable)
        if peaks[earlier] == peaks[later] > wet
        and np.array_equal(frames[earlier], frames[later], equal_nan=True)
    ]
    if repeated:
        flags["stale"] = f"identical to the frame before: {', '.join(repeated)}"
        logger.warning("The feed looks stale (frozen); %s.", flags["stale"])
    return flags


def _peaks(frames: np.ndarray) -> np.ndarray:
    return np.fmax.reduce(frames.reshape(len(frames), -1), axis=1)
