"""Gaussian fields that have the rain's own spectrum, move with it, and lose small scales first.

Each wave is an AR(1) process that starts at zero, so the first leads differ in small scales and
the later ones in large scales too. The spectrum is not averaged over directions: lines stay lines.
"""

import functools
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from precip_common.backend import Params
from precip_common.diffusion.strata import PAIRS

FRAMES = 4  # the latest, which the spectrum is measured on
LIFETIME, EXPONENT = 2.5, 0.9  # before training, a wave of 8 km lasts so many steps of 5 minutes
OCTAVES = np.arange(-8, 0, dtype="float32")  # cycles per pixel, as powers of 2
LEADS = np.log([1, 6, 36], dtype="float32")
PACE = 4  # the parameters are few, so they are stored smaller to learn this much faster
LONG_WAVES = 0.3  # the share of their power that matched the spectra on the validation dates


class Waves(NamedTuple):
    """What the noise on one tile takes from the rain."""

    power: jax.Array  # [y, x / 2 + 1], as `rfft2` orders it
    velocity: jax.Array  # [2], pixels per step
    about: jax.Array  # the scene's


def init() -> Params:
    """Corrections to the amplitude, by lead and octave, and to the lifetimes."""
    return {"colour": jnp.zeros((len(LEADS), len(OCTAVES))), "memory": jnp.zeros(2)}


def power_of(scaled: jax.Array) -> jax.Array:
    """The smoothed power [y, x] of the latest of frames [time, y, x], where NaN is unknown."""
    chex.assert_rank(scaled, 3)
    height, width = scaled.shape[1:]
    anomaly = jnp.nan_to_num(scaled[-FRAMES:] - jnp.nanmean(scaled[-FRAMES:]))
    taper = np.outer(np.hanning(height), np.hanning(width)).astype("float32") ** 0.4
    k = np.hypot(
        *np.meshgrid(*map(np.fft.fftfreq, (height, width)), indexing="ij"), dtype="float32"
    )
    k = k.clip(1 / max(height, width))
    # Whitened first, or the largest scales would leak into the next.
    white = (jnp.abs(jnp.fft.fft2(anomaly * taper)) ** 2).mean(0) * k**2
    white = _ring_filter(height) @ white @ _ring_filter(width)
    return (white / (white.mean() + 1e-12) + 1e-3 / (1 + 30 * k)) / k**2


def start(params: Params, key: jax.Array, waves: Waves, lead: jax.Array | int) -> jax.Array:
    """The state [PAIRS, y, x / 2 + 1] of the waves after `lead` steps."""
    memory = _memory(params, waves)
    return jnp.sqrt(jnp.maximum(1 - memory ** (2 * lead), 1e-8)) * _white(
        key, (PAIRS, *memory.shape)
    )


def advance(
    params: Params, key: jax.Array, waves: Waves, state: jax.Array, leads: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The state after the consecutive `leads`, and standard normal fields [PAIRS, lead, y, x]."""
    memory, (ky, kx) = _memory(params, waves), _frequencies(waves.power)
    turn = jnp.exp(-2j * np.pi * (ky * waves.velocity[0] + kx * waves.velocity[1]))
    octave = np.log2(np.hypot(ky, kx).clip(2.0 ** OCTAVES[0]))
    by_octave = np.maximum(1 - abs(octave.clip(max=OCTAVES[-1])[..., None] - OCTAVES), 0)
    by_lead = jax.vmap(lambda x: jnp.interp(jnp.log(leads), LEADS, x), 1)(params["colour"])
    mirrored = np.where((kx == 0) | (kx == 0.5), 0.5, 2)  # the variance that `irfft2` gives a mode
    shape = len(ky), 2 * kx.shape[1] - 2

    def step(state: jax.Array, white: jax.Array) -> tuple[jax.Array, jax.Array]:
        state = memory * turn * state + jnp.sqrt(1 - memory**2) * white
        return state, state

    state, states = jax.lax.scan(step, state, _white(key, (len(leads), *state.shape)))
    colour = jnp.tensordot(by_lead, by_octave, (0, -1))
    amplitude, age = jnp.sqrt(waves.power) * jnp.exp(PACE * colour), leads[:, None, None]
    variance = (amplitude**2 * (1 - memory ** (2 * age)) * mirrored).sum((1, 2), keepdims=True)
    gain = amplitude * (shape[0] * shape[1]) / jnp.sqrt(variance)
    return state, _inverse(states.swapaxes(0, 1) * gain, shape)


def _inverse(spectra: jax.Array, shape: tuple[int, int]) -> jax.Array:
    """`irfft2`. At training's sizes it is two matrix products: an FFT gathers a sharded batch."""
    if max(shape) > 128:
        return jnp.fft.irfft2(spectra, shape)
    rows, modes = np.fft.ifft(np.eye(shape[0])).astype("complex64"), np.eye(spectra.shape[-1])
    even, odd = (np.fft.irfft(unit * modes, shape[1]).astype("float32") for unit in (1, 1j))
    product = functools.partial(jnp.matmul, precision="highest")
    half = product(rows, spectra)
    return product(half.real, even) + product(half.imag, odd)


def _frequencies(power: jax.Array) -> tuple[np.ndarray, np.ndarray]:
    rows, columns = np.fft.fftfreq(len(power)), np.fft.rfftfreq(2 * power.shape[1] - 2)
    return rows[:, None].astype("float32"), columns[None].astype("float32")


def _memory(params: Params, waves: Waves) -> jax.Array:
    """Each wave's correlation from one step to the next."""
    ky, kx = _frequencies(waves.power)
    per_km = np.log(8 * np.hypot(ky, kx).clip(1 / 512)) - waves.about[0]
    longer, steeper = PACE * params["memory"]
    rate = jnp.exp((EXPONENT + steeper / 4) * per_km + waves.about[1] - longer) / LIFETIME
    return jnp.exp(-jnp.minimum(rate, 10))


def _white(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Complex, of unit variance. Uniform values will do, since each pixel sums many."""
    parts = jax.random.uniform(key, (2, *shape), minval=-(1.5**0.5), maxval=1.5**0.5)
    return jax.lax.complex(*parts)


def _ring_filter(size: int, sigma: float = 1.5) -> np.ndarray:
    """A Gaussian mean on a periodic axis, as a matrix."""
    index = np.arange(size)
    distance = np.minimum(abs(index[:, None] - index), size - abs(index[:, None] - index))
    bell = np.exp(-0.5 * (distance / sigma) ** 2) * (distance <= 4 * sigma)
    return (bell / bell.sum(0)).astype("float32")


def damped(waves: Waves) -> Waves:
    """For forecasts: with less power in waves over 128 pixels long, and all of it below 64.

    Training judges crops of 64 pixels, in which the longest waves are a mere offset. It gives them
    too much of the variance, which leaves members too smooth.
    """
    octave = np.log2(np.hypot(*_frequencies(waves.power)).clip(1e-6))
    return waves._replace(power=waves.power * LONG_WAVES ** np.clip(-6 - octave, 0, 1))
