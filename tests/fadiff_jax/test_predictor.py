"""The shipped model through `load().predict`. Most tests share one grid, and so one compilation."""

import copy
import dataclasses

import numpy as np
import pytest
import xarray as xr

import fadiff_jax
from fadiff_jax import predictor
from fadiff_jax.predictor import Nowcaster
from fadiff_jax.summary import summarise
from precip_common import InputError, open_sample
from precip_common.datasets.synthetic import storm
from precip_common.fields import north_up, rate_to_dbz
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


def test_a_member_depends_on_the_seed_and_its_number_alone(model, rain, reference):
    larger = values(model, rain, members=3)
    np.testing.assert_array_equal(larger[:2], reference["precip_rate"])
    np.testing.assert_array_equal(values(model, rain, steps=3), larger[:2, :3])
    assert np.abs(larger[2] - larger[0]).mean() > 0.01
    assert np.abs(values(model, rain, seed=1) - larger[:2]).mean() > 0.01


def test_it_rolls_on_past_its_trained_length(model, rain, reference):
    longer = values(model, rain, steps=15)
    np.testing.assert_array_equal(longer[:, :12], reference["precip_rate"])
    assert np.corrcoef(np.sqrt(longer[:, 11]).ravel(), np.sqrt(longer[:, 12]).ravel())[0, 1] > 0.6


@pytest.mark.parametrize(
    "change",
    [
        lambda r: r.isel(y=slice(None, None, -1), time=[3, 1, 0, 2, 7, 7, 6, 5, 4]),
        lambda r: r.transpose("x", "time", "y").isel(x=slice(None, None, -1)),
        lambda r: (r / 12).assign_attrs(units="mm"),
        lambda r: (r / 3600).assign_attrs(units="kg m-2 s-1"),
        lambda r: xr.concat([r, r / 2], xr.DataArray([1e3, 2e3], dims="z")).assign_attrs(r.attrs),
    ],
)
def test_the_same_rain_gives_the_same_forecast(model, rain, reference, change):
    changed = change(rain)
    forecast = model.predict(changed, members=2)["precip_rate"]
    np.testing.assert_array_equal(forecast.y, changed.y)
    aligned = forecast.transpose(*DIMS).sel(y=rain.y, x=rain.x)
    assert np.abs(aligned - reference["precip_rate"]).mean() < 1e-3


def test_reflectivity_gives_the_forecast_of_its_rain(model, rain):
    rain = rain.where(rain >= 0.1, 0)
    dbz = rain.copy(data=rate_to_dbz(rain.values, 300, 1.4)).assign_attrs(
        units="dBZ", zr_a=300, zr_b=1.4
    )
    forecast = model.predict(dbz, members=2)
    assert np.abs(forecast["precip_rate"] - values(model, rain)).mean() < 1e-3
    assert forecast.attrs["zr_a"] == 300


def test_dry_stays_dry_and_unknown_stays_unknown(model, rain):
    rain[:] = 0
    rain[:, :30, :50] = np.nan
    np.testing.assert_array_equal(values(model, rain), np.broadcast_to(rain[-1], (2, 12, 129, 151)))


@pytest.mark.parametrize("where", [(64, 75), (slice(None), 0)])
def test_a_little_rain_stays_a_little(model, rain, where):
    rain[:] = 0
    rain[-3:, *where] = 5
    forecast = values(model, rain)
    assert np.isfinite(forecast).all()
    assert forecast.mean() < 0.02 + 2 * rain.values[-1].mean()
    assert (forecast[..., 120:] < 0.1).all()


def test_a_radar_that_is_down_leaves_a_hole(model, rain):
    rain[-1, :40, :40] = np.nan
    assert (np.isnan(values(model, rain)) == np.isnan(rain.values[-1])).all()


@pytest.mark.parametrize("absent", [True, False])
def test_a_missing_frame_is_flagged_and_changes_little(model, rain, reference, absent):
    rain[6] = np.nan
    forecast = model.predict(rain.drop_isel(time=6) if absent else rain, members=2)
    assert "00:30" in forecast.attrs["missing_times"]
    assert forecast["precip_rate"].mean() == pytest.approx(
        reference["precip_rate"].mean(), rel=0.25
    )


def test_two_frames_are_enough(model, day):
    first = values(model, day[6:8])[:, 0].mean(0)
    assert np.corrcoef(first.ravel(), day.values[8].ravel())[0, 1] > 0.8


def test_a_frozen_feed_is_flagged_and_stands_still(model, rain, caplog):
    rain[:] = rain.values[-1]
    forecast = model.predict(rain, members=2)
    assert forecast.attrs["stale"] and caplog.records
    assert (
        np.corrcoef(forecast["precip_rate"].values[:, 2].mean(0).ravel(), rain.values[-1].ravel())[
            0, 1
        ]
        > 0.85
    )


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        (lambda r: r.where(r.time < r.time[-1]), {}, "00:35"),
        (lambda r: r[:1], {}, "1"),
        (lambda r: r.assign_attrs(units="furlongs"), {}, "furlongs"),
        (lambda r: r.assign_coords(x=r.x * 20), {}, "pixel size"),
        (lambda r: r, {"members": 0}, "members"),
        (lambda r: r, {"steps": 1.5}, "steps"),
        (lambda r: r, {"seed": -1}, "seed"),
    ],
)
def test_unusable_input_is_refused(model, rain, change, options, words):
    with pytest.raises(InputError, match=words):
        model.predict(change(rain), **options)


def test_tiles_leave_no_seams_and_dry_tiles_are_skipped(model, monkeypatch):
    rain = storm(2, 8, (33, 2000), wind=(5, 0), cover=0.8)
    rain[..., 900:] = 0
    record = copy.deepcopy(model.weights.record)
    record["config"]["sampler"]["tile"] = 2000
    untiled = Nowcaster(dataclasses.replace(model.weights, record=record))
    whole = values(untiled, rain, members=1)
    calls, sample = [], predictor._sample
    monkeypatch.setattr(predictor, "_sample", lambda *args: calls.append(1) or sample(*args))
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
    assert summary["precip_rate"].max() == members.max()
