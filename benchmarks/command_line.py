"""Whole commands, each call a new process. Warm calls find the first one's caches."""

import json
import math
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pyproj
import xarray as xr

import fadiff_jax
from benchmarks.timing import Call, Case, storm, warm
from precip_common import write_netcdf
from precip_common.cli.arguments import parse_command
from precip_common.cli.watch import Watcher
from precip_common.datasets import synthetic
from precip_common.products import summarise

SHIPPED = {"nowcast": "fadiff_jax", "motion": "motion3d_jax", "downscale": "edgegeo_jax"}
PAPERS = {"sevir": "fadiff_jax", "cikm": "fadiff_jax", "slovak": "motion3d_jax"}
PACKAGES = SHIPPED | PAPERS | {"edgegeo": "edgegeo_jax"}
INPUTS = {  # (height, width, frames): a usual size, and about ten times that
    "nowcast": ((640, 710, 8), (2200, 1900, 8)),
    "motion": ((640, 710, 8), (2200, 1900, 8)),
    "downscale": ((160, 178, 1), (550, 475, 1)),
}
SHORT_RUNS = {  # some seconds of every stage, at the recipe's own sizes
    "nowcast": "quantiles.steps=200 denoiser.steps=20",
    "motion": "motion.steps=30",
    "downscale": "first.steps=120 diffusion.steps=80",
}

SWISS, CONTINENT = (640, 710, 8), (3500, 4400, 8)
PRECIP = "from precip_common.cli import main; main()"
STEPS = """
import sys, xarray as xr
from pysteps import io, motion, nowcasts
from pysteps.utils import dB_transform
from pysteps.xarray_helpers import convert_input_to_xarray_dataset

rain = xr.load_dataset(sys.argv[1])["precip_rate"][-3:]
x, y = rain["x"].values, rain["y"].values
first, _, start = rain["time"].values.astype("datetime64[s]").tolist()
metadata = dict(
    projection="+proj=stere +lat_0=90 +lon_0=0 +lat_ts=60 +x_0=0 +y_0=0", unit="mm/h",
    x1=x.min() - 500, x2=x.max() + 500, y1=y.min() - 500, y2=y.max() + 500,
    yorigin="upper", cartesian_unit="m", threshold=0.1, zerovalue=0.0, institution="",
)
dataset = convert_input_to_xarray_dataset(rain.values.astype(float), None, metadata, first, 300)
dataset = motion.get_method("LK")(dB_transform(dataset, threshold=0.1, zerovalue=-15.0))
dataset = nowcasts.get_method("steps")(
    dataset, 12, n_ens_members=8, precip_thr=-10.0, kmperpixel=1, timestep=5, seed=0, num_workers=2
)
forecast = dB_transform(dataset, threshold=-10.0, inverse=True)["precip_intensity"].values
file = io.initialize_forecast_exporter_netcdf(
    ".", "steps", start, 5, 12, forecast.shape[2:], metadata, n_ens_members=8
)
io.export_forecast_dataset(forecast, file)
io.close_forecast_files(file)
"""


def placed_storm(height: int, width: int, frames: int) -> xr.DataArray:
    """`storm` over the Alps, so that its maps have borders and towns."""
    rain, crs = storm(height, width, frames), pyproj.CRS("EPSG:21781")
    return rain.assign_coords(crs=((), 0, {"crs_wkt": crs.to_wkt()}))


def script(code: str, *words: str, grid: tuple[int, int, int] = SWISS) -> Call:
    """Python in a new process, with a file of that size as its last argument."""
    folder = tempfile.TemporaryDirectory()
    write_netcdf(placed_storm(*grid), Path(folder.name, "rain.nc"))
    line = [sys.executable, "-c", code, *words, "rain.nc"]
    return lambda: subprocess.run(line, cwd=folder.name, check=True)


def watch_cycle() -> Call:
    """A frame arrives, and all its files are written. It gives the model alone, as a call."""
    folder, rain, count = tempfile.TemporaryDirectory(), placed_storm(640, 710, 24), SWISS[2]
    radar, frames = Path(folder.name, "radar"), Path(folder.name, "frames")
    for index in range(len(rain)):
        write_netcdf(rain[[index]], (radar if index < count - 1 else frames) / f"{index:02}.nc")
    watcher = Watcher(parse_command(["watch", str(radar), f"--output={folder.name}/site"]))
    waiting = iter(sorted(frames.iterdir()))

    def call() -> Call:
        shutil.move(next(waiting), Path(folder.name, "radar"))
        watcher.poll()
        return lambda: watcher.model.predict(rain[:count])

    return call


def against_the_model(model: Call, seconds: float) -> str:
    return f"{seconds / warm(model)[0]:.2g} times the model's own time"


def against_the_model_per_pixel(_: Any, seconds: float) -> str:
    model = partial(fadiff_jax.load().predict, placed_storm(*SWISS))
    model()
    return (
        against_the_model(model, seconds * math.prod(SWISS) / math.prod(CONTINENT)) + " per pixel"
    )


def writing() -> Call:
    """The two NetCDF files of a nowcast that is already computed."""
    folder = tempfile.TemporaryDirectory()
    forecast = fadiff_jax.load().predict(placed_storm(*SWISS))
    files = {"forecast.nc": forecast, "forecast.summary.nc": summarise(forecast)}
    return lambda: [write_netcdf(data, Path(folder.name, name)) for name, data in files.items()]


def command(
    config: str, *args: str, grid: tuple[int, int, int] | None = None, days: int = 0
) -> Call:
    """With a `grid` it has an input file, and with `days` an archive. It gives any run's record."""
    folder = tempfile.TemporaryDirectory()
    name, colon, variant = config.partition(":")
    words = [f"{PACKAGES[name]}.main", f"--config=configs/{name}.py{colon}{variant}", *args]
    if grid:
        write_netcdf(storm(*grid), Path(folder.name, "rain.nc"))
        words.append(f"--input={folder.name}/rain.nc")
    for day in range(days):
        write_netcdf(synthetic.storm(day, 48, (256, 256)), Path(folder.name, f"archive/{day}.nc"))
    words += [f"--config.data.path={folder.name}/archive"] if days else []

    def call() -> list[dict[str, Any]]:
        with tempfile.TemporaryDirectory(dir=folder.name) as empty:
            subprocess.run([sys.executable, "-m", *words], cwd=empty, check=True)
            return [json.loads(path.read_text()) for path in Path(empty).glob("runs/*/run.json")]

    return call


def short_run(config: str) -> Call:
    words = ["evaluation.cases=1", "evaluation.size=64"]
    for setting in SHORT_RUNS[config].split():
        words += [f"train.{setting}", f"train.{setting.partition('.')[0]}.validation_examples=8"]
    if config == "nowcast":
        words += ["data.windows=64", "evaluation.peers=False"]
    return command(config, *(f"--config.{word}" for word in words), days=4)


def waits(records: list[dict[str, Any]], seconds: float) -> str:
    stages = records[0]["stages"].items()
    return "waits for data: " + ", ".join(f"{n} {s['input_wait_share']:.1%}" for n, s in stages)


def cases() -> Iterator[Case]:
    yield Case("`--help`", partial(command, "nowcast", "--help"))
    yield Case("export", partial(command, "nowcast", "--mode=export"))
    for grid in ((640, 710, 24), (2200, 1900, 24)):
        name = "inspect {2} frames of {0}x{1}".format(*grid)
        yield Case(name, partial(command, "nowcast", "--mode=inspect", grid=grid))
    yield Case(
        "`precip nowcast` on 640x710, to all its files",
        partial(script, PRECIP, "nowcast"),
        partial(script, STEPS),
        "a pysteps script that reads, runs STEPS and writes NetCDF",
    )
    yield Case("one `precip watch` cycle on 640x710", watch_cycle, note=against_the_model)
    yield Case("writing its two NetCDF files", writing)
    for flag in ("--steps=36", "--members=48"):
        yield Case(f"`precip nowcast {flag}` on 640x710", partial(script, PRECIP, "nowcast", flag))
    yield Case(
        "`precip nowcast` on 3500x4400",
        partial(script, PRECIP, "nowcast", grid=CONTINENT),
        note=against_the_model_per_pixel,
    )
    for config in SHIPPED:
        predict = partial(command, config, "--mode=predict")
        yield Case(f"{config}: predict the sample", predict)
        for grid in INPUTS[config]:
            yield Case(
                f"{config}: predict a file of {grid[0]}x{grid[1]}", partial(predict, grid=grid)
            )
        yield Case(f"{config}: evaluate the sample", partial(command, config, "--mode=evaluate"))
        yield Case(f"{config}: a short training run", partial(short_run, config), note=waits)
    for config in PACKAGES:
        yield Case(f"{config}: train `:tiny`", partial(command, f"{config}:tiny"))
