"""Which of a file's variables is the rain. A length for a unit does not make one so."""

import re
from collections.abc import Mapping

import xarray as xr

from precip_common.errors import InputError
from precip_common.fields.axes import role_of
from precip_common.fields.positions import angle_of
from precip_common.fields.units import Unit, water_unit
from precip_common.io.readers.base import Options

RAIN_NAMES = (
    *("precip_rate", "precip_intensity", "precip_accum", "precipitation", "precipitation_rate"),
    *("precipitationcal", "rainrate", "rain_rate", "rainfall_rate", "rainfall_amount", "rainfall"),
    *("rain", "precip", "pr", "tp", "rr", "reflectivity", "dbzh", "dbz"),
)
RHO_HV = ("rho_hv", "rhohv", "cross_correlation_ratio")
_RAIN = re.compile(
    r"preci?p|(?<![a-z])rain|rainfall|prcp|apcp|qpe|acrr|reflectivity|niederschlag|neerslag|pluie|"
    r"^(r[wyh]|sf|yw|cpc|rzc)\b"  # RADOLAN's and MeteoSwiss's products
)
_NOT_RAIN = re.compile(
    r"precipitable|probab|error|uncertain|quality(?![ _-]control)|type|class|flag|mask|count|"
    r"differential|height|echo.?top|evapo|transpir|runoff|drainage|recharge|melt|infiltr|"
    r"water.?depth|snow.?depth|mixing|content|fraction|anomal|deviation|variance|diameter|speed|"
    r"velocity|duration"
)
_UNNAMED = "__xarray_dataarray_variable__"


def maps_of(variables: Mapping[str, xr.Variable]) -> dict[str, xr.Variable]:
    """The variables that are maps of values, and not of coordinates."""
    return {
        name: variable
        for name, variable in variables.items()
        if sum(size > 1 for size in variable.shape) >= 2
        and not (role_of(_base(name), variable) or angle_of(_base(name), variable))
        and not name.endswith(("bounds", "bnds"))
    }


def describes_rain(text: str) -> bool:
    """Whether a name or a description says rain, and not something about rain."""
    return bool(_RAIN.search(text.lower()) and not _NOT_RAIN.search(text.lower()))


def choose(maps: Mapping[str, xr.Variable], options: Options) -> str:
    """By the user's word, a customary name, the description, or units that only rain has."""
    if not maps:
        raise InputError("It holds no map of rain or reflectivity. Leave it out.")
    if options.variable:
        wanted = options.variable.strip("/")
        tests = [[name for name in maps if wanted in (name, _base(name))]]
    else:
        units = {name: water_unit(str(each.attrs.get("units"))) for name, each in maps.items()}
        possible = [name for name in maps if not _denies_rain(name, maps[name])]
        customary = ([n for n in possible if _base(n).lower() == word] for word in RAIN_NAMES)
        described = [name for name in possible if _says_rain(name, maps[name])]
        lone = [name for name in maps if not _base(name).lower().startswith(RHO_HV)]
        tests = [
            next(filter(None, customary), []),
            [name for name in described if units[name]],
            [name for name in described if (unit := units[name]) and unit.period],
            described,
            [name for name in possible if _only_rain_has(units[name], maps[name])],
        ]
        if len(lone) == 1 and (
            options.units or options.native or lone[0] == _UNNAMED or not units[lone[0]]
        ):
            tests.append(lone)
    for found in tests:
        if len(found) == 1:
            return found[0]
    what = f"named {options.variable!r}" if options.variable else "that is clearly the rain"
    raise InputError(
        f"It has no one variable {what}. Leave it out, or choose among {', '.join(maps)} "
        "with --variable or `variable=`."
    )


def _base(name: str) -> str:
    return name.rpartition("/")[2]


def _says_rain(name: str, variable: xr.Variable) -> bool:
    texts = (variable.attrs.get(key, "") for key in ("standard_name", "long_name", "description"))
    return any(describes_rain(str(text)) for text in (_base(name), *texts))


def _denies_rain(name: str, variable: xr.Variable) -> bool:
    standard = str(variable.attrs.get("standard_name", ""))
    other = "_" in standard and not describes_rain(standard)
    return bool(other or "flag_meanings" in variable.attrs or _NOT_RAIN.search(_base(name).lower()))


def _only_rain_has(unit: Unit | None, variable: xr.Variable) -> bool:
    """dBZ, or a rate as radars give it: winds have m/s, and other fluxes kg m-2 s-1."""
    if unit is None or unit.is_dbz:
        return unit is not None
    if _NOT_RAIN.search(str(variable.attrs.get("long_name", "")).lower()):
        return False
    return bool(unit.period) and unit.depth <= 60 and abs(24 * unit.depth - 1) > 1e-6  # nor mm/day
