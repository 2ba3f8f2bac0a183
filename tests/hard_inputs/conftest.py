"""Inputs that break other nowcasting tools, given to all three systems in both ways.

`forecast` takes labelled rain or files. Through the API it calls `predict`. Through the command
line it saves the rain as a user would, and reads the file that `--mode=predict` wrote.
"""

import functools
import importlib
import itertools
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest
import xarray as xr

from precip_common import InputError, open_rain
from precip_common.datasets.synthetic import storm
from precip_common.fields import north_up
from precip_common.numerics.filters import coarsen

SHAPE = (40, 48)  # one grid, so one compilation; 2 km is in every shipped model's range
WIND = (2 * 2000 / 300, -1 * 2000 / 300)  # 2 columns east and 1 row south per step


@dataclass(frozen=True)
class System:
    package: str
    config: str
    options: tuple[tuple[str, int], ...]

    @property
    def refines(self):
        return self.config == "downscale"

    @property
    def flags(self):
        return [f"--config=configs/{self.config}.py", *(f"--{k}={v}" for k, v in self.options)]

    @functools.cached_property
    def model(self):
        return importlib.import_module(self.package).load()

    def command(self, *args, prelude="", **options):
        """The command line in a process of its own, after the Python in `prelude`."""
        code = (
            f"{prelude}\nimport runpy\nrunpy.run_module('{self.package}.main', run_name='__main__')"
        )
        words = [sys.executable, "-c", code, *map(str, args)]
        return subprocess.run(words, capture_output=True, text=True, timeout=400, **options)

    def nearest(self, result):
        """The first lead, or the latest time refined: north-up (y, x) on the input's grid."""
        values = north_up(result["precip_rate"])
        mean = values.reshape(-1, *values.shape[-3:]).mean(0)
        return coarsen(mean[-1], 4) if self.refines else mean[0]

    def assert_right(self, result, day):
        """It is the storm `day` after its eighth frame or, refined, in that frame."""
        found = self.nearest(result)
        if self.refines:
            np.testing.assert_allclose(found, day.values[7], rtol=1e-3, atol=1e-3)
            return
        known = ~np.isnan(found)
        errors = [np.abs(guess - day.values[8])[known].mean() for guess in (found, day.values[7])]
        allowed = 0.4
        if "best_estimate" in result:  # a member also has the spread that real rain calls for
            best = north_up(result["best_estimate"])[0]
            assert np.abs(best - day.values[8])[known].mean() < 0.75 * errors[1]
            allowed = 1.0
        assert known.mean() > 0.85 and errors[0] < allowed * errors[1]


SYSTEMS = [
    System("motion3d_jax", "motion", (("steps", 2),)),
    System("fadiff_jax", "nowcast", (("steps", 2), ("members", 1))),
    System("edgegeo_jax", "downscale", (("members", 1),)),
]


@pytest.fixture(scope="session", params=SYSTEMS, ids=lambda system: system.config)
def system(request):
    return request.param


@pytest.fixture(scope="session")
def downscaler():
    return SYSTEMS[2]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def make_day():
    """Ten frames of a storm in steps of 0.1 mm/h, which slides by whole pixels."""

    def make(shape=SHAPE):
        day = 3 * np.log1p(storm(3, 10, shape, wind=WIND, lifetime=200, cover=0.5, pixel_size=2000))
        return day.round(1).drop_attrs(deep=False).assign_attrs(units="mm h-1")

    return make


@pytest.fixture(scope="session")
def day(make_day):
    return make_day()


@pytest.fixture
def rain(day):
    return day[:8].copy()


@pytest.fixture(scope="session")
def clean(system, day):
    """The forecast from the plain form of `rain`."""
    return system.model.predict(day[:8], **dict(system.options))


@pytest.fixture
def save(tmp_path):
    names = (f"given{number}.nc" for number in itertools.count())

    def write(data, name=None, **options):
        path = tmp_path / (name or next(names))
        path.parent.mkdir(exist_ok=True)
        data.to_netcdf(path, engine="h5netcdf", **options)
        return path

    return write


@pytest.fixture(params=["api", "command"])
def forecast_by(request, cli, save, tmp_path, capsys):
    """A refusal of the command line is raised too, once it is known to be plain and harmless."""

    def api(system, given, terrain=None, **stated):
        if stated or not isinstance(given, xr.DataArray):
            given = open_rain(save(given) if isinstance(given, xr.DataArray) else given, **stated)
        extra = {} if terrain is None else {"terrain": terrain}
        return system.model.predict(given, **dict(system.options), **extra)

    def command(system, given, **stated):
        words = ["--mode=predict", "--output=out/forecast.nc"]
        for name, value in {"input": given, **stated}.items():
            value = save(value) if isinstance(value, xr.DataArray) else value
            words += [f"--{name}", *(value if isinstance(value, list | tuple) else [value])]
        before = {path: path.read_bytes() for path in tmp_path.glob("out/*")}
        capsys.readouterr()
        if status := cli(system.package, *system.flags, *words):
            message = capsys.readouterr().err
            assert status == 2 and message.count("\n") == 1
            assert {path: path.read_bytes() for path in tmp_path.glob("out/*")} == before
            raise InputError(message)
        return xr.load_dataset("out/forecast.nc", engine="h5netcdf", decode_coords="all")

    return {"api": api, "command": command}[request.param]


@pytest.fixture
def forecast(forecast_by, system):
    return functools.partial(forecast_by, system)


@pytest.fixture
def assert_clean(clean):
    """Asserts that a forecast is `clean` on the ground, up to rounding."""

    def check(result, tolerance=1e-3):
        found, expected = north_up(result["precip_rate"]), north_up(clean["precip_rate"])
        assert (np.isnan(found) != np.isnan(expected)).mean() < 0.01
        assert np.nanmean(np.abs(found - expected)) < tolerance * np.nanmean(expected)

    return check
