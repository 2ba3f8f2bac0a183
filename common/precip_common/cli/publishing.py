"""A forecast's file and all that goes beside it, from one pass over the members."""

import contextlib
import functools
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from tqdm.auto import tqdm

from precip_common.cli import outputs
from precip_common.cli.arguments import Request
from precip_common.errors import InputError
from precip_common.fields import Band, Field, Forecast, Grid, Map
from precip_common.fields.forecast import BEST
from precip_common.fields.times import snap
from precip_common.io.lazy import Keys, on_demand, select
from precip_common.io.netcdf import writing
from precip_common.io.raster import write_geotiff
from precip_common.plots import maps
from precip_common.plots.geography import Geography, has_base_map
from precip_common.plots.scene import Scene, coverage
from precip_common.plots.viewer import write_viewer
from precip_common.predictor import Predictor
from precip_common.products import ground
from precip_common.products.places import PlaceSeries, read_places, write_table
from precip_common.products.shapes import read_shapes
from precip_common.products.summary import Leads, Summary, Warnings
from precip_common.verification import figures
from precip_common.verification.evaluation import Report

FASTEST = 40.0  # m/s: rain is not expected to reach a region from further than this takes it
CONTEXT = 32  # cells that a model sees beyond that
SUMMARY, PLACES, WARNINGS = ".summary.nc", ".places.csv", ".warnings.csv"
ENDINGS = (SUMMARY, ".png", ".gif", ".html", PLACES, WARNINGS, ".motion.png")
_BAR = "{percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Published:
    """The files, the forecast's own first, and what they were made from."""

    files: list[Path]
    series: PlaceSeries | None
    notes: list[str]  # what lowers trust in them


class Sample:
    """Some leads of a forecast at evenly spaced rows and columns, kept as its parts pass."""

    def __init__(self, leads: Iterable[int], part: ground.Window, with_members: bool) -> None:
        self.leads, self.part, self.with_members = list(leads), part, with_members
        self._members, self._best = list[list[np.ndarray]](), list[np.ndarray]()

    def begin(self, rows: slice, band: Forecast) -> None:
        """The members that follow are those of this part."""
        self._own, self.has_own_best = ground.in_band(self.part, rows), BEST in band.maps
        self._members.append([])

    def add(self, member: np.ndarray) -> None:
        """Takes the next member (time, y, x)."""
        if self.with_members:
            self._members[-1].append(member[self.leads, *self._own])

    def finish(self, summary: Summary | None) -> None:
        """Ends a part."""
        if summary:
            self._best.append(np.array([summary.best(lead)[self._own] for lead in self.leads]))

    @property
    def members(self) -> np.ndarray:
        """(member, lead, y, x)."""
        return np.concatenate(self._members, -2)

    @property
    def best(self) -> np.ndarray | None:
        """(lead, y, x): the summary's best estimate, if there was a summary."""
        return np.concatenate(self._best, -2) if self._best else None


class Publisher:
    """Reads and checks what a command asks for once, and then serves any number of forecasts."""

    def __init__(self, request: Request, model: Predictor[Any], guard: outputs.Guard) -> None:
        self.request, self.model, self.guard = request, model, guard
        self.report: Report[Any] = request.system.report()(model, **request.options)
        self.data = model.weights.card.trained_on
        if request.warnings and self.data.scale != "rain":
            raise InputError(f"Warnings are for rain, and this model forecasts {self.data.units}.")
        self.asked = replace(Warnings(self.data.thresholds), **request.warnings)
        self.places = read_places(request.places) if request.places else {}
        self.overlay = read_shapes(request.overlay) if request.overlay else {}
        if request.region:
            ground.check_region(request.region)
        self._geography: dict[str, Geography] = {}

    def near_region(self, rain: xr.DataArray) -> xr.DataArray:
        """The part of `rain` that can matter to `--region`, still unread."""
        if not self.request.region:
            return rain
        grid, step = Grid.of(rain), snap(rain["time"].values[-12:])[1] or 0
        margin = FASTEST * step * self.report.steps + CONTEXT * max(grid.spacing)
        window, keys = ground.window(grid, self.request.region, margin), {}
        for role, part, side in zip("yx", window, grid.shape, strict=True):
            flipped = slice(side - part.stop, side - part.start)
            keys[grid.layout.names[role]] = flipped if role in grid.layout.flipped else part
        return rain.isel(keys)

    def forecast(self, given: Field) -> Forecast:
        """The model's, cut to any `--region`. A radius would reach across bands, so it has none."""
        make = self.model.forecast if self.asked.within else self.model.banded
        forecast = make(given, **self.report.options)
        return ground.cut(forecast, self.request.region) if self.request.region else forecast

    def publish(
        self,
        forecast: Forecast,
        output: Path,
        sample: Sample | None = None,
        observed: np.ndarray | None = None,
        skill: Sequence[Mapping[str, Any]] = (),
        go_on: Callable[[], None] = lambda: None,
    ) -> Published:
        """Writes every file or none. `go_on` is called for each member, and may raise.

        `observed` (time, y, x) and `skill` are for the viewer to show.
        """
        leads, is_rain = bool(self.report.steps), self.data.scale == "rain"
        series = PlaceSeries(forecast, self.places) if self.places else None
        notes = series.notes if series else {}
        if self.data.synthetic:
            notes["model_synthetic"] = "The weights were trained on synthetic storms only."
            log.warning(notes["model_synthetic"])
        forecast = replace(forecast, attrs=forecast.attrs | notes)
        wanted = is_rain and (leads or self.request.warnings)
        asked = self.asked if self._is_filed(forecast) else Warnings(())  # totals for pictures
        asked.check(forecast)
        scene = self._scene(forecast, observed)
        writers = self._writers(scene, series, skill)
        endings = [SUMMARY] * bool(wanted and self._is_filed(forecast)) + [*writers]
        files = [output, *map(output.with_suffix, endings)]
        self.guard.check(*files)
        stale = {*map(output.with_suffix, ENDINGS)} - {*files}
        if not output.exists():  # then a picture of that name is not ours
            stale.discard(output.with_suffix(".gif"))
        products = [product for product in (scene, series, sample) if product]

        def passing(band: Forecast, summary: Summary | None) -> Iterator[np.ndarray]:
            for member in band.members:
                go_on()
                for product in [*products, summary] if summary else products:
                    product.add(member)
                bar.update(member.shape[-2] / len(forecast.grid.y))
                yield member

        def bands(write_summary: Callable[..., None] | None) -> Iterator[Band]:
            for rows, band in forecast.parts():
                for product in products:
                    product.begin(rows, band)
                summary = Summary(band, asked) if wanted else None
                yield Band(rows, passing(band, summary), band.maps)
                scene.finish(summary)
                if sample:
                    sample.finish(summary)
                if summary and write_summary:
                    offset = _offset(forecast.grid, rows)
                    jobs.append(
                        pool.submit(write_summary, _on_demand(summary, scene.about), **offset)
                    )
                if rows.stop < len(forecast.grid.y):  # only the last is written beside the pictures
                    _wait(jobs)
                del summary

        with outputs.together(files) as (partial, *beside), contextlib.ExitStack() as stack:
            paths, jobs = dict(zip(endings, beside, strict=True)), list[Future[None]]()
            axes, write_summary = _rows(forecast.grid), None
            if SUMMARY in paths:
                write_summary = stack.enter_context(writing(paths[SUMMARY], axes=axes))
            pool = stack.enter_context(ThreadPoolExecutor(2))
            bar = stack.enter_context(
                tqdm(total=forecast.count, bar_format=_BAR, delay=5, disable=None)
            )
            drawn = replace(forecast, bands=bands(write_summary))
            if output.suffix.lower() in outputs.GEOTIFF:
                write_geotiff(drawn, partial, self.data.units, self.model.weights.identity)
            else:
                self._write_netcdf(drawn, partial)
            jobs += [pool.submit(write, paths[ending]) for ending, write in writers.items()]
            _wait(jobs)
        for path in stale:
            if not self.guard.role(path):
                path.unlink(missing_ok=True)
        return Published(files, series, scene.notes)

    def _is_filed(self, forecast: Forecast) -> bool:
        """Whether a summary gets a file: that of an ensemble does, and one that was asked for."""
        return bool(self.request.warnings) or forecast.numbers is not None

    def _write_netcdf(self, forecast: Forecast, path: Path) -> None:
        """Unlike `Predictor.labelled` it copies no member, since the writer keeps none."""
        numbers, identity = forecast.numbers, self.model.weights.identity
        with writing(path, growing=True, axes=_rows(forecast.grid)) as write:
            for rows, band in forecast.parts():
                for index, values in enumerate(band.members):
                    axes = {"time": forecast.times}
                    if numbers is not None:
                        values, axes = values[None], {"member": numbers[[index]]} | axes
                    rain = {self.data.quantity: Map(values, axes, {"units": self.data.units})}
                    dataset = band.dataset(rain | ({} if index else band.maps), identity)
                    write(dataset, member=index, **_offset(forecast.grid, rows))

    def _scene(self, forecast: Forecast, observed: np.ndarray | None) -> Scene:
        leads = bool(self.report.steps)
        stays = leads and forecast.numbers is not None  # extrapolated rain leaves the coverage
        window = coverage(forecast.given) if stays else None
        grid = forecast.grid.cropped(*window) if window else forecast.grid
        if grid.key not in self._geography:
            self._geography = {grid.key: Geography.of(grid, self.places, self.overlay)}
            if ground.is_placed(grid) and not has_base_map():
                print('For coasts, borders and towns: pip install ".[maps]" in the clone.')
        title = "Rain nowcast" if forecast.numbers is not None else "Rain carried along its motion"
        scene = Scene(
            forecast,
            window,
            self._geography[grid.key],
            title if leads else "Rain on a finer grid",
            self.data.units,
            self.model.weights.identity,
            leads,
        )
        if observed is not None:
            scene.show("observed", "Observed", observed)
        return scene

    def _writers(
        self,
        scene: Scene,
        series: PlaceSeries | None,
        skill: Sequence[Mapping[str, Any]],
    ) -> dict[str, Callable[[Path], None]]:
        """By the ending of their file's name."""
        writers: dict[str, Callable[[Path], None]] = {}
        writers[".png"] = functools.partial(maps.draw_sheet, scene)
        if scene.leads:
            writers[".gif"] = functools.partial(maps.draw_animation, scene)
        writers[".html"] = lambda path: write_viewer(scene, path, series, skill)
        if series:
            writers[PLACES] = lambda path: write_table(series.table(), path)
        if series and self.asked.totals:
            writers[WARNINGS] = lambda path: write_table(series.chances(self.asked.totals), path)
        for ending, figure in self.report.pictures(scene.forecast).items():
            writers[ending] = functools.partial(figures.save, figure)
        return writers


def _wait(jobs: list[Future[None]]) -> None:
    while jobs:
        jobs.pop(0).result()


def _rows(grid: Grid) -> dict[str, np.ndarray]:
    """The y coordinate as a file has it, by its name."""
    return {grid.layout.names.get("y", "y"): grid.y[:: -1 if "y" in grid.layout.flipped else 1]}


def _offset(grid: Grid, rows: slice) -> dict[str, int]:
    """Where north-up `rows` start along that coordinate."""
    first = len(grid.y) - rows.stop if "y" in grid.layout.flipped else rows.start
    return dict.fromkeys(_rows(grid), first)


def _on_demand(summary: Summary, attrs: Mapping[str, Any]) -> xr.Dataset:
    """The summary with maps that are computed as they are written, a few leads at a time."""
    forecast, grid = summary.forecast, summary.forecast.grid
    dataset = summary.dataset(attrs, without_leads=True)
    rows, columns = [slice(None, None, -1 if role in grid.layout.flipped else 1) for role in "yx"]
    dims = [grid.layout.names.get(role, role) for role in ("time", "y", "x")]

    def read(leads: Leads, keys: Keys) -> np.ndarray:
        times = np.arange(len(forecast.times))[keys[dims[0]]]
        values = leads.compute(slice(times.min(), times.max() + 1))[..., rows, columns]
        return select(values, keys | {dims[0]: slice(None)})

    for name, leads in summary.by_lead().items():
        sizes = {dim: dataset.sizes[dim] for dim in (*leads.axes, *dims)}
        dataset[name] = on_demand(sizes, functools.partial(read, leads), dataset[name].attrs)
    return dataset


def thinning(shape: Sequence[int], most: float) -> tuple[slice, slice]:
    """Every so many rows and columns, which leave at most about `most` values of (..., y, x)."""
    every = slice(None, None, math.ceil(math.sqrt(max(math.prod(shape), 1) / most)))
    return every, every
