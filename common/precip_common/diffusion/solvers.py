"""From noise to a sample. Each solver is one `lax.scan`, so the network is compiled once.

Pass `unroll=True` to differentiate through a solver: on a CPU, a convolution's gradient inside a
rolled loop is many times slower.
"""

from collections.abc import Callable
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np

from precip_common.diffusion.schedules import CosineVP, LinearVP, signal_and_noise


class Denoiser(Protocol):
    """What a solver calls."""

    def __call__(self, noisy: jax.Array, log_snr: jax.Array, /) -> jax.Array:
        """The expected clean value, given `noisy` at one level (a scalar)."""


Pair = tuple[jax.Array, jax.Array]


def euler(denoise: Denoiser, noise: jax.Array, process: LinearVP, calls: int = 50) -> jax.Array:
    """Euler steps in t on the probability flow dz/dt = beta / 2 (e / sigma - z): FADiff's eq. 4."""
    times = jnp.linspace(1, 1 / process.steps, calls)

    def step(z: jax.Array, interval: Pair) -> tuple[jax.Array, None]:
        t, dt = interval
        log_snr = process.log_snr(t)
        alpha, sigma = signal_and_noise(log_snr, z)
        score = (alpha * denoise(z, log_snr) - z) / sigma**2
        return z - dt * process.beta(t) / 2 * (score + z), None

    return jax.lax.scan(step, noise, (times, jnp.diff(times, append=0.0)))[0]


def dpm_solver(
    denoise: Denoiser, noise: jax.Array, levels: jax.Array, *, unroll: bool = False
) -> jax.Array:
    """DPM-Solver++(2M) (Lu et al., 2022): one call per level, ending on the last clean estimate."""
    levels = jnp.asarray(levels)
    following = jnp.append(levels[1:], levels[-1])
    gaps = (following - levels) / 2
    slopes = jnp.append(0.0, gaps[1:] / (2 * gaps[:-1]))

    def step(carry: Pair, row: tuple[jax.Array, ...]) -> tuple[Pair, None]:
        (z, earlier), (level, target, gap, slope) = carry, row
        clean = denoise(z, level)
        sigma = signal_and_noise(level, z)[1]
        next_alpha, next_sigma = signal_and_noise(target, z)
        extrapolated = clean + slope * (clean - earlier)
        return (next_sigma / sigma * z - next_alpha * jnp.expm1(-gap) * extrapolated, clean), None

    start = noise, jnp.zeros_like(noise)
    return jax.lax.scan(step, start, (levels, following, gaps, slopes), unroll=unroll)[0][1]


def angular(
    denoise: Denoiser,
    noise: jax.Array,
    calls: int,
    *,
    start: float = CosineVP.largest,
    unroll: bool = False,
) -> jax.Array:
    """Second-order Adams-Bashforth steps on dz/d(angle) = v, where alpha = cos(angle).

    v is zero for Gaussian data of unit variance, so such data keeps its variance at any number of
    calls. That makes this the solver for a standardised residual and very few calls.
    """
    angles = jnp.linspace(start, 0, calls, endpoint=False)
    slopes = jnp.where(jnp.arange(calls) > 0, 0.5, 0)

    def step(carry: Pair, row: Pair) -> tuple[Pair, None]:
        (z, earlier), (angle, slope) = carry, row
        v = (jnp.cos(angle) * z - denoise(z, -2 * jnp.log(jnp.tan(angle)))) / jnp.sin(angle)
        return (z - start / calls * (v + slope * (v - earlier)), v), None

    return jax.lax.scan(step, (noise, jnp.zeros_like(noise)), (angles, slopes), unroll=unroll)[0][0]


def ancestral(
    denoise: Denoiser,
    noise: jax.Array,
    levels: jax.Array | np.ndarray,
    fresh_noise: Callable[[jax.Array], jax.Array],
) -> jax.Array:
    """Draws each level from the posterior given the last (Ho et al., 2020, eq. 7).

    `fresh_noise(i)` gives step i its standard normal values. The last step adds none.
    """
    levels = jnp.asarray(levels)

    def step(z: jax.Array, row: tuple[jax.Array, ...]) -> tuple[jax.Array, None]:
        index, level, target = row
        alpha = signal_and_noise(level, z)[0]
        next_alpha, next_sigma = signal_and_noise(target, z)
        renewed = -jnp.expm1(level - target)
        mean = next_alpha * ((1 - renewed) * z / alpha + renewed * denoise(z, level))
        return mean + next_sigma * jnp.sqrt(renewed) * fresh_noise(index), None

    rows = jnp.arange(len(levels)), levels, jnp.append(levels[1:], jnp.inf)
    return jax.lax.scan(step, noise, rows)[0]
