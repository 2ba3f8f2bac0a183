"""Supplies what a file leaves unsaid, from the user's options and the file's name."""

import contextlib
import functools
import logging
import math
import re
from collections.abc import Hashable
from pathlib import Path

import numpy as np
import xarray as xr

from precip_common.errors import InputError
from precip_common.fields.axes import Axes, find_axes
from precip_common.fields.grid import Grid
from precip_common.fields.limits import check_map
from precip_common.fields.times import duration
from precip_common.fields.units import parse_units
from precip_common.io.readers.base import Options

logger = logging.getLogger(__name__)

_STAMP = re.compile(
    r"(?<!\d)((?:19|20)\d\d)[-_.:]?(\d\d)[-_.:]?(\d\d)"
    r"(?:[-_.T ]?(\d\d)(?:[-_:h]?(\d\d)(?:[-_:]?(\d\d))?)?)?(?!\d)"
)
_UNDATED = np.datetime64("2000-01-01", "ns")
_DAY = 86400


def time_in(text: str) -> np.datetime64 | None:
    """The last date in a text such as rain_20240601_1205.tif, taken as UTC."""
    for parts in reversed(_STAMP.findall(text)):
        with contextlib.suppress(ValueError):
            return np.datetime64("{}-{}-{}T{}:{}:{}".format(*(p or "00" for p in parts)), "ns")
    return None


def complete(array: xr.DataArray, path: Path, options: Options) -> xr.DataArray:
    """`array` with units, times and horizontal coordinates wherever they can be supplied."""
    axes = find_axes(array)
    check_map(*(array.sizes[axes.dims[role]] for role in "yx"))
    coords = _place(array, axes, options.pixel_size) if options.pixel_size else {}
    name = axes.coords.get("time")
    if name is None or _only_counts(array.coords.variables[name]):
        dim = axes.dims.get("time")
        times = _times(path, array.sizes[dim] if dim else 1, options.time_step)
        coords[name or dim or "time"] = (
            xr.Variable(dim, times) if dim else xr.Variable((), times[0])
        )
    array = array.assign_coords(coords) if coords else array
    if options.units:
        stated = str(array.attrs.get("units"))
        with contextlib.suppress(InputError):
            if parse_units(stated) != parse_units(options.units):
                _warn(f"Reading data labelled {stated} as {options.units}, as asked.", path.parent)
        array.attrs["units"] = options.units
    return array


@functools.lru_cache(maxsize=16)
def _warn(message: str, folder: Path) -> None:
    """Once for a folder, however many files it has."""
    logger.warning("%s: %s", folder, message)


def _only_counts(time: xr.Variable) -> bool:
    """Whether a time coordinate is 0, 1, 2, ... with no units."""
    if time.dtype.kind not in "iuf" or "units" in time.attrs:
        return False
    return bool(np.all(np.diff(np.atleast_1d(time.values)) == 1) and time.values.min() <= 1)


def _place(array: xr.DataArray, axes: Axes, size: float) -> dict[Hashable, xr.Variable]:
    """Coordinates `size` metres apart, unless the file's own are usable. Row 0 is north."""
    with contextlib.suppress(InputError):
        Grid.of(array, axes)
        return {}
    local = Grid.local([array.sizes[axes.dims[role]] for role in "yx"], size)
    coords = {}
    for role, values in (("y", local.y), ("x", local.x)):
        name = axes.coords.get(role, axes.dims[role])
        if role in axes.coords:
            given = array.coords.variables[name].values
            values = np.sort(values)[:: 1 if given[-1] > given[0] else -1]
        coords[name] = xr.Variable(axes.dims[role], values, {"units": "m", "axis": role.upper()})
    return coords


def _times(path: Path, count: int, minutes: float | None) -> np.ndarray:
    """Frames from the time in the file's name, or else from a nominal one.

    Undated files are ordered by the number in their names. Single frames follow one another, and
    series are separate events, each on days of its own, so that training can split them.
    """
    start = time_in(path.name)
    if not minutes and (count > 1 or start is None):
        raise InputError(
            "It gives no times. State the minutes between frames with --time_step or `time_step=`, "
            "or keep one frame a file, with its time in the name, as in rain_202406011205."
        )
    step = 60 * (minutes or 0)
    if start is None:
        numbers = re.findall(r"\d+", path.stem)
        siblings = [] if numbers else sorted(path.parent.glob(f"*{path.suffix}"))
        number = int(numbers[-1][-6:]) if numbers else siblings.index(path)
        stride = step if count == 1 else _DAY * math.ceil((count + 2) * step / _DAY)
        start = _UNDATED + duration(number * stride % (200 * 365 * _DAY))
        _warn("Files without a date get nominal times, counted from 2000-01-01.", path.parent)
    return start + duration(step * np.arange(count))
