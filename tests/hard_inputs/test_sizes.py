"""Odd, long and large grids."""

import h5netcdf
import numpy as np
import pytest

from precip_common import InputError, open_rain, write_netcdf

PEAK = """
import atexit, resource, sys
atexit.register(lambda: print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss))
"""


@pytest.mark.parametrize("shape", [(129, 151), (33, 2000)])
def test_odd_and_long_grids_have_no_seams(system, forecast, make_day, shape):
    day = make_day(shape)
    day = day.copy(data=day.values + 1)  # rain everywhere, so that a seam could not hide
    result = forecast(day[7:8] if system.refines else day[:8])
    system.assert_right(result, day)
    field = result["precip_rate"].values.squeeze()
    ours, true = (
        np.nanmedian(np.abs(np.diff(np.log(frame[:, 16:].clip(0.1)))), axis=0)
        for frame in (field if system.refines else field[0], day.values[8])
    )
    assert ours.max() < 1.5 * true.max()  # no column jumps far more than the storm's own do


@pytest.mark.slow
def test_a_national_grid_needs_under_8_gb(system, day, monkeypatch):
    """One storm on a dry map. The benchmarks measure a map that is wet throughout."""
    monkeypatch.delenv("XLA_FLAGS")  # at this size, optimised programs repay their compiling
    rain = day[:8].pad(y=(0, 2160), x=(0, 1852))
    rain[:] = 0
    rain[:, 1000:1040, 900:948] = day.values[:8]
    axes = {"y": 2000.0 * np.arange(2200)[::-1], "x": 2000.0 * np.arange(1900)}
    write_netcdf(rain.assign_coords(axes)[-1 if system.refines else -2 :], "rain.nc")
    done = system.command(*system.flags, "--mode=predict", "--input=rain.nc", prelude=PEAK)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout.split()[-1]) * 1024 < 8e9
    found = system.nearest({"precip_rate": open_rain("forecast.nc")})
    assert np.nansum(found[990:1050, 890:958]) == pytest.approx(day.values[7].sum(), rel=0.3)
    assert not np.nansum(found[:800])


def test_a_small_file_that_declares_a_vast_grid_is_refused(forecast, tmp_path):
    with h5netcdf.File(tmp_path / "vast.nc", "w") as file:
        file.dimensions = {"time": 8, "y": 10**6, "x": 10**6}
        rain = file.create_variable("precip_rate", ("time", "y", "x"), "f4", chunks=(1, 64, 64))
        rain.attrs["units"] = "mm/h"
    with pytest.raises(InputError, match=r"vast\.nc.*limit is 100,000,000 cells"):
        forecast(tmp_path / "vast.nc")
