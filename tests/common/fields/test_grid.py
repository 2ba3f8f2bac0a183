import json

import numpy as np
import pyproj
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from precip_common import InputError
from precip_common.fields import Grid, to_field
from precip_common.fields.projection import to_mapping
from precip_common.io import with_grid_mapping

NAMES = [{}, {"y": "northing", "x": "easting", "time": "Time"}, {"y": "Y", "x": "X", "z": "height"}]


@settings(derandomize=True, max_examples=30, deadline=None)
@given(
    order=st.permutations(["time", "z", "y", "x"]),
    flips=st.sets(st.sampled_from("zyx")),
    names=st.sampled_from(NAMES),
    km=st.booleans(),
    dtype=st.sampled_from(["f4", "f8"]),
)
def test_any_layout_is_the_same_field_and_comes_back(make_rain, order, flips, names, km, dtype):
    rain = make_rain()
    volume = xr.concat([rain, rain / 2, rain / 3], "z").transpose("time", ...)
    volume = volume.assign_coords(z=("z", [500.0, 1000, 2000], {"units": "m"}))
    units, scale = ("km", 1000) if km else ("m", 1)
    coords = {a: (a, (volume[a].values / scale).astype(dtype), {"units": units}) for a in "zyx"}
    laid_out = volume.assign_coords(coords).isel({a: slice(None, None, -1) for a in flips})
    laid_out = laid_out.transpose(*order).rename(names)

    field = to_field(laid_out)
    assert field.dims == ("time", "z", "y", "x")
    assert_array_equal(field.values, volume)
    assert_array_equal(field.levels, volume["z"])
    assert field.grid.spacing == (1000, 2000)
    assert field.grid.key == Grid.of(rain).key
    for grid in field.grid, Grid.from_json(json.loads(json.dumps(field.grid.to_json()))):
        back = grid.label(field.values, {"time": field.times, "z": field.levels})
        xr.testing.assert_equal(back, laid_out)
        assert back["crs"].attrs == rain["crs"].attrs


def test_cf_attributes_outrank_names(rain):
    swapped = rain.rename(y="x", x="y")
    swapped["x"].attrs["standard_name"] = "projection_y_coordinate"
    swapped["y"].attrs["axis"] = "X"
    assert_array_equal(to_field(swapped).values, rain)


@pytest.mark.parametrize("west", [10.0, 179.95, 359.95])
def test_degrees_become_metres_even_across_the_date_line(rain, west):
    longitudes = west + 0.02 * np.arange(9)
    longitudes = (longitudes + 180) % 360 - 180 if west < 300 else longitudes % 360
    degrees = rain.drop_vars(["crs", "y", "x"]).rename(y="lat", x="lon")
    field = to_field(degrees.assign_coords(lat=60.03 - 0.01 * np.arange(7), lon=longitudes))
    assert_array_equal(field.values, rain)
    assert_allclose(field.grid.spacing, [1112, 1112], rtol=1e-3)
    assert field.grid.crs == pyproj.CRS("EPSG:4326")


def test_mercator_spacing_is_on_the_ground(rain):
    north = pyproj.Proj("EPSG:3857")(0, 60)[1]
    moved = rain.assign_coords(y=rain["y"] - rain["y"].mean() + north)
    grid = Grid.of(moved.assign_coords(crs=((), 0, to_mapping("EPSG:3857"))))
    assert_allclose(grid.spacing, [500, 1000], rtol=5e-3)


def test_refining_keeps_the_outer_edges_and_undoes_coarsening(make_rain):
    rain = make_rain(shape=(8, 12))
    grid = Grid.of(rain)
    coarse = Grid.of(rain.coarsen(y=4, x=4).mean())
    assert grid.coarsened(4).key == coarse.key != grid.key
    assert_array_equal(coarse.refined(4).y, grid.y)
    assert_array_equal(coarse.refined(4).x, grid.x)
    assert coarse.refined(4).spacing == grid.spacing


def test_grids_match_by_place_and_projection(rain):
    grid = Grid.of(rain)
    assert grid.matches(Grid.of(rain.drop_vars("crs").assign_coords(x=rain["x"] + 10)))
    assert not grid.matches(Grid.of(rain.assign_coords(x=rain["x"] + 1000)))
    assert not grid.matches(Grid.of(rain.assign_coords(crs=((), 0, to_mapping("EPSG:32632")))))


@pytest.mark.parametrize("decode_coords", [True, "all"])
def test_plain_xarray_keeps_the_projection(rain, save, decode_coords):
    path = save(rain.to_dataset().reset_coords("crs"))
    with xr.open_dataset(path, engine="h5netcdf", decode_coords=decode_coords) as dataset:
        assert Grid.of(with_grid_mapping(dataset["precip_rate"][1:, 2:])).crs == Grid.of(rain).crs


def test_no_projection_leaves_no_dangling_mapping(rain):
    grid = Grid.of(rain.drop_vars("crs"))
    assert grid.crs is None
    assert not grid.label(rain.values[0], {}, {"grid_mapping": "crs"}).attrs


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rain: rain.isel(x=[0, 1, 3, 4]), "evenly spaced"),
        (lambda rain: rain.isel(x=[0]), "at least two"),
        (lambda rain: rain.isel(x=0), "needs y and x"),
        (lambda rain: rain.drop_vars("x"), "no coordinates"),
        (lambda rain: rain.assign_coords(x=np.arange(9)), "no units"),
        (lambda rain: rain.assign_coords(x=rain["x"].where(rain["x"] > 4.002e6)), "evenly"),
        (lambda rain: rain.expand_dims(band=2), "'band'"),
        (lambda rain: rain[:0], "no frames"),
        (lambda rain: rain.values, "DataArray"),
        (lambda rain: rain.to_dataset(), "one variable"),
    ],
)
def test_unusable_arrays_are_refused(rain, change, message):
    with pytest.raises(InputError, match=message):
        to_field(change(rain))
