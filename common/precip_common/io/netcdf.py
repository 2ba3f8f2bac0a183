"""CF NetCDF files that appear whole or not at all.

xarray writes the coordinates. The maps go to HDF5 as finished chunks, which threads compress
without loss, by ISA-L's fast encoder of the deflate format that every NetCDF library reads.
"""

import functools
import io
import itertools
import math
from collections.abc import Hashable, Iterable, Iterator, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import h5netcdf
import h5py
import numpy as np
import xarray as xr
from isal import isal_zlib

from precip_common.errors import InputError
from precip_common.fields import projection
from precip_common.fields.axes import ROLES, role_of
from precip_common.fields.grid import metres_in
from precip_common.files import replacing

_TIME = {"units": "seconds since 1970-01-01 00:00:00", "dtype": "float64", "_FillValue": None}
_CHUNK = 1024  # cells along a side, at most: a window of a large map is read without the rest
_BATCH = 2**22  # values that are compressed at once, unless one frame has more
_THREADS = 4  # more would outrun a disk


def write_netcdf(dataset: xr.Dataset | xr.DataArray, path: str | Path) -> None:
    """Writes compressed CF NetCDF-4, with y and x last, as GDAL expects them."""
    if isinstance(dataset, xr.DataArray):
        dataset = dataset.to_dataset(name=dataset.name or "precip_rate")
    _write([dataset], path, growing=False)


def write_members(members: Iterable[xr.Dataset], path: str | Path) -> None:
    """`write_netcdf` for a forecast that arrives in parts, which are joined along `member`."""
    _write(members, path, growing=True)


class _Sink(io.FileIO):
    """A file that keeps its failures from HDF5, which after one crashes the process on exit."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        rest = whole = memoryview(data).cast("B")
        try:
            while rest:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = error
            return 0

    def check(self) -> None:
        """Raises what was kept."""
        if self.failure:
            raise self.failure


def _write(datasets: Iterable[xr.Dataset], path: str | Path, growing: bool) -> None:
    parts = map(_prepared, datasets)
    try:
        with replacing(path) as partial, _Sink(partial, "w+") as sink:
            if (part := next(parts, None)) is None:
                raise InputError("There are no members to write; ask for at least one.")
            sink.write(_outline(part, ["member"] if growing and "member" in part.dims else []))
            sink.check()
            with h5py.File(sink, "r+") as file, ThreadPoolExecutor(_THREADS) as pool:
                start = 0
                while part is not None:
                    _append(file, part, start, pool, sink)
                    start += part.sizes.get("member", 1)
                    del part  # one in memory at a time
                    part = next(parts, None)
            sink.check()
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
    """A shallow copy in CF's order of dimensions, whose grid mapping suits GDAL and CDO."""
    dataset = dataset.copy()
    roles = {dim: role_of(dim, dataset.variables.get(dim)) for dim in dataset.dims}
    rank = {dim: ROLES.index(role) if role else 0.5 for dim, role in roles.items()}
    for variable in dataset.variables.values():
        if (bounds := variable.attrs.get("bounds")) in dataset.variables:
            rank[dataset[bounds].dims[-1]] = len(ROLES)
        elif bounds:
            variable.attrs.pop("bounds")
    dataset = dataset.transpose(*sorted(rank, key=rank.__getitem__))
    mappings = [name for name, var in dataset.variables.items() if projection.is_mapping(var)]
    x = next((dataset[dim].attrs for dim, role in roles.items() if role == "x"), {})
    if not mappings and x.get("standard_name") == "longitude":
        dataset.coords["crs"] = xr.Variable((), np.int32(0), projection.to_mapping("EPSG:4326"))
        mappings = ["crs"]
    for name, variable in dataset.variables.items():
        attrs = variable.attrs
        if name in mappings:
            attrs = projection.for_file(attrs, metres_in(x.get("units")) or 1.0)
        elif (
            mappings
            and name in dataset.data_vars
            and {"y", "x"} <= {roles[dim] for dim in variable.dims}
        ):
            attrs.setdefault("grid_mapping", mappings[0])
        variable.attrs, variable.encoding = _storable(attrs), {}
    dataset.attrs = _storable({"Conventions": "CF-1.8"} | dataset.attrs)
    return dataset


def _is_map(variable: xr.Variable) -> bool:
    numeric = variable.dtype.kind in "iuf" and variable.size > 0
    return numeric and variable.ndim >= 2 and "member" not in variable.dims[-2:]


def _outline(dataset: xr.Dataset, unlimited: list[str]) -> bytes:
    """The file with all but the values of its maps."""
    variables, attrs = xr.conventions.encode_dataset_coordinates(dataset)
    # CDO warns of a grid mapping among a variable's coordinates. xarray finds it in the file's.
    mappings = [str(n) for n, v in dataset.coords.variables.items() if projection.is_mapping(v)]
    for variable in variables.values():
        listed = variable.attrs.pop("coordinates", "").split()
        if others := [name for name in listed if name not in mappings]:
            variable.attrs["coordinates"] = " ".join(others)
    if shared := sorted({*attrs.get("coordinates", "").split(), *mappings}):
        attrs["coordinates"] = " ".join(shared)
    maps = {name: variables.pop(name) for name in list(variables) if _is_map(variables[name])}
    encoding: dict[Hashable, dict[str, Any]] = {
        name: dict(_TIME) if variable.dtype.kind == "M" else {"_FillValue": None}
        for name, variable in variables.items()
        if variable.dtype.kind == "M" or name in dataset.coords
    }
    rest, content = xr.Dataset(variables, attrs=attrs), io.BytesIO()
    growing = [dim for dim in unlimited if dim in rest.dims]
    rest.to_netcdf(content, engine="h5netcdf", encoding=encoding, unlimited_dims=growing)
    with h5netcdf.File(content, "a") as file:
        for dim in [dim for dim in dataset.dims if dim not in rest.dims]:
            file.dimensions[dim] = None if dim in unlimited else dataset.sizes[dim]
        for name, variable in maps.items():
            sides = [math.ceil(n / math.ceil(n / _CHUNK)) for n in variable.shape[-2:]]
            nan = np.nan if variable.dtype.kind == "f" else None
            file.create_variable(
                name,
                variable.dims,
                variable.dtype.newbyteorder("="),
                fillvalue=variable.attrs.pop("_FillValue", nan),
                chunks=(1,) * (variable.ndim - 2) + tuple(sides),
                compression="gzip",
                compression_opts=1,
                shuffle=True,
            ).attrs.update(variable.attrs)
    return content.getvalue()


def _append(file: h5py.File, part: xr.Dataset, start: int, pool: Executor, sink: _Sink) -> None:
    """Writes the maps of `part`, whose first member is the file's number `start`."""
    for name, variable in part.variables.items():
        stored, offset = file[name], [start * (dim == "member") for dim in variable.dims]
        if "member" in variable.dims:
            end = start + part.sizes["member"]
            for each in stored, file["member"]:
                axis = variable.dims.index("member") if each is stored else 0
                if each.shape[axis] < end:
                    each.resize(end, axis)
        elif start:
            continue
        if _is_map(variable):
            for corner, chunk in _chunks(variable, stored.chunks[-2:], pool):
                stored.id.write_direct_chunk(tuple(np.add(corner, offset)), chunk)
                sink.check()
        elif start:
            stored[tuple(slice(first, None) for first in offset)] = variable.values


def _chunks(
    variable: xr.Variable, sides: tuple[int, int], pool: Executor
) -> Iterator[tuple[tuple[int, ...], bytes]]:
    """Each chunk's corner and bytes. Values that are still in files are read a batch at a time."""
    axis = int(variable.dims[0] == "member" and variable.ndim > 3)  # that of time, as a rule
    length, frame = variable.shape[axis], math.prod(variable.shape[axis + 1 :])
    count = max(_BATCH // frame, 1) if variable.ndim > 2 else length
    for *outer, first in itertools.product(
        *map(range, variable.shape[:axis]), range(0, length, count)
    ):
        batch = variable[(*(slice(n, n + 1) for n in outer), slice(first, first + count))].values
        steps = (1,) * (batch.ndim - 2) + sides
        corners = list(itertools.product(*map(range, [0] * batch.ndim, batch.shape, steps)))
        origin = (*outer, first) + (0,) * (batch.ndim - axis - 1)
        packed = pool.map(functools.partial(_pack, batch, sides), corners)
        yield from zip(map(tuple, np.add(corners, origin)), packed, strict=True)


def _pack(values: np.ndarray, sides: tuple[int, int], corner: tuple[int, ...]) -> bytes:
    """HDF5's filters: shuffle, which puts the values' first bytes first and so on, and deflate."""
    *leading, row, column = corner
    window = values[tuple(leading)][row : row + sides[0], column : column + sides[1]]
    chunk = np.zeros(sides, values.dtype.newbyteorder("="))  # stored whole at the edges too
    chunk[: window.shape[0], : window.shape[1]] = window
    return isal_zlib.compress(chunk.view(np.uint8).reshape(-1, chunk.itemsize).T.copy(), 1)
