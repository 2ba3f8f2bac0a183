import numpy as np
import pytest

from precip_common import InputError
from precip_common.verification import Scores, lpips

safetensors = pytest.importorskip("safetensors.numpy")

# What `lpips.LPIPS(net="vgg")` 0.1.4 gives in PyTorch with `backbone()` for `pictures()`.
REFERENCE = [0.1400647908449173, 0.08173868060112]


def backbone():
    rng, tensors, inputs = np.random.RandomState(0), {}, 3  # this generator's stream is frozen
    for stage, width in zip(lpips.STAGES, (64, 128, 256, 512, 512), strict=True):
        for n in stage:
            weight = rng.uniform(-1, 1, (width, inputs, 3, 3)) * np.sqrt(6 / (9 * inputs))
            tensors[f"features.{n}.weight"] = weight.astype("float32")
            tensors[f"features.{n}.bias"] = rng.uniform(-0.1, 0.1, width).astype("float32")
            inputs = width
    return tensors


def pictures():
    a, b = np.random.RandomState(1).uniform(-1, 1, (2, 35, 37)).astype("float32")
    return np.stack([a, np.maximum(b, 0)]), b[None]


@pytest.fixture(scope="module")
def distance(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vgg")
    safetensors.save_file(backbone(), folder / "model.safetensors")
    return lpips.load(folder)


def test_equals_the_lpips_package(distance):
    a, b = pictures()
    np.testing.assert_allclose(distance(a, b), REFERENCE, rtol=1e-4)
    np.testing.assert_array_equal(distance(a, a), 0)


def test_scores_map_the_range_and_leave_out_padding(distance):
    members, observed = (
        np.pad((p + 1) * 47.5 - 10, ((0, 0), (3, 4), (5, 0)), constant_values=np.nan)
        for p in pictures()
    )
    scores = Scores([10], data_range=(-10, 85), lpips=distance)
    scores.add(np.nan_to_num(members, nan=50)[:, None], observed)
    scores.add(members[:, None, :12], observed[:, :12])  # too small for the network
    assert scores.result()["pooled"]["lpips_vgg"] == pytest.approx(np.mean(REFERENCE), rel=1e-4)


def test_an_absent_or_foreign_backbone_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"timm/vgg16\.tv_in1k"):
        lpips.load(tmp_path)
    safetensors.save_file({"other": np.zeros(1)}, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match=r"features\.0\.weight"):
        lpips.load(tmp_path)
