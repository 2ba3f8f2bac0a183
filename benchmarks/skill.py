"""python -m benchmarks.skill TASK EVENTS: a model's skill beside pysteps, on one event per file.

Each event gives four starts spread over its wetter half, in its wettest 320 x 320 pixels. Scores
pool an event's starts and leads; the table has their geometric means over the events. CSI is the
mean over 0.5, 2 and 5 mm/h, of the matched mean for an ensemble. `spectrum` is the members' error
in dB over the octaves from 2 to 64 pixels. `python -m benchmarks --events EVENTS` runs this for
all three shipped models.
"""

import argparse
import copy
import dataclasses
import functools
import importlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import xarray as xr

from edgegeo_jax.baselines import interpolations
from fadiff_jax.evaluation import advected
from precip_common import open_rain
from precip_common.datasets.series import wettest
from precip_common.fields import list_files, north_up, recent
from precip_common.verification import THRESHOLDS, Scores, baselines
from precip_common.verification.comparison import Method

HISTORY, SIZE, STARTS, MEMBERS, FACTOR = 8, 320, 4, 8, 4
TASKS = {
    "nowcast": ("fadiff_jax", 12),
    "motion": ("motion3d_jax", 16),
    "downscale": ("edgegeo_jax", 1),
}
COLUMNS = {
    "crps": "CRPS",
    "csi": "CSI",
    "mae": "MAE",
    "rmse": "RMSE",
    "spectral_distance": "spectrum",
    "volume_bias": "bias",
}


def cases(event: xr.DataArray, task: str) -> Iterator[tuple[xr.DataArray, np.ndarray]]:
    """What a method is given, and the north-up truth."""
    leads, rain = TASKS[task][1], wettest(event, SIZE)
    rain = rain[:, : rain.shape[1] // FACTOR * FACTOR, : rain.shape[2] // FACTOR * FACTOR]
    starts = np.arange(HISTORY, len(rain) - leads + 1)
    cover = (rain.values[starts - 1] >= THRESHOLDS[0]).mean((1, 2))
    starts = starts[cover >= np.median(cover)]
    for start in starts[np.linspace(0, len(starts) - 1, STARTS).round().astype(int)]:
        truth, given = rain[start : start + leads], rain[start - HISTORY : start]
        seen = north_up(given)[-1]
        if task == "downscale":
            blocks = truth.coarsen(dict.fromkeys(truth.dims[1:], FACTOR))
            given = blocks.reduce(np.mean).assign_attrs(truth.attrs)
            seen = north_up(given).repeat(FACTOR, 1).repeat(FACTOR, 2)
        yield given, np.where(np.isnan(seen), np.nan, north_up(truth))


def ours(task: str, model: Any, **changes: Any) -> Method:
    options = {
        "nowcast": {"steps": 12, "members": MEMBERS},
        "motion": {"steps": 16},
        "downscale": {"members": MEMBERS},
    }[task] | changes

    def predict(given: xr.DataArray) -> np.ndarray:
        values = north_up(model.predict(given, **options)["precip_rate"])
        return values.reshape(-1, *values.shape[-3:])

    return predict


def peers(task: str) -> dict[str, Method]:
    def on_arrays(method: Callable[..., np.ndarray], /, **options: Any) -> Method:
        return lambda given: method(north_up(given), TASKS[task][1], **options)

    def steps(given: xr.DataArray) -> np.ndarray:
        field = recent(given, HISTORY)
        scales = {"spacing": float(np.mean(field.grid.spacing)), "step": field.step}
        return baselines.steps_ensemble(field.values, 12, MEMBERS, **scales)

    def interpolated(name: str) -> Method:
        return lambda given: interpolations(north_up(given)[0])[name][None]

    if task == "downscale":
        rainfarm = functools.partial(baselines.rainfarm, factor=FACTOR, members=MEMBERS)
        return {name: interpolated(name) for name in ("bicubic", "conserving bicubic")} | {
            "RainFARM": lambda given: rainfarm(north_up(given)[0])[:, None]
        }
    methods = {"persistence": on_arrays(baselines.persistence)}
    if task == "motion":
        return methods | {
            name: on_arrays(baselines.extrapolation, method=name)
            for name in baselines.MOTION_METHODS
        }
    return methods | {
        "our extrapolation": on_arrays(advected),
        "perturbed flows": on_arrays(advected, members=MEMBERS),
        "S-PROG": on_arrays(baselines.sprog),
        "STEPS": steps,
    }


def variants(task: str, model: Any, args: argparse.Namespace) -> dict[str, Method]:
    """The model as it is, and as the flags ask to vary it."""
    methods = {"": ours(task, model)}
    if task == "motion" and model.settings.model.first_guess:
        methods["first guess alone"] = ours(task, dataclasses.replace(model, network=False))
    if task == "downscale":
        methods["first stage alone"] = ours(task, model, members=0)
    for choice in args.sampler:
        solver, _, calls = choice.rpartition(":")
        record = copy.deepcopy(model.weights.record)
        record["config"]["sampler"] |= {"calls": int(calls)} | (
            {"solver": solver} if solver else {}
        )
        varied = type(model)(dataclasses.replace(model.weights, record=record))
        methods[f"{choice} call(s)"] = ours(task, varied)
    if args.terrain:
        true = xr.load_dataset(args.terrain, decode_coords="all")["elevation"]
        methods["true terrain"] = ours(task, model, terrain=true)
        methods["true terrain, another seed"] = ours(task, model, terrain=true, seed=1)
        methods["flipped terrain"] = ours(task, model, terrain=true.copy(data=true.values[::-1]))
    return methods


def score(method: Method, event: list[tuple[xr.DataArray, np.ndarray]]) -> list[float]:
    scores = Scores(THRESHOLDS, spectra=True)
    for given, truth in event:
        scores.add(method(given), truth)
    pooled = scores.result()["pooled"]
    return [np.nanmean(pooled[name]) for name in COLUMNS]


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.skill", description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("events", nargs="+", help="a folder, or files")
    parser.add_argument("--workdir", nargs="+", default=["shipped"], help="runs or exports")
    parser.add_argument("--sampler", nargs="+", default=[], metavar="[SOLVER:]CALLS")
    parser.add_argument("--terrain", help="NetCDF with `elevation` (y, x) under all the events")
    parser.add_argument("--no-peers", action="store_true")
    args = parser.parse_args(argv)
    methods = {} if args.no_peers else peers(args.task)
    for workdir in args.workdir:
        model = importlib.import_module(TASKS[args.task][0]).load(workdir)
        for name, method in variants(args.task, model, args).items():
            methods[f"{workdir}, {name}" if name else workdir] = method
    events = [list(cases(open_rain(file).load(), args.task)) for file in list_files(args.events)]
    print(f"| method | {' | '.join(COLUMNS.values())} |\n|{'---|' * (len(COLUMNS) + 1)}")
    for name, method in methods.items():
        means = np.exp(np.log([score(method, event) for event in events]).mean(0))
        print(f"| {name} | {' | '.join(f'{value:#.3g}' for value in means)} |", flush=True)


if __name__ == "__main__":
    main()
