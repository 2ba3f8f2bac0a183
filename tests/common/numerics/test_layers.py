import functools

import jax
import numpy as np
import pytest
from scipy import ndimage, special

from precip_common.backend import compute_dtype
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


def with_gradients(form, *inputs):
    return jax.jit(lambda *a: [form(*a), *jax.grad(lambda *a: (form(*a) ** 2).mean(), (0, 1))(*a)])(
        *inputs
    )


@pytest.mark.parametrize("shape", [(3, 19, 23), (2, 1, 1)])  # over one run, and under
def test_the_gradient_by_runs_is_the_convolutions(shape):
    x, kernel = random(*shape, 2), random(3, 3, 2, 5)
    layout = {"dimension_numbers": ("NHWC", "HWIO", "NHWC")}
    plain = functools.partial(
        jax.lax.conv_general_dilated, window_strides=(1, 1), padding="SAME", **layout
    )
    found = (with_gradients(form, x, kernel) for form in (forms.convolution_by_runs, plain))
    for ours, expected in zip(*found, strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-5)


@pytest.mark.parametrize("shape", [(3, 4, 5, 7), (3, 2, 1, 1), (1, 1, 4, 3)])
def test_both_convolutions_in_time_repeat_the_edges(shape, monkeypatch):
    x, kernel = random(2, *shape[1:], 2), random(shape[0], 3, 3, 2, 3)
    ours = with_gradients(forms.convolution_in_time, x, kernel)
    parts = (ndimage.correlate(x[1, ..., c], kernel[..., c, 2], mode="nearest") for c in (0, 1))
    np.testing.assert_allclose(ours[0][1, ..., 2], sum(parts), atol=1e-5)
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    for one, other in zip(ours, with_gradients(forms.convolution_in_time, x, kernel), strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-5, atol=1e-4)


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


@pytest.mark.parametrize(
    ("platform", "capability", "switch", "dtype", "fused"),
    [
        ("cuda", "8.9", "1", "bfloat16", True),
        ("cuda", "12.0", "1", "bfloat16", True),
        ("cuda", "8.9", "0", "bfloat16", False),
        ("cuda", "7.5", "1", "float32", False),
        ("rocm", "gfx90a", "1", "bfloat16", False),
        ("rocm", "gfx906", "1", "float32", False),
    ],
)
def test_each_gpu_gets_its_precision_and_its_attention(
    pretending, monkeypatch, platform, capability, switch, dtype, fused
):
    monkeypatch.setenv("PRECIP_CUDNN", switch)
    gradient = jax.jit(jax.grad(lambda x: forms.attention(x, x, x).astype("float32").sum()))
    with pretending(platform, capability):
        x = jax.ShapeDtypeStruct((2, 3072, 8, 64), compute_dtype())  # the paper's tokens and heads
        program = gradient.trace(x).lower(lowering_platforms=(platform,)).as_text()
    assert x.dtype == dtype
    assert ("__cudnn$fmhaSoftmaxBackward" in program) == fused


def test_pixel_shuffle_inverts_patches_and_is_row_major():
    x = random(2, 8, 12, 1)
    patches = layers.to_patches(x, 4)
    assert patches[1, 1, 2, 4 * 3 + 1] == x[1, 4 + 3, 8 + 1, 0]
    np.testing.assert_array_equal(layers.from_patches(patches, 4), x)
