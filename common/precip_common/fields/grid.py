"""A regular grid, held north-up, that remembers how its input was laid out."""

import dataclasses
import functools
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyproj
import xarray as xr

from precip_common.errors import InputError
from precip_common.fields import projection
from precip_common.fields.axes import Axes, find_axes
from precip_common.fields.limits import check_map
from precip_common.fields.positions import Positions
from precip_common.fields.units import size_of

METRES_PER_DEGREE = 111_195.0  # on the sphere of the Earth's mean radius
_KEPT = ("units", "standard_name", "long_name", "positive", "reference_altitude")
_TOLERANCE = 0.05  # of a cell; coordinates are often stored rounded


@dataclass(frozen=True)
class Layout:
    """How an input named, ordered and directed its axes. The keys are the roles z, y, x, time."""

    names: dict[str, str] = field(default_factory=dict)
    order: tuple[str, ...] = ("time", "z", "y", "x")
    flipped: tuple[str, ...] = ()  # axes that ran against north-up, west-first, bottom-first
    attrs: dict[str, dict[str, Any]] = field(default_factory=dict)
    mapping_name: str = "crs"

    @property
    def flips(self) -> tuple[int, ...]:
        """The flipped axes of a (y, x) map."""
        return tuple(axis for axis, role in enumerate("yx") if role in self.flipped)


@dataclass(frozen=True, eq=False)
class Grid:
    """Cell centres in the input's own units, y descending and x ascending."""

    y: np.ndarray
    x: np.ndarray
    spacing: tuple[float, float]  # (dy, dx) in metres; for degrees, at the middle latitude
    mapping: dict[str, Any] = field(default_factory=dict)  # CF attributes; empty if unknown
    layout: Layout = field(default_factory=Layout)
    positions: Positions | None = None  # where they alone place the grid, so that `crs` is None

    @classmethod
    def of(cls, array: xr.DataArray, axes: Axes | None = None) -> Grid:
        """The grid of any array with y and x coordinates, such as rain or terrain."""
        axes = axes or find_axes(array)
        check_map(*(array.sizes[axes.dims[role]] for role in "yx"))
        mapping_name, mapping = projection.find_mapping(array)
        centres, attrs, spacing, flipped = {}, {}, {}, []
        for role in "yx":
            values, attrs[role] = _horizontal(array, axes, role, mapping)
            if (values[-1] > values[0]) == (role == "y"):
                values = values[::-1]
                flipped.append(role)
            centres[role] = values
            units = attrs[role]["units"]
            scale = METRES_PER_DEGREE if _is_degrees(units) else metres_in(units) or 1.0
            spacing[role] = abs(_step(values)) * scale
        if mapping and projection.is_geographic(mapping) != _is_degrees(attrs["y"]["units"]):
            mapping = {}  # it describes other coordinates than these axes
        mapping = projection.for_axes(mapping, metres_in(attrs["x"]["units"]) or 1.0)
        if _is_degrees(attrs["y"]["units"]):
            if np.abs(centres["y"]).max() > 90.001:
                raise InputError("Latitudes exceed 90 degrees. Check the units of y and x.")
            spacing["x"] *= float(np.cos(np.radians(centres["y"].mean(dtype=np.float64))))
        if "z" in axes.coords:
            z = array.coords.variables[axes.coords["z"]]
            attrs["z"] = _kept(z.attrs)
            if z.values[0] > z.values[-1]:
                flipped.append("z")
        names = {role: str(dim) for role, dim in axes.dims.items() if role != "member"}
        order = tuple(names) if "time" in names else ("time", *names)
        layout = Layout(names, order, tuple(flipped), attrs, mapping_name)
        positions = None
        if not mapping and attrs["y"].get("standard_name") != "latitude":
            positions = Positions.of(array, [axes.dims[role] for role in "yx"], layout.flips)
        y, x = centres.values()
        grid = cls(y, x, (spacing["y"], spacing["x"]), mapping, layout, positions)
        return _on_the_ground(grid) if projection.is_mercator(mapping) else grid

    @classmethod
    def local(cls, shape: Sequence[int], spacing_m: float | tuple[float, float]) -> Grid:
        """A grid in metres with no projection, whose south-west corner is the origin."""
        dy, dx = map(float, np.broadcast_to(spacing_m, 2))
        y, x = (np.arange(shape[0])[::-1] + 0.5) * dy, (np.arange(shape[1]) + 0.5) * dx
        return cls(y, x, (dy, dx))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.y), len(self.x)

    @property
    def units(self) -> str:
        """Those of x: m, km or degrees."""
        return self._attrs("x")["units"]

    @functools.cached_property
    def crs(self) -> pyproj.CRS | None:
        """The projection, in metres or degrees whatever `y` and `x` are in: see `projected`."""
        if self.mapping:
            return projection.in_units(projection.to_crs(self.mapping), 1.0)
        return pyproj.CRS("EPSG:4326") if self._attrs("y")["standard_name"] == "latitude" else None

    def projected(self) -> tuple[np.ndarray, np.ndarray]:
        """(y, x) in float64 and in the units of `crs`: metres, or degrees."""
        scale = metres_in(self.units) or 1.0
        return self.y.astype(np.float64) * scale, self.x.astype(np.float64) * scale

    def middle(self) -> tuple[float, float] | None:
        """The latitude and longitude of the grid's middle, where its place is known."""
        if self.positions:
            rows, columns = (np.array([size - 1]) / 2 for size in self.shape)
            latitude, longitude = self.positions.at(rows, columns).degrees.ravel()
            return float(latitude), float(longitude)
        if self.crs is None or self.crs.geodetic_crs is None:
            return None
        y, x = self.projected()
        return projection.to_degrees(self.crs).transform(x.mean(), y.mean())[::-1]

    @functools.cached_property
    def key(self) -> str:
        """A short text that is equal for equal grids, whatever their layout."""
        ends = [f"{axis[end] + 0.0:.6g}" for axis in self.projected() for end in (0, -1)]
        text = repr((self.shape, ends, self.crs.to_wkt() if self.crs else None))
        return "{}x{}-{}".format(*self.shape, hashlib.sha256(text.encode()).hexdigest()[:12])

    def matches(self, other: Grid) -> bool:
        """Whether the cells coincide. A grid with no projection is judged by its coordinates."""
        if self.shape != other.shape:
            return False
        if self.positions and other.positions:
            return self.positions.matches(other.positions)
        stated = self.mapping and other.mapping and self.mapping != other.mapping
        if stated and self.crs and not self.crs.equals(other.crs, ignore_axis_order=True):
            return False
        return all(
            np.abs(mine - theirs).max() <= _TOLERANCE * abs(_step(mine))
            for mine, theirs in zip(self.projected(), other.projected(), strict=True)
        )

    def refined(self, factor: int) -> Grid:
        """`factor` times as many cells along each side, within the same outer edges."""
        return self._rescaled(len(self.y) * factor, len(self.x) * factor, 1 / factor)

    def coarsened(self, factor: int) -> Grid:
        """Blocks of `factor` cells. What is left over at the south and east edges is dropped."""
        return self._rescaled(len(self.y) // factor, len(self.x) // factor, factor)

    def cropped(self, rows: slice, columns: slice) -> Grid:
        """A window of the north-up cells."""
        positions = self.positions and self.positions.cropped(rows, columns)
        return dataclasses.replace(self, y=self.y[rows], x=self.x[columns], positions=positions)

    def _rescaled(self, height: int, width: int, ratio: float) -> Grid:
        rows, columns = ((np.arange(size) + 0.5) * ratio - 0.5 for size in (height, width))
        y, x = (float(a[0]) + _step(a) * at for a, at in ((self.y, rows), (self.x, columns)))
        positions = self.positions and self.positions.at(rows, columns)
        spacing = self.spacing[0] * ratio, self.spacing[1] * ratio
        return dataclasses.replace(self, y=y, x=x, spacing=spacing, positions=positions)

    def standard(self, *, keep_directions: bool = False) -> Grid:
        """The same grid, labelling as (time, z, y, x) with the mapping `crs`, and north-up."""
        flipped = self.layout.flipped if keep_directions else ()
        return dataclasses.replace(self, layout=Layout(flipped=flipped, attrs=self.layout.attrs))

    def label(
        self,
        values: np.ndarray,
        leading: Mapping[str, Any],
        attrs: Mapping[str, Any] | None = None,
    ) -> xr.DataArray:
        """North-up `values` (..., y, x) with the input's names, order and directions.

        `leading` gives the coordinates of the other axes in their order; z is in metres, ascending.
        `member`, and any axis that the input lacked, come first. The values are not copied.
        """
        layout, values = self.layout, np.asarray(values)
        points = {role: np.asarray(axis) for role, axis in leading.items()}
        if "z" in points:
            points["z"] = points["z"] / level_scale(self._attrs("z"))
        points |= {"y": self.y, "x": self.x}
        roles = list(points)
        coords: dict[str, xr.Variable] = {}
        for axis, role in enumerate(roles):
            if role in layout.flipped:
                values, points[role] = np.flip(values, axis), points[role][::-1]
            name = layout.names.get(role, role)
            coords[name] = xr.Variable(name, points[role], self._attrs(role))
        order = [role for role in roles if role not in layout.order]
        order += [role for role in layout.order if role in roles]
        attrs = dict(attrs or {})
        attrs.pop("grid_mapping", None)
        if self.mapping:
            coords[layout.mapping_name] = xr.Variable((), np.int32(0), self.mapping)
            attrs["grid_mapping"] = layout.mapping_name
        if self.positions:
            coords |= self.positions.coords([layout.names.get(r, r) for r in "yx"], layout.flips)
        dims = [layout.names.get(role, role) for role in order]
        values = values.transpose([roles.index(role) for role in order])
        return xr.DataArray(values, coords, dims, attrs=attrs)

    def _attrs(self, role: str) -> dict[str, Any]:
        return _DEFAULT_ATTRS.get(role, {}) | self.layout.attrs.get(role, {})

    def to_json(self) -> dict[str, Any]:
        """The grid in JSON's types, for `from_json`, without its `positions`."""
        bare = dataclasses.replace(self, positions=None)
        return dataclasses.asdict(bare) | {"y": self.y.tolist(), "x": self.x.tolist()}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Grid:
        layout: Any = {k: tuple(v) if isinstance(v, list) else v for k, v in data["layout"].items()}
        y, x, (dy, dx) = np.array(data["y"]), np.array(data["x"]), data["spacing"]
        return cls(y, x, (dy, dx), data["mapping"], Layout(**layout))


_DEFAULT_ATTRS: dict[str, dict[str, Any]] = {
    "member": {"standard_name": "realization"},
    "time": {"standard_name": "time", "axis": "T"},
    "z": {"units": "m", "positive": "up", "axis": "Z"},
    "y": {"units": "m", "standard_name": "projection_y_coordinate", "axis": "Y"},
    "x": {"units": "m", "standard_name": "projection_x_coordinate", "axis": "X"},
}


def metres_in(units: object) -> float | None:
    """The length of a unit; None if it is not one of length."""
    return size_of(str(units), "m")


def level_scale(attrs: Mapping[Any, Any]) -> float:
    """Metres in one unit of a height coordinate."""
    units = str(attrs.get("units") or "m")
    if not (scale := metres_in(units)):
        raise InputError(f"The levels are in {units!r}. Give them as heights in m or km.")
    return scale


def _on_the_ground(grid: Grid) -> Grid:
    """Mercator's metres are too long by 1.6 at 52 degrees; other projections err by a few %."""
    assert grid.crs is not None
    proj, (y, x) = pyproj.Proj(grid.crs), grid.projected()
    scale = proj.get_factors(*proj(x.mean(), y.mean(), inverse=True)).parallel_scale
    return dataclasses.replace(grid, spacing=(grid.spacing[0] / scale, grid.spacing[1] / scale))


def _kept(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    return projection.jsonable({key: attrs[key] for key in _KEPT if key in attrs})


def _is_degrees(units: str) -> bool:
    return units.lower().startswith("deg")


def _step(axis: np.ndarray) -> float:
    return (float(axis[-1]) - float(axis[0])) / (len(axis) - 1)


def _horizontal(
    array: xr.DataArray, axes: Axes, role: str, mapping: Mapping[str, Any]
) -> tuple[np.ndarray, dict[str, Any]]:
    """The checked coordinates along y or x, and CF attributes that state their units."""
    name = axes.coords.get(role, axes.dims[role])
    cure = "Give it coordinates with `units` of m, km or degrees, or state the pixel size."
    if role not in axes.coords:
        raise InputError(f"The dimension {name!r} has no coordinates. {cure}")
    variable = array.coords.variables[name]
    values, attrs = variable.values, _kept(variable.attrs)
    if len(values) < 2 or values.dtype.kind not in "iuf":
        raise InputError(f"{name!r} needs at least two numeric coordinates, to give a pixel size.")
    hint = str(attrs.get("standard_name", name)).lower()
    units = str(attrs.get("units") or "").strip()
    if not units:
        crs = projection.to_crs(mapping) if mapping else None
        angles = crs and crs.is_geographic and np.abs(values).max() <= 360
        if "lat" in hint or "lon" in hint or angles:
            units = "degrees"
        elif crs and crs.is_projected and crs.axis_info and crs.axis_info[0].unit_name != "metre":
            units = crs.axis_info[0].unit_name.replace(" ", "_")
        elif abs(_step(values)) >= 20:  # no radar grid has cells of 20 km or 20 degrees
            units = "m"
    if _is_degrees(units):
        rotated = "rotated" in mapping.get("grid_mapping_name", "") or hint[:2] in ("rl", "gr")
        angle, towards = ("latitude", "north") if role == "y" else ("longitude", "east")
        rotated |= "ob_tran" in mapping.get("crs_wkt", "")
        units = "degrees" if rotated else f"degrees_{towards}"
        attrs["standard_name"] = f"grid_{angle}" if rotated else angle
        if np.abs(np.diff(values)).max() > 180:
            values = np.unwrap(values, period=360)
    elif not metres_in(units):
        found = f"the unknown units {units!r}" if units else "no units"
        raise InputError(f"The coordinate {name!r} has {found}. {cure}")
    step = _step(values)
    error = np.abs(values - (float(values[0]) + step * np.arange(len(values)))).max()
    if not (step and error <= _TOLERANCE * abs(step) + 2e-7 * np.abs(values).max()):
        raise InputError(f"{name!r} is not evenly spaced. Regrid the data to a regular grid.")
    return values, attrs | {"units": units}


def centres(
    shape: tuple[int, int], north: float, west: float, dy: float, dx: float
) -> tuple[np.ndarray, np.ndarray]:
    """(y, x) of a grid whose first cell's outer corner is (north, west)."""
    check_map(*shape)
    return north - dy * (np.arange(shape[0]) + 0.5), west + dx * (np.arange(shape[1]) + 0.5)


def placed(y: np.ndarray, x: np.ndarray, crs: str | None) -> dict[str, Any]:
    """Coordinates for cell centres that are in the units of `crs`, or else in metres."""
    mapping = projection.to_mapping(crs) if crs else {}
    attrs = {} if mapping else {"units": "m"}
    coords = {"y": ("y", y, attrs), "x": ("x", x, attrs)}
    return coords | ({"crs": ((), 0, mapping)} if mapping else {})
