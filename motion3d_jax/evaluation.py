"""The test report: scores of the column maximum by lead, and for volumes the paper's analyses."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from motion3d_jax import charts, pictures, slovak, volumes
from motion3d_jax.analysis import Analysis
from motion3d_jax.predictor import Extrapolator, to_wind
from precip_common.fields import north_up, to_field
from precip_common.fields.times import SLACK, iso
from precip_common.request import Request
from precip_common.settings import require_count
from precip_common.training.weights import Weights
from precip_common.verification import Scores, baselines
from precip_common.verification.comparison import Method, score_methods
from precip_common.verification.report import score_table, write_report

Cases = Callable[[], Iterable[xr.DataArray]]


def evaluate(weights: Weights, request: Request) -> None:
    model, request = Extrapolator(weights), replace(request, opener=slovak.open_any)
    settings = model.settings
    cases, origin, history, steps = _cases(model, request)
    first = next(iter(cases()))
    observer = _Observer(model, history)
    scores, wettest, time_step = score_methods(
        _methods(model, history, steps, volume=first.ndim == 4 and settings.model.levels != 1),
        map(observer.prepare, cases()),
        history,
        functools.partial(Scores, settings.evaluation.thresholds),
    )
    pictured = {
        "The wettest case": wettest,
        "Motion in the case with the wettest start": observer.motion_maps(),
        "The paper's scores by lead time": charts.by_lead(scores),
    }
    analysed, tables = observer.analyses(cases)
    side = settings.evaluation.scored
    report = write_report(
        request.output,
        title=f"Motion: {settings.name}",
        facts={
            "Test data": origin,
            "Protocol": f"{history} frames in and {steps} out; volumes are scored by their column "
            "maximum after quality control; unobserved pixels are left out"
            + (f"; only the central {side} x {side} pixels count" if side else ""),
            **weights.facts,
        },
        scores=scores,
        figures=pictured | analysed,
        tables=tables,
        step=time_step,
    )
    print(f"Scores on {origin}\n{score_table(scores)}\nWrote {report}")


def _cases(model: Extrapolator, request: Request) -> tuple[Cases, str, int, int]:
    """The windows, where they are from, and how many of their frames go in and come out."""
    settings = model.settings
    history = settings.model.history
    steps = settings.data.leads if request.steps is None else request.steps
    require_count("steps", steps)
    if not request.input and (settings.data.path or settings.data.synthetic):
        from motion3d_jax import data  # grain is slow to import

        source = data.open_source(settings, history + steps)
        cases = functools.partial(data.cases, source, settings, history + steps)
        return cases, data.describe_cases(source, settings.evaluation.split), history, steps
    frames = request.open().sizes["time"]
    if request.steps is None:  # a short input gives up leads first
        steps = int(np.clip(frames - history, 1, steps))
    history = int(np.clip(frames - steps, 2, history))
    sizes = settings.evaluation.cases, settings.evaluation.size
    return lambda: request.cases(history, steps, *sizes), request.origin, history, steps


def _methods(model: Extrapolator, history: int, steps: int, volume: bool) -> dict[str, Method]:
    """The model, then the same without each of its parts, then pysteps on the column maximum."""
    settings, variants = model.settings, {"U-Net": model}
    if settings.model.first_guess:
        variants = {"first guess + U-Net": model, "first guess": replace(model, network=False)}
    if volume:
        coupled = settings.prediction.coupling
        name = "independent levels" if coupled else "coupled levels"
        variants[name] = replace(model, coupling=not coupled)

    def ours(variant: Extrapolator, past: xr.DataArray) -> np.ndarray:
        return north_up(variant.predict(past, steps)["precip_rate"])[None]

    def peer(method: str, past: xr.DataArray) -> np.ndarray:
        return baselines.extrapolation(north_up(past), steps, method)

    methods: dict[str, Method] = {n: functools.partial(ours, v) for n, v in variants.items()}
    for method, (_, frames) in baselines.MOTION_METHODS.items():
        if settings.evaluation.peers and frames <= history:
            methods[f"pysteps {method}"] = functools.partial(peer, method)
    return methods


class _Observer:
    """Cleans the cases on their way to be scored, and keeps what the figures need of them."""

    def __init__(self, model: Extrapolator, history: int) -> None:
        self.model, self.history = model, history
        self.independent = replace(model, coupling=False)
        self.analysis: Analysis | None = None
        self.wettest: tuple[float, Any] = -np.inf, None

    def prepare(self, case: xr.DataArray) -> xr.DataArray:
        case = volumes.cleaned(case, self.model.settings.quality)
        past = case[: self.history]
        # The rim of the later frames is made unobserved, so that it is not scored.
        scored = np.zeros(case.shape[-2:], bool)
        scored[volumes.centre(scored.shape, self.model.settings.evaluation.scored)] = True
        case.values[self.history :, ..., ~scored] = np.nan
        if np.isnan(past.values[-1]).all():
            return case
        if (rain := np.nansum(past.values[-1])) > self.wettest[0]:
            self.wettest = rain, past
        if case.ndim == 4:
            self._analyse(past)
        return case

    def _analyse(self, past: xr.DataArray) -> None:
        volume, field = to_field(past[-1:]), self.model.prepare(past)
        assert volume.levels is not None and field.levels is not None
        self.analysis = self.analysis or Analysis(volume.levels, field.levels)
        if np.array_equal(volume.levels, self.analysis.levels):
            wind = to_wind(field, self.independent.level_flows(field.values))
            self.analysis.add(volume, field.values, wind)

    def motion_maps(self) -> Figure:
        field = self.model.prepare(self.wettest[1])
        return pictures.motion_maps(field, to_wind(field, self.model.level_flows(field.values)))

    def analyses(self, cases: Cases) -> tuple[dict[str, Figure], dict[str, list[dict]]]:
        """Figures and tables by caption; none without volumes."""
        if (analysis := self.analysis) is None:
            return {}, {}
        shown = {f"Echoes in {len(analysis.samples)} volume(s)": charts.echoes(analysis)}
        shares = zip(analysis.levels, *analysis.mean("shares"), strict=True)
        headings = "height (m)", "share above 0 dBZ", "share above 20 dBZ"
        tables = {"Wet share by level": [dict(zip(headings, row, strict=True)) for row in shares]}
        if len(analysis.motion_levels) < 2:
            return shown, tables
        shown["Motion, estimated for each level alone"] = charts.motion(analysis)
        if chosen := analysis.outliers():
            caption = "Outlier events: wide rain whose levels move differently"
            samples = [analysis.samples[index] for index in chosen]
            shown[caption] = self._outlier_maps(cases, [sample.time for sample in samples])
            tables[caption] = [
                {
                    "time": iso(s.time),
                    "coverage": s.coverage,
                    "correlation": s.motion[analysis.pair],
                }
                for s in samples
            ]
        return shown, tables

    def _outlier_maps(self, cases: Cases, times: list[np.datetime64]) -> Figure:
        """Reads those cases again: their ranks were not known until the last had gone by."""
        assert self.analysis is not None
        found = {}
        for case in cases():
            past = case.isel(time=slice(self.history))
            start = past["time"].values[-1]
            for rank in np.flatnonzero(np.abs(np.array(times) - start) <= SLACK):
                if case.ndim == 4 and case.shape[1] == len(self.analysis.levels):
                    found[rank] = self.model.prepare(past)
        maps, titles = [], []
        for _, field in sorted(found.items()):
            wind = to_wind(field, self.independent.level_flows(field.values))
            for level in self.analysis.pair:
                maps.append((field.values[-1, level], wind[level]))
                titles.append(
                    f"{iso(field.times[-1])}, {pictures.level_names(field.levels)[level]}"
                )
        return pictures.arrows(maps, titles, field.grid.spacing, columns=2)
