"""GeoTIFF and NumPy files, which often leave times, units or place unsaid."""

import sys
import zipfile

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from precip_common import InputError
from precip_common.fields import Grid, to_field
from precip_common.io import open_rain
from precip_common.io.readers.unstated import time_in

FLAGS = {"units": "mm/h", "time_step": 5, "pixel_size": 1000}


@pytest.mark.parametrize(
    ("name", "time"),
    [
        ("rain_202406011205.tif", "2024-06-01T12:05"),
        ("66_20240601_120530.npy", "2024-06-01T12:05:30"),
        ("v2017.002_2024-06-01T12-05Z.tif", "2024-06-01T12:05"),
        ("2024:06:01 12:05:00", "2024-06-01T12:05"),
        ("20240601.npz", "2024-06-01"),
        ("frame_20249999.npy", None),
    ],
)
def test_times_in_names(name, time):
    assert time_in(name) == (time and np.datetime64(time))


@pytest.fixture
def write_tiff(rain):
    rasterio = pytest.importorskip("rasterio")

    def write(path, frames, south_up=False, **properties):
        raw = np.nan_to_num(frames * 100, nan=65535).round().astype("u2")
        rows = (1000, 3_294_000) if south_up else (-1000, 3_301_000)
        place = {"crs": "EPSG:3035", "transform": rasterio.Affine(2000, 0, 4e6, 0, *rows)}
        with rasterio.open(
            path, "w", "GTiff", 9, 7, len(raw), dtype="uint16", nodata=65535, **place
        ) as tiff:
            tiff.write(raw[:, ::-1] if south_up else raw)
            tiff.scales = [0.01] * len(raw)
            for name, value in properties.items():
                setattr(tiff, name, value)
        return path

    return write


def test_a_geotiff_series(rain, write_tiff, tmp_path):
    for index in range(4):
        path = tmp_path / f"rain_2024060112{5 * index:02}.TIF"
        write_tiff(path, rain.values[index : index + 1], south_up=index == 2)
    opened = open_rain(tmp_path, units="mm/h")
    xr.testing.assert_allclose(opened, rain, atol=0.0051)
    assert Grid.of(opened).crs.to_epsg() == 3035


def test_a_geotiff_with_a_band_for_each_time(rain, write_tiff, tmp_path):
    times = [str(time) for time in rain["time"].values.astype("M8[m]")]
    path = write_tiff(tmp_path / "a.tif", rain.values, descriptions=times, units=["mm/h"] * 4)
    xr.testing.assert_allclose(open_rain(path)[1:, 2:], rain[1:, 2:], atol=0.0051)


def test_a_geotiff_that_gdal_made_from_netcdf_keeps_its_times(rain, write_tiff, tmp_path):
    path = write_tiff(tmp_path / "a.tif", rain.values, units=["mm/h"] * 4)
    with pytest.importorskip("rasterio").open(path, "r+") as tiff:
        tiff.update_tags(**{"time#units": "minutes since 2024-06-01 11:00"})
        for band in tiff.indexes:
            tiff.update_tags(band, NETCDF_DIM_time=55 + 5 * band)
    xr.testing.assert_allclose(open_rain(path), rain, atol=0.0051)


FMI = """<GDALMetadata><Item name="Observation time">202406011200</Item>
<Item name="Quantity" unit="dBZ">Corrected reflectivity</Item><Item name="Gain">0.5</Item>
<Item name="Offset">-20</Item><Item name="Nodata">255</Item><Item name="Undetect">0</Item>
</GDALMetadata>"""
PLAIN = {"GAIN": 0.5, "OFFSET": -20, "nodata": 255, "undetect": 0, "units": "dBZ"}


@pytest.mark.parametrize("tags", [{"GDAL_METADATA": FMI}, PLAIN | {"time": "2024-06-01T12:00"}])
def test_a_geotiffs_tags_calibrate_its_counts(rain, write_tiff, tmp_path, tags):
    counts = np.resize([0, 100, 255], (1, 7, 9))
    path = write_tiff(tmp_path / "a.tif", counts / 100, scales=[1])
    with pytest.importorskip("rasterio").open(path, "r+") as tiff:
        tiff.update_tags(**tags)
    opened = open_rain(path)
    assert_array_equal(opened, np.resize([-32, 30, np.nan], counts.shape))
    assert opened["time"] == rain["time"][0]


def test_a_geotiff_of_an_ensemble_forecast(rain, write_tiff, tmp_path):
    times = [f"2024-06-01T12:{minute}:00Z" for minute in ("05", "10")] * 2
    path = write_tiff(tmp_path / "a.tif", rain.values, descriptions=times, units=["mm/h"] * 4)
    with pytest.importorskip("rasterio").open(path, "r+") as tiff:
        tiff.update_tags(forecast_reference_time="2024-06-01T12:00:00Z")
        for band in tiff.indexes:
            tiff.update_tags(band, member=(band - 1) // 2)
    opened = open_rain(path)
    assert_allclose(opened[1, 0], rain[2], atol=0.0051)
    assert_allclose(opened, rain.values.reshape(2, 2, 7, 9), atol=0.0051)
    assert opened["forecast_reference_time"] == rain["time"][0]


def test_a_geotiff_of_heights_is_not_rain(rain, write_tiff, tmp_path):
    with pytest.raises(InputError, match="nothing says it is rain"):
        open_rain(write_tiff(tmp_path / "dem_20240601.tif", rain.values[:1], units=["metre"]))


@pytest.mark.parametrize(
    "names",
    [
        ("1717243200", "1717243500"),
        ("1717243200000", "1717243500000"),
        ("2406011200", "2406011205"),
    ],
)
def test_names_that_count_seconds_or_omit_the_century(rain, tmp_path, names):
    for name, frame in zip(names, rain.values, strict=False):
        np.save(tmp_path / f"VMI_{name}.npy", frame)
    assert_array_equal(open_rain(tmp_path, **FLAGS)["time"], rain["time"][:2])


def test_a_missing_extra_gives_its_install_command(tmp_path, monkeypatch):
    for module, extra, start in ("rasterio", "geotiff", b"II*\0"), ("xradar", "polar", b"AR2V"):
        monkeypatch.setitem(sys.modules, module, None)
        (tmp_path / "file").write_bytes(start)
        with pytest.raises(InputError, match=rf'pip install {module}.*pip install "\.\[{extra}\]"'):
            open_rain(tmp_path / "file")


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, lambda a: a[None, ..., None]])
def test_npy_with_flags(rain, tmp_path, form):
    np.save(tmp_path / "rain_202406011200.npy", form(rain.fillna(-999).values.astype(">f8")))
    field = to_field(open_rain(tmp_path, **FLAGS))
    assert_array_equal(field.values, rain)
    assert_array_equal(field.times, rain["time"])
    assert field.grid.spacing == (1000, 1000)


def test_undated_frames_follow_their_numbers(rain, tmp_path, caplog):
    for frame, number in zip(rain.values, (8, 9, 10, 12), strict=True):
        np.save(tmp_path / f"frame_{number}.npy", frame)
    opened = open_rain(tmp_path, **FLAGS)
    assert_array_equal(opened, rain)
    assert_array_equal(np.diff(opened["time"]).astype("m8[m]").astype(int), [5, 5, 10])
    assert caplog.text.count("nominal times") == 1


def test_undated_events_fall_on_days_of_their_own(rain, tmp_path):
    for name in "front", "storm":
        np.savez_compressed(tmp_path / name, rain.values)
    days = open_rain(tmp_path, **FLAGS)["time"].dt.day
    assert_array_equal(days, [1] * 4 + [2] * 4)


def test_npz_with_its_own_coordinates(rain, tmp_path):
    coords = {name: rain[name].values for name in ("time", "y", "x")}
    np.savez(tmp_path / "a", rain=rain / 12, mask=rain > 1, units="mm", notes={"a": 1}, **coords)
    assert_allclose(open_rain(tmp_path), rain, rtol=1e-6)
    assert Grid.of(open_rain(tmp_path)).matches(Grid.of(rain))


class Tripwire:
    def __reduce__(self):
        return pytest.fail, ("a data file was unpickled",)


@pytest.mark.parametrize("saver", [np.save, np.savez])
def test_nothing_is_unpickled(tmp_path, saver):
    saver(tmp_path / "a", np.full((2, 3, 3), Tripwire()))
    with pytest.raises(InputError, match="pickled"):
        open_rain(tmp_path, **FLAGS)


@pytest.mark.parametrize(
    ("shape", "message"), [((2, 10**6, 10**6), "the limit is"), ((2, 9, 9), "truncated")]
)
def test_a_header_that_declares_more_than_is_there(tmp_path, shape, message):
    with (tmp_path / "a.npy").open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.write(tmp_path / "a.npy", "rain.npy")
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=message):
            open_rain(path, **FLAGS).load()
