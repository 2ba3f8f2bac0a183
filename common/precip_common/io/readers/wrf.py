"""What WRF's output means, which it does not say in CF's terms."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from precip_common.fields.header import PERIOD, RUNNING
from precip_common.fields.times import seconds

_TOTALS = ("RAINNC", "RAINC", "RAINSH")  # resolved, convective and shallow convective rain
_BUCKETED = ("PREC_ACC_NC", "PREC_ACC_C")  # the first two, over the last PREC_ACC_DT minutes


def is_wrf(variables: Mapping[Hashable, xr.Variable]) -> bool:
    """By the names of its dimensions."""
    return any({"south_north", "west_east"} <= set(each.dims) for each in variables.values())


def terms(
    variables: Mapping[Hashable, xr.Variable], attrs: Mapping[Any, Any], wanted: str | None
) -> dict[str, float]:
    """The variables that add up to all rain, or to the part that is `wanted`, with their weights.

    In long runs, WRF counts each full BUCKET_MM in a variable of its own.
    """
    kinds = ([name for name in kind if name in variables] for kind in (_TOTALS, _BUCKETED))
    names = [wanted] if wanted in variables else [] if wanted else next(filter(None, kinds), [])
    bucket = float(attrs.get("BUCKET_MM", 0))
    counts = [f"I_{name}" for name in names if bucket > 0 and f"I_{name}" in variables]
    return dict.fromkeys(map(str, names), 1.0) | dict.fromkeys(counts, bucket)


def dated(
    array: xr.DataArray, variables: Mapping[Hashable, xr.Variable], attrs: Mapping[Any, Any]
) -> xr.DataArray:
    """`array` with the times that are text in `Times`, and with its totals' periods."""
    if "Times" in variables:
        text = variables["Times"]
        times = _dates(text.values)
        dims = tuple(dim for dim in text.dims if dim in array.dims)
        array = array.drop_vars(["XTIME", "Times"], errors="ignore")
        array = array.assign_coords(valid_time=(dims, times if dims else times.ravel()[0]))
        if array.name in _TOTALS and (start := attrs.get("SIMULATION_START_DATE")):
            array.coords[PERIOD] = dims, seconds(array["valid_time"].values - _dates(start))
    if array.name in _TOTALS:
        array.attrs[RUNNING] = True
    elif array.name in _BUCKETED and (minutes := float(attrs.get("PREC_ACC_DT", 0))):
        array.coords[PERIOD] = 60 * minutes
    return array


def _dates(text: Any) -> np.ndarray:
    return np.char.replace(np.asarray(text).astype(str), "_", "T").astype("M8[ns]")
