import jax
import numpy as np
import pytest

from motion3d_jax import losses

SHAPE = (64, 64)
sequence_loss = jax.jit(losses.sequence_loss, static_argnums=2)
path_loss = jax.jit(jax.value_and_grad(losses.path_loss))


def uniform(down, right, shape=SHAPE):
    return np.float32([down, right])[:, None, None] + np.zeros(shape, "float32")


@pytest.fixture
def sliding(slide):
    """Four pixels per step to the east, with a radar down."""
    rain = slide((40 / 3, 0), shape=SHAPE).values
    rain[:, :16, :16] = np.nan
    return rain


def test_the_true_flow_has_no_sequence_loss_at_any_scale_despite_inflow_and_gaps(sliding):
    assert sequence_loss(uniform(0, 4), sliding, 3) < 1e-6
    assert sequence_loss(uniform(0, 3), sliding, 3) > 0.1


def test_the_sequence_loss_is_a_mean_over_all_pixels_of_squared_decibels():
    rain = np.float32([1, 10, 10, 10, 10, 10, 10, 100])[:, None, None] + np.zeros(SHAPE, "float32")
    rain[..., :16] = np.nan
    assert sequence_loss(uniform(0, 0), rain, 3) == pytest.approx(0.75 * 200 / 7, rel=1e-4)


def test_divergence_is_the_true_one_and_the_authors_value_follows():
    rows, columns = np.indices(SHAPE, dtype="float32")
    divergence = jax.jit(losses.divergence)
    np.testing.assert_allclose(divergence(np.stack([0.25 * rows, 0.5 * columns])), 0.75)
    np.testing.assert_allclose(divergence(np.stack([columns, -rows])), 0)
    loss = jax.jit(losses.divergence_loss, static_argnums=1)
    unit = np.stack([0 * rows, columns])
    assert 8 * loss(unit, 1) == pytest.approx(7.51, abs=0.005)
    assert loss(unit, 2) == pytest.approx(((62 / 64) ** 2 + (30 / 32) ** 2) / 2)


def test_the_path_loss_leads_to_the_true_flow(sliding):
    slow, true, fast = (path_loss(uniform(0, speed, (8, 8)), sliding) for speed in (3.7, 4, 4.3))
    assert true[0] < min(slow[0], fast[0]) - 0.05
    assert slow[1][1].sum() < 0 < fast[1][1].sum()


@pytest.mark.parametrize("value", [0, np.nan])
def test_a_dry_or_unobserved_example_teaches_nothing(value):
    loss, gradient = path_loss(uniform(1, 1, (8, 8)), np.full((8, *SHAPE), value, "float32"))
    assert np.isfinite(loss) and np.abs(gradient).max() < 1e-8


def test_the_path_loss_of_rain_that_doubles_is_worked_by_hand():
    rain = np.stack([np.full((32, 32), 100, "float32"), np.full((32, 32), 200, "float32")])
    samples = (32 // losses.STRIDE) ** 2  # all are hits, at every threshold
    error = 100 * samples / (2 * 200 * samples + losses.FEW)
    expected = 1 - samples / (samples + losses.FEW) + losses.ABSOLUTE_WEIGHT * np.log1p(2 * error)
    assert losses.path_loss(np.zeros((2, 4, 4), "float32"), rain) == pytest.approx(expected, 1e-4)
