"""CF NetCDF and Zarr, including the Bureau of Meteorology's products and pysteps' forecasts."""

import contextlib
import functools
import logging
import re
from collections.abc import Hashable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from precip_common.errors import InputError
from precip_common.fields import projection
from precip_common.fields.axes import REFERENCE_TIME, find_axes, is_reference, role_of
from precip_common.fields.codes import mrms_codes
from precip_common.fields.faults import FLAGS
from precip_common.fields.grid import Grid
from precip_common.fields.limits import MAX_LENGTH, check_map
from precip_common.fields.notes import NOTES, assume
from precip_common.fields.positions import angle_of, located, planes
from precip_common.fields.times import duration, to_utc
from precip_common.fields.units import size_of
from precip_common.io.lazy import Keys, on_demand
from precip_common.io.readers import wrf
from precip_common.io.readers.base import Options, head, seekable
from precip_common.io.readers.choice import RHO_HV, choose, maps_of
from precip_common.io.readers.periods import with_periods
from precip_common.io.readers.unstated import time_in

_DEFAULT_FILLS = {"int16": -32767, "uint16": 65535}  # in what a NetCDF writer left unwritten
_NOAA_MRMS = 161  # GRIB's number for the centre
Variables = Mapping[Hashable, xr.Variable]


def _opening(path: Path) -> tuple[Any, dict[str, Any]]:
    """xarray's arguments to open without reading any coordinate, whose length may be vast."""
    if path.is_dir():
        options: dict[str, Any] = {"engine": "zarr", "consolidated": False}
    elif (magic := head(path, 4)) == b"CDF\x05":
        raise InputError("It is 64-bit NetCDF 3 (CDF-5). Convert it with `nccopy -k nc4`.")
    elif magic.startswith(b"CDF"):
        options = {"engine": "scipy"}
    else:
        options = {"engine": "h5netcdf", "phony_dims": "access"}
    lazily = ("decode_times", "decode_timedelta", "create_default_indexes", "cache")
    return path if path.is_dir() else seekable(path), options | dict.fromkeys(lazily, False)


def open_dataset(path: Path, group: str = "") -> xr.Dataset:
    """One group of a NetCDF file or Zarr store, with nothing read."""
    source, options = _opening(path)
    if group:
        options["group"] = group
    return xr.open_dataset(source, **options)


@contextlib.contextmanager
def _groups(path: Path, wanted: str | None) -> Iterator[dict[str, xr.Dataset]]:
    """The root, and the groups below it if the rain is not there. Names end in a slash."""
    with contextlib.ExitStack() as stack:
        groups = {"": (root := stack.enter_context(open_dataset(path)))}
        here = wanted in root if wanted else maps_of({str(k): v for k, v in root.variables.items()})
        if not here and (opening := _opening(path))[1]["engine"] != "scipy":
            for name, group in xr.open_groups(opening[0], **opening[1]).items():
                groups[f"{name}/".lstrip("/")] = stack.enter_context(group)
        yield groups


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
    with _groups(path, options.variable) as groups:
        for dim, size in (pair for group in groups.values() for pair in group.sizes.items()):
            if size > MAX_LENGTH:
                raise InputError(
                    f"The dimension {dim!r} of length {size} is too large: "
                    f"the limit is {MAX_LENGTH:,}. Crop the data or split it into several files."
                )
        root = groups[""]
        is_wrf = wrf.is_wrf(root.variables)
        terms = wrf.terms(root.variables, root.attrs, options.variable) if is_wrf else {}
        paths = {
            f"{at}{k}": v
            for at, group in groups.items()
            for k, v in group.data_vars.variables.items()
        }
        terms = terms or {choose(maps_of(paths), options): 1.0}
        above = [at for at in sorted(groups) if next(iter(terms)).startswith(at)]
        places = {key: at for at in above for key in groups[at].variables}  # the nearest wins
        variables = {key: groups[at].variables[key] for key, at in places.items()}
        attrs = {key: value for at in above for key, value in groups[at].attrs.items()}
        name = next(iter(terms)).rpartition("/")[2]
        others = {
            k: _deferred(path, {f"{at}{k}": 1.0}, variables[k])
            for k, at in places.items()
            if _is_plane(k, variables[k], variables[name])
        }
        array = _labelled(name, _deferred(path, terms, variables[name]), variables, others, attrs)
        if is_wrf:
            array = wrf.dated(array, variables, attrs)
        array = with_periods(located(_with_true_pole(array)), variables, attrs)
        if str(attrs.get("source")).startswith("pysteps v"):
            array = _pysteps_forecast(array, root[name])
    array.attrs["format"] = "Zarr" if path.is_dir() else "NetCDF"
    origin = "mrms" if attrs.get("GRIB_centre") in (_NOAA_MRMS, str(_NOAA_MRMS)) else ""
    array.attrs |= mrms_codes(
        origin, array.attrs.get("long_name"), *map(attrs.get, ("title", "source", "history"))
    )
    return array


def _deferred(path: Path, terms: Mapping[str, float], like: xr.Variable) -> xr.Variable:
    """A weighted sum of variables. Their file is opened anew each time, so that none stays open."""
    sizes = {str(dim): size for dim, size in like.sizes.items()}
    deferred = on_demand(sizes, functools.partial(_read, path, terms), like.attrs)
    default_fill = _DEFAULT_FILLS.get(str(like.encoding.get("dtype")))
    if default_fill and "_FillValue" not in like.encoding:
        deferred.attrs.setdefault("nodata", default_fill)
    kept = like.encoding.keys() & {"scale_factor", "add_offset", "dtype", "_Unsigned"}
    deferred.encoding = {key: like.encoding[key] for key in kept}
    return deferred


def _read(path: Path, terms: Mapping[str, float], keys: Keys) -> np.ndarray:
    parts = []
    for name, weight in terms.items():
        group, _, name = name.rpartition("/")
        with open_dataset(path, group) as dataset, np.errstate(over="ignore"):
            values = dataset.variables[name][tuple(keys.values())].values.astype("f4", copy=False)
        parts.append(values if weight == 1 else values * np.float32(weight))
    return functools.reduce(np.add, parts)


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


def _is_plane(key: Hashable, other: xr.Variable, rain: xr.Variable) -> bool:
    """Whether a variable is a map that belongs with the rain."""
    if str(key).lower() in RHO_HV:
        return set(other.dims) == set(rain.dims)
    return other.ndim >= 2 and set(other.dims) <= set(rain.dims) and bool(angle_of(key, other))


def _labelled(
    name: str,
    values: xr.Variable,
    variables: Variables,
    maps: Variables,
    attrs: Mapping[Any, Any],
) -> xr.DataArray:
    """The rain, with all that the rest of the file says about it as coordinates."""
    coords = {"rho_hv" if str(key).lower() in RHO_HV else key: each for key, each in maps.items()}
    for key, other in variables.items():
        if other.ndim and other.size == 1 and not set(other.dims) <= set(values.dims):
            other = other.squeeze()  # such as a time axis of length 1 beside the map
        if other.ndim <= 1 and set(other.dims) <= set(values.dims):
            if is_reference(key, other) and key not in other.dims:
                coords[REFERENCE_TIME] = other.load()
            elif other.dims == (key,) or role_of(key, other) or projection.is_mapping(other):
                coords[key] = other.load()
    dated = [key for key, coord in coords.items() if role_of(key, coord) == "time"]
    for key in dated if len(dated) > 1 else ():
        if is_reference(key, coords[key]):  # a dimension, with the valid times beside it
            coords[REFERENCE_TIME] = coords[key].to_base_variable()
    if not dated and sum(size > 1 for size in values.shape) == 2:
        stamp = attrs.get("nominal_product_time")
        if stamp is not None and (time := time_in(str(stamp))) is not None:
            coords["time"] = xr.Variable((), time)
    if len(dated) == 1 and REFERENCE_TIME not in coords:
        coords |= _start(coords[dated[0]], variables, attrs)
    values.attrs = {
        k: attrs[k] for k in ("zr_a", "zr_b", *FLAGS, *NOTES) if k in attrs
    } | values.attrs
    array = _mapped(xr.DataArray(values, xr.Coordinates(coords, indexes={}), name=name), attrs)
    array.encoding = values.encoding
    unnamed = all(re.fullmatch(r"(phony_)?dim_\d+", str(dim)) for dim in array.dims)
    if unnamed and array.ndim <= 3 and not any(coord.ndim for coord in coords.values()):
        return array.rename(dict(zip(array.dims, ("time", "y", "x")[-array.ndim :], strict=True)))
    return array


def _start(time: xr.Variable, variables: Variables, attrs: Mapping[Any, Any]) -> dict:
    """The reference time of a forecast that states it only by its leads or in an attribute."""
    for key, lead in variables.items():
        unit = lead.dims in (time.dims, ()) and size_of(str(lead.attrs.get("units")), "s")
        if unit and "forecast_period" in (key, lead.attrs.get("standard_name")):
            starts = to_utc(time) - duration(unit * lead.values.astype(float))
            return {REFERENCE_TIME: xr.Variable(time.dims, starts.reshape(time.shape))}
    start = time_in(str(attrs.get(REFERENCE_TIME)))
    return {} if start is None else {REFERENCE_TIME: xr.Variable((), start)}


def _mapped(array: xr.DataArray, attrs: Mapping[Any, Any]) -> xr.DataArray:
    """The variable's grid mapping wins. Without one, a projection in the file's `attrs` serves.

    pysteps' grid mappings lack the ellipsoid, or all parameters, which its PROJ string has.
    """
    found = [key for key, coord in array.coords.variables.items() if projection.is_mapping(coord)]
    if found and not str(attrs.get("source")).startswith("pysteps v"):
        with contextlib.suppress(InputError):
            if projection.mapping_name(array) in found or not projection.is_geographic(
                array[found[0]].attrs
            ):
                projection.to_crs(projection.find_mapping(array)[1])
                return array
    if mapping := projection.mapping_from_text({**attrs, **array.attrs}):
        return array.drop_vars(found).assign_coords(crs=xr.Variable((), 0, mapping))
    return array


def _with_true_pole(array: xr.DataArray) -> xr.DataArray:
    """Drops a rotated pole that the latitudes contradict: its conventions are often confused."""
    name, mapping = projection.find_mapping(array)
    if "rotated" not in mapping.get("grid_mapping_name", "") or not planes(array):
        return array
    middle = {dim: [(size - 1) // 2, size // 2] for dim, size in array.sizes.items()}
    by_cells = [
        plane.isel(middle, missing_dims="ignore").values for plane in planes(array).values()
    ]
    by_pole = np.reshape(Grid.of(array).middle() or np.full(2, np.nan), (2, 1, 1))
    if not np.abs((by_cells - by_pole + 180) % 360 - 180).min((1, 2)).max() > 1:
        return array
    array, names = array.drop_vars(name), find_axes(array).coords
    for role, angle in ("y", "latitude"), ("x", "longitude"):
        array.coords.variables[names[role]].attrs |= {
            "standard_name": f"grid_{angle}",
            "units": "degrees",
        }
    assume(
        array.attrs, "Its rotated pole contradicts its latitudes and longitudes, which are used."
    )
    return array
