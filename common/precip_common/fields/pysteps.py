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
from precip_common.fields.units import DBZ, NO_ECHO, RATE, normalise, parse_units, zr_of


def from_pysteps(
    precip: np.ndarray, metadata: Mapping[str, Any], times: Sequence[Any] | None = None
) -> xr.DataArray:
    """A pysteps array ([member,] [time,] y, x) as mm/h or dBZ, with its transform undone.

    `times` defaults to `metadata["timestamps"]`, which `pysteps.io.read_timeseries` sets.
    """
    needed = ("unit", "x1", "x2", "y1", "y2", "yorigin")
    if absent := [key for key in needed if metadata.get(key) is None]:
        raise InputError(f"The pysteps metadata lacks {', '.join(absent)}. Add them.")
    stamps = metadata.get("timestamps") if times is None else times
    if stamps is None:
        raise InputError("The pysteps metadata has no timestamps. Give the frames' `times`.")
    utc = to_utc(xr.Variable("time", np.array(np.atleast_1d(stamps), ndmin=1)))
    values = np.ma.filled(np.ma.array(precip, np.float32, copy=True, ndmin=3), np.nan)
    if len(utc) == 1 and values.ndim == 3 and len(values) > 1:  # an ensemble's single lead time
        values = values[:, None]
    if values.ndim > 4 or values.shape[-3] != len(utc):
        raise InputError(
            f"An array of shape {np.shape(precip)} does not fit {len(utc)} time(s). "
            "Give ([member,] time, y, x) and one time for each frame."
        )
    unit = parse_units(metadata["unit"])
    values = _untransformed(values, metadata, unit.is_dbz)
    normalise(values, unit, 60 * float(metadata.get("accutime") or 0) or snap(utc)[1])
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


def to_pysteps(rain: xr.DataArray) -> tuple[np.ndarray, dict[str, Any]]:
    """([member,] time, y, x) in mm/h or dBZ with row 0 north, and pysteps' metadata for it.

    A volume gives its column maximum.
    """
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
        "threshold": float(wet.min()) if wet.size else dry,
        "zr_a": zr_a,
        "zr_b": zr_b,
        "institution": "",
        "timestamps": field.times.astype("datetime64[s]").astype(object),
    }
