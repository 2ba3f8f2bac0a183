import numpy as np
import pytest

from precip_common import InputError
from precip_common.verification import baselines

needs_pysteps = pytest.mark.skipif(not baselines.available(), reason="pysteps is not installed")


@pytest.fixture(scope="module")
def drifting(showers):
    """Ten frames that move two columns east and one row south in each step."""
    rain = showers((96, 96))
    return np.array([np.roll(rain, (time, 2 * time), (0, 1)) for time in range(10)])


@needs_pysteps
def test_nowcasts_follow_the_rain_and_print_nothing(drifting, capsys):
    past, future = drifting[:8].copy(), drifting[8:]
    past[:, :4, :4] = np.nan
    flow = np.median(baselines.motion(past), (1, 2))
    assert flow == pytest.approx([2, 1], abs=0.1)

    def error(forecast):
        return np.abs(forecast - future)[..., 16:-16, 16:-16].mean()

    ensemble = baselines.steps_ensemble(past, 2, 2, spacing=1000, step=300)
    assert ensemble.shape == (2, 2, 96, 96)
    still = error(baselines.persistence(past, 2))
    assert error(baselines.extrapolation(past, 2)) < 0.1 * still
    assert error(baselines.sprog(past, 2)) < 0.6 * still
    assert error(ensemble) < still
    assert capsys.readouterr().out == ""


@needs_pysteps
def test_a_dry_past_gives_dry_forecasts():
    dry = np.zeros((3, 64, 64))
    assert not baselines.sprog(dry, 2).any()
    assert not baselines.steps_ensemble(dry, 2, 2, spacing=1000, step=300).any()
    assert not baselines.rainfarm(dry[0], 4, 2).any()


@needs_pysteps
def test_a_frozen_feed_falls_back_to_extrapolation(caplog):
    frozen = np.zeros((3, 64, 70))
    frozen[:, 30, 30] = 5
    ensemble = baselines.steps_ensemble(frozen, 3, 2, spacing=1000, step=300)
    np.testing.assert_allclose(ensemble, [frozen] * 2, atol=1e-3)
    assert "counts as extrapolation" in caplog.text


@needs_pysteps
def test_rainfarm_is_seeded_and_keeps_rain_and_gaps(showers):
    coarse = showers((16, 20))
    coarse[0, 0] = np.nan
    state = np.random.get_state()
    fine = baselines.rainfarm(coarse, 4, 2)
    np.testing.assert_equal(np.random.get_state(), state)
    np.testing.assert_array_equal(baselines.rainfarm(coarse, 4, 2), fine)
    np.testing.assert_allclose(fine.reshape(2, 16, 4, 20, 4).mean((2, 4)), [coarse] * 2, atol=1e-4)


def test_refusals(drifting, monkeypatch):
    with pytest.raises(InputError, match="needs 3 past frames, and has 2"):
        baselines.sprog(drifting[:2], 1)
    monkeypatch.setattr(baselines, "available", lambda: False)
    with pytest.raises(InputError, match="pip install pysteps"):
        baselines.motion(drifting)
