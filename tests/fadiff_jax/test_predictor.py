"""The shipped model through `load().predict`. Most tests share one grid, and so one compilation."""

import copy
import dataclasses

import jax
import numpy as np
import pytest
import xarray as xr

import fadiff_jax
from fadiff_jax import latent_ensemble
from fadiff_jax.predictor import Nowcaster
from fadiff_jax.summary import summarise
from precip_common import InputError, open_sample
from precip_common.datasets.synthetic import storm
from precip_common.fields import north_up
from precip_common.verification import Scores

DIMS = ("member", "time", "y", "x")


@pytest.fixture(scope="module")
def model():
    return fadiff_jax.load()


@pytest.fixture(scope="module")
def day():
    return storm(1, 20, (129, 151), wind=(7, -3))


@pytest.fixture
def rain(day):
    return day[:8].copy()


@pytest.fixture(scope="module")
def reference(model, day):
    return model.predict(day[:8], members=2)


def values(model, rain, **options):
    return model.predict(rain, **{"members": 2} | options)["precip_rate"].values


def test_the_forecast_is_labelled(reference, rain):
    forecast = reference["precip_rate"]
    assert forecast.dims == DIMS
    assert forecast.attrs["units"] == "mm h-1"
    assert (forecast >= 0).all()
    np.testing.assert_array_equal(
        forecast.time - rain.time[-1].values, np.arange(1, 13) * np.timedelta64(5, "m")
    )
    assert reference["forecast_reference_time"] == rain.time[-1].values
    assert reference.attrs["model"] == "fadiff_jax nowcast"


def test_it_beats_persistence_on_a_real_storm_that_it_never_saw(model):
    frames = open_sample()[-20:, 30:159, 40:191]
    ours, persistence, truth = Scores([1]), Scores([1]), north_up(frames[8:])
    ours.add(north_up(model.predict(frames[:8])["precip_rate"]), truth)
    persistence.add(np.broadcast_to(north_up(frames[7:8]), (1, *truth.shape)), truth)
    assert ours.result()["pooled"]["crps"] < 0.7 * persistence.result()["pooled"]["crps"]


def test_the_denoiser_gives_the_members_their_texture(model):
    frames, params = open_sample()[-20:, 30:159, 40:191], copy.deepcopy(model.weights.params)
    params["calibration"]["network"] = jax.tree.map(np.zeros_like, params["calibration"]["network"])
    errors = []
    for variant in (model, Nowcaster(dataclasses.replace(model.weights, params=params))):
        scores = Scores([1], spectra=True)
        scores.add(north_up(variant.predict(frames[:8])["precip_rate"]), north_up(frames[8:]))
        errors.append(scores.result()["pooled"]["spectral_distance"])
    assert errors[0] < 0.9 * errors[1]


def test_a_member_depends_on_the_seed_and_its_number_alone(model, rain, reference):
    larger = values(model, rain, members=3)
    np.testing.assert_array_equal(larger[:2], reference["precip_rate"])
    np.testing.assert_array_equal(values(model, rain, steps=3), larger[:2, :3])
    assert np.abs(larger[2] - larger[0]).mean() > 0.01
    assert np.abs(values(model, rain, seed=1) - larger[:2]).mean() > 0.01


def test_streamed_members_can_be_kept(model, rain, reference):
    parts = list(model.stream(rain, members=2))
    np.testing.assert_array_equal([p["precip_rate"][0] for p in parts], reference["precip_rate"])


def test_it_rolls_on_past_its_trained_length(model, rain, reference):
    longer = values(model, rain, steps=15)
    np.testing.assert_array_equal(longer[:, :12], reference["precip_rate"])
    assert np.corrcoef(np.sqrt(longer[:, 11]).ravel(), np.sqrt(longer[:, 12]).ravel())[0, 1] > 0.6


def test_dry_stays_dry_and_unknown_stays_unknown(model, rain):
    rain[:] = 0
    rain[:, :30, :50] = np.nan
    np.testing.assert_array_equal(values(model, rain), np.broadcast_to(rain[-1], (2, 12, 129, 151)))


def test_a_radar_that_is_down_leaves_a_hole(model, rain):
    rain[-1, :40, :40] = np.nan
    assert (np.isnan(values(model, rain)) == np.isnan(rain.values[-1])).all()


def test_two_frames_are_enough(model, day):
    first = values(model, day[6:8])[:, 0].mean(0)
    assert np.corrcoef(first.ravel(), day.values[8].ravel())[0, 1] > 0.8


def test_a_volume_counts_as_its_column_maximum(model, rain, reference):
    volume = xr.concat([rain, rain / 2], xr.DataArray([1e3, 2e3], dims="z")).assign_attrs(
        rain.attrs
    )
    np.testing.assert_array_equal(values(model, volume), reference["precip_rate"])


@pytest.mark.parametrize("option", [{"members": 0}, {"steps": 1.5}, {"seed": -1}])
def test_bad_options_are_refused(model, rain, option):
    with pytest.raises(InputError, match=next(iter(option))):
        model.predict(rain, **option)


def test_tiles_leave_no_seams_and_dry_tiles_are_skipped(model, monkeypatch):
    rain = storm(2, 8, (33, 2000), wind=(5, 0), cover=0.8)
    rain[..., 900:] = 0
    untiled = model.with_settings({"sampler.tile": 2000})
    whole = values(untiled, rain, members=1)
    calls, sample = [], latent_ensemble._sample
    monkeypatch.setattr(latent_ensemble, "_sample", lambda *args: calls.append(1) or sample(*args))
    tiled = values(model, rain, members=1)
    assert len(calls) == 3  # of 4
    assert np.abs(tiled - whole).mean((0, 1, 2)).max() < 0.1 * whole[..., :900].mean()
    assert not tiled[..., 1200:].any()


def test_the_summary_is_the_members_statistics(reference):
    members, summary = reference["precip_rate"], summarise(reference)
    np.testing.assert_allclose(summary["mean_rate"], members.mean("member"), atol=1e-5)
    np.testing.assert_allclose(summary["probability_2"], (members >= 2).mean("member"))
    np.testing.assert_allclose(
        summary["accumulation"][-1], members.mean(("member", "time")), atol=1e-4
    )
    assert summary["precip_rate"].max() == np.float16(members.max())
