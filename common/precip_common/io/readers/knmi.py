"""KNMI's HDF5 composites: accumulations, rates and reflectivity."""

import datetime
import functools
import re
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xarray as xr

from precip_common.errors import InputError
from precip_common.fields import projection
from precip_common.fields.grid import centres, placed
from precip_common.io.readers.base import Options, attribute, seekable, series
from precip_common.io.readers.choice import describes_rain

_MONTHS = "JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC"  # strptime's depend on the locale


def _attrs(file: h5py.File, group: str) -> dict[str, Any]:
    return {key: attribute(value) for key, value in file[group].attrs.items()}


def _time(text: str) -> datetime.datetime:
    """As in 26-AUG-2010;04:00:00.000."""
    day, month, year, *clock = re.split("[-;:.]", text.upper())
    text = f"{year}-{_MONTHS.index(month) // 4 + 1:02}-{int(day):02}T{':'.join(clock[:3])}"
    return datetime.datetime.fromisoformat(text)


def read(path: Path, options: Options) -> xr.DataArray:
    """The images of rain or reflectivity. Several, each with its valid time, are a forecast."""
    with h5py.File(seekable(path)) as file:
        names = [f"image{n}" for n in range(1, len(file) + 1) if f"image{n}" in file]
        images = {name: _attrs(file, name) for name in names}
        # As in ACCUMULATED_PRECIPITATION_[MM]; others are the quality, or the height of echo tops.
        kinds = {name: str(image.get("image_geo_parameter")) for name, image in images.items()}
        wanted = [
            n
            for n in names
            if (options.variable in (n, kinds[n]) if options.variable else describes_rain(kinds[n]))
        ]
        if not wanted:
            raise InputError(
                f"It is a KNMI product of {', '.join(dict.fromkeys(kinds.values()))}, not of "
                f"{options.variable or 'rain or reflectivity'}. Leave it out, or see --variable."
            )
        names = [name for name in names if kinds[name] == kinds[wanted[0]] and name in wanted]
        shape, geo = file[f"{names[0]}/image_data"].shape, _attrs(file, "geographic")
        crs = _attrs(file, "geographic/map_projection")["projection_proj4_params"]
        overview = _attrs(file, "overview")
    dy, dx = (1000 * abs(geo[f"geo_pixel_size_{axis}"]) for axis in "yx")
    y, x = centres(shape, -geo["geo_row_offset"] * dy, geo["geo_column_offset"] * dx, dy, dx)
    start, end = (_time(overview[f"product_datetime_{edge}"]) for edge in ("start", "end"))
    times, period, reference = [end], end - start, None
    if len(names) > 1 and all("image_datetime_valid" in images[name] for name in names):
        times = [_time(images[name]["image_datetime_valid"]) for name in names]
        period, reference = abs(times[1] - times[0]), min(times)
    elif len(names) > 1:
        raise InputError(f"Its images {', '.join(names)} state no times. Name one with --variable.")
    elif (valid := images[names[0]].get("image_datetime_valid")) and _time(valid) != end:
        times, reference, period = [_time(valid)], start, datetime.timedelta(0)  # one of a run
    return series(
        [functools.partial(_decode, path, name) for name in names],
        placed(y, x, projection.in_metres(crs)),
        times,
        {"units": kinds[names[0]].rpartition("[")[2].rstrip("]"), "format": "KNMI HDF5"},
        [period.total_seconds()] * len(names),
        reference,
    )


def _decode(path: Path, image: str) -> np.ndarray:
    with h5py.File(seekable(path)) as file:
        raw, calibration = file[f"{image}/image_data"][()], _attrs(file, f"{image}/calibration")
    gain, offset = calibration["calibration_formulas"].replace(" ", "").split("=")[1].split("*PV")
    values = raw * np.float32(gain) + np.float32(offset.removeprefix("+") or 0)
    values[raw == calibration["calibration_out_of_image"]] = np.nan
    # Reflectivity files call code 0 missing, but use it for every pixel without echo.
    if missing := calibration.get("calibration_missing_data"):
        values[raw == missing] = np.nan
    return values
