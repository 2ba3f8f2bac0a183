"""A day of 5-minute cycles with faults, in one process."""

import collections
import gc
import os
from pathlib import Path

import jax
import numpy as np
import psutil
import pytest
import xarray as xr

import edgegeo_jax
import fadiff_jax
import motion3d_jax
from precip_common import InputError, open_rain, open_sample, write_netcdf

CYCLES = 288
WINDOW = np.s_[:, :] if os.environ.get("PRECIP_TEST_WHOLE_GRID") else np.s_[72:88, 138:154]
DRY, FROZEN = range(40, 52), range(80, 84)
ABSENT, TRUNCATED, BLANK = (120, 121, 200), (140, 250), (170,)


def day():
    """A day of RADKLIM where there is real data; otherwise the RADKLIM sample, over and over."""
    if data := os.environ.get("PRECIP_TEST_DATA"):
        return open_rain(Path(data, "radar/train/radklim_20180516.nc"))[:, *WINDOW].load()
    sample = open_sample()[:, *WINDOW].load()
    times = sample.time.values[0] + np.arange(CYCLES) * np.timedelta64(5, "m")
    return sample[np.arange(CYCLES) % len(sample)].assign_coords(time=times)


@pytest.mark.slow
def test_a_day_of_cycles_needs_no_recompilation_and_no_more_memory(tmp_path):
    rain = day()
    rain[:8] = open_sample()[8:16, *WINDOW].values  # a wet start compiles everything
    rain[DRY], rain[list(BLANK)], rain[FROZEN] = 0, np.nan, rain.values[7]
    motion, nowcast, downscale = motion3d_jax.load(), fadiff_jax.load(), edgegeo_jax.load()
    frames, compiled, refused, memory = collections.deque(maxlen=8), set(), {}, {}

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            compiled.add(cycle)

    jax.monitoring.register_event_duration_secs_listener(listen)
    for cycle in sorted(set(range(CYCLES)) - set(ABSENT)):
        path = tmp_path / f"frame{cycle}.nc"
        write_netcdf(rain[[cycle]], path)
        if cycle in TRUNCATED:
            path.write_bytes(path.read_bytes()[:2000])
        try:
            frames.append(open_rain(path).load())
            past = xr.concat(frames, "time")
            forecasts = [motion.predict(past, 4), nowcast.predict(past, members=1)]
            write_netcdf(forecasts[1], tmp_path / "nowcast.nc")
            forecasts.append(downscale.predict(open_rain(tmp_path / "nowcast.nc")[:, :1]))
        except InputError as error:
            refused[cycle] = str(error)
            continue
        for forecast in forecasts:
            assert forecast["forecast_reference_time"] == rain.time[cycle].values
            assert np.nanmax(forecast["precip_rate"]) <= (0 if cycle in DRY else 2000)
            assert "stale" in forecast.attrs or cycle not in FROZEN[1:]
        gaps = any(cycle - 8 < fault < cycle for fault in ABSENT + TRUNCATED + BLANK)
        assert ("missing_times" in forecasts[1].attrs) == gaps
        if cycle in (100, CYCLES - 1):
            gc.collect()
            memory[cycle] = psutil.Process().memory_info().rss
    jax.monitoring.unregister_event_duration_listener(listen)

    assert set(refused) == {0, *TRUNCATED, *BLANK}
    assert all(f"frame{cycle}.nc" in refused[cycle] for cycle in TRUNCATED)
    assert compiled <= {1}
    assert memory[CYCLES - 1] - memory[100] < 30e6
