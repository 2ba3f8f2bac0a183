"""Small files in each service's format, and real ones against what other readers give."""

import gzip
import hashlib
import io
import json
import struct

import numpy as np
import pyproj
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from precip_common import InputError
from precip_common.fields import Grid
from precip_common.io import open_rain

NOON = np.datetime64("2024-06-01T12:00")
RAW = np.array([[255, 0, 10], [20, 30, 40]], "u1")
LAEA = "+proj=laea +lat_0=55 +lon_0=10 +ellps=WGS84"


def odim_nodes(quantity, what="dataset1/data1/what"):
    (west, east), (south, north) = pyproj.Proj(LAEA)([0, 6000], [0, 2000], inverse=True)
    corners = {"LL_lon": west, "LL_lat": south, "UR_lon": east, "UR_lat": north}
    period = {
        "startdate": "20240601",
        "starttime": "114500",
        "enddate": "20240601",
        "endtime": "120000",
    }
    nodes = {
        "what": {"object": "COMP", "date": "20240601", "time": "120000"},
        "where": {"projdef": LAEA, "xscale": 2000.0, "yscale": 1000.0, **corners},
        "how": {"zr_a": 316.0, "zr_b": 1.5},
        "dataset1/what": period,
        "dataset1/data1/data": RAW,
    }
    coding = {"quantity": quantity, "gain": [0.5], "offset": 1.0, "nodata": 255, "undetect": 0}
    return nodes | {what: nodes.get(what, {}) | coding}


@pytest.mark.parametrize("what", ["dataset1/what", "dataset1/data1/what"])
@pytest.mark.parametrize(
    ("quantity", "units", "dry", "scale"),
    [("RATE", "mm h-1", 0, 1), ("ACRR", "mm h-1", 0, 4), ("DBZH", "dBZ", -32, 1)],
)
def test_odim(write_hdf5, tmp_path, what, quantity, units, dry, scale):
    opened = open_rain(write_hdf5(tmp_path / "a.h5", odim_nodes(quantity, what)))
    assert_array_equal(opened, scale * np.array([[[np.nan, dry, 6], [11, 16, 21]]]))
    assert (opened.attrs["units"], opened.attrs["zr_a"], opened["time"]) == (units, 316, NOON)
    assert_allclose([*opened["y"], *opened["x"]], [1500, 500, 1000, 3000, 5000], atol=0.01)


def test_odim_layers_have_their_own_gain(write_hdf5, tmp_path):
    nodes = odim_nodes("DBZH")
    nodes["what"]["object"], nodes["dataset1/what"]["prodpar"] = "CVOL", 2000
    nodes["dataset2/what"] = {"quantity": "DBZH", "gain": 0.25, "prodpar": 1000, "nodata": 255}
    opened = open_rain(write_hdf5(tmp_path / "a.h5", nodes | {"dataset2/data1/data": RAW}))
    assert_array_equal(opened["z"], [1000, 2000])
    assert_array_equal(opened[0, :, 1], [[5, 7.5, 10], [11, 16, 21]])


def span(start, end):
    return {"startdate": "20240601", "starttime": start, "enddate": "20240601", "endtime": end}


def test_each_odim_dataset_has_its_own_time(write_hdf5, tmp_path):
    nodes = odim_nodes("ACRR", "what")
    nodes |= {"dataset2/what": span("113500", "114500"), "dataset2/data1/data": RAW}
    opened = open_rain(write_hdf5(tmp_path / "a.h5", nodes))
    assert_array_equal(opened["time"], NOON - np.array([15, 0], "m8[m]"))
    assert_array_equal(opened[:, 1, 0], [66, 44])
    assert "forecast_reference_time" not in opened.coords


def test_a_run_of_the_dwd_keeps_its_analysis_and_its_reference_time(write_hdf5, tmp_path):
    for name, times, simulated in (
        ("0", ("115500", "120000"), "False"),
        ("5", ("120000", "120500"), "True"),
    ):
        nodes = odim_nodes("ACRR") | {
            "dataset1/what": span(*times),
            "how": {"simulated": simulated},
        }
        write_hdf5(tmp_path / name, nodes)
    opened = open_rain(tmp_path)
    assert_array_equal(opened["time"], NOON + np.array([0, 5], "m8[m]"))
    assert opened["forecast_reference_time"] == NOON


def test_odim_as_denmark_writes_it_and_with_no_projection(write_hdf5, degrees_of, tmp_path):
    nodes = odim_nodes("DBZH", "what")
    nodes["dataset1/data1"] = {"quantity": nodes["what"].pop("quantity")}
    nodes["where"] = {"lat": 56.0, "lon": 10.0, "xscale": 0.5, "yscale": 0.5}
    opened = open_rain(write_hdf5(tmp_path / "a.h5", nodes))
    assert_array_equal(opened, [[[np.nan, -32, 6], [11, 16, 21]]])
    assert Grid.of(opened).middle() == pytest.approx((56, 10))
    assert Grid.of(opened).spacing == (500, 500) and "centred" in opened.attrs["assumed"]


def test_odim_without_rain_is_refused(write_hdf5, tmp_path):
    with pytest.raises(InputError, match="holds QIND"):
        open_rain(write_hdf5(tmp_path / "a.h5", odim_nodes("QIND")))


@pytest.mark.parametrize(
    ("quantity", "formula", "missing", "values"),
    [
        ("ACCUMULATED_PRECIPITATION_[MM]", "GEO=0.01*PV+0.0", 40, [0, 1.2, 2.4, 3.6, np.nan]),
        ("REFLECTIVITY_[DBZ]", "GEO = 0.5 * PV + -32.0", 0, [-32, -27, -22, -17, -12]),
    ],
)
def test_knmi(write_hdf5, degrees_of, tmp_path, quantity, formula, missing, values):
    crs = "+proj=stere +lat_0=90 +lon_0=0 +lat_ts=60 +a=6378.14 +b=6356.75 +x_0=0 y_0=0"
    sizes = {"geo_pixel_size_x": [1.0], "geo_pixel_size_y": [-1.0]}
    nodes = {
        "geographic": {"geo_row_offset": [3650.0], "geo_column_offset": [0.0], **sizes},
        "geographic/map_projection": {"projection_proj4_params": crs},
        "image1": {"image_geo_parameter": quantity},
        "image1/image_data": RAW,
        "image1/calibration": {
            "calibration_formulas": formula,
            "calibration_missing_data": [missing],
            "calibration_out_of_image": [255],
        },
        "overview": {
            "product_datetime_start": "01-JUN-2024;11:55:00.000",
            "product_datetime_end": "01-JUN-2024;12:00:00.000",
        },
    }
    opened = open_rain(write_hdf5(tmp_path / "a.h5", nodes))
    assert_allclose(opened.values.ravel(), [np.nan, *values], rtol=1e-6)
    assert opened["time"] == NOON
    assert_allclose(degrees_of(opened, 0, 0), (0, 55.974), atol=0.01)  # KNMI's stated corner

    for n, kind in (2, quantity), (3, "QUALITY_[-]"):
        nodes |= {
            f"image{n}/{part}": nodes[f"image1/{part}"] for part in ("image_data", "calibration")
        }
        nodes[f"image{n}"] = {"image_geo_parameter": kind}
    for n in 1, 2:
        nodes[f"image{n}"]["image_datetime_valid"] = f"01-JUN-2024;12:0{5 * n - 5}:00.000"
    nodes["overview"]["product_datetime_end"] = "01-JUN-2024;14:00:00.000"
    run = open_rain(write_hdf5(tmp_path / "a.h5", nodes))
    assert_array_equal(run["time"], NOON + np.array([0, 5], "m8[m]"))
    assert_array_equal(run[1], opened[0])
    assert run["forecast_reference_time"] == NOON


def grib(product, reference, raw, bits=16, shape=None):
    def section(number, size, *fields):
        data = bytearray(struct.pack(">IB", size, number).ljust(size, b"\0"))
        for at, form, *values in fields:
            struct.pack_into(">" + form, data, at, *values)
        return bytes(data)

    picture = io.BytesIO()
    planes = np.stack([raw >> 16, raw >> 8, raw], -1).astype("u1")
    Image.fromarray(raw.astype("u2") if bits == 16 else planes).save(picture, "PNG")
    png = picture.getvalue()
    corners = (46, "II", 40_015_000, 260_005_000), (55, "II", 40_005_000, 260_025_000)
    body = (
        section(1, 21, (12, "HBBB", 2024, 6, 1, 12))
        + section(3, 72, (30, "II", *(shape or raw.shape[::-1])), *corners)
        + section(4, 34, (9, "BB", *product))
        + section(5, 21, (9, "HfHHB", 41, reference, 0, 1, bits))
        + section(6, 6, (5, "B", 255))
        + section(7, 5 + len(png), (5, f"{len(png)}s", png))
    )
    return b"GRIB\0\0\xd1\x02" + struct.pack(">Q", len(body) + 20) + body + b"7777"


@pytest.mark.parametrize(
    ("product", "bits", "stored", "values"),
    [
        ((6, 1), 16, [-3, 0, 1.5, -1, 20, 150], [np.nan, 0, 1.5, np.nan, 20, 150]),
        ((6, 45), 16, [-3, 0, 1.5, 2, 3, 4], [np.nan, 0, 6, 8, 12, 16]),
        ((10, 0), 24, [-999, -99, -5, 0, 20, 60], [np.nan, -32, -5, 0, 20, 60]),
    ],
)
def test_mrms(tmp_path, product, bits, stored, values):
    tenths = (np.reshape(stored, (2, 3)) * 10).astype(int)
    path = tmp_path / "a.grib2.gz"
    path.write_bytes(gzip.compress(grib(product, tenths.min(), tenths - tenths.min(), bits)))
    opened = open_rain(path)
    assert_allclose(opened.values.ravel(), values)
    assert_allclose([*opened["y"], *opened["x"]], [40.015, 40.005, -99.995, -99.985, -99.975])
    assert opened["time"] == NOON


def test_grib_that_is_cut_vast_or_not_mrms(tmp_path):
    raw = RAW.astype(int)
    for content, message in [
        (grib((6, 1), 0, raw)[:-9], "truncated"),
        (grib((6, 1), 0, raw, shape=(2**31, 2**31)), "the limit is"),
        (grib((6, 1), 0, raw).replace(b"\xd1\x02", b"\0\x02", 1), "only MRMS"),
        (grib((6, 0), 0, raw), "no units"),
    ]:
        (tmp_path / "a.grib2").write_bytes(content)
        with pytest.raises(InputError, match=message):
            open_rain(tmp_path)


def radolan(path, product, fields, first, dtype="<u2", shape=(900, 900)):
    raw = np.zeros(shape, dtype)
    raw[0, : len(first)] = first
    header = f"{product}011200100000624BY1620134{fields}GP{shape[0]:4}x{shape[1]:4}MS  5<boo>\x03"
    path.write_bytes(header.encode() + raw.tobytes())
    return path


@pytest.mark.parametrize(
    ("product", "fields", "dtype", "stored", "values"),
    [
        ("RW", "VS 3PR E-01INT  60", "<u2", [0x29C4, 0x1005, 0x89BA], [np.nan, 0.5, np.nan]),
        ("YW", "VS 3PR E-02INT   5U0", "<u2", [0, 50, 0x8005], [0, 6, 0.6]),
        ("W1", "VS 3PR E-01INT1008", "<u2", [0, 1680], [0, 1]),
        ("RX", "VS 3PR E+00INT   5", "u1", [250, 249, 0, 145], [np.nan, np.nan, -32, 40]),
    ],
)
def test_radolan(tmp_path, degrees_of, product, fields, dtype, stored, values):
    path = radolan(tmp_path / "raa01-bin", product, fields, stored, dtype)
    opened = open_rain(path)
    assert_allclose(opened[0, -1, : len(values)], values, rtol=1e-6)  # the file starts in the south
    assert opened["time"] == NOON
    assert_allclose(degrees_of(opened, -1, 0), (3.594, 46.957), atol=0.001)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match="truncated"):
        open_rain(path).load()


def test_radolan_forecasts_on_the_wgs84_grid(tmp_path):
    path = radolan(tmp_path / "rv", "RV", "VS 5PR E-02INT   5VV 010", [100], shape=(1200, 1100))
    opened = open_rain(path)
    assert (opened["time"], opened[0, -1, 0]) == (np.datetime64("2024-06-01T12:10"), 12)
    assert opened["forecast_reference_time"] == NOON
    assert_allclose([opened["x"][0], opened["y"][0]], [-543196.835, -3622588.862], atol=0.01)


def test_radolan_classes_are_not_rain(tmp_path):
    with pytest.raises(InputError, match="product HG"):
        open_rain(radolan(tmp_path / "hg", "HG", "VS 5PR E-00INT   5", [64], "<u4"))


def test_hourly_and_five_minute_sums_do_not_mix(tmp_path):
    radolan(tmp_path / "rw", "RW", "VS 3PR E-01INT  60", [1])
    radolan(tmp_path / "ry", "RY", "VS 3PR E-02INT   5", [1])
    with pytest.raises(InputError, match="60 and 5 minutes"):
        open_rain(tmp_path)


def test_fmi(tmp_path, degrees_of):
    header = (
        "P5\n# obstime 202406011200\n# param CorrectedReflectivity\n# metersperpixel_x 1000\n"
        "# metersperpixel_y 1000\n# type stereographic\n# centrallongitude 25\n"
        "# centrallatitude 90\n# truelatitude 60\n# bottomleft 18.6 57.93\n3 2\n255\n"
    )
    (tmp_path / "a.pgm").write_bytes(header.encode() + RAW.tobytes())
    opened = open_rain(tmp_path)
    assert_array_equal(opened, [[[np.nan, -32, -27], [-22, -17, -12]]])
    assert opened["time"] == NOON
    assert_allclose(degrees_of(opened, -1, 0), (18.6, 57.93), atol=0.01)


def test_meteoswiss(tmp_path):
    picture = Image.new("P", (710, 640))
    picture.putpalette(np.repeat(np.arange(256, dtype="u1"), 3).tobytes())
    picture.putpixel((0, 0), 255), picture.putpixel((1, 0), 122)
    picture.save(tmp_path / "AQC.gif", comment="PRDT=AQC241531200 ACCUm=000005", optimize=False)
    opened = open_rain(tmp_path)
    assert_allclose(opened[0, 0, :3], [np.nan, 12 * 1.04, 0], rtol=1e-3)
    assert opened["time"] == NOON
    picture.save(tmp_path / "other.gif")
    with pytest.raises(InputError, match="It is a picture"):
        open_rain(tmp_path / "other.gif")


@pytest.mark.parametrize(
    ("prefix", "place"),
    [
        ("bom_nc_10min", (153.2, -27.7)),
        ("fmi_pgm", (25, 63.6)),
        ("knmi_h5_accum", (5, 52.4)),
        ("knmi_h5_dbz", (5, 52.4)),
        ("mch_gif", (7.6, 46.6)),
        ("mrms_grib2/PrecipRate_00.00_20190610-0002", (-95, 37.5)),
        ("odim_opera_v20_rate", (9.2, 54.1)),
        ("odim_opera_v24_dbzh/T_PABV21_C_EUOC_20241126010000", (9.2, 54.1)),
        ("odim_opera_v24_rate", (9.2, 54.1)),
        ("radolan/raa01-r", (9, 51)),
        ("radolan/raa01-y", (10.1, 51)),
    ],
)
def test_real_files_agree_with_other_readers(real_data, prefix, place):
    listed = json.loads((real_data / "native" / "expected.json").read_text())
    names = [name for name in listed if name.startswith(prefix)]
    assert names
    for name in names:
        path, expected = real_data / "native" / name, listed[name]
        assert hashlib.sha256(path.read_bytes()).hexdigest() == expected["sha256"]
        opened = open_rain(path)
        assert opened["time"] == np.datetime64(expected["time"].rstrip("Z"))
        values = opened.values[0, :: -1 if expected["row0"] == "south" else 1]
        if expected["units"] == "mm":
            values = (
                values * (expected.get("accumulation_minutes") or expected["interval_s"] / 60) / 60
            )
        elif expected["units"].startswith("RVP6"):
            values = np.where(values == -32, 0, 2 * (values + 32.5))
            expected["sum"] -= gzip.decompress(path.read_bytes()).count(1)  # -32 dBZ: no echo too
        total = np.nansum(values, dtype="f8")
        if "detected_sum" in expected:  # the other reader puts `undetect` at -30 dBZ
            expected["sum"] = expected["detected_sum"] - 32 * expected["undetect_count"]
        assert list(values.shape) == expected["shape"]
        assert np.isnan(values).sum() == expected["nan_count"]
        assert total == pytest.approx(expected["sum"], rel=1e-6)
        assert np.nanmin(values) == pytest.approx(expected["min"])
        assert np.nanmax(values) == pytest.approx(expected["max"])
        assert values[tuple(expected["argmax_first"])] == np.nanmax(values)
    grid = Grid.of(opened)
    y, x = grid.projected()
    assert y[0] == pytest.approx(opened["y"][0] * (1000 if grid.units == "km" else 1))
    assert_allclose(pyproj.Proj(grid.crs)(x.mean(), y.mean(), inverse=True), place, atol=0.3)
