"""The noise that an ensemble's members start from."""

import numpy as np


def member_noise(seed: int, member: int, shape: tuple[int, ...], stream: int = 0) -> np.ndarray:
    """Standard normal noise for a whole grid, which tiles then cut, so that they agree.

    Members 0 and 1, 2 and 3, and so on have opposite noise. Each is still a fair draw, and most of
    the sampling error cancels in a small ensemble's mean.
    """
    noise = np.random.default_rng([seed, member // 2, stream]).standard_normal(shape, "float32")
    return -noise if member % 2 else noise
