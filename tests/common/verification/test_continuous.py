import numpy as np
import pytest
import xarray as xr


def test_errors_crps_and_brier_equal_the_scores_package(showers, pooled):
    scores = pytest.importorskip("scores")
    observed, *members = showers((6, 2, 30, 41))
    observed[0, :9] = np.nan
    ours = pooled(np.array(members), observed, [0.5])
    f = xr.DataArray(np.array(members, "float64"), dims=("member", "lead", "y", "x"))
    o, mean = xr.DataArray(observed.astype("float64"), dims=f.dims[1:]), f.mean("member")
    theirs = {
        "me": scores.continuous.additive_bias(mean, o),
        "mae": scores.continuous.mae(mean, o),
        "mse": scores.continuous.mse(mean, o),
        "rmse": scores.continuous.rmse(mean, o),
        "volume_bias": scores.continuous.multiplicative_bias(mean, o),
        "crps": scores.probability.crps_for_ensemble(f, o, "member", method="ecdf"),
        "fair_crps": scores.probability.crps_for_ensemble(f, o, "member", method="fair"),
        "brier": scores.probability.brier_score_for_ensemble(
            f, o, "member", 0.5, fair_correction=False
        ),
    }
    for name, value in theirs.items():
        np.testing.assert_allclose(ours[name], value, rtol=1e-5, err_msg=name)


def test_ties(pooled):
    members = np.reshape([0, 0, 4, 4], (4, 1, 1, 1))
    scores = pooled(members, np.zeros((1, 1, 1)))
    assert scores["crps"] == 1
    assert scores["rank_histogram"] == pytest.approx([1 / 3, 1 / 3, 1 / 3, 0, 0])
    assert pooled(members, np.full((1, 1, 1), 5))["rank_histogram"] == [0, 0, 0, 0, 1]


def test_equal_members_score_as_one(showers, pooled):
    observed, forecast = showers((2, 1, 30, 41))
    one, many = pooled(forecast[None], observed), pooled(np.array([forecast] * 300), observed)
    assert one["crps"] == one["mae"] == pytest.approx(many["crps"])
    assert one["csi"] == pytest.approx(many["member_csi"])


def test_a_calibrated_ensemble_looks_calibrated(pooled):
    rng = np.random.default_rng(0)
    draws = np.maximum(rng.normal(size=(1, 300, 300)) + rng.normal(size=(5, 1, 300, 300)), 0)
    scores = pooled(draws[1:], draws[0])
    assert scores["spread_error_ratio"] == pytest.approx(1, abs=0.02)
    assert scores["rank_histogram"] == pytest.approx([0.2] * 5, abs=0.01)
    votes = (draws[1:] >= 2).sum(0)
    expected = [(draws[0][votes == k] >= 2).mean() for k in range(5)]
    assert scores["reliability"][1] == pytest.approx(expected, abs=1e-4)
