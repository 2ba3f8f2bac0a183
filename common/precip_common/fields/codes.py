"""The codes that an array declares for dry and for missing, which are in its packed units."""

import re
from collections.abc import Hashable

import numpy as np
import xarray as xr

_PACKING = ("scale_factor", "add_offset", "_FillValue", "missing_value")
_MRMS = re.compile(
    r"mrms|merged\w*reflectivity|seamlesshsr|reflectivityatlowest|lowlevelcomposite|mrefl_mosaic|"
    r"layercompositereflectivity|reflectivity_?(0|m?-?\d+)c",
    re.IGNORECASE,
)


def unpacked(variable: xr.Variable) -> xr.Variable:
    """Applies CF packing that xarray has not: it moves these attributes away when it does."""
    if not any(key in variable.attrs for key in _PACKING):
        return variable
    return xr.decode_cf(xr.Dataset({"values": variable}), decode_coords=False).variables["values"]


def mrms_codes(*names: Hashable) -> dict[str, float]:
    """For reflectivity that one of `names` shows to be MRMS's: -99 is no echo, not a fill."""
    return {"mrms_undetect": -99.0} if _MRMS.search(" ".join(map(str, names))) else {}


def apply_codes(values: np.ndarray, variable: xr.Variable, dry: float) -> None:
    """Sets unpacked `values` of `variable`, in place, by CF's valid range and ODIM's codes."""
    attrs, encoding = variable.attrs, variable.encoding
    gain, offset = encoding.get("scale_factor", 1), encoding.get("add_offset", 0)
    marks = []
    low, high = _valid_range(variable, gain, offset)
    if np.isfinite([low, high]).any():
        marks.append(((values < low) | (values > high), np.nan))
    for name, meaning in (("nodata", np.nan), ("undetect", dry), ("_Undetect", dry)):
        if isinstance(attrs.get(name), int | float | np.number):
            code = attrs[name] * gain + offset
            marks.append((np.isclose(values, code, rtol=1e-6, atol=1e-6 * abs(gain)), meaning))
    if "mrms_undetect" in attrs and dry < 0:
        marks.append((np.abs(values - attrs["mrms_undetect"]) < 0.25, dry))
    for mask, meaning in marks:
        values[mask] = meaning


def _valid_range(variable: xr.Variable, gain: float, offset: float) -> tuple[float, float]:
    """Unpacked, and widened by the rounding of float32."""
    attrs = variable.attrs
    stored = np.dtype(variable.encoding.get("dtype", variable.dtype))
    stated = dict(
        zip(("valid_min", "valid_max"), np.ravel(attrs.get("valid_range", ())), strict=False)
    )
    stated |= {key: np.ravel(attrs[key])[0] for key in ("valid_min", "valid_max") if key in attrs}
    stated = {key: value for key, value in stated.items() if value.dtype.kind in "iuf"}
    if not stated or ("dtype" not in variable.encoding and stored.kind == "f"):
        return -np.inf, np.inf  # arithmetic keeps the attributes, but not the packing
    limits = np.array([stated.get("valid_min", -np.inf), stated.get("valid_max", np.inf)], float)
    if stored.kind in "iu":
        if stored.kind == "i" and str(variable.encoding.get("_Unsigned")).lower() == "true":
            stored = np.dtype(f"u{stored.itemsize}")
            limits[np.isfinite(limits) & (limits < 0)] += 2 ** (8 * stored.itemsize)
        # Against CF, many files give a packed variable's range unpacked, as floating point.
        top = np.iinfo(stored).max
        counts = limits[1] > top * gain + offset and top / 2 <= limits[1] <= top
        if not counts and all(value.dtype.kind == "f" for value in stated.values()):
            gain, offset = 1, 0
    low, high = np.sort(limits * gain + offset)
    slack = 1e-6 * abs(offset)
    return low - slack - 1e-6 * abs(low), high + slack + 1e-6 * abs(high)
