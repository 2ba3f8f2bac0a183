import numpy as np
import pytest

from precip_common.verification.spectra import WAVELENGTHS


def test_white_noise_has_its_variance_in_every_ring(pooled):
    noise = np.random.default_rng(0).normal(5, 2, (1, 20, 90, 151))
    scores = pooled(noise, noise[0], spectra=True)
    np.testing.assert_allclose(scores["spectrum"][8:], 4, rtol=0.2)
    assert scores["psd_mse"] == scores["psd_mse_high"] == scores["spectral_distance"] == 0


@pytest.mark.parametrize("spacing", [(1000, 1000), (2000, 1000), (700, 1000)])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_wave_lands_in_its_ring_on_any_grid_and_in_any_direction(pooled, spacing, axis):
    position = np.indices((201, 330))[axis] * spacing[axis] / max(spacing)
    wave = 1 + np.cos(2 * np.pi * position / WAVELENGTHS[20])
    scores = pooled(wave[None, None], wave[None], spacing=spacing, spectra=True)
    assert np.nanargmax(scores["observed_spectrum"]) == 20


def test_ten_times_the_rain_is_ten_decibels_and_the_same_shape(showers, pooled):
    rain = showers((1, 70, 83))
    scores = pooled(10 * rain[None], rain, spectra=True)
    assert scores["spectral_distance"] == pytest.approx(10)
    assert scores["psd_mse"] == pytest.approx(0, abs=1e-12)


def test_only_the_high_passed_error_ignores_a_long_wave(pooled):
    noise = np.random.default_rng(0).random((1, 128, 128))
    scores = pooled(noise[None] + np.cos(np.arange(128) / 6), noise, spectra=True)
    assert scores["psd_mse"] > 1e-3
    assert scores["psd_mse_high"] < 1e-9
