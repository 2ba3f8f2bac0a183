"""The commands around a model that needs no compiling, and whose forecast is known."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyproj
import pytest
import xarray as xr

import fadiff_jax
from precip_common import cli, write_netcdf
from precip_common.fields import Band, Forecast, Map
from precip_common.predictor import Predictor
from precip_common.verification.evaluation import Report

START = np.datetime64("2024-06-01T12:00", "ns")
STEP = np.timedelta64(5, "m")


class Drifter(Predictor):
    """Rain drifts a column east in each step. Member k is k + 1 times half the best estimate."""

    def check_range(self, field):
        return {}

    def forecast(self, field, steps=12, members=4, seed=0):
        times, best = field.lead_times(steps), np.zeros((steps, *field.grid.shape), "float32")
        inflow = np.zeros(best.shape, "uint8")
        for lead in range(steps):
            best[lead, :, lead + 1 :] = field.column[-1, :, : -lead - 1]
            inflow[lead, :, : lead + 1] = 1
        drawn = (best * np.float32((k + 1) / 2) for k in range(members))
        maps = {
            "best_estimate": Map(best, {"time": times}, {"units": "mm h-1"}),
            "inflow": Map(inflow, {"time": times}),
        }
        return Forecast(field, field.grid, times, drawn, np.arange(members), maps)


@pytest.fixture
def in_bands(monkeypatch):
    """Makes the model give its forecasts in bands between these rows."""

    def divide(*edges):
        def banded(model, field, **options):
            whole = model.forecast(field, **options)
            members = list(whole.members)

            def band(rows):
                maps = {n: m._replace(values=m.values[:, rows]) for n, m in whole.maps.items()}
                return Band(rows, (member[:, rows] for member in members), maps)

            bands = map(band, map(slice, (0, *edges), (*edges, len(field.grid.y)), strict=True))
            return replace(whole, members=(), maps={}, bands=bands)

        monkeypatch.setattr(Drifter, "banded", banded)

    return divide


@pytest.fixture
def precip(tmp_path, monkeypatch, capsys):
    """Runs a line of `precip` in an empty folder. It gives what was printed, or the refusal."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(fadiff_jax.SYSTEM, "predictor", lambda: Drifter)
    monkeypatch.setattr(fadiff_jax.SYSTEM, "report", lambda: Report)
    monkeypatch.setattr("precip_common.plots.geography.has_base_map", lambda: False)

    def run(line, status=0):
        capsys.readouterr()
        found = cli.precip(line.split())
        out, err = capsys.readouterr()
        assert found == status, err
        return err if status else out

    return run


@pytest.fixture(scope="session")
def radar():
    """Frames of 60 x 80 km around Bern, south first. A band of 10 mm/h drifts east."""

    def make(steps, width=80):
        values = np.zeros((len(steps), 60, width), "float32")
        for frame, step in zip(values, steps, strict=True):
            frame[30:50, 10 + step : 40 + step] = 10
        values[:, :4] = np.nan
        coords = {
            "time": START + STEP * np.array(steps),
            "y": ("y", 1170e3 + 500 + 1000.0 * np.arange(60), {"units": "m"}),
            "x": ("x", 2560e3 + 500 + 1000.0 * np.arange(width), {"units": "m"}),
            "crs": ((), 0, {"crs_wkt": pyproj.CRS("EPSG:2056").to_wkt()}),
        }
        attrs = {"units": "mm h-1", "grid_mapping": "crs"}
        return xr.DataArray(values, coords, ("time", "y", "x"), "precip_rate", attrs)

    return make


@pytest.fixture(scope="session")
def degrees():
    """The longitude and latitude of a column, and of a row from the south."""
    inverse = pyproj.Transformer.from_crs("EPSG:2056", "EPSG:4326", always_xy=True).transform
    return lambda column, row: inverse(2560e3 + 1000 * column, 1170e3 + 1000 * row)


@pytest.fixture
def inputs(precip, radar, degrees):
    """rain.nc up to 12:00, and towns.csv."""
    write_netcdf(radar([-2, -1, 0]), "rain.nc")
    towns = {"Wet": (30.5, 40.5), "=1+1": (45.5, 40.5), "<b>Dry</b>": (30.5, 10.5), "Far": (500, 0)}
    lines = ["{},{},{}".format(name, *degrees(*at)) for name, at in towns.items()]
    Path("towns.csv").write_text("\n".join(["name,lon,lat", *lines]))


@pytest.fixture
def snapshot(tmp_path):
    return lambda: {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
