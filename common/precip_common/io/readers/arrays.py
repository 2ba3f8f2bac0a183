"""NumPy's .npy and .npz, as (y, x) or (time, y, x) with row 0 north. Nothing is unpickled."""

import functools
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np
import xarray as xr

from precip_common.errors import InputError
from precip_common.fields.axes import role_of
from precip_common.fields.limits import MAX_LENGTH, check_load, check_map
from precip_common.io.lazy import Keys, on_demand, select
from precip_common.io.readers.base import Options, seekable
from precip_common.io.readers.choice import RAIN_NAMES


def _declared(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    major, _ = np.lib.format.read_magic(file)
    parse = (
        np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    )
    shape, _, dtype = parse(file)
    return shape, dtype


def _variable(
    path: Path, name: str | None, shape: tuple[int, ...], dtype: np.dtype, extra: list[str]
) -> xr.Variable:
    """`extra` names the axes besides time, y and x that the file gives coordinates for."""
    if dtype.hasobject:
        raise InputError("It holds pickled objects, which are never loaded. Save a numeric array.")
    dims = [role for role in ("member", "time", "z", "y", "x") if role in (*extra, "time", *"yx")]
    if max(shape, default=0) > MAX_LENGTH:
        raise InputError(f"Its shape {shape} is too large: the limit is {MAX_LENGTH:,} an axis.")
    if len(shape) > len(dims):  # a batch or channel axis
        shape = tuple(size for size in shape if size != 1)
    if len(shape) == len(dims) - 1:
        shape = (*shape[: dims.index("time")], 1, *shape[dims.index("time") :])
    if len(shape) != len(dims) or dtype.kind not in "iuf":
        raise InputError(
            f"It holds {dtype} of shape {shape}, but rain is numbers as (y, x) or (time, y, x). "
            "For more axes, save an .npz with a `z` or `member` array."
        )
    check_map(*shape[-2:])
    sizes = dict(zip(dims, shape, strict=True))
    return on_demand(sizes, functools.partial(_read, path, name, shape), {"format": "NumPy"})


def _load(path: Path, name: str | None) -> np.ndarray:
    source = seekable(path)
    if name is None:
        return np.load(source, mmap_mode="r" if source is path else None, allow_pickle=False)
    with np.load(source, allow_pickle=False) as arrays:
        return arrays[name]


def _read(path: Path, name: str | None, shape: tuple[int, ...], keys: Keys) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.array(select(_load(path, name).reshape(shape), keys), np.float32)


def read_npy(path: Path, options: Options) -> xr.DataArray:
    """The one array, which has no coordinates."""
    source = seekable(path)
    with source.open("rb") if isinstance(source, Path) else source as file:
        shape, dtype = _declared(file)
    variable = _variable(path, None, shape, dtype, [])
    if source is path:
        _load(path, None)  # mapping it finds a truncated file
    else:
        check_load(shape)
    return xr.DataArray(variable)


def read_npz(path: Path, options: Options) -> xr.DataArray:
    """Arrays named time, y, x, z and member are coordinates, and `units` gives the units."""
    headers = {}
    with zipfile.ZipFile(seekable(path)) as archive:
        for entry in archive.namelist():
            if entry.endswith(".npy"):
                with archive.open(entry) as file:
                    headers[entry.removesuffix(".npy")] = _declared(file)
    if not headers:
        raise InputError("It is a zip archive, but not an .npz. Unpack it first.")
    maps = [n for n, (shape, _) in headers.items() if len(shape) >= 2 and not role_of(n)]
    wanted = [options.variable] if options.variable else maps if len(maps) == 1 else RAIN_NAMES
    name = next((name for name in wanted if name in maps), None)
    if name is None:
        raise InputError(
            f"None of its arrays ({', '.join(headers)}) is clearly the rain. Name it with "
            "--variable or `variable=`. Pickled objects are never loaded."
        )
    small: dict[str, Any] = {
        key: _load(path, key)
        for key, (shape, dtype) in headers.items()
        if len(shape) <= 1
        and max(shape, default=1) * dtype.itemsize <= 8 * MAX_LENGTH
        and not dtype.hasobject
        and (key == "units" or role_of(key))
    }
    roles = {role: key for key in small if (role := role_of(key))}
    variable = _variable(path, name, *headers[name], list(roles))
    check_load(variable.shape)
    if "units" in small:
        variable.attrs["units"] = small["units"].astype(str).item()
    coords = {key: (role, np.atleast_1d(small[key])) for role, key in roles.items()}
    return xr.DataArray(variable, coords)
