import numpy as np

from precip_common import products
from precip_common.products.ensemble import Statistics

NAN = np.nan


def test_the_matched_mean_has_the_means_order_and_the_members_values():
    members = np.random.default_rng(0).gamma(0.5, 4, (5, 2, 20, 31)).astype("float32")
    for lead, matched in enumerate(products.matched_mean(members)):
        order = members[:, lead].mean(0, dtype="float64").argsort(axis=None)
        expected = np.sort(members[:, lead], axis=None)[2::5]
        np.testing.assert_array_equal(matched.ravel()[order], expected)


def test_unknown_stays_unknown_and_dry_stays_dry():
    members = np.array([[[NAN, 0, 0, 0, 4]], [[NAN, NAN, NAN, NAN, 6]], [[NAN, NAN, NAN, 0, 8]]])
    np.testing.assert_equal(products.mean(members), [[NAN, 0, 0, 0, 6]])
    np.testing.assert_equal(products.matched_mean(members), [[NAN, 0, 0, 0, 6]])
    np.testing.assert_allclose(
        products.exceedance(members, [0, 6]), [[[NAN, 1, 1, 1, 1]], [[NAN, 0, 0, 0, 2 / 3]]]
    )
    assert np.isnan(products.matched_mean(members * NAN)).all()


def test_accumulation_runs_along_time():
    rates = np.array([[[6, 6]], [[12, NAN]], [[0, 6]]])
    np.testing.assert_allclose(
        products.accumulation(rates, 600), [[[1, 1]], [[3, NAN]], [[3, NAN]]]
    )


def test_members_that_pass_one_by_one_give_the_same_matched_mean():
    members = np.random.default_rng(0).gamma(0.5, 4, (6, 2, 20, 31)).astype("float32")
    members[members < 2], members[..., :3] = 0, NAN
    expected = products.matched_mean(members).astype("float16")
    np.testing.assert_array_equal(Statistics(iter(members)).matched_mean(), expected)
