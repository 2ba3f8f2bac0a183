"""One labelled array, understood but not yet read: its axes, grid, times and units."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from precip_common.errors import InputError
from precip_common.fields.axes import REFERENCE_TIME, Axes, find_axes
from precip_common.fields.codes import apply_codes, mrms_codes, unpacked
from precip_common.fields.grid import Grid, level_scale
from precip_common.fields.limits import check_load
from precip_common.fields.positions import located
from precip_common.fields.times import SLACK, to_utc
from precip_common.fields.units import NO_ECHO, Unit, normalise, parse_units

PERIOD = "accumulation_period"  # a coordinate along time, in seconds
RUNNING = "running_total"  # an attribute: whether each total includes the one before
_SINCE = re.compile(r"\bsince\b(?!.*(last|previous|preceding))|running (total|sum)", re.IGNORECASE)
_MAX_DEPTH = 1e6  # mm: 40 years of the wettest place's rain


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
    def of(cls, array: xr.DataArray, *, native: bool = False) -> Header:
        if not isinstance(array, xr.DataArray):
            raise InputError(
                f"Rain must be an xarray.DataArray, not {type(array).__name__}. "
                "Use open_rain for files, or take one variable of a Dataset."
            )
        if not array.size or array.dtype.kind not in "iuf":
            raise InputError(f"There are no frames of numbers: {array.dtype} {dict(array.sizes)}.")
        array = located(array)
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
            rho_hv = unpacked(coords["rho_hv"])
        if REFERENCE_TIME in coords:
            starts = to_utc(coords[REFERENCE_TIME])
            if len(starts) == 1 or (len(starts) == len(times) and (times > starts + SLACK).any()):
                reference_time = starts.min()
        variable = unpacked(array.variable).copy(deep=False)
        variable.attrs |= mrms_codes(array.name)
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
        is_total = self.unit and self.unit.is_accumulation
        return bool(is_total and self.periods is None and not self.is_running)

    @property
    def is_running(self) -> bool:
        """Whether it is a running total, by its units, its reader or its description."""
        if not (self.unit and self.unit.is_accumulation):
            return False
        attrs = self.variable.attrs
        if (stated := self.unit.running) is not None:
            return stated
        words = " ".join(
            str(attrs.get(key)) for key in ("cell_methods", "long_name", "description")
        )
        return bool(attrs.get(RUNNING, self.periods is None and _SINCE.search(words)))

    @property
    def is_forecast(self) -> bool:
        """Whether any frame lies after the reference time."""
        return self.reference_time is not None and self.times.max() > self.reference_time + SLACK

    def read(self, keys: Mapping[str, Any], step: float | None) -> np.ndarray:
        """A selection in mm/h or dBZ. `step` serves accumulations that state no period."""
        values = self._select(self.variable, keys)
        if self.unit is None:
            return values
        if self.is_running:
            raise InputError(
                "The data is a running total. Open its file with `open_rain`, which takes the "
                "differences, or state the units as 'mm per step' if each frame stands alone."
            )
        apply_codes(values, self.variable, NO_ECHO if self.unit.is_dbz else 0.0)
        if self.periods is None or not self.unit.is_accumulation:
            normalise(values, self.unit, step)
        else:
            frames = np.moveaxis(values, self.axes.roles.index("time"), 0)
            periods = self.periods[keys.get("time", slice(None))]
            for frame, period in zip(frames, periods, strict=True):
                normalise(frame, self.unit, float(period))
        return values

    def read_depth(self, keys: Mapping[str, Any]) -> np.ndarray:
        """A selection of an accumulation, in mm."""
        assert self.unit is not None
        values = self._select(self.variable, keys)
        apply_codes(values, self.variable, 0.0)
        with np.errstate(over="ignore"):
            values *= np.float32(self.unit.depth)
        values[(values < -0.05) | (values > _MAX_DEPTH)] = np.nan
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


def _levels(array: xr.DataArray, axes: Axes) -> np.ndarray:
    if "z" not in axes.coords:
        raise InputError(f"{axes.dims['z']!r} has no coordinates. Give the levels' heights in m.")
    z = array.coords.variables[axes.coords["z"]]
    levels = z.values.astype(np.float64) * level_scale(z.attrs)
    if not (np.all(np.diff(levels) > 0) or np.all(np.diff(levels) < 0)):
        raise InputError("The levels are not in order of height. Sort them with `sortby`.")
    return np.sort(levels)
