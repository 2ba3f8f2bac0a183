import os
import signal
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from precip_common import write_netcdf
from precip_common.cli import feed, publishing, watch
from precip_common.cli.arguments import parse_command

LINE = "watch in --output in/out --keep 2 --steps 2 --members 2"


@pytest.fixture
def watcher(precip, monkeypatch):
    for name in ("draw_sheet", "draw_animation"):  # they have their own tests
        monkeypatch.setattr(publishing.maps, name, lambda _, path: path.touch())
    Path("in").mkdir()
    return watch.Watcher(parse_command(LINE.split()))


@pytest.fixture
def arrive(watcher, radar):
    """Delivers frames, and gives the step that the latest forecast then starts from."""

    def deliver(*steps, width=80, scale=1, name=None):
        for step in steps:
            rain = radar([step], width)
            write_netcdf(rain.copy(data=rain.values * scale), f"in/{name or step}.nc")
        watcher.poll()
        return watcher.last and (watcher.last.time - radar([0]).time.values[0]) // np.timedelta64(
            5, "m"
        )

    return deliver


def latest():
    return xr.load_dataset("in/out/latest.nc")


def test_it_follows_a_feed_through_its_faults(arrive, watcher, radar, caplog):
    assert arrive(0) is None and "at least 2" in caplog.text
    assert arrive(1, 2, 3) == 3 and len(list(Path("in/out").glob("nowcast-*Z.nc"))) == 1
    assert not watcher.poll()  # its own output is no arrival

    write_netcdf(radar([4]), "whole.nc")
    Path("in/4.nc").write_bytes(Path("whole.nc").read_bytes()[:3000])
    Path("in/error").write_text("<html>404")
    assert arrive() == 3 and "4.nc" in caplog.text
    Path("in/4.nc").write_bytes(Path("whole.nc").read_bytes())
    assert arrive() == 4
    assert watcher.hindsight.table()[0]["CSI, forecast / persistence"] == "1.00 / 0.94"
    assert "1.00 / 0.94" in Path("in/out/latest.html").read_text()

    assert arrive(4, scale=2, name="corrected") == 4 and latest()["best_estimate"].max() == 20
    assert arrive(5, scale=np.nan) == 4
    assert arrive(10**6) == 4  # a clock that is wrong
    assert arrive(7) == 7 and "12:30" in latest().attrs["missing_times"]
    assert arrive(6) == 7
    assert arrive(8, width=70) == 7 and arrive(9, width=70) == 9 and latest().sizes["x"] == 70
    stems = {path.name.partition(".")[0] for path in Path("in/out").iterdir()}
    assert stems == {"latest", "nowcast-20240601T1235Z", "nowcast-20240601T1245Z"}


def test_a_full_disk_costs_one_cycle(arrive, caplog):
    resource = pytest.importorskip("resource")
    assert arrive(0, 1) == 1
    before, limits = latest(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, limits[1]))
    try:
        assert arrive(2) == 1
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "enough space" in caplog.text and latest().identical(before)
    assert not list(Path("in/out").glob(".*")) and arrive(3) == 3


def test_a_large_folder_is_not_examined_again(tmp_path, monkeypatch):
    monkeypatch.setattr(feed, "_SWEPT", 10)
    for index in range(600):
        (tmp_path / f"{index:04}.nc").touch()
    folder = feed.Folder(tmp_path, tmp_path / "out")
    assert tmp_path / "0599.nc" in (first := folder.changes()) and len(first) <= 64
    (new := tmp_path / "day/new.nc").parent.mkdir()
    new.touch()
    examined, stat = [], os.stat
    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", lambda name: examined.append(name) or stat(name))
        assert folder.changes() == [new] and len(examined) < 80
    (tmp_path / "0100.nc").write_text("rewritten in place")
    assert [path.name for _ in range(60) for path in folder.changes()] == ["0100.nc"]


def test_sigterm_ends_it_cleanly_in_the_middle_of_a_cycle(watcher, precip, radar, monkeypatch):
    write_netcdf(radar([0, 1]), "in/a.nc")
    add = publishing.Scene.add

    def interrupt(scene, member):
        add(scene, member)
        if Path("in/b.nc").exists():
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(publishing.Scene, "add", interrupt)
    monkeypatch.setattr(watch.time, "sleep", lambda _: write_netcdf(radar([2]), "in/b.nc"))
    lines = precip(LINE).splitlines()
    assert lines[-2].startswith("2024-06-01T12:05:00Z") and lines[-1] == "Stopped."
    stems = {path.name.partition(".")[0] for path in Path("in/out").iterdir()}
    assert stems == {"latest", "nowcast-20240601T1205Z"}


@pytest.mark.parametrize(
    "flags", ["absent --output out", ". --output .", ". --output out --keep 0"]
)
def test_a_wrong_start_is_refused(precip, flags):
    assert precip(f"watch {flags}", status=2).count("\n") == 1
