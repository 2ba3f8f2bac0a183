"""From any labelled array to the plain, checked, north-up arrays that models take."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from precip_common.errors import InputError
from precip_common.fields.feed import FLAGS, flag_faults, observed, require_start
from precip_common.fields.grid import Grid
from precip_common.fields.times import duration, iso, seconds, snap, unique_frames
from precip_common.fields.units import dbz_to_rate, rate_to_dbz, zr_of
from precip_common.fields.unread import Unread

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
    unread = Unread.of(rain, native=quantity == "native")
    times, step, _ = snap(unread.times)
    field = _load(unread, np.arange(len(times)), times, step or _stated_step(unread), quantity)
    field.attrs.update({flag: rain.attrs[flag] for flag in FLAGS if flag in rain.attrs})
    return field


def north_up(rain: xr.DataArray, quantity: str = "rain") -> np.ndarray:
    """The values of `to_field` as ([member,] time, y, x); a volume gives its column maximum."""
    return to_field(rain, quantity=quantity).column


def recent(rain: xr.DataArray, frames: int, *, least: int = 2, quantity: str = "rain") -> Field:
    """Reads the latest `frames` slots of the regular time axis, or all of a shorter series.

    Earlier frames that are absent or wholly unobserved are NaN, and `attrs["missing_times"]` names
    them. Identical wet frames in a row set `attrs["stale"]`.
    """
    unread = Unread.of(rain, native=quantity == "native")
    if unread.members is not None:
        if len(unread.members) > 1:
            raise InputError(
                f"The input is an ensemble of {len(unread.members)} members, but a forecast "
                "starts from one series. Select one, as in `rain.isel(member=0)`."
            )
        return recent(
            rain.isel({unread.axes.dims["member"]: 0}), frames, least=least, quantity=quantity
        )
    indices, times, step = _regular_tail(unread.times, frames)
    step = step or _stated_step(unread)
    age = np.round(seconds(times.max() - times) / (step or 1)).astype(int)
    field = _load(unread, indices[age < frames], times[age < frames], step, quantity)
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
    require_start(values, slots, least)
    attrs = field.attrs | flag_faults(values, slots, slots, _WET[quantity])
    return dataclasses.replace(
        field, values=values, times=slots, rho_hv=rho_hv, attrs=attrs, reference_time=None
    )


def checked(field: Field) -> Field:
    """Rain that is used whole, with the flags of `recent`. It needs one observed pixel.

    Absent times are a fault only in a series, not among a few frames picked from one. A forecast
    keeps the flags of the feed that it came from.
    """
    if field.members is not None or field.reference_time is not None:
        return field
    if not observed(field.values).any():
        require_start(field.values, field.times, least=1)
    expected = times = field.times
    slots = seconds(times - times[0]) / (field.step or 1)
    if not (slots % 1).any() and slots[-1] < 2 * len(times):
        expected = times[0] + duration((field.step or 0) * np.arange(slots[-1] + 1))
    flags = flag_faults(field.values, times, expected, _WET["rain"])
    return dataclasses.replace(field, attrs=field.attrs | flags)


def _stated_step(unread: Unread) -> float | None:
    """Only for a single frame: the attribute outlives slicing, so the times are trusted first."""
    minutes = unread.variable.attrs.get("time_step_minutes")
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
    unread: Unread, indices: np.ndarray, times: np.ndarray, step: float | None, quantity: str
) -> Field:
    if quantity not in _WET:
        raise InputError(f"quantity is {quantity!r}; choose one of {', '.join(_WET)}.")
    kept = unique_frames(times, lambda i: unread.read({"time": indices[[i]]}, step))
    keys = {"time": indices[kept]}
    values, attrs = unread.read(keys, step), {}
    if unread.unit and unread.unit.is_dbz != (quantity == "dbz"):
        a, b = zr_of(unread.variable.attrs)
        values = (dbz_to_rate if unread.unit.is_dbz else rate_to_dbz)(values, a, b)
        attrs = {"zr_a": a, "zr_b": b}
    elif unread.unit and (unread.unit.is_dbz or "zr_a" in unread.variable.attrs):
        attrs = dict(zip(("zr_a", "zr_b"), zr_of(unread.variable.attrs), strict=True))
    return Field(
        values=values,
        dims=unread.axes.roles,
        times=times[kept],
        step=step,
        grid=unread.grid,
        levels=unread.levels,
        members=unread.members,
        rho_hv=unread.read_rho_hv(keys),
        attrs=attrs,
        reference_time=unread.reference_time,
    )
