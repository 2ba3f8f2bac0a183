"""Which dimension of an array is which, whatever their names and order."""

import datetime
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from precip_common.errors import InputError

ROLES = ("member", "time", "z", "y", "x")
REFERENCE_TIME = "forecast_reference_time"
_STARTS = REFERENCE_TIME, "reftime", "init_time"

_NAMES = {
    "member": "member members ens_number ens ensemble ensemble_member realization realisation "
    "number",
    "time": "time times t valid_time datetime date timestamp",
    "z": "z z0 level levels lev height heights altitude alt height_above_ground",
    "y": "y y0 yc lat lats latitude rlat northing north south_north chy row rows ny "
    "projection_y_coordinate grid_latitude",
    "x": "x x0 xc lon lons long longitude rlon easting east west_east chx col cols column columns "
    "nx projection_x_coordinate grid_longitude",
}
_ROLE_OF = {name: role for role, names in _NAMES.items() for name in names.split()}
_ROLE_OF |= {
    f"{degree}{towards}": role
    for degree in ("degree", "degrees")
    for role, ways in (("y", ("_north", "_n", "n")), ("x", ("_east", "_e", "e")))
    for towards in ways
}


@dataclass(frozen=True)
class Axes:
    """An array's dimension and coordinate for each role that it has.

    Other dimensions have length 1. A single time may have a coordinate but no dimension.
    """

    dims: dict[str, Hashable]
    coords: dict[str, Hashable]

    @property
    def roles(self) -> tuple[str, ...]:
        return tuple(role for role in ROLES if role in self.dims or role == "time")

    def read(self, variable: xr.Variable, keys: Mapping[str, slice | np.ndarray]) -> np.ndarray:
        """A new float32 array of the selection, with its axes in the order of `roles`."""
        indexers: dict[Hashable, Any] = dict.fromkeys(variable.dims, 0)
        indexers |= {dim: _as_slice(keys.get(role)) for role, dim in self.dims.items()}
        part = variable.isel(indexers)
        order = [part.get_axis_num(self.dims[role]) for role in ROLES if role in self.dims]
        with np.errstate(over="ignore"):  # float64 fill codes become inf, and then NaN
            values = np.array(part.values.transpose(order), np.float32, order="C")
        if "time" in self.dims:
            return values
        values = np.expand_dims(values, self.roles.index("time"))
        wanted = np.arange(1)[keys.get("time", slice(None))]
        return values if len(wanted) == 1 else values.take(wanted, self.roles.index("time"))


def _as_slice(key: slice | np.ndarray | None) -> slice | np.ndarray:
    """Consecutive indices as a slice, which files read faster and arrays do not copy."""
    if key is None:
        return slice(None)
    if isinstance(key, np.ndarray) and len(key) and (np.diff(key) == 1).all():
        return slice(int(key[0]), int(key[-1]) + 1)
    return key


def role_of(name: Hashable, variable: xr.Variable | None = None) -> str | None:
    """A coordinate's role by its CF attributes, else by its name."""
    attrs = {} if variable is None else variable.attrs
    is_dimension = variable is not None and variable.dims == (name,)
    if is_reference(name, variable) and not is_dimension:
        return None
    if variable is not None and _holds_dates(variable):
        return "time"
    hints = (attrs.get("axis"), attrs.get("standard_name"), name, attrs.get("units"))
    return next(filter(None, (_ROLE_OF.get(str(hint).lower()) for hint in hints)), None)


def is_reference(name: Hashable, variable: xr.Variable | None) -> bool:
    """Whether a coordinate is a forecast's start, which is not its valid time."""
    attrs = {} if variable is None else variable.attrs
    return name in _STARTS or str(attrs.get("standard_name")) == REFERENCE_TIME


def _holds_dates(variable: xr.Variable) -> bool:
    if variable.dtype.kind == "O" and variable.size:
        first = variable.values.flat[0]
        return isinstance(first, datetime.date) or hasattr(first, "calendar")
    return variable.dtype.kind == "M" or " since " in str(variable.attrs.get("units"))


def find_axes(array: xr.DataArray) -> Axes:
    """Refuses an array with no y or x, or with a long dimension that has no role."""
    variables = array.coords.variables
    dims: dict[str, Hashable] = {}
    coords: dict[str, Hashable] = {}
    for dim, size in array.sizes.items():
        along = [name for name, variable in variables.items() if variable.dims == (dim,)]
        along.sort(key=lambda name: (is_reference(name, variables[name]), name != dim))
        found = [(role, name) for name in along if (role := role_of(name, variables[name]))]
        role, name = found[0] if found else (role_of(dim), dim if dim in along else None)
        if role is None or role in dims or (role == "z" and size == 1):
            if size == 1:
                continue
            raise InputError(
                f"The dimension {dim!r} of length {size} is none of time, y, x, z and member. "
                "Rename it, or select one of its entries."
            )
        dims[role] = dim
        if name is not None:
            coords[role] = name
    if "y" not in dims or "x" not in dims:
        raise InputError(f"The data needs y and x dimensions, but it has {array.dims}.")
    if "time" not in dims:
        stamps = [n for n, v in variables.items() if not v.ndim and role_of(n, v) == "time"]
        rank = {"valid_time": 0, "time": 1}
        if stamps:
            coords["time"] = min(stamps, key=lambda name: rank.get(str(name), 2))
    return Axes(dims, coords)
