import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage

from precip_common.advection import (
    each_lead,
    extrapolate,
    pixel_points,
    trajectories,
    warp,
    warp_masked,
)

SHAPE, STEPS = (45, 62), 6
ROWS, COLUMNS = np.indices(SHAPE, dtype="float32") - np.float32([22, 30])[:, None, None]
FLOWS = {
    "rotation": np.stack([0.04 * COLUMNS, -0.04 * ROWS]),
    "shear": np.stack([0 * ROWS + 0.3, 0.07 * ROWS + 0.5]),
}
FIELD = ndimage.gaussian_filter(np.random.default_rng(0).normal(0, 30, SHAPE), 2).astype("float32")


def departures(flow, steps):
    return trajectories(flow, pixel_points(SHAPE), steps)


def uniform(down, right):
    return np.float32([down, right])[:, None, None] + np.zeros(SHAPE, "float32")


@pytest.mark.parametrize("name", FLOWS)
def test_matches_pysteps(name):
    peer = pytest.importorskip("pysteps.extrapolation.semilagrangian")
    expected = peer.extrapolate(FIELD, FLOWS[name][::-1].astype(float), STEPS)
    found = np.asarray(extrapolate(FIELD, FLOWS[name], STEPS))
    assert np.mean(np.isnan(found) != np.isnan(expected)) < 1e-3  # those exactly on the edge
    assert np.nanmax(np.abs(found - expected)) < 1e-3


def test_rotation_turns_by_the_right_angle():
    rows, columns = np.asarray(departures(FLOWS["rotation"], STEPS))[-1]
    expected = (COLUMNS + 1j * ROWS) * np.exp(-0.04j * STEPS)
    inside = np.hypot(ROWS, COLUMNS) < 20
    assert np.abs(columns - 30 + 1j * (rows - 22) - expected)[inside].max() < 2e-3


def test_a_lattice_is_exact_for_shear_up_to_the_last_row_and_column():
    flow = np.stack([0 * ROWS, 0.07 * ROWS + 0.5])
    lattice, exact = (extrapolate(FIELD, flow, STEPS, stride) for stride in (4, 1))
    np.testing.assert_allclose(lattice, exact, atol=1e-3)


@pytest.mark.parametrize("stride", [1, 4])
def test_whole_pixel_shifts_keep_values_and_gaps_and_let_nothing_in(stride):
    field = FIELD.copy()
    field[10, 20] = np.nan
    expected = np.full(SHAPE, np.nan, "float32")
    expected[STEPS:, : -2 * STEPS] = field[:-STEPS, 2 * STEPS :]
    np.testing.assert_array_equal(extrapolate(field, uniform(1, -2), STEPS, stride)[-1], expected)


@pytest.mark.parametrize("steps", [1, STEPS])
def test_leads_in_turn_are_the_leads_at_once(steps):
    field, flow = np.where(ROWS < -15, np.nan, FIELD), FLOWS["rotation"]
    found = list(each_lead(field, flow, steps, 4))
    np.testing.assert_allclose(found, extrapolate(field, flow, steps, 4), atol=1e-4)


def test_a_sample_that_draws_on_a_gap_is_unknown():
    field = FIELD.copy()
    field[10, 20] = np.nan
    moved = np.asarray(jax.jit(warp)(field, pixel_points(SHAPE) + uniform(0.001, 0.5)))
    gaps = np.argwhere(np.isnan(moved[:-1, :-1])).tolist()
    assert gaps == [[9, 19], [9, 20], [10, 19], [10, 20]]
    assert np.nanmax(np.abs(moved)) <= np.abs(FIELD).max()


def test_the_gradient_beside_gaps_is_that_of_finite_differences():
    field = np.where(ROWS < -15, np.nan, FIELD)
    inner = (np.abs(ROWS) < 10) & (np.abs(COLUMNS) < 20)

    def total(speed, where):
        points = departures(speed * FLOWS["shear"], 2)[-1]
        return jnp.sum(warp_masked(field, points)[0] ** 2 * where)

    both = jax.jit(jax.value_and_grad(total))
    difference = (both(1.02, inner)[0] - both(0.98, inner)[0]) / 0.04
    assert float(both(1.0, inner)[1]) == pytest.approx(float(difference), rel=0.05)
    assert abs(both(0.0, np.ones(SHAPE, bool))[1]) < 1e6  # at rest, gaps have weights of zero
