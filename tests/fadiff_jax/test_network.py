import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fadiff_jax.autoencoder import coders
from fadiff_jax.model import FADiff
from fadiff_jax.network import FahtNet, LayerNorm, drop_path
from fadiff_jax.scaling import Scaling
from fadiff_jax.settings import Autoencoder, Denoiser, Model

SMALL = Denoiser(width=8, depth=1, heads=2)
RNG = np.random.default_rng(0)
NOISY, PAST = RNG.standard_normal((2, 1, 2, 4, 16, 4), "float32")
TIME = np.full(1, 0.5, "float32")


def count(shapes):
    return sum(leaf.size for leaf in jax.tree.leaves(shapes))


def shapes_of(network):
    return jax.eval_shape(network.init, jax.random.key(0), NOISY, TIME, PAST)


def randomised(network):
    return jax.tree.map(lambda a: RNG.normal(0, 0.3, a.shape).astype("float32"), shapes_of(network))


def test_paper_sizes():
    key = jax.random.key(0)
    assert count(jax.eval_shape(FADiff(Model(), Scaling()).init, key)) == pytest.approx(
        66e6, rel=0.01
    )
    encoder, decoder = coders(Autoencoder(), jnp.float32)
    both = [
        jax.eval_shape(encoder.init, key, np.zeros((1, 8, 8, 1), "f")),
        jax.eval_shape(decoder.init, key, NOISY[0]),
    ]
    assert count(both) == pytest.approx(55.4e6, rel=0.01)


@pytest.mark.parametrize("convolution", [False, True])
@pytest.mark.parametrize("frequency", ["none", "paper"])
def test_each_row_of_the_ablation_has_its_modules(convolution, frequency):
    settings = dataclasses.replace(SMALL, convolution=convolution, frequency=frequency)
    block = shapes_of(FahtNet(settings))["params"]["block0"]
    assert ("frequency" in block) == (frequency == "paper")
    assert ("depthwise" in block["local"]) == convolution


@pytest.mark.parametrize(("window", "reaches"), [(0, True), (2, False)])
def test_attention_joins_all_frames_within_its_reach(window, reaches):
    network = FahtNet(dataclasses.replace(SMALL, depth=0, convolution=False, window=window))
    params, apply = randomised(network), jax.jit(network.apply)
    nudged = PAST.copy()
    nudged[0, 0, 0, 0] += 3
    change = np.abs(apply(params, NOISY, TIME, nudged) - apply(params, NOISY, TIME, PAST))
    assert change[0, -1, 3, 3].max() > 1e-5
    assert (change[0, -1, 3, -1].max() > 1e-6) == reaches


def test_remat_and_bfloat16_compute_the_same_function():
    params = randomised(FahtNet(SMALL))
    plain = jax.jit(FahtNet(SMALL).apply)(params, NOISY, TIME, PAST)
    other = jax.jit(FahtNet(SMALL, jnp.bfloat16, remat=True).apply)(params, NOISY, TIME, PAST)
    assert other.dtype == jnp.float32
    assert np.std(other - plain) < 0.05 * np.std(plain)


@pytest.mark.parametrize("backend", ["cpu", "tpu"])
def test_each_form_of_the_layer_norm_is_flaxs(backend, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    x, (scale, bias) = 3 * NOISY + 1, RNG.standard_normal((2, 4), "float32")
    params = {"params": {"scale": scale, "bias": bias}}
    expected = nn.LayerNorm().apply(params, x)
    np.testing.assert_allclose(LayerNorm().apply(params, x), expected, atol=1e-4)


def test_drop_path_is_unbiased_and_rises_with_depth():
    kept = np.asarray(drop_path(jax.random.key(0), SMALL, 5000))
    np.testing.assert_allclose(kept.mean(0), 1, atol=0.02)
    np.testing.assert_allclose((kept == 0).mean(0), [0, 0.05, 0.1], atol=0.015)


@pytest.mark.parametrize("scaling", [Scaling(), Scaling((0, 255))])
def test_scaling_round_trips(scaling):
    values = np.array([0, 0.5, 5, 200, np.nan], "float32")
    assert scaling.compress(values)[0] == scaling.dry
    np.testing.assert_allclose(scaling.expand(scaling.compress(values)), values, rtol=1e-4)
