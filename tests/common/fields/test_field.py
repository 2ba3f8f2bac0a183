import subprocess
import sys

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from precip_common import InputError
from precip_common.fields import recent, to_field
from precip_common.fields.times import duration


def test_the_callers_array_is_neither_changed_nor_shared(rain):
    rain[0, 1, 1] = -999
    before = rain.copy()
    to_field(rain).values[:] = 7
    recent(rain, 4).values[:] = 7
    xr.testing.assert_identical(rain, before)


def test_shuffled_and_repeated_frames_are_sorted_and_dropped(rain):
    for field in to_field(rain[[2, 0, 3, 2, 1]]), recent(rain[[2, 0, 3, 2, 1]], 4):
        assert_array_equal(field.values, rain)
        assert_array_equal(field.times, rain["time"])


def test_conflicting_duplicates_are_refused(rain):
    with pytest.raises(InputError, match="duplicate time 2024-06-01T12:10"):
        to_field(xr.concat([rain, rain[2:3] + 1], "time"))


def test_a_scalar_time_and_singleton_dimensions(rain):
    field = to_field(rain[2].expand_dims(band=1, height=[1500]))
    assert (field.dims, field.step) == (("time", "y", "x"), None)
    assert_array_equal(field.values, rain[2:3])


def test_members_and_rho_hv_follow_the_values(rain):
    ensemble = xr.concat([rain, rain / 2], "realization").assign_coords(realization=[3, 7])
    ensemble.coords["rho_hv"] = (ensemble.dims, ensemble.values / 100)
    field = to_field(ensemble.transpose("x", "time", ...).isel(y=slice(None, None, -1)))
    assert_array_equal(field.members, [3, 7])
    assert_array_equal(field.values, ensemble)
    assert_array_equal(field.rho_hv, ensemble["rho_hv"])


@pytest.mark.parametrize("minutes", [6, 10])
def test_lead_times_follow_the_step(make_rain, minutes):
    rain = make_rain(6, minutes=minutes)
    field = recent(rain[:4], 3)
    assert_array_equal(field.values, rain[1:4])
    assert_array_equal(field.lead_times(2), rain["time"][4:])
    assert field.attrs == {}


def test_a_stated_step_yields_to_the_times(rain):
    rain.attrs["time_step_minutes"] = 5
    assert (to_field(rain[::2]).step, to_field(rain[:1]).step) == (600, 300)


@pytest.mark.parametrize("how", ["absent", "all NaN"])
def test_a_missing_earlier_frame_is_nan_and_flagged(rain, how, caplog):
    blank = rain.where(rain["time"] != rain["time"][2])
    field = recent(rain[[0, 1, 3]] if how == "absent" else blank, 8)
    assert_array_equal(field.values, blank)
    assert_array_equal(field.times, rain["time"])
    assert field.attrs == {"missing_times": "2024-06-01T12:10:00"}
    assert "2024-06-01T12:10" in caplog.text


def test_a_frozen_feed_is_flagged_but_a_dry_one_is_not(rain, caplog):
    assert recent(rain * 0, 4).attrs == {}
    assert "stale" not in recent(rain * 0, 4, quantity="dbz").attrs
    rain[3] = rain[2]
    assert "12:15" in recent(rain, 4).attrs["stale"]
    assert "stale" in caplog.text


def test_an_irregular_past_does_not_matter(make_rain):
    rain = make_rain(6)
    shifted = rain.assign_coords(time=rain["time"] - duration(np.array([1000, 430, 0, 0, 0, 0])))
    assert_array_equal(recent(shifted, 4).values, rain[2:])
    with pytest.raises(InputError, match="no regular time step"):
        recent(shifted, 6)


def test_what_cannot_start_a_forecast_is_refused(make_rain):
    rain = make_rain(12)
    with pytest.raises(InputError, match="latest frame, 2024-06-01T12:55"):
        recent(rain.where(rain["time"] < rain["time"][-1]), 4)
    with pytest.raises(InputError, match="at least 2 recent frames, but got 1"):
        recent(rain[:1], 4)
    with pytest.raises(InputError, match="but got 1"):
        recent(rain[[0, 1, 2, 11]], 4)
    with pytest.raises(InputError, match="ensemble of 2"):
        recent(rain.expand_dims(member=2), 4)
    assert recent(rain.expand_dims(member=1), 4).dims == ("time", "y", "x")


def test_importing_is_quiet_and_light():
    heavy = {"jax", "xradar", "rasterio", "pysteps", "matplotlib"}
    code = f"import sys, precip_common.fields; assert not {heavy} & set(sys.modules)"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True)
    assert result.stdout + result.stderr == b""
