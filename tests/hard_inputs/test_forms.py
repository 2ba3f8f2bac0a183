"""The same rain in other units, codes, layouts and times gives the same forecast."""

import re

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from precip_common import InputError
from precip_common.fields import Grid


def in_dbz(rain, a, b):
    with np.errstate(divide="ignore"):  # as users compute it: dry becomes minus infinity
        return rain.copy(data=10 * np.log10(a * rain.values**b)).assign_attrs(units="dBZ")


@pytest.mark.parametrize(("units", "factor"), [("mm", 1 / 12), ("kg m**-2 s**-1", 1 / 3600)])
def test_units(forecast, rain, assert_clean, units, factor):
    result = forecast((rain * factor).assign_attrs(units=units))
    assert_clean(result)
    assert result["precip_rate"].attrs["units"] == "mm h-1"


def test_reflectivity_and_its_z_r_relation(forecast, rain, assert_clean):
    for (a, b), stated in ((200, 1.6), {}), ((316, 1.5), {"zr": (316, 1.5)}):
        result = forecast(in_dbz(rain, a, b), **stated)
        assert_clean(result)
        assert (result.attrs["zr_a"], result.attrs["zr_b"]) == (a, b)


def test_unknown_units_are_refused_until_they_are_stated(forecast, rain, assert_clean):
    bare = rain.drop_attrs(deep=False)
    for unclear, words in (bare, "no units.*--units"), (rain.assign_attrs(units="K"), "'K'"):
        with pytest.raises(InputError, match=words):
            forecast(unclear)
    assert_clean(forecast(bare, units="mm/hr"))


def test_fill_codes_are_missing_and_not_rain(system, forecast, rain):
    coded = rain.copy()
    coded[:, :4], coded[:, 4:8], rain[:, :8] = 1e37, -999, np.nan
    expected = system.model.predict(rain, **dict(system.options))
    np.testing.assert_array_equal(forecast(coded)["precip_rate"], expected["precip_rate"])


def test_odim_keeps_dry_and_missing_apart_and_scales_once(system, forecast, rain, tmp_path):
    rain[:, :4] = np.nan
    (tmp_path / "odim").mkdir()
    for index, frame in enumerate(rain):
        gain, offset = (0.1, 0.05)[index % 2], -1.0  # `undetect` would decode to -1 mm/h
        codes = np.where(frame == 0, 0, (frame - offset) / gain).round()
        with h5py.File(tmp_path / f"odim/{index}.h5", "w") as file:
            file["dataset1/data1/data"] = np.nan_to_num(codes, nan=65535).astype("uint16")
            what = {"object": "COMP", "date": "20200104", "time": f"00{5 * index:02}00"}
            where = {"projdef": "+proj=laea +lat_0=0 +lon_0=0", "xscale": 2000, "yscale": 2000}
            where |= {"LL_lon": 0, "LL_lat": 0, "UR_lon": 0.8624, "UR_lat": 0.7235}
            coding = {"quantity": "RATE", "gain": gain, "offset": offset}
            coding |= {"nodata": 65535, "undetect": 0}
            for name, attrs in ("what", what), ("where", where), ("dataset1/what", coding):
                file.create_group(name).attrs.update(attrs)
    expected = system.nearest(system.model.predict(rain, **dict(system.options)))
    np.testing.assert_allclose(system.nearest(forecast(tmp_path / "odim")), expected, atol=0.02)


def in_km_and_swapped(rain):
    km = {axis: (axis, rain[axis].values / 1000, {"units": "km"}) for axis in "yx"}
    return rain.assign_coords(km).isel(x=slice(None, None, -1)).transpose("x", "time", "y")


def in_degrees_from_the_south(rain):
    degrees = {"y": (rain["y"].values - 40_000) / 111_195, "x": rain["x"].values / 111_195}
    return rain.assign_coords(degrees).rename(y="lat", x="lon", time="Time").sortby("lat")


@pytest.mark.parametrize("layout", [in_km_and_swapped, in_degrees_from_the_south])
def test_a_layout_changes_nothing_and_is_kept(forecast, rain, assert_clean, layout):
    given = layout(rain)
    result = forecast(given)
    assert_clean(result)
    ours, theirs = Grid.of(result["precip_rate"]).layout, Grid.of(given).layout
    assert (ours.flipped, ours.attrs["y"]["units"]) == (theirs.flipped, theirs.attrs["y"]["units"])


def test_any_order_direction_and_unit_gives_the_same_forecast(system, day, assert_clean):
    @settings(max_examples=8, derandomize=True, deadline=None, database=None)
    @given(
        st.permutations(["time", "y", "x"]),
        st.sets(st.sampled_from(["time", "y", "x"])),
        st.sampled_from(
            [("mm/day", 24), ("in/hr", 1 / 25.4), ("mm/5min", 1 / 12), ("m", 1 / 12e3)]
        ),
    )
    def check(order, flipped, unit):
        rain = (day[:8] * unit[1]).assign_attrs(units=unit[0]).transpose(*order)
        rain = rain.isel(dict.fromkeys(flipped, slice(None, None, -1)))
        result = system.model.predict(rain, **dict(system.options))
        assert_clean(result)
        assert list(result["precip_rate"].dims[-3:]) == order

    check()


def test_oblong_pixels(system, forecast, day):
    day = day.assign_coords(y=("y", day["y"].values * 1.25, {"units": "m"}))
    result = forecast(day[:8])
    system.assert_right(result, day)
    assert Grid.of(result["precip_rate"]).spacing == (
        (625, 500) if system.refines else (2500, 2000)
    )
    if "v" in result:  # one row south per step
        assert float(result["v"].median()) == pytest.approx(-2500 / 300, rel=0.1)


def test_shuffled_repeated_jittered_and_zoned_files(forecast, rain, save, clean, assert_clean):
    files = []
    for number, index in enumerate([3, 7, 0, 5, 5, 1, 6, 2, 4]):
        seconds = 300 * index + (-4, 0, 7)[index % 3]
        time = ("time", [seconds], {"units": "seconds since 2020-01-04 02:00:00 +02:00"})
        files.append(save(rain[[index]].assign_coords(time=time), f"feed/{number}.nc"))
    result = forecast(files)
    assert_clean(result)
    np.testing.assert_array_equal(result["time"], clean["time"])

    save((rain[[5]] + 1).assign_attrs(rain.attrs), "feed/other.nc")
    notes = forecast(files[0].parent).attrs
    assert re.search(r"3\.nc and .*other\.nc .* 2020-01-04T00:25", notes["skipped_files"])
    assert notes["missing_times"] == "2020-01-04T00:25:00"


@pytest.mark.parametrize("minutes", [6, 10])
def test_other_time_steps(system, forecast, rain, day, minutes):
    times = pd.date_range("2020-06-01 23:00", periods=10, freq=f"{minutes}min", unit="ns")
    totals = (rain * minutes / 60).assign_attrs(units="mm").assign_coords(time=times[:8])
    result = forecast(totals)
    system.assert_right(result, day)
    np.testing.assert_array_equal(result["time"], times[:8] if system.refines else times[8:])
    assert result["forecast_reference_time"] == times[7]


def test_scales_far_from_the_training_data_are_refused(system, forecast, rain):
    fine = rain.assign_coords({a: (a, rain[a].values / 20, {"units": "m"}) for a in "yx"})
    with pytest.raises(InputError, match=r"pixel size is 100 m .* trained on \d+ to [\d.]+ m"):
        forecast(fine)
    slow = rain.assign_coords(time=xr.date_range("2020-01-01", periods=8, freq="6h"))
    if system.refines:  # it takes no account of time
        assert forecast(slow).sizes["time"] == 8
        return
    with pytest.raises(InputError, match=r"time step is 360 min .* trained on 2 to \d+ min"):
        forecast(slow)
