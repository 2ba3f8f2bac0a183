"""The manual's links lead somewhere, and its blocks marked `<!-- tested -->` run."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from precip_common import open_rain, open_sample, write_netcdf
from precip_common.cli import precip
from precip_common.fields import Grid

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"<!-- tested -->\n```(\w+)\n(.*?)```", re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.pysteps1] * (page.stem == "pysteps"))
        for page in PAGES
        if BLOCK.search(page.read_text())
    ],
)
def test_blocks_run(page, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for index, frame in enumerate(open_sample()[:12, 48:112, 112:176]):
        write_netcdf(frame.expand_dims("time"), f"radar/{index:02}.nc")
    hills = 1000 + 500 * np.sin(np.arange(256.0) / 9) * np.ones((256, 1))
    dem = Grid.of(open_rain("radar")).refined(4).label(hills, {}, {"units": "m"})
    write_netcdf(dem.rename("elevation"), "dem.nc")
    names = {}
    for language, code in BLOCK.findall(page.read_text()):
        if "from pysteps" in code:
            pytest.importorskip("pysteps")
        if language == "python":
            exec(code, names)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            match shlex.split(line, comments=True):
                case ["precip", *args]:
                    assert precip(args) == 0, line
                case words:
                    assert cli(words[2].removesuffix(".main"), *words[3:]) == 0, line
        if page.name == "operations.md":
            coarse, fine = open_rain("nowcast.nc"), open_rain("fine.nc")
            assert fine.shape == (2, 12, 256, 256)
            np.testing.assert_allclose(fine.coarsen(y=4, x=4).mean(), coarse, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_a_notebook_shows_its_pictures_without_being_run(path):
    cells = json.loads(path.read_text())["cells"]
    outputs = [output for cell in cells for output in cell.get("outputs", ())]
    assert any("image/png" in output.get("data", ()) for output in outputs)


def test_importing_and_help_are_silent_and_load_no_jax():
    code = """
import sys, precip_common, fadiff_jax.main, edgegeo_jax.main, motion3d_jax.main
assert "jax" not in sys.modules
fadiff_jax.main.cli.run(fadiff_jax.main.SYSTEM, ["--help"])
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.startswith("usage:") and not done.stderr
    assert "configs/sevir.py" in done.stdout and "--members" in done.stdout
