"""The shipped downscaler beside RainFARM, and the paper's network on a GPU.

`cases` are for timing. `python -m benchmarks.downscaling EVENTS` prints skill against the number of
calls or, with --terrain, the effect of terrain. Cases and scores are those of `benchmarks.skill`.
"""

import argparse
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import xarray as xr

import edgegeo_jax
from benchmarks import skill
from benchmarks.timing import Call, Case, storm, training_step
from edgegeo_jax import stages
from edgegeo_jax.baselines import interpolations
from edgegeo_jax.grids import coarsen
from edgegeo_jax.model import EdgeGeoDiff, Scales
from edgegeo_jax.predictor import Downscaler
from edgegeo_jax.settings import FACTOR, Settings
from precip_common import open_rain
from precip_common.fields import Grid, list_files, north_up
from precip_common.training.weights import Weights
from precip_common.verification import baselines
from precip_common.verification.comparison import Method


def _inputs(size: int) -> tuple[xr.DataArray, xr.DataArray]:
    """One coarse frame, and hills on the output's grid of `size` pixels a side."""
    fine = storm(size, size, 12)[-1:]
    coarse = fine.coarsen(y=FACTOR, x=FACTOR).mean().assign_attrs(fine.attrs)
    ridges = np.sin(np.arange(size) / 5)
    return coarse, Grid.of(fine).label(1500 + 1000 * np.outer(ridges, ridges), {}, {"units": "m"})


def _shipped(size: int, members: int) -> Call:
    return functools.partial(edgegeo_jax.load().predict, *_inputs(size), members)


def _rainfarm(size: int, members: int) -> Call:
    return functools.partial(baselines.rainfarm, _inputs(size)[0].values[0], FACTOR, members)


def _paper(calls: int) -> Call:
    """The paper's network with random weights, which take as long as trained ones."""
    settings, rng = Settings(), np.random.default_rng(0)
    model = EdgeGeoDiff(settings.model)
    inits = {"first": model.init_first, "diffusion": model.init_diffusion}
    shapes = {name: jax.eval_shape(init, jax.random.key(0)) for name, init in inits.items()}
    params = jax.tree.map(lambda a: rng.standard_normal(a.shape, "float32") / 100, shapes)
    record = {"config": dataclasses.asdict(settings), "constants": {"peak": 125.0, "scales": {}}}
    coarse, hills = _inputs(128)
    refine = Downscaler(Weights(params, record, "random")).refine
    return functools.partial(refine, coarse.values[0], hills.values, (750, 750), [0], calls=calls)


def _paper_step(name: str) -> Call:
    """One training step at the paper's size and batch."""
    settings, fine = Settings(), storm(128, 128, 12).values[-1]
    example = {"coarse": coarsen(fine), "fine": fine, "spacing": np.full(2, 750, "float32")}
    data, scales = [example | {"elevation": _inputs(128)[1].values}] * 128, Scales(125.0)
    stage = stages.first_stage(settings, scales, data, data)
    if name == "diffusion":
        first = jax.jit(stage.init)(jax.random.key(0))
        stage = stages.diffusion_stage(settings, scales, first, data, data)
    return training_step(stage)


def cases() -> Iterator[Case]:
    partial = functools.partial
    for size, members in ((320, 8), (2048, 1)):
        name = f"downscale, {members} member(s) of {size}x{size}"
        yield Case(
            name, partial(_shipped, size, members), partial(_rainfarm, size, members), "RainFARM"
        )
    yield Case("downscale, first stage of 320x320", partial(_shipped, 320, 0))
    name = "EdgeGeoDiff, 128x128 in 8 calls"
    yield Case(name, partial(_paper, 8), partial(_paper, 0), "1500 steps", gpu_only=True)
    for stage in ("first", "diffusion"):
        name = f"EdgeGeoDiff, a training step of the {stage} stage"
        yield Case(name, partial(_paper_step, stage), gpu_only=True)


def _method(model: Downscaler, **options: Any) -> Method:
    def predict(given: xr.DataArray) -> np.ndarray:
        values = north_up(model.predict(given, **options)["precip_rate"])
        return values.reshape(-1, *values.shape[-3:])

    return predict


def _interpolation(name: str) -> Method:
    return lambda given: interpolations(north_up(given)[0])[name][None]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.downscaling", description=__doc__)
    parser.add_argument("events", nargs="+", help="a folder, or files, of fine rain")
    parser.add_argument("--workdir", help="a run or an export (default: the shipped weights)")
    parser.add_argument("--calls", type=int, nargs="+", default=[1, 2, 3, 5, 10])
    parser.add_argument("--terrain", help="NetCDF with `elevation` (y, x) under all the events")
    args = parser.parse_args()
    ours = functools.partial(_method, edgegeo_jax.load(args.workdir), members=skill.MEMBERS)
    if args.terrain:
        true = xr.load_dataset(args.terrain, decode_coords="all")["elevation"]
        terrains = {"true": true, "flipped": true.copy(data=true.values[::-1]), "none": None}
        methods = {name: ours(terrain=terrain) for name, terrain in terrains.items()}
        methods["true, another seed"] = ours(terrain=true, seed=1)
    else:
        methods = {name: _interpolation(name) for name in ("bicubic", "conserving bicubic")}
        if baselines.available():
            methods["RainFARM"] = skill.peers("downscale")["RainFARM"]
        methods["first stage"] = ours(members=0)
        methods |= {f"{calls} call(s)": ours(calls=calls) for calls in args.calls}
    files = list_files(args.events)
    events = [list(skill.cases(open_rain(file).load(), "downscale")) for file in files]
    print(f"| | {' | '.join(skill.COLUMNS.values())} |\n|{'---|' * (len(skill.COLUMNS) + 1)}")
    for name, method in methods.items():
        means = np.exp(np.log([skill.score(method, event) for event in events]).mean(0))
        print(f"| {name} | {' | '.join(f'{value:.4f}' for value in means)} |", flush=True)


if __name__ == "__main__":
    main()
