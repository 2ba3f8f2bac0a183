import jax
import numpy as np
import pytest
from scipy import ndimage, special

from precip_common import layers


def random(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, "float32")


@pytest.mark.parametrize("form", [layers.depthwise_by_slices, layers.depthwise_by_planes])
@pytest.mark.parametrize(("space", "taps"), [((4, 5, 7), (3, 3, 3)), ((6, 9), (1, 5))])
def test_both_depthwise_forms_are_a_correlation(form, space, taps):
    x, kernel = random(1, *space, 2), random(*taps, 2)
    expected = [ndimage.correlate(x[0, ..., c], kernel[..., c], mode="constant") for c in (0, 1)]
    np.testing.assert_allclose(jax.jit(form)(x, kernel)[0], np.stack(expected, -1), atol=1e-5)


def test_the_written_depthwise_gradient_is_the_convolutions():
    x, kernel = random(2, 4, 5, 7, 3), random(3, 3, 3, 3)

    def gradient(form):
        return jax.jit(jax.grad(lambda *a: (form(*a) ** 2).mean(), (0, 1)))(x, kernel)

    pairs = zip(
        gradient(layers.depthwise_by_slices), gradient(layers.depthwise_by_planes), strict=True
    )
    for ours, plain in pairs:
        np.testing.assert_allclose(ours, plain, atol=1e-5)


def test_attention_is_its_formula():
    q, k, v = random(3, 1, 6, 2, 8)
    weights = special.softmax(np.einsum("bqhd,bkhd->bhqk", q, k) / np.sqrt(8), -1)
    expected = np.einsum("bhqk,bkhd->bqhd", weights, v)
    np.testing.assert_allclose(jax.jit(layers.attention)(q, k, v), expected, atol=1e-5)


def test_gpus_ask_cudnn_for_attention_in_bfloat16_only(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax.nn, "dot_product_attention", lambda *_, implementation: implementation)
    x = np.zeros((1, 3072, 8, 64), "float32")
    assert layers.attention(x, x, x) == "xla"
    assert layers.attention(*[x.astype(jax.numpy.bfloat16)] * 3) == "cudnn"


def test_pixel_shuffle_inverts_patches_and_is_row_major():
    x = random(2, 8, 12, 1)
    patches = layers.to_patches(x, 4)
    assert patches[1, 1, 2, 4 * 3 + 1] == x[1, 4 + 3, 8 + 1, 0]
    np.testing.assert_array_equal(layers.from_patches(patches, 4), x)
