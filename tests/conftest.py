import contextlib
import dataclasses
import importlib.metadata
import os
import re
import tempfile
import types
from pathlib import Path

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_NUM_CPU_DEVICES"] = "4"
# Tests run small arrays a few times, so compiling quickly matters more than running quickly.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")

import pytest


def pytest_configure(config):
    cache = tempfile.TemporaryDirectory(prefix="precip-cache-")
    config.add_cleanup(cache.cleanup)
    os.environ["PRECIP_CACHE"] = cache.name
    if not hasattr(config, "workerinput"):  # the workers inherit one compilation cache
        os.environ["JAX_COMPILATION_CACHE_DIR"] = f"{cache.name}/compiled"
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"


def pytest_runtest_setup(item):
    if item.get_closest_marker("pysteps1"):
        pytest.importorskip("pysteps")
        if not importlib.metadata.version("pysteps").startswith("1."):
            pytest.skip("needs pysteps 1")


@pytest.fixture(scope="session", autouse=True)
def one_prediction_device():
    """Each device compiles its own copy of a program, so only tests of that use all four."""
    import jax

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("precip_common.backend.prediction_devices", lambda: jax.local_devices()[:1])
        yield


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("PRECIP_TEST_DATA"):
        pytest.skip("PRECIP_TEST_DATA names no folder of real radar files")
    return Path(os.environ["PRECIP_TEST_DATA"])


@pytest.fixture(scope="session")
def cli():
    """Runs `python -m PACKAGE.main ARGS` in this process and gives its exit status."""
    from precip_common.cli import run

    def call(package, *args):
        return run(importlib.import_module(f"{package}.main").SYSTEM, [str(arg) for arg in args])

    return call


@pytest.fixture(scope="session")
def pretending():
    """Within it, programs are traced as for "tpu", "cuda" or "rocm". Lower them; none can run."""
    import jax
    from jax._src.cudnn import fused_attention_stablehlo as cudnn

    @contextlib.contextmanager
    def pretend(platform, capability="8.9"):
        gpu = types.SimpleNamespace(compute_capability=capability)
        versions = types.SimpleNamespace(cudnn_get_version=lambda: 91200)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(jax, "default_backend", lambda: "tpu" if platform == "tpu" else "gpu")
            patch.setattr(jax, "local_devices", lambda: [gpu])
            patch.setattr(cudnn, "cuda_versions", versions if platform == "cuda" else None)
            yield

    return pretend


@pytest.fixture(scope="session")
def check_stage(pretending):
    """Checks a stage on many devices, with a batch of 3 that four devices must pad.

    Four devices give one device's loss and gradient, their compiled step gathers nothing, and the
    step lowers for TPUs and for CUDA in bfloat16, without cuDNN on the TPU. Returns CUDA's
    program.
    """
    import jax
    import numpy as np

    from precip_common.training.batches import batches
    from precip_common.training.devices import make_mesh
    from precip_common.training.step import Steps

    def check(stage):
        stage = dataclasses.replace(stage, settings=dataclasses.replace(stage.settings, batch=3))
        rng, results = np.random.default_rng(0), []
        params = None
        for count in (1, 4):
            steps = Steps(stage, make_mesh(count))
            # Random weights, since a zero-initialised head would hide the rest of the network.
            params = params or jax.tree.map(
                lambda a: rng.normal(0, 0.1, a.shape).astype(a.dtype), steps.param_shapes
            )
            state = jax.tree.map(lambda a: np.zeros(a.shape, a.dtype), steps.abstract_state)
            state = jax.device_put(state | {"params": params}, steps.shardings)
            batch = next(batches(stage.train_data, 0, 3, stage.settings, steps.mesh))
            compiled = steps.train.lower(state, batch).compile()
            assert "all-gather" not in compiled.as_text()
            results.append(jax.tree.map(float, compiled(state, batch)[1]))
        assert results[0]["gradient_norm"] > 0
        assert results[1] == pytest.approx(results[0], rel=1e-3, abs=1e-6)
        programs = {}
        for platform in ("tpu", "cuda"):
            with pretending(platform):
                traced = Steps(stage, make_mesh(4)).train.trace(steps.abstract_state, batch)
                programs[platform] = traced.lower(lowering_platforms=(platform,))
        assert not re.search("cudnn|CustomSPMDPartitioning", programs["tpu"].as_text())
        return programs["cuda"].as_text()

    return check


@pytest.fixture
def no_report(monkeypatch):
    """Training ends without its test report, which has tests of its own."""
    monkeypatch.setattr("precip_common.cli.train.write_evaluation", lambda *_: None)
