"""python -m benchmarks.skill TASK EVENTS: a model's skill beside pysteps, on one event per file.

Each event gives four starts spread over its wetter half, in its wettest 320 x 320 pixels. Scores
pool an event's starts and leads; the table has their geometric means over the events. CSI is the
mean over 0.5, 2 and 5 mm/h, of the matched mean for an ensemble. `spectrum` is the members' error
in dB over the octaves from 2 to 64 pixels. `python -m benchmarks --events EVENTS` runs this for
all three shipped models.
"""

import argparse
import functools
import importlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import xarray as xr

from edgegeo_jax.baselines import interpolations
from edgegeo_jax.report import coarsened
from fadiff_jax.report import advected
from precip_common import open_rain
from precip_common.datasets.cases import Case, spread, wettest
from precip_common.fields import Field, Forecast, to_field
from precip_common.io import list_files
from precip_common.verification import THRESHOLDS, Scores, baselines
from precip_common.verification.evaluation import score_cases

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


Method = Callable[[Case], Forecast | np.ndarray]  # the members are (member, time, y, x)


def cases(event: Field, task: str, leads: int = 0, starts: int = STARTS) -> Iterator[Case]:
    leads = min(leads or TASKS[task][1], len(event.times) - HISTORY)
    event = event.part(slice(None), *wettest(event, SIZE))
    times = np.arange(HISTORY, len(event.times) - leads + 1)
    cover = (event.values[times - 1] >= THRESHOLDS[0]).mean((1, 2))
    times = times[cover >= np.median(cover)]
    for start in times[spread(len(times), starts)]:
        past, future = (
            event.part(slice(*s)) for s in ((start - HISTORY, start), (start, start + leads))
        )
        yield coarsened(future, 0) if task == "downscale" else Case.after(past, future)


def ours(task: str, model: Any, **changes: Any) -> Method:
    options = {
        "nowcast": {"steps": 12, "members": MEMBERS},
        "motion": {"steps": 16},
        "downscale": {"members": MEMBERS},
    }[task] | changes
    return lambda case: model.forecast(case.given, **options)


def peers(task: str) -> dict[str, Method]:
    def on_arrays(method: Callable[..., np.ndarray], /, **options: Any) -> Method:
        return lambda case: method(case.given.values, len(case.truth), **options)

    def steps(case: Case) -> np.ndarray:
        scales = {"spacing": float(np.mean(case.grid.spacing)), "step": case.given.step}
        return baselines.steps_ensemble(case.given.values, len(case.truth), MEMBERS, **scales)

    def interpolated(name: str) -> Method:
        return lambda case: interpolations(case.given.values[0])[name][None]

    if task == "downscale":
        rainfarm = functools.partial(baselines.rainfarm, factor=FACTOR, members=MEMBERS)
        return {name: interpolated(name) for name in ("bicubic", "conserving bicubic")} | {
            "RainFARM": lambda case: rainfarm(case.given.values[0])[:, None]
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
        methods["first guess alone"] = ours(
            task, model.with_settings({"prediction.network": False})
        )
    if task == "downscale":
        methods["first stage alone"] = ours(task, model, members=0)
    for choice in args.sampler:
        solver, _, calls = choice.rpartition(":")
        changes = {"sampler.calls": int(calls)} | ({"sampler.solver": solver} if solver else {})
        methods[f"{choice} call(s)"] = ours(task, model.with_settings(changes))
    if args.terrain:
        true = xr.load_dataset(args.terrain, decode_coords="all")["elevation"]
        methods["true terrain"] = ours(task, model, terrain=true)
        methods["true terrain, another seed"] = ours(task, model, terrain=true, seed=1)
        methods["flipped terrain"] = ours(task, model, terrain=true.copy(data=true.values[::-1]))
    return methods


def score(method: Method, event: list[Case]) -> list[float]:
    new_scores = functools.partial(Scores, THRESHOLDS, spectra=True)
    results = score_cases(event, lambda case: {"": method(case)}, new_scores)
    return [np.nanmean(results.scores[""].result()["pooled"][name]) for name in COLUMNS]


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
    events = [list(cases(to_field(open_rain(file)), args.task)) for file in list_files(args.events)]
    print(f"| method | {' | '.join(COLUMNS.values())} |\n|{'---|' * (len(COLUMNS) + 1)}")
    for name, method in methods.items():
        means = np.exp(np.log([score(method, event) for event in events]).mean(0))
        print(f"| {name} | {' | '.join(f'{value:#.3g}' for value in means)} |", flush=True)


if __name__ == "__main__":
    main()
