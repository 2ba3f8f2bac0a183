"""One labelled array, understood but not yet read: its axes, grid, times and units."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from precip_common.errors import InputError
from precip_common.fields.axes import REFERENCE_TIME, Axes, find_axes
from precip_common.fields.grid import Grid, level_scale
from precip_common.fields.limits import check_load
from precip_common.fields.times import to_utc
from precip_common.fields.units import NO_ECHO, Unit, normalise, parse_units

_PACKING = ("scale_factor", "add_offset", "_FillValue", "missing_value")
PERIOD = "accumulation_period"  # a coordinate along time, in seconds


@dataclass(frozen=True)
class Header:
    """`read` gives ([member,] time, [z,] y, x) with z ascending, north first and west first."""

    variable: xr.Variable
    rho_hv: xr.Variable | None
    axes: Axes
    grid: Grid
    times: np.ndarray  # as stamped, in the array's order
    periods: np.ndarray | None  # the seconds that each frame accumulates, where stated
    levels: np.ndarray | None
    members: np.ndarray | None
    unit: Unit | None  # None leaves the values as they are
    reference_time: np.datetime64 | None

    @classmethod
    def of(cls, array: xr.DataArray, *, native: bool = False) -> "Header":
        if not isinstance(array, xr.DataArray):
            raise InputError(
                f"Rain must be an xarray.DataArray, not {type(array).__name__}. "
                "Use open_rain for files, or take one variable of a Dataset."
            )
        if not array.size or array.dtype.kind not in "iuf":
            raise InputError(f"There are no frames of numbers: {array.dtype} {dict(array.sizes)}.")
        axes, coords = find_axes(array), array.coords.variables
        grid = Grid.of(array, axes)
        if "time" not in axes.coords:
            raise InputError("The data has no time coordinate. Give each frame its date and time.")
        times = to_utc(coords[axes.coords["time"]])
        units = array.attrs.get("units", array.attrs.get("unit"))
        unit = None if native else parse_units(None if units is None else str(units))
        periods = levels = members = rho_hv = reference_time = None
        if PERIOD in coords:
            periods = np.broadcast_to(coords[PERIOD].values, times.shape)
        if "z" in axes.dims:
            levels = _levels(array, axes)
        if "member" in axes.dims:
            members = array[axes.coords.get("member", axes.dims["member"])].values
        if "rho_hv" in coords and set(coords["rho_hv"].dims) == set(array.dims):
            rho_hv = _unpacked(coords["rho_hv"])
        if REFERENCE_TIME in coords and coords[REFERENCE_TIME].size == 1:
            reference_time = to_utc(coords[REFERENCE_TIME])[0]
        variable = _unpacked(array.variable)
        return cls(
            variable, rho_hv, axes, grid, times, periods, levels, members, unit, reference_time
        )

    @property
    def sizes(self) -> dict[str, int]:
        sizes = self.variable.sizes
        return {role: sizes.get(self.axes.dims.get(role), 1) for role in self.axes.roles}

    @property
    def needs_step(self) -> bool:
        """Whether it is an accumulation that states no period."""
        return bool(self.unit and self.unit.is_accumulation and self.periods is None)

    def read(self, keys: Mapping[str, Any], step: float | None) -> np.ndarray:
        """A selection in mm/h or dBZ. `step` serves accumulations that state no period."""
        values = self._select(self.variable, keys)
        if self.unit is None:
            return values
        self._apply_codes(values, NO_ECHO if self.unit.is_dbz else 0.0)
        if self.periods is None or not self.unit.is_accumulation:
            normalise(values, self.unit, step)
        else:
            frames = np.moveaxis(values, self.axes.roles.index("time"), 0)
            periods = self.periods[keys.get("time", slice(None))]
            for frame, period in zip(frames, periods, strict=True):
                normalise(frame, self.unit, float(period))
        return values

    def read_rho_hv(self, keys: Mapping[str, Any]) -> np.ndarray | None:
        """The copolar correlation of the same selection, if there is any."""
        if self.rho_hv is None:
            return None
        values = self._select(self.rho_hv, keys)
        values[(values < 0) | (values > 1.5)] = np.nan  # estimates exceed 1 a little; codes, a lot
        return values

    def _select(self, variable: xr.Variable, keys: Mapping[str, Any]) -> np.ndarray:
        sizes, keys = self.sizes, dict(keys)
        indices = {role: np.arange(sizes[role])[keys.get(role, slice(None))] for role in sizes}
        check_load([len(index) for index in indices.values()])
        flips = {self.axes.dims[role]: slice(None, None, -1) for role in self.grid.layout.flipped}
        return self.axes.read(variable.isel(flips) if flips else variable, keys)

    def _apply_codes(self, values: np.ndarray, dry: float) -> None:
        """ODIM's codes, as converters carry them over. They are stated in packed units."""
        attrs, encoding = self.variable.attrs, self.variable.encoding
        gain, offset = encoding.get("scale_factor", 1), encoding.get("add_offset", 0)
        for name, meaning in (("nodata", np.nan), ("undetect", dry), ("_Undetect", dry)):
            if isinstance(attrs.get(name), int | float | np.number):
                code = attrs[name] * gain + offset
                values[np.isclose(values, code, rtol=1e-6, atol=1e-6 * abs(gain))] = meaning


def _unpacked(variable: xr.Variable) -> xr.Variable:
    """Applies CF packing that xarray has not: it moves these attributes away when it does."""
    if not any(key in variable.attrs for key in _PACKING):
        return variable
    return xr.decode_cf(xr.Dataset({"values": variable}), decode_coords=False).variables["values"]


def _levels(array: xr.DataArray, axes: Axes) -> np.ndarray:
    if "z" not in axes.coords:
        raise InputError(f"{axes.dims['z']!r} has no coordinates. Give the levels' heights in m.")
    z = array.coords.variables[axes.coords["z"]]
    levels = z.values.astype(np.float64) * level_scale(z.attrs)
    if not (np.all(np.diff(levels) > 0) or np.all(np.diff(levels) < 0)):
        raise InputError("The levels are not in order of height. Sort them with `sortby`.")
    return np.sort(levels)
