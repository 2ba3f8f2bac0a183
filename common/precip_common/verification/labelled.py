"""A labelled forecast and its observation as plain arrays, matched by their coordinates."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from precip_common.errors import InputError
from precip_common.fields.times import SLACK
from precip_common.fields.units import parse_units

NEAR = 0.01  # of a pixel: coordinates stored as float32 are off by less


def aligned(forecast: xr.DataArray, observed: xr.DataArray) -> tuple[np.ndarray, np.ndarray]:
    """The forecast (member, lead, y, x), and the observation (lead, y, x) at its times and places.

    Dimensions may come in any order and direction, and the observation may cover more. The members
    are the dimension that only the forecast has, if any.
    """
    members = [dim for dim in forecast.dims if dim not in observed.dims]
    if observed.ndim != 3 or len(members) > 1 or forecast.ndim - len(members) != 3:
        raise InputError(
            f"The forecast has the dimensions {forecast.dims} and the observation {observed.dims}. "
            "Give both the same names for time, y and x; only the forecast may have members."
        )
    units = [array.attrs.get("units") for array in (forecast, observed)]
    if all(units) and units[0] != units[1] and parse_units(units[0]) != parse_units(units[1]):
        raise InputError(
            f"The forecast is in {units[0]} and the observation in {units[1]}. Convert one; "
            "`open_rain` gives mm/h."
        )
    dims = sorted(observed.dims, key=lambda dim: not _is_time(observed[dim]))
    if dims[0] in forecast.indexes:
        forecast = forecast.sortby(dims[0])
    for dim in dims:
        if dim in forecast.indexes and dim in observed.indexes:
            observed = observed.isel({dim: _positions(forecast, observed, dim)})
    values = forecast.transpose(*members, *dims).values
    return values if members else values[None], observed.transpose(*dims).values


def _is_time(axis: xr.DataArray) -> bool:
    return axis.dtype.kind in "Mm" or axis.name in ("time", "lead", "step")


def _positions(forecast: xr.DataArray, observed: xr.DataArray, dim: Hashable) -> np.ndarray:
    """Where each of the forecast's labels lies in the observation."""
    wanted, held = forecast.indexes[dim], observed.indexes[dim]
    order = held.argsort()
    try:
        tolerance: Any = SLACK
        if held.dtype.kind not in "Mm":
            tolerance = NEAR * np.diff(held[order]).min() if len(held) > 1 else 0
        found = held[order].get_indexer(wanted, "nearest", tolerance=tolerance)
    except (TypeError, ValueError, pd.errors.InvalidIndexError) as error:
        raise InputError(f"The two {dim} coordinates cannot be matched: {error}") from error
    if (found < 0).any():
        raise InputError(
            f"The forecast has {dim} = {wanted[found < 0][0]}, which the observation "
            f"({held.min()} to {held.max()}) lacks. Select the times and the grid that both have."
        )
    return order[found]
