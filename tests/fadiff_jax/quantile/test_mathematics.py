import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scores
import xarray as xr
from numpy.testing import assert_allclose
from scipy import integrate, ndimage, stats

from fadiff_jax.quantile import losses, noise, phases
from fadiff_jax.quantile.distribution import KNOTS, gather, normal_score, quantile
from fadiff_jax.quantile.scene import MAPS, RAIN, describe, named
from precip_common.datasets.synthetic import storm

RNG = np.random.default_rng(0)


def test_phases_interpolate_and_average_as_frames_do():
    cells, frames = RNG.random((2, 5, 6), "float32"), RNG.random((2, 20, 24), "float32")
    expected = jax.image.resize(cells, frames.shape, "linear")
    assert_allclose(phases.to_frames(phases.interpolate(cells)), expected, atol=1e-6)
    split = phases.to_phases(frames)
    assert_allclose(phases.cell_means(split), frames.reshape(2, 5, 4, 6, 4).mean((2, 4)), 1e-5)
    pairs = frames.reshape(2, 10, 2, 12, 2).mean((2, 4)).repeat(2, 1).repeat(2, 2)
    assert_allclose(phases.to_frames(phases.pair_means(split)), pairs, 1e-5)


def test_gather_is_scipys_bilinear_sample():
    maps, points = RNG.random((1, 7, 9, 2), "float32"), RNG.uniform(-2, 10, (1, 50, 2))
    expected = ndimage.map_coordinates(maps[0, ..., 1], points[0].T, order=1, mode="nearest")
    assert_allclose(gather(maps, points)[0, :, 1], expected, atol=2e-3)


def test_the_quantile_function_joins_its_knots_and_inverts():
    slopes, z = RNG.uniform(0.1, 2, len(KNOTS) - 1).astype("float32"), np.linspace(-3.5, 3.5, 29)
    heights = np.append(0, np.cumsum(slopes * np.diff(KNOTS)))
    values = quantile(jnp.full(29, 0.4), slopes, z)
    assert_allclose(values, 0.4 + np.interp(z, KNOTS, heights) - heights[KNOTS.index(0)], atol=1e-5)
    assert_allclose(normal_score(jnp.full(29, 0.4), slopes, values), z, atol=1e-3)


def test_noise_is_standard_keeps_the_rains_direction_and_moves_with_it():
    bands = ndimage.gaussian_filter(RNG.standard_normal((4, 64, 64)), (0, 1.5, 8), mode="wrap")
    waves = noise.Waves(noise.power_of(bands)[:, :33], jnp.array([0.0, 3.0]), jnp.zeros(3))

    def draw(key):
        state = noise.start(noise.init(), jax.random.fold_in(key, 0), waves, 6)
        return noise.advance(noise.init(), key, waves, state, jnp.arange(7.0, 9))[1]

    fields = np.concatenate(jax.jit(jax.vmap(draw))(jax.random.split(jax.random.key(0), 30)))

    def correlation(lead, *shift):
        return (np.roll(fields[:, 0], shift, (1, 2)) * fields[:, lead]).mean()

    assert fields.std() == pytest.approx(1, abs=0.05)
    assert correlation(0, 0, 6) > 0.6 > 0.3 > correlation(0, 6, 0)
    assert np.argmax([correlation(1, 0, shift) for shift in range(-6, 7)]) == 6 + 3


def test_the_ceiling_follows_the_rain_ignores_specks_and_is_zero_far_away():
    rain = np.zeros((2, 16, 1200), "float32")
    rain[..., :40], rain[:, 8, 600] = 10, 20
    scene = jax.jit(describe)(rain, np.zeros((2, 16, 1200), "float32"), jnp.array([1e3, 300]))
    assert scene.maps.shape[-1] == len(MAPS)
    ceiling = RAIN.expand(named(scene.maps, "ceiling"))[2, :, 0]
    assert_allclose(ceiling[np.array([0, 150])], [1.2 * 10 + 25, 4 * 20 / 16 + 3], rtol=0.02)
    assert not ceiling[75] and not ceiling[220:].any()
    assert RAIN.expand(scene.about[2]) == pytest.approx(1)  # the floor, at its highest


def test_the_crps_of_members_is_that_of_the_scores_package():
    members, truth = RNG.gamma(1, 2, (8, 30)), RNG.gamma(1, 2, 30)
    arrays = xr.DataArray(members, dims=("member", "x")), xr.DataArray(truth, dims="x")
    for fairness, method in ((1, "ecdf"), (8 / 7, "fair")):
        expected = scores.probability.crps_for_ensemble(*arrays, "member", method=method)
        assert losses.crps(members, truth, fairness).mean() == pytest.approx(expected.item(), 1e-5)


def test_the_quantile_loss_is_the_weighted_pinball_integral():
    class Fixed:  # a median of 2, and a slope of 0.2
        def encode(self, *_):
            return None

        def head(self, *_):
            return jnp.array([[[2, 0, 0, *[0.2] * 7]]])

    rain = storm(0, 1, (4, 4)).values[..., None] * np.zeros(len(MAPS), "float32")
    batch = {"maps": rain, "about": np.array([[0, 0, 0.2]]), "carried": np.zeros((1, 1, 4, 2))}
    batch |= {"truth": np.array([[[9, 9, np.nan, 9]]]), "share": np.ones((1, 1)), "places": None}
    terms = losses.quantile_loss(Fixed(), None, batch, jax.random.key(0), -1)

    def pinball(z):
        error = float(RAIN.compress(9.0)) - 2 - 0.2 * z
        return np.exp(-(z**2) / 4.5) * error * (stats.norm.cdf(z) - (error < 0))

    step = losses.SCORES[1] - losses.SCORES[0]
    area = integrate.quad(pinball, losses.SCORES[0] - step / 2, losses.SCORES[-1] + step / 2)[0]
    assert terms["scaled"][0] == pytest.approx(area / step / 3 / 0.1, rel=0.03)
