"""The shipped model through `load().predict`. Most tests share one grid, and so one compilation."""

from pathlib import Path

import jax
import numpy as np
import pytest
import xarray as xr
from scipy import ndimage

import fadiff_jax
from fadiff_jax.quantile import ensemble, programs
from fadiff_jax.quantile.model import QuantileFADiff
from fadiff_jax.summary import summarise
from precip_common import InputError, open_sample
from precip_common.backend import Program
from precip_common.datasets.synthetic import storm
from precip_common.fields import north_up
from precip_common.verification import Scores

SCALES = np.array([1000, 300], "float32")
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


def test_the_denoiser_mends_the_members_outlines(model):
    def outline(frames):
        wet = north_up(frames) > 0
        return (wet[..., 1:] != wet[..., :-1]).sum() / wet.sum()

    frames = open_sample()[-20:, 30:159, 40:191]
    variants = model, model.with_settings({"sampler.calls": 0})
    ours, without = (outline(m.predict(frames[:8])["precip_rate"]) for m in variants)
    assert abs(np.log(ours / outline(frames[8:]))) < 0.6 * abs(
        np.log(without / outline(frames[8:]))
    )


@pytest.mark.slow
def test_the_pure_function_is_predict_and_differentiates(model):
    rain, pure = storm(1, 8, (32, 32), cover=0.6), QuantileFADiff(model.settings.model)

    def members(bias):
        head = model.params["head"]
        last = f"Dense_{len(head) - 1}"
        shifted = head | {last: head[last] | {"bias": head[last]["bias"].at[0].add(bias)}}
        params = model.params | {"head": shifted}
        return ensemble.forecast(pure, params, ensemble.seed_key(3), rain.values, SCALES, 2)

    found, pull = jax.vjp(members, 0.0)
    expected = values(model, rain, steps=2, members=8, seed=3)
    assert np.isclose(found, expected, rtol=0.01, atol=0.01).mean() > 0.995
    difference = (members(0.02) - members(-0.02)).sum() / 0.04  # it raises every median
    assert pull(np.ones_like(found))[0] == pytest.approx(float(difference), rel=0.1)


def test_the_best_estimate_is_smooth_keeps_the_peaks_and_ignores_the_members(
    model, rain, reference
):
    best, members = reference["best_estimate"], values(model, rain, members=8, seed=5)
    np.testing.assert_array_equal(model.predict(rain, members=1, seed=1)["best_estimate"], best)
    assert np.abs(np.diff(best[-1])).mean() < 0.5 * np.abs(np.diff(members[:, -1])).mean()
    assert np.quantile(best[-1], 0.99) == pytest.approx(np.quantile(members[:, -1], 0.99), rel=0.3)


def test_a_late_best_estimate_is_a_rate_that_members_reach_there(model):
    forecast = model.predict(open_sample()[4:12, 20:149, 40:191], steps=36, members=8)
    best, members = forecast["best_estimate"][-1], forecast["precip_rate"][:, -1]
    cores = best >= best.quantile(0.99)
    assert best.max() > 0.5
    assert (members >= best).mean("member").where(cores).mean() > 0.02


def test_inflow_is_the_strip_that_the_wind_crosses(model, rain):
    flow = np.zeros((2, 129, 151)) + np.array([0, 2])[:, None, None]
    inflow = model.predict(rain, members=1, flow=flow)["inflow"].values[:, 8:-8]
    np.testing.assert_allclose(inflow[..., :100].sum(-1).mean(-1), 2 * np.arange(1, 13), atol=1)
    assert not inflow[..., 30:145].any()


def test_a_member_depends_on_the_seed_and_its_number_alone(model, rain, reference):
    larger = values(model, rain, members=3)
    np.testing.assert_array_equal(larger[:2], reference["precip_rate"])
    np.testing.assert_array_equal(values(model, rain, steps=3), larger[:2, :3])
    assert np.abs(larger[2] - larger[0]).mean() > 0.01
    assert np.abs(values(model, rain, seed=1) - larger[:2]).mean() > 0.01


def test_streamed_members_can_be_kept(model, rain, reference):
    parts = list(model.stream(rain, members=2))
    np.testing.assert_array_equal([p["precip_rate"][0] for p in parts], reference["precip_rate"])


def test_late_leads_stay_bounded_and_are_flagged(model, rain, reference, caplog):
    longer = model.predict(rain, steps=72, members=2)
    np.testing.assert_array_equal(longer["precip_rate"][:, :12], reference["precip_rate"])
    assert longer["precip_rate"].max() <= 1.2 * rain.max() + 25
    assert longer["precip_rate"][:, -1].mean() < 2 * rain[-1].mean()
    assert "36" in longer.attrs["leads_outside_training"] and "36" in caplog.text
    assert "leads_outside_training" not in reference.attrs


@pytest.mark.parametrize("rate", [0.3, 3, 40])
def test_steady_rain_everywhere_goes_on(model, rain, rate):
    pattern = np.exp(0.3 * np.tanh(rain.values[-1]))
    rain.values[:] = [rate * np.roll(pattern, 2 * step, 1) for step in range(8)]
    kept = values(model, rain, members=8).mean((0, 2, 3)) / rain.values[-1].mean()
    assert 0.9 < kept[0] < 1.1 and 0.7 < kept[-1] < 1.3


@pytest.mark.parametrize("place", [(60, slice(None)), (slice(5, None, 17), slice(5, None, 19))])
def test_interference_and_specks_are_not_amplified(model, rain, place):
    rain[:] = 0
    rain[:, *place] = 20
    members = values(model, rain, members=8)
    assert members.max() < 25 and members.mean((0, 2, 3)).max() < 1.2 * rain.mean()


def test_removing_the_drizzle_does_not_raise_the_peaks(model):
    frames = open_sample()[8:16, 30:159, 40:191]
    whole, cut = (values(model, x, members=8) for x in (frames, frames.where(frames >= 1, 0)))
    assert np.median(cut.max((1, 2, 3))) < 1.3 * np.median(whole.max((1, 2, 3)))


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


@pytest.fixture(scope="module")
def strip():
    """Five tiles from north to south, of which rain reaches three."""
    rain = storm(2, 8, (1500, 32), wind=(0, 5), cover=0.95)
    rain[:, 600:] = 0
    return rain


def test_tiles_leave_no_seams_and_dry_tiles_are_skipped(model, strip, monkeypatch):
    calls, call = [], Program.__call__
    monkeypatch.setattr(Program, "__call__", lambda *args: calls.append(args[0]) or call(*args))
    members = values(model, strip, steps=6, members=8).swapaxes(-1, -2)
    assert calls.count(programs.pair) == 4 * 3  # pairs, in three tiles
    assert not members[..., 800:].any()
    jumps = np.abs(np.diff(np.sqrt(members[..., :580]))).mean((0, 1, 2))
    assert (jumps / ndimage.median_filter(jumps, 15)).max() < 1.5


def test_bands_have_the_values_of_the_whole(model, strip, monkeypatch):
    tile = 4 * 12 * 336 * strip.sizes["x"]  # so that some noise is kept, and some drawn again
    monkeypatch.setattr(ensemble, "NOISE_AHEAD", 1.5 * tile)
    field, options = model.read(strip), {"steps": 7, "members": 9}
    field.values[:, 280:350, :10] = np.nan
    whole = model.forecast(field, **options)
    members, found = whole.stacked(), []
    for rows, band in model.banded(field, **options, most=1).parts():
        for name, own in band.maps.items():
            np.testing.assert_array_equal(own.values, whole.maps[name].values[:, rows])
        if rows.start:  # the first band's members are passed over
            np.testing.assert_array_equal(band.stacked(), members[:, :, rows])
        found.append(np.arange(1500)[rows])
    assert len(found) == 5 and list(np.concatenate(found)) == list(range(1500))


def test_bands_draw_each_tiles_noise_once(model, strip, monkeypatch):
    calls, call = [], Program.__call__
    monkeypatch.setattr(Program, "__call__", lambda *args: calls.append(args[0]) or call(*args))
    for _, band in model.banded(model.read(strip), steps=6, members=8, most=1).parts():
        band.stacked()
    assert calls.count(programs.advance) == calls.count(programs.look_ahead) == 3


def test_the_summary_is_the_members_statistics(reference):
    members, summary = reference["precip_rate"], summarise(reference)
    np.testing.assert_allclose(summary["mean_rate"], members.mean("member"), atol=1e-5)
    np.testing.assert_allclose(summary["probability_2"], (members >= 2).mean("member"))
    np.testing.assert_allclose(
        summary["accumulation"][-1], members.mean(("member", "time")), atol=1e-4
    )
    np.testing.assert_array_equal(summary["precip_rate"], reference["best_estimate"])


def test_the_shipped_weights_forecast_what_they_did(model):
    """Processors round differently, so a few pixels may cross the floor."""
    forecast = model.predict(open_sample()[4:12, 20:149, 40:191], steps=2, members=1, seed=1)
    for name, expected in np.load(Path(__file__).with_name("shipped.npz")).items():
        found = forecast[name].values[..., -1, ::3, ::3]
        assert np.isclose(found, expected, rtol=0.02, atol=0.02, equal_nan=True).mean() > 0.99
