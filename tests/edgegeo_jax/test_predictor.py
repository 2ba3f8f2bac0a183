"""The shipped weights, through the API."""

from pathlib import Path

import jax
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from edgegeo_jax import passes, predictor
from edgegeo_jax.baselines import interpolations
from edgegeo_jax.grids import coarsen, repeat
from precip_common import InputError, open_sample
from precip_common.verification import Scores


def refined(model, rain, **options):
    return model.predict(rain, **{"members": 2} | options)["precip_rate"]


def with_tiles(model, tile, overlap):
    return model.with_settings({"sampler.tile": tile, "sampler.overlap": overlap})


def test_members_keep_each_cell_and_the_outer_edges(shipped, rain):
    rain[0, 3:6, 2:9] = np.nan
    result = shipped.predict(rain, members=2)
    fine = result["precip_rate"]
    assert fine.dims == ("member", "time", "y", "x")
    assert_allclose(coarsen(fine.values), [rain.values] * 2, rtol=1e-5)
    assert_array_equal(np.isnan(fine[0]), repeat(np.isnan(rain.values)))
    assert fine.min() == 0
    assert abs(fine[0] - fine[1]).max() > 1
    assert_array_equal(fine.x, np.arange(500, 64_000, 1000))
    assert_array_equal(fine.time, rain.time)
    assert result.attrs["model"] == "edgegeo_jax downscale"


def test_the_shipped_weights_beat_interpolation(shipped):
    truth = open_sample().values[12, :188]
    coarse = coarsen(truth)
    fields = {
        "model": shipped.refine(coarse, None, (1000, 1000), range(8)),
        "first": shipped.refine(coarse, None, (1000, 1000), []),
        "peer": interpolations(coarse)["conserving bicubic"],
    }
    for name, members in fields.items():
        scores = Scores([1], spectra=True)
        scores.add(members[:, None], np.where(np.isnan(members[0]), np.nan, truth)[None])
        fields[name] = scores.result()["pooled"]
    model, first, peer = fields.values()
    assert model["crps"] < 0.72 * peer["crps"]
    assert max(model["rmse"], first["rmse"]) < 0.95 * peer["rmse"]
    assert model["spectral_distance"] < 0.5 * peer["spectral_distance"]


@pytest.mark.parametrize("cell", [(8, 8), (0, 0), (15, 7)])
@pytest.mark.parametrize("value", [1e-30, 5, 600])
def test_one_wet_cell_keeps_its_rain_to_itself(shipped, labelled, cell, value):
    coarse = np.zeros((1, 16, 16), "float32")
    coarse[0, *cell] = value
    assert_allclose(coarsen(refined(shipped, labelled(coarse)).values), [coarse] * 2, rtol=1e-5)


def test_dry_and_missing_frames_call_no_network(shipped, labelled, monkeypatch):
    for name in ("_guide", "_sample"):
        monkeypatch.setattr(passes, name, lambda *_: pytest.fail("a network was called"))
    coarse = np.stack([np.zeros((129, 151)), np.full((129, 151), np.nan)])
    assert_array_equal(refined(shipped, labelled(coarse))[1], repeat(coarse))


def test_the_edge_of_coverage_is_not_taken_for_the_edge_of_the_rain(shipped, labelled):
    whole = np.full((1, 16, 16), 4.0)
    cut = np.where(np.arange(16) < 9, whole, np.nan)
    one, other = (refined(shipped, labelled(values)) for values in (whole, cut))
    assert_array_equal(one[..., :36], other[..., :36])


def test_a_member_depends_on_the_seed_and_its_number_alone(shipped, rain, monkeypatch):
    three = refined(shipped, rain, members=3)
    assert_array_equal(refined(shipped, rain, members=1), three[:1])
    assert_array_equal(refined(shipped, rain[:1]), three[:2, :1])
    assert abs(refined(shipped, rain, members=1, seed=1) - three[:1]).max() > 1
    monkeypatch.setattr("precip_common.backend.prediction_devices", lambda: jax.devices()[:2])
    assert_array_equal(refined(shipped, rain, members=3), three)


def test_the_noise_changes_with_time(shipped, rain, labelled):
    fine = refined(shipped, labelled([rain[0], rain[0]]))
    assert abs(fine[0, 0] - fine[0, 1]).max() > 1


def test_no_members_gives_the_first_stage(shipped, rain):
    first = refined(shipped, rain, members=0)
    assert first.dims == rain.dims
    assert_array_equal(first, refined(shipped, rain, members=0, seed=5))
    assert_allclose(coarsen(first.values), rain, rtol=1e-5)


def test_an_ensemble_is_refined_member_by_member(shipped, rain, labelled, monkeypatch):
    start = np.datetime64("2020-06-01T11:55", "ns")
    ensemble = labelled([rain, 2 * rain, 3 * rain]).assign_coords(forecast_reference_time=start)
    result = shipped.predict(ensemble)
    fine = result["precip_rate"]
    assert result["forecast_reference_time"] == start
    alone = shipped.with_settings({"sampler.coupled": False})
    assert_array_equal(fine[1], refined(alone, labelled(2 * rain))[1])
    assert_array_equal(refined(shipped, ensemble[2:], members=None), fine[2:])
    assert_allclose(coarsen(refined(shipped, ensemble, members=0).values), ensemble, rtol=1e-5)
    monkeypatch.setattr(predictor, "VALUES_AT_ONCE", 1)
    assert_array_equal([part["precip_rate"][0] for part in shipped.stream(ensemble)], fine)


def test_any_layout_gives_the_same_rain_in_that_layout(with_terrain, rain, hills):
    def turn(array):
        array = array.isel(y=slice(None, None, -1), x=slice(None, None, -1))
        km = {name: (name, array[name].values / 1000, {"units": "km"}) for name in "yx"}
        array = array.assign_coords(km).transpose(..., "x", "time", "y")
        return array.rename(y="northing", time="Time")

    expected = turn(refined(with_terrain, rain, terrain=hills))
    result = refined(with_terrain, turn(rain[::-1]), terrain=hills[::-1])
    assert result.dims == ("member", "x", "Time", "northing")
    xr.testing.assert_allclose(result, expected)


def test_a_volume_gives_its_column_maximum(shipped, rain):
    volume = xr.concat([rain / 2, rain], "z").assign_coords(z=[1000, 2000]).assign_attrs(rain.attrs)
    assert_array_equal(refined(shipped, volume), refined(shipped, rain))


def test_terrain_matters_only_where_it_is_known(with_terrain, rain, hills):
    plain, result = refined(with_terrain, rain), with_terrain.predict(rain, hills, members=2)
    assert result.attrs["terrain"] == "used"
    assert abs(result["precip_rate"] - plain).max() > 1e-3
    holed = refined(with_terrain, rain, terrain=hills.where(hills.x > 20_000))
    assert_allclose(coarsen(holed.values), [rain] * 2, rtol=1e-5)


def test_terrain_changes_nothing_in_a_model_that_never_saw_any(shipped, rain, hills, caplog):
    result = shipped.predict(rain, hills, members=2)
    assert_array_equal(result["precip_rate"], refined(shipped, rain))
    assert result.attrs["terrain"] == "none" and "trained without terrain" in caplog.text


def test_a_smooth_product_gets_smooth_members(shipped, fine_rain):
    """The spread follows the error, which is several times smaller in blurred rain."""
    for truth in (fine_rain[0], ndimage.gaussian_filter(fine_rain[0], 1.5)):
        members = np.sqrt(shipped.refine(coarsen(truth), None, (1000, 1000), range(8)))
        error = np.sqrt(np.mean((members.mean(0) - np.sqrt(truth)) ** 2))
        assert 0.7 < np.sqrt(members.var(0).mean()) / error < 1.6


def test_pixel_sizes(shipped, rain, labelled):
    oblong = shipped.predict(labelled(rain, (4400, 3000)), members=1)
    assert (oblong.y[0] - oblong.y[1], oblong.x[1] - oblong.x[0]) == (1100, 750)
    assert "outside_training_range" not in oblong.attrs
    assert "600 m" in shipped.predict(labelled(rain, 600), members=1).outside_training_range
    with pytest.raises(InputError, match=r"100 m .* 960 to"):
        shipped.predict(labelled(rain, 100))


@pytest.mark.parametrize("option", [{"members": -1}, {"members": 1.5}, {"seed": -1}, {"calls": -2}])
def test_bad_options_are_refused(shipped, rain, option):
    with pytest.raises(InputError, match=next(iter(option))):
        shipped.predict(rain, **option)


def test_absent_units_and_a_vast_output_are_refused(shipped, rain, labelled):
    with pytest.raises(InputError, match="units"):
        shipped.predict(rain.drop_attrs(deep=False))
    with pytest.raises(InputError, match="limit"):
        shipped.predict(labelled(np.broadcast_to(np.float32(0), (1, 9000, 9000))), members=8)


def test_tiles_leave_no_seam(shipped):
    coarse = coarsen(open_sample().values[12, :188])
    whole, tiled = (
        model.refine(coarse, None, (1000, 1000), [0, 1])
        for model in (shipped, with_tiles(shipped, 160, 64))
    )
    assert np.nanmax(abs(whole - tiled)[0]) < 0.03 * np.nanmax(abs(whole[0] - whole[1]))


def test_any_grid_is_conserved_in_tiles(shipped):
    model = with_tiles(shipped, 64, 32)

    @settings(max_examples=10, derandomize=True, deadline=None, database=None)
    @given(st.integers(9, 41), st.integers(9, 41), st.floats(0, 1), st.integers(0, 99))
    def check(height, width, dry, seed):
        rng = np.random.default_rng(seed)
        coarse = rng.lognormal(0, 2, (height, width)).astype("float32")
        coarse[: int(dry * height)] = 0
        coarse[rng.uniform(size=coarse.shape) < 0.1] = np.nan
        fine = model.refine(coarse, None, (1000, 1000), [seed])[0]
        assert_allclose(coarsen(fine), coarse, rtol=1e-5)
        assert not (fine < 0).any()

    check()


def test_a_long_grid_pays_for_its_wet_tiles_only(shipped, labelled, monkeypatch):
    coarse, calls, sample = np.zeros((1, 13, 2000), "float32"), [], passes._sample
    coarse[0, 5, [0, 1999]] = 3
    monkeypatch.setattr(passes, "_sample", lambda *args: calls.append(1) or sample(*args))
    fine = refined(with_tiles(shipped, 64, 32), labelled(coarse), members=1)
    assert_allclose(coarsen(fine.values[0]), coarse, rtol=1e-5)
    assert len(calls) == 2


def test_the_shipped_weights_forecast_what_they_did(shipped):
    expected = np.load(Path(__file__).with_name("shipped.npy"))
    found = refined(shipped, open_sample()[11:12, 72:88, 144:160], seed=1)
    assert expected.max() > 1
    assert np.isclose(found, expected, rtol=3e-3, atol=3e-3).mean() > 0.998
