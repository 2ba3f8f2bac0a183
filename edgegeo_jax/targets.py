"""What the denoiser predicts, with the noise levels and the few-call solver that go with it."""

from dataclasses import dataclass
from typing import Protocol

import jax
import jax.numpy as jnp

from precip_common.diffusion import schedules, solvers

Array = jax.Array
LAST_LEVEL = 6.0  # of a short chain: noise of 5 % is left, which its last call removes
SHORTCUT_LEVEL = -11.0  # noisier than any level of the schedule, so the network can tell it apart


class Target(Protocol):
    """All arrays are (batch, y, x), but for the levels, which are scalars or (batch,)."""

    schedule: schedules.DiscreteVP | schedules.CosineVP  # draws the levels in training

    def wanted(self, clean: Array, noise: Array, log_snr: Array) -> Array:
        """The output of a perfect denoiser."""

    def clean(self, z: Array, output: Array, log_snr: Array, limit: Array) -> Array:
        """The clean state that an output stands for. No true state exceeds `limit`."""

    def solve(self, denoise: solvers.Denoiser, noise: Array, calls: int) -> Array:
        """A clean state in a few calls."""


@dataclass(frozen=True)
class Noise(Target):
    """The paper's target, on its chain. Clean estimates are clipped, as in SR3."""

    schedule: schedules.DiscreteVP

    def wanted(self, clean: Array, noise: Array, log_snr: Array) -> Array:
        return noise

    def clean(self, z: Array, output: Array, log_snr: Array, limit: Array) -> Array:
        return jnp.clip(schedules.clean_from_noise(z, output, log_snr), -limit, limit)

    def solve(self, denoise: solvers.Denoiser, noise: Array, calls: int) -> Array:
        levels = jnp.linspace(self.schedule.chain()[0], LAST_LEVEL, calls)
        return solvers.dpm_solver(denoise, noise, levels)


class Velocity(Target):
    """Ours, on the cosine schedule."""

    schedule = schedules.CosineVP()

    def wanted(self, clean: Array, noise: Array, log_snr: Array) -> Array:
        return schedules.velocity(clean, noise, log_snr)

    def solve(self, denoise: solvers.Denoiser, noise: Array, calls: int) -> Array:
        return solvers.angular(denoise, noise, calls)

    def clean(self, z: Array, output: Array, log_snr: Array, limit: Array) -> Array:
        return schedules.clean_from_velocity(z, output, log_snr)


class Shortcut(Velocity):
    """As `Velocity`, but a single call goes straight from noise to a member.

    One step of a solver would give the members too little texture. This call has a level of its
    own, and is trained by proper scores of the members that it draws.
    """

    def solve(self, denoise: solvers.Denoiser, noise: Array, calls: int) -> Array:
        if calls > 1:
            return super().solve(denoise, noise, calls)
        return noise + denoise(noise, jnp.asarray(SHORTCUT_LEVEL))
