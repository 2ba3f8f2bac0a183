import datetime
import gzip
import importlib.metadata

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from precip_common import InputError, open_sample
from precip_common.fields import Grid, from_pysteps, to_field, to_pysteps
from precip_common.fields.pysteps import from_rate, guess_metadata, to_rate
from precip_common.io import open_rain
from precip_common.io.importer import import_precip_jax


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
@pytest.mark.pysteps1
def test_pysteps_own_transforms_are_undone(rain, method):
    utils = pytest.importorskip("pysteps.utils")
    precip, metadata = utils.get_method("dbz" if method == "reflectivity" else method)(
        *to_pysteps(rain)
    )
    assert_allclose(to_field(from_pysteps(precip, metadata)).values, rain, rtol=1e-4)


@pytest.mark.parametrize("decibels", [False, True])
@pytest.mark.pysteps1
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
@pytest.mark.pysteps1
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


@pytest.mark.parametrize("steps", ["dB", "sqrt", "boxcox", "dbz", "depth", "depth dB", "mm/h"])
@pytest.mark.pysteps1
def test_rates_go_to_and_from_pysteps_own_units(rain, steps):
    utils = pytest.importorskip("pysteps.utils")
    precip, metadata = to_pysteps(rain.assign_attrs(zr_a=316.0, zr_b=1.5))
    metadata["threshold"] = 0.1
    for step in steps.split():
        precip, metadata = utils.get_method({"depth": "mm"}.get(step, step))(precip, metadata)
    assert_allclose(to_rate(precip, metadata), rain, rtol=1e-4)
    assert_allclose(from_rate(rain.values, metadata), precip, rtol=1e-4, atol=1e-4)
    assert (from_rate(np.array([0, 0.09]), metadata) == metadata["zerovalue"]).all()


@pytest.mark.parametrize("factor", [0.1, 1, 5])
@pytest.mark.parametrize("threshold", [0.01, 0.1, 0.5])
@pytest.mark.pysteps1
def test_bare_arrays_tell_their_unit_in_light_and_in_heavy_rain(factor, threshold):
    utils = pytest.importorskip("pysteps.utils")
    rate, metadata = to_pysteps(open_sample()[8:11] * factor)
    rate[rate < threshold], metadata["threshold"] = 0, threshold
    for name in ("mm/h", "dB", "dbz"):
        precip, truth = utils.get_method(name)(rate, metadata)
        for known in (None, truth["threshold"]):
            guess = guess_metadata(precip, known)
            assert (guess["unit"], guess["transform"]) == (truth["unit"], truth["transform"])
            assert guess["zerovalue"] == pytest.approx(truth["zerovalue"])


def test_frames_with_no_dry_or_no_wet_pixel():
    assert guess_metadata(np.linspace(1, 9, 9), -10)["zerovalue"] == -15
    assert_allclose(to_rate(np.array([3.0, 5.0]), guess_metadata(np.array([3.0, 5.0]))), [3, 5])
    for dry in (0.0, -15.0, -32.0):
        frames = np.array([dry, dry, np.nan])
        assert_array_equal(to_rate(frames, guess_metadata(frames)), [0, 0, np.nan])


def test_a_forecast_keeps_the_z_r_relation_of_its_files(rain):
    forecast = rain.to_dataset().assign_attrs(zr_a=316.0, zr_b=1.5)
    for source in (forecast, rain.assign_attrs(forecast.attrs)):
        precip, metadata = to_pysteps(source)
        assert (metadata["zr_a"], metadata["zr_b"]) == (316, 1.5)
        assert from_pysteps(precip, metadata).attrs["zr_a"] == 316
    with pytest.raises(InputError, match="no precip_rate"):
        to_pysteps(forecast.rename(precip_rate="rain"))


@pytest.mark.pysteps1
def test_pysteps_reads_a_series_with_our_importer(rain, save, monkeypatch):
    pysteps = pytest.importorskip("pysteps")
    interface, group = pysteps.io.interface, "pysteps.plugins.importer"
    entry = importlib.metadata.EntryPoint(
        "precip_jax", "precip_common.io.importer:import_precip_jax", group
    )
    monkeypatch.setattr(interface, "entry_points", importlib.metadata.EntryPoints([entry]).select)
    interface.discover_importers()

    rain[0] *= 0  # a dry frame must not lower the series' threshold to 0
    files = [str(save(rain[[n]], f"{n}.nc")) for n in range(3)] + [None]
    times = to_pysteps(rain)[1]["timestamps"]
    precip, _, metadata = pysteps.io.read_timeseries(
        (files, times),
        pysteps.io.get_method("precip_jax", "importer"),
        zr=(316, 1.5),
        dtype="float32",
        gzipped=True,
    )
    assert precip.dtype == np.float32 and np.isnan(precip[3]).all()
    assert (metadata["zr_a"], metadata["unit"]) == (316, "mm/h")
    xr.testing.assert_equal(from_pysteps(precip, metadata)[:3], rain[:3])
    assert not np.isinf(pysteps.utils.dB_transform(precip, metadata)[0]).any()


def test_the_importer_refuses_a_file_of_several_frames(rain, save):
    with pytest.raises(InputError, match="holds 4 frames"):
        import_precip_jax(save(rain))
