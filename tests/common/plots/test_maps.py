import numpy as np
import pytest
import shapely

from precip_common.fields import Grid
from precip_common.plots import basemap, geography, scene
from precip_common.plots.colours import LEVELS, UNKNOWN, rain_colours, scale_of


@pytest.mark.parametrize("units", LEVELS)
def test_a_code_keeps_the_colour_on_each_side_of_a_level(units):
    levels, scale = np.array(LEVELS[units], float), scale_of(units)
    values = np.concatenate([levels, levels[1:] * 0.98 - 0.01 * (units == "probability")])
    colours, norm = rain_colours(units)
    expected = 255 * colours(norm(values))
    np.testing.assert_allclose(scale.palette[scale.code(values)], expected, atol=0.51)
    assert list(scale.code(np.array([0, -32, np.nan, -np.nan]))) == [0, 0, UNKNOWN, UNKNOWN]


@pytest.mark.parametrize("shape", [(13, 1), (14, 17), (2, 30)])
def test_thinning_keeps_every_peak(shape, monkeypatch):
    monkeypatch.setattr(scene, "SIDE", 4)
    for frame in np.eye(np.prod(shape)).reshape(-1, *shape):
        rows, columns = scene._sampling(1, scene._whole(shape), "other")
        assert scene._block_maximum(scene._block_maximum(frame, rows, -2), columns, -1).sum() == 1


@pytest.mark.skipif(not geography.has_base_map(), reason="needs the extra `maps`")
def test_land_sea_and_towns_are_where_they_belong():
    """Florida, in longitudes from 0 to 360."""
    grid = Grid(32 - np.arange(0.05, 8, 0.1), 275 + np.arange(0.05, 8, 0.1), (11e3, 10e3))
    grid.layout.attrs["y"] = {"units": "degrees_north", "standard_name": "latitude"}
    grid.layout.attrs["x"] = {"units": "degrees_east"}
    found = geography.Geography.of(grid, {"buoy": shapely.Point(-84, 26)}, {})
    assert found.marks == [("buoy", pytest.approx(1 / 8), pytest.approx(6 / 8))]
    miami = next(town for town in found.towns if town.name == "Miami")
    assert (8 * miami.x - 85, 32 - 8 * miami.y) == pytest.approx((-80.19, 25.77), abs=0.02)
    ground = basemap.BaseMap(found, (400, 400)).under
    colours = ["#{:02x}{:02x}{:02x}".format(*ground.getpixel(at)) for at in [(150, 100), (50, 300)]]
    assert colours == [basemap.LAND, basemap.WATER]
