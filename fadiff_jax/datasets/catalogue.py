"""SEVIR's CATALOG.csv: which events are usable, where they are, and which split they are in."""

import csv
import logging
from pathlib import Path

import numpy as np
import pandas as pd

from fadiff_jax.datasets.benchmark import SPLITS
from precip_common.errors import InputError

log = logging.getLogger(__name__)

_COLUMNS = ["id", "file_name", "file_index", "img_type", "time_utc", "pct_missing"]
_SENSORS = ("vil", "vis", "ir069", "ir107", "lght")
_CURE = "Use SEVIR's own CATALOG.csv, or save this one as a UTF-8 CSV file with its header first."


def read_events(path: Path) -> pd.DataFrame:
    """The VIL events without missing data, in time order: id, file_name, file_index and time.

    Every row of an id that occurs twice is dropped, as is usual for this fault of the catalogue.
    A catalogue that went through a spreadsheet gives the same events.
    """
    try:
        table = pd.read_csv(
            path,
            sep=None,
            engine="python",
            dtype=str,
            encoding="utf-8-sig",
            encoding_errors="replace",
            keep_default_na=False,
            skip_blank_lines=False,
            index_col=False,
        )
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path} is not a table ({error}). {_CURE}") from error
    table.columns = table.columns.str.strip().str.lower()
    if absent := [name for name in _COLUMNS if list(table.columns).count(name) != 1]:
        raise InputError(f"{path} needs one column each named {', '.join(absent)}. {_CURE}")
    table = table[_COLUMNS].fillna("").apply(lambda column: column.str.strip())
    sensor = table["img_type"].str.lower()
    known = sensor.isin(_SENSORS) | (table["file_name"] == "")
    _require(path, table["img_type"], known, f"one of {', '.join(_SENSORS)}")
    table = table[sensor == "vil"]
    if table.empty:
        raise InputError(f"{path} has no row whose img_type is vil. {_CURE}")
    index, missing = (
        pd.to_numeric(table[name].str.replace(",", "."), errors="coerce")
        for name in ("file_index", "pct_missing")
    )
    _require(path, table["id"], table["id"] != "", "an id")
    _require(path, table["file_name"], table["file_name"].str.endswith(".h5"), "an .h5 file")
    _require(path, table["file_index"], (index >= 0) & (index % 1 == 0), "a whole number")
    _require(path, table["pct_missing"], (missing >= 0) | (table["pct_missing"] == ""), "a number")
    events = table.assign(file_index=index.astype(int), time=_times(path, table))
    events = events[~events["id"].duplicated(keep=False) & (missing == 0)]
    return events[["id", "file_name", "file_index", "time"]].sort_values(["time", "id"])


def _require(path: Path, column: pd.Series, good: pd.Series, what: str) -> None:
    if not good.all():
        row = good.idxmin()
        raise InputError(
            f"{path}, line {row + 2}: {column.name} is {column[row]!r}, not {what}. {_CURE}"
        )


def _times(path: Path, table: pd.DataFrame) -> pd.Series:
    """UTC times. Whether 5/12/19 is in May or December follows from the other rows, or else from
    the period in the names of the files, such as SEVIR_VIL_STORMEVENTS_2019_0101_0630.h5."""
    text = table["time_utc"]
    times = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
    local = text[times.isna()]
    if local.empty:
        return times.dt.tz_localize(None)
    parts = local.str.extract(r"^(\d\d?)[/.-](\d\d?)[/.-]\d").astype(float)
    period = table["file_name"][local.index].str.extract(r"(\d{4})_(\d{4})_(\d{4})\.h5$")
    readings = []
    for day_first, month in ((False, parts[0]), (True, parts[1])):
        read = pd.to_datetime(local, format="mixed", dayfirst=day_first, utc=True, errors="coerce")
        _require(path, local, read.dt.year.between(2000, 2099), "a time like 2019-05-12 18:30:00")
        inside = read.dt.strftime("%Y%m%d").between(period[0] + period[1], period[0] + period[2])
        readings.append((((month > 12).sum(), (~inside).sum()), read))
    (faults, best), (other_faults, other) = sorted(readings, key=lambda reading: reading[0])
    unclear = "a clear date: day and month could be either way round"
    _require(path, local, (best == other) | (faults < other_faults and not faults[0]), unclear)
    return pd.concat([times.dropna(), best]).dt.tz_localize(None)


def assign_splits(times: pd.Series, train_end: str, validation_end: str) -> tuple[pd.Series, str]:
    """Each event's split, and the rule in words. A split holds the times up to its end.

    If that leaves a split empty, the last two tenths of the days are validation and test.
    """
    ends = pd.to_datetime([train_end, validation_end], format="ISO8601", errors="coerce")
    if not ends[0] < ends[1]:
        raise InputError(
            f"train_end {train_end!r} and validation_end {validation_end!r} must be dates like "
            "2019-01-01, in that order."
        )
    number = sum(times > end for end in ends)
    rule = f"Training to {train_end}, validation to {validation_end}, test after."
    if len(np.unique(number)) < len(SPLITS):
        days = np.unique(times.dt.date)
        if len(days) < len(SPLITS):
            raise InputError(
                f"The SEVIR files hold usable events on {len(days)} day(s); training, validation "
                "and test need one each. Add files, or try the config's :tiny variant."
            )
        held = max(len(days) // 10, 1)
        firsts = days[-2 * held], days[-held]
        number = sum(times.dt.date >= first for first in firsts)
        rule = (
            f"NOT the standard split, which these files do not cover: validation from {firsts[0]}, "
            f"test from {firsts[1]}. Scores are not comparable with published ones."
        )
        log.warning(rule)
    return pd.Series(np.take(SPLITS, number), times.index), rule
