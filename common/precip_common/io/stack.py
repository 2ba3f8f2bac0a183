"""Many files as one array along time, read on demand."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from precip_common.errors import InputError
from precip_common.fields.axes import REFERENCE_TIME
from precip_common.fields.faults import FLAGS
from precip_common.fields.grid import Grid
from precip_common.fields.header import Header
from precip_common.fields.times import snap, unique_frames
from precip_common.fields.units import DBZ, RATE, rate_scale, zr_of
from precip_common.io.lazy import Keys, on_demand
from precip_common.io.readers.base import naming


@dataclass(frozen=True)
class Part:
    """One file's frames. The file is open only during a read, so a feed may replace it."""

    path: Path
    header: Header
    version: tuple[int, int] | None

    def read(self, keys: Keys, step: float | None, rho_hv: bool = False) -> np.ndarray | None:
        """A north-up selection of the rain, or of `rho_hv`."""
        with naming(self.path):
            if self.version != version_of(self.path):
                raise InputError("It has changed since it was opened. Open it again.")
            return self.header.read_rho_hv(keys) if rho_hv else self.header.read(keys, step)


def version_of(path: Path) -> tuple[int, int] | None:
    """What changes when a file is rewritten. A Zarr store may grow while it is read."""
    if path.is_dir():
        return None
    status = path.stat()
    return status.st_size, status.st_mtime_ns


@dataclass(frozen=True)
class _Stack:
    parts: Sequence[Part]
    owners: np.ndarray  # for each time, its part ...
    frames: np.ndarray  # ... and its index there
    step: float | None

    def read(self, keys: Keys, rho_hv: bool = False) -> np.ndarray:
        """A selection in the directions of the first part."""
        first = self.parts[0].header
        sizes, flipped = first.sizes | {"time": len(self.owners)}, first.grid.layout.flipped
        indices = {role: np.arange(n)[keys.get(role, slice(None))] for role, n in sizes.items()}
        values = np.empty([len(index) for index in indices.values()], np.float32)
        north_up: Keys = {
            r: (sizes[r] - 1 - i)[::-1] if r in flipped else i for r, i in indices.items()
        }
        target = np.flip(values, tuple(list(sizes).index(role) for role in flipped))
        owners, frames = self.owners[indices["time"]], self.frames[indices["time"]]
        for owner in np.unique(owners):
            where = np.flatnonzero(owners == owner)
            part = self.parts[owner].read({**north_up, "time": frames[where]}, self.step, rho_hv)
            if part is not None and part.shape == values.shape and not flipped:
                return part
            axis = list(sizes).index("time")
            target.swapaxes(0, axis)[where] = np.nan if part is None else part.swapaxes(0, axis)
        return values


def stack(parts: Sequence[Part], stated_step: float | None) -> xr.DataArray:
    """The parts' frames in order of time, each time once, as ([member,] time, [z,] y, x)."""
    first = parts[0].header
    for part in parts[1:]:
        _check_alike(parts[0], part)
    times, step, _ = snap(np.concatenate([part.header.times for part in parts]))
    period = stated_step or step
    for part in parts:
        if part.header.unit and part.header.needs_step:
            with naming(part.path):
                rate_scale(part.header.unit, period)
    counts = [len(part.header.times) for part in parts]
    owners = np.repeat(np.arange(len(parts)), counts)
    everything = _Stack(parts, owners, np.concatenate([np.arange(n) for n in counts]), period)
    kept = unique_frames(
        times,
        lambda index: everything.read({"time": np.array([index])}),
        lambda one, other: f"Frames of {parts[owners[one]].path} and {parts[owners[other]].path}",
    )
    frames = dataclasses.replace(everything, owners=owners[kept], frames=everything.frames[kept])
    sizes = first.sizes | {"time": len(kept)}
    if step is None and first.periods is not None and not stated_step:
        step = float(first.periods[0])
    frame = _frame(first, times[kept])
    attrs = _attrs(first, step or stated_step) | frame.attrs
    coords = frame.coords
    if any(part.header.rho_hv is not None for part in parts):
        read = functools.partial(frames.read, rho_hv=True)
        coords["rho_hv"] = on_demand(sizes, read, {"units": "1"}, cache=True)
    references = {part.header.reference_time for part in parts}
    if len(references) == 1 and first.reference_time is not None:
        coords[REFERENCE_TIME] = ((), first.reference_time, {"standard_name": REFERENCE_TIME})
    name = "reflectivity" if attrs.get("units") == DBZ else "precip_rate"
    return xr.DataArray(on_demand(sizes, frames.read, attrs, cache=True), coords, name=name)


def _frame(header: Header, times: np.ndarray) -> xr.DataArray:
    """The coordinates under their standard names, around values that take no memory."""
    axes = {"member": header.members, "time": times, "z": header.levels}
    leading = {role: values for role, values in axes.items() if values is not None}
    shape = (*map(len, leading.values()), *header.grid.shape)
    grid = header.grid.standard(keep_directions=True)
    return grid.label(np.broadcast_to(np.float32(0), shape), leading)


def _attrs(header: Header, step: float | None) -> dict[Any, Any]:
    source = header.variable.attrs
    attrs = {key: source[key] for key in ("units", "format", *FLAGS) if key in source}
    if header.unit:
        attrs["source_units"] = str(source.get("units", source.get("unit")))
        attrs["units"], attrs["standard_name"] = (
            (DBZ, "equivalent_reflectivity_factor")
            if header.unit.is_dbz
            else (RATE, "lwe_precipitation_rate")
        )
    if "zr_a" in source or "zr_b" in source:
        attrs["zr_a"], attrs["zr_b"] = zr_of(source)
    if step:
        attrs["time_step_minutes"] = step / 60
    return attrs


def describe_grid(grid: Grid) -> str:
    """A grid's size and spacing, in words."""
    return "{} x {} cells of {:.0f} x {:.0f} m".format(*grid.shape, *grid.spacing)


def _check_alike(first: Part, other: Part) -> None:
    one, two = first.header, other.header
    with naming(other.path):
        same_grid = one.grid.matches(two.grid)
    if not same_grid:
        difference = f"grid, or its place ({describe_grid(one.grid)}; {describe_grid(two.grid)})"
    elif one.unit and two.unit and one.unit.is_dbz != two.unit.is_dbz:
        difference = "quantity (reflectivity and rain)"
    elif (
        one.periods is not None
        and two.periods is not None
        and not 0.5 < one.periods[0] / two.periods[0] < 2
    ):
        difference = f"periods ({one.periods[0] / 60:g} and {two.periods[0] / 60:g} minutes)"
    elif not np.array_equal(np.asarray(one.levels), np.asarray(two.levels)):
        difference = "levels"
    elif not np.array_equal(np.asarray(one.members), np.asarray(two.members)):
        difference = "members"
    else:
        return
    raise InputError(
        f"{first.path} and {other.path} differ in their {difference}. "
        "Open the files of one product at a time."
    )
