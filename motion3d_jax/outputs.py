"""`--mode=predict`: the forecast's file, its pictures and the arrows of its motion."""

from dataclasses import replace

from motion3d_jax import pictures, slovak
from motion3d_jax.predictor import Extrapolator, to_wind
from precip_common.display import show_forecast
from precip_common.fields import write_netcdf
from precip_common.request import Request
from precip_common.training.weights import Weights
from precip_common.verification import figures


def predict(weights: Weights, request: Request) -> None:
    model, output = Extrapolator(weights), request.output
    steps = model.settings.data.leads if request.steps is None else request.steps
    past, future = replace(request, opener=slovak.open_any).split(steps)
    field = model.prepare(past)
    flow = model.level_flows(field.values)
    forecast = model.forecast(field, flow, steps)
    write_netcdf(forecast, output)
    arrows = output.with_suffix(".motion.png")
    figures.save(pictures.motion_maps(field, to_wind(field, flow)), arrows)
    print(f"Wrote {arrows}")
    del field, flow
    show_forecast(forecast["precip_rate"], past, future, output)
