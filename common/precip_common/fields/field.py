"""From any labelled array to the plain, checked, north-up arrays that models take."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from precip_common.errors import InputError
from precip_common.fields.faults import FLAGS, flag_faults, mask_outages, observed, require_start
from precip_common.fields.grid import Grid
from precip_common.fields.header import Header
from precip_common.fields.limits import WORKING_MAPS, check_room, check_series
from precip_common.fields.notes import notes_of
from precip_common.fields.times import duration, iso, seconds, snap, unique_frames
from precip_common.fields.units import DRIZZLE, dbz_to_rate, rate_to_dbz, zr_of

ALL = slice(None)
_DRIZZLE = {"rain": DRIZZLE, "dbz": 7.0, "native": 0.0}  # 7 dBZ is 0.1 mm/h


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

    def part(self, times: Any = ALL, rows: slice = ALL, columns: slice = ALL) -> Field:
        """Some frames, by a slice or by indices, in a window of the grid."""
        key = (*[ALL] * self.dims.index("time"), times, ..., rows, columns)
        return dataclasses.replace(
            self,
            values=self.values[key],
            times=self.times[times],
            grid=self.grid.cropped(rows, columns),
            rho_hv=None if self.rho_hv is None else self.rho_hv[key],
        )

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
    header = Header.of(rain, native=quantity == "native")
    times, step, _ = snap(header.times)
    field = _load(header, np.arange(len(times)), times, step or _stated_step(header), quantity)
    field.attrs.update({flag: rain.attrs[flag] for flag in FLAGS if flag in rain.attrs})
    return field


def north_up(rain: xr.DataArray, quantity: str = "rain") -> np.ndarray:
    """The values of `to_field` as ([member,] time, y, x); a volume gives its column maximum."""
    return to_field(rain, quantity=quantity).column


def recent(rain: xr.DataArray, frames: int, *, least: int = 2, quantity: str = "rain") -> Field:
    """Reads the latest `frames` slots of the regular time axis, or all of a shorter series.

    Earlier frames that are absent or wholly unobserved are NaN, and `attrs["missing_times"]` names
    them. Identical wet frames in a row set `attrs["stale"]`. Zeros that look like an outage
    are NaN too, and set `attrs["suspect"]`.
    """
    header = Header.of(rain, native=quantity == "native")
    if header.is_forecast and (header.members is None or len(header.members) == 1):
        raise InputError(
            f"The input is itself a forecast, from {iso(np.datetime64(header.reference_time))}. "
            "Give observations. To start from it all the same, drop its forecast_reference_time."
        )
    if header.members is not None:
        if len(header.members) > 1:
            raise InputError(
                f"The input is an ensemble of {len(header.members)} members, but a forecast "
                "starts from one series. Select one, as in `rain.isel(member=0)`."
            )
        return recent(
            rain.isel({header.axes.dims["member"]: 0}), frames, least=least, quantity=quantity
        )
    indices, times, step = _regular_tail(header.times, frames)
    step = step or _stated_step(header)
    age = np.round(seconds(times.max() - times) / (step or 1)).astype(int)
    check_room((int((age < frames).sum()), *header.grid.shape), WORKING_MAPS)
    field = _load(header, indices[age < frames], times[age < frames], step, quantity)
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
    attrs = field.attrs | flag_faults(values, slots, slots, _DRIZZLE[quantity])
    if quantity != "native":
        attrs |= mask_outages(values, slots, field.grid.spacing, _DRIZZLE[quantity])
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
    flags = flag_faults(field.values, times, expected, _DRIZZLE["rain"])
    return dataclasses.replace(field, attrs=field.attrs | flags)


def _stated_step(header: Header) -> float | None:
    """Only for a single frame: the attribute outlives slicing, so the times are trusted first."""
    minutes = header.variable.attrs.get("time_step_minutes")
    return 60 * float(minutes) if minutes else None


def _regular_tail(stamps: np.ndarray, frames: int) -> tuple[np.ndarray, np.ndarray, float | None]:
    """The indices, nominal times and step of the end of a series, whose past may be irregular."""
    distinct = np.sort(pd.unique(stamps))  # NumPy's takes seconds on an archive's stamps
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
    header: Header, indices: np.ndarray, times: np.ndarray, step: float | None, quantity: str
) -> Field:
    if quantity not in _DRIZZLE:
        raise InputError(f"quantity is {quantity!r}; choose one of {', '.join(_DRIZZLE)}.")
    check_series(
        [len(indices), *(n for role, n in header.sizes.items() if role in ("z", "y", "x"))]
    )
    kept = unique_frames(times, lambda i: header.read({"time": indices[[i]]}, step))
    keys = {"time": indices[kept]}
    values, attrs = header.read(keys, step), {}
    if header.unit and header.unit.is_dbz != (quantity == "dbz"):
        a, b = zr_of(header.variable.attrs)
        values = (dbz_to_rate if header.unit.is_dbz else rate_to_dbz)(values, a, b)
        attrs = {"zr_a": a, "zr_b": b}
    elif header.unit and (header.unit.is_dbz or "zr_a" in header.variable.attrs):
        attrs = dict(zip(("zr_a", "zr_b"), zr_of(header.variable.attrs), strict=True))
    return Field(
        values=values,
        dims=header.axes.roles,
        times=times[kept],
        step=step,
        grid=header.grid,
        levels=header.levels,
        members=header.members,
        rho_hv=header.read_rho_hv(keys),
        attrs=attrs | notes_of(header.variable),
        reference_time=header.reference_time,
    )
