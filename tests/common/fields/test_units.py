import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from precip_common import InputError
from precip_common.fields import dbz_to_rate, rate_to_dbz, recent, to_field

# What 1 mm/h is in each unit, with frames 5 minutes apart.
ONE_MM_PER_HOUR = {
    **dict.fromkeys(["mm/h", "mm h-1", "mm/hr", "MM/H", "mm hr^-1", "mm h**-1", "mm.h-1"], 1),
    **dict.fromkeys(["mm per hour", "millimeters/hour", "mm h⁻¹", "kg m-2 h-1", "[mm/h]"], 1),
    **dict.fromkeys(["mm", "kg m-2", "kg/m^2", "mm/5min", "mm / 5 minutes", "mm per step"], 1 / 12),
    **dict.fromkeys(["kg m-2 s-1", "kg/m2/s", "kg m**-2 s**-1", "mm/s", "mm s-1"], 1 / 3600),
    **dict.fromkeys(["kg s-1 m-2", "kg/(m2 s)", "kilogram meter-2 second-1", "kgm-2s-1"], 1 / 3600),
    **dict.fromkeys(["mmh-1", "mm_per_hour", "mm/hrs", "l/m2/h", "mm hour-1"], 1),
    **dict.fromkeys(["1e-3 m", "mm 5min-1", "mm/(5 min)", "mm/timestep"], 1 / 12),
    "0.01 mm": 100 / 12,
    "m of water equivalent": 1 / 12_000,
    "m s-1": 1 / 3.6e6,
    "m": 1 / 12_000,
    "mm/day": 24,
    "mm/min": 1 / 60,
    "mm (10 min)-1": 1 / 6,
    "in/hr": 1 / 25.4,
}


@pytest.mark.parametrize(("units", "factor"), ONE_MM_PER_HOUR.items())
def test_every_spelling_gives_the_same_rain(rain, units, factor):
    given_as = (rain * factor).assign_attrs(units=units)
    assert_allclose(to_field(given_as).values, rain, rtol=1e-6)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.floats(50, 500), st.floats(1.1, 2.2), st.integers(1, 60), st.integers(0, 99))
def test_reflectivity_and_accumulation_give_the_same_rain(make_rain, a, b, minutes, seed):
    rain = make_rain(minutes=minutes, seed=seed)
    with np.errstate(divide="ignore"):
        dbz = (10 * np.log10(a * rain**b)).assign_attrs(units="dBZ", zr_a=a, zr_b=b)
    field = to_field(dbz)
    assert_allclose(field.values, rain, rtol=1e-4)
    assert field.attrs == {"zr_a": a, "zr_b": b}
    back = to_field(rain.assign_attrs(zr_a=a, zr_b=b), quantity="dbz")
    assert_allclose(back.values, np.maximum(dbz, -32), atol=1e-4)
    depth = (rain * minutes / 60).assign_attrs(units="mm")
    assert_allclose(recent(depth, 1, least=1).values, rain[-1:], rtol=1e-5)


def test_marshall_palmer_values():
    assert_allclose(rate_to_dbz([0, 1, 10, np.nan]), [-32, 23.0103, 39.0103, np.nan], rtol=1e-5)
    assert_allclose(dbz_to_rate([-32, -30, 23.0103, np.nan]), [0, 0, 1, np.nan], rtol=1e-5)


@pytest.mark.parametrize("units", ["mm/h", "mm", "kg m-2 s-1", "dBZ"])
@pytest.mark.parametrize("code", [1e37, 9.96921e36, 1e300, np.inf, -999, -9999, 9999, 999, -99])
def test_no_fill_code_becomes_rain_or_dry(rain, units, code):
    coded = rain.astype("f8").fillna(code).assign_attrs(units=units)
    coded = coded.where(rain.isnull(), 1e-4)
    assert_array_equal(np.isnan(to_field(coded).values), rain.isnull())


def test_rounding_below_zero_is_dry(rain):
    assert_array_equal(to_field(rain.where(rain != 0, -1e-6)).values, rain)


def test_undecoded_packing_is_applied_once(rain):
    packed = (rain * 100).round().fillna(65535).astype("u2")
    packed.attrs = {"units": "mm/h", "scale_factor": 0.01, "_FillValue": 65535}
    assert_allclose(to_field(packed).values, rain, atol=0.0051)
    assert packed.attrs["scale_factor"] == 0.01


def test_undetect_is_dry_and_nodata_is_missing(rain):
    coded = rain.where(rain != 0, -8888000).where(rain.notnull(), 255)
    assert_array_equal(to_field(coded.assign_attrs(undetect=-8888000.0, nodata=255)).values, rain)


@pytest.mark.parametrize(
    "units", [None, "", "K", "1", "dB", "mm/0min", "km", "h/mm", "mm @ 3", "-"]
)
def test_unknown_units_are_refused_with_the_flag(rain, units):
    with pytest.raises(InputError, match="--units"):
        to_field(rain.assign_attrs(units=units))


def test_native_values_are_untouched(rain):
    vil = (rain * 100 - 5).assign_attrs(units="VIL")
    assert_array_equal(to_field(vil, quantity="native").values, vil)


def test_one_accumulation_needs_its_period(rain):
    with pytest.raises(InputError, match="how long"):
        to_field(rain[:1].assign_attrs(units="mm"))


def test_a_bad_zr_is_refused(rain):
    with pytest.raises(InputError, match="positive"):
        to_field(rain.assign_attrs(units="dBZ", zr_a=-1))


@pytest.mark.parametrize("units", ["mm/h", "mm/24h", "mm/72h"])
def test_mrms_codes_are_missing_at_any_period(rain, units):
    coded = rain.fillna(-3).where(rain != 0, -1).assign_attrs(units=units)
    assert_array_equal(np.isnan(to_field(coded).values), ~(rain > 0))


@pytest.mark.parametrize(("name", "outside"), [("MergedReflectivityQC", np.nan), ("z", -999)])
def test_mrms_no_echo_is_known_by_its_name_or_its_pair_of_codes(rain, name, outside):
    coded = rain.fillna(outside).where(rain != 0, -99).assign_attrs(units="dBZ").rename(name)
    assert_array_equal(to_field(coded, quantity="dbz").values, rain.where(rain != 0, -32))


def test_a_running_total_in_memory_is_refused(rain):
    total = rain.cumsum("time").assign_attrs(units="mm", long_name="rain since the start")
    with pytest.raises(InputError, match="running total"):
        to_field(total)
