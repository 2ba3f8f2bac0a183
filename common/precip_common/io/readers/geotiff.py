"""GeoTIFF, through rasterio: a file for each time, or a band for each time."""

import contextlib
import functools
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from precip_common.errors import InputError
from precip_common.fields.grid import centres, placed
from precip_common.io.lazy import Keys, on_demand, select
from precip_common.io.readers.base import Options, require, seekable
from precip_common.io.readers.unstated import time_in


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    rasterio = require("rasterio", "geotiff")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        raster = rasterio.open(seekable(path), driver="GTiff")
    with raster:
        yield raster


def read(path: Path, options: Options) -> xr.DataArray:
    """Times come from the bands' descriptions, the file's name or its tags, in that order.

    The tags include those that GDAL carries over from NetCDF.
    """
    with _opened(path) as raster:
        at, tags = raster.transform, raster.tags() | raster.tags(1)
        if "red" in [band.name for band in raster.colorinterp]:
            raise InputError("It is a colour picture, not values. Export the values themselves.")
        if at.b or at.d:
            raise InputError("Its grid is rotated. Warp it to a north-up grid, as with gdalwarp.")
        y, x = centres(raster.shape, at.f, at.c, -at.e, at.a)
        crs = raster.crs.to_wkt() if raster.crs else None
        coords: dict[str, Any]
        coords = {} if at.is_identity else placed(y, x, crs) if crs else {"y": y, "x": x}
        times = [time_in(text or "") for text in raster.descriptions]
        if raster.count == 1 and times[0] is None and time_in(path.name) is None:
            times = [time_in(tags.get("time") or tags.get("TIFFTAG_DATETIME", ""))]
        if all(time is not None for time in times):
            coords["time"] = np.array(times)
        elif "NETCDF_DIM_time" in tags and "time#units" in tags and raster.count > 1:
            numbers = [float(raster.tags(band)["NETCDF_DIM_time"]) for band in raster.indexes]
            coords["time"] = ("time", numbers, {"units": tags["time#units"]})
        sizes = {"time": raster.count, "y": raster.height, "x": raster.width}
        attrs = {"units": raster.units[0] or tags.get("units"), "format": "GeoTIFF"}
    return xr.DataArray(on_demand(sizes, functools.partial(_read, path), attrs), coords)


def _read(path: Path, keys: Keys) -> np.ndarray:
    with _opened(path) as raster:
        frames = []
        for band in np.arange(raster.count)[keys["time"]].tolist():
            frame = raster.read(band + 1, masked=True, out_dtype="float32").filled(np.nan)
            frame = select(frame, {"y": keys["y"], "x": keys["x"]})
            frames.append(frame * raster.scales[band] + raster.offsets[band])
    return np.stack(frames)
