"""`--mode=predict`: the forecast's file and, from the members as they pass, all beside it."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from tqdm.auto import tqdm

from precip_common.cli.arguments import Request
from precip_common.cli.loading import load_model, open_inputs
from precip_common.datasets.cases import Case
from precip_common.errors import InputError
from precip_common.fields import Forecast
from precip_common.fields.times import SLACK
from precip_common.io import list_files, write_members, write_netcdf
from precip_common.products.ensemble import Statistics
from precip_common.products.summary import summary_maps
from precip_common.verification import Scores, figures
from precip_common.verification.evaluation import score_cases
from precip_common.verification.report import score_table


def predict(request: Request) -> None:
    """Forecasts from `--input` or the sample. Frames that were observed later score it."""
    model, output = load_model(request), request.output or Path("forecast.nc")
    _check_output(output, request.input)
    report = request.system.report()(model, **request.options)
    case, data = report.start(open_inputs(request, model)), report.data
    forecast = model.forecast(case.given, **report.options)
    leads, frames = np.nonzero(np.abs(forecast.times[:, None] - case.times) <= SLACK)
    summarised = bool(report.steps) and forecast.count > 1 and data.scale == "rain"
    shown = slice(None) if report.steps else figures.panel_leads(len(forecast.times))
    statistics, first, scored = Statistics((), data.thresholds), list[np.ndarray](), []

    def passing() -> Iterator[np.ndarray]:
        bar = tqdm(forecast.members, total=forecast.count, unit="member", delay=5, disable=None)
        for member in bar:
            first[:] = first or [member[shown].copy()]
            scored.append(member[leads])
            if summarised:
                statistics.add(member)
            yield member

    write_members(model.labelled(replace(forecast, members=passing())), output)
    written, rows = [output], {"first member" if forecast.count > 1 else "forecast": first[0]}
    if summarised:
        summary = summary_maps(forecast, statistics)
        rows["matched mean"] = summary["precip_rate"].values
        written.append(output.with_suffix(".summary.nc"))
        write_netcdf(forecast.dataset(summary, model.weights.identity), written[-1])
    case = replace(case, truth=case.truth[frames])
    if observed := np.isfinite(case.truth).any():
        truth = np.full(forecast.shape, np.nan, "float32")
        truth[leads] = case.truth
        rows = {"observed": truth[shown]} | rows
    written += (_draw_leads if report.steps else _draw_times)(forecast, rows, output, data.units)
    for ending, figure in report.pictures(forecast).items():
        written.append(output.with_suffix(ending))
        figures.save(figure, written[-1])
    print(f"Wrote {', '.join(map(str, written))}")
    if observed:
        _score(case, {"forecast": np.array(scored)} | report.baselines(case), data.thresholds)


def _check_output(output: Path, inputs: list[str] | None) -> None:
    if output.is_dir() or output.suffix.lower() in (".png", ".gif"):
        raise InputError(f"--output={output} must name a NetCDF file, such as forecast.nc.")
    if inputs and output.exists() and any(map(output.samefile, list_files(inputs))):
        raise InputError(f"--output={output} is one of the inputs; choose another name or folder.")


def _draw_leads(forecast: Forecast, rows: dict, output: Path, units: str) -> list[Path]:
    """A picture of a few leads, and an animation of all."""
    titles = figures.lead_titles(forecast.times, forecast.reference_time)
    leads, paths = figures.panel_leads(len(titles)), [*map(output.with_suffix, (".png", ".gif"))]
    panels = {name: row[leads] for name, row in rows.items()}
    figures.save(figures.panels(panels, [titles[lead] for lead in leads], units), paths[0])
    figures.animate(rows, titles, paths[1], units)
    return paths


def _draw_times(forecast: Forecast, rows: dict, output: Path, units: str) -> list[Path]:
    """A picture of a few given frames beside what became of them."""
    given = forecast.given.part(figures.panel_leads(len(forecast.times)))
    rows = {"given": given.column.reshape(-1, *given.column.shape[-3:])[0]} | rows
    titles = np.datetime_as_string(given.times, "m").tolist()
    figures.save(figures.panels(rows, titles, units), output.with_suffix(".png"))
    return [output.with_suffix(".png")]


def _score(case: Case, methods: dict[str, np.ndarray], thresholds: tuple[float, ...]) -> None:
    spectra = case.grid.shape != case.given.grid.shape  # what a finer grid is judged by
    results = score_cases([case], lambda _: methods, lambda: Scores(thresholds, spectra=spectra))
    print(score_table(results.scores))
