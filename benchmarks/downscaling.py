"""The shipped downscaler beside RainFARM, and the paper's network on a GPU."""

import dataclasses
import functools
from collections.abc import Iterator

import jax
import numpy as np
import xarray as xr

import edgegeo_jax
from benchmarks.timing import Call, Case, storm
from edgegeo_jax import stages
from edgegeo_jax.grids import coarsen
from edgegeo_jax.model import Model, Scales
from edgegeo_jax.predictor import Downscaler
from edgegeo_jax.settings import FACTOR, Settings
from precip_common.fields import Grid
from precip_common.training.devices import make_mesh
from precip_common.training.feed import batches
from precip_common.training.step import Steps
from precip_common.training.weights import Weights
from precip_common.verification import baselines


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
    model = Model(settings.model)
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
    steps = Steps(stage, make_mesh())
    batch = next(batches(data, 0, stage.settings.batch, stage.settings, steps.mesh))
    state = steps.state(steps.init())

    def step() -> object:
        nonlocal state
        state, terms = steps.train(state, batch)
        return jax.block_until_ready(terms)

    return step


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
