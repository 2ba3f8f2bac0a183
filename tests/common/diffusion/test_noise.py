import numpy as np

from precip_common.diffusion.noise import member_noise


def test_members_come_in_opposite_pairs_of_standard_noise():
    first, second, third = (member_noise(3, k, (100, 100)) for k in range(3))
    np.testing.assert_array_equal(first, -second)
    assert abs(first.std() - 1) < 0.03
    assert abs((first * third).mean()) < 0.03
