"""Random changes that make one radar's rain stand for other radars'."""

import numpy as np

from precip_common.fields.units import FLOAT16

WIDEST_CLASS = 0.3  # in the logarithm, to either side; wider gaps lie between rare values


def dither(rain: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Spreads each wet value over its class, so that a model does not learn classes as texture.

    The classes are the values that `rain` holds, as float16. Finely resolved rain hardly changes.
    """
    wet = rain > 0
    codes = rain[wet].astype(np.float16).view(np.uint16)
    present = np.flatnonzero(np.bincount(codes, minlength=2)[1:]) + 1
    if len(present) < 2:
        return rain
    gaps = np.diff(np.log(FLOAT16[present]))
    halves = np.zeros(len(FLOAT16), np.float32)
    halves[present] = np.minimum(np.append(gaps, gaps[-1]), np.append(gaps[0], gaps)) / 2
    spread = np.minimum(halves[codes], WIDEST_CLASS)
    result = rain.copy()
    result[wet] *= np.exp(spread * (2 * rng.random(len(codes), np.float32) - 1))
    return result
