import numpy as np
import pytest
import xarray as xr
from scipy import ndimage

from precip_common.products import matched_mean
from precip_common.verification.categorical import window_sums


def test_contingency_scores_equal_the_scores_package(showers, pooled):
    categorical = pytest.importorskip("scores.categorical")
    observed = showers((2, 30, 41))
    forecast = np.roll(observed, 2, -1) * 1.5
    observed[:, :7] = np.nan
    ours = pooled(forecast[None], observed, [0.3])
    operator = categorical.ThresholdEventOperator(default_event_threshold=0.3)
    table = operator.make_contingency_manager(xr.DataArray(forecast), xr.DataArray(observed))
    theirs = {
        "csi": table.critical_success_index(),
        "ets": table.equitable_threat_score(),
        "hss": table.heidke_skill_score(),
        "pod": table.probability_of_detection(),
        "far": table.false_alarm_ratio(),
        "precision": table.precision(),
        "frequency_bias": table.frequency_bias(),
    }
    for name, value in theirs.items():
        assert ours[name] == pytest.approx([float(value)]), name


def test_pooled_csi_thresholds_block_maxima(showers, pooled):
    measure = pytest.importorskip("skimage.measure")
    pair = showers((2, 70, 83))
    ours = pooled(pair[None, :1], pair[1:], [6], pools=(4, 16))
    for size in (4, 16):
        f, o = measure.block_reduce(pair, (1, size, size), np.max) >= 6
        assert ours[f"csi_pool{size}"] == pytest.approx([(f & o).sum() / (f | o).sum()])


@pytest.mark.parametrize("size", [1, 2, 7, 15, 16, 40, 257])
def test_window_sums_equal_scipys(size):
    events = np.random.default_rng(0).random((2, 23, 31)) < 0.97
    expected = ndimage.uniform_filter(events * 1.0, (1, size, size), mode="constant") * size**2
    np.testing.assert_array_equal(window_sums(events, size), expected.round())


def test_fss_equals_the_scores_package_away_from_the_edges(showers, pooled):
    spatial = pytest.importorskip("scores.spatial")
    forecast, observed = np.pad(showers((2, 30, 41)), ((0, 0), (9, 9), (9, 9)))
    ours = pooled(forecast[None, None], observed[None], [1.05], fss_scales=(1, 4, 9))
    for n in (1, 4, 9):
        theirs = spatial.fss_2d_single_field(
            forecast, observed, event_threshold=1.05, window_size=(n, n)
        )
        assert ours[f"fss_{n}"] == pytest.approx([theirs])


@pytest.mark.parametrize("offset", [0, -0.3])
def test_an_ensembles_events_are_those_of_its_matched_mean(showers, pooled, offset):
    observed, *members = showers((6, 2, 30, 41))
    members = np.array(members)
    members += (members > 0) * (np.random.default_rng(0).random(members.shape) / 10 + offset)
    expected = pooled(matched_mean(members)[None], observed)["csi"]
    assert pooled(members, observed)["csi"] == expected
