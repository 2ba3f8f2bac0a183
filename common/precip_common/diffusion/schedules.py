"""Variance-preserving diffusion: z = alpha x + sigma e, with alpha^2 + sigma^2 = 1.

A noise level is its log signal-to-noise ratio, log(alpha^2 / sigma^2), in float32. That keeps its
precision at both ends, where alpha or sigma rounds to 1.
"""

from dataclasses import dataclass

import chex
import jax
import jax.numpy as jnp
import numpy as np


def signal_and_noise(log_snr: jax.Array, like: jax.Array) -> tuple[jax.Array, jax.Array]:
    """alpha and sigma of one level, or of one per example, shaped to broadcast against `like`."""
    log_snr = jnp.reshape(log_snr, jnp.shape(log_snr) + (1,) * (like.ndim - jnp.ndim(log_snr)))
    return jnp.sqrt(jax.nn.sigmoid(log_snr)), jnp.sqrt(jax.nn.sigmoid(-log_snr))


def diffuse(clean: jax.Array, noise: jax.Array, log_snr: jax.Array) -> jax.Array:
    """z = alpha x + sigma e, for arrays [batch, ...] of one shape."""
    chex.assert_equal_shape([clean, noise])
    alpha, sigma = signal_and_noise(log_snr, clean)
    return alpha * clean + sigma * noise


def velocity(clean: jax.Array, noise: jax.Array, log_snr: jax.Array) -> jax.Array:
    """v = alpha e - sigma x (Salimans and Ho, 2022), a target of unit variance at every level."""
    chex.assert_equal_shape([clean, noise])
    alpha, sigma = signal_and_noise(log_snr, clean)
    return alpha * noise - sigma * clean


def clean_from_noise(noisy: jax.Array, noise: jax.Array, log_snr: jax.Array) -> jax.Array:
    """x = (z - sigma e) / alpha."""
    chex.assert_equal_shape([noisy, noise])
    alpha, sigma = signal_and_noise(log_snr, noisy)
    return (noisy - sigma * noise) / alpha


def clean_from_velocity(noisy: jax.Array, v: jax.Array, log_snr: jax.Array) -> jax.Array:
    """x = alpha z - sigma v."""
    chex.assert_equal_shape([noisy, v])
    alpha, sigma = signal_and_noise(log_snr, noisy)
    return alpha * noisy - sigma * v


@dataclass(frozen=True)
class LinearVP:
    """FADiff's process (eq. 1 and 2): beta rises linearly over 0 < t <= 1."""

    beta_min: float = 0.1
    beta_max: float = 20.0
    steps: int = 1000

    def beta(self, t: jax.Array) -> jax.Array:
        """The rate at which noise is added at time `t`."""
        return self.beta_min + t * (self.beta_max - self.beta_min)

    def log_snr(self, t: jax.Array) -> jax.Array:
        """The level at time `t`."""
        return -jnp.log(jnp.expm1(t * (self.beta_min + self.beta(t)) / 2))

    def time(self, log_snr: jax.Array) -> jax.Array:
        """The inverse of `log_snr`."""
        integral = jax.nn.softplus(-log_snr)
        root = jnp.sqrt(self.beta_min**2 + 2 * (self.beta_max - self.beta_min) * integral)
        return 2 * integral / (root + self.beta_min)

    def draw(self, key: jax.Array, count: int) -> jax.Array:
        """Training levels: t uniform on 1 / steps, 2 / steps ... 1."""
        return self.log_snr(jax.random.randint(key, (count,), 1, self.steps + 1) / self.steps)

    def levels(self, calls: int) -> jax.Array:
        """Levels evenly spaced over the trained range, noisiest first, for `dpm_solver`."""
        first, last = self.log_snr(jnp.array([1, 1 / self.steps]))
        return jnp.linspace(first, last, calls)


@dataclass(frozen=True)
class DiscreteVP:
    """A chain whose beta rises linearly over `steps` (Ho et al., 2020)."""

    steps: int = 1500
    beta_min: float = 1e-6
    beta_max: float = 1e-2

    def chain(self) -> np.ndarray:
        """The level after each step, noisiest first, for `ancestral`."""
        log_signal = np.cumsum(np.log1p(-np.linspace(self.beta_min, self.beta_max, self.steps)))
        return -np.log(np.expm1(-log_signal))[::-1].astype("float32")

    def draw(self, key: jax.Array, count: int) -> jax.Array:
        """Training levels: a uniform step, and a uniform point between it and its neighbour."""
        position = jax.random.uniform(key, (count,), maxval=self.steps - 1)
        return jnp.interp(position, jnp.arange(self.steps), self.chain())


@dataclass(frozen=True)
class CosineVP:
    """alpha = cos(angle), sigma = sin(angle): the schedule that suits `angular`."""

    smallest: float = 0.02  # radians
    largest: float = 1.55

    def draw(self, key: jax.Array, count: int) -> jax.Array:
        """Training levels [count]: a uniform angle."""
        angle = jax.random.uniform(key, (count,), minval=self.smallest, maxval=self.largest)
        return -2 * jnp.log(jnp.tan(angle))
