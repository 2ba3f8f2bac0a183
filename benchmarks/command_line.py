"""Whole commands, each call a new process. Warm calls find the first one's caches."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.timing import Call, Case, storm
from precip_common import write_netcdf
from precip_common.datasets import synthetic

SHIPPED = {"nowcast": "fadiff_jax", "motion": "motion3d_jax", "downscale": "edgegeo_jax"}
PAPERS = {"sevir": "fadiff_jax", "cikm": "fadiff_jax", "slovak": "motion3d_jax"}
PACKAGES = SHIPPED | PAPERS | {"edgegeo": "edgegeo_jax"}
INPUTS = {  # (height, width, frames): a usual size, and about ten times that
    "nowcast": ((640, 710, 8), (2200, 1900, 8)),
    "motion": ((640, 710, 8), (2200, 1900, 8)),
    "downscale": ((160, 178, 1), (550, 475, 1)),
}
SHORT_RUNS = {  # some seconds of every stage, at the recipe's own sizes
    "nowcast": "autoencoder.steps=600 denoiser.steps=40 calibration.steps=16",
    "motion": "motion.steps=30",
    "downscale": "first.steps=120 diffusion.steps=80",
}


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
