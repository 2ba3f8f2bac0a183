import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from precip_common import InputError
from precip_common.fields import to_field
from precip_common.fields.times import duration, snap

NOON = np.datetime64("2024-06-01T12:00", "ns")


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.sampled_from([120, 300, 360, 600, 900, 3600]), st.integers(2, 30), st.integers(0, 9999))
def test_jittered_shuffled_gapped_stamps_snap_back(step, count, seed):
    rng = np.random.default_rng(seed)
    slots = np.cumsum([0, 1, *rng.choice([1, 1, 1, 2, 7], count - 2)])
    nominal = rng.permutation(NOON + duration(slots * step))
    times, found, regular = snap(nominal + duration(rng.uniform(-5, 5, count)))
    assert (found, regular) == (step, True)
    assert_array_equal(times, nominal)


@pytest.mark.parametrize(
    ("stamps", "nominal", "step"),
    [
        ([0, 240, 600, 840, 1200, 1440], [0, 300, 600, 900, 1200, 1500], 300),
        ([287, 587, 886], [300, 600, 900], 300),
        ([0, 301, 602], [0, 300, 600], 300),
        ([0, 150], [0, 150], 150),
        ([150, 450, 750], [150, 450, 750], 300),
        ([0, 300, 302, 600], [0, 300, 300, 600], 300),
        ([0, 300, 86400 * 400], [0, 300, 86400 * 400], 300),
        ([18], [0], None),
    ],
)
def test_schedules(stamps, nominal, step):
    times, found, regular = snap(NOON + duration(np.array(stamps)))
    assert (found, regular) == (step, True)
    assert_array_equal(times, NOON + duration(np.array(nominal)))


@pytest.mark.parametrize(
    "minutes", [[0, 5, 17, 24, 67], [0, 5, 10, 17, 22, 27], [0, 5, 1441, 1446], [0, 5, 121, 126]]
)
def test_irregular_times_stay_as_they_are(minutes):
    stamps = NOON + duration(60 * np.array(minutes))
    times, _, regular = snap(stamps)
    assert not regular
    assert_array_equal(times, stamps)


@pytest.mark.parametrize("form", ["zone", "text", "objects", "cftime", "numbers", "seconds"])
def test_every_form_of_time_is_utc(rain, form):
    index = rain.indexes["time"]
    zoned = index.tz_localize("UTC").tz_convert("Australia/Adelaide")
    if form == "cftime":
        pytest.importorskip("cftime")
    time = {
        "zone": lambda: zoned,
        "text": lambda: [stamp.isoformat() for stamp in zoned],
        "objects": lambda: pd.Index(zoned.to_pydatetime(), object),
        "cftime": lambda: rain.convert_calendar("noleap")["time"].values,
        "numbers": lambda: (
            "time",
            [0, 5, 10, 15],
            {"units": "minutes since 2024-06-01 14:00:00+02:00"},
        ),
        "seconds": lambda: index.as_unit("s"),
    }[form]()
    field = to_field(rain.assign_coords(time=time))
    assert field.times.dtype == "datetime64[ns]"
    assert_array_equal(field.times, rain["time"])
    assert to_field(rain.assign_coords(time=time)[2]).times == rain["time"].values[2]


def test_times_that_are_not_dates_are_refused(rain):
    with pytest.raises(InputError, match="not dates"):
        to_field(rain.assign_coords(time=[0, 5, 10, 15]))
    with pytest.raises(InputError, match="NaT"):
        to_field(rain.assign_coords(time=rain["time"].shift(time=1).values))
    with pytest.raises(InputError, match="no time coordinate"):
        to_field(rain.drop_vars("time"))
