"""The paper's model with random weights: its pure function, its batches and its report."""

import functools
import re
from pathlib import Path
from unittest import mock

import chex
import jax
import numpy as np
import pytest

from fadiff_jax import published, stages
from fadiff_jax.data import open_source
from fadiff_jax.datasets import DESCRIPTIONS
from fadiff_jax.model import FADiff, member_key
from fadiff_jax.predictor import Nowcaster
from fadiff_jax.report import NowcastReport
from fadiff_jax.scaling import Scaling
from fadiff_jax.settings import Settings
from precip_common.cli import run
from precip_common.configs import sevir
from precip_common.datasets.cases import Case
from precip_common.datasets.synthetic import storm
from precip_common.fields import to_field
from precip_common.fields.description import Description
from precip_common.settings import from_config
from precip_common.weights import ModelCard, Weights


@pytest.fixture(scope="module")
def model():
    config, rng, key = sevir.get_config("tiny"), np.random.default_rng(0), jax.random.key(0)
    config.model.update(history=2, context=2, leads=2)
    config.model.denoiser.update(width=8, convolution=False)
    config.sampler.calls = 2
    settings = from_config(Settings, config)
    paper, source = FADiff(settings.model, Scaling()), open_source(settings, 4)
    inits = {"autoencoder": stages.autoencoder_stage(settings, paper, source).init}
    shapes = {n: jax.eval_shape(f, key) for n, f in (inits | {"denoiser": paper.init}).items()}
    params = jax.tree.map(lambda a: rng.normal(0.1, 0.3, a.shape).astype("float32"), shapes)
    data = Description({"train": []}, (1000, 1000), (300, 300))
    return Nowcaster(Weights(params, ModelCard(settings, data, {"latent_scale": 1.0}), "random"))


@pytest.fixture(scope="module")
def rain():
    rain = storm(0, 6, (16, 16), cover=0.6)
    rain[:, :3, :5] = np.nan
    return rain


def test_the_pure_function_equals_predict_and_has_a_gradient(model, rain):
    paper = model.latents
    forecast = functools.partial(paper.model.forecast, sampler=paper.sampler)

    def mean_rain(params):
        member = forecast(params, member_key(5, 1), rain.values[:2])
        return jax.numpy.nanmean(member), member

    gradient, member = jax.jit(jax.grad(mean_rain, has_aux=True))(paper.params)
    expected = model.predict(rain[:2], steps=2, members=2, seed=5)["precip_rate"]
    assert expected[1].std() > 0.01 and abs(expected[1] - expected[0]).max() > 0.01
    np.testing.assert_allclose(member, expected[1], rtol=1e-2, atol=1e-3)
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(gradient))
    assert np.abs(gradient["network"]["head"]["kernel"]).max() > 0


def test_batches_on_four_devices_give_each_cases_own_forecast(model, rain, monkeypatch):
    fields = [to_field(rain[:4]), to_field(rain[2:, :13]), to_field(rain[:4] * 0)]
    cases = [Case.after(field.part(slice(2)), field.part(slice(2, 4))) for field in fields]
    alone = [model.forecast(case.given, 2, 2, 5).stacked() for case in cases]
    monkeypatch.setattr("precip_common.backend.prediction_devices", jax.local_devices)
    monkeypatch.setattr(model, "forecast", None)
    batched = NowcastReport(model, members=2, seed=5).stream(cases, alone=True)
    for found, expected in zip(batched, alone, strict=True):
        np.testing.assert_allclose(found["FADiff"].members, expected, rtol=1e-2, atol=1e-3)


def test_rain_is_scored_up_to_the_rates_of_warnings_unless_told_otherwise(model):
    assert NowcastReport(model).new_scores().thresholds == (0.5, 2, 5, 10, 20)
    chosen = model.with_settings({"evaluation.thresholds": (1.0,)})
    assert NowcastReport(chosen).new_scores().thresholds == (1,)


def test_the_papers_figures_stand_beside_the_same_scores():
    thresholds = list(DESCRIPTIONS["sevir"].thresholds)
    ours = {"csi": [1, 2, 3, 4, 5, 6], "frame_csi": [7, 8, 9, 0, 0, 0], "ssim": 0.5}
    rows = published.beside("sevir", {"thresholds": thresholds, "mean_of_leads": ours})
    assert [list(row.values()) for row in rows] == [
        ["CSI at 16", 0.6459, 1, 7],
        ["CSI at 133", 0.3536, 3, 9],
        ["SSIM", 0.7280, 0.5],
    ]


@pytest.mark.slow
def test_the_manuals_denoiser_trains_on_another_runs_autoencoder(cli, tmp_path, monkeypatch):
    def block(name):
        page, names = (Path(__file__).parents[2] / "docs/fadiff.md").read_text(), {"__name__": name}
        exec(re.search(f"<!-- {name} -->\n```python\n(.*?)```", page, re.DOTALL)[1], names)
        return names

    monkeypatch.chdir(tmp_path)
    short = "data.windows=4 sampler.calls=2 train.denoiser.steps=2 train.adversarial_weight=0"
    words = ["--config=configs/sevir.py:tiny", *(f"--config.{word}" for word in short.split())]
    with mock.patch("precip_common.cli.train.write_evaluation"):
        assert cli("fadiff_jax", *words, "--config.train.autoencoder.steps=2") == 0
    pure = block("the pure function")
    assert pure["members"].shape == (4, 6, 32, 32) and np.isfinite(pure["slope"]).all()

    system = block("your own denoiser")["MySystem"]()
    words += ["--config.init_from=runs/sevir-tiny", "--config.init_stages=('autoencoder',)"]
    words += ["--config.train.autoencoder.steps=0", "--config.model.denoiser.width=16"]
    assert run(system, [*words, "--workdir=mine"]) == 0
    mine, paper = system.load("mine").latents, pure["paper"]
    chex.assert_trees_all_equal(mine.params["decoder"], paper.params["decoder"])
    assert mine.model.latent_scale == paper.model.latent_scale
    assert set(mine.params["network"]) == {"Conv_0", "Conv_1", "Dense_0"}
    assert (tmp_path / "mine/report.html").exists()


def test_scaled_rain_has_a_slope_where_it_is_dry_and_keeps_gaps():
    rain = np.array([0.0, 4.0], "float32")
    slope = jax.grad(lambda rain: Scaling().compress(rain).sum())(rain)
    np.testing.assert_allclose(slope, [0, 1 / 8], atol=1e-6)  # 1 / (sqrt(R) (2 + sqrt(R)))
    assert np.isnan(Scaling().compress(np.float32("nan")))
