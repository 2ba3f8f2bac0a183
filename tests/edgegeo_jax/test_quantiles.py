"""Groups of members that take each pixel's quantiles."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from edgegeo_jax import losses
from edgegeo_jax.grids import coarsen
from edgegeo_jax.quantiles import Quantiles, couple
from edgegeo_jax.settings import GROUP

SHARES = np.linspace(0.3, 1.7, GROUP, dtype="float32")[:, None, None, None]
ONES = np.ones((1, 8, 8), "float32")


def coupled(draws, mean, temperature=1.0):
    quantiles = Quantiles(mean, SHARES * ONES)
    return np.asarray(jax.jit(couple)(draws, quantiles, coarsen(mean), 0.1 * ONES, temperature))


@pytest.mark.parametrize("temperature", [1.0, 0.5])
def test_each_member_takes_the_quantile_of_its_rank(temperature):
    ranks = (np.arange(GROUP)[:, None] + np.arange(64) // 2 + np.arange(64) // 8 * 2) % GROUP
    ranks = np.where(np.arange(64) % 2, ranks, GROUP - 1 - ranks).reshape(GROUP, 1, 8, 8)
    expected = 3 + 3 * temperature * (SHARES.ravel()[ranks] - 1)
    assert_allclose(coupled(np.float32(ranks), 3 * ONES, temperature), expected, rtol=1e-5)


def test_members_keep_the_cells_and_their_mean_is_the_predicted_one():
    rng = np.random.default_rng(0)
    mean = rng.lognormal(0, 0.5, ONES.shape).astype("float32")
    mean[:, :4, :4] = 0
    members = coupled(rng.lognormal(size=(GROUP, *ONES.shape)).astype("float32"), mean)
    assert_allclose(coarsen(members), [coarsen(mean)] * GROUP, rtol=1e-5)
    assert_allclose(members.mean(0), mean, rtol=0.01)


def test_equal_draws_share_their_ranks():
    assert_allclose(coupled(np.ones((GROUP, *ONES.shape), "float32"), 2 * ONES), 2, rtol=1e-5)


def test_the_quantile_loss_is_the_crps_of_its_members():
    truth = np.random.default_rng(0).lognormal(size=ONES.shape).astype("float32")
    members = SHARES * ONES
    crps = abs(members - truth).mean() - abs(members[:, None] - members).mean() / 2
    coarse = np.full((1, 2, 2), 0.8)  # where the unit of error is 1
    loss = jax.jit(losses.quantile_loss)(Quantiles(ONES, members), truth, ONES > 0, coarse)
    assert loss[0] == pytest.approx(crps, rel=1e-4)


def test_a_group_scores_better_than_its_draws(shipped, fine_rain):
    errors, truth = [], fine_rain[0]
    for model in (shipped, shipped.with_settings({"sampler.coupled": False})):
        members = model.refine(coarsen(truth), None, (1000, 1000), range(GROUP))
        crps = abs(members - truth).mean() - abs(members[:, None] - members).mean() / 2
        errors.append([crps, np.square(members.mean(0) - truth).mean()])
    assert (np.divide(*errors) < 0.99).all()


def test_members_of_several_groups_come_in_the_order_asked_for(shipped, fine_rain):
    inputs = coarsen(fine_rain[0]), None, (1000, 1000)
    members = shipped.refine(*inputs, range(GROUP + 2))
    assert_array_equal(shipped.refine(*inputs, [GROUP + 1, 2]), members[[GROUP + 1, 2]])
    assert abs(members[GROUP] - members[0]).max() > 1
