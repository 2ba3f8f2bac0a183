"""The notebooks' install cell, on a machine that lacks the package. Nothing is installed."""

import json
from pathlib import Path

import pytest

NOTEBOOKS = Path(__file__).parents[3] / "notebooks"


@pytest.mark.parametrize("name", ["forecast", "sharded_training"])
def test_the_install_cell_takes_one_url_and_says_when_it_lacks_it(name, tmp_path, monkeypatch):
    cell = "".join(json.loads((NOTEBOOKS / f"{name}.ipynb").read_text())["cells"][1]["source"])
    cell = cell.replace("%pip install --quiet {source}", "installed.append(source)")
    cell, installed = cell.replace('"precip_common"', '"an_absent_package"'), []
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="Fill in URL"):
        exec(cell, {})
    exec(cell.replace('URL = ""', 'URL = "https://example.org/x"'), {"installed": installed})
    monkeypatch.chdir(NOTEBOOKS)
    exec(cell, {"installed": installed})
    assert installed == ["git+https://example.org/x", ".."]
