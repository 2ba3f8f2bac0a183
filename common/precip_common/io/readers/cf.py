"""CF NetCDF and Zarr, including the Bureau of Meteorology's products and pysteps' forecasts."""

import contextlib
import functools
import logging
import re
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import numpy as np
import pyproj
import xarray as xr

from precip_common.errors import InputError
from precip_common.fields import projection
from precip_common.fields.axes import REFERENCE_TIME, role_of
from precip_common.fields.faults import FLAGS
from precip_common.fields.header import PERIOD
from precip_common.fields.limits import MAX_LENGTH, check_map
from precip_common.fields.times import seconds, to_utc
from precip_common.fields.units import parse_units
from precip_common.io.lazy import Keys, on_demand
from precip_common.io.readers.base import Options, head, seekable

RAIN_NAMES = (
    *("precip_rate", "precip_intensity", "precip_accum", "precipitation", "precipitation_rate"),
    *("rainrate", "rain_rate", "rainfall_rate", "rainfall_amount", "rainfall", "rain", "precip"),
    *("pr", "tp", "rr", "reflectivity", "dbzh", "dbz"),
)
_DEFAULT_FILLS = {"int16": -32767, "uint16": 65535}  # in what a NetCDF writer left unwritten
_RHO_HV = ("rho_hv", "rhohv", "cross_correlation_ratio")


def open_dataset(path: Path) -> xr.Dataset:
    """Opens without reading any coordinate, whose declared length may be vast."""
    if path.is_dir():
        options: dict[str, Any] = {"engine": "zarr", "consolidated": False}
    elif (magic := head(path, 4)) == b"CDF\x05":
        raise InputError("It is 64-bit NetCDF 3 (CDF-5). Convert it with `nccopy -k nc4`.")
    elif magic.startswith(b"CDF"):
        options = {"engine": "scipy"}
    else:
        options = {"engine": "h5netcdf", "phony_dims": "access"}
    return xr.open_dataset(
        path if path.is_dir() else seekable(path),
        decode_times=False,
        decode_timedelta=False,
        create_default_indexes=False,
        cache=False,
        **options,
    )


def with_grid_mapping(array: xr.DataArray) -> xr.DataArray:
    """`array` with the grid mapping that xarray leaves in the file without decode_coords="all"."""
    if isinstance(array, xr.DataArray):
        name, source = projection.mapping_name(array), Path(str(array.encoding.get("source")))
        if name and name not in array.coords and source.is_file():
            with contextlib.suppress(OSError, KeyError, ValueError), open_dataset(source) as file:
                return array.assign_coords({name: xr.Variable((), 0, file[name].attrs)})
    return array


def read(path: Path, options: Options) -> xr.DataArray:
    """The variable that holds the rain, with its coordinates."""
    with open_dataset(path) as dataset:
        for dim, size in dataset.sizes.items():
            if size > MAX_LENGTH:
                raise InputError(
                    f"The dimension {dim!r} of length {size} is too large: "
                    f"the limit is {MAX_LENGTH:,}. Crop the data or split it into several files."
                )
        name = _choose(dataset, options.variable)
        array = _labelled(path, dataset, name)
        if str(dataset.attrs.get("source")).startswith("pysteps v"):
            array = _pysteps_forecast(array, dataset[name])
    array.attrs["format"] = "Zarr" if path.is_dir() else "NetCDF"
    return array


def _deferred(path: Path, name: Hashable, variable: xr.Variable) -> xr.Variable:
    """The variable, read from a file that is opened anew each time, so that none stays open."""
    sizes = {str(dim): size for dim, size in variable.sizes.items()}
    deferred = on_demand(sizes, functools.partial(_read, path, name), variable.attrs)
    default_fill = _DEFAULT_FILLS.get(str(variable.encoding.get("dtype")))
    if default_fill and "_FillValue" not in variable.encoding:
        deferred.attrs.setdefault("nodata", default_fill)
    packing = variable.encoding.keys() & {"scale_factor", "add_offset"}
    deferred.encoding = {key: variable.encoding[key] for key in packing}
    return deferred


def _read(path: Path, name: Hashable, keys: Keys) -> np.ndarray:
    with open_dataset(path) as dataset, np.errstate(over="ignore"):
        return dataset.variables[name][tuple(keys.values())].values.astype(np.float32, copy=False)


def _pysteps_forecast(array: xr.DataArray, stored: xr.DataArray) -> xr.DataArray:
    """pysteps counts time from the forecast's start, and labels decibels as mm/h."""
    start = to_utc(xr.Variable((), 0, array["time"].attrs))[0]
    array = array.assign_coords({REFERENCE_TIME: start})
    if stored.name == "hourly_precip_accum":
        array.attrs["units"] = "mm h-1"
    check_map(*stored.shape[-2:])
    if stored.name == "precip_intensity" and stored[(0,) * (stored.ndim - 2)].min() < -1:
        logging.getLogger(__name__).warning("pysteps' rates are negative: reading them as dBR.")
        array.attrs["units"] = "dBR"
    return array


def _choose(dataset: xr.Dataset, wanted: str | None) -> Hashable:
    """The variable that holds rain: by its customary name, its standard name or its units."""
    maps = {
        name: variable
        for name, variable in dataset.data_vars.variables.items()
        if sum(size > 1 for size in variable.shape) >= 2
        and not role_of(name, variable)
        and not str(name).endswith(("bounds", "bnds"))
    }
    if wanted in maps:
        return wanted
    names = {str(name).lower(): name for name in maps}
    tests = (
        [names[name] for name in RAIN_NAMES if name in names][:1],
        [name for name in maps if _names_rain(f"{name} {maps[name].attrs.get('standard_name')}")],
        [name for name in maps if _has_rain_units(maps[name])],
        [name for name in maps if not str(name).lower().startswith(_RHO_HV)],
    )
    for found in () if wanted else tests:
        if len(found) == 1:
            return found[0]
    if not maps:
        raise InputError(
            "It holds no map of rain or reflectivity in its root group. Leave it out, or flatten "
            "its groups with `ncks -G :`."
        )
    raise InputError(
        f"It has no variable {'named ' + repr(wanted) if wanted else 'that is clearly the rain'}. "
        f"Choose among {', '.join(map(str, maps))} with --variable or `variable=`."
    )


def _names_rain(text: str) -> bool:
    return any(word in text.lower() for word in ("precip", "rainfall", "rain_", "reflectivity"))


def _has_rain_units(variable: xr.Variable) -> bool:
    units = str(variable.attrs.get("units"))
    try:
        return parse_units(units).depth < 1000  # heights and winds are in metres too
    except InputError:
        return False


def _labelled(path: Path, dataset: xr.Dataset, name: Hashable) -> xr.DataArray:
    """The variable, with all that the rest of the file says about it as coordinates."""
    variable = dataset.variables[name]
    coords: dict[Hashable, xr.Variable] = {}
    for key, other in dataset.variables.items():
        if other.ndim <= 1 and set(other.dims) <= set(variable.dims):
            if str(other.attrs.get("standard_name")) == REFERENCE_TIME and key not in other.dims:
                coords[REFERENCE_TIME] = other.load()
            elif key in dataset.coords or role_of(key, other) or projection.is_mapping(other):
                coords[key] = other.load()
        elif str(key).lower() in _RHO_HV and set(other.dims) == set(variable.dims):
            coords["rho_hv"] = _deferred(path, key, other)
        elif projection.is_mapping(other):
            coords[key] = xr.Variable((), 0, other.attrs)
    mappings = [key for key, coord in coords.items() if projection.is_mapping(coord)]
    # A PROJ string says more than pysteps' grid mappings, which lack the ellipsoid.
    complete = any("crs_wkt" in coords[key].attrs for key in mappings)
    if not complete and (mapping := projection.mapping_from_text(dataset.attrs | variable.attrs)):
        coords = {key: coord for key, coord in coords.items() if key not in mappings}
        coords["crs"] = xr.Variable((), 0, mapping)
    if (period := _period(dataset, coords)) is not None:
        coords[PERIOD] = period
    values = _deferred(path, name, variable)
    shared = {key: dataset.attrs[key] for key in ("zr_a", "zr_b", *FLAGS) if key in dataset.attrs}
    values.attrs = shared | values.attrs
    if not {"y", "x"} <= {role_of(key, coord) for key, coord in coords.items() if coord.ndim}:
        coords |= _from_latitudes(dataset, variable)
    array = xr.DataArray(values, xr.Coordinates(coords, indexes={}))
    array.encoding = values.encoding
    unnamed = all(re.fullmatch(r"(phony_)?dim_\d+", str(dim)) for dim in array.dims)
    if unnamed and array.ndim <= 3 and not any(coord.ndim for coord in coords.values()):
        return array.rename(dict(zip(array.dims, ("time", "y", "x")[-array.ndim :], strict=True)))
    return array


def _from_latitudes(dataset: xr.Dataset, rain: xr.Variable) -> dict[Hashable, xr.Variable]:
    """y and x for a file that gives only 2-D latitudes and longitudes.

    If those follow the axes, they are the coordinates. Otherwise the projection is unknown, and
    the grid is a local one with the spacing and directions found at its middle.
    """
    planes = {
        role_of(key, variable): variable
        for key, variable in dataset.variables.items()
        if variable.ndim == 2 and set(variable.dims) <= set(rain.dims)
    }
    if not {"y", "x"} <= planes.keys():
        return {}
    check_map(*planes["y"].shape)
    latitude = planes["y"].load()
    if np.ptp(latitude.values[0]) > np.ptp(latitude.values[:, 0]):
        latitude = latitude.T
    (y_dim, x_dim), lat = latitude.dims, latitude.values
    lon = planes["x"].transpose(y_dim, x_dim).values
    if np.ptp(lat, axis=1).max() < 1e-4 and np.ptp(lon, axis=0).max() < 1e-4:
        y, x = lat[:, 0], lon[0]
        units = "degrees_north", "degrees_east"
    else:
        row, column = (size // 2 - 1 for size in lat.shape)
        here, beside = (row, column), ((row + 1, column), (row, column + 1))
        geod = pyproj.Geod(ellps="WGS84")
        dy, dx = (geod.inv(lon[here], lat[here], lon[at], lat[at])[2] for at in beside)
        y = np.arange(lat.shape[0]) * np.copysign(dy, lat[beside[0]] - lat[here])
        x = np.arange(lat.shape[1]) * np.copysign(dx, lon[beside[1]] - lon[here])
        units = "m", "m"
    return {
        y_dim: xr.Variable(y_dim, y, {"units": units[0], "axis": "Y"}),
        x_dim: xr.Variable(x_dim, x, {"units": units[1], "axis": "X"}),
    }


def _period(dataset: xr.Dataset, coords: dict[Hashable, xr.Variable]) -> xr.Variable | None:
    """The seconds that each frame covers, from CF time bounds or the Bureau's `start_time`."""
    if re.search(r"cdo .*\b(tim|timsel|hour|day)sum\b", str(dataset.attrs.get("history"))):
        return None  # CDO bounds a sum by its first and last stamps, which is one frame short
    for key, time in coords.items():
        if role_of(key, time) != "time":
            continue
        bounds = str(time.attrs.get("bounds"))
        if bounds in dataset.variables:
            edges = xr.Variable("edge", dataset[bounds].values.ravel(), time.attrs)
            start, end = to_utc(edges).reshape(-1, 2).T
        elif key == "valid_time" and "start_time" in coords:
            start, end = to_utc(coords["start_time"]), to_utc(time)
        else:
            continue
        if (end != start).all():
            return xr.Variable(time.dims, np.abs(seconds(end - start)).reshape(time.shape))
    return None
