"""From files and labelled arrays to a model's input, and back to a file."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import xarray as xr

from benchmarks.timing import Call, Case, storm
from precip_common.fields import (
    open_rain,
    output_dataset,
    rate_to_dbz,
    recent,
    write_netcdf,
)
from precip_common.fields.gridding import Gridder, Site, Sweep, beam_position, grid_around

# The scan strategy of the Czech radar at Brdy: elevations, and gates of 500 m on 360 rays.
ELEVATIONS = (0.1, 0.5, 0.9, 1.3, 1.7, 2.2, 3.2, 4.5, 6.3, 8.7, 13.7, 21.6)
GATES = (520,) * 7 + (360,) * 2 + (240,) * 3
SITE = Site(49.66, 13.82, 916.0)
AZIMUTHS, RANGES = np.arange(360) + 0.5, 250 + 500 * np.arange(520.0)
LEVELS = np.arange(500.0, 8001, 500)


def _forecast(rain: xr.DataArray) -> xr.Dataset:
    field = recent(rain, 8)
    values = field.grid.label(field.values, {"time": field.lead_times(8)})
    return output_dataset({"precip_rate": values}, field, model={})


def _labels() -> Call:
    rain = storm(320, 320, 8)
    return lambda: _forecast(rain)


def _read() -> Call:
    folder = tempfile.TemporaryDirectory()
    for index, frame in enumerate(storm(900, 900, 12)):
        write_netcdf(frame, Path(folder.name, f"{index}.nc"))
    return lambda: recent(open_rain(folder.name), 8)


def _write() -> Call:
    folder, dataset = tempfile.TemporaryDirectory(), _forecast(storm(900, 900, 8))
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
    gridder = Gridder(grid_around([SITE], 128_000, 1000), LEVELS + SITE.altitude)
    volumes = [(SITE, _sweeps())]
    return lambda: gridder.grid(volumes, "dbz")


def _grid_with_pyart() -> Call:
    """The same gates, weights and cells."""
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
    yield Case("open 12 NetCDF files, read 8x900x900", _read)
    yield Case("write 8x900x900", _write)
    yield Case("grid a polar volume to 16x256x256", _grid, _grid_with_pyart, "Py-ART")
