import json

import h5py
import numpy as np
import pytest
import xarray as xr

import fadiff_jax
from precip_common import open_sample, write_netcdf
from precip_common.datasets.synthetic import storm
from precip_common.fields import rate_to_dbz

NOWCAST = "--config=configs/nowcast.py"
BRIEF = [f"--config.train.{stage}.steps=4" for stage in ("autoencoder", "denoiser")]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(cli):
    return lambda *args: cli("fadiff_jax", *args)


@pytest.mark.slow
def test_tiny_trains_reports_exports_and_predicts(run, tmp_path, capsys):
    tiny = f"{NOWCAST}:tiny"
    assert run(tiny, "--config.train.quantiles.steps=30", "--config.train.denoiser.steps=2") == 0
    workdir = tmp_path / "runs/nowcast-tiny"
    record = json.loads((workdir / "run.json").read_text())
    assert record["devices"] == 4
    assert set(record["parameters"]) == {"quantiles", "denoiser"}
    assert not set(record["data"]["train"]) & set(record["data"]["test"])
    report = (workdir / "report.html").read_text()
    assert "synthetic storms" in report
    scores = json.loads((workdir / "scores.json").read_text())["scores"]
    assert scores["FADiff"]["pooled"]["crps"] < scores["persistence"]["pooled"]["crps"]

    assert run(tiny, "--mode=export", "--output=tiny.npz") == 0
    rain = storm(9, 6, (32, 32))
    write_netcdf(rain, "rain.nc")
    options = "--input=rain.nc", "--at=2020-01-10T02:15+02:00", "--members=2", "--steps=2"
    assert run(tiny, "--mode=predict", "--workdir=tiny.npz", *options) == 0
    assert "Weights: tiny.npz" in capsys.readouterr().out
    expected = fadiff_jax.load(workdir).predict(rain[:4], 2, 2)["precip_rate"]
    np.testing.assert_array_equal(xr.load_dataset("forecast.nc")["precip_rate"], expected)

    assert run(tiny, "--config.model.denoiser.width=32") == 2
    assert "width is 16 there and 32 here" in capsys.readouterr().err


@pytest.mark.slow
def test_cikm_trains_on_its_own_layout_and_reports_the_protocol(run, tmp_path):
    with h5py.File("cikm.h5", "w") as file:
        for seed, split in enumerate(("train", "valid", "test")):
            dbz = rate_to_dbz(storm(seed, 15, (101, 101)).values).clip(-10, 80)
            file[f"{split}/sample_1"] = ((dbz + 10) * 255 / 95).astype("uint8")
            file[f"{split}_len"] = 1
    options = "--config.data.path=cikm.h5", "--config.sampler.calls=2", "--workdir=cikm"
    assert run("--config=configs/cikm.py:tiny", *options, *BRIEF) == 0
    scores = json.loads((tmp_path / "cikm/scores.json").read_text())
    assert "CIKM" in scores["facts"]["Test data"]
    assert scores["units"] == "dBZ" and "reconstruction" in "".join(scores["tables"])


def test_the_first_command_forecasts_and_scores_the_sample(run, tmp_path, capsys):
    assert run(NOWCAST, "--mode=predict", "--members=2") == 0
    printed = capsys.readouterr().out
    assert "Weights: shipped" in printed and "persistence" in printed
    assert {path.name for path in tmp_path.iterdir()} == {
        f"forecast.{end}" for end in ("nc", "summary.nc", "png", "gif", "html")
    }
    assert xr.load_dataset("forecast.nc")["precip_rate"].shape == (2, 12, *open_sample().shape[1:])


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ([NOWCAST], "--config.data.path"),
        (["--config=configs/cikm.py"], ":tiny"),
        (["--config=configs/sevir.py", "--config.data.sevir.url=http://127.0.0.1:1"], "data.path"),
        (["--config=configs/sevir.py", "--mode=predict"], "no trained run"),
        (["--config=configs/motion.py"], "motion3d_jax"),
        (["--config=configs/absent.py"], "nowcast.py"),
        ([f"{NOWCAST}:huge"], ":tiny"),
        ([NOWCAST, "--config.model.depht=3"], "depht"),
        ([NOWCAST, "--config.seed=many"], "many"),
        ([NOWCAST, "--config.sampler.solver=heun", "--mode=predict"], "euler"),
        ([NOWCAST, "--mode=predict", "--workdir=typo"], "typo"),
        ([NOWCAST, "--mode=predict", "--input=absent.nc"], "absent.nc"),
        ([NOWCAST, "--mode=predict", "--at=1999-01-01"], "nearest"),
        ([NOWCAST, "--mode=predict", "--at=noon"], "noon"),
        ([NOWCAST, "--mode=predict", "--steps=0"], "steps"),
        ([NOWCAST, "--mode=predict", "--config.model.leads=3"], "architecture"),
    ],
)
def test_bad_input_gives_one_message_and_no_file(run, tmp_path, capsys, args, words):
    assert run(*args) == 2
    assert words in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_forecast_never_replaces_its_input(run, tmp_path):
    write_netcdf(storm(0, 8, (8, 8)), "rain.nc")
    before = (tmp_path / "rain.nc").read_bytes()
    assert run(NOWCAST, "--mode=predict", "--input=rain.nc", "--output=rain.nc") == 2
    assert (tmp_path / "rain.nc").read_bytes() == before


@pytest.mark.parametrize(
    ("config", "stage"),
    [("nowcast", "autoencoder"), ("nowcast", "calibration"), ("sevir", "quantiles")],
)
def test_steps_for_a_stage_that_the_model_lacks_are_refused(cli, config, stage, tmp_path, capsys):
    flags = f"--config=configs/{config}.py:tiny", f"--config.train.{stage}.steps=5"
    assert cli("fadiff_jax", *flags, f"--workdir={tmp_path}") == 2
    assert "train.quantiles.steps" in capsys.readouterr().err
