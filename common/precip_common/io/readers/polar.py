"""Polar volumes from one or several radars, gathered into cycles and gridded on demand."""

import contextlib
import dataclasses
import filecmp
import functools
import itertools
import shutil
import struct
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import xarray as xr

from precip_common.errors import InputError
from precip_common.fields.limits import check_map
from precip_common.fields.times import duration, iso, seconds
from precip_common.fields.units import DBZ, NO_ECHO
from precip_common.io.gridding import Gridder, Site, Sweep, grid_around
from precip_common.io.lazy import Keys, on_demand, select
from precip_common.io.readers import odim
from precip_common.io.readers.base import FileError, Options, head, naming, require, seekable

LEVELS = tuple(range(500, 8001, 500))
RADIUS = 192_000.0  # there a 0.5 degree beam is 4 km up, and passes over shallow rain
_CYCLE = 600.0  # seconds, where no radar has scanned twice
_WAITING = 16  # gridded rho_hv kept until it is asked for, which spares decoding a file twice
_NAMES = {
    "dbz": ("DBZH", "DBZ", "REF", "reflectivity", "reflectivity_horizontal", "DBZV", "TH", "DBTH"),
    "rho_hv": ("RHOHV", "RHO", "cross_correlation_ratio"),
}


@dataclass(frozen=True)
class Scan:
    """A file: a whole volume, one moment of it, or one sweep."""

    path: Path
    format: str
    site: Site
    start: np.datetime64
    reach: float  # metres
    moments: set[str]
    elevation: float | None = None  # where it holds a single sweep

    @property
    def content(self) -> tuple[object, ...]:
        """Equal for a radar's successive files of the same kind."""
        return sorted(self.moments), None if self.elevation is None else round(self.elevation, 1)


def describe(path: Path, format: str, known: Sequence[Scan] = ()) -> Scan:
    """What gathering needs to know of a file. `known` are the files described before it."""
    if format == "odim":
        return Scan(path, format, *odim.describe_volume(path))
    if format == "nexradlevel2" and known and known[-1].format == format:
        # Opening takes seconds, but the first 24 bytes give the time and the station.
        days, milliseconds, station = struct.unpack_from(">II4s", head(path), 12)
        if station.isalpha() and station == head(known[-1].path)[20:24]:
            start = np.datetime64(86_400_000 * (days - 1) + milliseconds, "ms").astype("M8[ns]")
            return dataclasses.replace(known[-1], path=path, start=start)
    with _tree(path, format, sweep=0) as tree:
        site = Site(*(float(tree[key].mean()) for key in ("latitude", "longitude", "altitude")))
        sweep = next(child for name, child in tree.children.items() if name.startswith("sweep"))
        start = np.nanmin(sweep.dataset["time"].values)
        reach, moments = float(sweep["range"].max()), set(_moments(sweep.dataset))
    return Scan(path, format, site, start, reach, moments)


def read_sweeps(scan: Scan) -> list[Sweep]:
    """The sweeps of one file."""
    with naming(scan.path):
        if scan.format == "odim":
            return list(odim.read_sweeps(scan.path))
        with _tree(scan.path, scan.format) as tree:
            children = (node.dataset for name, node in tree.children.items() if "sweep" in name)
            return [sweep for child in children if (sweep := _sweep(child, scan.format))]


@contextlib.contextmanager
def _tree(path: Path, format: str, **options: int) -> Iterator[xr.DataTree]:
    xradar = require("xradar", "polar")
    with contextlib.ExitStack() as stack, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about metadata that gridding does not use
        if not isinstance(source := seekable(path), Path):  # xradar's readers map real files
            path = Path(stack.enter_context(tempfile.TemporaryDirectory()), path.stem)
            with path.open("wb") as file:
                shutil.copyfileobj(source, file)
        with getattr(xradar.io, f"open_{format}_datatree")(str(path), **options) as tree:
            yield tree


def _moments(sweep: xr.Dataset) -> dict[str, xr.DataArray]:
    return {
        moment: sweep[name]
        for moment, names in _NAMES.items()
        for name in reversed(names)
        if name in sweep
    }


def _sweep(sweep: xr.Dataset, format: str) -> Sweep | None:
    """A sweep at constant elevation, with no echo told from no data as its format allows.

    Rainbow, IRIS and NEXRAD give the lowest code to gates below the detection threshold, and
    NEXRAD the next to range-folded ones. CfRadial has one fill value, which mostly marks gates
    without signal, so it is taken as no echo.
    """
    moments = _moments(sweep)
    if not moments or np.ptp(sweep["elevation"].values) > 5:  # a vertical section
        return None
    check_map(sweep["azimuth"].size, sweep["range"].size)
    values = {}
    for name, moment in moments.items():
        data = moment.transpose(..., "range").values.astype(np.float32)
        nothing = ~(np.abs(data) < 200)
        if format in ("nexradlevel2", "rainbow"):
            code = np.round(
                (data - moment.encoding["add_offset"]) / moment.encoding["scale_factor"]
            )
            nothing |= code == 0
            data[(code == 1) & (format == "nexradlevel2")] = np.nan
        data[nothing] = NO_ECHO if name == "dbz" else np.nan
        values[name] = data
    ranges = sweep["range"].values
    gate = float(ranges[-1] - ranges[0]) / (len(ranges) - 1)
    elevation = float(np.median(sweep["elevation"].values))
    return Sweep(elevation, sweep["azimuth"].values, float(ranges[0]), gate, values)


def networks(scans: Sequence[Scan], options: Options) -> list[list[Scan]]:
    """The scans in groups of radars whose grids would touch, directly or through others."""
    groups: list[set[Site]] = []
    for site in {scan.site for scan in scans}:
        reach = 2 * (options.radius or RADIUS)
        near = [group for group in groups if min(map(site.distance, group)) <= reach]
        groups = [group for group in groups if group not in near] + [{site}.union(*near)]
    return [[scan for scan in scans if scan.site in group] for group in sorted(groups, key=min)]


def gather(scans: Sequence[Scan]) -> dict[np.datetime64, list[Scan]]:
    """The files of each cycle, under its time: the first ray of the radar that scans most often.

    Other radars join the nearest cycle. Where that radar skipped one, they keep its rhythm.
    """
    by_site = defaultdict(list)
    for scan in sorted(scans, key=lambda scan: scan.start):
        by_site[round(scan.site.latitude, 3), round(scan.site.longitude, 3)].append(scan)
    radars = sorted(map(_volumes, by_site.values()), key=len, reverse=True)
    anchors = np.array([volume[0].start for volume in radars[0]])
    step = float(seconds(np.diff(anchors)).min()) if len(anchors) > 1 else _CYCLE
    cycles: dict[np.datetime64, list[Scan]] = defaultdict(list)
    for volume in itertools.chain(*radars):
        lags = seconds(volume[0].start - anchors)
        time = anchors[np.abs(lags).argmin()]
        if np.abs(lags).min() > step / 2:
            before = max(int((lags > 0).sum()) - 1, 0)
            time = anchors[before] + duration(step * round(lags[before] / step))
        cycles[time] += volume
    return cycles


def _volumes(scans: list[Scan]) -> list[list[Scan]]:
    """One radar's files, in order of time, joined where they hold parts of one volume."""
    starts = np.unique([scan.start for scan in scans if scan.content == scans[0].content])
    cycle = float(seconds(np.diff(starts)).min()) if len(starts) > 1 else _CYCLE
    volumes: list[list[Scan]] = [[]]
    for scan in scans:
        twin = next((other for other in volumes[-1] if other.content == scan.content), None)
        if twin and twin.start == scan.start:
            if filecmp.cmp(twin.path, scan.path, shallow=False):
                continue
            raise InputError(
                f"{twin.path} and {scan.path} have the duplicate time {iso(scan.start)} "
                "but conflicting contents. Remove one of them."
            )
        if twin or (volumes[-1] and seconds(scan.start - volumes[-1][0].start) > 0.95 * cycle):
            volumes.append([])
        volumes[-1].append(scan)
    return volumes


@dataclass
class _Cycles:
    gridder: Gridder
    cycles: list[list[Scan]]
    waiting: dict[int, np.ndarray] = field(default_factory=dict)

    def read(self, moment: str, index: int, keys: Keys) -> np.ndarray:
        values = self.waiting.pop(index, None) if moment == "rho_hv" else None
        if values is None:
            volumes = [(scan.site, read_sweeps(scan)) for scan in self.cycles[index]]
            values = self.gridder.grid(volumes, moment)
            both = moment == "dbz" and any("rho_hv" in scan.moments for scan in self.cycles[index])
            if both and len(self.waiting) < _WAITING:
                self.waiting[index] = self.gridder.grid(volumes, "rho_hv")
        return select(values, keys)


def read(
    scans: Sequence[Scan], options: Options
) -> Iterator[tuple[tuple[Path, ...], xr.DataArray]]:
    """For each cycle, its files and its reflectivity (z, y, x), all on one grid."""
    with_echo = [scan for scan in scans if "dbz" in scan.moments]
    if not with_echo:
        raise FileError(scans[0].path, "It holds no reflectivity. Give that file with it.")
    cycles = {
        time: [scan for scan in files if scan.moments]
        for time, files in gather(scans).items()
        if any("dbz" in scan.moments for scan in files)
    }
    sites = sorted({scan.site for scan in with_echo})
    radius = options.radius or min(RADIUS, max(scan.reach for scan in with_echo))
    grid = options.grid or grid_around(sites, radius, options.pixel_size or 1000.0)
    levels = np.unique(np.asarray(LEVELS if options.levels is None else options.levels, float))
    datum = min(site.altitude for site in sites)
    reader = _Cycles(Gridder(grid, levels + datum), list(cycles.values()))
    heights = {
        "units": "m",
        "long_name": f"height above the lowest antenna, which is {datum:g} m above sea level",
        "reference_altitude": datum,
    }
    sizes = dict(zip("zyx", (len(levels), *grid.shape), strict=True))
    blank = grid.standard().label(np.broadcast_to(np.float32(0), grid.shape), {})
    for index, (time, files) in enumerate(cycles.items()):
        coords = {**blank.coords.variables, "time": time, "z": ("z", levels, heights)}
        if any("rho_hv" in scan.moments for scan in files):
            coords["rho_hv"] = on_demand(sizes, functools.partial(reader.read, "rho_hv", index))
        attrs = {"units": DBZ, "format": f"polar {files[0].format}, {len(sites)} radar(s)"}
        values = on_demand(sizes, functools.partial(reader.read, "dbz", index), attrs)
        yield tuple(scan.path for scan in files), xr.DataArray(values, coords)
