"""From any labelled array to the plain, checked, north-up arrays that models take."""

import dataclasses
import itertools
import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from precip_common.errors import InputError
from precip_common.fields.grid import Grid
from precip_common.fields.series import Series
from precip_common.fields.times import duration, iso, seconds, snap, unique_frames
from precip_common.fields.units import dbz_to_rate, rate_to_dbz, zr_of

logger = logging.getLogger(__name__)

FLAGS = ("missing_times", "stale")
_WET = {"rain": 0.1, "dbz": 7.0, "native": 0.0}  # 7 dBZ is 0.1 mm/h


@dataclass(frozen=True, eq=False)
class Field:
    """Checked data. Its arrays are its own, never views of the caller's."""

    values: np.ndarray  # float32 ([member,] time, [z,] y, x); row 0 north; NaN is not observed
    dims: tuple[str, ...]
    times: np.ndarray  # datetime64[ns] in UTC, ascending
    step: float | None  # seconds
    grid: Grid
    levels: np.ndarray | None = None  # metres, ascending
    members: np.ndarray | None = None
    rho_hv: np.ndarray | None = None
    attrs: dict[str, Any] = dataclasses.field(default_factory=dict)  # notes for the output file
    reference_time: np.datetime64 | None = None  # where the data is itself a forecast

    @property
    def column(self) -> np.ndarray:
        """([member,] time, y, x): a volume's maximum over its known levels, or else `values`."""
        return self.values if self.levels is None else np.fmax.reduce(self.values, axis=-3)

    def lead_times(self, steps: int) -> np.ndarray:
        """The valid times of the `steps` frames that follow the latest."""
        if self.step is None:
            raise InputError("One frame does not give a time step. Give at least two.")
        return self.times[-1] + duration(self.step * np.arange(1, steps + 1))


def to_field(rain: xr.DataArray, *, quantity: str = "rain") -> Field:
    """Reads and checks all of `rain`.

    `quantity` is "rain" (mm/h), "dbz" or "native" (the values as they are). Reflectivity and rain
    convert by the Z-R relation in the attributes `zr_a` and `zr_b`, or by Marshall-Palmer's.
    """
    series = Series.of(rain, native=quantity == "native")
    times, step, _ = snap(series.times)
    field = _load(series, np.arange(len(times)), times, step or _stated_step(series), quantity)
    field.attrs.update({flag: rain.attrs[flag] for flag in FLAGS if flag in rain.attrs})
    return field


def recent(rain: xr.DataArray, frames: int, *, least: int = 2, quantity: str = "rain") -> Field:
    """Reads the latest `frames` slots of the regular time axis, or all of a shorter series.

    Earlier frames that are absent or wholly unobserved are NaN, and `attrs["missing_times"]` names
    them. Identical wet frames in a row set `attrs["stale"]`.
    """
    series = Series.of(rain, native=quantity == "native")
    if series.members is not None:
        if len(series.members) > 1:
            raise InputError(
                f"The input is an ensemble of {len(series.members)} members, but a forecast "
                "starts from one series. Select one, as in `rain.isel(member=0)`."
            )
        return recent(
            rain.isel({series.axes.dims["member"]: 0}), frames, least=least, quantity=quantity
        )
    indices, times, step = _regular_tail(series.times, frames)
    step = step or _stated_step(series)
    age = np.round(seconds(times.max() - times) / (step or 1)).astype(int)
    field = _load(series, indices[age < frames], times[age < frames], step, quantity)
    count = min(frames, age.max() + 1)
    slots = field.times[-1] - duration((step or 0) * np.arange(count)[::-1])

    def spread(values: np.ndarray) -> np.ndarray:
        if len(values) == count:
            return values
        full = np.full((count, *values.shape[1:]), np.nan, np.float32)
        full[np.searchsorted(slots, field.times)] = values
        return full

    values = spread(field.values)
    rho_hv = None if field.rho_hv is None else spread(field.rho_hv)
    attrs = field.attrs | _check_feed(values, slots, least, _WET[quantity])
    return dataclasses.replace(
        field, values=values, times=slots, rho_hv=rho_hv, attrs=attrs, reference_time=None
    )


def _stated_step(series: Series) -> float | None:
    """Only for a single frame: the attribute outlives slicing, so the times are trusted first."""
    minutes = series.variable.attrs.get("time_step_minutes")
    return 60 * float(minutes) if minutes else None


def _regular_tail(stamps: np.ndarray, frames: int) -> tuple[np.ndarray, np.ndarray, float | None]:
    """The indices, nominal times and step of the end of a series, whose past may be irregular."""
    distinct = np.unique(stamps)
    for count in (max(2 * frames, 12), frames):
        indices = np.flatnonzero(stamps >= distinct[-count:][0])
        times, step, regular = snap(stamps[indices])
        if regular:
            return indices, times, step
    raise InputError(
        f"The latest frames have no regular time step: {', '.join(map(iso, distinct[-frames:]))}. "
        "Select frames that are evenly spaced."
    )


def _load(
    series: Series, indices: np.ndarray, times: np.ndarray, step: float | None, quantity: str
) -> Field:
    if quantity not in _WET:
        raise InputError(f"quantity is {quantity!r}; choose one of {', '.join(_WET)}.")
    kept = unique_frames(times, lambda i: series.read({"time": indices[[i]]}, step))
    keys = {"time": indices[kept]}
    values, attrs = series.read(keys, step), {}
    if series.unit and series.unit.is_dbz != (quantity == "dbz"):
        a, b = zr_of(series.variable.attrs)
        values = (dbz_to_rate if series.unit.is_dbz else rate_to_dbz)(values, a, b)
        attrs = {"zr_a": a, "zr_b": b}
    elif series.unit and (series.unit.is_dbz or "zr_a" in series.variable.attrs):
        attrs = dict(zip(("zr_a", "zr_b"), zr_of(series.variable.attrs), strict=True))
    return Field(
        values=values,
        dims=series.axes.roles,
        times=times[kept],
        step=step,
        grid=series.grid,
        levels=series.levels,
        members=series.members,
        rho_hv=series.read_rho_hv(keys),
        attrs=attrs,
        reference_time=series.reference_time,
    )


def _check_feed(values: np.ndarray, times: np.ndarray, least: int, wet: float) -> dict[str, str]:
    """Refuses frames that cannot start a forecast, and flags those that weaken it."""
    peaks = np.fmax.reduce(values.reshape(len(values), -1), axis=1)
    usable = np.flatnonzero(~np.isnan(peaks))
    missing = ", ".join(map(iso, times[np.isnan(peaks)]))
    if np.isnan(peaks[-1]):
        raise InputError(
            f"The latest frame, {iso(times[-1])}, has no observed pixel (all NaN). "
            "Wait for the next one, or start from an earlier time."
        )
    if len(usable) < least:
        raise InputError(
            f"A forecast needs at least {least} recent frames, but got {len(usable)}"
            + (f" (missing: {missing})" if missing else "")
            + f". Give more frames up to {iso(times[-1])}."
        )
    flags = {}
    if missing:
        flags["missing_times"] = missing
        logger.warning("Frames are missing at %s; forecasting from the others.", missing)
    repeated = [
        iso(times[later])
        for earlier, later in itertools.pairwise(usable)
        if peaks[earlier] == peaks[later] > wet
        and np.array_equal(values[earlier], values[later], equal_nan=True)
    ]
    if repeated:
        flags["stale"] = f"identical to the frame before: {', '.join(repeated)}"
        logger.warning("The feed looks stale (frozen); %s.", flags["stale"])
    return flags
