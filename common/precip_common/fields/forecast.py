"""A predictor's result as plain arrays, and as a CF dataset."""

import functools
import importlib.metadata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from precip_common.fields.axes import REFERENCE_TIME
from precip_common.fields.field import ALL, Field
from precip_common.fields.grid import Grid
from precip_common.fields.units import RATE

BEST, INFLOW = "best_estimate", "inflow"  # the maps that a model may give beside its members
_RAIN = {"units": RATE, "standard_name": "lwe_precipitation_rate", "long_name": "rain rate"}
_RUNNING = f"time: sum (since {REFERENCE_TIME})"
_DEFAULT_ATTRS = {
    "precip_rate": _RAIN,
    "accumulation": {
        "units": "mm",
        "standard_name": "lwe_thickness_of_precipitation_amount",
        "cell_methods": _RUNNING,
    },
    "u": {"units": "m s-1", "long_name": "echo motion towards growing x"},
    "v": {"units": "m s-1", "long_name": "echo motion towards growing y"},
}


class Map(NamedTuple):
    """North-up values (..., y, x) with the other arguments of `Grid.label`."""

    values: np.ndarray
    leading: Mapping[str, np.ndarray]
    attrs: Mapping[str, Any] = {}


class Band(NamedTuple):
    """Some rows of a forecast, with their members and maps. Valid until the next is asked for."""

    rows: slice
    members: Iterable[np.ndarray]
    maps: dict[str, Map]


@dataclass(frozen=True)
class Forecast:
    """North-up arrays. Members may be computed as they are asked for, and can be passed once."""

    given: Field  # its notes reach the output
    grid: Grid
    times: np.ndarray
    members: Iterable[np.ndarray]  # (time, y, x) each, valid until the next is asked for
    numbers: np.ndarray | None = None  # of the members; None for a lone forecast with no such axis
    maps: dict[str, Map] = field(default_factory=dict)  # further variables, which members share
    attrs: dict[str, Any] = field(default_factory=dict)
    bands: Iterable[Band] | None = None  # from north to south, in place of `members` and `maps`

    @property
    def shape(self) -> tuple[int, int, int]:
        """That of one member."""
        return len(self.times), *self.grid.shape

    @property
    def count(self) -> int:
        """The number of members."""
        return 1 if self.numbers is None else len(self.numbers)

    @property
    def reference_time(self) -> np.datetime64:
        """The input's own if that is a forecast, or else its latest time."""
        own = self.given.reference_time
        return self.given.times[-1] if own is None else own

    def parts(self) -> Iterator[tuple[slice, Forecast]]:
        """Each band's rows, and the band as a forecast. Without `bands` there is one part."""
        height = len(self.grid.y)
        whole = [Band(slice(0, height), self.members, self.maps)]
        for rows, members, maps in whole if self.bands is None else self.bands:
            grid = self.grid if rows == whole[0].rows else self.grid.cropped(rows, ALL)
            yield rows, replace(self, grid=grid, members=members, maps=maps, bands=None)

    def stacked(self) -> np.ndarray:
        """All members as (member, time, y, x)."""
        values = np.empty((self.count, *self.shape), "float32")
        for index, member in enumerate(self.members):
            values[index] = member
        return values

    def dataset(self, maps: Mapping[str, Map], model: Mapping[str, Any]) -> xr.Dataset:
        """`maps` on this grid, with the notes on the input and the `model`'s attributes.

        A map named `accumulation` is a total since the reference time, and gets time bounds.
        """
        data, coords = {}, {}
        for name, parts in maps.items():
            array, defaults = self.grid.label(*parts), _DEFAULT_ATTRS.get(name, {})
            if array.attrs.get("units", defaults.get("units")) != defaults.get("units"):
                defaults = {}
            if array.attrs.get("units", defaults.get("units")) == RATE:  # so that it converts back
                defaults = defaults | {k: v for k, v in self.given.attrs.items() if k[:3] == "zr_"}
            data[name] = xr.Variable(array.dims, array.data, defaults | array.attrs)
            coords.update(array.coords.variables)
        start = np.asarray(self.reference_time, "datetime64[ns]")
        coords[REFERENCE_TIME] = xr.Variable((), start, {"standard_name": REFERENCE_TIME})
        if any(variable.attrs.get("cell_methods") == _RUNNING for variable in data.values()):
            time = self.grid.layout.names.get("time", "time")
            edges = np.stack(np.broadcast_arrays(start, coords[time].values), axis=1)
            coords["time_bounds"] = xr.Variable((time, "edge"), edges)
            coords[time].attrs["bounds"] = "time_bounds"
            for variable in data.values():
                if time in variable.dims:
                    variable.attrs.setdefault("cell_methods", "time: point")
                    variable.attrs["cell_methods"] = variable.attrs["cell_methods"].replace(
                        "time:", f"{time}:"
                    )
        attrs = {"Conventions": "CF-1.8", "source": _source(), **model, **self.attrs}
        return xr.Dataset(data, coords, attrs | self.given.attrs)


@functools.cache
def _source() -> str:
    return f"precip-jax {importlib.metadata.version('precip-jax')}"
