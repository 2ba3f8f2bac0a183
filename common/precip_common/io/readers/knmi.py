"""KNMI's HDF5 composites: accumulations, rates and reflectivity."""

import datetime
import functools
import re
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xarray as xr

from precip_common.fields import projection
from precip_common.fields.grid import centres, placed
from precip_common.io.readers.base import Options, attribute, composite, seekable

_MONTHS = "JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC"  # strptime's depend on the locale


def _attrs(file: h5py.File, group: str) -> dict[str, Any]:
    return {key: attribute(value) for key, value in file[group].attrs.items()}


def _time(text: str) -> datetime.datetime:
    """As in 26-AUG-2010;04:00:00.000."""
    day, month, year, *clock = re.split("[-;:.]", text.upper())
    text = f"{year}-{_MONTHS.index(month) // 4 + 1:02}-{int(day):02}T{':'.join(clock[:3])}"
    return datetime.datetime.fromisoformat(text)


def read(path: Path, options: Options) -> xr.DataArray:
    """The file's image, as (y, x)."""
    with h5py.File(seekable(path)) as file:
        shape, geo = file["image1/image_data"].shape, _attrs(file, "geographic")
        crs = _attrs(file, "geographic/map_projection")["projection_proj4_params"]
        quantity, overview = _attrs(file, "image1")["image_geo_parameter"], _attrs(file, "overview")
    dy, dx = (1000 * abs(geo[f"geo_pixel_size_{axis}"]) for axis in "yx")
    y, x = centres(shape, -geo["geo_row_offset"] * dy, geo["geo_column_offset"] * dx, dy, dx)
    start, end = (_time(overview[f"product_datetime_{edge}"]) for edge in ("start", "end"))
    units = quantity.rpartition("[")[2].rstrip("]")  # as in ACCUMULATED_PRECIPITATION_[MM]
    return composite(
        functools.partial(_decode, path),
        placed(y, x, projection.in_metres(crs)),
        end,
        {"units": units, "format": "KNMI HDF5"},
        (end - start).total_seconds(),
    )


def _decode(path: Path) -> np.ndarray:
    with h5py.File(seekable(path)) as file:
        raw, calibration = file["image1/image_data"][()], _attrs(file, "image1/calibration")
    gain, offset = calibration["calibration_formulas"].replace(" ", "").split("=")[1].split("*PV")
    values = raw * np.float32(gain) + np.float32(offset.removeprefix("+") or 0)
    values[raw == calibration["calibration_out_of_image"]] = np.nan
    # Reflectivity files call code 0 missing, but use it for every pixel without echo.
    if missing := calibration["calibration_missing_data"]:
        values[raw == missing] = np.nan
    return values
