"""Operators, losses and terrain factors against their definitions."""

import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from scipy import ndimage

from edgegeo_jax import analysis, grids, losses
from edgegeo_jax.settings import TERRAIN_FACTORS
from edgegeo_jax.terrain import terrain_channels, terrain_factors
from precip_common.numerics.filters import coarsen

ERROR = np.random.default_rng(0).normal(size=(2, 16, 16)).astype("float32")
ROW, COLUMN = np.mgrid[:24, :24].astype("float32")
INSIDE = np.s_[2:-2, 2:-2]


def factors(elevation, spacing=(800.0, 600.0)):
    return jax.device_get(terrain_factors(elevation, np.array(spacing, "float32")))


def test_bicubic_is_pillows():
    expected = np.asarray(Image.fromarray(ERROR[0]).resize((64, 64), Image.Resampling.BICUBIC))
    assert_allclose(jax.jit(grids.bicubic)(ERROR[0]), expected, atol=1e-5)


def test_conserve_scales_clips_and_fills():
    fine = np.ones((4, 16), "float32")
    fine[0, 0], fine[1, 1], fine[:, 4:8] = 3, -5, -1
    result = np.asarray(jax.jit(grids.conserve)(fine, np.array([[17, 2, 0, 1e-20]], "float32")))
    assert_allclose(result[:2, :2], [[48, 16], [16, 0]], rtol=1e-6)
    assert_allclose(result[:, 4:], np.tile(np.repeat([2, 0, 1e-20], 4), (4, 1)), rtol=1e-6)


def test_missing_cells_take_the_nearest_value():
    assert grids.fill_missing(np.array([[1, np.nan, np.nan, 4]])).tolist() == [[1, 1, 4, 4]]
    assert grids.fill_missing(np.full((1, 2), np.nan)).tolist() == [[0, 0]]


def test_fourier_losses_follow_numpys_transform():
    one, other = np.fft.fft2(ERROR, norm="ortho")
    fft, amplitude = jax.jit(lambda a, b: (losses.fft_loss(a - b), losses.amplitude_loss(a, b)))(
        ERROR[:1], ERROR[1:]
    )
    assert_allclose(fft, np.mean(abs(one - other) ** 2), rtol=1e-5)
    assert_allclose(amplitude, np.mean((abs(one) - abs(other)) ** 2), rtol=1e-5)


def test_haar_loss_weighs_differences_of_block_means():
    means = [np.kron(coarsen(ERROR, 2**j), np.ones((2**j, 2**j))) for j in range(5)]
    expected = sum(4**j * ((means[j - 1] - means[j]) ** 2).mean((1, 2)) for j in range(1, 5))
    assert_allclose(jax.jit(losses.haar_loss)(ERROR), expected, rtol=1e-5)


def test_edge_loss_is_charbonnier_and_skips_the_rim_of_a_gap():
    loss, observed = jax.jit(losses.edge_loss), np.ones(ERROR.shape, bool)
    expected = np.hypot(ndimage.laplace(ERROR[0], mode="nearest"), 1e-3).mean()
    assert_allclose(loss(ERROR, observed)[0], expected, rtol=1e-5)
    observed[:, 5:9] = False
    assert_allclose(loss(observed.astype("float32"), observed), 1e-3, rtol=1e-5)


def test_spread_loss_is_least_at_the_mean_absolute_error():
    best = np.abs(ERROR).mean()
    values = [jax.jit(losses.spread_loss)(ERROR, best * k, True).sum() for k in (0.95, 1, 1.05)]
    assert np.argmin(values) == 1


@pytest.mark.parametrize(
    ("east", "north", "aspect"), [(0, -0.1, 0), (-0.1, 0, 90), (0, 0.1, 180), (0.1, 0.1, 225)]
)
def test_a_plane_on_oblong_pixels(east, north, aspect):
    found = factors(2000 + east * 600 * COLUMN - north * 800 * ROW)
    expected = {
        "slope": np.degrees(np.arctan(np.hypot(east, north))),
        "aspect": aspect,
        "slope_gradient": 0,
        "aspect_gradient": 0,
        "relief": 2 * (600 * abs(east) + 800 * abs(north)),
        "roughness": np.sqrt(1 + east**2 + north**2),
    }
    for name, value in expected.items():
        assert_allclose(found[name][INSIDE], value, atol=2e-3, err_msg=name)


def test_a_cone_has_no_seam_at_north():
    radius = np.hypot(ROW - 11.5, COLUMN - 11.5)
    turning = factors(3000 - 100 * radius, (1000, 1000))["aspect_gradient"]
    expected = np.degrees(np.arctan(np.degrees(1 / (1000 * radius))))
    ring = (radius > 5) & (radius < 9)
    assert_allclose(turning[ring], expected[ring], rtol=0.03)


def test_flat_ground_has_no_aspect_and_a_void_spoils_only_its_stencil():
    elevation = np.zeros((24, 24), "float32")
    elevation[10, 10] = np.nan
    channels, known = jax.jit(terrain_channels, static_argnums=2)(
        elevation, np.ones(2), TERRAIN_FACTORS
    )
    assert channels.shape[-1] == 8
    assert not np.any(channels)
    assert (np.maximum(abs(ROW - 10), abs(COLUMN - 10)) > 2).tolist() == known.tolist()


def test_the_analysis_finds_a_factor_that_correlation_misses():
    pytest.importorskip("sklearn")
    elevation = np.random.default_rng(0).uniform(0, 2000, (24, 24)).astype("float32")
    pixels = analysis.terrain_pixels((elevation - 1000) ** 2, elevation, (800, 600), seed=0)
    *rows, fit = analysis.terrain_table(pixels, forest=True)
    assert rows[0]["factor"] == "elevation"
    assert abs(rows[0]["correlation"]) < 0.15
    assert rows[0]["importance"] > 0.9
    assert fit["importance"] > 0.8


def test_every_factor_is_unknown_around_a_void_of_a_large_grid():
    elevation = np.indices((256, 256), "float32").sum(0)
    elevation[9, 9] = np.nan
    voids = {name: int(np.isnan(factor).sum()) for name, factor in factors(elevation).items()}
    windows = {"elevation": 1, "slope_gradient": 25, "aspect_gradient": 25}
    assert voids == dict.fromkeys(voids, 9) | windows


def test_relative_loss_weighs_each_cell_by_its_own_rain():
    coarse, error = np.array([[[0.8, 3.8]]], "float32"), np.full((1, 4, 8), 2, "float32")
    assert losses.relative_loss(error, coarse)[0] == pytest.approx((4 / 1 + 4 / 8) / 2)


@pytest.mark.parametrize("name", ["crps", "texture", "spectrum"])
def test_the_members_scores_are_least_at_the_true_spread(name):
    noises = np.random.default_rng(0).standard_normal((3, 64, 16, 16), "float32")
    crps = functools.partial(losses.crps_loss, coarse=np.ones((64, 4, 4)))
    loss = jax.jit(crps if name == "crps" else getattr(losses, f"{name}_loss"))
    values = [loss([k * noises[0], k * noises[1], noises[2]]).mean() for k in (0.8, 1, 1.25)]
    assert np.argmin(values) == 1


def test_a_smooth_window_weighs_more():
    coarse = np.array([[[0.98, 0]]] * 2, "float32")
    spread = np.ones((2, 4, 8), "float32") * [[[0.1]], [[0.025]]]
    assert_allclose(losses.smoothness(spread, coarse), [1, 4], rtol=0.01)
