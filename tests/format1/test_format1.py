"""Runs and exports of format 1, which commit 2639013 wrote, and the forecasts that it made.

`runs.tar.xz` holds a run and an export of each system: its `:tiny` recipe, narrower, after 20 steps
of each stage. FADiff has a run of the paper's recipe too, since only that one still trains.
`forecasts.npz` holds what `forecast` gave for them.
"""

import importlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from precip_common import open_sample

HERE = Path(__file__).parent
PINNED = dict(np.load(HERE / "forecasts.npz"))
RECIPES = {
    "motion3d_jax": ("motion", "motion", "model.width=2 model.depth=1 model.evolution=False"),
    "fadiff_jax": (
        "sevir",
        "denoiser",
        "model.denoiser.width=8 data.windows=8 train.autoencoder.steps=4 "
        "train.adversarial_weight=0",
    ),
    "edgegeo_jax": (
        "downscale",
        "diffusion",
        "model.first.widths=(4,) model.unet.width=4 train.first.steps=20 "
        "model.first.roughness=0 model.prediction=velocity model.unet.network=unet "
        "model.unet.local=True model.unet.edge_module=True model.unet.edge_window=4 "
        "train.diffusion_loss.crps=0 train.diffusion_loss.texture=0 "
        "train.diffusion_loss.spectrum=0 model.brief=0 model.quantiles=False",
    ),
}
pytestmark = pytest.mark.parametrize("package", RECIPES)


@pytest.fixture
def runs(tmp_path):
    shutil.unpack_archive(HERE / "runs.tar.xz", tmp_path, filter="data")
    return tmp_path


def forecast(package, weights):
    model, rain = (
        importlib.import_module(package).load(weights),
        open_sample()[4:12, 56:96, 120:168],
    )
    if package == "motion3d_jax":
        return model.predict(open_sample()[4:12, 20:149, 40:191], steps=1)["precip_rate"]
    if package == "fadiff_jax":
        return model.predict(rain, steps=3, members=2, seed=1, flow=PINNED["flow"])["precip_rate"]
    return model.predict(rain[-1:, 16:32, 24:40], members=2, seed=1)["precip_rate"]


def test_a_run_and_its_export_forecast_what_they_did(package, runs):
    """Motion's first guess is no weight, and has changed, so the nowcast is given the old flow."""
    expected = PINNED[package]
    run, export = (forecast(package, runs / name).values for name in (package, f"{package}.npz"))
    np.testing.assert_array_equal(run, export)
    both = np.isfinite(run + expected)
    if package != "motion3d_jax":  # a few pixels may round across a threshold
        assert np.isclose(run, expected, rtol=2e-3, atol=2e-3).mean() > 0.99
    assert both.mean() > 0.8 and np.corrcoef(run[both], expected[both])[0, 1] > 0.97


@pytest.mark.slow
def test_a_run_resumes(package, runs, cli, no_report):
    config, stage, settings = RECIPES[package]
    flags = [f"--config.{word}" for word in (*settings.split(), f"train.{stage}.steps=22")]
    workdir = runs / ("sevir" if config == "sevir" else package)
    assert cli(package, f"--config=configs/{config}.py:tiny", f"--workdir={workdir}", *flags) == 0
    assert json.loads((workdir / "run.json").read_text())["stages"][stage]["step"] == 22
    assert importlib.import_module(package).load(workdir).weights.params[stage]
