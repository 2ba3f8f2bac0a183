"""What the command line's modes do for FADiff."""

import dataclasses
from typing import TYPE_CHECKING

import xarray as xr

from fadiff_jax.predictor import Nowcaster
from fadiff_jax.settings import Settings
from fadiff_jax.summary import summarise
from precip_common import forecasting
from precip_common.cli import Request
from precip_common.fields import write_members, write_netcdf
from precip_common.training.weights import Weights

if TYPE_CHECKING:
    from precip_common.training.run import Run

MEMBERS = 8


def train(settings: Settings, run: "Run") -> None:
    from fadiff_jax import stages  # grain and orbax would slow every forecast's start

    stages.train(settings, run)


def evaluate(weights: Weights, request: Request) -> None:
    from fadiff_jax import evaluation

    model = Nowcaster(weights)
    evaluation.evaluate(model, _reading_for(model, request))


def predict(weights: Weights, request: Request) -> None:
    model, output = Nowcaster(weights), request.output
    steps = model.settings.model.leads if request.steps is None else request.steps
    members = MEMBERS if request.members is None else request.members
    past, future = forecasting.split_request(_reading_for(model, request), steps)
    write_members(model.stream(past, steps, members, request.seed), output)
    thresholds = tuple(weights.record["thresholds"])
    with xr.open_dataset(output, engine="h5netcdf", decode_coords="all", cache=False) as forecast:
        if members > 1 and model.quantity == "rain":
            summary = output.with_suffix(".summary.nc")
            write_netcdf(summarise(forecast, thresholds), summary)
            print(f"Wrote {summary}")
        forecasting.show_forecast(
            forecast[model.name],
            past,
            future,
            output,
            quantity=model.quantity,
            thresholds=thresholds,
        )


def _reading_for(model: Nowcaster, request: Request) -> Request:
    native = {"native": True} if model.quantity == "native" else {}
    return dataclasses.replace(request, reading=request.reading | native)
