"""CF NetCDF and Zarr, including the Bureau of Meteorology's products and pysteps' forecasts."""

from collections.abc import Hashable
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from precip_common.errors import InputError
from precip_common.fields import projection
from precip_common.fields.axes import REFERENCE_TIME, role_of
from precip_common.fields.field import FLAGS
from precip_common.fields.limits import MAX_LENGTH
from precip_common.fields.readers.base import Options, head
from precip_common.fields.series import PERIOD
from precip_common.fields.times import seconds, to_utc
from precip_common.fields.units import parse_units

_NAMES = (
    "precip_rate precip_intensity precip_accum precipitation precipitation_rate rainrate rain_rate "
    "rainfall_rate rainfall_amount rainfall rain precip pr tp rr reflectivity dbzh dbz"
)
_RHO_HV = ("rho_hv", "rhohv", "cross_correlation_ratio")


def open_dataset(path: Path) -> xr.Dataset:
    """Opens without reading any coordinate, whose declared length may be vast."""
    source: Any = path
    if path.is_dir():
        options: dict[str, Any] = {"engine": "zarr", "consolidated": False}
    elif head(path).startswith(b"CDF"):
        options = {"engine": "scipy"}
    else:
        options = {"engine": "h5netcdf", "phony_dims": "access"}
    return xr.open_dataset(
        source,
        decode_times=False,
        decode_timedelta=False,
        create_default_indexes=False,
        cache=False,
        **options,
    )


def read(path: Path, options: Options) -> xr.DataArray:
    with open_dataset(path) as dataset:
        for dim, size in dataset.sizes.items():
            if size > MAX_LENGTH:
                raise InputError(
                    f"The dimension {dim!r} of length {size} is too large: "
                    f"the limit is {MAX_LENGTH:,}. Crop the data or split it into several files."
                )
        array = _labelled(dataset, _choose(dataset, options.variable))
    array.attrs["format"] = "Zarr" if path.is_dir() else "NetCDF"
    array.set_close(dataset.close)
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
        [names[name] for name in _NAMES.split() if name in names][:1],
        [name for name in maps if _names_rain(f"{name} {maps[name].attrs.get('standard_name')}")],
        [name for name in maps if _has_rain_units(maps[name])],
        [name for name in maps if not str(name).lower().startswith(_RHO_HV)],
    )
    for found in () if wanted else tests:
        if len(found) == 1:
            return found[0]
    if not maps:
        raise InputError("It holds no map of rain or reflectivity. Leave it out.")
    raise InputError(
        f"It has no variable {'named ' + repr(wanted) if wanted else 'that is clearly the rain'}. "
        f"Choose among {', '.join(map(str, maps))} with `variable=`."
    )


def _names_rain(text: str) -> bool:
    return any(word in text.lower() for word in ("precip", "rainfall", "rain_", "reflectivity"))


def _has_rain_units(variable: xr.Variable) -> bool:
    units = str(variable.attrs.get("units"))
    try:
        return parse_units(units).depth < 1000  # heights and winds are in metres too
    except InputError:
        return False


def _labelled(dataset: xr.Dataset, name: Hashable) -> xr.DataArray:
    """The variable, with all that the rest of the file says about it as coordinates."""
    variable, others = dataset.variables[name], dataset.variables
    coords: dict[Hashable, Any] = {}
    for key, other in others.items():
        if other.ndim <= 1 and set(other.dims) <= set(variable.dims):
            if str(other.attrs.get("standard_name")) == REFERENCE_TIME and other.size == 1:
                coords[REFERENCE_TIME] = other.load()
            elif key in dataset.coords or role_of(key, other) or projection.is_mapping(other):
                coords[key] = other.load()
        elif str(key).lower() in _RHO_HV and set(other.dims) == set(variable.dims):
            coords["rho_hv"] = other
    if not any(projection.is_mapping(coord) for coord in coords.values()):
        variable.attrs.pop("grid_mapping", None)
        if mapping := projection.mapping_from_text(dataset.attrs | variable.attrs):
            coords["crs"] = xr.Variable((), 0, mapping)
    if (period := _period(dataset, coords)) is not None:
        coords[PERIOD] = period
    shared = {key: dataset.attrs[key] for key in ("zr_a", "zr_b", *FLAGS) if key in dataset.attrs}
    array = xr.DataArray(variable, xr.Coordinates(coords, indexes={}))
    array.attrs, array.encoding = shared | variable.attrs, variable.encoding
    return array


def _period(dataset: xr.Dataset, coords: dict[Hashable, xr.Variable]) -> xr.Variable | None:
    """The seconds that each frame covers, from CF time bounds or the Bureau's `start_time`."""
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
