"""Rain that is absent, frozen, lost or partly unseen."""

import numpy as np
import pytest

from precip_common import InputError


def test_an_ordinary_storm(system, forecast, rain, day, clean):
    result = forecast(rain)
    system.assert_right(result, day)
    np.testing.assert_array_equal(result["precip_rate"], clean["precip_rate"])
    assert not {"stale", "missing_times", "outside_training_range"} & result.attrs.keys()


def test_dry_stays_dry(forecast, rain):
    result = forecast(rain.copy(data=0 * rain.values))
    assert all((variable == 0).all() for variable in result.data_vars.values())
    assert "stale" not in result.attrs


def test_rain_that_has_just_begun_is_kept(system, forecast, rain):
    rain[:-1] = 0
    result = forecast(rain)
    assert np.isfinite(result["precip_rate"]).all()
    assert system.nearest(result).mean() == pytest.approx(rain.values[-1].mean(), rel=0.5)


@pytest.mark.parametrize("wet", [(20, 24), (slice(None), 0)], ids=["one pixel", "the edge"])
def test_a_little_rain_stays_a_little_and_stays_there(system, forecast, rain, wet):
    rain[:] = 0
    rain[:, *wet] = 20
    result = forecast(rain)
    found = system.nearest(result)
    assert np.isfinite(result["precip_rate"]).all()
    clutter = system.config == "nowcast" and wet == (20, 24)  # a lone, still pixel may be dropped
    assert found.any() or clutter
    assert found.sum() < 2 * rain.values[-1].sum() and found[:, 36:].max() < 0.5
    assert result["precip_rate"].max() < (8.3 if system.refines else 5) * 20
    assert not any(result[name].any() for name in "uv" if name in result)


def test_a_frozen_feed_is_flagged_and_stands_still(system, forecast, rain, caplog):
    rain[:] = rain.values[-1]
    result = forecast(rain)
    assert "00:35" in result.attrs["stale"] and "stale" in caplog.text
    assert np.corrcoef(system.nearest(result).ravel(), rain.values[-1].ravel())[0, 1] > 0.9


@pytest.mark.parametrize("absent", [True, False], ids=["absent", "all NaN"])
def test_a_lost_frame_is_flagged_and_is_not_dry(system, forecast, rain, day, absent, caplog):
    rain[6] = np.nan
    result = forecast(rain.drop_isel(time=6) if absent else rain)
    assert result.attrs["missing_times"] == "2020-01-04T00:30:00" and "00:30" in caplog.text
    system.assert_right(result, day)


def test_a_blind_latest_frame_is_never_taken_for_dry(system, forecast, rain):
    rain[-1] = np.nan
    with pytest.raises(InputError, match="2020-01-04T00:35"):
        forecast(rain[-1:] if system.refines else rain)
    if system.refines:  # each time stands alone, so the others are still refined
        result = forecast(rain)
        assert np.isnan(system.nearest(result)).all() and "00:35" in result.attrs["missing_times"]


def test_too_few_frames_are_refused(system, forecast, rain):
    with pytest.raises(InputError, match="no frames" if system.refines else r"at least 2 .* got 1"):
        forecast(rain[:0] if system.refines else rain[-1:])


def test_what_a_radar_did_not_see_stays_unknown(system, forecast, rain, day):
    rain[:, 10:20, 10:20] = np.nan
    found, unknown = system.nearest(forecast(rain)), np.isnan(rain.values[-1])
    if system.config == "motion":  # the hole moves with the rain, and more flows in at the border
        hole = np.roll(unknown, (1, 2), (0, 1))
        assert np.isnan(found[hole]).all() and np.isnan(found[:, :2]).all()
        assert np.isnan(found).sum() < 2.5 * (hole.sum() + 2 * 40)
    else:
        np.testing.assert_array_equal(np.isnan(found), unknown)
    truth = day.values[7 if system.refines else 8]
    assert np.nanmean(found) == pytest.approx(truth[~np.isnan(found)].mean(), rel=0.25)
