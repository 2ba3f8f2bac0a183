"""Runs beside each other from the command line, with the system that trains fastest."""

import json

import pytest

from motion3d_jax.settings import Settings
from precip_common import write_netcdf
from precip_common.datasets.synthetic import storm
from precip_common.verification.differences import CAPTION
from precip_common.weights import load_weights

MOTION = "motion3d_jax", "--config=configs/motion.py"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_several_workdirs_give_one_report(cli, tmp_path, capsys):
    shipped = load_weights(Settings)
    shipped.export("full.npz")
    shipped.with_settings({"prediction.network": False}).export("bare.npz")
    write_netcdf(storm(0, shipped.card.settings.history + 6, (32, 32), cover=0.6), "rain.nc")
    words = "--mode=evaluate", "--input=rain.nc", "--steps=1", "--config.evaluation.cases=0"
    words += ("--config.evaluation.peers=False",)
    assert cli(*MOTION, *words, "--workdir", "full.npz", "bare.npz") == 0
    record = json.loads((tmp_path / "report/scores.json").read_text())
    assert list(record["scores"])[:2] == ["full.npz", "bare.npz"]
    full, bare = (record["scores"][name]["pooled"]["rmse"] for name in ("full.npz", "bare.npz"))
    row = next(row for row in record["tables"][CAPTION] if row["score"] == "RMSE")
    assert row["from"] < row["to"] and row["difference"] == pytest.approx(full - bare)
    assert CAPTION in capsys.readouterr().out
    assert cli(*MOTION, *words, "--workdir", "full.npz", "./full.npz") == 2
