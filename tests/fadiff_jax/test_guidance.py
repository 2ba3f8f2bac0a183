import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

from fadiff_jax import format1, guidance
from fadiff_jax.format1 import NOISE_FIELDS, noise_fields
from precip_common.datasets.synthetic import storm
from precip_common.diffusion.strata import stratify

guide = jax.jit(format1.guide, static_argnums=2)
FLOW = np.zeros((2, 64, 64), "float32") + np.array([0, 4], "float32")[:, None, None]
FRAMES = np.sqrt(storm(0, 6, (64, 64), wind=(40 / 3, 0), lifetime=np.inf, cover=0.6).values)
TRENDS = slice(15, 19)


def test_the_advected_frame_is_the_future_of_a_frozen_storm():
    guided = guide(FRAMES[:4], FLOW, 2)
    np.testing.assert_allclose(guided["advected"][..., 8:], FRAMES[4:, :, 8:], atol=2e-3)
    np.testing.assert_allclose(guided["shift"][1], np.broadcast_to([0, -2], (16, 16, 2)), atol=1e-5)
    assert guided["features"].shape == (2, 16, 16, len(guidance.FEATURES))
    np.testing.assert_allclose(guided["features"][..., TRENDS], 0, atol=1e-2)


def test_growth_shows_as_the_same_trend_when_a_frame_is_missing():
    growing = FRAMES[:4] + 0.1 * np.arange(4, dtype="float32")[:, None, None]
    gappy = growing.copy()
    gappy[1] = np.nan
    for frames in (growing, gappy):
        trends = guide(frames, FLOW, 2)["features"][0, 8, 10, TRENDS]
        np.testing.assert_allclose(trends, [0.6, 0.6, 1.2, 1.2], rtol=0.03)


def test_noise_has_unit_variance_and_moves_with_the_rain():
    white = np.random.default_rng(0).standard_normal((60, 3, 24, 24, NOISE_FIELDS), "float32")
    shift = np.zeros((3, 24, 24, 2), "float32")
    shift[..., 1] = -3 * np.arange(1, 4)[:, None, None]
    fields = np.asarray(jax.jit(jax.vmap(noise_fields, (0, None)))(white, shift))
    np.testing.assert_allclose(fields.std((0, 1, 2, 3)), 1, atol=0.15)
    fine = fields[..., 0]
    along = (fine[:, 1, :, 9:-3] * fine[:, 2, :, 12:]).mean()
    assert abs(along - 0.7 * np.sqrt(2 / 3)) < 0.05
    assert abs((fine[:, 1, :, 12:] * fine[:, 2, :, 12:]).mean()) < 0.05


def test_stratified_noise_is_normal_continuous_and_fills_every_stratum():
    @jax.jit
    def all_four(fields):
        return [stratify(fields[k], jnp.delete(fields, k, 0)) for k in range(4)]

    fields = np.random.default_rng(0).standard_normal((4, 20_000), "float32")
    moved = np.array(all_four(fields))
    assert stats.kstest(moved[0], "norm").pvalue > 0.01
    strata = np.sort(stats.norm.cdf(np.concatenate([moved, -moved])) * 8, 0).astype(int)
    assert (strata == np.arange(8)[:, None]).mean() > 0.9999
    crossing = np.array(
        [np.linspace(-2, 2, 20_000), *np.full((3, 20_000), [[0.3], [-0.9], [1.4]])], "float32"
    )
    assert np.abs(np.diff(all_four(crossing))).max() < 0.01
