"""The shipped nowcast behind STEPS' signature: identities with `predict`, not skill."""

import datetime
import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import fadiff_jax
from fadiff_jax import pysteps as ours
from precip_common import InputError
from precip_common.datasets.synthetic import storm
from precip_common.fields import Grid, north_up, rate_to_dbz

SHAPE = (129, 151)  # that of test_predictor.py, to share its compiled programs
OPTIONS = {"n_ens_members": 2, "kmperpixel": 1, "timestep": 5, "seed": 3}
VELOCITY = np.stack([np.full(SHAPE, 4.0), np.full(SHAPE, -2.0)])  # to the east and the north


def decibels(rate):
    return np.where(rate < 0.1, -15.0, 10 * np.log10(np.maximum(rate, 0.1), dtype=float))


@pytest.fixture(scope="module")
def rate():
    values = north_up(storm(1, 3, SHAPE, wind=(13, 7)))
    values[values < 0.1] = 0
    values[:, :10, :20] = np.nan
    return values


@pytest.fixture(scope="module")
def expected(rate):
    times = np.datetime64("1970-01-01") + np.arange(3) * np.timedelta64(5, "m")
    rain = Grid.local(SHAPE, 1000).label(rate, {"time": times}, {"units": "mm h-1"})
    forecast = fadiff_jax.load().predict(rain, steps=3, members=2, seed=3, flow=VELOCITY[::-1])
    return forecast["precip_rate"].values


def assert_same_rain(found, expected):
    """Units are converted in float32, so a few pixels fall on the other side of a threshold."""
    assert_array_equal(np.isnan(found), np.isnan(expected))
    assert np.isclose(found, expected, rtol=1e-2, atol=1e-2, equal_nan=True).mean() > 0.999


def test_rates_give_the_members_of_predict(rate, expected):
    assert_array_equal(ours.forecast(rate, VELOCITY, 3, **OPTIONS), expected)
    assert (expected > 1).any() and np.isnan(expected[..., :10, :20]).all()


@pytest.mark.pysteps1
def test_a_steps_script_runs_with_another_name(rate, expected, caplog):
    pysteps = pytest.importorskip("pysteps")
    ours.register()
    dbr, metadata = pysteps.utils.dB_transform(rate.astype(float), threshold=0.1, zerovalue=-15.0)
    steps = inspect.signature(pysteps.nowcasts.get_method("steps"))
    assert list(inspect.signature(ours.forecast).parameters)[:9] == list(steps.parameters)[:9]
    call = steps.bind(dbr, VELOCITY, 3, precip_thr=-10.0, **OPTIONS)
    call.apply_defaults()
    found = pysteps.nowcasts.get_method("fadiff")(**call.arguments)
    assert (found.shape, found.dtype) == ((2, 3, *SHAPE), np.float64)
    assert np.nanmin(found) == -15 and not ((found > -15) & (found < -10)).any()
    back = pysteps.utils.dB_transform(found, metadata, inverse=True)[0]
    assert_same_rain(back, expected * (expected >= 0.1))
    assert "looks like" not in caplog.text


def test_reflectivity_comes_back_as_reflectivity(rate, expected, caplog):
    def dbz(rate, *zr):
        return np.where(rate < 0.1, -32, rate_to_dbz(rate, *zr))

    threshold = float(rate_to_dbz(0.1))
    found = ours.forecast(dbz(rate), VELOCITY, 3, precip_thr=threshold, **OPTIONS)
    assert_same_rain(found, dbz(expected))
    assert "looks like dBZ" in caplog.text
    metadata = {"unit": "dBZ", "transform": "dB", "zr_a": 316, "zr_b": 1.5, "threshold": 9.9968}
    found = ours.forecast(dbz(rate, 316, 1.5), VELOCITY, 3, metadata=metadata, **OPTIONS)
    assert_same_rain(found, dbz(expected, 316, 1.5))


def test_frames_with_row_0_south(rate, expected):
    velocity = VELOCITY * np.array([1, -1])[:, None, None]
    metadata = {"unit": "mm/h", "transform": None, "yorigin": "lower"}
    found = ours.forecast(rate[:, ::-1], velocity, 3, metadata=metadata, **OPTIONS)
    assert_array_equal(found[:, :, ::-1], expected)


def test_listed_leads_and_those_between_steps(rate, expected):
    found = ours.forecast(rate, VELOCITY, [0, 0.5, 1, 2.5, 3], **OPTIONS)
    assert_array_equal(found[:, [1, 3]], expected[:, [0, 2]])
    assert_array_equal(np.isnan(found[:, 0]), np.isnan(expected[:, 0]))
    for half, earlier, later in (
        (found[1, 0], rate[-1], expected[1, 0]),
        (found[1, 2], expected[1, 1], expected[1, 2]),
    ):
        mixed = (np.roll(earlier, (-1, 2), (0, 1)) + np.roll(later, (1, -2), (0, 1))) / 2
        assert_allclose(half[12:-2, 2:-2], mixed[12:-2, 2:-2], rtol=1e-4, atol=1e-4)


def test_the_rain_follows_the_given_velocity():
    rows, columns = np.indices(SHAPE)
    ages = np.arange(3)[::-1, None, None]
    cell = 20 * np.exp(-((rows - 70 - 2 * ages) ** 2 + (columns - 60 + 4 * ages) ** 2) / 128)
    found = ours.forecast(cell * (cell > 0.1), VELOCITY, 3, **OPTIONS)
    assert_allclose(ndimage.center_of_mass(found[:, -1].mean(0) > 3), (64, 72), atol=4)


def test_callback_times_and_a_new_seed(rate, expected):
    seen = []
    options = OPTIONS | {"callback": seen.append, "return_output": False}
    assert ours.forecast(rate, VELOCITY, 3, **options) is None
    assert_array_equal(np.stack(seen, 1), expected)
    options = OPTIONS | {"seed": None, "measure_time": True}
    (one, *seconds), (other, *_) = (ours.forecast(rate, VELOCITY, 3, **options) for _ in "ab")
    assert len(seconds) == 2 and not np.array_equal(one, other, equal_nan=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"precip": np.zeros(SHAPE)}, "time, rows, columns"),
        ({"precip": np.zeros((1, *SHAPE))}, "at least 2"),
        ({"velocity": VELOCITY[:, 1:]}, "2, rows, columns"),
        ({"velocity": VELOCITY * np.nan}, "not finite"),
        ({"timesteps": 0}, "timesteps"),
        ({"timesteps": 2.5}, "timesteps"),
        ({"timesteps": [2, 1]}, "ascending"),
        ({"timesteps": [-1, 1]}, "ascending"),
        ({"n_ens_members": 0}, "n_ens_members"),
        ({"kmperpixel": None}, "kmperpixel"),
        ({"timestep": 300}, "time step is 300 min"),
        ({"metadata": {"unit": "mm/h", "transform": "NQT"}}, "NQT"),
        ({"members": 4}, "takes members"),
    ],
)
def test_refusals(rate, change, message):
    arguments = {"precip": rate, "velocity": VELOCITY, "timesteps": 3} | OPTIONS
    with pytest.raises(InputError, match=message):
        ours.forecast(**arguments | change)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.pysteps1
def test_pysteps_blends_from_our_members_to_a_weather_model(rate, tmp_path):
    blending = pytest.importorskip("pysteps.blending")
    dbr = decibels(np.nan_to_num(rate))
    members = ours.forecast(dbr, VELOCITY, 3, precip_thr=-10, **OPTIONS)
    weather = np.broadcast_to(dbr[-1, ::-1, ::-1], (1, 4, *SHAPE))  # rain in the wrong place
    blend = blending.get_method("steps")(
        dbr,
        weather.copy(),
        VELOCITY,
        np.broadcast_to(VELOCITY, (1, 4, 2, *SHAPE)),
        3,
        issuetime=datetime.datetime(2024, 6, 1),
        nowcasting_method="external_nowcast",
        precip_nowcast=np.insert(members, 0, dbr[-1], axis=1),
        noise_method=None,
        precip_thr=-10,
        timestep_start_full_nwp_weight=1,
        outdir_path_skill=str(tmp_path),
        **OPTIONS,
    )
    assert blend.shape == members.shape

    def likeness(one, other):
        return np.corrcoef(one.ravel(), other.ravel())[0, 1]

    for own, other, blended in zip(members, members[::-1], blend, strict=True):
        rivals = dbr[-1], own[1], other[0], weather[0, 1]
        assert likeness(blended[0], own[0]) > max(likeness(blended[0], rival) for rival in rivals)
        assert likeness(blended[-1], weather[0, -1]) > likeness(blended[-1], own[-1])
