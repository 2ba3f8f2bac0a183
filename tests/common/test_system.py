"""The manual's fourth system, through every mode."""

import json
import re
import runpy
from pathlib import Path

import numpy as np
import xarray as xr

from precip_common import cli, open_sample

PAGE = Path(__file__).parents[2] / "docs/architecture.md"
CONFIG = """
import runpy
from precip_common.settings import to_config

def get_config():
    return to_config(runpy.run_path("fading.py")["Settings"]())
"""


def test_a_fourth_system_takes_under_40_lines(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = re.search(r"<!-- a fourth system -->\n```python\n(.*?)```", PAGE.read_text(), re.S)[1]
    assert code.count("\n") < 40
    Path("fading.py").write_text(code)
    Path("recipe.py").write_text(CONFIG)
    system, config = runpy.run_path("fading.py")["Fading"](), "--config=recipe.py"
    changes = "data.synthetic=True data.size=32 train.fade.steps=60 train.fade.learning_rate=0.03"
    assert cli.run(system, [config, *(f"--config.{word}" for word in changes.split())]) == 0
    scores = json.loads(Path("runs/recipe/scores.json").read_text())["scores"]
    ours, still = (scores[name]["pooled"]["volume_bias"] for name in ("model", "persistence"))

    assert cli.run(system, [config, "--mode=export"]) == 0
    assert cli.run(system, [config, "--mode=predict", "--workdir=recipe.npz", "--steps=2"]) == 0
    kept = system.load("recipe.npz").weights.params["fade"]["kept"]
    assert 0.7 < kept < 1
    np.testing.assert_allclose(ours / still, kept, rtol=1e-4)
    written = xr.load_dataset("forecast.nc")["precip_rate"]
    np.testing.assert_allclose(written[1], kept**2 * open_sample()[-3], rtol=1e-3)
