import numpy as np
import pyproj
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from edgegeo_jax.elevation import Elevation
from precip_common import InputError
from precip_common.fields import Grid

TO_SWISS = pyproj.Transformer.from_crs(4326, 2056, always_xy=True)
Y, X = 1_200_500 + 1000.0 * np.arange(30)[::-1], 2_600_500 + 1000.0 * np.arange(40)


def ground(east, north):
    return 1000 + 0.01 * (east - 2.6e6) + 0.02 * (north - 1.2e6)


def swiss(y=Y, x=X, crs="EPSG:2056"):
    coords = {"y": ("y", y, {"units": "m"}), "x": ("x", x, {"units": "m"})}
    attrs = {"crs": crs} if crs else {}
    return xr.DataArray(ground(x, y[:, None]), coords, ("y", "x"), "elevation", attrs)


def geographic():
    lat, lon = np.arange(46.8, 47.4, 0.005), np.arange(7.3, 8.1, 0.005)
    values = ground(*TO_SWISS.transform(*np.meshgrid(lon, lat)))
    return xr.DataArray(values, {"lat": lat, "lon": lon}, ("lat", "lon"), "orog")


def regridded(terrain, rain=None):
    return Elevation.open(terrain).for_output(Grid.of(swiss() if rain is None else rain))


@pytest.mark.parametrize(
    "terrain",
    [
        swiss,
        lambda: swiss(crs=None),
        lambda: swiss(np.arange(Y[-1] - 3000, Y[0] + 5000, 1000), crs=None),
        lambda: swiss()[::-1, ::-1].T,
        lambda: (swiss() / 0.3048).assign_attrs(units="ft"),
        geographic,
        lambda: geographic().assign_coords(lon=lambda a: a.lon + 360),
    ],
    ids=["same", "bare", "bare and larger", "turned", "feet", "degrees", "past 360"],
)
def test_terrain_is_placed_by_its_coordinates(terrain):
    assert_allclose(regridded(terrain()), swiss().values, atol=0.05)


def test_fine_terrain_is_averaged():
    fine = swiss(1_200_100 + 200.0 * np.arange(150), 2_600_100 + 200.0 * np.arange(200))
    fine.values += np.tile([-50, -50, 200, -50, -50], 40)
    assert_allclose(regridded(fine), swiss().values, atol=0.05)


@pytest.mark.parametrize("code", [np.nan, -32768, -9999, 1e37])
def test_voids_stay_voids_and_leave_their_neighbours(code):
    terrain, expected = swiss(), swiss().values
    terrain[5:9, 5:9], expected[5:9, 5:9] = code, np.nan
    assert_allclose(regridded(terrain), expected, atol=0.05)


@pytest.mark.parametrize(
    ("terrain", "message"),
    [
        (lambda: swiss()[:, :20], "covers 50%"),
        (lambda: swiss(x=X + 1e5), "covers 0%"),
        (lambda: swiss().where(lambda a: a.x < X[10]), "voids.*25%"),
        (lambda: swiss(x=X + 400, crs=None), "terrain has no projection"),
        (lambda: swiss(crs=None)[::2, ::2], "terrain has no projection"),
        (lambda: swiss().assign_attrs(units="m**2 s**-2"), "not metres"),
        (lambda: swiss().expand_dims(time=2), "dimensions"),
        (lambda: swiss().values, "not ndarray"),
    ],
)
def test_unusable_terrain_is_refused(terrain, message):
    with pytest.raises(InputError, match=message):
        regridded(terrain())


def test_rain_without_a_projection_takes_only_its_own_lattice():
    assert_allclose(regridded(swiss(), swiss(crs=None)), swiss().values, atol=0.05)
    with pytest.raises(InputError, match="rain has no projection"):
        regridded(geographic(), swiss(crs=None))


def test_netcdf_with_other_variables(tmp_path):
    terrain = swiss(x=np.arange(X[0] - 1300, X[-1] + 1300, 700), crs=None)
    mapping = xr.DataArray(0, attrs={"crs_wkt": pyproj.CRS(2056).to_wkt()})
    dataset = xr.Dataset({"source": terrain * 0, "elevation": terrain, "swiss": mapping})
    dataset.to_netcdf(tmp_path / "dem.nc", engine="h5netcdf")
    assert_allclose(regridded(tmp_path / "dem.nc"), swiss().values, atol=0.05)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_geotiff(tmp_path):
    pytest.importorskip("rioxarray")
    terrain = geographic().rename(lat="y", lon="x").rio.write_crs(4326).rio.write_nodata(-1)
    terrain[50:60, 60:70] = -1
    terrain.rio.to_raster(tmp_path / "dem.tif")
    values = regridded(tmp_path / "dem.tif")
    void = np.isnan(values)
    assert 12 < void.sum() < 30  # 5.6 by 3.8 km
    assert_allclose(values[~void], swiss().values[~void], atol=8)


@pytest.mark.parametrize("name", ["dem.nc", "dem.tif", "absent.nc"])
def test_a_foreign_file_is_named(tmp_path, name):
    if name.startswith("dem"):
        (tmp_path / name).write_text("not a map")
    with pytest.raises(InputError, match=name):
        Elevation.open(tmp_path / name)


def test_two_real_models_of_the_alps_agree(real_data):
    pytest.importorskip("rioxarray")
    own = Elevation.open(real_data / "terrain/mch.nc")
    for name in ("swissDEM.tif", "opera1km-alps.nc"):
        other = Elevation.open(real_data / "terrain" / name).on(own.grid)
        known = np.isfinite(other)
        assert np.corrcoef(other[known], own.values[known])[0, 1] > 0.98
