"""Damaged inputs, failed writes, and what a report says of awkward data."""

import json
import resource
import signal

import numpy as np
import pytest

from precip_common import InputError
from precip_common.verification import baselines

KILL_BEFORE_RENAMING = """
import os, signal
os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_bad_file_and_an_earlier_forecast_in_a_feed_are_reported(system, forecast, day, save):
    files = [save(day[[index]], f"feed/{index}.nc") for index in range(8)]
    files[0].write_bytes(files[0].read_bytes()[:4000])
    ahead = day[8:].assign_coords(forecast_reference_time=day["time"].values[7])
    save(ahead, "feed/earlier.nc")
    result = forecast(files[0].parent)
    system.assert_right(result, day)
    assert "0.nc" in result.attrs["skipped_files"] and "earlier.nc" in result.attrs["skipped_files"]
    with pytest.raises(InputError, match=r"feed/0\.nc"):
        forecast(files[0])
    if not system.refines:
        with pytest.raises(InputError, match="itself a forecast"):
            forecast(ahead)


@pytest.mark.slow
def test_a_kill_while_writing_leaves_the_old_file(system, rain, save, tmp_path):
    """A process of its own also shows that warnings reach stderr."""
    rain[-1] = rain.values[-2]
    (tmp_path / "forecast.nc").write_text("the last cycle's")
    flags = *system.flags, "--mode=predict", f"--input={save(rain)}"
    done = system.command(*flags, prelude=KILL_BEFORE_RENAMING)
    assert done.returncode == -signal.SIGKILL
    assert "stale" in done.stderr
    assert (tmp_path / "forecast.nc").read_text() == "the last cycle's"


def test_a_full_disk_leaves_the_old_file(system, cli, rain, save, clean, tmp_path, capsys):
    (tmp_path / "forecast.nc").write_text("the last cycle's")
    given, limits = save(rain), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        status = cli(system.package, *system.flags, "--mode=predict", f"--input={given}")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 2 and "enough space" in capsys.readouterr().err
    assert (tmp_path / "forecast.nc").read_text() == "the last cycle's"
    assert {path.name for path in tmp_path.iterdir()} == {"forecast.nc", given.name}


@pytest.fixture
def evaluate(system, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(baselines, "available", lambda: False)  # pysteps is slow to import

    def run(path):
        words = "--mode=evaluate", f"--input={path}", "--config.evaluation.cases=1"
        assert cli(system.package, *system.flags, *words) == 0
        record = json.loads((tmp_path / "report/scores.json").read_text())
        return record["scores"], (tmp_path / "report/report.html").read_text()

    return run


def test_a_report_leaves_out_what_was_not_seen_and_keeps_text_as_text(system, evaluate, day, save):
    day = day.copy().assign_attrs(comment="<script>alert(1)</script>")
    day[:, :8] = np.nan
    scores, page = evaluate(save(day, "<img src=x onerror=alert(1)>.nc"))
    assert {method["pixels"] for method in scores.values()} == {32 * 48 * (2 - system.refines)}
    if not system.refines:
        error = np.nanmean(np.abs(day.values[8:] - day.values[7]))
        assert scores["persistence"]["pooled"]["mae"] == pytest.approx(error)
    assert "&lt;img src=x onerror" in page and "<img src=x" not in page and "<script" not in page


def test_a_dry_days_scores_are_undefined_and_not_zero(evaluate, day, save):
    for method in evaluate(save(day.copy(data=0 * day.values)))[0].values():
        assert set(method["pooled"]["csi"]) == {None} and method["pooled"]["crps"] == 0
