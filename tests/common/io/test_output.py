import os
import subprocess
import sys

import numpy as np
import pyproj
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from precip_common import InputError
from precip_common.fields import Forecast, Grid, Map, recent, to_field
from precip_common.fields.projection import to_mapping
from precip_common.files import replacing
from precip_common.io import netcdf, open_rain, write_members, write_netcdf


def output_dataset(maps, field, model):
    return Forecast(field, field.grid, field.times, ()).dataset(maps, model)


def forecast(rain, members=3):
    """Member k is the input times k + 1."""
    field = recent(rain, 4)
    values = field.values * np.arange(1, members + 1, dtype="f4")[:, None, None, None]
    leading = {"member": np.arange(members), "time": field.lead_times(4)}
    variables = {"precip_rate": Map(values, leading)}
    return output_dataset(variables, field, model={"model": "<b>test</b>", "shipped": True})


def test_a_forecast_reads_back_with_its_notes(rain, tmp_path):
    dataset = forecast(rain[[0, 2, 3]])
    write_netcdf(dataset, tmp_path / "out.nc")
    with xr.open_dataset(tmp_path / "out.nc", engine="h5netcdf") as stored:
        xr.testing.assert_equal(stored, dataset)
        assert stored["forecast_reference_time"] == rain["time"][-1]
        assert stored["precip_rate"].attrs["units"] == "mm h-1"
        assert stored.attrs["model"] == "<b>test</b>"
    again = open_rain(tmp_path / "out.nc")
    xr.testing.assert_equal(again, dataset["precip_rate"])
    passed_on = output_dataset({}, to_field(again), model={})
    assert passed_on["forecast_reference_time"] == rain["time"][-1]
    assert passed_on.attrs["missing_times"] == "2024-06-01T12:05:00"


def test_a_volume_forecast_with_one_time_reads_back_as_its_rain(rain, tmp_path):
    field = to_field(rain[:1])
    time, z = {"time": field.times}, {"z": np.array([500.0, 1000])}
    layers = np.stack([field.values] * 2, axis=1)
    variables = {
        "reflectivity": Map(layers, time | z, {"units": "dBZ"}),
        "precip_rate_levels": Map(layers, time | z, {"units": "mm h-1"}),
        "precip_rate": Map(field.values, time),
        "u": Map(layers[0], z),
    }
    write_netcdf(output_dataset(variables, field, model={}), tmp_path / "out.nc")
    assert_array_equal(open_rain(tmp_path / "out.nc"), rain[:1], strict=True)
    assert open_rain(tmp_path / "out.nc", variable="reflectivity").shape == (1, 2, 7, 9)


def test_streamed_members_equal_the_whole(rain, tmp_path):
    dataset = forecast(rain.transpose("x", "time", "y"), members=4)
    write_members((dataset.isel(member=part) for part in ([0], [1, 2], [3])), tmp_path / "a.nc")
    write_netcdf(dataset, tmp_path / "b.nc")
    streamed, whole = (xr.load_dataset(tmp_path / f"{name}.nc", engine="h5netcdf") for name in "ab")
    xr.testing.assert_identical(streamed, whole)


def test_a_failed_write_leaves_the_old_file_alone(rain, tmp_path):
    path, dataset = tmp_path / "out.nc", forecast(rain)
    write_netcdf(dataset, path)
    old = path.read_bytes()

    def interrupted():
        yield dataset.isel(member=[0])
        assert path.read_bytes() == old  # as a kill would find it
        assert open_rain(tmp_path).sizes["member"] == 3  # the partial file is hidden
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_members(interrupted(), path)
    with pytest.raises(InputError, match="no members"):
        write_members([], path)
    with pytest.raises(InputError, match="Cannot write"):
        write_netcdf(dataset, path / "below_a_file.nc")
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == old


def test_a_full_disk_is_refused_plainly(make_rain, tmp_path):
    resource = pytest.importorskip("resource")
    dataset, limits = forecast(make_rain(shape=(60, 60))), resource.getrlimit(resource.RLIMIT_FSIZE)
    for room in 5000, 70_000:  # too little for the coordinates, and for the last member
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            with pytest.raises(InputError, match="enough space"):
                write_members([dataset.isel(member=[k]) for k in range(3)], tmp_path / "out.nc")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())


def in_km(rain):
    return rain.assign_coords({a: (a, rain[a].values / 1000, {"units": "km"}) for a in "yx"})


def in_degrees(rain):
    bare = rain.drop_vars(["crs", "y", "x"]).rename(y="lat", x="lon")
    return bare.assign_coords(lat=50 - 0.01 * np.arange(7), lon=8 + 0.02 * np.arange(9))


def without_wkt(rain):
    attrs = {key: value for key, value in rain["crs"].attrs.items() if key != "crs_wkt"}
    return rain.assign_coords(crs=((), 0, attrs))


@pytest.mark.parametrize(
    "layout",
    [
        lambda rain: rain,
        lambda rain: rain.sortby("y").transpose("x", "y", "time"),
        in_km,
        in_degrees,
        without_wkt,
    ],
)
def test_gdal_finds_each_value_at_its_place(rain, tmp_path, layout):
    rasterio = pytest.importorskip("rasterio")
    grid = Grid.of(layout(rain))
    write_netcdf(forecast(layout(rain)), tmp_path / "out.nc")
    with rasterio.open(f"netcdf:{tmp_path / 'out.nc'}:precip_rate") as raster:
        assert raster.count == 12
        assert_array_equal(raster.read(1), rain[0])
        to_ours = pyproj.Transformer.from_crs(raster.crs.to_wkt(), grid.crs, always_xy=True)
        y, x = grid.projected()
        assert_allclose(to_ours.transform(*raster.xy(2, 5)), (x[5], y[2]), rtol=1e-7)
    assert Grid.of(open_rain(tmp_path / "out.nc")).matches(grid)


@pytest.mark.parametrize("engine", ["h5netcdf", "netcdf4"])
def test_chunks_at_the_edges_and_other_types_are_stored_exactly(
    rain, tmp_path, monkeypatch, engine
):
    pytest.importorskip({"netcdf4": "netCDF4"}.get(engine, engine))
    monkeypatch.setattr(netcdf, "_CHUNK", 4)
    monkeypatch.setattr(netcdf, "_BATCH", 3 * 63)
    dataset = forecast(rain.sortby("y")).drop_vars("member")
    first = dataset["precip_rate"][0].drop_attrs(deep=False)
    dataset = dataset.assign(count=first.fillna(0).astype(">i2"), wet=first > 1, one=first[0] / 3)
    dataset["peak"] = dataset["precip_rate"].max(["y", "x"]).drop_attrs(deep=False)
    write_members([dataset.isel(member=[k]) for k in range(3)], tmp_path / "out.nc")
    xr.testing.assert_equal(xr.load_dataset(tmp_path / "out.nc", engine=engine), dataset)


def test_a_total_states_its_bounds(rain, tmp_path):
    field = to_field(rain[:1])
    time = {"time": rain["time"].values[1:]}
    totals = Map(np.cumsum(rain.values[1:], 0) / 12, time, {"units": "mm"})
    maps = {"precip_rate": Map(rain.values[1:], time), "accumulation": totals}
    write_netcdf(output_dataset(maps, field, {}), tmp_path / "out.nc")
    stored = xr.load_dataset(tmp_path / "out.nc", engine="h5netcdf")
    bounds = stored[stored["time"].attrs["bounds"]]
    assert_array_equal(bounds, [[field.times[0], end] for end in time["time"]])
    assert stored["accumulation"].attrs["cell_methods"].startswith("time: sum")
    assert stored["precip_rate"].attrs["cell_methods"] == "time: point"


@pytest.mark.parametrize(
    ("crs", "needed"),
    [
        ("+proj=stere +lat_0=-90 +lat_ts=-71", {"latitude_of_projection_origin": -90}),
        ("+proj=lcc +lat_1=45 +lat_0=45", {"latitude_of_projection_origin": 45}),
        ("EPSG:27700", {"false_easting": 400, "false_northing": -100}),
    ],
)
def test_grid_mappings_are_complete_and_in_the_axes_units(rain, tmp_path, crs, needed):
    rain = in_km(rain.assign_coords(crs=((), 0, {"crs_wkt": to_mapping(crs)["crs_wkt"]})))
    for _ in range(2):  # a second pass must not convert again
        write_netcdf(rain, tmp_path / "out.nc")
        rain = xr.load_dataarray(tmp_path / "out.nc", engine="h5netcdf")
        assert {key: rain["crs"].attrs[key] for key in needed} == pytest.approx(needed)


def test_partial_files_go_once_their_process_is_dead(tmp_path, monkeypatch):
    ended = subprocess.Popen([sys.executable, "-S", "-c", ""])
    ended.wait()
    with monkeypatch.context() as patch:
        patch.setattr(os, "getpid", lambda: ended.pid)
        killed = replacing(tmp_path / "old.nc")
        (left := killed.__enter__()).touch()
    (mine := tmp_path / ".notes.partial.txt").touch()
    with replacing(tmp_path / "a.nc") as slow:
        slow.touch()
        with replacing(tmp_path / "b.nc") as quick:
            quick.touch()
        assert slow.exists() and mine.exists() and not left.exists()
