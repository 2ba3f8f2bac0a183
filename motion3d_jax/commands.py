"""What the command line's modes do for motion."""

import dataclasses
from typing import TYPE_CHECKING

import xarray as xr

from motion3d_jax import pictures
from motion3d_jax.predictor import Extrapolator, to_wind
from motion3d_jax.settings import Settings
from motion3d_jax.slovak import Slovak, is_slovak
from precip_common import forecasting
from precip_common.cli import Request
from precip_common.fields import list_files, write_netcdf
from precip_common.training.weights import Weights
from precip_common.verification import figures

if TYPE_CHECKING:
    from precip_common.training.run import Run


def train(settings: Settings, run: "Run") -> None:
    from motion3d_jax import stages  # grain and orbax would slow every forecast's start

    stages.train(settings, run)


def evaluate(weights: Weights, request: Request) -> None:
    from motion3d_jax import evaluation

    evaluation.evaluate(Extrapolator(weights), _Request.of(request))


def predict(weights: Weights, request: Request) -> None:
    model, output = Extrapolator(weights), request.output
    steps = model.settings.data.leads if request.steps is None else request.steps
    past, future = forecasting.split_request(_Request.of(request), steps)
    field = model.prepare(past)
    flow = model.level_flows(field.values)
    forecast = model.forecast(field, flow, steps)
    write_netcdf(forecast, output)
    arrows = output.with_suffix(".motion.png")
    figures.save(pictures.motion_maps(field, to_wind(field, flow)), arrows)
    print(f"Wrote {arrows}")
    del field, flow
    forecasting.show_forecast(forecast["precip_rate"], past, future, output)


class _Request(Request):
    """Also opens the paper's raw files, which are known by the metadata folder beside them."""

    @classmethod
    def of(cls, request: Request) -> "_Request":
        return cls(**dataclasses.asdict(request))

    def open(self) -> xr.DataArray:
        files = list_files(self.input) if self.input else []
        if files and is_slovak(folder := files[0].absolute().parent.parent):
            return Slovak(folder).open_files(files)
        return super().open()
