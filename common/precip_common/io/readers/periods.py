"""How long a NetCDF file's accumulations are, by CF, by GRIB's attributes or by the product."""

import re
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from precip_common.errors import InputError
from precip_common.fields.axes import REFERENCE_TIME, find_axes
from precip_common.fields.header import PERIOD, RUNNING
from precip_common.fields.notes import assume
from precip_common.fields.times import duration, seconds, to_utc
from precip_common.fields.units import size_of, water_unit
from precip_common.io.totals import DESCRIBED, MODEL_TOTAL

_ECMWF = ("tp", "cp", "lsp")  # total, convective and large-scale precipitation, in metres
_GRIB_SECONDS = {0: 60, 1: 3600, 2: 86400, 13: 1, "m": 60, "h": 3600, "s": 1}  # code table 4.4
_NAMED = re.compile(  # as NOAA's products are named
    r"qpe_?(\d+)_?([hm])|(?<![\d.-])(\d+)[_ -]?(h|m)(?:ours?|r|in|inutes?)?[_ ]accum|"
    r"hourly[_ ]\w* ?accum"
)
_WORDS = {  # for a period, and the DWD's products that a conversion leaves with their name alone
    r"\bhourly|(past|last|previous|one)[ -]hour|^r[wh]\b": 3600,
    r"\bdaily|^sf\b": 86400,
}


def period_in_name(text: str) -> float | None:
    """The seconds in a name such as MultiSensor_QPE_24H or precipitation_6_Hour_Accumulation."""
    if not (found := _NAMED.search(text.lower())):
        return None
    count, unit = [group for group in found.groups() if group] or (1, "h")
    return int(count) * _GRIB_SECONDS[unit]


def _described(text: str) -> float | None:
    """The seconds of the one span in words such as precip_24h or "rain in the past hour"."""
    text = text.lower().replace("_", " ")
    spans = re.findall(r"(?<![\d.:-])(\d+)[ -]?(h|m(?=in))(?:ours?|ourly|rs?|in|inutes?)?\b", text)
    found = {int(count) * _GRIB_SECONDS[unit] for count, unit in spans}
    found = found or {length for words, length in _WORDS.items() if re.search(words, text)}
    return found.pop() if len(found) == 1 and not re.search("forecast|lead|from", text) else None


def with_periods(
    array: xr.DataArray, variables: Mapping[Hashable, xr.Variable], attrs: Mapping[Any, Any]
) -> xr.DataArray:
    """`array` with what its file, of those `variables` and `attrs`, says of its periods."""
    try:
        key = find_axes(array).coords.get("time")
    except InputError:
        return array  # refused later
    unit = water_unit(str(array.attrs.get("units")))
    is_total = not unit or unit.is_accumulation
    time = array.coords.variables[key] if key else None
    methods = str(array.attrs.get("cell_methods"))
    over_time = re.findall(
        rf"\b(?:time|{re.escape(str(key))}): (?:\w+: )*(\w+)(?: \((.*?)\))?", methods
    )
    sums = [comment for method, comment in over_time if method.startswith(("sum", "accum"))]
    # CDO bounds a sum by its first and last stamps, which is one frame short.
    by_cdo = re.search(r"cdo .*\b(tim|timsel|hour|day)sum\b", str(attrs.get("history")))
    bounded = not over_time or (over_time[-1][0] != "point" and (not is_total or sums))
    if time is not None and bounded and not by_cdo and (edges := _edges(key, time, variables)):
        start, end = edges
        reference = array.coords.variables.get(REFERENCE_TIME)
        running = len(np.unique(start)) < len(np.unique(end))
        if is_total and (running or (reference is not None and start[0] in to_utc(reference))):
            array = array.assign_coords({key: (time.dims, end.reshape(time.shape))})
            array.attrs[RUNNING] = running = True
        if (is_total and running) or (not running and (end > start).all()):
            return array.assign_coords(
                {PERIOD: (time.dims, seconds(end - start).reshape(time.shape))}
            )
    if not is_total or by_cdo or PERIOD in array.coords:
        return array
    period = _stated(array, variables, time is None or time.size == 1)
    interval = re.search(r"interval: ([\d.]+ \w+)", sums[-1]) if sums else None
    if period is None and interval and (period := size_of(interval[1], "s")):
        # To CF the interval is that of what was summed, but writers use it for the period.
        gaps = np.diff(np.unique(to_utc(time))) if time is not None else np.empty(0)
        if not len(gaps) or gaps.min() > duration(1.1 * period):
            assume(array.attrs, f"Each total is taken to cover its stated interval, {interval[1]}.")
    return array.assign_coords({PERIOD: period}) if period is not None else array


def _edges(
    key: Hashable, time: xr.Variable, variables: Mapping[Hashable, xr.Variable]
) -> tuple[np.ndarray, np.ndarray] | None:
    """The frames' starts and ends, from CF time bounds or the Bureau's `start_time`."""
    bounds = variables.get(str(time.attrs.get("bounds")))
    if bounds is not None and bounds.size == 2 * time.size:
        edges = xr.Variable("edge", bounds.values.ravel(), time.attrs | bounds.attrs)
        start, end = np.sort(to_utc(edges).reshape(-1, 2)).T
        return start, end
    if key == "valid_time" and "start_time" in variables:
        start, end = np.broadcast_arrays(to_utc(variables["start_time"]), to_utc(time))
        return start, end
    return None


def _stated(
    array: xr.DataArray, variables: Mapping[Hashable, xr.Variable], lone: bool
) -> float | None:
    """The period by the product's name or GRIB's attributes. It marks a model's totals."""
    attrs, kind = array.attrs, str(array.attrs.get("GRIB_stepType"))
    if period := period_in_name(
        f"{array.name} {attrs.get('long_name')} {attrs.get('standard_name')}"
    ):
        return period
    if kind in ("avgad", "avgfc") and array.name in _ECMWF:
        return 86400.0  # ERA5's monthly means of daily totals
    if kind != "accum" and not (array.name in _ECMWF and attrs.get("units") == "m"):
        attrs[DESCRIBED] = _described(f"{array.name} {attrs.get('long_name')}")
        return None
    unit: float = _GRIB_SECONDS.get(attrs.get("GRIB_stepUnits", 1), 0)
    span = re.fullmatch(r"(\d+)-(\d+)", str(attrs.get("GRIB_stepRange")))
    first, last = (
        map(int, span.groups())
        if span
        else (attrs.get(f"GRIB_{end}Step", 0) for end in ("start", "end"))
    )
    if unit and last > first and (lone or first > 0):
        attrs[RUNNING] = first == 0
        return float(unit * (last - first))
    step = variables.get("step")
    if (
        lone
        and step is not None
        and step.size == 1
        and (unit := size_of(str(step.attrs.get("units")), "s") or 0)
    ):
        attrs[RUNNING] = True
        assume(attrs, "GRIB's totals are taken to run from the start of their forecast.")
        return float(unit * step.values.item())
    attrs[MODEL_TOTAL] = 3600.0 if array.name in _ECMWF else 0.0
    return None
