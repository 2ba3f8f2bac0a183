import numpy as np
import pytest
from scipy import ndimage

from precip_common import InputError, products
from precip_common.fields import Grid
from precip_common.products.ensemble import Tally
from precip_common.products.hourly import nearby_maximum

START = np.datetime64("2024-06-01T12:00", "ns")


def forecast(rates, minutes):
    times = START + np.timedelta64(minutes, "m") * np.arange(1, rates.shape[1] + 1)
    axes = {"member": np.arange(len(rates)), "time": times}
    rain = Grid.local(rates.shape[2:], 1000).label(rates, axes, {"units": "mm h-1"})
    return rain.assign_coords(forecast_reference_time=START)


def test_a_step_that_straddles_the_hour_is_shared():
    rates = np.ones((2, 3, 2, 2), "float32") * np.reshape([8, 16, 4], (3, 1, 1))
    rates[1] *= 2
    rates[1, 2, 0, 0] = np.nan
    summary = products.summarise(forecast(rates, 45), totals=[10, 10.5, 21])
    # The first member has 6 + 4 mm in the first hour, 8 + 2 in the second, and 21 in all.
    np.testing.assert_array_equal(summary["total_probability"][..., 1, 1].T, [[1, 0.5, 0]] * 2)
    np.testing.assert_array_equal(summary["total_probability"][1, :, 0, 0], [0.5, 0])
    np.testing.assert_array_equal(summary["overall_total_probability"][:, 1, 1], 1)
    np.testing.assert_array_equal(summary["member_total"][:, 0], [[21, 21], [np.nan, 42]])


def test_an_hour_of_10_mm_per_hour_reaches_10_mm():
    summary = products.summarise(forecast(np.full((1, 12, 2, 2), 10.0), 5), totals=[10])
    assert (summary["total_probability"] == 1).all()


def test_rain_starts_when_half_the_members_have_it():
    rates = np.zeros((4, 3, 2, 2), "float32")
    rates[0, :, 0], rates[1, 1:, 0, 0] = 3, 1
    start = products.summarise(forecast(rates, 10))["rain_start"]
    np.testing.assert_array_equal(start, [[20, np.nan], [np.nan, np.nan]])


def test_totals_over_a_gap_are_refused():
    with pytest.raises(InputError, match="gap"):
        products.summarise(forecast(np.ones((1, 9, 2, 2)), 5).drop_isel(time=4), totals=[1])


@pytest.mark.parametrize("radius", [400, 2000, 5500, 30_000])
def test_the_nearby_maximum_is_that_of_a_disc(radius):
    values = np.random.default_rng(0).random((9, 14), "float32")
    values[3, 4] = np.nan
    y, x = np.ogrid[-9:10, -14:15]
    disc = np.hypot(1000 * y, 700 * x) <= radius
    expected = ndimage.maximum_filter(np.nan_to_num(values), footprint=disc, mode="constant")
    np.testing.assert_array_equal(
        nearby_maximum(values, radius, (1000, 700)), expected + 0 * values
    )


def test_percentiles_are_numpys():
    members = np.random.default_rng(0).random((7, 5, 6), "float32")
    members[members < 0.2] = np.nan
    expected = np.nanpercentile(members, [0, 10, 50, 100], axis=0)
    np.testing.assert_allclose(products.percentiles(members, [0, 10, 50, 100]), expected, atol=1e-6)


def test_counts_outgrow_a_byte():
    tally = Tally(np.arange(300.0).reshape(300, 1, 1), [30])
    assert tally.exceedance().item() == pytest.approx(0.9) and tally.mean().item() == 149.5
