"""NOAA's MRMS products: one GRIB2 message on a latitude-longitude grid, packed as a PNG.

Only the few header fields of that form are parsed, so listing a day's files decodes no picture.
Offsets count from the start of each section, as in the WMO's templates 3.0, 4.0 and 5.41.
"""

import datetime
import functools
import io
import struct
from pathlib import Path

import numpy as np
import xarray as xr
from PIL import PngImagePlugin

from precip_common.errors import InputError
from precip_common.fields.grid import placed
from precip_common.fields.limits import check_map
from precip_common.fields.units import DBZ, NO_ECHO, RATE
from precip_common.io.readers.base import Options, composite, contents

_DISCIPLINE = 209
_TOTALS = (2, 9, 30, 37)  # radar only, gauge-corrected, and multi-sensor passes 1 and 2
_HOURS = (1, 3, 6, 12, 24, 48, 72)
# By (category, number), as in GDAL's table of MRMS products.
_UNITS = (
    {(6, 1): RATE, (6, 45): "mm/15min"}
    | {(6, first + n): f"mm/{hours}h" for first in _TOTALS for n, hours in enumerate(_HOURS)}
    | dict.fromkeys(((3, 57), (8, 8), (9, 0), (10, 0), *((11, n) for n in range(4))), DBZ)
)


def _sections(path: Path) -> dict[int, bytes]:
    data = contents(path)
    length = int.from_bytes(data[8:16])
    if data[7] == 2 and data[length - 4 : length] != b"7777":
        raise EOFError(f"it has {len(data)} of {length} bytes")
    sections, start = {}, 16
    while data[7] == 2 and start < length - 4:
        size = max(int.from_bytes(data[start : start + 4]), 5)
        sections[data[start + 4]] = data[start : start + size]
        start += size
    if not (
        data[6:8] == bytes([_DISCIPLINE, 2])
        and len(data) < length + 16
        and sections[3][12:14] == b"\0\0"
        and int.from_bytes(sections[5][9:11]) == 41
        and sections[6][5] == 255
        and not sections[3][71] & 0x30
    ):
        raise InputError(
            "Of GRIB, only MRMS files with one PNG-packed field are read. "
            "Convert it to NetCDF, for example with `cdo -f nc copy`."
        )
    return sections


def _signed(data: bytes) -> int:
    """GRIB's integers are a sign bit and a magnitude."""
    magnitude = int.from_bytes(bytes([data[0] & 0x7F]) + data[1:])
    return -magnitude if data[0] & 0x80 else magnitude


def read(path: Path, options: Options) -> xr.DataArray:
    """The file's one field, as (y, x)."""
    sections = _sections(path)
    grid = sections[3]
    width, height = struct.unpack_from(">II", grid, 30)
    check_map(height, width)
    north, west, south, east = (_signed(grid[at : at + 4]) / 1e6 for at in (46, 50, 55, 59))
    turn = 360 * (min(west, east) >= 180)
    y, x = np.linspace(north, south, height), np.linspace(west, east, width) - turn
    time = datetime.datetime(*struct.unpack_from(">HBBBBB", sections[1], 12))
    units = _UNITS.get((sections[4][9], sections[4][10]))
    decode = functools.partial(_decode, path, (height, width), units == DBZ)
    attrs = {"units": units, "format": "MRMS GRIB2"}
    return composite(decode, placed(y, x, "EPSG:4326"), time, attrs)


def _decode(path: Path, shape: tuple[int, int], is_dbz: bool) -> np.ndarray:
    """value = (R + X 2^E) / 10^D. Rain's codes -1 and -3 are negative, and so become NaN."""
    sections = _sections(path)
    packing = sections[5]
    (reference,) = struct.unpack_from(">f", packing, 11)
    if packing[19]:
        picture = PngImagePlugin.PngImageFile(io.BytesIO(sections[7][5:]))
        if picture.size != shape[::-1]:
            raise ValueError(f"its picture is {picture.size}, not {shape[::-1]}")
        raw = np.asarray(picture)
        if raw.ndim == 3:  # 24 bits travel as red, green and blue
            raw = raw @ 256 ** np.arange(raw.shape[2], dtype=np.uint32)[::-1]
    else:  # a constant field has no bits
        raw = np.zeros(shape, np.uint8)
    values = raw.astype(np.float32)
    values *= 2.0 ** _signed(packing[15:17])
    values += reference
    values /= 10.0 ** _signed(packing[17:19])
    if is_dbz:
        values[values == -99] = NO_ECHO  # -999 is no coverage
    return values
