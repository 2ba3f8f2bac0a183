"""Many files as one array along time, read on demand."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from precip_common.errors import InputError
from precip_common.fields.axes import REFERENCE_TIME
from precip_common.fields.faults import FLAGS
from precip_common.fields.header import Header
from precip_common.fields.notes import NOTES, SKIPPED, assume, joined, warn
from precip_common.fields.times import conflict, duration, repeats, snap
from precip_common.fields.units import DBZ, RATE, zr_of
from precip_common.io.lazy import Keys, on_demand
from precip_common.io.parts import Part
from precip_common.io.readers.base import FileError, naming, noting
from precip_common.io.totals import Differences, settle

Reading = Callable[[Header, Keys], np.ndarray | None]


@dataclass(frozen=True)
class _Stack:
    parts: Sequence[Part]
    owners: np.ndarray  # for each time, its part ...
    frames: np.ndarray  # ... and its index there
    period: float | Differences | None  # for accumulations that do not plainly state theirs
    skipped: dict[Path, str] | None  # takes the files that turn out damaged; None raises

    def only(self, indices: np.ndarray) -> _Stack:
        return dataclasses.replace(self, owners=self.owners[indices], frames=self.frames[indices])

    def rain(self, keys: Keys) -> np.ndarray:
        if not isinstance(period := self.period, Differences):
            return self.read(lambda header, keys: header.read(keys, period), keys)
        depths = functools.lru_cache(2)(functools.partial(self.depth, keys))
        rates = [period.rate(i, depths) for i in np.arange(len(self.owners))[keys["time"]].tolist()]
        return np.concatenate(rates, self.parts[0].header.axes.roles.index("time"))

    def depth(self, keys: Keys, index: int) -> np.ndarray:
        return self.read(Header.read_depth, keys | {"time": np.array([index])})

    def read(self, reading: Reading, keys: Keys) -> np.ndarray:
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
            part = self._read_part(self.parts[owner], reading, {**north_up, "time": frames[where]})
            if part is not None and part.shape == values.shape and not flipped:
                return part
            axis = list(sizes).index("time")
            target.swapaxes(0, axis)[where] = np.nan if part is None else part.swapaxes(0, axis)
        return values

    def _read_part(self, part: Part, reading: Reading, keys: Keys) -> np.ndarray | None:
        try:
            with part.reading() as header:
                return reading(header, keys)
        except FileError as error:
            if self.skipped is None:
                raise
            if error.path not in self.skipped:
                self.skipped[error.path] = str(error)
                warn({SKIPPED: str(error)})
            return None


def stack(
    parts: Sequence[Part],
    stated_step: float | None,
    skipped: dict[Path, str] | None = None,
    step: float | None = None,
) -> xr.DataArray:
    """One product's frames in order of time, each time once, as ([member,] time, [z,] y, x).

    Among several parts, one whose values cannot be read is NaN, and goes into `skipped`.
    `step` is the seconds between the frames of the series that a lone frame comes from.
    """
    first, skipped = parts[0].header, {} if skipped is None else skipped
    stamps = np.concatenate([part.header.times for part in parts])
    times, found, _ = snap(stamps)
    step = found or step
    counts = [len(part.header.times) for part in parts]
    owners = np.repeat(np.arange(len(parts)), counts)
    indices = np.concatenate([np.arange(count) for count in counts])
    frames = _Stack(parts, owners, indices, None, skipped if len(parts) > 1 else None)
    kept = _each_time_once(frames, times, stated_step or step, skipped)
    frames, times = frames.only(kept), times[kept]
    notes = {
        name: text
        for name in NOTES
        if (text := joined(filter(None, (p.header.variable.attrs.get(name) for p in parts))))
    }
    if any(part.header.is_running for part in parts):
        stated = [_periods(part.header) for part in parts]
        starts = (stamps - duration(np.concatenate(stated)))[kept]
        with naming(parts[0].path):
            frames = dataclasses.replace(frames, period=Differences.of(times, starts, step))
        if len(times) == 1:
            minutes = stated[0][0] / 60
            assume(notes, f"One frame of a running total gives the mean of its {minutes:g} min.")
    elif unstated := [part for part in parts if part.header.needs_step]:
        depths = functools.partial(frames.depth, {"member": slice(1)})
        with naming(unstated[0].path):
            sampled = times if len(unstated) == len(parts) else times[:1]
            period = settle(unstated[0].header, sampled, depths, stated_step, step, notes)
        frames = dataclasses.replace(frames, period=period)
    if skipped:
        notes[SKIPPED] = joined([*filter(None, [notes.get(SKIPPED)]), *skipped.values()])
        skipped.update(dict.fromkeys(skipped, ""))  # reported; later damage is added with its cause
    if step is None and first.periods is not None and not stated_step:
        step = float(first.periods[0])
    sizes, frame = first.sizes | {"time": len(kept)}, _frame(first, times)
    attrs, coords = _attrs(first, step or stated_step) | notes | frame.attrs, frame.coords
    if any(part.header.rho_hv is not None for part in parts):
        read = functools.partial(frames.read, Header.read_rho_hv)
        coords["rho_hv"] = on_demand(sizes, read, {"units": "1"}, cache=True)
    references = np.array([part.header.reference_time for part in parts], "M8[ns]")
    if (references == references[0]).all():
        coords[REFERENCE_TIME] = ((), references[0], {"standard_name": REFERENCE_TIME})
    elif first.is_forecast:
        coords[REFERENCE_TIME] = (
            "time",
            references[frames.owners],
            {"standard_name": REFERENCE_TIME},
        )
    name = "reflectivity" if attrs.get("units") == DBZ else "precip_rate"
    rain = xr.DataArray(on_demand(sizes, frames.rain, attrs, cache=True), coords, name=name)
    rain.encoding[SKIPPED] = skipped  # selections share it
    return rain


def _periods(header: Header) -> np.ndarray:
    return np.full(len(header.times), np.nan) if header.periods is None else header.periods


def _each_time_once(
    frames: _Stack, times: np.ndarray, step: float | None, skipped: dict[Path, str]
) -> np.ndarray:
    """Indices that sort the frames. A time with conflicting frames is a gap, unless most are."""
    kept, copies = repeats(times)
    chosen, conflicts = {}, {}
    for first, others in copies.items():
        readable = {}
        for index in first, *others:
            part, keys = frames.parts[frames.owners[index]], {"time": frames.frames[[index]]}
            with noting(skipped), part.reading() as header:
                readable[index] = (
                    header.read_depth(keys)
                    if header.is_running
                    else header.read(keys, step or 3600)
                )
        chosen[first] = one = next(iter(readable), first)
        for index, values in readable.items():
            if not np.array_equal(values, readable[one], equal_nan=True):
                a, b = (frames.parts[frames.owners[each]].path for each in (one, index))
                conflicts[first] = skipped[b] = conflict(f"Frames of {a} and {b}", times[first])
    runs = {part.header.reference_time for part in frames.parts if part.header.is_forecast}
    if conflicts and (len(runs) > 1 or 2 * len(conflicts) >= len(kept)):
        raise InputError(next(iter(conflicts.values())))
    if not copies:
        return kept
    return np.array([chosen.get(index, index) for index in kept.tolist() if index not in conflicts])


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
