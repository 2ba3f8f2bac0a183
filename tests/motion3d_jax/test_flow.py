"""What changes a radar image without being motion, and motion that is not a plain shift."""

import jax
import numpy as np
import pytest
from scipy import ndimage

from motion3d_jax.cells import divergent_part
from motion3d_jax.flow import estimate_flow
from precip_common.advection import extrapolate

SHAPE = (160, 176)
Y, X = np.indices(SHAPE) - np.array([80, 88])[:, None, None]
RADIUS = np.hypot(Y, X) + 1e-3
TIMES = range(-7, 1)


def pattern(seed, sigmas=(1.5, 4)):
    noise = np.random.default_rng(seed).normal(size=SHAPE)
    field = sum(s * ndimage.gaussian_filter(noise, s, mode="wrap") for s in sigmas)
    return field / field.std()


def flow_of(frames):
    rain = np.array(frames, "float32")
    return np.asarray(estimate_flow(np.where(rain < 0.1, 0, rain)))


@pytest.mark.parametrize(
    ("share", "side", "strength"), [(0.02, 1, 20), (0.002, 3, 20), (0.003, 3, 0)]
)
def test_static_clutter_and_holes_do_not_slow_light_rain(share, side, strength):
    rng = np.random.default_rng(0)
    spots = ndimage.maximum_filter(rng.random(SHAPE) < share, side)
    light = 0.3 * np.exp(0.2 * pattern(0))
    flow = flow_of(
        [
            np.where(spots, strength * rng.uniform(0.6, 1.4, SHAPE), np.roll(light, -4 * t, 0))
            for t in TIMES
        ]
    )
    np.testing.assert_allclose(flow.mean((1, 2)), (-4, 0), atol=0.3)


@pytest.mark.parametrize(
    "frame",
    [
        lambda t: 2 * np.exp(0.2 * pattern(-t, [0.3])),
        lambda t: 2 * np.exp(0.1 * pattern(-t)),
        lambda t: (3 + X / 100) * 1.1**t,
    ],
    ids=["pixel noise", "smooth noise", "a faint slope that grows"],
)
def test_featureless_rain_gets_no_wind(frame):
    assert np.hypot(*flow_of([frame(t) for t in TIMES])).mean() < 0.2


def test_featureless_rain_moves_with_its_surroundings():
    showers = np.exp(pattern(0))
    flow = flow_of(
        [
            np.where(Y < 0, np.roll(showers, 3 * t, 1), np.exp(0.1 * pattern(9 - t, [0.3])))
            for t in TIMES
        ]
    )
    np.testing.assert_allclose(flow[:, Y > 20].mean(1), (0, 3), atol=0.6)


@pytest.mark.parametrize("speed", [0, 2])
def test_a_cell_that_grows_sixfold_moves_only_as_its_centre_does(speed):
    flow = flow_of([40 * 1.3**t * np.exp(-(Y**2 + (X - speed * t) ** 2) / 160) for t in TIMES])
    assert np.hypot(flow[0], flow[1] - speed)[RADIUS < 25].max() < 0.25


@pytest.mark.parametrize("peak", [9, -12])
def test_a_vortex_turns_and_keeps_its_rain(peak):
    """The eyewall is 30 pixels from the centre, and turns at `peak` pixels per step."""
    angle = np.arctan2(Y, X)
    rate = peak / 30 * np.minimum(1, 30 / RADIUS) ** 1.5
    ring = 30 * np.exp(-(((RADIUS - 30) / 8) ** 2)) + 5 * np.exp(-RADIUS / 50) * (RADIUS > 24)

    def frame(t):
        start = [80 + RADIUS * np.sin(angle - rate * t), 88 + RADIUS * np.cos(angle - rate * t)]
        return ring * np.exp(0.6 * ndimage.map_coordinates(pattern(1), start, order=1, mode="wrap"))

    flow = flow_of([frame(t) for t in TIMES])
    along = (flow[0] * X - flow[1] * Y) / RADIUS
    assert 0.75 < along[np.abs(RADIUS - 30) < 3].mean() / peak < 1.1
    assert 0.8 < np.nansum(extrapolate(frame(0), flow, 12)[-1]) / frame(0).sum() < 1.15


def test_the_divergent_part_is_the_source_and_not_the_eddy_or_the_wind():
    bell = np.exp(-(RADIUS**2) / 200)
    source, eddy = np.stack([Y, X]) * bell, np.stack([X, -Y]) * bell
    found = jax.jit(divergent_part)(source + eddy + 3, 1e6)
    np.testing.assert_allclose(found, source, atol=0.05)


def test_a_small_crop_of_real_storms_moves_as_it_does_within_the_whole(sample):
    """The line drifts north by a pixel per step, while new cells grow on its western side."""
    crop = sample.values[4:12, 56:96, 120:168]
    np.testing.assert_allclose(flow_of(crop)[:, crop[-1] >= 0.5].mean(1), (-1, 0), atol=0.4)


@pytest.mark.parametrize("shift", [(0, 0), (1, -2), (-9, 5), (3, 13)])
def test_rain_that_crosses_a_small_grid_keeps_its_speed(shift):
    showers = np.exp(pattern(0))
    flow = flow_of([np.roll(showers, np.multiply(shift, t), (0, 1))[:40, :48] for t in TIMES])
    assert np.abs(flow - np.array(shift)[:, None, None]).max() < 0.2


@pytest.mark.parametrize("sigmas", [[0.3], [1.5, 4]])
def test_noise_on_a_small_grid_gets_no_wind(sigmas):
    flow = flow_of([2 * np.exp(0.2 * pattern(-t, sigmas))[:40, :48] for t in TIMES])
    assert np.hypot(*flow).mean() < 0.2
