import jax
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from precip_common import tiling
from precip_common.diffusion.noise import member_noise
from precip_common.training.devices import on_devices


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


def test_members_come_in_opposite_pairs_of_standard_noise():
    first, second, third = (member_noise(3, k, (100, 100)) for k in range(3))
    np.testing.assert_array_equal(first, -second)
    assert abs(first.std() - 1) < 0.03
    assert abs((first * third).mean()) < 0.03


def test_jobs_use_every_device_and_keep_their_order(monkeypatch):
    monkeypatch.setattr("precip_common.training.devices.prediction_devices", jax.local_devices)
    used = set()

    def scale(factor, job):
        used.update(job.devices())
        return factor * job

    assert list(on_devices(scale, 2.0, np.arange(9.0))) == list(range(0, 18, 2))
    assert used == set(jax.devices())
