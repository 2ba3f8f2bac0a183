"""Polar files from one or several radars, gathered into cycles and gridded on demand."""

import contextlib
import filecmp
import functools
import hashlib
import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import xarray as xr

from precip_common.fields.notes import RADAR_FAULTS, SKIPPED, warn
from precip_common.fields.times import conflict, duration, iso, seconds
from precip_common.fields.units import DBZ
from precip_common.files import cache_dir, replacing
from precip_common.io.gridding import Gridder, Site, Sweep, grid_around
from precip_common.io.lazy import Keys, on_demand, select
from precip_common.io.readers.base import FileError, Options, noting
from precip_common.io.readers.polar import Scan, read_sweeps

LEVELS = tuple(range(500, 8001, 500))
RADIUS = 192_000.0  # there a 0.5 degree beam is 4 km up, and passes over shallow rain
_CYCLE = 600.0  # seconds, where no radar has scanned twice
_WAITING = 16  # gridded rho_hv kept until it is asked for, which spares decoding a file twice
_DOWN_DAYS = 7  # that a folder's mosaic keeps room for a radar that sends nothing
_SAME_SITE = 200.0  # metres
_LAG = np.timedelta64(150, "s")  # by which radars may start one cycle apart
LeftOut = Callable[[Path], Iterable[Scan]]


def networks(scans: Sequence[Scan], options: Options) -> list[list[Scan]]:
    """The scans in groups of radars whose grids would touch, directly or through others."""
    groups: list[set[Site]] = []
    for site in {scan.site for scan in scans}:
        reach = 2 * (options.radius or RADIUS)
        near = [group for group in groups if min(map(site.distance, group)) <= reach]
        groups = [group for group in groups if group not in near] + [{site}.union(*near)]
    return [[scan for scan in scans if scan.site in group] for group in sorted(groups, key=min)]


def without_strays(scans: list[Scan], options: Options, skipped: dict[Path, str]) -> list[Scan]:
    """Leaves out a far radar's lone volume among a feed's, for which the grid would be vast."""
    groups = [] if options.grid else networks(scans, options)
    counts = [len(gather(group, {})) for group in groups] if len(groups) > 1 else []
    for group, count in zip(groups, counts, strict=False):
        for scan in group if count == 1 and max(counts) > 2 else ():
            skipped[scan.path] = f"{scan.path}: Its radar is far from those of the other files."
    return [scan for scan in scans if scan.path not in skipped]


def gather(scans: Sequence[Scan], skipped: dict[Path, str]) -> dict[np.datetime64, list[Scan]]:
    """The files of each cycle, under its time: the first ray of the radar that scans most often.

    Other radars join the nearest cycle. Where that radar skipped one, they keep its rhythm.
    """
    by_site = defaultdict(list)
    for scan in sorted(scans, key=lambda scan: scan.start):
        by_site[round(scan.site.latitude, 3), round(scan.site.longitude, 3)].append(scan)
    radars = [_volumes(_distinct(files, skipped), skipped) for files in by_site.values()]
    if not (radars := sorted(filter(None, radars), key=len, reverse=True)):
        return {}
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


def _distinct(scans: list[Scan], skipped: dict[Path, str]) -> list[Scan]:
    """One radar's files without their copies, and without those that conflict."""
    copies = defaultdict(list)
    for scan in scans:
        copies[scan.start, str(scan.content)].append(scan)
    kept = []
    for first, *others in copies.values():
        differing = [
            each for each in others if not filecmp.cmp(first.path, each.path, shallow=False)
        ]
        for other in differing:
            skipped[other.path] = conflict(f"{first.path} and {other.path}", first.start)
        kept += [] if differing else [first]
    return kept


def _volumes(scans: list[Scan], skipped: dict[Path, str]) -> list[list[Scan]]:
    """One radar's files, in order of time, joined where they hold parts of one volume.

    The upper elevations may vary, so the length of a cycle is that of the commonest content.
    """
    if not scans:
        return []
    (commonest, _), *_ = Counter(str(scan.content) for scan in scans).most_common()
    starts = np.unique([scan.start for scan in scans if str(scan.content) == commonest])
    cycle = float(seconds(np.diff(starts)).min()) if len(starts) > 1 else _CYCLE
    span = np.ptp([scan.elevation for scan in scans if scan.elevation is not None] or [0])

    def on_the_clock(scan: Scan) -> bool:
        elapsed = seconds(scan.start - np.datetime64(0, "ns"))
        return bool((elapsed + 15) % max(60 * round(cycle / 60), 60) < 45)

    volumes = [[scans[0]]]
    for last, scan in itertools.pairwise(scans):
        repeats = any(other.content == scan.content for other in volumes[-1])
        # Files may begin in mid-cycle. The next starts on the clock, with a swing of the antenna.
        swing = abs((scan.elevation or 0) - (last.elevation or 0))
        restarts = (
            len(volumes) == 1
            and swing > span / 2
            and on_the_clock(scan)
            and not on_the_clock(scans[0])
        )
        if repeats or restarts or seconds(scan.start - volumes[-1][0].start) > 0.95 * cycle:
            volumes.append([])
        volumes[-1].append(scan)
    sweeps = [len({scan.elevation for scan in volume}) for volume in volumes]
    for end in (-1, 0) if len(volumes) > 2 else ():
        if sweeps[end] < min(sweeps[1:-1]):
            for scan in volumes.pop(end):
                skipped[scan.path] = f"{scan.path}: Its volume lacks some sweeps."
    return volumes


def _with_absent(
    folder: Path, scans: Sequence[Scan], radius: float, left_out: LeftOut
) -> tuple[list[Site], float]:
    """The radars, with those of the folder's recent mosaics that are down; and the widest `radius`.

    A radar is not down if the folder holds files of it that are as new as the `scans`: the user
    has then left it out.
    """
    name = hashlib.sha256(bytes(folder.resolve())).hexdigest()[:32]
    record, before = cache_dir() / "mosaics" / f"{name}.json", []
    scans = sorted(scans, key=lambda scan: scan.start)
    seen = {scan.site: int(scan.start.astype("M8[D]").astype(int)) for scan in scans}
    today, sites, rows = max(seen.values()), set(seen), []
    sending = functools.cache(
        lambda: [s.site for s in left_out(folder) if s.start >= scans[0].start - _LAG]
    )
    with contextlib.suppress(OSError, ValueError):
        for *place, day, reach in (before := json.loads(record.read_text())):
            site = Site(*place)
            nearest = min(map(site.distance, seen))
            if nearest > _SAME_SITE and abs(today - day) <= _DOWN_DAYS:
                rows.append([*place, day, reach])
                if nearest <= 4 * RADIUS and all(site.distance(s) > _SAME_SITE for s in sending()):
                    sites, radius = sites | {site}, max(radius, reach)
    rows = sorted(rows + [[*site, day, radius] for site, day in seen.items()])
    if len(sites) > 1 and rows != before:
        with contextlib.suppress(OSError), replacing(record) as partial:
            partial.write_text(json.dumps(rows))
    return sorted(sites), radius


def _faults(time: np.datetime64, files: list[Scan], sites: list[Site], latest: bool) -> str:
    """Sweeps that a cycle lacks and, for the `latest`, radars."""
    notes = [
        f"{scan.path}: {scan.faulty} sweep(s) marked as a malfunction (how/malfunc) are left out."
        for scan in files
        if scan.faulty
    ]
    for site in sites if latest else ():
        if min(site.distance(scan.site) for scan in files) > _SAME_SITE:
            place = f"latitude {site.latitude:.2f}, longitude {site.longitude:.2f}"
            notes.append(f"The radar at {place} is down at {iso(time)}; the grid keeps its area.")
    return " ".join(notes)


@dataclass
class _Cycles:
    gridder: Gridder
    cycles: list[list[Scan]]
    skipped: dict[Path, str]
    waiting: dict[int, np.ndarray] = field(default_factory=dict)

    def read(self, moment: str, index: int, keys: Keys) -> np.ndarray:
        values = self.waiting.pop(index, None) if moment == "rho_hv" else None
        if values is None:
            volumes = self._sweeps(self.cycles[index])
            values = self.gridder.grid(volumes, moment)
            both = moment == "dbz" and any("rho_hv" in scan.moments for scan in self.cycles[index])
            if both and len(self.waiting) < _WAITING:
                self.waiting[index] = self.gridder.grid(volumes, "rho_hv")
        return select(values, keys)

    def _sweeps(self, scans: list[Scan]) -> list[tuple[Site, list[Sweep]]]:
        """A damaged file costs only its own part of the mosaic."""
        volumes, damaged = [], dict[Path, str]()
        for scan in scans:
            with noting(damaged):
                volumes.append((scan.site, read_sweeps(scan)))
        if all(scan.path in damaged for scan in scans if "dbz" in scan.moments):
            read_sweeps(next(scan for scan in scans if scan.path in damaged))  # raises its cause
        for path in damaged.keys() - self.skipped.keys():
            self.skipped[path] = damaged[path]
            warn({SKIPPED: damaged[path]})
        return volumes


def read(
    scans: Sequence[Scan],
    options: Options,
    skipped: dict[Path, str],
    folder: Path | None = None,
    left_out: LeftOut = lambda folder: (),
) -> Iterator[tuple[tuple[Path, ...], xr.DataArray]]:
    """For each cycle, its files and its reflectivity (z, y, x), all on one grid.

    `folder` holds the files, and `left_out` gives the latest of its others.
    """
    with_echo = [scan for scan in scans if "dbz" in scan.moments]
    if not with_echo:
        wanted = options.variable or "reflectivity"
        raise FileError(scans[0].path, f"It holds no {wanted}. Give that file, or see --variable.")
    cycles = {
        time: [scan for scan in files if scan.moments]
        for time, files in gather(scans, skipped).items()
        if any("dbz" in scan.moments for scan in files)
    }
    sites = sorted({scan.site for scan in with_echo})
    reach = min(RADIUS, max(scan.reach for scan in with_echo))
    if folder:
        sites, reach = _with_absent(folder, with_echo, float(reach), left_out)
    radius = options.radius or reach
    grid = options.grid or grid_around(sites, radius, options.pixel_size or 1000.0)
    levels = np.unique(np.asarray(LEVELS if options.levels is None else options.levels, float))
    datum = min(site.altitude for site in sites)
    reader = _Cycles(Gridder(grid, levels + datum), list(cycles.values()), skipped)
    heights = {
        "units": "m",
        "long_name": f"height above the lowest antenna, which is {datum:g} m above sea level",
        "reference_altitude": datum,
    }
    last = max(cycles, default=None)
    sizes = dict(zip("zyx", (len(levels), *grid.shape), strict=True))
    blank = grid.standard().label(np.broadcast_to(np.float32(0), grid.shape), {})
    for index, (time, files) in enumerate(cycles.items()):
        coords = {**blank.coords.variables, "time": time, "z": ("z", levels, heights)}
        if any("rho_hv" in scan.moments for scan in files):
            coords["rho_hv"] = on_demand(sizes, functools.partial(reader.read, "rho_hv", index))
        attrs = {"units": DBZ, "format": f"polar {files[0].format}, {len(sites)} radar(s)"}
        if faults := _faults(time, files, sites, latest=time == last):
            attrs[RADAR_FAULTS] = faults
        values = on_demand(sizes, functools.partial(reader.read, "dbz", index), attrs)
        yield tuple(scan.path for scan in files), xr.DataArray(values, coords)
