import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from precip_common.numerics import tiling


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(
    st.integers(1, 60),
    st.integers(1, 60),
    st.integers(5, 20),
    st.integers(0, 4),
    st.sampled_from([1, 4]),
)
def test_blended_tiles_give_back_the_field(rows, columns, size, overlap, align):
    field = np.random.default_rng(0).random((2, rows * align * 2, columns * align * 2), "float32")
    tiles = tiling.tiles((rows * align, columns * align), size * align, overlap * align, align)
    total = np.zeros_like(field)
    for tile in tiles:
        assert tile.rows.start % align == tile.columns.start % align == 0
        tile.add(total, tile.cut(field, 2), 2)
    np.testing.assert_allclose(total, field, rtol=1e-5)
    (shape,) = {tile.cut(field, 2).shape for tile in tiles}
    assert max(shape[1:]) <= size * align * 2
