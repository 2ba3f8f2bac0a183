"""The papers' own sizes, with random weights: a step of each stage, and the two samplers.

An accelerator takes each paper's batch and number of calls. A CPU would need minutes for those, so
it takes one example and ten calls. A step's note has its operations as XLA counts them, the share
of the device's matmul rate that it reaches, and the paper's whole training at that pace.
"""

import dataclasses
import importlib.util
from collections.abc import Callable, Iterator
from functools import partial
from unittest import mock

import grain
import jax
import jax.numpy as jnp
import numpy as np

import edgegeo_jax.settings
import edgegeo_jax.stages
import fadiff_jax.settings
import fadiff_jax.stages
import motion3d_jax.data
import motion3d_jax.settings
import motion3d_jax.stages
from benchmarks.downscaling import coarse_and_hills
from benchmarks.timing import Call, Case, warm
from edgegeo_jax.model import EdgeGeoDiff, Scales
from edgegeo_jax.predictor import Downscaler
from fadiff_jax.data import open_source
from fadiff_jax.model import FADiff
from fadiff_jax.scaling import Scaling
from precip_common.backend import compute_dtype
from precip_common.datasets.synthetic import storm
from precip_common.numerics import forms
from precip_common.numerics.filters import coarsen
from precip_common.training.batches import batches
from precip_common.training.devices import make_mesh
from precip_common.training.stage import Batch, Params, Stage
from precip_common.training.step import State, Steps
from precip_common.weights import ModelCard, Weights

NOWCAST = fadiff_jax.settings.Settings(
    data=fadiff_jax.settings.Data(dataset="sevir", synthetic=True)
)
DOWNSCALING = edgegeo_jax.settings.Settings()
MOTION = motion3d_jax.settings.Settings(data=motion3d_jax.settings.Data(synthetic=True))
FADIFF, SCALES = FADiff(NOWCAST.model, Scaling((0, 255))), Scales(peak=125.0)
LATENTS = np.random.default_rng(0).standard_normal((6, 32, 32, 4), "float32")
GIVEN = {"past": LATENTS, "observed": np.ones((1, 32, 32, 1), bool)}


def _random(init: Callable[[jax.Array], Params]) -> Params:
    """Random weights take as long as trained ones, and need no compiling."""
    rng, shapes = np.random.default_rng(0), jax.eval_shape(init, jax.random.key(0))
    return jax.tree.map(lambda a: rng.standard_normal(a.shape, "float32") / 100, shapes)


def _autoencoder() -> Stage:
    return fadiff_jax.stages.autoencoder_stage(
        NOWCAST, FADIFF, open_source(NOWCAST, NOWCAST.frames)
    )


def _denoiser() -> Stage:
    future = {"target": LATENTS, "target_std": LATENTS, "known": GIVEN["observed"]}
    examples = dict.fromkeys(("train", "validation"), grain.MapDataset.source([GIVEN | future]))
    return fadiff_jax.stages.denoiser_stage(NOWCAST, FADIFF, examples)


def _pairs() -> list[dict[str, np.ndarray]]:
    fine, hills = storm(0, 1, (128, 128)).values[0], coarse_and_hills(128)[1].values
    spacing = np.full(2, 750, "float32")
    return [
        {"coarse": coarsen(fine, 4), "fine": fine, "elevation": hills, "spacing": spacing}
    ] * 128


def _first() -> Stage:
    return edgegeo_jax.stages.first_stage(DOWNSCALING, SCALES, _pairs(), _pairs())


def _diffusion() -> Stage:
    first = _random(_first().init)
    return edgegeo_jax.stages.diffusion_stage(DOWNSCALING, SCALES, first, _pairs(), _pairs())


def _motion() -> Stage:
    return motion3d_jax.stages.motion_stage(
        MOTION, motion3d_jax.data.open_source(MOTION, MOTION.frames)
    )


def _steps_and_batch(make_stage: Callable[[], Stage], batch: int) -> tuple[Steps, Batch]:
    stage = make_stage()
    settings = dataclasses.replace(stage.settings, batch=batch)
    steps = Steps(dataclasses.replace(stage, settings=settings), make_mesh(1))
    return steps, next(batches(stage.train_data, 0, batch, settings, steps.mesh))


def _training_step(make_stage: Callable[[], Stage], batch: int) -> Call:
    """One update on one device, of a batch that is already there."""
    steps, data = _steps_and_batch(make_stage, batch)
    state = steps.state(_random(steps.stage.init))

    def step() -> State:
        nonlocal state
        state = steps.train(state, data)[0]
        return state

    return step


def _operations(make_stage: Callable[[], Stage], batch: int) -> float:
    """With plain attention, since XLA counts a loop's body once and cuDNN's work not at all."""
    steps, data = _steps_and_batch(make_stage, batch)
    with (
        mock.patch.object(forms, "MANY_TOKENS", np.inf),
        mock.patch.object(jax, "default_backend", lambda: "plain"),
    ):
        return steps.train.lower(steps.abstract_state, data).cost_analysis()["flops"]


def _step_note(make_stage: Callable[[], Stage], batch: int, steps: float, seconds: float) -> str:
    side, flops = 2048 if jax.default_backend() == "cpu" else 8192, _operations(make_stage, batch)
    matrix, vectors = jnp.ones((side, side), compute_dtype()), [jnp.ones(8 * side**2)]
    peak = 2 * side**3 / warm(partial(jax.jit(jnp.matmul), matrix, matrix))[0]
    negate = jax.jit(jnp.negative, donate_argnums=0)
    copy = 2 * vectors[0].nbytes / warm(lambda: vectors.append(negate(vectors.pop())) or vectors)[0]
    return (
        f"{flops / 1e12:.3g} TFLOP, {flops / seconds / peak:.0%} of the matmul rate "
        f"({peak / 1e12:.3g} TFLOP/s; copying {copy / 1e9:.0f} GB/s); "
        f"{steps * seconds / 3600:,.0f} h in all"
    )


def _forecast(solver: str, calls: int) -> Call:
    params = jax.device_put(_random(_autoencoder().init) | _random(FADIFF.init))
    given = jax.tree.map(lambda x: jnp.asarray(x[None]), GIVEN)
    sampler = fadiff_jax.settings.Sampler(solver, calls)
    return partial(jax.jit(partial(FADIFF.sample, sampler=sampler)), params, given, given["past"])


def _refinement(calls: int) -> Call:
    model = EdgeGeoDiff(DOWNSCALING.model)
    params = {"first": _random(model.init_first), "diffusion": _random(model.init_diffusion)}
    constants = {"peak": SCALES.peak, "scales": {}}
    coarse, hills = coarse_and_hills(128)
    refine = Downscaler(
        Weights(params, ModelCard(DOWNSCALING, constants=constants), "random")
    ).refine
    return partial(refine, coarse.values[0], hills.values, (750, 750), [0], calls=calls)


def _torch(name: str, count: int) -> Callable[[], Call] | None:
    if not importlib.util.find_spec("torch"):
        return None
    return lambda: getattr(importlib.import_module("benchmarks.torch_peer"), name)(count)


def cases(accelerator: bool) -> Iterator[Case]:
    for name, stage, settings in (
        ("FADiff's autoencoder", _autoencoder, NOWCAST.train.autoencoder),
        ("FAHT-Net", _denoiser, NOWCAST.train.denoiser),
        ("Pre-HFAN", _first, DOWNSCALING.train.first),
        ("EdgeGeoDiff's U-Net", _diffusion, DOWNSCALING.train.diffusion),
        ("the motion U-Net", _motion, MOTION.train.motion),
    ):
        batch = settings.batch if accelerator or stage is _first else 1
        note = partial(_step_note, stage, batch, settings.steps * settings.batch / batch)
        yield Case(
            f"a step of {name}, batch {batch}",
            partial(_training_step, stage, batch),
            _torch("training_step", batch) if stage is _denoiser else None,
            "PyTorch",
            lambda _, seconds, note=note: note(seconds),
        )
    theirs = 50 if accelerator else 10
    for solver, calls in (("euler", theirs), ("dpm", 10))[: 1 + accelerator]:
        name = f"a FADiff forecast in {calls} {solver} calls, decoded"
        peer = _torch("sampling", theirs)
        yield Case(name, partial(_forecast, solver, calls), peer, f"PyTorch, {theirs} calls")
    peer = partial(_refinement, 0) if accelerator else None
    yield Case("EdgeGeoDiff, 128x128 in 8 calls", partial(_refinement, 8), peer, "its 1500 steps")
