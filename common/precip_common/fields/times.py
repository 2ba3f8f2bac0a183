"""Time axes: UTC, the regular step behind jittered and gapped stamps, and duplicates."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import xarray as xr

from precip_common.errors import InputError

HOUR = 3600.0  # seconds
SLACK = np.timedelta64(30, "s")  # between two stamps for the same frame
_SECOND = np.timedelta64(1_000_000_000, "ns")
_SAME = 20.0  # seconds; stamps this close are one time
_NEAR = 25.0  # seconds from a whole minute, for stamps with no regular step to go by
_MAX_COPIES = 100
_JITTER = 30.0  # seconds that a stamp may lie from its nominal time, at most a tenth of a step
_SPREAD = 0.25  # of a step; scans that alternate between 4 and 6 minutes stay within it


def to_utc(time: xr.Variable) -> np.ndarray:
    """Zoned, textual, cftime or undecoded CF times as a 1-D datetime64[ns] array in UTC."""
    try:
        if time.dtype.kind in "iuf":
            time = _decoded(time.to_base_variable())
        if isinstance(time.dtype, pd.DatetimeTZDtype) and time.ndim:
            time = xr.Variable(time.dims, time.to_index().tz_convert(None))
        values = np.atleast_1d(time.values)
        if values.dtype.kind in "OSU":
            text = values.astype(str)
            calendar = getattr(values.flat[0], "calendar", "")
            if calendar and pd.to_datetime(text, format="ISO8601", errors="coerce").isna().any():
                raise ValueError(f"their {calendar} calendar has days that ours cannot hold")
            values = pd.to_datetime(text, utc=True, format="ISO8601").tz_localize(None).to_numpy()
        if values.dtype.kind != "M":
            raise ValueError(f"they are {values.dtype} in {time.attrs.get('units', 'no units')!r}")
        values = pd.DatetimeIndex(values).as_unit("ns").to_numpy()
    except (ValueError, OverflowError) as error:
        raise InputError(
            f"The times are not dates ({str(error).splitlines()[0]}). "
            "Give datetime64 values, or CF units such as 'minutes since 2024-06-01'."
        ) from error
    if np.isnat(values).any():
        raise InputError("A frame has no valid time (NaT). Drop it or give it one.")
    return values


def _decoded(time: xr.Variable) -> xr.Variable:
    """CF's numbers as dates. In float32, seconds since 1970 would give a wrong time step."""
    decode = xr.coders.CFDatetimeCoder().decode
    if time.attrs.get("calendar") == "julian":  # as IMERG calls ours; they agree from 1901 to 2099
        time = xr.Variable(time.dims, time.values, time.attrs | {"calendar": "standard"})
    dates = decode(time)
    if time.dtype == np.float32 and dates.dtype.kind == "M":
        grain = np.max(decode(time.copy(data=np.nextafter(time.values, np.inf))) - dates).values
        stamps = np.unique(dates.values)
        allowed = np.diff(stamps).min() / 10 if len(stamps) > 1 else SLACK
        if grain > allowed and (stamps != stamps.astype("datetime64[m]")).any():
            raise ValueError(f"float32 has rounded them to {seconds(grain):.0f} s; use float64")
    return dates


def iso(time: np.datetime64) -> str:
    """A time to the second, as ISO 8601 writes it."""
    return str(np.datetime_as_string(time, unit="s"))


def seconds(span: np.ndarray | np.timedelta64) -> np.ndarray:
    """timedelta64 as seconds."""
    return np.asarray(span / _SECOND)


def duration(count: float | np.ndarray) -> np.ndarray:
    """Seconds as timedelta64[ns]."""
    return np.round(np.asarray(count) * 1e3).astype("timedelta64[ms]").astype("timedelta64[ns]")


def snap(times: np.ndarray) -> tuple[np.ndarray, float | None, bool]:
    """Moves stamps, in any order, to their nominal times.

    Returns those times, the step in seconds (None for one time) and whether they all lie on one
    regular axis, which may have gaps. Irregular times are only rounded to a nearby whole minute,
    and their step is the median.
    """
    stamps, position = np.unique(seconds(times - np.datetime64(0, "ns")), return_inverse=True)
    distinct = np.diff(stamps, prepend=-np.inf) > _SAME
    stamps, position = stamps[distinct], (np.cumsum(distinct) - 1)[position]
    fit = _fit(stamps) if len(stamps) > 1 else None
    if fit:
        nominal, step = fit
    else:
        minutes = np.round(stamps / 60) * 60
        nominal = np.where(np.abs(minutes - stamps) <= _NEAR, minutes, np.round(stamps))
    snapped = (np.datetime64(0, "ns") + duration(nominal))[position]
    if len(stamps) < 2:
        return snapped, None, True
    return snapped, step if fit else float(np.median(np.diff(nominal))), fit is not None


def _fit(stamps: np.ndarray) -> tuple[np.ndarray, float] | None:
    """The roundest regular axis that explains ascending stamps, and its step."""
    gaps = np.diff(stamps)
    guess = gaps[gaps < 1.6 * gaps.min()].mean()
    measured = gaps.sum() / np.round(gaps / guess).sum()

    def offsets(step: float) -> np.ndarray:
        return stamps - step * np.cumsum(np.round(np.diff(stamps, prepend=stamps[0]) / step))

    # With enough gaps some step fits any stamps, so a sparse series must fit its own step tightly.
    dense = len(stamps) > 0.75 * gaps.sum() / guess
    allowed = min(_JITTER, guess / 10)
    scatter = np.ptp(offsets(measured))
    if scatter < 1e-3 and measured % 10 == 0:
        steps = [measured]
    else:
        steps = [max(round(guess / unit), 1) * unit for unit in (60, 30, 10)]
        steps.append(round(measured if dense else guess))
    for step in steps:
        offset = offsets(step)
        spread = np.ptp(offset)
        limit = _SPREAD * step if dense else 1.5 * allowed
        if spread > limit or (step != steps[-1] and spread > max(allowed, 1.25 * scatter)):
            continue
        middle = (offset.max() + offset.min()) / 2
        origin = round(middle)
        for unit, reach in ((60, spread / 2 + 5), (step, spread / 2 + allowed)):
            if abs(round(middle / unit) * unit - middle) <= reach:
                origin = round(middle / unit) * unit
        nominal = np.round(stamps - offset + origin)
        if np.diff(nominal).min() > 0:
            return nominal, float(step)
    return None


def repeats(times: np.ndarray) -> tuple[np.ndarray, dict[int, list[int]]]:
    """The indices that sort `times`, each time once; and for some of those, the further copies."""
    unique, kept, position = np.unique(times, return_index=True, return_inverse=True)
    copies: dict[int, list[int]] = {}
    if len(unique) < len(times):
        if (most := np.bincount(position).max()) > _MAX_COPIES:
            raise InputError(f"{most} frames have the same time. Give each frame its own.")
        for index in np.flatnonzero(kept[position] != np.arange(len(times))):
            copies.setdefault(int(kept[position[index]]), []).append(int(index))
    return kept, copies


def unique_frames(times: np.ndarray, read: Callable[[int], np.ndarray]) -> np.ndarray:
    """Indices that sort `times`, less identical duplicates. Conflicting ones are refused."""
    kept, copies = repeats(times)
    for first, others in copies.items():
        if not all(np.array_equal(read(first), read(other), equal_nan=True) for other in others):
            raise InputError(conflict("Two frames", times[first]))
    return kept


def conflict(frames: str, time: np.datetime64) -> str:
    """The message for `frames` that claim one time."""
    return f"{frames} have the duplicate time {iso(time)} but conflicting values. Remove one."
