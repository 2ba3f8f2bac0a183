"""Rain rates, accumulations and reflectivity: their units, fill codes and conversions."""

import contextlib
import functools
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import cf_units
import numpy as np
from numpy.typing import ArrayLike

from precip_common.errors import InputError

RATE = "mm h-1"
DBZ = "dBZ"
NO_ECHO = -32.0  # dBZ: observed and dry
MARSHALL_PALMER = (200.0, 1.6)
MAX_RATE = 3000.0  # mm/h; above the heaviest minute of rain on record
MAX_DBZ = 95.0
DRIZZLE = 0.1  # mm/h; the least that counts as rain, as in pysteps
WET = 0.5  # mm/h; a pixel with this much is worth training on or showing
THRESHOLDS = (WET, 2.0, 5.0)  # mm/h: light, moderate and heavy rain

FLOAT16 = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)  # by its bits
_DRY_DBZ = -30.0  # the floors that writers use for "no echo" lie between -32.5 and -30
_DRY_DBR = -10.001  # pysteps puts dry pixels below 0.1 mm/h, usually at -15 dBR
_ROUNDING = -0.05  # mm/h; regridding and packing leave dry pixels this far below zero
_RAIN_CODES = np.array([999, 999.9, 9999, 9999.9], np.float32)
_DBZ_CODES = np.array([-99, -99.9, -128, -327.68], np.float32)
_LOWEST_CODE = -0.5  # in a file's own units: MRMS's -1 and -3 are codes even in a total of 3 days

# What radar services write, and how UDUNITS spells it. To UDUNITS, mm/5min is (mm / 5) min.
_SPELLINGS: dict[str, Any] = {
    r"[\[\]{}$]|\bof (liquid )?water( equivalent)?": "",
    r"_per_|_(?=[hmsd]r?\W)": lambda found: found[0].replace("_", " "),
    "\u2212": "-",
    r"\b(mm|kg)(?=[hmsd]r?\W*-\d)": r"\1 ",
    r"(?<![a-z])(hr|min|sec)s\b": r"\1",
    r"(?:/|\bper\b) *([\d.]+ *[a-z]+)$": r"/(\1)",
    r"(?<=[a-z2]) ([\d.]+ *[a-z]+)[*^]*-1$": r"/(\1)",
}


@dataclass(frozen=True)
class Unit:
    """Reflectivity, or `depth` millimetres of water in `period` seconds (None: a total)."""

    is_dbz: bool = False
    depth: float = 1.0
    period: float | None = None
    decibels: bool = False  # 10 log10 of the amount
    running: bool | None = None  # whether a total counts from a start, where the units say

    @property
    def is_accumulation(self) -> bool:
        return not self.is_dbz and self.period is None


@functools.lru_cache(maxsize=256)
def size_of(text: str, base: str) -> float | None:
    """How many of `base` make one of the units `text`, by UDUNITS; None for another quantity."""
    with cf_units.suppress_errors(), contextlib.suppress(ValueError):
        ratio = cf_units.Unit(text.lower()) / cf_units.Unit(base)  # MM/H means no henry
        if ratio.is_dimensionless() and "@" not in text and (size := ratio.convert(1.0, "1")) > 0:
            return float(f"{size:.12g}")
    return None


@functools.lru_cache(maxsize=64)
def water_unit(text: str) -> Unit | None:
    """`dBZ`, a depth (`mm`, `kg m-2`) or a depth per time (`mm/h`, `mm/5min`); else None."""
    text = unicodedata.normalize("NFKC", text).lower().strip()
    for pattern, spelling in _SPELLINGS.items():
        text = re.sub(pattern, spelling, text).strip()
    if re.fullmatch(r"\(?db ?\(?z_?[ehv]?\)?", text):
        return Unit(is_dbz=True)
    if text == "dbr":
        return Unit(period=3600.0, decibels=True)
    text, *span = re.split(r" *(?:/|\bper) *(?:time[ _]?)?step$| (since) .*", text)
    for water in "mm", "kg m-2":
        if (depth := size_of(text, water)) and depth <= 1000:  # kilometres are heights
            return Unit(depth=depth, running=bool(span[0]) if span else None)
        if rate := size_of(text, f"{water} h-1"):
            return Unit(depth=rate, period=3600.0)
    return None


def parse_units(text: str | None) -> Unit:
    """`water_unit`, which refuses other units."""
    cure = (
        "State them with --units, `units=` or a `units` attribute: "
        "for example mm/h, mm (per time step), kg m-2 s-1 or dBZ."
    )
    if not text:
        raise InputError(f"The data has no units. {cure}")
    if unit := water_unit(text):
        return unit
    raise InputError(f"The units {text!r} are not those of rain or reflectivity. {cure}")


def zr_of(attrs: Mapping[Any, Any]) -> tuple[float, float]:
    """The (a, b) of Z = a R^b in the attributes `zr_a` and `zr_b`; Marshall-Palmer's by default."""
    stated = attrs.get("zr_a", MARSHALL_PALMER[0]), attrs.get("zr_b", MARSHALL_PALMER[1])
    try:
        a, b = map(float, stated)
    except TypeError, ValueError:
        a = b = np.nan
    if not (0 < a < np.inf and 0 < b < np.inf):
        raise InputError(f"Z = a R^b needs two positive numbers, such as 200 and 1.6: {stated}.")
    return a, b


def dbz_to_rate(dbz: ArrayLike, a: float = 200.0, b: float = 1.6) -> np.ndarray:
    """R = (10^(dBZ/10) / a)^(1/b) in mm/h. No echo (-30 dBZ or less) is exactly 0."""
    dbz = np.asarray(dbz, np.float32)
    rate = np.exp(dbz * np.float32(np.log(10) / (10 * b)) - np.float32(np.log(a) / b))
    return np.minimum(rate, np.float32(MAX_RATE)) * (dbz > _DRY_DBZ)


def rate_to_dbz(rate: ArrayLike, a: float = 200.0, b: float = 1.6) -> np.ndarray:
    """dBZ = 10 log10(a R^b) for R in mm/h, and no less than -32, which means dry."""
    rate = np.maximum(np.asarray(rate, np.float32), np.float32(1e-30))
    dbz = np.float32(10 * np.log10(a)) + np.float32(10 * b) * np.log10(rate)
    return np.maximum(dbz, np.float32(NO_ECHO))


def normalise(values: np.ndarray, unit: Unit, step: float | None) -> None:
    """Turns float32 `values` into mm/h or dBZ in place, and undeclared fill codes into NaN.

    `step` is the seconds that an accumulation covers.
    """
    if not values.size:
        return
    if unit.decibels:
        with np.errstate(over="ignore"):
            values[...] = 10 ** (values / 10) * (values >= _DRY_DBR)
    low, high = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
    if unit.is_dbz:
        if high > MAX_DBZ:
            values[values > MAX_DBZ] = np.nan
        if low < NO_ECHO:
            if (values == -999).any():  # MRMS's pair of codes: no coverage, and no echo
                values[values == -99] = NO_ECHO
            # -inf is the logarithm of a dry pixel, so it is no echo like other low values.
            values[np.isin(values, _DBZ_CODES) | (values < -900) & (values > -np.inf)] = np.nan
            np.maximum(values, NO_ECHO, out=values)
        return
    scale = rate_scale(unit, step)
    if high >= min(MAX_RATE / scale, _RAIN_CODES[0]):
        values[(values > MAX_RATE / scale) | np.isin(values, _RAIN_CODES)] = np.nan
    if low < 0:
        values[values < max(_ROUNDING / scale, _LOWEST_CODE)] = np.nan
        np.maximum(values, 0, out=values)
    if scale != 1:
        values *= np.float32(scale)


def rate_scale(unit: Unit, step: float | None) -> float:
    """The factor from `unit` to mm/h."""
    period = unit.period or step
    if not period:
        raise InputError(
            "The data is an accumulation, but nothing says over how long. "
            "State the period in the units, such as mm/5min, or give the time step."
        )
    return unit.depth * 3600 / period


def unmasked(values: ArrayLike) -> np.ndarray:
    """float32 with NaN for the masked entries that netCDF4 and pysteps may return."""
    return np.ma.filled(np.asanyarray(values, np.float32), np.nan)
