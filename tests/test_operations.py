"""A day of 5-minute cycles with faults, in one process."""

import gc
from pathlib import Path

import jax
import numpy as np
import psutil
import pytest
import xarray as xr

import edgegeo_jax
import motion3d_jax
from precip_common import open_rain, open_sample, write_netcdf
from precip_common.cli.arguments import parse_command
from precip_common.cli.watch import Watcher

CYCLES = 288
FROZEN, ABSENT, TRUNCATED, BLANK = range(80, 84), (120, 121, 200), (140, 250), (170,)
FOREIGN, REISSUED, BEHIND = 60, 100, (220, 221)


def day(request):
    """MeteoSwiss' storm where there is real data, or else the sample: to and fro for a day."""
    try:
        data = request.getfixturevalue("real_data")
        rain = open_rain(data / "radar/train/mch_20150515.nc")[:, 280:344, 400:464].load()
    except pytest.skip.Exception:
        rain = open_sample()[:, 48:112, 112:176].load()
    last = len(rain) - 1
    times = rain.time.values[0] + np.arange(CYCLES) * np.timedelta64(5, "m")
    return rain[last - np.abs(np.arange(CYCLES) % (2 * last) - last)].assign_coords(time=times)


@pytest.mark.slow
def test_a_day_of_cycles_needs_no_recompilation_and_no_more_memory(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rain = day(request)
    rain[list(BLANK)], rain[FROZEN] = np.nan, rain.values[FROZEN[0]]
    Path("radar").mkdir()
    line = "watch radar --output site --keep 3 --members 2 --steps 3"
    watcher, compiled, missed, memory = Watcher(parse_command(line.split())), set(), set(), {}
    motion, downscale = motion3d_jax.load(), edgegeo_jax.load()

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            compiled.add(cycle)

    jax.monitoring.register_event_duration_secs_listener(listen)
    for cycle in sorted(set(range(CYCLES)) - set(ABSENT)):
        write_netcdf(rain[[cycle]], path := Path(f"radar/{cycle:03}.nc"))
        if cycle in TRUNCATED:
            path.write_bytes(path.read_bytes()[:2000])
        if cycle == FOREIGN:
            Path("radar/download").write_text("<html>503")
            write_netcdf(rain[[cycle], :20], "radar/other_grid.nc")
        if cycle == REISSUED:
            watcher.poll()
            write_netcdf(rain[[cycle]].copy(data=rain.values[[cycle]] * 0.9), path)
        if cycle not in BEHIND:
            watcher.poll()
        if not watcher.last or watcher.last.time != rain.time.values[cycle]:
            missed.add(cycle)
            continue
        with xr.open_dataset("site/latest.nc") as forecast:
            assert forecast["forecast_reference_time"] == rain.time[cycle].values
            assert "stale" in forecast.attrs or cycle not in FROZEN[1:]
            faults, history = ABSENT + TRUNCATED + BLANK, watcher.feed.history
            gaps = any(cycle - history < fault < cycle for fault in faults)
            assert ("missing_times" in forecast.attrs) == gaps
        if cycle % 24 == 1:
            motion.predict(watcher.feed.up_to(watcher.last), 4)
            downscale.predict(open_rain("site/latest.nc")[:1, :1])
        if cycle in (101, CYCLES - 1):
            gc.collect()
            memory[cycle] = psutil.Process().memory_info().rss
    jax.monitoring.unregister_event_duration_listener(listen)

    print("memory by cycle:", memory)
    assert missed == {0, *TRUNCATED, *BLANK, *BEHIND}
    assert len(list(Path("site").glob("nowcast-*.html"))) == 3
    assert compiled <= {1}
    assert memory[CYCLES - 1] - memory[101] < 30e6
