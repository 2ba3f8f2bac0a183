"""Terrain that is not on the output's grid. Only the downscaler takes any."""

import dataclasses
import functools

import jax
import numpy as np
import pyproj
import pytest
import xarray as xr

import edgegeo_jax
from precip_common import InputError
from precip_common.fields import Grid
from precip_common.fields.projection import to_mapping

CRS = "+proj=laea +lat_0=46 +lon_0=8 +ellps=WGS84"


def height(longitude, latitude):
    return 1500 + 1200 * np.sin(25 * longitude) * np.cos(20 * latitude)


@pytest.fixture
def placed(rain):
    return rain[-1:].assign_coords(crs=((), 0, to_mapping(CRS)))


@pytest.fixture
def in_degrees():
    """From the south, at about 200 m."""
    lat, lon = np.arange(45.9, 46.9, 0.002), np.arange(7.9, 9.4, 0.003)
    values = height(lon, lat[:, None])
    return xr.DataArray(values, {"lat": lat, "lon": lon}, name="elevation", attrs={"units": "m"})


@pytest.fixture(autouse=True)
def as_if_trained_with_terrain(downscaler, monkeypatch):
    """The shipped model ignores terrain, so this gives its encoder a random term."""
    weights = edgegeo_jax.load().weights
    params = jax.tree.map(np.copy, weights.params)
    kernel = params["diffusion"]["conditioner"]["terrain"]["term_0"]["kernel"]
    kernel[...] = np.random.default_rng(0).normal(size=kernel.shape)
    weights = dataclasses.replace(weights, params=params)
    monkeypatch.setitem(vars(downscaler), "model", type(downscaler.model)(weights))
    monkeypatch.setattr("precip_common.cli.loading.load_weights", lambda *_: weights)


@pytest.fixture
def refine(forecast_by, downscaler):
    return functools.partial(forecast_by, downscaler)


def test_terrain_is_regridded_by_its_coordinates(refine, downscaler, placed, in_degrees):
    grid = Grid.of(placed).refined(4)
    points = pyproj.Proj(CRS)(*np.meshgrid(grid.x, grid.y), inverse=True)
    exact = grid.label(height(*points), {}, {"units": "m"})
    expected, without = (
        downscaler.model.predict(placed, terrain, members=1)["precip_rate"].values
        for terrain in (exact, None)
    )
    result = refine(placed, terrain=in_degrees)
    assert result.attrs["terrain"] == "used"
    assert np.abs(result["precip_rate"] - expected).mean() < 0.2 * np.abs(without - expected).mean()


def test_voids_do_not_reach_the_rain(refine, downscaler, placed, in_degrees, day):
    in_degrees[100:200, 100:200] = -32768
    downscaler.assert_right(refine(placed, terrain=in_degrees), day)


def test_terrain_that_cannot_be_placed_is_refused(refine, placed, in_degrees):
    with pytest.raises(InputError, match=r"covers \d\d% .* 90%"):
        refine(placed, terrain=in_degrees[:200])
    with pytest.raises(InputError, match="terrain has no projection"):
        refine(placed, terrain=Grid.local((300, 300), 700).label(np.ones((300, 300)), {}))
