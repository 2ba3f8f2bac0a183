"""The periods of accumulations, and running totals. Each file holds `rain` in another form."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from precip_common import InputError
from precip_common.fields import Forecast, Map, to_field
from precip_common.io import open_rain, write_netcdf

HOUR = np.timedelta64(1, "h")
ERA5 = {"units": "m", "GRIB_stepType": "accum"}


@pytest.fixture
def hourly(make_rain):
    """From 13 UTC to 02 UTC."""
    rain = make_rain(14, minutes=60)
    return rain.assign_coords(time=rain["time"] + HOUR)


def summed(rain):
    return rain.cumsum("time", skipna=False).assign_coords(time=rain["time"])


@pytest.mark.parametrize(
    ("name", "attrs"),
    [
        ("rain", {"cell_methods": "area: mean time: sum (interval: 3 hr)"}),
        ("Total_precipitation_surface_3_Hour_Accumulation", {}),
        ("MultiSensor_QPE_03H_Pass2", {}),
        ("tp", {"GRIB_stepType": "accum", "GRIB_stepRange": "6-9", "GRIB_stepUnits": 1}),
    ],
)
def test_a_stated_period_comes_before_the_time_step(hourly, save, name, attrs):
    for rain in hourly[:1], hourly[::6]:
        path = save((3 * rain).rename(name).assign_attrs(attrs, units="mm"))
        assert_allclose(open_rain(path), rain, rtol=1e-6)
    asked = open_rain(path, time_step=60)
    assert_allclose(asked, 3 * rain, rtol=1e-6)
    assert "180 min as of 60 min" in asked.attrs["assumed"]


def test_an_assumed_period_is_told_and_recorded(hourly, save, caplog):
    totals = hourly.assign_attrs(units="mm")
    assert "assumed" not in open_rain(save(totals), time_step=60).attrs and not caplog.text
    assert "cover 60 min" in to_field(open_rain(save(totals))).attrs["assumed"]
    assert "cover 60 min" in caplog.text


@pytest.mark.parametrize(
    ("name", "words", "hours"),
    [
        ("precip_24h", "", 24),
        ("SF", "", 24),
        ("rain", "rain in the last 3 hours", 3),
        ("rain", "5 min sums", 1),  # as a sum over time leaves it
        ("rain", "rain of the 12 h forecast", 1),
    ],
)
def test_totals_that_overlap_go_by_their_description(hourly, save, name, words, hours):
    opened = open_rain(
        save((hours * hourly).rename(name).assign_attrs(units="mm", long_name=words))
    )
    assert_allclose(opened, hourly, rtol=1e-6)
    assert f"cover {60 * hours} min" in opened.attrs["assumed"]


def test_era5_covers_an_hour_however_it_is_sampled(hourly, save):
    opened = open_rain(save((hourly[::3] / 1000).rename("tp").assign_attrs(ERA5)))
    assert_allclose(opened, hourly[::3], rtol=1e-6)
    assert "ERA5" in opened.attrs["assumed"]


def test_era5_land_runs_from_midnight(hourly, save):
    days = xr.concat([summed(hourly[:12]), summed(hourly[12:])], "time")
    opened = open_rain(save((days / 1000).rename("tp").assign_attrs(ERA5)))
    assert_allclose(opened[1:], hourly[1:], atol=1e-3)
    assert opened[0].isnull().all()  # it holds 13 hours


def test_a_models_total_runs_on_through_midnight_and_files(hourly, save, tmp_path):
    totals = (summed(hourly[9:]) / 1000).rename("tp").assign_attrs(ERA5)
    for index, frame in enumerate(totals):
        save(frame, f"{index}.nc")
    opened = open_rain(tmp_path)
    assert_allclose(opened[1:], hourly[10:], atol=1e-3)
    assert_array_equal(opened[1:] == 0, hourly[10:] == 0)
    assert_allclose(opened[3, 2:4, 1], hourly[12, 2:4, 1], atol=1e-3)


def test_an_unlabelled_running_total_is_refused_until_it_is_stated(hourly, save, caplog):
    totals = summed(hourly).assign_attrs(units="mm")
    with pytest.raises(InputError, match=r"running total.*mm since start"):
        open_rain(save(totals))
    assert_allclose(open_rain(save(totals), units="mm per step"), totals)
    totals[9:] -= totals[8].values
    opened = open_rain(save(totals), units="mm since start").load()
    assert opened[[0, 9]].isnull().all() and "restarts" in caplog.text
    assert_allclose(opened.drop_isel(time=[0, 9]), hourly.drop_isel(time=[0, 9]), atol=1e-3)
    with pytest.raises(InputError, match="one frame"):
        open_rain(save(totals[0]), units="mm since start")


def test_our_own_total_reads_back_as_the_rain_that_was_summed(rain, tmp_path):
    field, time = to_field(rain[:1]), {"time": rain["time"].values[1:]}
    maps = {"accumulation": Map(summed(rain[1:]).values / 12, time, {"units": "mm"})}
    maps |= {
        name: Map(rain.values[1:] * k, time, {"units": "mm h-1"})
        for name, k in (("precip_rate", 2), ("best_estimate", 3))
    }
    write_netcdf(Forecast(field, field.grid, field.times, ()).dataset(maps, {}), tmp_path / "a.nc")
    assert_allclose(open_rain(tmp_path, variable="accumulation"), rain[1:], atol=1e-4)
    assert_array_equal(open_rain(tmp_path), 2 * rain[1:])


def test_wrf_adds_its_kinds_of_rain_and_its_buckets(hourly, save):
    rain, dims = hourly[:4].fillna(0).sortby("y"), ("Time", "south_north", "west_east")
    total = np.cumsum(rain.values, 0) + 95
    _, lat, lon = np.meshgrid(range(4), np.arange(7) / 30, np.arange(9) / 30, indexing="ij")
    stamps = np.char.replace(np.datetime_as_string(rain["time"], "s"), "T", "_").astype("S19")
    variables = {
        "RAINC": (dims, total / 4, {"units": "mm"}),
        "RAINNC": (dims, 0.75 * total % 100, {"units": "mm"}),
        "I_RAINNC": (dims, (0.75 * total // 100).astype("i4")),
        "XLAT": (dims, 10 + lat + lon / 20, {"units": "degree_north"}),
        "XLONG": (dims, 80 + lon - lat / 20, {"units": "degree_east"}),
        "Times": ("Time", stamps),
    }
    attrs = {"BUCKET_MM": 100.0, "SIMULATION_START_DATE": "2024-05-30_00:00:00"}
    path = save(xr.Dataset(variables, attrs=attrs), engine="scipy")
    field = to_field(open_rain(path))
    assert_array_equal(field.times, rain["time"])
    assert_allclose(field.values[1:], rain[1:, ::-1], atol=1e-3)
    assert_allclose(field.grid.spacing, 3670, rtol=0.01)
    assert_allclose(open_rain(path, variable="RAINC")[1:], rain[1:] / 4, atol=1e-3)


def test_a_stray_running_total_is_not_subtracted_from(hourly, save, tmp_path):
    for index in range(3):
        save(hourly[index].assign_attrs(units="mm"), f"{index}.nc")
    save(hourly[3].assign_attrs(units="mm since start"), "stray.nc")
    opened = open_rain(tmp_path)
    assert_array_equal(opened, hourly[:3])
    assert "stray.nc" in opened.attrs["skipped_files"]
