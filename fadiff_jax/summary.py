"""What a forecaster takes from an ensemble, as labelled fields."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from precip_common.fields import output_dataset, to_field
from precip_common.fields.axes import find_axes
from precip_common.verification import THRESHOLDS, products


def summarise(forecast: xr.Dataset, thresholds: Sequence[float] = THRESHOLDS) -> xr.Dataset:
    """The mean, the matched mean, exceedance probabilities and the accumulation of a forecast.

    `forecast` is read one lead at a time, so it may be an open file larger than memory.
    """
    rain = forecast["precip_rate"]
    dims = find_axes(rain).dims
    time, shape = dims["time"], [rain.sizes[dims[role]] for role in ("time", "y", "x")]
    maps, times = np.empty((2 + len(thresholds), *shape), "float32"), []
    means, matched, chances = maps[0], maps[1], maps[2:]
    for lead in range(rain.sizes[time]):
        field = to_field(rain.isel({time: [lead]}))
        members = field.values[:, 0]
        means[lead], matched[lead] = products.mean(members), products.matched_mean(members)
        chances[:, lead] = products.exceedance(members, thresholds)
        times.append(field.times[0])
    step = (times[0] - field.reference_time) / np.timedelta64(1, "s")

    def label(values: np.ndarray, units: str, text: str) -> xr.DataArray:
        attrs = {"units": units, "long_name": text}
        return field.grid.label(values, {"time": np.array(times)}, attrs)

    variables = {
        "precip_rate": label(matched, "mm h-1", "probability-matched ensemble mean"),
        "mean_rate": label(means, "mm h-1", "ensemble mean"),
        "accumulation": label(
            products.accumulation(means, step), "mm", "mean total since the reference time"
        ),
    }
    for chance, threshold in zip(chances, thresholds, strict=True):
        name = f"probability_{threshold:g}".replace(".", "p")
        text = f"share of members with at least {threshold:g} mm/h"
        variables[name] = label(chance, "1", text)
    return output_dataset(variables, field, model=forecast.attrs)
