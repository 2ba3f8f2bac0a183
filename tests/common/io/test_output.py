import types

import numpy as np
import pyproj
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from precip_common import InputError
from precip_common.fields import Forecast, Grid, Map, recent, to_field
from precip_common.io import open_rain, write_members, write_netcdf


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


def test_a_full_disk_is_refused_plainly(rain, tmp_path, monkeypatch):
    resource = pytest.importorskip("resource")
    dataset, limits = forecast(rain), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
    try:
        with pytest.raises(InputError, match="enough space"):
            write_netcdf(dataset, tmp_path / "out.nc")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    monkeypatch.setattr("shutil.disk_usage", lambda _: types.SimpleNamespace(free=100))
    with pytest.raises(InputError, match="next member"):
        write_members([dataset.isel(member=[k]) for k in range(3)], tmp_path / "out.nc")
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
