"""CF NetCDF files that appear whole or not at all.

xarray writes the coordinates. The maps go to HDF5 as finished chunks, which threads compress
without loss, by ISA-L's fast encoder of the deflate format that every NetCDF library reads.
"""

import contextlib
import functools
import io
import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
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
_BAND_CHUNK = 16, 8192  # in a file that is written in bands, which then seldom split a chunk
_BATCH = 2**22  # values that are compressed at once, unless one frame has more
_THREADS = 4  # more would outrun a disk


def write_netcdf(dataset: xr.Dataset | xr.DataArray, path: str | Path) -> None:
    """Writes compressed CF NetCDF-4, with y and x last, as GDAL expects them."""
    if isinstance(dataset, xr.DataArray):
        dataset = dataset.to_dataset(name=dataset.name or "precip_rate")
    with writing(path) as write:
        write(dataset)


def write_members(members: Iterable[xr.Dataset], path: str | Path) -> None:
    """`write_netcdf` for a forecast that arrives in parts, which are joined along `member`."""
    with writing(path, growing=True) as write:
        start = 0
        for part in members:
            write(part, member=start)
            start += part.sizes.get("member", 1)
            del part  # one in memory at a time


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


@contextlib.contextmanager
def writing(
    path: str | Path, growing: bool = False, axes: Mapping[str, np.ndarray] | None = None
) -> Iterator[Callable[..., None]]:
    """Gives `write(part, **first indices by dimension)`, for the parts of one file.

    The first part has every variable. With `growing`, later ones add members. `axes` has the whole
    y coordinate under its name, where parts may be bands of rows.
    """
    try:
        with replacing(path) as partial, _Sink(partial, "w+") as sink:
            with contextlib.ExitStack() as stack:
                pool, files = stack.enter_context(ThreadPoolExecutor(_THREADS)), list[h5py.File]()

                def write(part: xr.Dataset, **offsets: int) -> None:
                    part = _prepared(part)
                    if not files:
                        unlimited = ["member"] if growing and "member" in part.dims else []
                        sink.write(_outline(part, unlimited, axes or {}))
                        sink.check()
                        files.append(stack.enter_context(h5py.File(sink, "r+")))
                    _append(files[0], part, offsets, pool, sink)

                yield write
            sink.check()
            if not files:
                raise InputError("There are no members to write; ask for at least one.")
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


def _outline(dataset: xr.Dataset, unlimited: list[str], axes: Mapping[str, np.ndarray]) -> bytes:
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
    banded = {dim for dim, values in axes.items() if len(values) > dataset.sizes[dim]}
    variables |= {dim: xr.Variable(dim, axes[dim], variables[dim].attrs) for dim in banded}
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
            if (y := variable.dims[-2]) in banded:
                sides = np.minimum(_BAND_CHUNK, (len(axes[y]), variable.shape[-1])).tolist()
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


def _append(
    file: h5py.File, part: xr.Dataset, offsets: Mapping[Any, int], pool: Executor, sink: _Sink
) -> None:
    """Writes the maps of `part` from the file's indices `offsets` on."""
    start = offsets.get("member", 0)
    for name, variable in part.variables.items():
        stored, offset = file[name], [offsets.get(dim, 0) for dim in variable.dims]
        if "member" in variable.dims:
            end = start + part.sizes["member"]
            for each in stored, file["member"]:
                axis = variable.dims.index("member") if each is stored else 0
                if each.shape[axis] < end:
                    each.resize(end, axis)
        elif start:
            continue
        if _is_map(variable):
            for origin, batch in _batches(variable):
                _store(stored, np.add(origin, offset), batch, pool)
                sink.check()
        elif start:
            stored[_box(offset, variable.shape)] = variable.values


def _batches(variable: xr.Variable) -> Iterator[tuple[tuple[int, ...], np.ndarray]]:
    """Whole maps with their first index, so that values still in files are read in parts."""
    axis = int(variable.dims[0] == "member" and variable.ndim > 3)  # that of time, as a rule
    length, frame = variable.shape[axis], math.prod(variable.shape[axis + 1 :])
    count = max(_BATCH // frame, 1) if variable.ndim > 2 else length
    for *outer, first in itertools.product(
        *map(range, variable.shape[:axis]), range(0, length, count)
    ):
        batch = variable[(*(slice(n, n + 1) for n in outer), slice(first, first + count))].values
        yield (*outer, first) + (0,) * (batch.ndim - axis - 1), batch


def _store(stored: h5py.Dataset, origin: np.ndarray, batch: np.ndarray, pool: Executor) -> None:
    """Whole chunks go in finished. HDF5 itself merges the rows of those that two bands share."""
    sides, top, (height, width) = stored.chunks[-2:], origin[-2], batch.shape[-2:]
    first = min(-top % sides[0], height)
    rest = (top + height) % sides[0] if top + height < stored.shape[-2] else 0
    last = max(height - rest, first)
    steps = *map(range, batch.shape[:-2]), range(first, last, sides[0]), range(0, width, sides[1])
    corners = list(itertools.product(*steps))
    packed = pool.map(functools.partial(_pack, batch, sides), corners)
    for corner, chunk in zip(corners, packed, strict=True):
        stored.id.write_direct_chunk(tuple(origin + corner), chunk)
    for low, high in (0, first), (last, height):
        if (rows := batch[..., low:high, :]).size:
            stored[_box([*origin[:-2], top + low, 0], rows.shape)] = rows
            stored.flush()


def _box(origin: Iterable[int], shape: Iterable[int]) -> tuple[slice, ...]:
    return tuple(slice(first, first + size) for first, size in zip(origin, shape, strict=True))


def _pack(values: np.ndarray, sides: tuple[int, int], corner: tuple[int, ...]) -> bytes:
    """HDF5's filters: shuffle, which puts the values' first bytes first and so on, and deflate."""
    *leading, row, column = corner
    window = values[tuple(leading)][row : row + sides[0], column : column + sides[1]]
    chunk = np.zeros(sides, values.dtype.newbyteorder("="))  # stored whole at the edges too
    chunk[: window.shape[0], : window.shape[1]] = window
    return isal_zlib.compress(chunk.view(np.uint8).reshape(-1, chunk.itemsize).T.copy(), 1)
