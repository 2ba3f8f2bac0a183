"""Other factors than four, the ceiling, and the pure function."""

import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from edgegeo_jax import cascade, noise
from edgegeo_jax.baselines import interpolations
from edgegeo_jax.grids import CEILING, capped, coarsen, repeat
from precip_common import InputError, open_sample
from precip_common.fields import Grid
from precip_common.verification import Scores


@pytest.mark.parametrize(("have", "want"), [(4, 2), (4, 3), (8, 5), (12, 11)])
def test_rebinning_takes_means_over_a_common_grid(have, want):
    maps = np.random.default_rng(0).uniform(size=(2, 2 * have, 3 * have)).astype("float32")
    assert_allclose(cascade.rebin(maps, have, want), coarsen(repeat(maps, want), have), rtol=1e-5)


@pytest.mark.parametrize(("have", "want"), [(3, 4), (10, 4)])
def test_resampled_terrain_keeps_its_slope(have, want):
    ramp = np.tile((np.arange(4 * have, dtype="float32") + 0.5) / have, (have, 1))
    slopes = np.diff(cascade.resample(ramp, have, want))[:, 1:-1] * want
    assert_allclose(slopes, 1, atol=0.05)


@pytest.mark.parametrize("factor", range(2, 17))
def test_every_factor_keeps_each_cell_and_the_outer_edges(shipped, rain, factor):
    rain = rain[:, 6:10, 6:10].copy()
    rain[0, 0, 1], rain[1, 2, 2] = np.nan, 0
    fine = shipped.predict(rain, members=2, factor=factor)["precip_rate"]
    assert_allclose(coarsen(fine.values, factor), [rain.values] * 2, rtol=1e-5)
    assert_array_equal(np.isnan(fine[0]), repeat(np.isnan(rain.values), factor))
    assert_allclose(fine.x.values.reshape(4, factor).mean(1), rain.x)
    assert fine.min() == 0 and abs(fine[0] - fine[1]).max() > 0.1


def test_two_passes_keep_members_apart(shipped, rain):
    refine = functools.partial(shipped.predict, rain[:, 6:10, 6:10], factor=10)
    assert_array_equal(refine(members=1).precip_rate, refine(members=3).precip_rate[:1])
    assert_allclose(coarsen(refine(members=0).precip_rate.values, 10), rain[:, 6:10, 6:10], 1e-5)


def test_a_second_pass_runs_a_short_first_stage(shipped, rain):
    def convolutions(brief):
        guide = functools.partial(cascade.guide_tile, shipped.model, brief, False)
        program = jax.make_jaxpr(guide)(shipped.params, (rain.values[0], None, np.ones(2)))
        return str(program).count("conv_general_dilated")

    model = shipped.settings.model
    assert (
        convolutions(False) - convolutions(True) == 2 * len(model.first.widths[model.brief :]) > 0
    )


def test_two_passes_beat_interpolation(shipped):
    truth = open_sample().fillna(0).values[12, 48:112, 112:176]
    coarse, crps = coarsen(truth, 16), []
    for members in (
        shipped.refine(coarse, None, (1000, 1000), range(8), factor=16),
        interpolations(coarse, 16)["conserving bicubic"],
    ):
        (scores := Scores([1])).add(members[:, None], truth[None])
        crps.append(scores.result()["pooled"]["crps"])
    assert crps[0] < 0.8 * crps[1]


@pytest.mark.parametrize("factor", [1, 17, 2.5, "4", None])
def test_other_factors_are_refused(shipped, rain, factor):
    with pytest.raises(InputError, match="from 2 to 16"):
        shipped.predict(rain, factor=factor)


def test_a_second_pass_below_the_trained_cells_is_flagged(shipped, rain, labelled, caplog):
    cells = rain.values[:1, 6:10, 6:10]
    assert "outside_training_range" not in shipped.predict(labelled(cells, 25_000), factor=16).attrs
    assert "500 m" in shipped.predict(labelled(cells, 1000), factor=8).outside_training_range
    assert "500 m" in caplog.text
    with pytest.raises(InputError, match="smaller factor"):
        shipped.predict(labelled(cells, 500), factor=16)


def test_the_ceiling_keeps_the_mean_and_leaves_lighter_cells_alone():
    fine = np.ones((4, 12), "float32")
    fine[0, ::4] = 400, 4000, 16_000
    coarse = coarsen(fine)
    result = np.asarray(jax.jit(capped)(fine, coarse))
    assert_allclose(coarsen(result), coarse, rtol=1e-5)
    assert_array_equal(result[:, :4], fine[:, :4])
    assert_allclose(result[0, 4::4], [CEILING, coarse[0, 2]], rtol=1e-5)


def test_a_lone_cell_becomes_no_spike():
    fine = np.zeros((12, 12), "float32")
    fine[5, 5] = 320
    assert np.max(jax.jit(capped)(fine, coarsen(fine))) == pytest.approx(8 * 20 + 5)


@pytest.mark.parametrize("options", [{"members": 0}, {}, {"factor": 16}])
def test_clutter_is_not_made_heavier(shipped, labelled, options, caplog):
    coarse = np.zeros((1, 4, 4), "float32")
    coarse[0, 1, 1], coarse[0, 3, 3] = 655, 300
    result = shipped.predict(labelled(coarse), **options)
    assert result["precip_rate"].max() == pytest.approx(655, rel=1e-4)
    assert result["precip_rate"].sel(x=slice(12_000, None)).max() <= 1.0001 * CEILING
    assert result.attrs["above_ceiling"].startswith("1 cell") and "clutter" in caplog.text


def test_the_pure_function_jits_maps_and_equals_predict(with_terrain, rain, hills):
    rain = rain[:1, 5:9, 5:10]
    hills = Grid.of(rain).refined(6).label(hills.values[:24, :30], {}, {"units": "m"})
    expected = with_terrain.predict(rain, hills, members=2, seed=7, factor=6)
    key, spacing = noise.frame_key(7, rain.time.values[0]), np.full(2, 4000.0)

    def member(params, number):
        inputs = key, rain.values[0], spacing, number, hills.values.astype("float32")
        return cascade.draw_member(with_terrain.model, params, *inputs, factor=6)

    found = jax.jit(jax.vmap(member, (None, 0)))(with_terrain.params, np.arange(2))
    assert expected.attrs["terrain"] == "used"
    assert_allclose(found, expected["precip_rate"][:, 0], rtol=2e-3, atol=2e-3)


def test_the_pure_function_differentiates_through_dry_cells(shipped, rain):
    coarse, key = rain.values[0, 4:12, 4:12].copy(), jax.random.key(0)
    coarse[0] = 0

    def total(params, coarse, power):
        fine = cascade.draw_member(shipped.model, params, key, coarse, np.full(2, 4000.0))
        return (fine**power).sum()

    gradient = jax.jit(jax.grad(total, (0, 1)))
    assert_allclose(gradient(shipped.params, coarse, 1.0)[1], 16, rtol=1e-3)  # it conserves
    by_params, by_rain = gradient(shipped.params, coarse, 2.0)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((by_params, by_rain)))
    assert np.any(by_params["diffusion"]["unet"]["Conv_0"]["kernel"])
