"""`precip nowcast`, `motion` and `downscale`, which are `--mode=predict`."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from precip_common.cli import outputs
from precip_common.cli.arguments import Request
from precip_common.cli.loading import load_model, open_inputs
from precip_common.cli.publishing import Publisher, Sample, thinning
from precip_common.datasets.cases import Case
from precip_common.fields import Forecast
from precip_common.fields.field import ALL
from precip_common.fields.times import SLACK
from precip_common.products import ground
from precip_common.products.places import PlaceSeries
from precip_common.verification import Scores
from precip_common.verification.report import score_table

SCORED = 2**26  # values of the ensemble that are held for its scores
PRINTED = 20  # places


def predict(request: Request) -> None:
    """Forecasts from `--input` or the sample. Frames that were observed later score it."""
    output, guard = request.output or Path("forecast.nc"), outputs.Guard(request, request.input)
    guard.check(output)
    outputs.check_format(output)
    publisher = Publisher(request, model := load_model(request), guard)
    report, inputs = publisher.report, open_inputs(request, model)
    case = report.start(replace(inputs, rain=publisher.near_region(inputs.rain)))
    forecast = publisher.forecast(case.given)
    leads, frames = np.nonzero(np.abs(forecast.times[:, None] - case.times) <= SLACK)
    window = ground.window(case.grid, request.region) if request.region else (ALL, ALL)
    case = replace(case, given=forecast.given, truth=case.truth[frames, *window])
    observed = sample = None
    if np.isfinite(case.truth).any():
        observed = np.full(forecast.shape, np.nan, "float32")
        observed[leads] = case.truth
        sample = Sample(leads, thinning((forecast.count, *case.truth.shape), SCORED), True)
    published = publisher.publish(forecast, output, sample, observed)
    print(f"Wrote {', '.join(map(str, published.files))}")
    if published.series and publisher.asked.totals:
        _print_chances(published.series, tuple(publisher.asked.totals))
    if sample:
        _print_scores(case, forecast, sample, report.baselines(case), report.data.thresholds)


def _print_chances(series: PlaceSeries, totals: tuple[float, ...]) -> None:
    table = series.chances(totals)
    start, end = table["start"].min(), table["end"].max()
    whole = table[(table["start"] == start) & (table["end"] == end)]
    wide = whole.pivot(index="place", columns="total", values="probability")
    wide = wide.loc[list(series.places)].rename(columns="{:g} mm".format)
    print(f"The chance of so much rain or more, from {start:%H:%M} to {end:%H:%M} UTC")
    print(
        wide.rename_axis(index=None, columns=None).to_string(
            float_format="{:.0%}".format, na_rep="-", max_rows=PRINTED
        )
    )


def _print_scores(
    case: Case,
    forecast: Forecast,
    sample: Sample,
    baselines: dict[str, np.ndarray],
    thresholds: tuple[float, ...],
) -> None:
    part, methods = sample.part, {"forecast": sample.members}
    if sample.has_own_best and (best := sample.best) is not None:
        methods = {"best estimate": best[None]} | methods
    methods |= {name: values[..., *part] for name, values in baselines.items()}
    spectra = forecast.grid.shape != case.given.grid.shape  # what a finer grid is judged by
    scores = {name: Scores(thresholds, spectra=spectra) for name in methods}
    for name, members in methods.items():
        scores[name].add(members, case.truth[:, *part], case.grid.spacing)
    print(score_table(scores))
    if part[1].step > 1:
        print(f"These scores are of one row and one column in {part[1].step}.")
