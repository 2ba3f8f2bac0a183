import dataclasses

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage, special

from edgegeo_jax import edge_module
from edgegeo_jax.first_stage import CentralDifferenceConv, Estimate
from edgegeo_jax.model import EdgeGeoDiff, Guide, Scales
from edgegeo_jax.settings import TERRAIN_FACTORS, Denoiser, Model
from precip_common.diffusion.schedules import signal_and_noise

SMALL = Denoiser(8, (1, 2), 1, 1, geo_width=4, geo_kernels=(3,))


def shapes(init, *args):
    return jax.eval_shape(init, jax.random.key(0), *args)


def count(params):
    return sum(array.size for array in jax.tree.leaves(params))


def random_like(params):
    rng = np.random.default_rng(0)
    return jax.tree.map(lambda a: rng.normal(0, 0.3, a.shape).astype("float32"), params)


def test_central_difference_convolution_follows_its_definition():
    layer, x = CentralDifferenceConv(1, 0.7), np.random.default_rng(1).normal(size=(1, 6, 7, 1))
    variables = random_like(shapes(layer.init, x))
    kernel, bias = variables["params"]["kernel"][..., 0, 0], variables["params"]["bias"]
    plain = ndimage.correlate(x[0, ..., 0], kernel, mode="constant")
    expected = plain - 0.7 * x[0, ..., 0] * kernel.sum() + bias
    assert_allclose(jax.jit(layer.apply)(variables, x)[0, ..., 0], expected, atol=1e-5)


def test_the_papers_sizes():
    bare = EdgeGeoDiff(Model(unet=Denoiser(geo_encoder=False, edge_module=False)))
    assert count(shapes(bare.init_first)) == 23_728
    assert count(shapes(bare.init_diffusion)) == pytest.approx(103.1e6, abs=0.05e6)


@pytest.mark.parametrize(
    ("unet", "factors", "parts", "channels"),
    [
        ({}, TERRAIN_FACTORS, {"edges", "terrain"}, 8),
        ({"edge_module": False}, TERRAIN_FACTORS[:1], {"terrain"}, 1),
        ({"geo_encoder": False}, TERRAIN_FACTORS, {"edges"}, None),
        ({"edge_module": False}, (), set(), None),
    ],
)
def test_ablations_remove_their_modules(unet, factors, parts, channels):
    settings = Model(unet=dataclasses.replace(SMALL, **unet), terrain_factors=factors)
    params = shapes(EdgeGeoDiff(settings).init_diffusion)
    assert set(params["conditioner"]) - {"Conv_0"} == parts
    assert ("edge_1" in params["unet"]) == ("edges" in parts)
    if channels:
        assert params["conditioner"]["terrain"]["Conv_0"]["kernel"].shape[2] == channels


@pytest.mark.parametrize("window", [0, 2])
def test_edges_and_features_query_each_other(monkeypatch, window):
    own, edges = np.random.default_rng(0).normal(size=(2, 1, 4, 4, 9)).astype("float32")
    monkeypatch.setattr(edge_module, "_query_key_value", lambda *_: own)
    module = edge_module.EdgeIntegration(Denoiser(edge_window=window), "float32")
    features = np.ones((1, 4, 4, 3), "float32")
    variables = random_like(shapes(module.init, features, edges))
    result = jax.jit(module.apply)(variables, features, edges)

    side = window or 4
    (qf, kf, vf), (qe, ke, ve) = (
        np.split(a[0, :side, :side].reshape(-1, 9), 3, 1) for a in (own, edges)
    )
    ways = [special.softmax(q @ k.T / 3**0.5, 1) @ v for q, k, v in ((qf, ke, ve), (qe, kf, vf))]
    last = variables["params"]["Conv_0"]
    expected = 1 + np.hstack(ways) @ last["kernel"][0, 0] + last["bias"]
    assert_allclose(result[0, :side, :side].reshape(-1, 3), expected, atol=1e-5)


def test_direct_diffusion_ignores_the_first_stage_as_a_centre():
    estimate = Estimate(np.full((1, 4, 4), 9.0), np.full((1, 4, 4), 0.5))
    for options, expected in [
        ({}, (9, 2)),
        ({"space": "root"}, (3, 1)),
        ({"residual": False}, (0, 2)),
    ]:
        centre, scale = EdgeGeoDiff(Model(**options), Scales(target=2.0)).frame(estimate)
        assert (np.mean(centre), np.mean(scale)) == expected


@pytest.mark.parametrize(
    ("prediction", "calls", "tolerance"),
    [("noise", 0, 0.03), ("noise", 10, 0.1), ("velocity", 4, 0.05)],
)
def test_samplers_draw_a_known_residual(monkeypatch, prediction, calls, tolerance):
    """With the exact denoiser of N(0.3, 0.8^2), a member is centre + scale x that."""

    def exact(self, params, guide, z, log_snr):
        alpha, sigma = signal_and_noise(log_snr, z)
        noise = sigma * (z - 0.3 * alpha) / (0.64 * alpha**2 + sigma**2)
        return noise if prediction == "noise" else (noise - sigma * z) / alpha

    monkeypatch.setattr(EdgeGeoDiff, "output", exact)
    model, shape = EdgeGeoDiff(Model(prediction=prediction), Scales(peak=100)), (1, 64, 64)
    noises = np.random.default_rng(0).standard_normal((1501, *shape), "float32")

    @jax.jit
    def sample(noises):
        guide = Guide(np.ones((1, 16, 16)), np.full(shape, 20.0), np.full(shape, 2.0), None)
        return model.sample(None, guide, noises[-1], calls, lambda step: noises[step])

    member = np.asarray(sample(noises))
    assert member.mean() == pytest.approx(20.6, abs=0.08)
    assert member.std() == pytest.approx(1.6, rel=tolerance)
