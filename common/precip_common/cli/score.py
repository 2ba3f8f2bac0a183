"""`precip score`: anyone's forecast files against observations, side by side."""

import collections
import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import xarray as xr

from precip_common.cli import outputs
from precip_common.cli.arguments import Request
from precip_common.datasets.cases import Case
from precip_common.errors import InputError
from precip_common.fields import Field, Grid, to_field
from precip_common.fields.axes import REFERENCE_TIME
from precip_common.fields.field import ALL
from precip_common.fields.header import Header
from precip_common.fields.times import SLACK, duration, iso, snap
from precip_common.io import list_files, open_rain
from precip_common.products import ground
from precip_common.products.summary import Warnings
from precip_common.settings import from_config
from precip_common.verification import Scores, baselines
from precip_common.verification.evaluation import Forecasts, score_cases
from precip_common.verification.report import score_table, write_report

SCALES = (4, 16)  # pixels, of the fractions skill score
_ALIGNED = 0.25  # of a cell: programs round a grid's corners differently
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _File:
    path: Path
    rain: xr.DataArray  # still unread
    start: np.datetime64

    @classmethod
    def open(cls, path: Path) -> _File:
        """A forecast that states no start began one step before its first time."""
        rain = open_rain(path)
        times = rain["time"].values
        if REFERENCE_TIME in rain.coords:
            return cls(path, rain, rain[REFERENCE_TIME].values.flat[0])
        if not (step := snap(times)[1]):
            raise InputError(f"{path} has one time and no start. Give it a {REFERENCE_TIME}.")
        return cls(path, rain, (times - duration(step))[0])

    @property
    def kind(self) -> tuple[str, str, int]:
        """Equal for the cycles of one method: the path without its dates, and the members."""
        folder, name = (
            re.sub(r"\d+", "", text) for text in (str(self.path.parent), self.path.stem)
        )
        return folder, name, self.rain.sizes.get("member", 1)


Methods = dict[str, dict[np.datetime64, _File]]  # by name and by start


def score(request: Request) -> None:
    """Writes scores.json and report.html. All methods are scored on the same times and pixels."""
    assert request.input and request.observed
    outputs.check_report(request, folder := request.output or Path("report"))
    thresholds = Warnings(**request.warnings).thresholds
    methods = _methods([_File.open(path) for path in _forecast_files(request.input)])
    settings = from_config(request.system.settings, request.config)
    observed = open_rain(request.observed, **settings.data.reading)
    if "member" in observed.dims or Header.of(observed).is_forecast:
        raise InputError("--observed names a forecast. Give it the radar's own files.")
    starts = _common_starts(methods)
    grids = [Grid.of(files[starts[0]].rain) for files in methods.values()]
    grid = min(grids, key=lambda each: each.shape[0] * each.shape[1])
    with_start = all(len(_indices(observed, np.array([start]))) for start in starts)

    def forecasts(case: Case) -> Forecasts:
        found = {}
        for name, files in methods.items():
            file = files[case.given.times[-1]]
            values = _read(file.rain, case.times, grid, str(file.path)).column
            found[name] = values.reshape(-1, *case.truth.shape)
        if with_start:
            found["persistence"] = baselines.persistence(case.given.column, len(case.times))
        return found

    cases = _cases(methods, starts, observed, grid)
    results = score_cases(cases, forecasts, lambda: Scores(thresholds, fss_scales=SCALES))
    facts = {
        "Observations": ", ".join(map(str, request.observed[:3]))
        + " ..." * (len(request.observed) > 3),
        "Starts": f"{len(starts)}, from {iso(starts[0])} to {iso(starts[-1])} UTC",
        "Protocol": "only the starts, times and pixels that all methods have; an event is a value "
        "at or above the threshold; unobserved pixels are left out, and an unknown forecast is dry",
    }
    path = write_report(
        folder,
        title="Forecasts against observations",
        facts=facts,
        scores=results.scores,
        figures=results.panels(),
        step=results.step,
    )
    print(f"{score_table(results.scores)}\nWrote {path}")


def _forecast_files(source: list[str]) -> list[Path]:
    """Without the summaries and the `latest` copies that lie beside our forecasts."""
    files = list_files(source)
    beside = {path.with_suffix(".summary.nc") for path in files}
    dated = {path.parent for path in files if path.name.startswith("nowcast-")}
    return [f for f in files if f not in beside and not (f.stem == "latest" and f.parent in dated)]


def _methods(files: list[_File]) -> Methods:
    """Files of one kind are one method's cycles, unless two have the same start."""
    kinds = collections.defaultdict(list)
    for file in files:
        kinds[file.kind].append(file)
    groups = []
    for alike in kinds.values():
        if len({file.start for file in alike}) == len(alike):
            groups.append(alike)
            continue
        folders = collections.defaultdict(list)  # such as run1/ and run2/
        for file in alike:
            folders[file.path.parent].append(file)
        for inside in folders.values():
            distinct = len({file.start for file in inside}) == len(inside)
            groups += [inside] if distinct else [[file] for file in inside]
    stems = [group[0].path.stem for group in groups]
    names = [
        stem if len(group) == 1 else re.sub(r"[-_T.]*\d[-_T:.\dZ]*", "", stem) or "forecast"
        for stem, group in zip(stems, groups, strict=True)
    ]
    methods = {}
    for name, group in zip(names, groups, strict=True):
        if names.count(name) > 1 or name in ("persistence", "observed"):
            name = f"{group[0].path.parent}/{name}"
        methods[str(group[0].path) if name in methods else name] = {f.start: f for f in group}
    return methods


def _common_starts(methods: Methods) -> list[np.datetime64]:
    starts = sorted(set.intersection(*map(set, methods.values())))
    if not starts:
        listed = "; ".join(f"{name} {iso(min(files))}" for name, files in methods.items())
        raise InputError(
            f"The forecasts share no start ({listed}). Score each method alone, and name its "
            "cycles alike but for their digits."
        )
    for name, files in methods.items():
        if unmatched := len(files) - len(starts):
            log.warning("%s has %d start(s) that another method lacks: left out.", name, unmatched)
    return starts


def _cases(
    methods: Methods, starts: list[np.datetime64], observed: xr.DataArray, grid: Grid
) -> Iterator[Case]:
    """A time that was not observed is NaN, so that each lead keeps its place."""
    count = 0
    for start in starts:
        first, *others = (files[start].rain for files in methods.values())
        times = first["time"].values
        times = times[[t > start and all(len(_indices(o, t[None])) for o in others) for t in times]]
        seen = np.flatnonzero([len(_indices(observed, time[None])) for time in times])
        if not len(seen):
            continue
        times, count = times[: seen[-1] + 1], count + 1
        truth = np.full((len(times), *grid.shape), np.nan, np.float32)
        truth[seen] = _read(observed, times[seen], grid, "--observed").column
        latest, step = np.zeros((1, *grid.shape), np.float32), snap(np.append(start, times))[1]
        if len(_indices(observed, now := np.array([start]))):
            latest = _read(observed, now, grid, "--observed").column
        given = Field(latest, ("time", "y", "x"), now, step, grid)
        yield Case.after(given, replace(given, values=truth, times=times))
    if not count:
        since, until = map(iso, observed["time"].values[[0, -1]])
        raise InputError(
            f"No forecast time was observed: the observations run from {since} to {until}, and the "
            f"first forecast starts at {iso(starts[0])}. Give the frames that followed it."
        )


def _indices(rain: xr.DataArray, times: np.ndarray) -> np.ndarray:
    return np.nonzero(np.abs(times[:, None] - rain["time"].values) <= SLACK)[1]


def _read(rain: xr.DataArray, times: np.ndarray, grid: Grid, name: str) -> Field:
    """Those times, on `grid`, which must be a window of the array's own."""
    own, (height, width) = Grid.of(rain), grid.shape
    corners = np.array([(0, 0), (width, height)], float)
    cells = ground.between(grid, own, corners)
    column, row = offset = np.nan_to_num(cells[0]).round().astype(int)
    inside = row >= 0 and column >= 0 and (offset + corners[1] <= own.shape[::-1]).all()
    if not (inside and (np.abs(cells - offset - corners) <= _ALIGNED).all()):
        raise InputError(
            f"{name} ({own.shape[0]} x {own.shape[1]} cells) and a forecast ({height} x {width}) "
            "are on different grids. Regrid them to one."
        )
    field = to_field(rain.isel(time=_indices(rain, times)))
    return field.part(ALL, slice(row, row + height), slice(column, column + width))
