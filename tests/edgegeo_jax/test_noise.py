"""Noise that is opposite in pairs, and detail that moves with the rain."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from edgegeo_jax import noise
from edgegeo_jax.grids import coarsen
from precip_common.datasets.synthetic import storm


def correlation(one, other):
    return np.corrcoef(np.ravel(one), np.ravel(other))[0, 1]


def test_members_have_white_noise_that_is_opposite_in_pairs():
    values = [noise.paired(noise.frame_key(0, None), np.uint32(k), (64, 64)) for k in range(3)]
    assert stats.kstest(np.ravel(values[0]), "norm").pvalue > 1e-3
    assert_array_equal(values[0], -values[1])
    assert abs(correlation(values[0], values[2])) < 0.06


def test_a_frames_key_depends_on_seed_and_time():
    times = np.array(["2020-01-01T00:00", "2020-01-01T00:05"], "datetime64[ns]")
    keys = [noise.frame_key(seed, time) for seed in (0, 2**70) for time in times]
    assert len({jax.random.key_data(key).tobytes() for key in keys}) == 4


@pytest.mark.parametrize("pixels", [(0, 0), (-3, 6), (21, -10)])
def test_shifts_are_found_to_a_pixel(pixels):
    wind = np.array([pixels[1], -pixels[0]]) * 1000 / 300
    coarse = coarsen(storm(1, 2, (256, 192), wind=wind, cover=0.5).values)
    coarse[:, :20] = 0  # a dry block takes the motion of the rest
    moved = noise.shifts(*coarse, reach=8)
    assert moved.shape == (2, 256, 192)
    assert np.quantile(np.abs(moved - np.reshape(pixels, (2, 1, 1))), 0.9) < 1


def test_featureless_rain_stands_still():
    assert not noise.shifts(np.zeros((8, 8)), np.zeros((8, 8)), reach=8).any()


def test_carried_noise_stays_white_and_follows_the_shift():
    old, fresh = np.random.default_rng(0).standard_normal((2, 1, 128, 128), "float32")
    new = noise.carried(old, fresh, np.ones((2, 128, 128)) * [[[2.4]], [[-4.6]]], 0.6)
    assert new.std() == pytest.approx(1, abs=0.02)
    assert correlation(new[0, 2:, :-5], old[0, :-2, 5:]) == pytest.approx(0.6, abs=0.02)
    assert_array_equal(new[0, :2], fresh[0, :2])


def test_larger_detail_lasts_longer():
    assert_allclose([noise.memory(t, (m, m), 5) for t, m in ((300, 1e3), (1200, 4e3))], np.exp(-1))
    assert noise.memory(0, (1000, 1000), 0) == 0


def test_detail_moves_with_the_rain(shipped, fine_rain, labelled):
    rain = labelled(coarsen(np.array([fine_rain[0], np.roll(fine_rain[0], 8, 1)])))

    def persistence(lifetime):
        model = shipped.with_settings({"sampler.lifetime": lifetime})
        one, other = np.sqrt(model.predict(rain, members=2)["precip_rate"].values)
        before, after = one - other
        return [correlation(before[:, 8:40], after[:, 8 + k : 40 + k]) for k in (8, 0)]

    along, in_place = persistence(60.0)
    assert along > 0.75 and abs(in_place) < 0.15
    assert 0.15 < persistence(shipped.settings.sampler.lifetime)[0] < 0.6
    assert abs(persistence(0.0)[0]) < 0.15
