import json
from unittest import mock

import jax
import numpy as np
import pytest
import xarray as xr

import motion3d_jax
from motion3d_jax import data, stages, volumes
from motion3d_jax.model import forecast as pure_forecast
from motion3d_jax.settings import Settings
from precip_common.configs import motion, slovak
from precip_common.datasets.synthetic import storm
from precip_common.settings import flattened, from_config

PAPER = ["model.history=2", "model.depth=1", "model.width=2", "data.leads=2", "data.size=24"]
PAPER += [
    "train.scales=2",
    "train.motion.steps=2",
    "evaluation.size=0",
    "evaluation.scored=20",
    "quality.opening=0",
]


@pytest.fixture
def run(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda config, *args: cli("motion3d_jax", f"--config=configs/{config}", *args)


def test_a_short_volume_is_cleaned_once_scored_and_analysed(run, slide, tmp_path, monkeypatch):
    monkeypatch.setattr(volumes, "clean", clean := mock.Mock(wraps=volumes.clean))
    slide([(4, 1), (6, 1), (10, 5), (16, -6)], 10).to_netcdf("volume.nc", engine="h5netcdf")
    assert run("motion.py", "--mode=evaluate", "--input=volume.nc", "--output=report") == 0
    report = json.loads((tmp_path / "report" / "scores.json").read_text())
    errors = {name: scores["pooled"]["mae"] for name, scores in report["scores"].items()}
    assert list(errors) == [
        "first guess + U-Net",
        "first guess",
        "independent levels",
        "persistence",
    ]
    assert errors["first guess + U-Net"] < 0.3 * errors["persistence"]
    assert "8 frames in and 2 out" in report["facts"]["Protocol"]
    assert clean.call_count == 2  # for the scores, and again to draw the outlier
    shares, outliers = report["tables"].values()
    assert len(shares) == 4 and outliers[0]["time"].startswith("2020-06-01T00:35")


def test_the_paper_trains_reports_and_predicts_on_its_layout(run, slovak_folder, tmp_path):
    options = [f"--config.{option}" for option in [*PAPER, f"data.path={slovak_folder}"]]
    assert run("slovak.py:tiny", "--workdir=run", *options) == 0
    report = json.loads((tmp_path / "run" / "scores.json").read_text())
    # Of a block of 12 x 12 that moved by 1 pixel, in the scored centre: 7 rows, 1 new column.
    assert report["scores"]["persistence"]["per_lead"]["mae"][0] == pytest.approx(
        7 * 11.53 / 20**2, rel=1e-3
    )
    files = slovak_folder / "radar_files" / "2022*"
    flags = "--mode=predict", "--workdir=run", f"--input={files}", "--at=2022-05-01T00:15"
    assert run("slovak.py:tiny", *flags) == 0
    forecast = xr.load_dataset("forecast.nc", engine="h5netcdf")
    assert forecast["z"].values.tolist() == [4000, 8000]
    assert not forecast["u"][1].any() and forecast["u"][0].all()  # the upper level is dry
    assert all((tmp_path / f"forecast.{end}").exists() for end in ("png", "gif", "motion.png"))

    model = motion3d_jax.load("run")
    rain = storm(0, 2, (40, 48), wind=(3, 0), cover=0.6).values
    whole = model.flow(rain)
    np.testing.assert_allclose(
        model.with_settings({"prediction.tile": 40}).flow(rain), whole, atol=0.02
    )
    pure = jax.jit(lambda params, x: pure_forecast(params, x, model.settings, 1)[1])
    assert whole.any()
    np.testing.assert_allclose(pure(model.weights.params, rain), whole, atol=1e-4)


@pytest.mark.parametrize(("config", "words"), [("slovak.py", "zenodo"), ("motion.py", ":tiny")])
def test_a_full_config_without_data_says_how_to_get_some(run, capsys, config, words):
    assert run(config) == 2
    assert words in capsys.readouterr().err


def test_the_shipped_weights_are_small_and_follow_the_recipe(model):
    recipe = from_config(Settings, motion.get_config())
    assert (model.settings.model, model.settings.train) == (recipe.model, recipe.train)
    assert model.weights.record["parameters"]["motion"] * 4 < 3e6
    assert "20180510" not in json.dumps(model.weights.record["data"])  # the sample's day


def test_the_small_recipe_has_none_of_our_additions():
    paper, small = (flattened(from_config(Settings, slovak.get_config(v))) for v in ("", "small"))
    differing = {name.rpartition(".")[2] for name in paper if paper[name] != small[name]}
    sizes = {"size", "leads", "history", "width", "depth", "scales", "cases", "scored", "remat"}
    pace = {"steps", "learning_rate", "decay", "validate_every", "validation_examples"}
    assert differing <= sizes | pace | {"opening"}


@pytest.mark.parametrize("module", [motion, slovak])
@pytest.mark.slow
def test_the_stage_is_the_same_on_four_devices_and_lowers_for_accelerators(module, check_stage):
    config = module.get_config("tiny")
    config.data.update(size=32, leads=2)
    config.model.update(history=4, depth=1, width=2)
    config.train.scales = min(config.train.scales, 2)
    config.train.motion.remat = True
    settings = from_config(Settings, config)
    check_stage(stages.motion_stage(settings, data.open_source(settings, settings.frames)))
