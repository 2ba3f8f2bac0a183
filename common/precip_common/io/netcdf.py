"""CF NetCDF files that appear whole or not at all."""

import contextlib
import io
from collections.abc import Hashable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import h5netcdf
import numpy as np
import xarray as xr

from precip_common.errors import InputError
from precip_common.fields import projection
from precip_common.fields.axes import ROLES, role_of
from precip_common.fields.grid import metres_in
from precip_common.files import replacing, require_space

_TIME = {"units": "seconds since 1970-01-01 00:00:00", "dtype": "float64", "_FillValue": None}
_CHUNK = 1024  # cells along a side: a window of a large map is read without the rest


def write_netcdf(dataset: xr.Dataset | xr.DataArray, path: str | Path) -> None:
    """Writes compressed CF NetCDF-4, with y and x last, as GDAL expects them."""
    if isinstance(dataset, xr.DataArray):
        dataset = dataset.to_dataset(name=dataset.name or "precip_rate")
    with _writing(path) as partial:
        _write(_prepared(dataset), partial)


def write_members(members: Iterable[xr.Dataset], path: str | Path) -> None:
    """`write_netcdf` for a forecast that arrives in parts, which are joined along `member`."""
    parts = map(_prepared, members)
    with _writing(path) as partial:
        if (first := next(parts, None)) is None:
            raise InputError("There are no members to write; ask for at least one.")
        _write(first, partial, unlimited=("member",) if "member" in first.dims else ())
        del first  # one part in memory at a time
        with h5netcdf.File(partial, "a") as file:
            for part in parts:
                require_space(partial.parent, part.nbytes + 2**20, f"The next member of {path}")
                start = file.dimensions["member"].size
                file.resize_dimension("member", start + part.sizes["member"])
                for name, variable in part.variables.items():
                    if "member" in variable.dims:
                        file.variables[name][start:] = variable.values
                file.flush()
                del part


@contextlib.contextmanager
def _writing(path: str | Path) -> Iterator[Path]:
    try:
        with replacing(path) as partial:
            yield partial
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. "
            "Choose a file in a writable folder with enough space."
        ) from error


def _storable(attrs: Mapping[Any, Any]) -> dict[Any, Any]:
    """NetCDF attributes hold only numbers and text."""

    def convert(value: Any) -> Any:
        kind = np.asarray(value).dtype.kind
        if kind == "b":
            return np.asarray(value, np.int8)[()]
        if kind == "U" and not isinstance(value, str):
            return ", ".join(value)
        return value if kind in "iuf" else str(value)

    return {key: convert(value) for key, value in attrs.items() if value is not None}


def _prepared(dataset: xr.Dataset) -> xr.Dataset:
    """A shallow copy in CF's order of dimensions, whose grid mapping has WKT for GDAL."""
    roles = {dim: role_of(dim, dataset.variables.get(dim)) for dim in dataset.dims}
    rank = {dim: ROLES.index(role) if role else 0.5 for dim, role in roles.items()}
    dataset = dataset.transpose(*sorted(rank, key=rank.__getitem__)).copy()
    mappings = [name for name, var in dataset.variables.items() if projection.is_mapping(var)]
    x = next((dataset[dim].attrs for dim, role in roles.items() if role == "x"), {})
    if not mappings and x.get("standard_name") == "longitude":
        dataset.coords["crs"] = xr.Variable((), np.int32(0), projection.to_mapping("EPSG:4326"))
        mappings = ["crs"]
    for name, variable in dataset.variables.items():
        attrs = variable.attrs
        if name in mappings:
            attrs = attrs | _wkt(attrs, metres_in(x.get("units")) or 1.0)
        elif mappings and {"y", "x"} <= {roles[dim] for dim in variable.dims}:
            attrs.setdefault("grid_mapping", mappings[0])
        variable.attrs, variable.encoding = _storable(attrs), {}
    dataset.attrs = _storable({"Conventions": "CF-1.8"} | dataset.attrs)
    return dataset


def _wkt(mapping: Mapping[Any, Any], metres: float) -> dict[str, str]:
    """GDAL places a file by this text, and takes the coordinates to be in its units."""
    try:
        crs = projection.in_units(projection.to_crs(projection.jsonable(mapping)), metres)
    except InputError:
        return {}  # a mapping that PROJ rejects is passed on as it is
    return dict.fromkeys({"crs_wkt"} | mapping.keys() & {"spatial_ref"}, crs.to_wkt())


def _write(dataset: xr.Dataset, path: Path, unlimited: tuple[str, ...] = ()) -> None:
    encoding: dict[Hashable, dict[str, Any]] = {}
    for name, variable in dataset.variables.items():
        if variable.dtype.kind == "M":
            encoding[name] = dict(_TIME)
        elif variable.ndim >= 2:
            chunks = (1,) * (variable.ndim - 2) + tuple(min(n, _CHUNK) for n in variable.shape[-2:])
            # Higher levels take three times as long and save a few per cent.
            encoding[name] = {"zlib": True, "complevel": 1, "shuffle": True, "chunksizes": chunks}
        elif name in dataset.coords:
            encoding[name] = {"_FillValue": None}
    # Built in memory: once one of its own writes has failed, HDF5 crashes the process on exit.
    content = io.BytesIO()
    dataset.to_netcdf(content, engine="h5netcdf", encoding=encoding, unlimited_dims=unlimited)
    path.write_bytes(content.getvalue())
