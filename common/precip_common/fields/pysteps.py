"""pysteps' arrays and metadata to labelled arrays and back. pysteps itself is not needed."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from precip_common.errors import InputError
from precip_common.fields import projection
from precip_common.fields.field import to_field
from precip_common.fields.grid import centres, placed
from precip_common.fields.header import Header
from precip_common.fields.times import snap, to_utc
from precip_common.fields.units import (
    DBZ,
    DRIZZLE,
    MAX_RATE,
    NO_ECHO,
    RATE,
    dbz_to_rate,
    normalise,
    parse_units,
    rate_scale,
    rate_to_dbz,
    zr_of,
)

DRY_DBR = -15.0  # the dry value of pysteps' examples, for a threshold of 0.1 mm/h
_DRY_GAP = 5.0  # dB; pysteps puts dry pixels this far below its threshold
_LEAST_DB = -99.0  # stands for -inf, the plain logarithm of a dry pixel
_NO_ECHO_CODES = (-32.5, -32.0, -31.5, -31.0, -30.0)  # dBZ, as radar files have them
_HEAVIEST_DBR = 10 * np.log10(MAX_RATE)  # in dBZ, a mere 5 mm/h
_HEAVIEST_MEDIAN = 10.0  # mm/h or dBR, which half of all wet pixels hardly exceed; 0.15 mm/h in dBZ


def from_pysteps(
    precip: np.ndarray, metadata: Mapping[str, Any], times: Sequence[Any] | None = None
) -> xr.DataArray:
    """A pysteps array `([member,] [time,] y, x)` as mm/h or dBZ, with its transform undone.

    `times` defaults to `metadata["timestamps"]`, which `pysteps.io.read_timeseries` sets.
    """
    needed = ("unit", "x1", "x2", "y1", "y2", "yorigin")
    if absent := [key for key in needed if metadata.get(key) is None]:
        raise InputError(f"The pysteps metadata lacks {', '.join(absent)}. Add them.")
    stamps = metadata.get("timestamps") if times is None else times
    if stamps is None:
        raise InputError("The pysteps metadata has no timestamps. Give the frames' `times`.")
    utc = to_utc(xr.Variable("time", np.array(np.atleast_1d(stamps), ndmin=1)))
    values = _decoded(np.ma.array(precip, ndmin=3), metadata, snap(utc)[1])
    if len(utc) == 1 and values.ndim == 3 and len(values) > 1:  # an ensemble's single lead time
        values = values[:, None]
    if values.ndim > 4 or values.shape[-3] != len(utc):
        raise InputError(
            f"An array of shape {np.shape(precip)} does not fit {len(utc)} time(s). "
            "Give ([member,] time, y, x) and one time for each frame."
        )
    unit = parse_units(metadata["unit"])
    attrs: dict[str, Any] = {"units": DBZ if unit.is_dbz else RATE}
    attrs |= {key: metadata[key] for key in ("zr_a", "zr_b") if key in metadata}
    coords = _coordinates(metadata, values.shape[-2], values.shape[-1]) | {"time": utc}
    if values.ndim == 4:
        coords["member"] = np.arange(len(values))
    if "crs" in coords:
        attrs["grid_mapping"] = "crs"
    dims = ("member", "time", "y", "x")[-values.ndim :]
    name = "reflectivity" if unit.is_dbz else "precip_rate"
    return xr.DataArray(values, coords, dims, name, attrs)


def guess_metadata(precip: np.ndarray, threshold: float | None = None) -> dict[str, Any]:
    """Whether frames are in mm/h, dBR or dBZ, as pysteps' keys for their unit and transform.

    pysteps hands its methods bare arrays, so this goes by the dry value, by how heavy the rain
    would be in each unit, and by `threshold`, the least value that counts as rain, if it is known.
    """
    values = np.ma.compressed(precip)
    values = values[values < np.inf].clip(min=_LEAST_DB)
    lowest = float(values.min()) if values.size else 0.0
    wet = values[values > lowest]
    least, median, most = np.quantile(wet, (0, 0.5, 1)) if wet.size else (lowest,) * 3
    if lowest < 0 or (threshold or 0) < 0:
        is_dbz = most > _HEAVIEST_DBR or median > _HEAVIEST_MEDIAN or lowest in _NO_ECHO_CODES
        is_dbz &= lowest != DRY_DBR
    elif threshold is not None:
        is_dbz = threshold >= _DRY_GAP  # only then is pysteps' dry value in dBZ not negative
    else:
        is_dbz = median > _HEAVIEST_MEDIAN or (lowest > 0 and least - lowest > 0.99 * _DRY_GAP)
    if not is_dbz and min(lowest, threshold or 0) >= 0:
        return {"unit": "mm/h", "transform": None, "threshold": threshold or 0.0, "zerovalue": 0.0}
    if threshold is None:
        threshold = min(float(least) if wet.size else np.inf, lowest + _DRY_GAP)
    return {
        "unit": "dBZ" if is_dbz else "mm/h",
        "transform": "dB",
        "threshold": threshold,
        "zerovalue": lowest if lowest < threshold else threshold - _DRY_GAP,
    }


def to_rate(precip: np.ndarray, metadata: Mapping[str, Any]) -> np.ndarray:
    """An array of any shape in the unit and transform of `metadata`, as float32 mm/h."""
    values = _decoded(precip, metadata)
    return dbz_to_rate(values, *zr_of(metadata)) if parse_units(metadata["unit"]).is_dbz else values


def from_rate(rate: np.ndarray, metadata: Mapping[str, Any]) -> np.ndarray:
    """The inverse of `to_rate`, in float64. What is below the `threshold` gets the `zerovalue`."""
    unit, transform = parse_units(metadata["unit"]), metadata.get("transform")
    if unit.is_dbz:
        values = rate_to_dbz(rate, *zr_of(metadata)).astype(np.float64)
    else:
        values = rate.astype(np.float64) / rate_scale(unit, _accumulated(metadata))
        power = metadata.get("BoxCox_lambda", 0.0)
        with np.errstate(divide="ignore"):
            if transform == "dB":
                values = 10 * np.log10(values)
            elif transform == "sqrt":
                values = np.sqrt(values)
            elif transform in ("BoxCox", "log"):
                values = (values**power - 1) / power if power else np.log(values)
    return np.where((values < metadata["threshold"]) | (rate == 0), metadata["zerovalue"], values)


def _accumulated(metadata: Mapping[str, Any]) -> float:
    """The seconds that a depth of rain covers, or 0 if they are not stated."""
    return 60 * float(metadata.get("accutime") or 0)


def _decoded(
    precip: np.ndarray, metadata: Mapping[str, Any], step: float | None = None
) -> np.ndarray:
    """A float32 copy in mm/h or dBZ, with NaN for what is masked."""
    unit = parse_units(metadata.get("unit"))
    values = np.ma.filled(np.ma.array(precip, np.float32, copy=True), np.nan)
    values = _untransformed(values, metadata, unit.is_dbz)
    normalise(values, unit, _accumulated(metadata) or step)
    return values


def _untransformed(values: np.ndarray, metadata: Mapping[str, Any], is_dbz: bool) -> np.ndarray:
    """Transforms give dry pixels a `zerovalue` below the `threshold`; those become dry again."""
    transform = metadata.get("transform")
    if transform is None and not is_dbz:
        return values
    dry = values < np.float32(metadata.get("threshold", -np.inf))
    if not metadata.get("zerovalue", np.inf) < metadata.get("threshold", -np.inf):
        dry = values <= np.float32(metadata.get("zerovalue", -np.inf))
    power = metadata.get("BoxCox_lambda", 0.0)
    if transform in ("dB", None):
        values = values if is_dbz else 10 ** (values / 10)
    elif transform == "sqrt":
        values = values**2
    elif transform in ("BoxCox", "log"):
        values = np.maximum(power * values + 1, 0) ** (1 / power) if power else np.exp(values)
    else:
        raise InputError(f"The transform {transform} cannot be undone here. Invert it in pysteps.")
    return np.where(dry, np.float32(NO_ECHO if is_dbz else 0), values).astype(np.float32)


def _coordinates(metadata: Mapping[str, Any], height: int, width: int) -> dict[str, Any]:
    scale = 1000 if metadata.get("cartesian_unit") == "km" else 1
    (south, north), (west, east) = (
        sorted(scale * float(metadata[f"{axis}{end}"]) for end in "12") for axis in "yx"
    )
    y, x = centres((height, width), north, west, (north - south) / height, (east - west) / width)
    crs = metadata.get("projection")
    coords = placed(
        y if metadata["yorigin"] == "upper" else y[::-1], x, crs and projection.in_metres(crs)
    )
    degrees = str(metadata.get("cartesian_unit")).startswith("deg")
    for axis, towards in (("y", "north"), ("x", "east")):
        coords[axis] = (*coords[axis][:2], {"units": f"degrees_{towards}" if degrees else "m"})
    return coords


def to_pysteps(rain: xr.DataArray | xr.Dataset) -> tuple[np.ndarray, dict[str, Any]]:
    """([member,] time, y, x) in mm/h or dBZ with row 0 north, and pysteps' metadata for it.

    A volume gives its column maximum. A forecast's Dataset gives its `precip_rate`, with the Z-R
    relation of the files that it started from.
    """
    if isinstance(rain, xr.Dataset) and "precip_rate" in rain:
        stated = {key: rain.attrs[key] for key in ("zr_a", "zr_b") if key in rain.attrs}
        rain = rain["precip_rate"].assign_attrs(stated | rain["precip_rate"].attrs)
    if isinstance(rain, xr.Dataset):
        raise InputError("The Dataset has no precip_rate. Give the variable that holds the rain.")
    unit = Header.of(rain).unit
    is_dbz = bool(unit and unit.is_dbz)
    field = to_field(rain, quantity="dbz" if is_dbz else "rain")
    values = field.column
    y, x = field.grid.projected()
    dy, dx = (y[0] - y[-1]) / (len(y) - 1), (x[-1] - x[0]) / (len(x) - 1)
    dry = NO_ECHO if is_dbz else 0.0
    wet = values[values > dry]
    crs = field.grid.crs
    if crs is None and (name := projection.mapping_name(rain)):
        warnings.warn(f'{name} is missing: open with decode_coords="all".', stacklevel=2)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # that a PROJ string says less than WKT
        proj = crs.to_proj4() if crs else None
    in_degrees = field.grid.units.startswith("deg")
    zr_a, zr_b = zr_of(rain.attrs)
    # A threshold of 0 for dry frames would make pysteps' decibels infinite, in a whole series.
    drizzle = float(rate_to_dbz(DRIZZLE, zr_a, zr_b)) if is_dbz else DRIZZLE
    return values.astype(np.float64), {
        "projection": proj,
        "x1": float(x[0] - dx / 2),
        "x2": float(x[-1] + dx / 2),
        "y1": float(y[-1] - dy / 2),
        "y2": float(y[0] + dy / 2),
        "xpixelsize": float(dx),
        "ypixelsize": float(dy),
        "cartesian_unit": "degrees" if in_degrees else "m",
        "yorigin": "upper",
        "unit": "dBZ" if is_dbz else "mm/h",
        "transform": "dB" if is_dbz else None,
        "accutime": field.step and field.step / 60,
        "zerovalue": dry,
        "threshold": float(wet.min()) if wet.size else drizzle,
        "zr_a": zr_a,
        "zr_b": zr_b,
        "institution": "",
        "timestamps": field.times.astype("datetime64[s]").astype(object),
    }
