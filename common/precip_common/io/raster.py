"""A forecast as a GeoTIFF, with a band for each member and time."""

import contextlib
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from precip_common.errors import InputError, require
from precip_common.fields import Forecast
from precip_common.fields.times import iso
from precip_common.files import replacing, require_space

_LAYOUT = {"tiled": True, "interleave": "band", "compress": "deflate", "zlevel": 1}
_LAYOUT |= {"blockysize": 16, "blockxsize": 512}  # low, so that a band of rows finishes its blocks
_UNFINISHED = "GDAL could not finish the file"
_CACHE = 64 * 2**20  # bytes; GDAL would hold on to a twentieth of the machine's memory


@contextlib.contextmanager
def _gdal(rasterio: ModuleType) -> Iterator[None]:
    try:
        with rasterio.Env(GDAL_CACHEMAX=_CACHE, GDAL_PAM_ENABLED=False):  # PAM adds a second file
            yield
    except rasterio.errors.RasterioIOError as error:
        raise OSError(_UNFINISHED) from error


def write_geotiff(
    forecast: Forecast, path: str | Path, units: str, attrs: Mapping[str, Any]
) -> None:
    """Writes the members as they pass: north-up, float32, NaN where unknown.

    Bands run through the times of each member in turn. Their descriptions and tags say which.
    """
    rasterio, grid, path = require("rasterio", "geotiff"), forecast.grid, Path(path)
    (y, x), crs = grid.projected(), grid.crs
    dy, dx = ((axis[-1] - axis[0]) / (len(axis) - 1) for axis in (y, x))
    west = x[0] - dx / 2
    if crs is None:
        logging.getLogger(__name__).warning("The input has no projection, so neither has the TIFF.")
    elif crs.is_geographic and crs.is_derived:
        raise InputError("GeoTIFF cannot state a rotated pole. Write NetCDF, and warp that.")
    elif crs.is_geographic and west >= 180:
        west -= 360
    profile = _LAYOUT | {
        "count": forecast.count * len(forecast.times),
        "height": len(y),
        "width": len(x),
        "crs": crs and crs.to_wkt(),
        "transform": rasterio.Affine(dx, 0, west, 0, dy, y[0] - dy / 2),
    }
    about = {"forecast_reference_time": f"{iso(forecast.reference_time)}Z"}
    if forecast.reference_time >= forecast.times[-1]:  # refined observations
        about = {}
    with replacing(path) as partial, _gdal(rasterio):
        with rasterio.open(
            partial, "w", "GTiff", dtype="float32", nodata=np.nan, bigtiff="if_safer", **profile
        ) as raster:
            raster.update_tags(**about, **attrs, **forecast.attrs | forecast.given.attrs)
            raster.units = [units] * raster.count
            for rows, part in forecast.parts():
                bands, window = iter(raster.indexes), ((rows.start, rows.stop), (0, len(x)))
                for index, member in enumerate(part.members):
                    require_space(path.parent, member.nbytes + _CACHE, f"The next member of {path}")
                    tags = {} if forecast.numbers is None else {"member": forecast.numbers[index]}
                    for time, frame, band in zip(forecast.times, member, bands, strict=False):
                        raster.write(frame, band, window)
                        raster.update_tags(band, time=f"{iso(time)}Z", **tags)
                        name = f"{iso(time)}Z" + "".join(f" {k} {v}" for k, v in tags.items())
                        raster.set_band_description(band, name)
        # GDAL only logs a write that fails on closing. The directory goes last, so this finds it.
        with rasterio.open(partial) as raster:
            if not all(raster.descriptions):
                raise OSError(_UNFINISHED)
