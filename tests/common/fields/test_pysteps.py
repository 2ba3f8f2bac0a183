import datetime
import gzip

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from precip_common import InputError
from precip_common.fields import Grid, from_pysteps, to_field, to_pysteps
from precip_common.io import open_rain


@pytest.mark.parametrize("units", ["mm h-1", "dBZ"])
def test_there_and_back(rain, units):
    rain = rain.assign_attrs(units=units).expand_dims(member=[0, 1])
    precip, metadata = to_pysteps(rain.sortby("y"))
    assert_array_equal(precip, rain)
    assert (metadata["x1"], metadata["y2"], metadata["xpixelsize"]) == (4e6, 3_301_000, 2000)
    assert (metadata["yorigin"], metadata["accutime"]) == ("upper", 5)
    assert metadata["timestamps"][0] == datetime.datetime(2024, 6, 1, 12)
    back = from_pysteps(precip, metadata)
    xr.testing.assert_equal(back, rain)
    assert Grid.of(back).matches(Grid.of(rain))


def test_a_masked_accumulation_with_row_0_south(rain):
    precip, metadata = to_pysteps(rain)
    masked = np.ma.array(np.nan_to_num(precip[0, ::-1]) / 6, mask=np.isnan(precip[0, ::-1]))
    metadata |= {"unit": "mm", "accutime": 10, "yorigin": "lower"}
    field = to_field(from_pysteps(masked, metadata, times=metadata["timestamps"][:1]))
    assert_allclose(field.values, rain[:1], rtol=1e-6)
    with pytest.raises(InputError, match="does not fit"):
        from_pysteps(masked, metadata)


@pytest.mark.parametrize("method", ["dB", "sqrt", "boxcox", "reflectivity", "raindepth"])
def test_pysteps_own_transforms_are_undone(rain, method):
    utils = pytest.importorskip("pysteps.utils")
    precip, metadata = utils.get_method("dbz" if method == "reflectivity" else method)(
        *to_pysteps(rain)
    )
    assert_allclose(to_field(from_pysteps(precip, metadata)).values, rain, rtol=1e-4)


@pytest.mark.parametrize("decibels", [False, True])
def test_a_pysteps_forecast_file(rain, tmp_path, decibels):
    pysteps = pytest.importorskip("pysteps")
    precip, metadata = to_pysteps(xr.concat([rain, rain * 2], "member"))
    metadata["projection"] = "+proj=stere +lat_0=90 +lon_0=10 +lat_ts=60 +x_0=0 +y_0=0 +R=6370040"
    start = datetime.datetime(2024, 6, 1, 11, 55)
    exporter = pysteps.io.initialize_forecast_exporter_netcdf(
        str(tmp_path), "steps", start, 5, 4, (7, 9), metadata, n_ens_members=2
    )
    stored = pysteps.utils.dB_transform(precip, threshold=0.1)[0] if decibels else precip
    pysteps.io.export_forecast_dataset(stored, exporter)
    pysteps.io.close_forecast_files(exporter)
    opened = open_rain(tmp_path)
    assert opened.dims == ("member", "time", "y", "x")
    assert_allclose(opened, precip, rtol=1e-5)
    assert_array_equal(opened["time"], rain["time"])
    assert opened["forecast_reference_time"] == np.datetime64(start)
    assert Grid.of(opened).crs.ellipsoid.semi_major_metre == 6370040


@pytest.mark.parametrize(
    ("folder", "importer", "options"),
    [
        ("mch_gif", "mch_gif", {"product": "AQC", "unit": "mm", "accutime": 5}),
        ("fmi_pgm", "fmi_pgm", {}),
        ("knmi_h5_accum", "knmi_hdf5", {}),
        ("bom_nc_10min", "bom_rf3", {}),
    ],
)
def test_pysteps_importers_agree_with_ours(real_data, folder, importer, options, tmp_path):
    io = pytest.importorskip("pysteps.io")
    path = min((real_data / "native" / folder).iterdir())
    ours = open_rain(path)
    if path.suffix == ".gz":  # with Pillow 13, pysteps cannot read it packed
        path, packed = tmp_path / path.stem, path
        path.write_bytes(gzip.decompress(packed.read_bytes()))
    precip, _, metadata = io.get_method(importer, "importer")(str(path), **options)
    theirs = from_pysteps(precip, metadata, times=ours["time"].values)
    assert_allclose(theirs, ours, rtol=1e-5)
    places = []
    for grid in Grid.of(ours), Grid.of(theirs):
        y, x = grid.projected()
        places.append(io.importers.pyproj.Proj(grid.crs)(x[[0, -1]], y[[0, -1]], inverse=True))
    assert_allclose(*places, atol=0.005)
