"""Accumulation, masks and undefined scores, over every family at once."""

import numpy as np
import pytest
import xarray as xr

from precip_common import InputError
from precip_common.verification import Scores

LOCAL = {"data_range": 30, "pools": (4,), "fss_scales": (5,), "image": True}
EVERYTHING = LOCAL | {"spectra": True, "bands": True}


def assert_close(actual, expected):
    assert actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], rtol=1e-5, err_msg=name)


def test_merging_equals_adding_whatever_the_grids_and_leads(showers):
    cases = [showers((4, 2, 24, 28)), showers((4, 3, 9, 40), 1), showers((4, 1, 24, 28), 2)]
    together, merged = Scores([1], **EVERYTHING), Scores([1], **EVERYTHING)
    for case in cases:
        together.add(case[1:], case[0])
    for case in cases[::-1]:
        part = Scores([1], **EVERYTHING)
        part.add(case[1:], case[0])
        before = part.result()
        merged.merge(part).merge(Scores([1], **EVERYTHING))
        np.testing.assert_equal(part.result(), before)
    assert (merged.result()["cases"], merged.result()["leads"]) == (3, 3)
    for summary in ("pooled", "per_lead", "mean_of_leads"):
        assert_close(merged.result()[summary], together.result()[summary])


@pytest.mark.parametrize("thresholds", [(0.5, 2), (0,)])
def test_unobserved_pixels_count_in_no_score(showers, pooled, thresholds):
    observed, *members = showers((4, 2, 24, 28))
    expected = pooled(np.array(members), observed, thresholds, **LOCAL)
    members = np.pad(members, ((0, 0), (0, 0), (0, 0), (0, 8)), constant_values=99)
    observed = np.pad(observed, ((0, 0), (0, 0), (0, 8)), constant_values=np.nan)
    assert_close(pooled(members, observed, thresholds, **LOCAL), expected)
    masked = np.ma.array(np.nan_to_num(observed, nan=7), mask=np.isnan(observed))
    assert_close(pooled(members, masked, thresholds, **LOCAL), expected)


def test_a_missing_forecast_is_dry_on_the_datas_own_scale(showers, pooled):
    observed, *members = np.round(showers((4, 1, 24, 28)) * 4)
    members = np.array(members)
    expected = pooled(members, observed, (4,), **EVERYTHING)
    members[members == 0] = np.nan
    shifted = pooled(members - 10, observed - 10, (-6,), **EVERYTHING | {"data_range": (-10, 20)})
    for name in expected:
        np.testing.assert_allclose(shifted[name], expected[name], rtol=1e-3, err_msg=name)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_undefined_scores_are_nan(pooled):
    dry = np.zeros((2, 1, 24, 28))
    scores = pooled(dry, dry[0], **EVERYTHING)
    assert scores["mae"] == scores["crps"] == scores["spread"] == 0
    for name in ("csi", "ets", "hss", "fss_5", "psnr", "volume_bias", "spectral_distance"):
        assert np.isnan(scores[name]).all(), name
    for name, value in pooled(dry, dry[0] * np.nan, **EVERYTHING).items():
        assert np.isnan(value).all() or name == "reliability_count", name


def test_pooling_and_averaging_over_leads():
    observed = np.array([[[1, 1, 1, 1]], [[1, 0, 0, 0]], [[0, 0, 0, 0]]])
    forecast = np.array([[[1, 1, 1, 1]], [[0, 0, 0, 0]], [[0, 0, 0, 0]]])
    scores = Scores([1])
    scores.add(forecast[None], observed)
    result = scores.result()
    np.testing.assert_equal(result["per_lead"]["csi"], [[1], [0], [np.nan]])
    assert (result["pooled"]["csi"], result["mean_of_leads"]["csi"]) == ([0.8], [0.5])


def test_counts_beyond_32_bits_keep_every_score(showers):
    observed, *members = showers((3, 1, 24, 28))
    scores = Scores([1], **LOCAL)
    scores.add(np.array(members), observed)
    expected = scores.result()["pooled"]
    for _ in range(40):
        scores.merge(scores)
    assert scores.result()["pixels"] == 24 * 28 * 2**40
    expected["reliability_count"] = np.multiply(expected["reliability_count"], 2**40)
    assert_close(scores.result()["pooled"], expected)


def test_refusals():
    scores = Scores([1])
    with pytest.raises(InputError, match="no cases"):
        scores.result()
    with pytest.raises(InputError, match=r"not \(2, 4, 4\) and \(2, 4, 4\)"):
        scores.add(np.ones((2, 4, 4)), np.ones((2, 4, 4)))
    scores.add(np.ones((2, 1, 4, 4)), np.ones((1, 4, 4)))
    with pytest.raises(InputError, match="of 2 members"):
        scores.add(np.ones((3, 1, 4, 4)), np.ones((1, 4, 4)))
    with pytest.raises(InputError, match="equal settings"):
        scores.merge(Scores([2]))
    with pytest.raises(InputError, match="give data_range"):
        Scores([1], image=True)


def test_scores_per_image_count_an_empty_image_as_zero(pooled):
    observed = np.array([[[1, 1, 0, 0]], [[1, 0, 0, 0]], [[0, 0, 0, 0]], [[np.nan] * 4]])
    forecast = np.array([[[1, 1, 0, 0]], [[1, 1, 0, 0]], [[0, 0, 0, 0]], [[1] * 4]])
    scores = pooled(forecast[None], observed, [1])
    assert scores["csi"] == [3 / 4]
    assert scores["frame_csi"] == scores["frame_hss"] == [pytest.approx((1 + 1 / 2 + 0) / 3)]


def test_a_best_estimate_decides_the_events_and_dependent_members_lose_four_scores(showers):
    observed, *members = showers((3, 1, 24, 28))
    plain, ours = Scores([1]), Scores([1])
    plain.add(np.array(members), observed)
    ours.add(np.array(members), observed, best=observed, independent=False)
    before, after = plain.result()["pooled"], ours.result()["pooled"]
    assert before["csi"][0] < 0.5 and after["csi"] == [1] and after["crps"] == before["crps"]
    lost = {"fair_crps", "spread", "spread_error_ratio", "rank_histogram"}
    assert before.keys() - after.keys() == lost
    assert not lost & plain.merge(ours).result()["pooled"].keys()


@pytest.fixture
def labelled(showers):
    times = np.datetime64("2024-06-01", "ns") + np.timedelta64(5, "m") * np.arange(5)
    coords = {"time": times, "y": 50.1 - 0.01 * np.arange(12), "x": 0.01 * np.arange(12)}
    observed = xr.DataArray(showers((5, 12, 12)), coords, attrs={"units": "mm/h"})
    forecast = observed[2:4, 1:, 1:].expand_dims(member=2).assign_attrs(units="mm h-1")
    return forecast, observed


def test_labelled_arrays_are_matched_by_their_coordinates(labelled, pooled):
    forecast, observed = labelled
    turned = observed.isel(y=slice(None, None, -1)).transpose("x", "y", "time")
    turned = turned.assign_coords(
        y=turned.y.astype("f4"), time=turned.time + np.timedelta64(9, "s")
    )
    for given in (forecast, forecast[0, ::-1], forecast.transpose("x", "time", "member", "y")):
        scores = Scores([1])
        scores.add(given, turned, best=forecast[0].T)
        assert scores.result()["per_lead"]["mae"] == [0, 0]
        assert scores.result()["pooled"]["csi"] == [1]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (
            lambda o: o.assign_coords(time=o.time + np.timedelta64(1, "h")),
            "time = 2024-06-01 00:10",
        ),
        (lambda o: o.assign_coords(x=o.x + 0.005), "has x = 0.01"),
        (lambda o: o.assign_coords(time=range(5)), "time coordinates"),
        (lambda o: o.rename(y="lat"), "same names"),
        (lambda o: o.assign_attrs(units="dBZ"), "observation in dBZ"),
    ],
)
def test_labelled_arrays_that_do_not_match_are_refused(labelled, change, words):
    with pytest.raises(InputError, match=words):
        Scores([1]).add(labelled[0], change(labelled[1]))
