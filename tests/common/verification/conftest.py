import numpy as np
import pytest
from scipy import ndimage


@pytest.fixture(scope="session")
def showers():
    """Makes smooth rain of a given shape (..., y, x): half dry, and in tenths, so full of ties."""

    def make(shape, seed=0):
        noise = np.random.default_rng(seed).normal(size=shape)
        smooth = ndimage.gaussian_filter(noise, 2, axes=(-2, -1))
        return np.round(np.maximum(smooth / smooth.std(), 0) ** 2 * 3, 1).astype("float32")

    return make


@pytest.fixture(scope="session")
def pooled():
    """The pooled scores of one case."""
    from precip_common.verification import Scores

    def score(forecast, observed, thresholds=(0.5, 2), spacing=(1, 1), **options):
        scores = Scores(thresholds, **options)
        scores.add(forecast, observed, spacing)
        return scores.result()["pooled"]

    return score
