"""`--mode=predict`: the fine rain's file and its picture."""

import numpy as np
import xarray as xr

from edgegeo_jax.baselines import interpolations
from edgegeo_jax.grids import coarsen, repeat
from edgegeo_jax.predictor import Downscaler
from edgegeo_jax.settings import FACTOR
from precip_common import open_rain
from precip_common.display import counted
from precip_common.fields import north_up, to_field, write_members, write_netcdf
from precip_common.request import Request
from precip_common.training.weights import Weights
from precip_common.verification import Scores, figures
from precip_common.verification.report import score_table


def predict(weights: Weights, request: Request) -> None:
    """Refines `--input`, or the coarsened sample, which is then scored against the sample."""
    downscaler = Downscaler(weights)
    rain, truth = request.split(0)[0], None
    if request.at:
        rain = rain.isel(time=[-1])
    if not request.input:
        rain, truth = _coarsened(rain.isel(time=figures.panel_leads(rain.sizes["time"])))
    parts = downscaler.stream(rain, request.terrain, request.members, request.seed)
    # One part is held at a time. With no members there is just one.
    if "member" in rain.dims or request.members != 0:
        count = rain.sizes.get("member", request.members or downscaler.settings.sampler.members)
        write_members(counted(parts, count), request.output)
    else:
        write_netcdf(next(parts), request.output)

    fine, picture = open_rain(request.output), request.output.with_suffix(".png")
    shown = figures.panel_leads(fine.sizes["time"])
    rows = {} if truth is None else {"observed": truth[shown]}
    for name, array in (("given", rain), ("refined", fine)):
        first = array.isel(member=0, missing_dims="ignore")
        rows[name] = np.array([north_up(first.isel(time=[index]))[0] for index in shown])
    titles = np.datetime_as_string(fine["time"].values[shown], "m").tolist()
    figures.save(figures.panels(rows, titles), picture)
    print(f"Wrote {request.output} and {picture}")
    if truth is not None:
        print(score_table(_scores(downscaler, north_up(rain), north_up(fine), truth)))


def _coarsened(rain: xr.DataArray) -> tuple[xr.DataArray, np.ndarray]:
    """Block means as a labelled field, and the north-up pixels that they were taken from."""
    field = to_field(rain)
    grid = field.grid.coarsened(FACTOR)
    fine = field.values[:, : FACTOR * grid.shape[0], : FACTOR * grid.shape[1]]
    coarse = coarsen(fine)
    observed = np.where(repeat(np.isnan(coarse)), np.nan, fine)
    return grid.label(coarse, {"time": field.times}, {"units": "mm h-1"}), observed


def _scores(
    downscaler: Downscaler, coarse: np.ndarray, fine: np.ndarray, truth: np.ndarray
) -> dict[str, Scores]:
    thresholds, scores = downscaler.settings.evaluation.thresholds, dict[str, Scores]()
    members = fine.reshape(-1, *truth.shape)
    for index, observed in enumerate(truth):
        fields = {"model": members[:, index]} | interpolations(coarse[index])
        for name, values in fields.items():
            scores.setdefault(name, Scores(thresholds, spectra=True)).add(
                values[:, None], observed[None]
            )
    return scores
