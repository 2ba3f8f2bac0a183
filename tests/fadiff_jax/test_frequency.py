import jax
import numpy as np
import scipy.fft
from jax.scipy import fft

from fadiff_jax.frequency import PaperGate, SpectralGate, dct3

AXES = (1, 2, 3)
RNG = np.random.default_rng(0)
X, LEVEL = RNG.standard_normal((2, 3, 8, 8, 4), "float32"), RNG.standard_normal((2, 4), "float32")


def zero_params():
    shapes = jax.eval_shape(SpectralGate().init, jax.random.key(0), X, LEVEL)["params"]
    return jax.tree.map(lambda a: np.zeros(a.shape, "float32"), shapes)


@jax.jit
def spectral(params, x, level=LEVEL):
    return SpectralGate().apply({"params": params}, x, level)


def wave(k, size=8):
    return np.broadcast_to(
        np.cos(np.pi * k * (np.arange(size) + 0.5) / size)[:, None], (2, 3, 8, size, 4)
    ).astype("float32")


def test_matrices_are_the_dct():
    x = X[:, :, :5, :7]
    spectrum = jax.jit(dct3)(x)
    np.testing.assert_allclose(spectrum, scipy.fft.dctn(x, axes=AXES, norm="ortho"), atol=1e-5)
    np.testing.assert_allclose(dct3(spectrum, inverse=True), x, atol=1e-5)


def test_the_closed_form_is_the_papers_equation():
    s = np.array([-2, 0, 1, 3], "float32")

    @jax.jit
    def literal(x):
        gated = jax.nn.sigmoid(s) * fft.dctn(x, axes=AXES, norm="ortho")
        return fft.idctn(gated, axes=AXES, norm="ortho")

    np.testing.assert_allclose(
        PaperGate().apply({"params": {"s": s}}, X, LEVEL), literal(X), atol=1e-5
    )


def test_the_spectral_gate_starts_as_the_papers():
    np.testing.assert_allclose(spectral(zero_params(), X), X / 2, atol=1e-5)


def test_it_passes_one_frequency_and_stops_another_on_any_grid():
    params = zero_params()
    params["x"][:4], params["x"][4:] = 20, -20
    np.testing.assert_allclose(spectral(params, wave(1) + wave(6)), wave(1), atol=1e-4)
    np.testing.assert_allclose(spectral(params, wave(3, 24) + wave(18, 24)), wave(3, 24), atol=1e-4)


def test_it_depends_on_the_noise_level_and_on_the_content():
    params = zero_params()
    params["Dense_0"]["kernel"][0, 4:] = -10  # the tilt
    noisy, clean = np.full((2, 4), 5, "float32"), np.zeros((2, 4), "float32")
    assert np.abs(spectral(params, wave(6), noisy)).max() < 1e-4
    np.testing.assert_allclose(spectral(params, wave(6), clean), wave(6) / 2, atol=1e-4)

    params = zero_params()
    params["time"][:], params["content"][:] = -15, 30
    np.testing.assert_allclose(
        spectral(params, 3 * wave(2) + 0.01 * wave(5)), 3 * wave(2), atol=1e-4
    )
