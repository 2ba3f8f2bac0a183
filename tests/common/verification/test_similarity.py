import numpy as np
import pytest

from precip_common.verification.similarity import split_bands


def test_ssim_and_psnr_equal_scikit_images(showers, pooled):
    metrics = pytest.importorskip("skimage.metrics")
    observed = showers((2, 24, 28))
    forecast = np.roll(observed, 1, -1) * np.float32([[[0.9]], [[3]]])
    ours = pooled(forecast[None], observed, data_range=30, image=True)
    options = {"data_range": 30, "gaussian_weights": True, "use_sample_covariance": False}
    ssim = metrics.structural_similarity(forecast, observed, channel_axis=0, **options)
    psnr = metrics.peak_signal_noise_ratio
    frames = [psnr(o, f, data_range=30) for o, f in zip(observed, forecast, strict=True)]
    assert ours["ssim"] == pytest.approx(ssim, rel=1e-4)
    assert ours["psnr"] == pytest.approx(psnr(observed, forecast, data_range=30))
    assert ours["frame_psnr"] == pytest.approx(np.mean(frames))


def test_the_bands_part_waves_and_add_up():
    waves = np.cos(2 * np.pi * np.array([2, 15, 28])[:, None, None] * np.indices((9, 60))[1] / 60)
    bands = split_bands(waves.sum(0), (1, 1))
    np.testing.assert_allclose(bands, waves, atol=2e-3)
    np.testing.assert_allclose(bands.sum(0), waves.sum(0), atol=1e-5)


def test_pixel_noise_lowers_only_the_high_band(showers, pooled):
    observed = showers((1, 24, 28))
    forecast = observed + np.indices(observed.shape).sum(0) % 2 * 2 - 1
    scores = pooled(forecast[None], observed, data_range=30, bands=True)
    assert (scores["ssim_low"], scores["ssim_mid"]) == pytest.approx((1, 1), abs=1e-3)
    assert scores["ssim_high"] < 0.5
