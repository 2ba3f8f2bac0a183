import functools
import json

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import edgegeo_jax
from edgegeo_jax import predictor
from edgegeo_jax.grids import coarsen
from precip_common import open_sample, write_netcdf
from precip_common.training import loop
from precip_common.verification import baselines


@pytest.fixture
def run(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return functools.partial(cli, "edgegeo_jax")


@pytest.fixture
def predict(run):
    return functools.partial(
        run, "--config=configs/downscale.py", "--mode=predict", "--output=out.nc"
    )


def test_the_sample_is_coarsened_refined_and_scored(predict, tmp_path, capsys):
    assert predict("--members=2", f"--at={open_sample()['time'].values[12]}") == 0
    rows = {line[:12].strip(): line.split() for line in capsys.readouterr().out.splitlines()}
    assert float(rows["forecast"][-1]) < float(rows["bicubic"][-1])  # the spectrum's error
    assert xr.load_dataset("out.nc")["precip_rate"].shape == (2, 1, 188, 228)
    assert (tmp_path / "out.png").exists()


def test_a_nowcast_file_streams_through(predict, shipped, rain, labelled, hills, monkeypatch):
    start = np.datetime64("2020-06-01T11:55", "ns")
    rain[:, :2] = np.nan
    nowcast = labelled([rain, 2 * rain, 0 * rain]).assign_coords(forecast_reference_time=start)
    nowcast = nowcast.isel(y=slice(None, None, -1))
    write_netcdf(nowcast, "nowcast.nc")
    write_netcdf(hills.rename("elevation"), "hills.nc")
    monkeypatch.setattr(predictor, "VALUES_AT_ONCE", 1)
    assert predict("--input=nowcast.nc", "--terrain=hills.nc", "--seed=3") == 0
    result = xr.load_dataset("out.nc")
    assert result["forecast_reference_time"] == start
    assert_allclose(coarsen(result["precip_rate"].values), nowcast, rtol=1e-5)
    assert_array_equal(result["precip_rate"], shipped.predict(nowcast, hills, seed=3).precip_rate)


def test_units_can_be_stated_and_the_first_stage_asked_for(predict, rain, capsys):
    write_netcdf(rain.drop_attrs(deep=False), "rain.nc")
    assert predict("--input=rain.nc") == 2
    assert "units" in capsys.readouterr().err
    assert predict("--input=rain.nc", "--units=mm", "--members=0") == 0
    assert_allclose(coarsen(xr.load_dataset("out.nc").precip_rate.values), 12 * rain, rtol=1e-5)


def test_the_factor_is_a_flag(predict, rain, capsys):
    write_netcdf(rain, "rain.nc")
    assert predict("--input=rain.nc", "--factor=20") == 2
    assert "from 2 to 16" in capsys.readouterr().err
    assert predict("--input=rain.nc", "--factor=3", "--members=1") == 0
    assert_allclose(coarsen(xr.load_dataset("out.nc").precip_rate.values[0], 3), rain, rtol=1e-3)


def test_evaluation_reports_baselines_calls_and_terrain(
    run, fine_rain, labelled, hills, tmp_path, monkeypatch
):
    monkeypatch.setattr(baselines, "available", lambda: False)  # pysteps is slow to import
    write_netcdf(labelled(fine_rain, 1000), "fine.nc")
    write_netcdf(hills.rename("elevation"), "hills.nc")
    words = "--input=fine.nc", "--terrain=hills.nc", "--config.evaluation.calls=(2,)", "--members=2"
    assert run("--config=configs/downscale.py", "--mode=evaluate", *words) == 0
    record = json.loads((tmp_path / "report/scores.json").read_text())
    scores = {name: result["pooled"] for name, result in record["scores"].items()}
    assert scores["model"]["crps"] < scores["first stage"]["crps"] < scores["bicubic"]["crps"]
    assert scores["model, 2 call(s)"]["crps"] != scores["model"]["crps"]
    cubic = [Image.fromarray(frame).resize((64, 64), Image.BICUBIC) for frame in coarsen(fine_rain)]
    expected = np.sqrt(np.mean((np.array(cubic).clip(0) - fine_rain) ** 2))
    assert scores["bicubic"]["rmse"] == pytest.approx(expected, rel=1e-4)
    assert [len(rows) for rows in record["tables"].values()] == [7]


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("--config.data.size=40", "multiple of 16"),
        ("--config.model.first.network=bicubic", "train.first.steps"),
        ("--config.model.prediction=shortcut", "train.diffusion_loss"),
        ("--config.model.unet.network=gated", "patch=4"),
        ("--config.model.terrain_factors=('height',)", "choose one of elevation"),
    ],
)
def test_settings_that_cannot_train_are_refused(run, capsys, word, message):
    assert run("--config=configs/edgegeo.py:tiny", word) == 2
    assert message in capsys.readouterr().err


def test_the_papers_config_trains_exports_and_samples_its_chain(
    cli, tmp_path, rain, hills, caplog, monkeypatch, no_report
):
    monkeypatch.chdir(tmp_path)
    run = functools.partial(cli, "edgegeo_jax", "--config=configs/edgegeo.py:tiny")
    short = [f"--config.train.{stage}.steps=3" for stage in ("first", "diffusion")]
    small = ["--config.model.unet.multipliers=(1,)", "--config.model.chain_steps=10"]
    small += ["--config.model.unet.local=True"]  # group norms are slow to compile
    monkeypatch.setattr(loop, "validate", lambda *_: {"loss": 0.0})
    assert run(*short, *small, "--config.model.terrain_factors=()") == 0
    record = json.loads((tmp_path / "runs/edgegeo-tiny/run.json").read_text())
    assert record["devices"] == 4
    assert record["parameters"]["first"] == 23_728
    assert run("--mode=export", "--output=tiny.npz") == 0

    small_rain = rain[:1, :8, :8].copy(data=np.tril(np.ones((1, 8, 8), "float32")))
    result = edgegeo_jax.load("tiny.npz").predict(small_rain, hills)
    assert "without terrain" in caplog.text
    assert_array_equal(coarsen(result["precip_rate"].values[0]) > 0, small_rain > 0)
    same = edgegeo_jax.load("runs/edgegeo-tiny").predict(small_rain)
    xr.testing.assert_equal(result, same)
