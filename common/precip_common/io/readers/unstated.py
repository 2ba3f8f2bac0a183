"""Supplies what a file leaves unsaid, from the user's options and the file's name."""

import contextlib
import datetime
import itertools
import math
import re
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from precip_common.errors import InputError
from precip_common.fields.axes import Axes, find_axes
from precip_common.fields.codes import mrms_codes
from precip_common.fields.grid import Grid, metres_in
from precip_common.fields.header import PERIOD, RUNNING
from precip_common.fields.limits import check_map
from precip_common.fields.notes import assume
from precip_common.fields.projection import find_mapping, is_mapping
from precip_common.fields.times import duration
from precip_common.fields.units import water_unit
from precip_common.io.readers.base import Options

_STAMP = re.compile(
    r"(?<!\d)((?:19|20)\d\d)[-_.:]?(\d\d)[-_.:]?(\d\d)"
    r"(?:[-_.T ]?(\d\d)(?:[-_:h]?(\d\d)(?:[-_:]?(\d\d))?)?)?(?!\d)"
)
_COUNT = re.compile(r"(?<!\d)([0-2]\d{9})(\d{3})?(?!\d)")  # seconds since 1970, or yymmddHHMM
_AGREES = 0.02  # a stated pixel size this close to the file's leaves the file's coordinates alone
_UNDATED = np.datetime64("2000-01-01", "ns")
_DAY = 86400


def time_in(text: str) -> np.datetime64 | None:
    """The last date in a text such as rain_20240601_1205.tif, taken as UTC."""
    for parts in reversed(_STAMP.findall(text)):
        with contextlib.suppress(ValueError):
            return np.datetime64("{}-{}-{}T{}:{}:{}".format(*(p or "00" for p in parts)), "ns")
    return None


def time_in_name(path: Path) -> np.datetime64 | None:
    """As `time_in`, and also seconds or milliseconds since 1970, and yymmddHHMM.

    Ten digits may be either of those. They are a date if those of the neighbouring files are too.
    """
    if (time := time_in(path.name)) is not None or not (found := _COUNT.search(path.name)):
        return time
    if not found[2] and (date := _short_date(found[1])):
        names = (other.name for other in itertools.islice(path.parent.glob(f"*{path.suffix}"), 50))
        if all(_short_date(other[1]) for other in map(_COUNT.search, names) if other):
            return np.datetime64(date, "ns")
    return np.datetime64(int(found[1]), "s").astype("M8[ns]") if found[1][0] == "1" else None


def _short_date(digits: str) -> datetime.datetime | None:
    with contextlib.suppress(ValueError):
        return datetime.datetime.strptime(digits, "%y%m%d%H%M")
    return None


def complete(array: xr.DataArray, path: Path, options: Options) -> xr.DataArray:
    """`array` with what the user states, and with times from its name if it has none."""
    axes = find_axes(array)
    check_map(*(array.sizes[axes.dims[role]] for role in "yx"))
    if options.pixel_size:
        array = _sized(array, axes, options.pixel_size)
    elif array.attrs.get("format") != "NumPy" and not find_mapping(array)[1]:
        bare = [
            n
            for r in "yx"
            if (n := axes.coords.get(r)) and "units" not in array.coords.variables[n].attrs
        ]
        if bare and metres_in(Grid.of(array, axes).units):
            assume(array.attrs, "Coordinates with no units are taken as metres; see --pixel_size.")
    name = axes.coords.get("time")
    if name is None or _only_counts(array.coords.variables[name]):
        dim = axes.dims.get("time")
        times = _times(path, array.sizes[dim] if dim else 1, options.time_step, array.attrs)
        stamps = xr.Variable((dim,), times) if dim else xr.Variable((), times[0])
        array = array.assign_coords({name or dim or "time": stamps})
    array.attrs |= mrms_codes(path.name)
    stated = str(array.attrs.get("units"))
    if options.units:
        array.attrs["units"] = options.units
        if water_unit(stated) not in (None, water_unit(options.units)):
            assume(array.attrs, f"Reading data labelled {stated} as {options.units}, as asked.")
    unit = water_unit(options.units or stated)
    if unit and unit.running not in (None, bool(array.attrs.get(RUNNING))):
        array = array.drop_vars(PERIOD, errors="ignore")
    if options.seconds and unit and unit.is_accumulation and PERIOD in array.coords:
        periods = array.coords.variables[PERIOD].values
        if not array.attrs.get(RUNNING) and (periods != options.seconds).any():
            text = f"Reading totals of {periods.max() / 60:g} min as of {options.time_step:g} min"
            assume(array.attrs, f"{text}, as asked.")
            array = array.assign_coords({PERIOD: options.seconds})
    return array


def _only_counts(time: xr.Variable) -> bool:
    """Whether a time coordinate is 0, 1, 2, ... with no units."""
    if time.dtype.kind not in "iuf" or "units" in time.attrs:
        return False
    return bool(np.all(np.diff(np.atleast_1d(time.values)) == 1) and time.values.min() <= 1)


def _sized(array: xr.DataArray, axes: Axes, size: float) -> xr.DataArray:
    """With cells `size` metres apart, in the file's directions. Without any, row 0 is north."""
    with contextlib.suppress(InputError):
        spacing = Grid.of(array, axes).spacing
        if np.allclose(spacing, size, rtol=_AGREES):
            return array
        if all("units" in array.coords.variables[axes.coords[role]].attrs for role in "yx"):
            text = f"Reading cells of {max(spacing):.0f} m as {size:g} m, as asked"
            assume(array.attrs, f"{text}, without any projection.")
    local = Grid.local([array.sizes[axes.dims[role]] for role in "yx"], size)
    coords, in_km = {}, True
    for role, values in (("y", local.y), ("x", local.x)):
        name, step = axes.coords.get(role, axes.dims[role]), 0.0
        if role in axes.coords and len(given := array.coords.variables[name].values) > 1:
            step = (float(given[-1]) - float(given[0])) / (len(given) - 1)
            values = np.sort(values)[:: 1 if step > 0 else -1]
        if bool(np.isclose(1000 * abs(step), size, rtol=_AGREES)):
            values = 1000.0 * given
        else:
            in_km = False
        coords[name] = xr.Variable((axes.dims[role],), values, {"units": "m", "axis": role.upper()})
    if not in_km:  # the new coordinates are no longer those of the projection
        array = array.drop_vars([k for k, v in array.coords.variables.items() if is_mapping(v)])
    return array.assign_coords(coords)


def _times(path: Path, count: int, minutes: float | None, attrs: dict[Hashable, Any]) -> np.ndarray:
    """Frames from the time in the file's name, or else from a nominal one.

    Undated files are ordered by the number in their names. Single frames follow one another, and
    series are separate events, each on days of its own, so that training can split them.
    """
    start = time_in_name(path)
    if not minutes and (count > 1 or start is None):
        raise InputError(
            "It gives no times. State the minutes between frames with --time_step or `time_step=`, "
            "or keep one frame a file, with its time in the name, as in rain_202406011205."
        )
    step = 60 * (minutes or 0)
    offsets = duration(step * np.arange(count))
    if start is None:
        numbers = re.findall(r"\d+", path.stem)
        siblings = [] if numbers else sorted(path.parent.glob(f"*{path.suffix}"))
        number = int(numbers[-1][-6:]) if numbers else siblings.index(path)
        stride = step if count == 1 else _DAY * math.ceil((count + 2) * step / _DAY)
        assume(attrs, "Files without a date get nominal times, counted from 2000-01-01.")
        return _UNDATED + duration(number * stride % (200 * 365 * _DAY)) + offsets
    return start + offsets
