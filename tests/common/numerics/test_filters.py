import numpy as np
import pytest
from scipy import ndimage

from precip_common.numerics.filters import coarsen, gaussian_matrix

MAPS = np.random.default_rng(0).random((2, 24, 48), "float32")


@pytest.mark.parametrize("factor", [1, 2, 3, 8, 12])
def test_coarsening_takes_block_means_and_keeps_gaps(factor):
    maps = np.where(MAPS > 0.999, np.nan, MAPS)
    expected = maps.reshape(2, 24 // factor, factor, -1, factor).mean((2, 4))
    np.testing.assert_allclose(coarsen(maps, factor), expected, rtol=1e-5)


def test_the_matrix_is_scipys_filter():
    expected = ndimage.gaussian_filter1d(MAPS, 2.5, mode="constant", truncate=6)
    np.testing.assert_allclose(MAPS @ gaussian_matrix(48, 2.5, 6), expected, atol=1e-5)
