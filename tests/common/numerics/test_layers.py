import jax
import numpy as np
import pytest
from scipy import ndimage, special

from precip_common.numerics import forms, layers
from precip_common.training.devices import AXIS, make_mesh


def random(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, "float32")


@pytest.mark.parametrize("form", [forms.depthwise_by_slices, forms.depthwise_by_planes])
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
        gradient(forms.depthwise_by_slices), gradient(forms.depthwise_by_planes), strict=True
    )
    for ours, plain in pairs:
        np.testing.assert_allclose(ours, plain, atol=1e-5)


@pytest.mark.parametrize("tokens", [6, forms.MANY_TOKENS])
def test_attention_is_its_formula(tokens):
    q, k, v = random(3, 1, tokens, 2, 8)
    weights = special.softmax(np.einsum("bqhd,bkhd->bhqk", q, k) / np.sqrt(8), -1)
    expected = np.einsum("bhqk,bkhd->bqhd", weights, v)
    np.testing.assert_allclose(jax.jit(forms.attention)(q, k, v), expected, atol=1e-5)


def test_long_attention_has_the_plain_gradient_and_gathers_no_batch():
    by_example = jax.NamedSharding(make_mesh(4), jax.P(AXIS))
    inputs = jax.device_put(list(random(3, 4, forms.MANY_TOKENS, 2, 8)), by_example)
    ours, plain = (
        jax.jit(jax.grad(lambda x, form=form: (form(*x) ** 2).sum())).lower(inputs).compile()
        for form in (forms.attention, jax.nn.dot_product_attention)
    )
    np.testing.assert_allclose(ours(inputs), plain(inputs), atol=1e-4)
    assert "all-gather" not in ours.as_text()
    halved = jax.jit(forms.attention)(*(x.astype("bfloat16") for x in inputs))
    np.testing.assert_allclose(halved.astype("float32"), forms.attention(*inputs), atol=0.02)


def test_gpus_ask_cudnn_for_attention_in_bfloat16_only(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax.nn, "dot_product_attention", lambda *_, implementation: implementation)
    x = np.ones((1, 16, 2, 64), "float32")
    np.testing.assert_allclose(forms.attention(x, x, x), x, rtol=1e-6)
    assert forms.attention(*[x.astype(jax.numpy.bfloat16)] * 3) == "cudnn"


def test_pixel_shuffle_inverts_patches_and_is_row_major():
    x = random(2, 8, 12, 1)
    patches = layers.to_patches(x, 4)
    assert patches[1, 1, 2, 4 * 3 + 1] == x[1, 4 + 3, 8 + 1, 0]
    np.testing.assert_array_equal(layers.from_patches(patches, 4), x)
