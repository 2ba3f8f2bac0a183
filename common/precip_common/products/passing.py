"""A forecast that is already a Dataset, as members that pass one by one."""

import itertools

import numpy as np
import xarray as xr

from precip_common.errors import InputError
from precip_common.fields import Forecast, Map, projection, to_field
from precip_common.fields.axes import find_axes
from precip_common.fields.forecast import BEST


def as_forecast(data: xr.Dataset | xr.DataArray) -> Forecast:
    """`precip_rate`, or any array of rain. An open file is read one member at a time."""
    maps = {}
    if isinstance(data, xr.Dataset):
        if "precip_rate" not in data:
            raise InputError("The Dataset has no `precip_rate`. Give its variable of rain itself.")
        data = data.set_coords([n for n, v in data.variables.items() if projection.is_mapping(v)])
        if BEST in data:
            best = to_field(data[BEST])
            maps[BEST] = Map(best.column, {"time": best.times})
        data = data["precip_rate"]
    dim = find_axes(data).dims.get("member")
    parts = [data] if dim is None else [data.isel({dim: k}) for k in range(data.sizes[dim])]
    first = to_field(parts[0])
    members = itertools.chain([first.column], (to_field(part).column for part in parts[1:]))
    numbers = None if dim is None else np.asarray(data[dim])
    return Forecast(first, first.grid, first.times, members, numbers, maps)
