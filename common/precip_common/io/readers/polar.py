"""One file of polar data: what it holds, and its sweeps."""

import contextlib
import dataclasses
import shutil
import struct
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xarray as xr

from precip_common.errors import InputError, require
from precip_common.fields.limits import check_map
from precip_common.fields.units import NO_ECHO
from precip_common.io.gridding import Site, Sweep
from precip_common.io.readers import odim
from precip_common.io.readers.base import head, naming, seekable

_NAMES = {
    "dbz": ("DBZH", "DBZ", "REF", "reflectivity", "reflectivity_horizontal", "DBZV", "TH", "DBTH"),
    "rho_hv": ("RHOHV", "RHO", "cross_correlation_ratio"),
}
_STANDARD_NAMES = {"dbz": "equivalent_reflectivity_factor", "rho_hv": "cross_correlation_ratio_hv"}
_FLOOR = -30.0  # dBZ; the codes that writers use for no echo are at most this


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
    faulty: int = 0  # sweeps that the radar marks as a malfunction
    variable: str | None = None  # the user's choice of reflectivity

    @property
    def content(self) -> tuple[object, ...]:
        """Equal for a radar's successive files of the same kind."""
        return sorted(self.moments), None if self.elevation is None else round(self.elevation, 1)


def describe(
    path: Path, format: str, known: Sequence[Scan] = (), variable: str | None = None
) -> Scan:
    """What gathering needs to know of a file. `known` are the files described before it."""
    if format == "odim":
        scan = Scan(path, format, **odim.describe_volume(path, variable), variable=variable)
    else:
        scan = _describe(path, format, known, variable)
    latitude, longitude, _ = scan.site
    if not (np.isfinite(scan.site).all() and abs(latitude) <= 90 and (latitude or longitude)):
        raise InputError(
            "It does not state the radar's position, as NEXRAD files before 2008 do not. Add the "
            "latitude and longitude, for example by saving it as CfRadial with Py-ART's `station=`."
        )
    return scan


def _describe(path: Path, format: str, known: Sequence[Scan], variable: str | None) -> Scan:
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
        reach, moments = float(sweep["range"].max()), set(_moments(sweep.dataset, variable))
        first_serves = "dbz" in moments and _is_level(sweep.dataset)
    if not first_serves:
        with _tree(path, format) as tree:
            if not (sweeps := list(filter(_is_level, _children(tree)))):
                raise InputError("It holds vertical sections (RHI), not sweeps. Leave it out.")
            moments = {moment for each in sweeps for moment in _moments(each, variable)}
    return Scan(path, format, site, start, reach, moments, variable=variable)


def _children(tree: xr.DataTree) -> Iterator[xr.Dataset]:
    nodes = (node.dataset for name, node in tree.children.items() if "sweep" in name)
    return (sweep for sweep in nodes if sweep["azimuth"].size)


def _is_level(sweep: xr.Dataset) -> bool:
    return bool(np.ptp(np.nanpercentile(sweep["elevation"].values, [5, 95])) <= 5)


def read_sweeps(scan: Scan) -> list[Sweep]:
    """The sweeps of one file."""
    with naming(scan.path):
        if scan.format == "odim":
            return list(odim.read_sweeps(scan.path, scan.variable))
        with _tree(scan.path, scan.format) as tree:
            return [sweep for child in _children(tree) if (sweep := _sweep(child, scan))]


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


def _moments(sweep: xr.Dataset, variable: str | None) -> dict[str, xr.DataArray]:
    """By the user's choice, a customary name or the standard name."""
    found = {}
    for moment, names in _NAMES.items():
        standard = (
            k
            for k, v in sweep.data_vars.items()
            if str(v.attrs.get("standard_name"))
            .removeprefix("radar_")
            .startswith(_STANDARD_NAMES[moment])
        )
        candidates = [variable] if variable and moment == "dbz" else [*names, *standard]
        if name := next((name for name in candidates if name in sweep), None):
            found[moment] = sweep[name]
    return found


def _unobserved(sweep: xr.Dataset, dbz: xr.DataArray, data: np.ndarray) -> np.ndarray:
    """Which of CfRadial's gates were not observed, as far as the file tells.

    Its one fill value mostly marks gates without signal. It does not where no echo has a code of
    its own, where a sweep has other moments but no reflectivity, or while the antenna moves on.
    """
    filled = ~(np.abs(data) < 200)
    others = (each for each in sweep.data_vars.values() if each.shape == dbz.shape)
    if filled.all() and any((np.abs(each.values) < 200).any() for each in others):
        return filled
    floor = data[~filled].min(initial=0)
    coded = {"_Undetect", "undetect"} & dbz.attrs.keys() or (
        floor <= _FLOOR and (data == floor).mean() > 0.05
    )
    unobserved = filled & bool(coded)
    if "antenna_transition" in sweep:
        unobserved[sweep["antenna_transition"].values == 1] = True
    return unobserved


def _sweep(sweep: xr.Dataset, scan: Scan) -> Sweep | None:
    """A sweep at constant elevation, with no echo told from no data as its format allows.

    Rainbow, IRIS and NEXRAD give the lowest code to gates below the detection threshold, and
    NEXRAD the next to range-folded ones.
    """
    moments, format = _moments(sweep, scan.variable), scan.format
    if not moments or not _is_level(sweep):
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
        elif format.startswith("cfradial") and name == "dbz":
            unobserved = _unobserved(sweep, moment, data)
            code = moment.attrs.get("_Undetect", moment.attrs.get("undetect", np.nan))
            gain, offset = (
                moment.encoding.get(*pair) for pair in (("scale_factor", 1), ("add_offset", 0))
            )
            nothing = (nothing | np.isclose(data, code * gain + offset)) & ~unobserved
            data[unobserved] = np.nan
        data[nothing] = NO_ECHO if name == "dbz" else np.nan
        values[name] = data
    ranges = sweep["range"].values
    gate = float(ranges[-1] - ranges[0]) / (len(ranges) - 1)
    elevation = float(np.median(sweep["elevation"].values))
    return Sweep(elevation, sweep["azimuth"].values, float(ranges[0]), gate, values)
