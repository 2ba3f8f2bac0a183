"""Whole commands, each call a new process. Warm calls find the first one's compilation cache."""

import functools
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.timing import Call, Case, storm
from precip_common import write_netcdf

SYSTEMS = {"nowcast": "fadiff_jax", "motion": "motion3d_jax", "downscale": "edgegeo_jax"}
PAPERS = {
    "sevir": "fadiff_jax",
    "cikm": "fadiff_jax",
    "slovak": "motion3d_jax",
    "edgegeo": "edgegeo_jax",
}


def command(package: str, *args: str, grid: tuple[int, int, int] | None = None) -> Call:
    folder = tempfile.TemporaryDirectory()
    if grid:
        write_netcdf(storm(*grid), Path(folder.name, "rain.nc"))
        args = (*args, f"--input={folder.name}/rain.nc")

    def call() -> None:
        with tempfile.TemporaryDirectory(dir=folder.name) as empty:
            words = [sys.executable, "-m", f"{package}.main", *args]
            subprocess.run(words, cwd=empty, check=True, capture_output=True)

    return call


def cases() -> Iterator[Case]:
    yield Case("--help", functools.partial(command, "fadiff_jax", "--help"))
    for config, package in SYSTEMS.items():
        predict = functools.partial(
            command, package, f"--config=configs/{config}.py", "--mode=predict"
        )
        grid = (160, 178, 1) if config == "downscale" else (640, 710, 8)
        yield Case(f"{config}.py predict, the sample", predict)
        yield Case(
            f"{config}.py predict, {grid[0]}x{grid[1]} file", functools.partial(predict, grid=grid)
        )
    for config, package in (SYSTEMS | PAPERS).items():
        yield Case(
            f"{config}.py:tiny",
            functools.partial(command, package, f"--config=configs/{config}.py:tiny"),
        )
