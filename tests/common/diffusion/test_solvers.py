"""With the exact denoiser of Gaussian data, a solver must return that Gaussian."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from precip_common.diffusion import schedules, solvers
from precip_common.diffusion.schedules import DiscreteVP, LinearVP, signal_and_noise

ONE = np.ones(1, "float32")  # the deterministic solvers are linear here, so this gives their gain


def gaussian(std, mean=0.0):
    def denoise(z, log_snr):
        alpha, sigma = signal_and_noise(log_snr, z)
        return mean + alpha * std**2 / (alpha**2 * std**2 + sigma**2) * (z - alpha * mean)

    return denoise


@pytest.mark.parametrize("std", [0.1, 0.3, 2.0])
def test_solvers_converge_to_the_datas_spread(std):
    process, denoise = LinearVP(), gaussian(std)
    assert solvers.euler(denoise, ONE, process, 2000)[0] == pytest.approx(std, rel=0.02)
    assert solvers.dpm_solver(denoise, ONE, process.levels(15))[0] == pytest.approx(std, rel=0.03)
    assert solvers.angular(denoise, ONE, 200)[0] == pytest.approx(std, rel=0.02)


def test_fifty_euler_steps_lose_some_of_a_fine_mode():
    assert solvers.euler(gaussian(0.1), ONE, LinearVP())[0] == pytest.approx(0.087, abs=1e-3)


@pytest.mark.parametrize("calls", [1, 2, 5])
def test_angular_steps_are_exact_for_unit_variance(calls):
    assert solvers.angular(gaussian(1.0), ONE, calls)[0] == pytest.approx(1, abs=1e-5)


def test_the_ancestral_chain_recovers_mean_and_spread():
    noise = np.random.default_rng(0).standard_normal((1501, 2000), "float32")
    sample = solvers.ancestral(
        gaussian(0.3, 0.5), noise[-1], DiscreteVP().chain(), lambda i: jnp.asarray(noise)[i]
    )
    assert (np.mean(sample), np.std(sample)) == pytest.approx((0.5, 0.3), abs=0.02)


def test_schedules_match_their_closed_forms():
    process, t = LinearVP(), np.array([0.001, 0.4, 1], "float32")
    signal = np.exp(-(0.1 * t + 9.95 * t**2))
    np.testing.assert_allclose(jax.nn.sigmoid(process.log_snr(t)), signal, rtol=1e-4)
    np.testing.assert_allclose(process.time(process.log_snr(t)), t, rtol=1e-4)
    chain = np.cumprod(1 - np.linspace(1e-6, 1e-2, 1500))[::-1]
    np.testing.assert_allclose(jax.nn.sigmoid(DiscreteVP().chain()), chain, rtol=1e-4)


def test_the_clean_value_follows_from_either_target():
    clean, noise = np.random.default_rng(0).standard_normal((2, 3, 5), "float32")
    level = np.array([-4, 0, 6], "float32")
    noisy, v = schedules.diffuse(clean, noise, level), schedules.velocity(clean, noise, level)
    np.testing.assert_allclose(schedules.clean_from_noise(noisy, noise, level), clean, atol=1e-5)
    np.testing.assert_allclose(schedules.clean_from_velocity(noisy, v, level), clean, atol=1e-5)
