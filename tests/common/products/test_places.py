import json

import numpy as np
import pyproj
import pytest
import shapely
import xarray as xr

from precip_common import InputError, products

PLAIN = {"Zürich, HB": (8.54, 47.38), "007": (-0.5, -33.0)}


@pytest.fixture
def rain():
    """Cells of a degree, from 0 to 60 north and, as MRMS counts, from 350 to 360 east."""
    coords = {
        "time": [np.datetime64("2024-06-01T12:00", "ns")],
        "lat": ("lat", np.arange(60) + 0.5, {"units": "degrees_north"}),
        "lon": ("lon", np.arange(10) + 350.5, {"units": "degrees_east"}),
    }
    values = np.random.default_rng(0).random((1, 60, 10), "float32")
    return xr.DataArray(values, coords, ("time", "lat", "lon"), attrs={"units": "mm h-1"})


def test_a_polygon_is_weighted_by_its_area_on_the_ground(rain):
    shape = shapely.Polygon([(-9.3, 2.2), (-0.6, 20.1), (-4.4, 58.7)]) - shapely.box(
        -6, 15, -4.5, 30
    )
    lon, lat = np.meshgrid(np.arange(-10, 0, 0.02) + 0.01, np.arange(0, 60, 0.02) + 0.01)
    fine = rain.values[0].repeat(50, 0).repeat(50, 1)
    weights = shapely.contains_xy(shape, lon, lat) * np.cos(np.radians(lat))
    table = products.place_series(rain, {"basin": shape, "gauge": shapely.Point(-7.9, 40.99)})
    expected = np.average(fine, weights=weights), rain.values[0, 40, 2]
    np.testing.assert_allclose(table["precip_rate"], expected, rtol=3e-4)


def test_what_the_radar_does_not_see_is_not_dry(rain):
    rain[:], rain[:, :, 0] = 3, np.nan
    places = {"most": shapely.box(-10, 5, -6, 6), "little": shapely.box(-12, 5, -8, 6)}
    table = products.place_series(rain, places | {"away": shapely.Point(20, 20)})
    np.testing.assert_allclose(table["precip_rate"], [3, np.nan, np.nan])
    assert table.attrs["places_partly_seen"] == "most (75%), little (25%)"
    assert table.attrs["places_outside"] == "away"
    with pytest.raises(InputError, match="swapped"):
        products.place_series(rain, {"swapped": shapely.Point(40, -5)})


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ('name,lat,lon\n"Zürich, HB",47.38,8.54\n007,-33,-0.5\n', "utf-8-sig"),
        (
            "Gauges;;\r\n\r\nName;Longitude;Latitude\r\nZürich, HB;8,54;47,38\r\n;;\r\n007;-,5;-33",
            "cp1252",
        ),
        ("Station\tLat (°N)\tLon (°E)\nZürich, HB\t47.38° N\t8.54\n007\t33 S\t0.5W\n", "utf-16"),
        ('name,wkt\n"Zürich, HB",POINT (8.54 47.38)\n007,POINT Z (-0.5 -33 9)\n', "utf-8"),
    ],
)
def test_a_spreadsheets_table_reads_like_a_plain_one(tmp_path, text, encoding):
    (tmp_path / "a.csv").write_bytes(text.encode(encoding))
    assert {n: (p.x, p.y) for n, p in products.read_places(tmp_path / "a.csv").items()} == PLAIN


def test_geojson_may_state_its_projection_and_repeat_a_name(tmp_path):
    bern = {
        "properties": {"NAME": "Bern"},
        "geometry": {"type": "Point", "coordinates": [2.6e6, 1.2e6]},
    }
    crs = {"properties": {"name": "urn:ogc:def:crs:EPSG::2056"}}
    (tmp_path / "a.json").write_text(json.dumps({"crs": crs, "features": [bern, bern]}))
    places = products.read_places(tmp_path / "a.json")
    assert list(places) == ["Bern", "Bern (2)"]
    assert places["Bern"].coords[0] == pytest.approx((7.4386, 46.9511), abs=1e-4)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("town,x,y\nBern,7,47", "name, lat and lon"),
        ("name,lat,lon\nBern,46,95,7,44", "line 2 has more cells"),
        ("name,lat,lon\nBern,,7.4", r"line 2 \(Bern\)"),
        ("name,lat,lon\nBern,1200000,2600000", "Bern is not at"),
        ('{"type": "LineString", "coordinates": [[0, 0], [1, 1]]}', "LineString"),
        ('{"features": [', "not valid"),
    ],
)
def test_a_bad_file_is_refused_with_the_place(tmp_path, text, words):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=words):
        products.read_places(tmp_path / "a.csv")


def test_a_grid_that_only_its_positions_place():
    y, x = np.mgrid[:40, :50] * 9000.0
    lon, lat = pyproj.Proj(proj="stere", lat_0=90, lon_0=-20)(x + 2e6, y - 4e6, inverse=True)
    coords = {"lat": (("y", "x"), lat), "lon": (("y", "x"), lon)}
    coords |= {"y": ("y", y[:, 0], {"units": "m"}), "x": ("x", x[0], {"units": "m"})}
    rain = xr.DataArray((x + 50 * y) / 9000, coords, ("y", "x"), attrs={"units": "mm h-1"})
    places = {str(at): shapely.Point(lon[at], lat[at]) for at in [(0, 0), (3, 49), (39, 20)]}
    table = products.place_series(rain.expand_dims(time=[np.datetime64("2024-06-01")]), places)
    np.testing.assert_allclose(table["precip_rate"], [0, 199, 1970])
