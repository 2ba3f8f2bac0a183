import logging
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy import ndimage

from motion3d_jax import predictor
from motion3d_jax.flow import estimate_flow
from precip_common import InputError, open_rain
from precip_common.advection import extrapolate


def same(found, expected, atol=1e-2):
    for name in ("precip_rate", "u", "v"):
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-2, atol=atol)


@pytest.mark.parametrize(
    ("wind", "options"),
    [
        ((11, -4), {}),
        ((-1, 0.5), {"minutes": 2}),
        ((-28, 20), {}),
        ((-14, 13), {"minutes": 15}),
        ((7, 9), {"spacing": (2000.0, 600.0), "minutes": 6}),
        ((9, 2), {"shape": (33, 2000)}),
    ],
)
def test_slid_rain_gives_its_wind(model, slide, wind_error, wind, options):
    rain = slide(wind, **options)
    assert wind_error(model.predict(rain), rain, wind) < 0.5


def test_the_forecast_is_the_slid_rain_and_inflow_is_unknown(model, slide):
    rain = slide((10, 0), frames=24)  # 3 pixels per step
    forecast = model.predict(rain[:8])
    np.testing.assert_array_equal(forecast["time"], rain["time"][8:])
    assert forecast["forecast_reference_time"] == rain["time"][7]
    last, truth = forecast["precip_rate"][-1], rain[-1]
    assert last[:, :47].isnull().all() and last[2:-2, 50:].notnull().all()
    assert np.abs(last - truth).mean() < 0.15 * truth[:, 50:].mean()
    assert last.min() == 0 and last.attrs["units"] == "mm h-1"


def test_real_storms_beat_every_uniform_motion(model, sample):
    window = sample[:, 20:149, 40:191]
    forecast = model.predict(window[:8])["precip_rate"].fillna(0).values[:8] >= 2
    truth, latest = window.values[8:16] >= 2, window.values[7] >= 2
    speeds = np.arange(-3, 3.1, 0.5)  # pixels per step; the best is picked with hindsight
    uniform = (
        np.array([ndimage.shift(latest, (v * n, u * n), order=0) for n in range(1, 9)])
        for v in speeds
        for u in speeds
    )
    ours, *others = (
        (guess & truth).sum() / (guess | truth).sum() for guess in (forecast, *uniform)
    )
    assert ours > max(others)


@pytest.mark.parametrize("kind", ["dry", "one pixel", "edge", "frozen"])
def test_what_does_not_move_stays(model, rain, kind, caplog):
    values = np.zeros(rain.shape, "float32")
    values[:, 60, 70] = 85 * (kind == "one pixel")
    values[:, :, -1] = 3 * (kind == "edge")
    values += rain.values[-1] * (kind == "frozen")
    with caplog.at_level(logging.WARNING):
        forecast = model.predict(rain.copy(data=values))
    assert np.abs(forecast["u"]).max() == np.abs(forecast["v"]).max() == 0
    np.testing.assert_allclose(forecast["precip_rate"][-1], values[-1], rtol=1e-5)
    assert ("stale" in forecast.attrs) == ("stale" in caplog.text) == (kind != "dry")


@pytest.mark.parametrize("kept", [[6, 7], [0, 1, 2, 3, 4, 5, 7], [0, 1, 4, 7]])
def test_missing_frames_cost_neither_the_wind_nor_a_compilation(
    model, slide, wind_error, kept, caplog
):
    rain = slide((11, -4))
    model.predict(rain)
    blanked = rain.where(rain["time"].isin(rain["time"][kept]))
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        absent, blank = model.predict(rain[kept]), model.predict(blanked)
    assert "Compiling" not in caplog.text
    assert wind_error(absent, rain, (11, -4)) < 0.5
    same(absent, blank)
    assert "missing_times" in blank.attrs


def test_a_radar_that_is_down_stays_unknown_and_does_not_slow_the_rain(model, slide, wind_error):
    rain = slide((10, 0))
    rain[:, 40:80, 30:60] = np.nan
    forecast = model.predict(rain)
    assert wind_error(forecast, rain, (10, 0)) < 0.5
    assert forecast["precip_rate"][9, 41:79, 61:89].isnull().all()
    assert forecast["precip_rate"][9, 41:79, 93:].notnull().all()


def test_a_radar_that_has_just_come_up_leaves_the_wind_known(model, slide, wind_error):
    rain = slide((10, 0))
    rain[:-1, 40:80, 30:60] = np.nan
    assert wind_error(model.predict(rain, 1).fillna(99), rain, (10, 0)) < 0.5


def test_the_layout_does_not_matter_and_is_kept(model, rain):
    def turn(data):
        flipped = data.isel(y=slice(None, None, -1), x=slice(None, None, -1))
        return flipped.transpose("x", "time", "y").rename(time="Time")

    found, expected = model.predict(turn(rain[::-1])), turn(model.predict(rain))
    assert found["precip_rate"].dims == ("x", "Time", "y")
    same(found, expected, atol=0)
    np.testing.assert_array_equal(found["y"], expected["y"])


def test_limits(model, rain, slide):
    for steps, words in (0, "steps"), (10**6, "too many"):
        with pytest.raises(InputError, match=words):
            model.predict(rain, steps)
    assert "outside_training_range" in model.predict(slide((1, 1), minutes=90)).attrs


def test_arrays_in_give_rows_then_columns(model, slide):
    rain = slide((10, -5)).values
    for flow in (model.flow(rain), estimate_flow(rain[-2:])):
        np.testing.assert_allclose(np.median(flow, (1, 2)), (1.5, 3), atol=0.05)


def test_the_network_changes_the_first_guess(model, rain):
    guess = model.with_settings({"prediction.network": False}).flow(rain.values)
    assert 0.005 < np.abs(model.flow(rain.values) - guess).mean() < 0.5


@pytest.mark.slow
def test_a_continental_grid_fits_in_memory(model):
    """By the compiler's own count for the first guess and for extrapolation in one call."""

    def needs(function, *arguments):
        memory = function.lower(*arguments).compile().memory_analysis()
        return sum(getattr(memory, f"{x}_size_in_bytes") for x in ("argument", "output", "temp"))

    image = jax.eval_shape(predictor._logarithms, jax.ShapeDtypeStruct((1, 3500, 7000), "float32"))
    field, flow = (jax.ShapeDtypeStruct(s, "float32") for s in [(3500, 7000), (2, 3500, 7000)])
    assert needs(predictor._to_images, [image] * 8) < 1e9
    assert needs(predictor._guess, jax.eval_shape(predictor._to_images, [image] * 8)) < 1e9
    assert needs(extrapolate, field, flow, 16, 4) < 4e9


@pytest.mark.slow
def test_a_real_volume_beats_persistence(model, real_data):
    volume = open_rain(real_data / "volumes" / "czsk_20110815.nc")
    forecast = model.predict(volume[:8], 2)["precip_rate"].fillna(0).values
    rates = (10 ** (volume.max("z").values / 10) / 200) ** (1 / 1.6)
    errors = [np.nanmean(np.abs(x - rates[8:] + 0 * rates[7])) for x in (forecast, rates[7])]
    assert errors[0] < 0.9 * errors[1]


def test_the_shipped_weights_forecast_what_they_did(model, rain):
    """Processors round differently, so a few pixels may cross a threshold."""
    found = model.predict(rain, steps=3)["precip_rate"].values[-1, ::3, ::3]
    expected = np.load(Path(__file__).with_name("shipped.npy"))
    assert np.nanmax(expected) > 1
    assert np.isclose(found, expected, rtol=2e-3, atol=2e-3, equal_nan=True).mean() > 0.998
