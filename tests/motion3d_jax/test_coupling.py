import numpy as np
import pytest
import xarray as xr

from motion3d_jax.predictor import carried
from precip_common.datasets.synthetic import storm

SHAPE = (129, 151)
WINDS = np.array([(4, 1), (6, 1), (10, 5), (16, -6)], float)


def test_each_level_gets_its_own_wind(model, slide, wind_error):
    rain = slide(WINDS)
    forecast = model.predict(rain)
    for level, wind in enumerate(WINDS):
        assert wind_error(forecast.isel(z=level), rain[:, level], wind) < 0.5
    xr.testing.assert_equal(forecast["precip_rate"], forecast["level_precip_rate"].max("z"))


def test_shear_is_recovered_in_storms_that_evolve(model, wind_error):
    """Growth and decay alone cause an error of about 0.9 m/s. The levels differ by 2 to 14."""
    rain = storm(1, 8, SHAPE, wind=WINDS)
    forecast = model.predict(rain)
    for level, wind in enumerate(WINDS):
        assert wind_error(forecast.isel(z=level), rain[:, level], wind) < 1.3


def test_an_empty_level_borrows_from_its_neighbours(model, slide):
    rain = slide([(2, 0), (0, 0), (12, 4), (0, 0)])
    rain[:, 1], rain[:, 3] = 0, np.nan
    forecast = model.predict(rain)
    assert forecast["u"].median(("y", "x")).values == pytest.approx([2, 7, 12, 12], abs=1)
    assert forecast["level_precip_rate"][:, 1].max() == 0
    assert forecast["level_precip_rate"][:, 3].isnull().all()


def test_without_shear_the_column_maximum_does_not_grow(model):
    """Each level is the same storm under its own noise. The lowest level's flow gives the truth."""
    excess = {True: 0.0, False: 0.0}
    for seed in range(2):
        wind = [(5, 2)] * 4
        column = storm(seed, 8, SHAPE, wind=wind, lifetime=12)
        noise = [storm(10 * seed + z + 5, 8, SHAPE, wind=wind[0], lifetime=2) for z in range(4)]
        rain = column.copy(data=column.values[:, :1] * (1 + 0.3 * np.tanh(np.stack(noise, 1))))
        for coupling in excess:
            variant = model.with_settings({"prediction.coupling": coupling})
            field = variant.prepare(variant.read(rain))
            flow = variant.level_flows(field.values)
            split, whole = (carried(field, f, 16).stacked()[0, -1] for f in (flow, flow[[0] * 4]))
            excess[coupling] += np.nanmean(split - whole)
    assert abs(excess[True]) < 0.25 * excess[False]
