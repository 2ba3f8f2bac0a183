"""`--mode=predict`: the ensemble's file, its summary and its pictures."""

import xarray as xr

from fadiff_jax.predictor import MEMBERS, Nowcaster
from fadiff_jax.summary import summarise
from precip_common.display import counted, show_forecast
from precip_common.fields import write_members, write_netcdf
from precip_common.request import Request
from precip_common.training.weights import Weights


def predict(weights: Weights, request: Request) -> None:
    model, output = Nowcaster(weights), request.output
    steps = model.settings.model.leads if request.steps is None else request.steps
    members = MEMBERS if request.members is None else request.members
    past, future = request.with_reading(native=model.quantity == "native").split(steps)
    write_members(counted(model.stream(past, steps, members, request.seed), members), output)
    thresholds, matched = tuple(weights.record["thresholds"]), None
    with xr.open_dataset(output, engine="h5netcdf", decode_coords="all", cache=False) as forecast:
        if members > 1 and model.quantity == "rain":
            summary, path = summarise(forecast, thresholds), output.with_suffix(".summary.nc")
            write_netcdf(summary, path)
            print(f"Wrote {path}")
            matched = summary["precip_rate"]
        show_forecast(
            forecast[model.name],
            past,
            future,
            output,
            matched=matched,
            quantity=model.quantity,
            thresholds=thresholds,
        )
