import numpy as np
import pytest

from motion3d_jax.analysis import Analysis, Sample
from precip_common.fields import Field, Grid, dbz_to_rate

LEVELS = np.array([1000.0, 2000.0, 3000.0])
START = np.datetime64("2020-01-01", "ns")


def analysed(dbz, wind):
    rain = dbz_to_rate(dbz[None])
    field = Field(rain, tuple("tzyx"), START[None], 300.0, Grid.local((10, 10), 1000.0), LEVELS)
    analysis = Analysis(LEVELS, LEVELS)
    analysis.add(field, rain, wind)
    return analysis


def test_shares_and_correlations_count_only_their_own_pixels():
    rng = np.random.default_rng(0)
    dbz, wind = np.full((3, 10, 10), -32.0), rng.normal(size=(3, 2, 10, 10))
    dbz[0, :4], dbz[1, :2], dbz[2, 4] = rng.uniform(25, 50, (4, 10)), 15, 30
    dbz[:, 8:] = np.nan
    analysis = analysed(dbz, wind)
    np.testing.assert_allclose(analysis.mean("shares"), [[0.5, 0.25, 0.125], [0.5, 0, 0.125]])
    assert analysis.samples[0].coverage == 5 / 8
    expected = np.corrcoef(dbz[:, :8].clip(0).reshape(3, -1))
    np.testing.assert_allclose(analysis.mean("reflectivity"), expected, atol=1e-5)
    low_and_middle = np.corrcoef(wind[[0, 2], :, :5].reshape(2, -1))[0, 1]
    assert analysis.coherence == pytest.approx([low_and_middle])


def test_what_is_undefined_is_nan():
    dbz = np.full((3, 10, 10), -32.0)
    dbz[0, :4] = 30
    analysis = analysed(dbz, np.zeros((3, 2, 10, 10)))
    assert np.isnan(analysis.mean("reflectivity")).all() and np.isnan(analysis.coherence).all()
    assert analysis.outliers() == []


def test_outliers_are_wide_incoherent_and_from_separate_events():
    rows = [(0, 0.9, 0.1), (1, 0.8, 0.2), (50, 0.1, 0.9), (100, 0.7, 0.3), (150, 0.2, 0.25)]
    samples = [
        Sample(START + np.timedelta64(hour, "h"), None, coverage, None, np.full((3, 3), coherence))
        for hour, coverage, coherence in rows
    ]
    assert Analysis(LEVELS, LEVELS, samples).outliers() == [0, 3, 4]
