"""Grids that only two-dimensional latitudes and longitudes place on the Earth."""

import re
import weakref
from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np
import pyproj
import xarray as xr

from precip_common.fields import projection
from precip_common.fields.axes import role_of
from precip_common.fields.limits import check_map

_ANGLES = {
    "latitude": re.compile(r"(nav_|x)?lat(s|itude)?|degrees?_?n(orth)?"),
    "longitude": re.compile(r"(nav_|x)?lon(s|g|gitude)?|degrees?_?e(ast)?"),
}
_SAME = 1e-4  # degrees: 11 m


@dataclass(frozen=True, eq=False)
class Positions:
    """The cells' latitudes and longitudes, and the names that the input gave them."""

    names: tuple[str, str]
    degrees: np.ndarray  # (2, y, x)

    @classmethod
    def of(
        cls, array: xr.DataArray, dims: list[Hashable], flips: tuple[int, ...]
    ) -> Positions | None:
        """An array's, along its `dims` y and x, of which `flips` (0, 1) are reversed."""
        found = planes(array)
        if not found or any(set(plane.dims) != set(dims) for plane in found.values()):
            return None
        degrees = np.stack(
            [np.flip(p.load().transpose(*dims).values, flips) for p in found.values()]
        )
        first, second = map(str, found)
        key = first, second, degrees.shape, hash(degrees.tobytes())
        return _KNOWN.setdefault(key, cls((first, second), degrees))

    def matches(self, other: Positions) -> bool:
        """Whether the cells coincide, to 100 m."""
        if self is other:
            return True
        return not (np.abs((self.degrees - other.degrees + 180) % 360 - 180) > 10 * _SAME).any()

    def cropped(self, rows: slice, columns: slice) -> Positions:
        """Those of a window."""
        return replace(self, degrees=self.degrees[:, rows, columns])

    def at(self, rows: np.ndarray, columns: np.ndarray) -> Positions:
        """At fractional indices: linear between the cells' centres, and beyond the outer ones."""
        degrees = self.degrees.astype(np.float64)
        for axis, points in ((1, rows), (2, columns)):
            low = np.clip(np.floor(points).astype(int), 0, degrees.shape[axis] - 2)
            start = degrees.take(low, axis)
            change = (degrees.take(low + 1, axis) - start + 180) % 360 - 180
            degrees = start + change * np.expand_dims(points - low, 2 - axis)
        return replace(self, degrees=degrees.astype(self.degrees.dtype))

    def coords(self, dims: list[str], flips: tuple[int, ...]) -> dict[str, xr.Variable]:
        """As CF coordinates: the inverse of `of`."""
        rows = zip(self.names, self.degrees, _ANGLES, ("north", "east"), strict=True)
        return {
            name: xr.Variable(
                dims, np.flip(values, flips), {"standard_name": angle, "units": f"degrees_{way}"}
            )
            for name, values, angle, way in rows
        }


_KNOWN = weakref.WeakValueDictionary[object, Positions]()  # the files of a feed share one copy


def angle_of(name: Hashable, variable: xr.Variable) -> str | None:
    """`latitude` or `longitude`, if the variable holds one."""
    hints = [name, variable.attrs.get("standard_name"), variable.attrs.get("units")]
    for angle, pattern in _ANGLES.items():
        if any(pattern.fullmatch(str(hint).lower()) for hint in hints):
            return angle
    return None


def planes(array: xr.DataArray) -> dict[Hashable, xr.Variable]:
    """Latitude and longitude as maps, or nothing. Of WRF's, which repeat in time, the first."""
    found = {}
    for name, variable in array.coords.variables.items():
        if variable.ndim >= 2 and (angle := angle_of(name, variable)):
            check_map(*variable.shape[-2:])
            found[angle] = name, variable[(0,) * (variable.ndim - 2)]
    return dict(found[angle] for angle in _ANGLES) if len(found) == 2 else {}


def located(array: xr.DataArray) -> xr.DataArray:
    """`array` with y and x from its latitudes and longitudes, unless it has usable ones.

    If the angles follow the axes, they are the coordinates. Otherwise they are projected by the
    grid mapping. Without one the grid is local, with the spacing and directions at its middle.
    """
    if not (found := planes(array)):
        return array
    (latitude, longitude), variables = found.values(), array.coords.variables
    mapping = projection.find_mapping(array)[1]
    own = {
        v.dims[0]: k for k, v in variables.items() if v.ndim == 1 and role_of(k, v) in ("y", "x")
    }
    dims = list(latitude.dims)
    if min(latitude.shape) < 2 or all(
        dim in own
        and (variables[own[dim]].attrs.get("units") or _projected(variables[own[dim]], mapping))
        for dim in dims
    ):
        return array
    lat, lon = (
        plane.load().transpose(*dims).values.astype(float) for plane in (latitude, longitude)
    )
    along = [np.nansum(np.abs(np.diff(lat, axis=axis))) for axis in (0, 1)]
    if role_of(dims[0]) == "x" or (role_of(dims[0]) != "y" and along[1] > along[0]):
        dims, lat, lon = dims[::-1], lat.T, lon.T
    row, column = (size // 2 for size in lat.shape)
    units = "m", "m"
    if np.ptp(lat, axis=1).max() < _SAME and np.ptp(lon, axis=0).max() < _SAME:
        y, x, units = lat[:, 0], lon[0], ("degrees_north", "degrees_east")
    elif mapping and not projection.is_geographic(mapping):
        proj = pyproj.Proj(projection.in_units(projection.to_crs(mapping), 1.0))
        y, x = proj(lon[:, column], lat[:, column])[1], proj(lon[row], lat[row])[0]
    else:
        given = [variables[own[dim]].values if dim in own else None for dim in dims]
        y = _local(lat[:, column], lon[:, column], given[0], northwards=True)
        x = _local(lat[row], lon[row], given[1], northwards=False)
    return array.assign_coords(
        {
            dim: xr.Variable((dim,), values, {"units": unit, "axis": axis})
            for dim, values, unit, axis in zip(dims, (y, x), units, "YX", strict=True)
        }
    )


def _projected(axis: xr.Variable, mapping: dict) -> bool:
    """Whether an axis with no units is in those of a mapping, and no mere count of cells."""
    return bool(mapping) and abs(np.diff(axis.values[:2].astype(float))[0]) >= 20


def _local(
    lat: np.ndarray, lon: np.ndarray, given: np.ndarray | None, northwards: bool
) -> np.ndarray:
    """Metres along a line of cells. The file's own numbers serve, if they are metres or km."""
    first, last = max(len(lat) // 2 - 8, 0), min(len(lat) // 2 + 8, len(lat) - 1)
    length = pyproj.Geod(ellps="WGS84").inv(lon[first], lat[first], lon[last], lat[last])[2]
    forwards = lat[last] - lat[first] if northwards else (lon[last] - lon[first] + 180) % 360 - 180
    step = np.copysign(length / (last - first), forwards)
    if given is not None and abs(own := float(given[1]) - float(given[0])) != 1:
        for metres in 1, 1000:
            if 0.8 < own * metres / step < 1.25:  # within a projection's scale error
                return given * float(metres)
    return step * np.arange(len(lat))
