"""The DWD's RADOLAN, RADKLIM and RADVOR binaries: a text header, then rows from the south."""

import datetime
import functools
import re
from pathlib import Path

import numpy as np
import pyproj
import xarray as xr

from precip_common.errors import InputError
from precip_common.fields.grid import centres, placed
from precip_common.fields.units import DBZ
from precip_common.io.readers.base import Options, composite, contents, head

SIGNATURE = re.compile(rb"[A-Z%][A-Z0-9]\d{15}BY")
_BYTE_PRODUCTS = ("RX", "WX", "EX")  # reflectivity in RVP6 units, one byte a pixel
_WEEKS = ("W1", "W2", "W3", "W4")  # whose INT counts tens of minutes
_DEPTHS = (  # in mm. The other products are classes, differences, snow, shares and warnings.
    *("RO", "RK", "RZ", "RY", "RH", "RJ", "RP", "RT", "RC", "RI", "RG", "RB", "RA", "RM", "RL"),
    *("RN", "RR", "RU", "RW", "YW", "RQ", "RS", "RV", "EZ", "EY", "EH", "EB", "EW"),
    *("S2", "S3", "SQ", "SH", "SF", "SM", "SZ", "SJ", "SY", "D2", "D3", *_WEEKS),
)
# Kilometres from a grid's south and west edges to 51 N, 9 E.
_ORIGINS = {
    (900, 900): (450, 450),
    (1100, 900): (550, 370),
    (1200, 1100): (600, 470),
    (1500, 1400): (800, 600),
}


def read(path: Path, options: Options) -> xr.DataArray:
    """The composite, as (y, x)."""
    start = head(path)
    header = start[: start.index(b"\x03")].decode("ascii")
    product, fields = header[:2], header[17:].partition("MS")[0]

    def number(token: str, default: int) -> int:
        found = re.search(rf"{token} *([-+]?\d+)", fields)
        return int(found[1]) if found else default

    size = re.search(r"GP *(\d+)x *(\d+)", fields)
    shape = (int(size[1]), int(size[2])) if size else (0, 0)
    if shape not in _ORIGINS or product not in (*_DEPTHS, *_BYTE_PRODUCTS, "WN"):
        raise InputError(
            f"The RADOLAN product {product} of {shape[0]} x {shape[1]} is not rain or reflectivity "
            f"on one of the 1 km grids {', '.join(map(str, _ORIGINS))}. Leave it out."
        )
    earth = "+ellps=WGS84" if number("VS", 0) >= 5 else "+R=6370040"
    crs = f"+proj=stere +lat_0=90 +lat_ts=60 +lon_0=10 {earth} +units=m"
    east, north = pyproj.Proj(crs)(9, 51)
    below, left = _ORIGINS[shape]
    y, x = centres(shape, north + 1000 * (shape[0] - below), east - 1000 * left, 1000, 1000)
    time = datetime.datetime.strptime(header[2:8] + header[13:17], "%d%H%M%m%y")
    lead = datetime.timedelta(minutes=number("VV", 0))
    precision = 10.0 ** number("PR E", 0)
    return composite(
        functools.partial(_decode, path, product, shape, precision),
        placed(y, x, crs),
        time + lead,
        {
            "units": DBZ if product in (*_BYTE_PRODUCTS, "WN") else "mm",
            "format": f"RADOLAN {product}",
        },
        number("INT", 0) * (86400 if number(r"\dU", 0) == 1 else 600 if product in _WEEKS else 60),
        time if "VV" in fields else None,
    )


def _decode(path: Path, product: str, shape: tuple[int, int], precision: float) -> np.ndarray:
    """Two-byte values have 12 bits and four flags: 0x2000 is no data, 0x8000 is clutter.

    A flagged pixel keeps its value unless that is 2490, the mark of removed clutter.
    """
    data = contents(path)
    dtype = "u1" if product in _BYTE_PRODUCTS else "<u2"
    raw = np.frombuffer(data, dtype, shape[0] * shape[1], data.index(b"\x03") + 1)
    raw = raw.reshape(shape)[::-1]
    if product in _BYTE_PRODUCTS:
        return np.where((raw == 249) | (raw == 250), np.nan, raw / 2 - 32.5)
    values = (raw & 0x0FFF) * precision
    if product == "WN":
        values = values / 2 - 32.5
    return np.where((raw & 0x2000 > 0) | (raw == 0x8000 + 2490), np.nan, values)
