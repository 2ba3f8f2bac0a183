"""The shipped nowcast beside STEPS, and FADiff at the paper's size."""

import dataclasses
import functools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

import fadiff_jax
from benchmarks.timing import Call, Case, storm, training_step
from fadiff_jax.model import FADiff
from fadiff_jax.scaling import Scaling
from fadiff_jax.settings import Data, Sampler, Settings
from precip_common.verification import baselines

PAPER = Settings(data=Data(dataset="sevir", synthetic=True))
MODEL = FADiff(PAPER.model, Scaling((0, 255)))


def forecast(height: int, width: int, members: int) -> Call:
    return functools.partial(fadiff_jax.load().predict, storm(height, width, 8), 12, members)


def steps(height: int, width: int, members: int) -> Call:
    rain = storm(height, width, 8).values
    return lambda: baselines.steps_ensemble(rain, 12, members, spacing=1000, step=300)


def paper_autoencoder_step() -> Call:
    from fadiff_jax import data, stages

    return training_step(stages.autoencoder_stage(PAPER, MODEL, data.open_source(PAPER)))


def paper_given() -> dict[str, np.ndarray]:
    past = np.random.default_rng(0).standard_normal((6, 32, 32, 4), "float32")
    return {"past": past, "observed": np.ones((1, 32, 32, 1), bool)}


def paper_denoiser_step() -> Call:
    import grain

    from fadiff_jax import stages

    given = paper_given()
    future = {"target": given["past"], "target_std": given["past"], "known": given["observed"]}
    examples = dict.fromkeys(("train", "validation"), grain.MapDataset.source([given | future]))
    return training_step(stages.denoiser_stage(PAPER, MODEL, examples))


def paper_forecast(solver: str, calls: int) -> Call:
    """Sampling and decoding with untrained weights, which take as long as trained ones."""
    from fadiff_jax import data, stages

    key = jax.random.key(0, impl="rbg")
    coder = stages.autoencoder_stage(PAPER, MODEL, data.open_source(PAPER)).init
    params = jax.jit(coder)(key) | jax.jit(MODEL.init)(key)
    given = jax.tree.map(lambda x: jnp.asarray(x[None]), paper_given())
    sampler = dataclasses.replace(Sampler(), solver=solver, calls=calls)
    sample = jax.jit(functools.partial(MODEL.sample, sampler=sampler))
    return lambda: sample(params, given, None, given["past"])


def matmul() -> Call:
    x = jnp.ones((8192, 8192), jnp.bfloat16)
    return functools.partial(jax.jit(jnp.matmul), x, x)


def copy() -> Call:
    return functools.partial(jax.jit(jnp.negative), jnp.ones(10**9, jnp.bfloat16))


def cases() -> Iterator[Case]:
    sizes = (320, 320, 8), (640, 710, 8), (1024, 1024, 8), (320, 320, 80), (2200, 1900, 8)
    for index, size in enumerate(sizes):
        name = "nowcast, {}x{}, {} members, 12 leads".format(*size)
        peer = functools.partial(steps, *size) if index < 2 else None
        yield Case(name, functools.partial(forecast, *size), peer, "STEPS")
    yield Case("paper-size autoencoder step", paper_autoencoder_step, gpu_only=True)
    yield Case("paper-size FAHT-Net step", paper_denoiser_step, gpu_only=True)
    for solver, calls in (("euler", 50), ("dpm", 10)):
        prepare = functools.partial(paper_forecast, solver, calls)
        yield Case(f"paper-size forecast, {calls} {solver} calls", prepare, gpu_only=True)
    yield Case("the device's matmul rate: 1.1 TFLOP in bfloat16", matmul, gpu_only=True)
    yield Case("the device's copy rate: 2 GB read and 2 GB written", copy, gpu_only=True)
