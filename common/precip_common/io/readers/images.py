"""Composites kept as 8-bit pictures: FMI's PGM reflectivity and MeteoSwiss's AQC GIF."""

import datetime
import functools
import io
import re
from pathlib import Path

import numpy as np
import pyproj
import xarray as xr
from PIL import Image

from precip_common.errors import InputError
from precip_common.fields.grid import centres, placed
from precip_common.fields.units import DBZ
from precip_common.io.readers.base import Options, composite, contents, head

_SWISS_SHAPE = (640, 710)


def _look_up(path: Path, table: np.ndarray) -> np.ndarray:
    return table.astype(np.float32)[np.asarray(Image.open(io.BytesIO(contents(path))))]


def read_pgm(path: Path, options: Options) -> xr.DataArray:
    """dBZ = (value - 64) / 2. The file omits the Earth's radius and origin; they are pysteps'."""
    text = head(path).decode("latin-1")
    header = dict(re.findall(r"^# *(\w+) (.*)$", text, re.MULTILINE))
    size = re.search(r"^(\d+) (\d+)\s+255\s", text, re.MULTILINE)
    if not size or header.get("type") != "stereographic" or "Refl" not in header.get("param", ""):
        raise InputError("It is a picture, but not an FMI reflectivity composite. Leave it out.")
    crs = (
        f"+proj=stere +lon_0={header['centrallongitude']} +lat_0={header['centrallatitude']} "
        f"+lat_ts={header['truelatitude']} +R=6371288 +x_0=380886.310 +y_0=3395677.920"
    )
    longitude, latitude = map(float, header["bottomleft"].split())
    west, south = pyproj.Proj(crs)(longitude, latitude)
    shape = int(size[2]), int(size[1])
    dy, dx = (float(header[f"metersperpixel_{axis}"]) for axis in "yx")
    table = np.append((np.arange(255) - 64) / 2, np.nan)
    return composite(
        functools.partial(_look_up, path, table),
        placed(*centres(shape, south + dy * shape[0], west, dy, dx), crs),
        datetime.datetime.strptime(header["obstime"].strip(), "%Y%m%d%H%M"),
        {"units": DBZ, "format": "FMI PGM"},
    )


def read_gif(path: Path, options: Options) -> xr.DataArray:
    """Palette index i is (10^((i - 71.5) / 20) / 316)^(1 / 1.5) mm, as pysteps reads it."""
    data = contents(path)
    found = re.search(rb"PRDT=AQC(\d{9}).*?ACCUm=(\d+)", data, re.DOTALL)
    if not found or tuple(np.frombuffer(data, "<u2", 2, 6)[::-1]) != _SWISS_SHAPE:
        raise InputError(
            "It is a picture, but not a MeteoSwiss AQC composite. Leave it out, or read it with "
            "pysteps and convert it with `from_pysteps`."
        )
    table = (10 ** ((np.arange(256) - 71.5) / 20) / 316) ** (1 / 1.5)
    table[:2], table[251:], table[255] = 0, 0, np.nan
    return composite(
        functools.partial(_look_up, path, table),
        placed(*centres(_SWISS_SHAPE, 480_000, 255_000, 1000, 1000), "EPSG:21781"),
        datetime.datetime.strptime(found[1].decode(), "%y%j%H%M"),
        {"units": "mm", "format": "MeteoSwiss GIF", "zr_a": 316.0, "zr_b": 1.5},
        60 * int(found[2]),
    )
