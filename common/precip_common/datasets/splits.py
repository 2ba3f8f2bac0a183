"""Training, validation and test splits by date. Files of one date share their weather."""

import itertools
import logging

import numpy as np

from precip_common.datasets.series import Series
from precip_common.errors import InputError
from precip_common.settings import DataSettings

SPLITS = ("train", "validation", "test")


def split_by_date(runs: list[Series], data: DataSettings, frames: int) -> dict[str, list[Series]]:
    """The named dates or else the latest wet ones test, those before validate, the rest train.

    A series is cut where its split changes, so no window lies in two. Two dates give no test split.
    A single date is cut in time, with a warning.
    """
    usable = [series for series in runs if len(series) >= frames]
    if not usable:
        raise InputError(
            f"Training needs {frames} frames in a row, and the longest run without a gap has "
            f"{max(map(len, runs), default=0)}. Add files, or choose shorter windows."
        )
    owner = _assign(usable, data, frames)
    splits: dict[str, list[Series]] = {name: [] for name in SPLITS}
    for series in usable:
        start = 0
        for name, group in itertools.groupby(_dates(series), lambda d: owner.get(d, "train")):
            stop = start + len(list(group))
            if stop - start >= frames:
                splits[name].append(series[start:stop])
            start = stop
    if splits["train"] and splits["validation"]:
        return splits
    if data.validation_dates or data.test_dates:
        raise InputError("The named dates leave no window for training or none for validation.")
    return _split_in_time(usable, frames)


def _dates(series: Series) -> list[str]:
    return np.datetime_as_string(series.times, "D").tolist()


def _assign(runs: list[Series], data: DataSettings, frames: int) -> dict[str, str]:
    """The split of every date that does not train."""
    present, wet = set(), set()
    for series in runs:
        dates = np.array(_dates(series))
        for date in np.unique(dates).tolist():
            present.add(date)
            if (dates == date).sum() >= frames and series.wet[dates == date].any():
                wet.add(date)
    named = {"test": data.test_dates, "validation": data.validation_dates}
    owner = {date: name for name, dates in named.items() for date in dates}
    if absent := sorted(set(owner) - present):
        raise InputError(f"The archive has no window on {', '.join(absent)} (write YYYY-MM-DD).")
    if both := set(data.test_dates) & set(data.validation_dates):
        raise InputError(f"{min(both)} is named for both validation and test; choose one.")
    free = sorted(wet - set(owner))
    for name, share in (("test", data.test_share), ("validation", data.validation_share)):
        spare = len(free) - (2 if name == "test" and not data.validation_dates else 1)
        if named[name] or spare < 1 or (name == "test" and not share):
            continue
        for _ in range(min(max(round(share * len(wet)), 1), spare)):
            owner[free.pop()] = name
    return owner


def _split_in_time(runs: list[Series], frames: int) -> dict[str, list[Series]]:
    cut = max(series.times[-frames] for series in runs)
    pieces = [(series, int(np.searchsorted(series.times, cut))) for series in runs]
    train = [series[:at] for series, at in pieces if at >= frames]
    if not train:
        raise InputError(
            f"Training needs two wet dates with {frames} frames in a row each, or {2 * frames} "
            "frames in a row on one date. Add files."
        )
    logging.getLogger(__name__).warning(
        "With fewer than two wet dates, validation takes the last frames. Its scores will flatter."
    )
    validation = [series[at:] for series, at in pieces if len(series) - at >= frames]
    return {"train": train, "validation": validation, "test": []}
