import re

import jax
import numpy as np
import pytest
from scipy import ndimage

from motion3d_jax import data, stages
from motion3d_jax.network import MotionNet, fill_gaps, to_dbr
from motion3d_jax.settings import Model, Settings
from motion3d_jax.unet import Convolution
from precip_common.configs import slovak
from precip_common.settings import changed, from_config

SMALL = {"data.size": 24, "train.scales": 1}


def test_the_papers_parameter_counts():
    rain = jax.ShapeDtypeStruct((1, 8, 32, 48), "float32")
    params = jax.eval_shape(MotionNet(Model()).init, jax.random.key(0), rain)["params"]
    blocks = [params["UNet_0"][f"block{n}"] for n in range(9)]
    counts = [sum(array.size for array in jax.tree.leaves(part)) for part in (params, *blocks)]
    assert counts[0] == 5_884_050
    assert counts[1:6] == [7376, 41_536, 166_016, 663_808, 2_654_720]
    assert counts[6:] == [1_769_728, 442_496, 110_656, 27_680]


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_the_convolution_is_three_dimensional_with_repeated_edges(backend, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    rng = np.random.default_rng(0)
    x, kernel = rng.normal(size=(4, 5, 6, 2)), rng.normal(size=(3, 3, 3, 2))
    folded = kernel.transpose(1, 2, 0, 3).reshape(3, 3, 6, 1)
    params = {"params": {"Conv_0": {"kernel": folded, "bias": np.zeros(1)}}}
    found = jax.jit(Convolution(1).apply)(params, x[None])[0, ..., 0]
    expected = sum(ndimage.correlate(x[..., c], kernel[..., c], mode="nearest") for c in (0, 1))
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_the_papers_step_suits_a_card_of_24_gb(pretending):
    """JAX takes 18 GB of it. Half must stay free for the state and the block at work."""
    settings = from_config(Settings, slovak.get_config())
    source = data.open_source(changed(settings, {"data.synthetic": True} | SMALL), settings.frames)
    stage, key = stages.motion_stage(settings, source), jax.random.key(0)

    def saved(params, rain):
        return jax.vjp(lambda p: stage.loss(p, {"rain": rain}, key, 0)["loss"], params)[1]

    with pretending("cuda"):
        rain = jax.ShapeDtypeStruct((stage.settings.batch, 24, 512, 512), "float32")
        program = jax.make_jaxpr(saved)(jax.eval_shape(stage.init, key), rain)
    assert sum(x.size * x.dtype.itemsize for x in program.out_avals) < 9e9
    shapes = set(re.findall(r"\w\[([\d,]+)\]", str(program)))
    largest = max(np.prod([int(n) for n in shape.split(",")]) for shape in shapes)
    assert 8 * 8 * 512**2 * 48 <= largest < 2**31  # cuDNN indexes with 32 bits


def test_dbr():
    found = jax.jit(to_dbr)(np.array([0, 0.09, 0.1, 1, 100, np.nan]))
    np.testing.assert_allclose(found, [-15, -15, -10, 0, 20, np.nan], atol=1e-5)


def test_a_missing_frame_is_rebuilt_from_the_latest(slide):
    rain = slide((10, 0), shape=(32, 48)).values
    holed = rain.copy()
    holed[5] = np.nan
    guess = np.zeros((2, 4, 6), "float32") + np.float32([0, 3])[:, None, None]
    filled = jax.jit(fill_gaps)(holed, guess)
    np.testing.assert_allclose(filled[..., :-7], rain[..., :-7], atol=1e-2)
    assert rain[5].max() > 1
