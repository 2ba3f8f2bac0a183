"""The summary of a nowcast that is already a Dataset."""

from collections.abc import Sequence

import xarray as xr

from precip_common.fields import Forecast, to_field
from precip_common.fields.axes import find_axes
from precip_common.fields.units import THRESHOLDS
from precip_common.io import with_grid_mapping
from precip_common.products.ensemble import Statistics
from precip_common.products.summary import summary_maps


def summarise(forecast: xr.Dataset, thresholds: Sequence[float] = THRESHOLDS) -> xr.Dataset:
    """The mean, the matched mean, exceedance probabilities and the accumulation of a forecast.

    `forecast` is read one member at a time, so it may be an open file larger than memory.
    """
    rain, statistics = with_grid_mapping(forecast["precip_rate"]), Statistics((), thresholds)
    member = find_axes(rain).dims["member"]
    for index in range(rain.sizes[member]):
        field = to_field(rain.isel({member: index}))
        statistics.add(field.values)
    read = Forecast(field, field.grid, field.times, ())
    return read.dataset(summary_maps(read, statistics), forecast.attrs)
