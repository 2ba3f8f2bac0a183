"""From files and labelled arrays to a model's input, and back to a file."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import xarray as xr

from benchmarks.timing import Call, Case, storm
from precip_common.fields import Forecast, Map, rate_to_dbz, recent
from precip_common.io import open_rain, write_netcdf
from precip_common.io.gridding import Site, Sweep, beam_position

# The scan strategy of the Czech radar at Brdy: elevations, and gates of 500 m on 360 rays.
ELEVATIONS = (0.1, 0.5, 0.9, 1.3, 1.7, 2.2, 3.2, 4.5, 6.3, 8.7, 13.7, 21.6)
GATES = (520,) * 7 + (360,) * 2 + (240,) * 3
SITE = Site(49.66, 13.82, 916.0)
AZIMUTHS, RANGES = np.arange(360) + 0.5, 250 + 500 * np.arange(520.0)


def _forecast(rain: xr.DataArray) -> xr.Dataset:
    field = recent(rain, 8)
    maps = {"precip_rate": Map(field.values, {"time": field.lead_times(8)})}
    return Forecast(field, field.grid, field.times, ()).dataset(maps, model={})


def _labels() -> Call:
    rain = storm(320, 320, 8)
    return lambda: _forecast(rain)


def _read(side: int) -> Call:
    folder = tempfile.TemporaryDirectory()
    for index, frame in enumerate(storm(side, side, 12)):
        write_netcdf(frame, Path(folder.name, f"{index}.nc"))
    return lambda: recent(open_rain(folder.name), 8)


def _write(side: int) -> Call:
    folder, dataset = tempfile.TemporaryDirectory(), _forecast(storm(side, side, 8))
    return lambda: write_netcdf(dataset, Path(folder.name, "forecast.nc"))


def _sweeps() -> list[Sweep]:
    """The sample storm as the radar would see it, 3 dB weaker for each kilometre of height."""
    rate, angles, sweeps = storm(522, 522, 1).values[0], np.radians(AZIMUTHS)[:, None], []
    for elevation, gates in zip(ELEVATIONS, GATES, strict=True):
        ground, height = beam_position(RANGES[:gates], elevation)
        rows, columns = (261 + ground / 1000 * f(angles) for f in (np.cos, np.sin))
        dbz = rate_to_dbz(rate[rows.astype(int), columns.astype(int)]) - 0.003 * height
        sweeps.append(Sweep(elevation, AZIMUTHS, 250.0, 500.0, {"dbz": dbz.astype("float32")}))
    return sweeps


def _grid() -> Call:
    """From the file: opening, decoding and gridding."""
    folder = tempfile.TemporaryDirectory()
    with h5py.File(Path(folder.name, "volume.h5"), "w") as file:
        file.create_group("what").attrs.update(object="PVOL", date="20240601", time="120000")
        file.create_group("where").attrs.update(zip(("lat", "lon", "height"), SITE, strict=True))
        for number, sweep in enumerate(_sweeps(), 1):
            codes = (2 * sweep.moments["dbz"] + 64).clip(0, 254).astype("uint8")
            group = file.create_group(f"dataset{number}")
            group.create_dataset("data1/data", data=codes, compression="gzip")
            geometry = {"elangle": sweep.elevation, "nbins": codes.shape[1], "rscale": 500.0}
            coding = {"quantity": "DBZH", "gain": 0.5, "offset": -32, "nodata": 255, "undetect": 0}
            group.create_group("where").attrs.update(geometry)
            group.create_group("data1/what").attrs.update(coding)
    return lambda: open_rain(folder.name, radius=128_000).values


def _grid_with_pyart() -> Call:
    """The same gates, weights and cells, already in memory."""
    import pyart

    radar = pyart.testing.make_empty_ppi_radar(len(RANGES), len(AZIMUTHS), len(ELEVATIONS))
    radar.range["data"] = RANGES
    radar.azimuth["data"] = np.tile(AZIMUTHS, len(ELEVATIONS))
    radar.elevation["data"] = np.repeat(ELEVATIONS, len(AZIMUTHS))
    linear = np.ma.masked_all((len(ELEVATIONS), len(AZIMUTHS), len(RANGES)), "float32")
    for index, sweep in enumerate(_sweeps()):
        linear[index, :, : GATES[index]] = 10 ** (sweep.moments["dbz"] / 10)
    radar.fields = {"z": {"data": linear.reshape(-1, len(RANGES))}}
    limits = ((500, 8000), (-127_500, 127_500), (-127_500, 127_500))
    return lambda: pyart.map.grid_from_radars(radar, (16, 256, 256), limits, min_radius=1000.0)


def cases() -> Iterator[Case]:
    yield Case("check and label 8x320x320", _labels)
    for side in (900, 2850):
        yield Case(f"open 12 NetCDF files, read 8x{side}x{side}", partial(_read, side))
        yield Case(f"write 8x{side}x{side}", partial(_write, side))
    yield Case("read an ODIM polar volume to 16x256x256", _grid, _grid_with_pyart, "Py-ART")
