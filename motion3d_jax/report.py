"""The test report: scores of the column maximum by lead, and for volumes the paper's analyses."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from motion3d_jax import charts, pictures, volumes
from motion3d_jax.analysis import Analysis
from motion3d_jax.predictor import Estimate, Extrapolator, carried, to_wind
from precip_common.datasets.cases import Case, DataSource
from precip_common.datasets.inputs import Inputs
from precip_common.fields import Field, Forecast
from precip_common.fields.times import iso
from precip_common.verification import Scores, baselines
from precip_common.verification.evaluation import Forecasts, Report, Results


class MotionReport(Report[Extrapolator]):
    """The model, then the same without each of its parts, then pysteps on the column maximum."""

    title = "Motion"

    def __init__(self, model: Extrapolator, **options: Any) -> None:
        super().__init__(model, **options)
        self.steps_given, self.choice = "steps" in options, model.settings.evaluation
        self.analysis: Analysis | None = None

    def windows(self, source: DataSource) -> Iterator[Field]:
        if isinstance(source, Inputs):  # a short input gives up leads first
            frames = source.rain.sizes["time"]
            if not self.steps_given:
                self.steps = int(np.clip(frames - self.history, 1, self.steps))
            self.history = int(np.clip(frames - self.steps, 2, self.history))
            return (volumes.clean(w, self.model.settings.quality) for w in super().windows(source))
        return super().windows(source)  # archives are cleaned as they are cached, or as published

    def cases(self, source: DataSource) -> Iterator[Case]:
        for case in super().cases(source):
            scored = np.zeros(case.grid.shape, bool)
            scored[volumes.centre(scored.shape, self.choice.scored)] = True
            yield replace(case, truth=np.where(scored, case.truth, np.nan))

    def stream(self, cases: Iterable[Case], alone: bool = False) -> Iterator[Forecasts]:
        return (self.forecasts(case, alone) for case in cases)

    def forecasts(self, case: Case, alone: bool = False) -> Forecasts:
        model, coupled = self.model.settings.model, self.model.settings.prediction.coupling
        field, estimate = self._estimate(given := case.given)
        flows = {"first guess + U-Net" if model.first_guess else "U-Net": estimate.pixels(coupled)}
        if model.first_guess and not alone:
            guess = self.model.with_settings({"prediction.network": False})
            flows["first guess"] = guess.level_flows(field.values)
        if given.levels is not None and not alone:
            self._analyse(given, field, estimate)
            if model.levels != 1:
                name = "independent levels" if coupled else "coupled levels"
                flows[name] = estimate.pixels(not coupled)
        methods = {name: carried(field, f, self.steps).stacked() for name, f in flows.items()}
        for name, (_, frames) in baselines.MOTION_METHODS.items():
            if self.choice.peers and not alone and frames <= self.history:
                methods[f"pysteps {name}"] = baselines.extrapolation(given.column, self.steps, name)
        return methods

    def new_scores(self) -> Scores:
        return Scores(self.choice.thresholds)

    def pictures(self, forecast: Forecast) -> dict[str, Figure]:
        wind = np.stack([forecast.maps[name].values for name in "uv"], -3)
        return {
            ".motion.png": pictures.motion_maps(forecast.given, wind.reshape(-1, *wind.shape[-3:]))
        }

    def describe(self, results: Results, source: DataSource) -> None:
        super().describe(results, source)
        side, shown = self.choice.scored, results.figures
        volume = "; volumes are scored by their column maximum after quality control"
        centre = f"; only the central {side} pixels count" if side else ""
        results.facts["Protocol"] += volume + centre
        field, estimate = self._estimate(results.wettest.given)
        flow = estimate.pixels(self.model.settings.prediction.coupling)
        shown["Motion there"] = pictures.motion_maps(field, to_wind(field, flow))
        shown["The paper's scores by lead time"] = charts.by_lead(results.scores)
        if (analysis := self.analysis) is None:
            return
        shown[f"Echoes in {len(analysis.samples)} volume(s)"] = charts.echoes(analysis)
        shares = zip(analysis.levels, *analysis.mean("shares"), strict=True)
        headings = "height (m)", "share above 0 dBZ", "share above 20 dBZ"
        results.tables["Wet share by level"] = [dict(zip(headings, r, strict=True)) for r in shares]
        if len(analysis.motion_levels) < 2:
            return
        shown["Motion, estimated for each level alone"] = charts.motion(analysis)
        if samples := [analysis.samples[index] for index in analysis.outliers()]:
            caption = "Outlier events: wide rain whose levels move differently"
            shown[caption] = self._outlier_maps(analysis, source, [s.time for s in samples])
            results.tables[caption] = [
                {
                    "time": iso(s.time),
                    "coverage": s.coverage,
                    "correlation": s.motion[analysis.pair],
                }
                for s in samples
            ]

    def _estimate(self, given: Field) -> tuple[Field, Estimate]:
        """Of a case, which has been through quality control already."""
        field = volumes.pooled(given, self.model.settings.model.levels)
        return field, self.model.estimate(field.values)

    def _analyse(self, given: Field, field: Field, estimate: Estimate) -> None:
        levels = np.asarray(given.levels)
        self.analysis = self.analysis or Analysis(levels, np.asarray(field.levels))
        if np.array_equal(levels, self.analysis.levels):
            self.analysis.add(given, field.values, to_wind(field, estimate.pixels(coupling=False)))

    def _outlier_maps(self, analysis: Analysis, source: DataSource, times: list) -> Figure:
        """Reads those cases again: their ranks were not known until the last had gone by."""
        found = {
            times.index(case.given.times[-1]): self._estimate(case.given)
            for case in self.cases(source)
            if case.given.times[-1] in times and case.given.values.shape[1] == len(analysis.levels)
        }
        maps, titles = [], []
        for _, (field, estimate) in sorted(found.items()):
            wind = to_wind(field, estimate.pixels(coupling=False))
            for level in analysis.pair:
                maps.append((field.values[-1, level], wind[level]))
                titles.append(
                    f"{iso(field.times[-1])}, {pictures.level_names(field.levels)[level]}"
                )
        return pictures.arrows(maps, titles, field.grid.spacing, columns=2)
