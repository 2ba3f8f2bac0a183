"""The best estimate: a smooth pattern, with the values of the whole distribution."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import ndtri

from fadiff_jax.quantile.model import Outlook
from fadiff_jax.quantile.phases import to_frames
from fadiff_jax.quantile.programs import stored
from fadiff_jax.settings import FACTOR
from precip_common.backend import Program

# The best estimate's pattern is the mean of the scaled rain at these scores. They lie above the
# median, which is dry wherever rain is less likely than not.
PATTERN = (-0.3, 0.4, 1.1, 1.8)
SHARES = 1 - np.geomspace(1, 1e-4, 96)  # of the pixels, at which its values are matched
# It holds no rate that has under 1 chance in 20 at its pixel. Matching alone would gather all the
# unlikely cores of a late lead into one violent storm.
LEAST_LIKELY = 1.645


@Program
def pattern_and_sample(_: None, outlook: Outlook) -> tuple[jax.Array, jax.Array, jax.Array]:
    """[lead, y, x] each: the pattern, a fixed, evenly spread draw, and the most that is likely."""
    outlook = stored(outlook, jnp.float32)
    shape = outlook.centre.shape[1:]
    golden = (np.arange(np.prod(shape[2:])) * (5**0.5 - 1) / 2 % 1).reshape(shape[2:])
    shares = (np.arange(FACTOR**2).reshape(*shape[:2], 1, 1) + golden.clip(1e-3)) / FACTOR**2
    pattern = sum(jax.nn.softplus(4 * (outlook.at(score) - outlook.floor)) for score in PATTERN)
    drawn, most = (outlook.rain(jnp.float32(z)) for z in (ndtri(shares), LEAST_LIKELY))
    return to_frames(jnp.asarray(pattern)), drawn, most


def match(pattern: np.ndarray, sample: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Gives `pattern` (y, x) the distribution of `sample`, in order of size, where it is `seen`."""
    ranks = (SHARES * (np.count_nonzero(seen) - 1)).astype(int)
    pattern_sorted, values = np.sort(pattern[seen]), np.sort(sample[seen])
    dry = np.searchsorted(values, 0, "right")
    if dry == len(values):
        return np.zeros_like(pattern)
    ranks = np.append(dry, ranks[ranks > dry])
    matched, wet = np.zeros_like(pattern), pattern >= max(pattern_sorted[dry], np.float32(1e-6))
    matched[wet] = np.interp(pattern[wet], pattern_sorted[ranks], values[ranks])
    return matched
