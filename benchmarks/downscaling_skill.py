"""python -m benchmarks.downscaling_skill TABLE [EVENTS]: the tables of docs/weights.md.

Each file of EVENTS gives two fields from its wetter half, in its wettest 320 x 320 pixels. Scores
pool an event's fields, and a table has their geometric means over the events.

factors   the model, conserving bicubic and RainFARM at several factors
parts     the model with one part after another switched off
detail    how long detail lasts, in the radar and in a member
upslope   trains `:tiny` on synthetic upslope rain, and gives it true and false terrain
"""

import argparse
import dataclasses
import functools
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from einops import reduce
from flax.traverse_util import flatten_dict, unflatten_dict
from scipy import ndimage

import edgegeo_jax
from edgegeo_jax import noise
from edgegeo_jax.baselines import interpolations
from edgegeo_jax.predictor import Downscaler
from edgegeo_jax.report import coarsened
from precip_common import cli, open_rain, write_netcdf
from precip_common.datasets.cases import Case, spread, wettest
from precip_common.datasets.synthetic import storm
from precip_common.fields import Field, Grid, to_field
from precip_common.io import list_files
from precip_common.training.devices import use_compilation_cache
from precip_common.verification import THRESHOLDS, Scores, baselines

SIZE, FIELDS, MEMBERS = 320, 2, 8
COLUMNS = {"crps": "CRPS", "rmse": "RMSE", "spectral_distance": "spectrum"}
HEADINGS = [*COLUMNS.values(), "peaks", "ms"]
Method = Callable[[Case], np.ndarray]  # north-up (member, time, y, x)
Rows = Iterator[list[Any]]  # the heading first


def frames(file: Path, count: int = 1) -> list[Field]:
    """Runs of `count` frames from the wetter half of an event."""
    event = to_field(open_rain(file))
    event = event.part(slice(None), *wettest(event, SIZE))
    cover = (event.values[: len(event.times) - count + 1] >= THRESHOLDS[0]).mean((1, 2))
    starts = np.flatnonzero(cover >= np.median(cover))
    starts = starts[spread(len(starts), 2 * FIELDS + 1)[1::2]]
    return [event.part(slice(start, start + count)) for start in starts]


def ours(model: Downscaler, **options: Any) -> Method:
    return lambda case: model.forecast(case.given, **{"members": MEMBERS} | options).stacked()


def peers(factor: int) -> dict[str, Method]:
    def bicubic(case: Case) -> np.ndarray:
        return interpolations(case.given.values[0], factor)["conserving bicubic"][None]

    def rainfarm(case: Case) -> np.ndarray:
        return baselines.rainfarm(case.given.values[0], factor, MEMBERS)[:, None]

    return {"conserving bicubic": bicubic, "RainFARM": rainfarm}


def peaks(rain: np.ndarray) -> float:
    """The mean of the heaviest pixels of blocks of 16 x 16."""
    height, width = (side // 16 * 16 for side in rain.shape[-2:])
    blocks = np.nan_to_num(rain[..., :height, :width])
    return reduce(blocks, "... (h i) (w j) -> ... h w", "max", i=16, j=16).mean()


def score(method: Method, events: list[list[Case]]) -> list[float]:
    """The `COLUMNS`, the members' `peaks` over the radar's, and the median ms of CPU a field."""
    rows, seconds = [], []
    for event in events:
        scores, tops = Scores(THRESHOLDS, spectra=True), np.zeros(2)
        for case in event:
            began = time.process_time()
            members = method(case)
            seconds.append(time.process_time() - began)
            scores.add(members, case.truth, case.grid.spacing)
            tops += peaks(members), peaks(case.truth)
        pooled = scores.result()["pooled"]
        rows.append([*(np.nanmean(pooled[name]) for name in COLUMNS), tops[0] / tops[1]])
    return [*np.exp(np.log(rows).mean(0)), round(1000 * np.median(seconds))]


def factors(model: Downscaler, files: list[Path]) -> Rows:
    yield ["factor", "method", *HEADINGS]
    fields = [frames(file) for file in files]
    for factor in (2, 5, 10, 16):
        events = [[coarsened(field, 0, factor=factor) for field in event] for event in fields]
        for name, method in (peers(factor) | {"model": ours(model, factor=factor)}).items():
            yield [factor, name, *score(method, events)]


def without(model: Downscaler, part: str) -> Downscaler:
    """`model` with zeros for the parameters whose path starts with `part`."""
    flat = flatten_dict(model.weights.params, sep="/")
    assert any(path.startswith(part) for path in flat), part
    flat = {path: array * (not path.startswith(part)) for path, array in flat.items()}
    return Downscaler(dataclasses.replace(model.weights, params=unflatten_dict(flat, sep="/")))


def parts(model: Downscaler, files: list[Path]) -> Rows:
    yield ["", *HEADINGS]
    events = [[coarsened(field, 0) for field in frames(file)] for file in files]
    methods = peers(4) | {
        "model": ours(model),
        "first stage alone": ours(model, members=0),
        "draws without quantiles": ours(model.with_settings({"sampler.coupled": False})),
        "Gaussian quantiles": ours(without(model, "diffusion/quantiles")),
        "Gaussian noise for the denoiser": ours(without(model, "diffusion/unet")),
        "3 calls of the solver": ours(model, calls=3),
        "no roughness": ours(without(model, "first/roughness/Conv_0")),
        "no edges": ours(without(model, "diffusion/conditioner/edges/kernel")),
        "no features": ours(without(model, "diffusion/conditioner/features/kernel")),
        "temperature 1": ours(model.with_settings({"sampler.temperature": 1.0})),
    }
    for name, method in methods.items():
        yield [name, *score(method, events)]


def detail(model: Downscaler, files: list[Path]) -> Rows:
    """The correlation of sqrt(rain) - sqrt(first stage) from frame to frame, along the motion."""
    yield ["cell (km)", "radar", "member", "member with `lifetime=0`"]
    fields = [frames(file, 2) for file in files]
    for zoom in (1, 4):
        rows = []
        for field in (field for event in fields for field in event):
            given = coarsened(field, 0, factor=zoom).given if zoom > 1 else field
            case = coarsened(given, 0)
            first = np.sqrt(ours(model, members=0)(case)[0])
            coarse = np.nan_to_num(case.given.values)
            moved = noise.shifts(*coarse, noise.FASTEST * field.step / min(case.given.grid.spacing))
            models = model, model.with_settings({"sampler.lifetime": 0.0})
            row = [np.mean(case.given.grid.spacing) / 1000]
            for rain in (case.truth, *(ours(m, members=1)(case)[0] for m in models)):
                before, after = np.nan_to_num(np.sqrt(rain) - first)[:, None]
                before = noise.carried(before, 0 * after, moved, 1)
                row.append(np.corrcoef(before.ravel(), after.ravel())[0, 1])
            rows.append(row)
        yield list(np.mean(rows, 0))


def upslope_rain(day: int, hills: xr.DataArray) -> xr.DataArray:
    """A storm under a west wind: a rise of 10 % towards the east makes 1.6 times the rain."""
    rain = storm(day, 4, hills.shape, cover=0.7)
    return rain.copy(data=rain.values * np.exp(5 * np.gradient(hills.values, 1000, axis=1)))


def random_hills(seed: int) -> xr.DataArray:
    heights = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(128, 128)), 1.5)
    values = 1500 + 200 * heights / heights.std()
    return Grid.local(values.shape, 1000.0).label(values, {}, {"units": "m"}).rename("elevation")


def upslope(*_: Any) -> Rows:
    """The test's hills are not those of training, so terrain cannot act as a code for the place."""
    with tempfile.TemporaryDirectory() as folder:
        write_netcdf(hills := random_hills(0), f"{folder}/hills.nc")
        for day in range(10):
            write_netcdf(upslope_rain(day, hills), f"{folder}/rain/{day}.nc")
        flags = [f"data.path={folder}/rain", f"data.terrain_path={folder}/hills.nc"]
        flags = [f"--config.{flag}" for flag in (*flags, "train.diffusion.steps=600")]
        flags += ["--config=configs/downscale.py:tiny", f"--workdir={folder}/run"]
        assert cli.run(edgegeo_jax.SYSTEM, flags) == 0
        model = edgegeo_jax.load(f"{folder}/run")
    yield ["terrain", *COLUMNS.values()]
    true = random_hills(1)
    events = [[coarsened(to_field(upslope_rain(day, true)[:1]), 0)] for day in range(20, 26)]
    given = functools.partial(ours, model)
    for name, method in {
        "true": given(terrain=true),
        "mirrored": given(terrain=true.copy(data=true.values[:, ::-1])),
        "flat": given(terrain=true.copy(data=0 * true.values + 1500)),
        "none": given(),
    }.items():
        yield [name, *score(method, events)[: len(COLUMNS)]]


def main() -> None:
    tables = {table.__name__: table for table in (factors, parts, detail, upslope)}
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=layout)
    parser.add_argument("table", choices=tables)
    parser.add_argument("events", nargs="*", help="a folder, or files")
    parser.add_argument("--workdir", help="a run or an export; the shipped weights by default")
    args = parser.parse_args()
    if not args.events and args.table != "upslope":
        parser.error(f"{args.table} needs events")
    use_compilation_cache()
    files = list_files(args.events) if args.events else []
    for number, row in enumerate(tables[args.table](edgegeo_jax.load(args.workdir), files)):
        cells = (f"{value:#.3g}" if isinstance(value, float) else str(value) for value in row)
        print(f"| {' | '.join(cells)} |" + f"\n|{'---|' * len(row)}" * (not number), flush=True)


if __name__ == "__main__":
    main()
