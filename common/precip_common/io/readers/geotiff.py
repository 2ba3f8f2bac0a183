"""GeoTIFF, through rasterio: a file for each time, or a band for each time."""

import contextlib
import functools
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
import xarray as xr

from precip_common.errors import InputError, require
from precip_common.fields.axes import REFERENCE_TIME
from precip_common.fields.codes import mrms_codes
from precip_common.fields.faults import FLAGS
from precip_common.fields.grid import centres, placed
from precip_common.fields.header import PERIOD
from precip_common.fields.notes import NOTES
from precip_common.fields.units import NO_ECHO, Unit, size_of, water_unit
from precip_common.io.lazy import Keys, on_demand, select
from precip_common.io.readers.base import Options, seekable
from precip_common.io.readers.choice import describes_rain
from precip_common.io.readers.periods import period_in_name
from precip_common.io.readers.unstated import time_in, time_in_name


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    rasterio = require("rasterio", "geotiff")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        raster = rasterio.open(seekable(path), driver="GTiff")
    with raster:
        yield raster


def read(path: Path, options: Options) -> xr.DataArray:
    """Times come from the bands' descriptions or tags, the file's name, or its date of writing.

    The tags include those that GDAL carries over from NetCDF and GRIB, and FMI's.
    """
    with _opened(path) as raster:
        at, tags = raster.transform, _tags(raster.tags() | raster.tags(1))
        if "red" in [band.name for band in raster.colorinterp]:
            raise InputError("It is a colour picture, not values. Export the values themselves.")
        if at.b or at.d:
            raise InputError("Its grid is rotated. Warp it to a north-up grid, as with gdalwarp.")
        y, x = centres(raster.shape, at.f, at.c, -at.e, at.a)
        crs = raster.crs.to_wkt() if raster.crs else None
        coords: dict[str, Any]
        coords = {} if at.is_identity else placed(y, x, crs) if crs else {"y": y, "x": x}
        coords |= _times(raster, tags, dated_name=time_in_name(path) is not None)
        sizes = {"time": raster.count, "y": raster.height, "x": raster.width}
        units = raster.units[0] or _first(tags, "units", "unit", "quantity unit", "grib_unit")
        words = [path.name, raster.descriptions[0] or ""]
        words += [
            tags.get(key, "") for key in ("quantity", "long_name", "grib_element", "netcdf_varname")
        ]
        bands = [_tags(raster.tags() | raster.tags(band)) for band in raster.indexes]
        members = list(dict.fromkeys(band.get("member", "") for band in bands))
        if all(map(str.isdigit, members)) and "time" in coords:  # ours: each member's times in turn
            sizes = {"member": len(members)} | sizes | {"time": raster.count // len(members)}
            coords |= {"member": list(map(int, members)), "time": coords["time"][: sizes["time"]]}
        codings = list(map(_Coding.of, bands, raster.scales, raster.offsets, strict=True))
    unit = water_unit(options.units or units or "")
    if unit == Unit(depth=1000) and not (options.units or any(map(describes_rain, words))):
        raise InputError(
            "It is in metres, and nothing says it is rain. Leave it out, or give --units."
        )
    period = size_of(f"{tags.get('accumulation time')} {tags.get('accumulation time unit')}", "s")
    if unit and unit.is_accumulation and (period := period or period_in_name(" ".join(words))):
        coords[PERIOD] = period
    attrs = {"units": units, "format": "GeoTIFF"} | mrms_codes(*words)
    attrs |= {key: tags[key] for key in ("zr_a", "zr_b", *FLAGS, *NOTES) if key in tags}
    dry = NO_ECHO if unit and unit.is_dbz else 0.0
    return xr.DataArray(
        on_demand(sizes, functools.partial(_read, path, sizes, codings, dry), attrs), coords
    )


def _tags(tags: dict[str, str]) -> dict[str, str]:
    """In lower case, with the items that FMI nests as XML, such as `gain` and `quantity unit`."""
    found = {key.lower(): value for key, value in tags.items()}
    for item in ElementTree.fromstring(tags.get("GDAL_METADATA", "<none/>")).iter("Item"):
        name = item.get("name", "").lower()
        found |= {name: item.text or ""} | (
            {f"{name} unit": item.attrib["unit"]} if "unit" in item.attrib else {}
        )
    return found


def _first(tags: dict[str, str], *keys: str) -> str | None:
    return next((tags[key] for key in keys if tags.get(key)), None)


def _times(raster: Any, tags: dict[str, str], dated_name: bool) -> dict[str, Any]:
    """The coordinates of time that the file states."""
    bands, coords = [raster.tags(band) for band in raster.indexes], dict[str, Any]()
    if (reference := time_in(tags.get(REFERENCE_TIME, ""))) is not None:
        coords[REFERENCE_TIME] = reference
    times = [time_in(text or "") for text in raster.descriptions]
    if raster.count == 1 and times[0] is None:
        written = () if dated_name else ("tifftag_datetime",)
        times = [time_in(_first(tags, "observation time", "valid_time", "time", *written) or "")]
    if "grib_valid_time" in tags:
        coords["time"] = np.array([int(b["GRIB_VALID_TIME"].split()[0]) for b in bands], "M8[s]")
    elif "netcdf_dim_time" in tags and "time#units" in tags:
        numbers = [float(band["NETCDF_DIM_time"]) for band in bands]
        coords["time"] = ("time", numbers, {"units": tags["time#units"]})
    elif all(time is not None for time in times):
        coords["time"] = np.array(times)
    return coords


class _Coding(NamedTuple):
    """A band's value is offset + gain * count. GDAL's own scale comes before the tags'."""

    gain: float
    offset: float
    nodata: float
    undetect: float

    @classmethod
    def of(cls, tags: dict[str, str], gain: float, offset: float) -> _Coding:
        if (gain, offset) == (1, 0):
            gain = float(_first(tags, "gain", "scale_factor", "scale") or 1)
            offset = float(_first(tags, "offset", "add_offset") or 0)
        return cls(gain, offset, *(float(tags.get(key, "nan")) for key in ("nodata", "undetect")))


def _read(
    path: Path, sizes: dict[str, int], codings: list[_Coding], dry: float, keys: Keys
) -> np.ndarray:
    leading = {dim: key for dim, key in keys.items() if dim not in ("y", "x")}
    bands = select(np.arange(len(codings)).reshape([sizes[dim] for dim in leading]), leading)
    with _opened(path) as raster:
        frames = []
        for band in bands.ravel().tolist():
            counts = raster.read(band + 1, masked=True, out_dtype="float32").filled(np.nan)
            counts, coding = select(counts, {"y": keys["y"], "x": keys["x"]}), codings[band]
            frames.append(frame := counts * coding.gain + coding.offset)
            frame[counts == coding.nodata], frame[counts == coding.undetect] = np.nan, dry
    return np.stack(frames).reshape(*bands.shape, *frames[0].shape)
