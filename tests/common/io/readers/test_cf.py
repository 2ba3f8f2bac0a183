import h5py
import numpy as np
import pyproj
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from precip_common import InputError
from precip_common.fields import Grid, to_field
from precip_common.io import open_rain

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
        options = {"compression": 32015, "allow_unknown_filter": True, "chunks": rain.shape}
        packed = file.create_dataset("packed", rain.shape, "f4", **options)
        packed.id.write_direct_chunk((0, 0, 0), b"zstd")
        packed.attrs["units"] = "mm/h"
        for axis, name in enumerate(rain.dims):
            packed.dims[axis].attach_scale(file[name])
    with pytest.raises(InputError, match=r"plug-in, such as zstd.*nccopy"):
        open_rain(path, variable="packed").load()
