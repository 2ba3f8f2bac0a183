import h5py
import numpy as np
import pyproj
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from precip_common import InputError
from precip_common.fields import Grid, to_field
from precip_common.fields.projection import to_mapping
from precip_common.io import open_rain, write_netcdf

MINUTE = np.timedelta64(1, "m")


@pytest.mark.parametrize("engine", ["scipy", "h5netcdf"])
def test_packed_netcdf_3_and_4(rain, save, engine):
    packing = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 100.0, "_FillValue": -32768}
    path = save(rain, engine=engine, encoding={"precip_rate": packing})
    opened = open_rain(path)
    xr.testing.assert_allclose(opened, rain, atol=0.0051)
    assert Grid.of(opened).crs == Grid.of(rain).crs
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="truncated"):
        open_rain(path).load()


@pytest.mark.parametrize("version", [2, 3])
def test_zarr(rain, tmp_path, version):
    rain.to_zarr(tmp_path / "rain.zarr", zarr_format=version, consolidated=False)
    xr.testing.assert_equal(open_rain(tmp_path), rain)


def test_an_unnamed_array_with_odd_dimensions(rain, save):
    odd = rain.rename(None).expand_dims(height=[2.0], band=1).transpose("x", ...)
    xr.testing.assert_equal(open_rain(save(odd.rename(time="valid_time"))), rain)


def test_another_calendar(rain, save):
    pytest.importorskip("cftime")
    xr.testing.assert_equal(open_rain(save(rain.convert_calendar("noleap"))), rain)


def test_lead_times_with_valid_times_beside_them(rain, save):
    leads = rain.rename(time="step").assign_coords(
        step=np.arange(4) * 5 * MINUTE,
        time=rain["time"].values[0],
        valid_time=("step", rain["time"].values),
    )
    xr.testing.assert_equal(open_rain(save(leads)), rain)


def test_one_accumulation_with_time_bounds(rain, save):
    dataset = (rain[:1] / 4).assign_attrs(units="kg m-2").to_dataset()
    dataset["time_bnds"] = (
        ("time", "nv"),
        rain["time"].values[:1, None] - np.array([15, 0]) * MINUTE,
    )
    dataset["time"].attrs["bounds"] = "time_bnds"
    path = save(dataset, encoding={"time": {"units": "minutes since 2024-01-01"}})
    xr.testing.assert_equal(open_rain(path), rain[:1])


def test_the_bureau_of_meteorologys_layout(rain, save):
    end = rain["time"].values[0]
    dataset = (
        (rain[0] / 6)
        .drop_vars("time")
        .assign_attrs(units="kg m-2")
        .to_dataset(name="precipitation")
    )
    dataset["start_time"], dataset["valid_time"] = end - 10 * MINUTE, end
    xr.testing.assert_allclose(open_rain(save(dataset)), rain[:1])


def test_accumulations_take_the_step_of_the_whole_series(rain, save, tmp_path):
    for index in 0, 1, 3:
        path = save((rain[index] / 12).assign_attrs(units="mm"), f"{index}.nc")
    xr.testing.assert_allclose(open_rain(tmp_path), rain[[0, 1, 3]])
    xr.testing.assert_allclose(open_rain(path, time_step=5), rain[3:])
    with pytest.raises(InputError, match=r"3\.nc.*how long"):
        open_rain(path)


def test_the_rain_is_found_among_other_variables(rain, save):
    others = {"quality": rain.assign_attrs(units="1"), "dem": rain[0].assign_attrs(units="m")}
    xr.testing.assert_equal(open_rain(save(xr.Dataset({"RZC": rain, **others}))), rain)
    path = save(xr.Dataset({"RZC": rain, "CPC": rain * 2}))
    with pytest.raises(InputError, match="RZC, CPC"):
        open_rain(path)
    xr.testing.assert_equal(open_rain(path, variable="CPC"), rain * 2)


def test_options_state_what_the_file_does_not(rain, save, caplog):
    path = save(xr.DataArray(rain.values), "rain_2024-06-01T1200.nc")
    options = {"units": "dBZ", "time_step": 5, "pixel_size": 500}
    opened = open_rain(path, zr=(300, 1.4), **options)
    assert_array_equal(opened["time"], rain["time"])
    field = to_field(opened)
    assert (field.grid.spacing, field.attrs) == ((500, 500), {"zr_a": 300, "zr_b": 1.4})
    assert_allclose(field.values, (10 ** (rain / 10) / 300) ** (1 / 1.4), rtol=1e-5)
    for name in options:
        with pytest.raises(InputError, match=name.replace("_", ".")):
            open_rain(path, **options | {name: None})
    assert open_rain(save(rain), **options).attrs["units"] == "dBZ"
    assert "labelled mm h-1 as dBZ" in caplog.text


def test_fill_codes_and_scaled_undetect(rain, save):
    dbz = rain.round().where(rain != 0, -10).fillna(1e37).assign_attrs(units="dBZ", _Undetect=0)
    path = save(dbz, encoding={"precip_rate": {"scale_factor": 0.5, "add_offset": -10.0}})
    assert_array_equal(open_rain(path), rain.round().where(rain != 0, -32))


def test_an_undeclared_default_fill_is_missing(rain, save):
    packed = (rain * 100).round().fillna(65535).astype("u2").assign_attrs(scale_factor=0.01)
    assert_allclose(open_rain(save(packed)), rain, atol=0.0051)


def with_latitudes(rain):
    proj = pyproj.Proj(Grid.of(rain).crs)
    lon, lat = proj(*np.meshgrid(rain["x"], rain["y"]), inverse=True)
    return rain.assign_coords(lat=(("y", "x"), lat), lon=(("y", "x"), lon))


def test_2d_latitudes_beside_y_and_x(rain, save):
    xr.testing.assert_equal(open_rain(save(with_latitudes(rain))), rain)
    assert_array_equal(to_field(with_latitudes(rain)).values, rain)


def test_2d_latitudes_alone_give_spacing_and_direction(rain, save):
    alone = with_latitudes(rain).sortby("y").drop_vars(["y", "x", "crs"]).rename(y="j", x="i")
    field = to_field(open_rain(save(alone.transpose("time", "i", "j"))))
    assert_array_equal(field.values, rain)
    assert_allclose(field.grid.spacing, (1000, 2000), rtol=1e-3)


def test_a_projection_in_the_global_attributes(rain, save):
    dataset = rain.drop_vars("crs").to_dataset()
    assert Grid.of(open_rain(save(dataset.assign_attrs(crs="EPSG:3035")))).crs.to_epsg() == 3035
    assert Grid.of(open_rain(save(dataset.assign_attrs(proj4="unknown")))).crs is None


def test_a_volume_carries_rho_hv(rain, save):
    volume = xr.concat([rain, rain / 2], "z").assign_coords(z=[1000, 500]).transpose("time", ...)
    dataset = xr.Dataset({"DBZH": volume.assign_attrs(units="dBZ"), "RHOHV": volume / 100})
    field = to_field(open_rain(save(dataset))[1:], quantity="dbz")
    assert_array_equal(field.values, volume[1:, ::-1])
    assert_array_equal(field.rho_hv, volume[1:, ::-1] / 100)


def test_a_sum_by_cdo_covers_its_whole_step(rain, save):
    dataset = (rain / 12).assign_attrs(units="mm").to_dataset()
    ends = rain["time"].values[:, None]
    dataset["time_bnds"] = ("time", "nv"), ends - np.array([4, 0]) * MINUTE
    dataset["time"].attrs["bounds"] = "time_bnds"
    dataset.attrs["history"] = "Mon Jun 03 04:20:31 2024: cdo -s timselsum,5 minutes.nc sums.nc"
    path = save(dataset, encoding={"time": {"units": "minutes since 2024-01-01"}})
    xr.testing.assert_allclose(open_rain(path), rain)


@pytest.mark.filterwarnings("ignore:Times can't be serialized")
def test_times_that_float32_has_rounded_are_refused(rain, save):
    def stored_since(units):
        return save(rain, encoding={"time": {"units": units, "dtype": "float32"}})

    xr.testing.assert_equal(open_rain(stored_since("minutes since 2024-01-01")), rain)
    with pytest.raises(InputError, match="float32 has rounded them to 128 s"):
        open_rain(stored_since("seconds since 1970-01-01"))


def test_an_absent_compression_filter_is_named(rain, save):
    path = save(rain, engine="h5netcdf")
    with h5py.File(path, "a") as file:
        options = {"compression": 511, "allow_unknown_filter": True, "chunks": rain.shape}
        packed = file.create_dataset("packed", rain.shape, "f4", **options)
        packed.id.write_direct_chunk((0, 0, 0), b"zstd")
        packed.attrs["units"] = "mm/h"
        for axis, name in enumerate(rain.dims):
            packed.dims[axis].attach_scale(file[name])
    with pytest.raises(InputError, match=r"plug-in, such as zstd.*nccopy"):
        open_rain(path, variable="packed").load()


def test_2d_latitudes_follow_the_grid_into_the_output(rain, save, tmp_path):
    placed = with_latitudes(rain).sortby("y").drop_vars(["y", "x", "crs"])
    for given in open_rain(save(placed)), placed:
        grid = to_field(given).grid
        assert_allclose(grid.label(rain.values[0], {})["lat"], placed["lat"], atol=1e-5)
    fine = grid.cropped(slice(1, 5), slice(2, 6)).refined(2)
    exact = Grid.of(rain[:, 1:5, 2:6]).refined(2).label(np.ones((8, 8)), {})
    write_netcdf(fine.label(np.ones((8, 8)), {}), tmp_path / "out.nc")
    stored = xr.load_dataarray(tmp_path / "out.nc", engine="h5netcdf")
    for name in "lat", "lon":
        assert_allclose(stored[name], with_latitudes(exact).sortby("y")[name], atol=1e-4)
    moved = placed.assign_coords(lon=placed["lon"] + 1)
    assert not grid.matches(to_field(moved).grid)


def test_2d_latitudes_and_a_mapping_give_y_and_x(rain, save):
    opened = open_rain(save(with_latitudes(rain).drop_vars(["y", "x"])))
    assert Grid.of(opened).matches(Grid.of(rain))


def test_the_grid_mapping_of_the_axes_wins(rain, save):
    bare = {key: value for key, value in rain["crs"].attrs.items() if key != "crs_wkt"}
    dataset = rain.drop_vars("crs").to_dataset().assign_attrs(crs="EPSG:32632")
    dataset["a"], dataset["b"] = ((), 0, to_mapping("EPSG:25832")), ((), 0, bare)
    for stated in "b", "a: lat lon b: x y":
        dataset["precip_rate"].attrs["grid_mapping"] = stated
        assert Grid.of(open_rain(save(dataset))).middle() == pytest.approx(Grid.of(rain).middle())


def test_a_geographic_mapping_does_not_place_metres(rain, save):
    wrong = with_latitudes(rain).assign_coords(crs=((), 0, to_mapping("EPSG:4326")))
    grid = Grid.of(open_rain(save(wrong)))
    assert grid.crs is None and grid.middle() == pytest.approx(Grid.of(rain).middle())


@pytest.mark.parametrize("scale", [1e-3, 1])  # as CF has it, and in metres all the same
def test_a_false_origin_on_axes_in_km(rain, save, scale):
    mapping = {key: value for key, value in rain["crs"].attrs.items() if key != "crs_wkt"}
    mapping |= {key: mapping[key] * scale for key in ("false_easting", "false_northing")}
    km = {axis: (axis, rain[axis].values / 1000, {"units": "km"}) for axis in "yx"}
    opened = open_rain(save(rain.assign_coords(**km, crs=((), 0, mapping))))
    assert Grid.of(opened).middle() == pytest.approx(Grid.of(rain).middle())


def test_the_middle_of_a_rotated_grid_is_in_true_degrees(rain, save):
    pole = {"grid_north_pole_latitude": 40.0, "grid_north_pole_longitude": -170.0}
    mapping = (), 0, pole | {"grid_mapping_name": "rotated_latitude_longitude"}
    axes = {
        a: (a, (np.arange(n) - n // 2) / 50, {"units": "degrees"}) for a, n in (("y", 7), ("x", 9))
    }
    rotated = rain.assign_coords(**axes, crs=mapping)
    assert Grid.of(rotated).middle() == pytest.approx((50, 10))
    for latitude in 50, 30:  # as the pole has it, and against it
        lat, lon = xr.broadcast(latitude + rotated["y"], 10 + 1.5 * rotated["x"])
        opened = open_rain(
            save(rotated.assign_coords(lat=(lat.dims, lat.values), lon=(lon.dims, lon.values)))
        )
        assert Grid.of(opened).middle() == pytest.approx((latitude, 10))
        assert ("assumed" in opened.attrs) == (Grid.of(opened).crs is None) == (latitude == 30)


def test_a_stated_pixel_size_wins(rain, save, caplog):
    km = rain.assign_coords(y=4000.0 - 24 * np.arange(7), x=3000.0 + 24 * np.arange(9))
    grid = Grid.of(open_rain(save(km), pixel_size=24_000))
    assert (grid.spacing, grid.x[0], grid.crs) == ((24_000, 24_000), 3e6, Grid.of(rain).crs)
    opened = open_rain(save(rain), pixel_size=500)
    assert Grid.of(opened).spacing == (500, 500) and "as 500 m" in opened.attrs["assumed"]
    assert "taken as metres" in open_rain(save(km.drop_vars("crs"))).attrs["assumed"]


@pytest.mark.parametrize(
    ("dtype", "limits"),
    [
        ("u1", {"valid_range": np.array([1, 250], "u1")}),
        ("u1", {"valid_min": np.uint8(1), "valid_max": np.uint8(250)}),
        ("u1", {"valid_range": np.array([1.0, 250.0])}),
        ("i2", {"valid_range": np.array([0.1, 25], "f4")}),
        ("i1", {"valid_range": np.array([1, -6], "i1"), "_Unsigned": "true"}),
    ],
)
def test_values_outside_the_valid_range_are_missing(rain, save, dtype, limits):
    counts = np.resize([0, 1, 30, 250, 251], rain.shape)
    packed = rain.copy(data=counts.astype(dtype)).assign_attrs(limits, scale_factor=0.1)
    expected = np.resize([np.nan, 0.1, 3, 25, np.nan], rain.shape)
    path = save(packed)
    assert_allclose(open_rain(path), expected, rtol=1e-6)
    with xr.open_dataarray(path, engine="h5netcdf") as decoded:
        assert_allclose(to_field(decoded).values, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "attrs"),
    [
        ("realwaterdepth", {"units": "m"}),
        ("terrain", {"units": "mm"}),
        ("u10", {"units": "m s-1"}),
        ("precipitable_water", {"units": "kg m-2"}),
        ("pet", {"units": "mm/day"}),
        ("qs", {"units": "mm/h", "long_name": "surface runoff"}),
        ("sd", {"units": "mm/h", "long_name": "standard deviation of the rain rate"}),
        ("dm", {"units": "mm", "long_name": "mean diameter of rain drops"}),
        ("top", {"units": "m", "long_name": "reflectivity echo top"}),
        ("flux", {"units": "mm h-1", "standard_name": "water_evapotranspiration_flux"}),
    ],
)
def test_other_quantities_in_rains_units_are_refused(rain, save, name, attrs):
    path = save(rain.rename(name).assign_attrs(attrs))
    with pytest.raises(InputError, match=f"clearly the rain.*{name}"):
        open_rain(path)
    assert open_rain(path, variable=name).shape == rain.shape


@pytest.mark.parametrize("store", ["a.HDF5", "a.zarr"])
def test_groups_as_in_imerg(rain, tmp_path, store):
    time = "time", 300 * np.arange(4), {"units": "seconds since 2024-06-01 12:00:00 UTC"}
    grid = (
        rain.transpose("time", "x", "y").assign_coords(time=time).to_dataset(name="precipitation")
    )
    grid["time"].attrs["calendar"] = "julian"
    below = xr.Dataset({"IRprecipitation": (2 * grid["precipitation"]).variable})
    tree = xr.DataTree.from_dict({"Grid": grid, "Grid/Intermediate": below})
    if store == "a.zarr":
        tree.to_zarr(tmp_path / store, consolidated=False)
    else:
        tree.to_netcdf(tmp_path / store, engine="h5netcdf")
    xr.testing.assert_equal(open_rain(tmp_path), rain)
    xr.testing.assert_equal(open_rain(tmp_path, variable="IRprecipitation"), 2 * rain)


def test_a_time_axis_beside_the_map(rain, save):
    dataset = rain[0].drop_vars("time").to_dataset().assign_coords(time=rain["time"].values[:1])
    xr.testing.assert_equal(open_rain(save(dataset)), rain[:1])


def test_valid_times_come_before_a_dimension_of_reference_times(rain, save):
    starts = "time", rain["time"].values - 60 * MINUTE, {"standard_name": "forecast_reference_time"}
    opened = open_rain(
        save(rain.assign_coords(time=starts, valid_time=("time", rain["time"].values)))
    )
    assert_array_equal(opened["time"], rain["time"])
    assert opened["forecast_reference_time"] == starts[1][0]


def test_a_forecast_is_known_by_its_leads_or_an_attribute(rain, save):
    start, leads = rain["time"].values[0] - 5 * MINUTE, ("time", [5, 10, 15, 20], {"units": "min"})
    for forecast in (
        rain.assign_coords(forecast_period=leads),
        rain.assign_coords(reftime=start),
        rain.to_dataset().assign_attrs(forecast_reference_time="2024-06-01T11:55:00Z"),
    ):
        assert open_rain(save(forecast))["forecast_reference_time"] == start


def test_a_30th_of_february_is_refused_by_its_calendar(rain, save):
    pytest.importorskip("cftime")
    time = "time", 57.0 + np.arange(4), {"units": "days since 2000-01-01", "calendar": "360_day"}
    with pytest.raises(InputError, match="360_day calendar"):
        open_rain(save(rain.assign_coords(time=time)))
