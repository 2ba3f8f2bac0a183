import numpy as np
import pytest

from motion3d_jax import pysteps as ours
from precip_common import InputError
from precip_common.fields import rate_to_dbz


def decibels(rain):
    return np.where(rain >= 0.1, 10 * np.log10(np.fmax(rain, 0.1), dtype=float), -15.0)


def test_motion_is_columns_then_rows_from_decibels_rates_or_masked_arrays(slide):
    rain = slide((10, -5)).values
    masked = np.ma.masked_greater(np.where(np.arange(151) < 20, 1e30, rain), 1e20)
    for images in (decibels(rain[-3:]), rain, masked):
        velocity = ours.motion(images, verbose=False)
        assert velocity.dtype == float
        np.testing.assert_allclose(np.median(velocity, (1, 2)), (3, 1.5), atol=0.05)


def test_motion_is_the_same_in_every_unit(rain, model):
    rate = rain.where(rain >= 0.1, 0).values
    expected = model.flow(rate)[::-1]
    dbz = rate_to_dbz(rate)
    with np.errstate(divide="ignore"):
        bare = 10 * np.log10(rate)
    for images in (rate, decibels(rate), bare, dbz, np.where(rate > 0, dbz, 2.01), dbz.clip(0)):
        np.testing.assert_allclose(ours.motion(images), expected, atol=1e-3)
    depth = {"unit": "mm", "accutime": 5, "transform": "sqrt"}
    np.testing.assert_allclose(ours.motion((rate / 12) ** 0.5, metadata=depth), expected, atol=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {"timesteps": 3},
        {"timesteps": [2.5, 5.0], "vel_timestep": 5, "outval": "min"},
        {"timesteps": 2, "displacement_prev": np.full((2, 129, 151), 1.3), "outval": -15.0},
        {"timesteps": 2, "map_coordinates_mode": "nearest"},
    ],
)
def test_extrapolation_is_that_of_pysteps(rain, options):
    peer = pytest.importorskip("pysteps.extrapolation.semilagrangian")
    rows, columns = np.indices(rain.shape[1:])
    velocity = np.stack([0.0213 * rows + 0.37, 1.01 - 0.0171 * columns])
    arguments = decibels(rain.values[-1]), velocity
    expected = peer.extrapolate(*arguments, return_displacement=True, **options)
    found = ours.extrapolate(*arguments, return_displacement=True, **options)
    np.testing.assert_allclose(found[0], expected[0], atol=2e-3)
    np.testing.assert_allclose(found[1], expected[1], atol=1e-3)


def test_refusals():
    field, velocity = np.zeros((4, 5)), np.zeros((2, 4, 5))
    for arguments, options in (
        ((field * np.nan, velocity, 1), {}),
        ((field, velocity * np.nan, 1), {}),
        ((field.T, velocity, 1), {}),
        ((None, velocity, 1), {}),
        ((field, velocity, [2, 1]), {}),
        ((field, velocity, 1), {"interp_order": 3}),
    ):
        with pytest.raises(InputError):
            ours.extrapolate(*arguments, **options)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.pysteps1
def test_steps_runs_on_our_motion_and_our_extrapolation(slide):
    pysteps = pytest.importorskip("pysteps")
    ours.register()
    assert pysteps.extrapolation.get_method("motion3d") is ours.extrapolate
    images = decibels(slide((10, -5), frames=11).values)
    options = {"precip_thr": -10.0, "kmperpixel": 1, "timestep": 5, "seed": 0}
    velocity = pysteps.motion.get_method("motion3d")(images[:8])
    members = pysteps.nowcasts.get_method("steps")(
        images[5:8], velocity, 3, n_ens_members=2, extrap_method="motion3d", **options
    )
    truth, forecast, latest = images[-1] > 0, members[:, -1].mean(0) > 0, images[7] > 0
    csi = [(guess & truth).sum() / (guess | truth).sum() for guess in (forecast, latest)]
    assert csi[0] > 1.2 * csi[1]
