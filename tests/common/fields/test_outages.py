import numpy as np
import pytest

from precip_common import InputError
from precip_common.datasets.synthetic import storm
from precip_common.fields import rate_to_dbz, recent


@pytest.fixture
def rain():
    return storm(0, 8, (160, 160), wind=(15, 5), cover=0.6)


@pytest.mark.parametrize("lost", [[0], [3], [5, 6], list(range(7))])
def test_frames_of_zeros_are_not_observed(rain, lost, caplog):
    rain[lost] = 0
    field = recent(rain, 8)
    assert np.isnan(field.values).all((1, 2)).tolist() == [n in lost for n in range(8)]
    assert "100%" in field.attrs["suspect"] and "zeros" in caplog.text


@pytest.mark.parametrize("lost", [[7], [6, 7]])
@pytest.mark.parametrize("units", ["mm h-1", "dBZ"])
def test_a_latest_frame_of_zeros_is_refused(rain, lost, units):
    rain[lost] = 0
    rain = rain.copy(data=rate_to_dbz(rain.values)) if units == "dBZ" else rain
    with pytest.raises(InputError, match=r"00:35.*outage"):
        recent(rain.assign_attrs(units=units), 8)


@pytest.mark.parametrize("lost", [[4], [7], [5, 6, 7]])
def test_a_radar_that_writes_zeros_leaves_a_hole_where_it_rained(rain, lost):
    wet = rain.values >= 0.5
    rain[lost, :, :80] = 0
    field = recent(rain, 8)
    holes = np.isnan(field.values)
    assert holes[lost, :, :80][wet[lost, :, :80]].mean() > 0.8
    assert not holes[rain.values > 0].any() and not np.delete(holes, lost, 0).any()


def test_rain_that_fades_leaves_or_was_interference_is_no_outage(rain):
    fading = (rain - np.geomspace(1, 2 * rain.values.max(), 8)[:, None, None] + 1).clip(0)
    leaving, spoke = (rain.copy(data=np.zeros(rain.shape)) for _ in range(2))
    for index in range(8):
        leaving[index, 60:100, 100 + 9 * index :] = 5
    spoke[:7, 80:82] = 20
    for frames in (fading.assign_attrs(rain.attrs), leaving, spoke):
        assert not frames[-1].any() and "suspect" not in recent(frames, 8).attrs


@pytest.mark.parametrize("lost", [0.0, np.nan])
def test_rain_that_moved_on_during_a_lost_frame_is_no_outage(rain, lost):
    band = rain.copy(data=np.zeros(rain.shape))
    for index in range(8):
        band[index, :, 10 * index + 20 : 10 * index + 36] = 5  # 33 m/s
    band[3:5] = lost
    holes = np.isnan(recent(band, 8).values).any((1, 2))
    assert holes.tolist() == [n in (3, 4) for n in range(8)]
