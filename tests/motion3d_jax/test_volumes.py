import numpy as np
import pytest

from motion3d_jax.settings import Quality
from motion3d_jax.volumes import clean, pool_levels, pooled
from precip_common.fields import Field, Grid, dbz_to_rate


def volume(dbz, rho_hv=None):
    times, levels = np.array(["2020-01-01"], "M8[ns]"), 500.0 * np.arange(1, len(dbz) + 1)
    grid = Grid.local(dbz.shape[1:], 1000.0)
    return Field(dbz_to_rate(dbz[None]), tuple("tzyx"), times, 300.0, grid, levels, rho_hv=rho_hv)


def diamond(radius):
    return np.abs(np.indices((31, 31)) - 15).sum(0) <= radius


def test_the_opening_keeps_a_diamond_of_nine_pixels_and_each_level_is_alone():
    dbz = np.where([diamond(4), diamond(3), diamond(4)], 30.0, -32.0)
    dbz[1, 0, 0] = np.nan
    result = clean(volume(dbz), Quality()).values[0]
    np.testing.assert_array_equal(result > 0, [diamond(4), np.zeros((31, 31)), diamond(4)])
    assert np.isnan(result[1, 0, 0])


@pytest.mark.parametrize(("core", "kept"), [(40.5, 7), (40.0, 0)])
def test_a_core_protects_three_pixels_around_it(core, kept):
    dbz = np.full((1, 31, 31), -32.0)
    dbz[0, 15] = 25
    dbz[0, 15, 15] = core
    assert (clean(volume(dbz), Quality()).values > 0).sum() == kept


def test_low_correlation_is_removed_before_it_can_be_a_core():
    dbz = np.full((3, 31, 31), -32.0)
    dbz[:, 15, 15] = 55
    rho_hv = np.broadcast_to(np.array([0.59, 0.6, np.nan])[None, :, None, None], (1, *dbz.shape))
    result = clean(volume(dbz, rho_hv), Quality()).values[0, :, 15, 15]
    np.testing.assert_allclose(result, [0, 99.85, 99.85], rtol=1e-3)


@pytest.mark.parametrize("count", [8, 4, 2, 1])
def test_pooling_takes_the_maximum_of_what_is_observed(count):
    dbz = np.random.default_rng(0).uniform(0, 50, (16, 3, 4))
    dbz[::2, 0] = np.nan
    field = volume(dbz)
    result = pooled(field, count)
    expected = np.nanmax(field.values.reshape(1, count, -1, 3, 4), 2)
    np.testing.assert_array_equal(result.values, expected)
    np.testing.assert_array_equal(result.levels, np.arange(1, count + 1) * 8000 / count)


def test_pooling_uneven_or_too_few_levels_loses_none():
    values = np.arange(5.0).reshape(1, 5, 1, 1)
    assert pool_levels(values, 2).ravel().tolist() == [2, 4]
    assert pool_levels(values, 8).ravel().tolist() == [0, 1, 2, 3, 4]
