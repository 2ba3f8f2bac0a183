"""CF grid mappings: finding an array's, and turning them to and from pyproj's CRS."""

import functools
import json
import re
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyproj
import xarray as xr

from precip_common.errors import InputError

_CF_KEYS = ("crs_wkt", "spatial_ref", "grid_mapping_name")
_TEXT_KEYS = (
    *("proj4", "proj4_params", "proj4string", "proj4_string", "proj4text", "proj_params"),
    *("gdal_projection", "projdef", "projection", "epsg_code", "crs"),
)
_FALSE_ORIGIN = ("false_easting", "false_northing")
_EQUATOR = 4e7  # metres; no false origin is farther


def jsonable(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    """Attributes as JSON's types."""
    values = {
        k: v.decode(errors="replace") if isinstance(v, bytes) else v for k, v in attrs.items()
    }
    return {str(key): np.asarray(value).tolist() for key, value in values.items()}


def is_mapping(variable: xr.Variable) -> bool:
    """Whether a variable describes a projection."""
    return variable.size <= 1 and any(key in variable.attrs for key in _CF_KEYS + _TEXT_KEYS)


def mapping_name(array: xr.DataArray) -> str:
    """The variable that an array names as its grid mapping; empty if it names none.

    Of CF's extended form, "osgb: x y wgs84: lat lon", it is the mapping of the array's own axes.
    """
    text = str(array.attrs.get("grid_mapping") or array.encoding.get("grid_mapping") or "")
    pairs = re.findall(r"(\S+?) *:((?: *[^\s:]+(?![^\s]| *:))*)", text)
    axes = {*array.dims, *(name for name, axis in array.coords.variables.items() if axis.ndim == 1)}
    own = [name for name, coords in pairs if axes.intersection(coords.split())]
    return own[0] if own else pairs[0][0] if pairs else text.strip()


def find_mapping(array: xr.DataArray) -> tuple[str, dict[str, Any]]:
    """The name and attributes of the grid mapping; the attributes are empty if there is none."""
    stated = mapping_name(array)
    found = {str(n): v for n, v in array.coords.variables.items() if is_mapping(v)}
    if found:
        projected = [name for name in found if not is_geographic(found[name].attrs)]
        name = stated if stated in found else next(iter(projected or found))
        attrs = jsonable(found[name].attrs)
        attrs.pop("GeoTransform", None)  # it goes stale when the array is cut or refined
        return name, attrs
    return "crs", mapping_from_text(array.attrs)


def mapping_from_text(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    """The mapping for a PROJ string, WKT or EPSG code under one of its customary names."""
    for key in _TEXT_KEYS + _CF_KEYS[:2]:
        if isinstance(attrs.get(key), str | pyproj.CRS):
            try:
                return to_mapping(in_metres(str(attrs[key])))
            except pyproj.exceptions.CRSError, ValueError:
                continue  # free text, such as "unknown"
    return {}


@functools.lru_cache(maxsize=32)
def to_mapping(crs: str | pyproj.CRS) -> dict[str, Any]:
    """CF attributes, with the WKT that holds whatever CF has no name for."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # about parameters that only the WKT keeps
        mapping = jsonable(pyproj.CRS(crs).to_cf())
    # CF requires the origin's latitude, which pyproj leaves out where a parallel implies it.
    name, parallel = mapping.get("grid_mapping_name"), mapping.get("standard_parallel")
    if name == "polar_stereographic" and parallel is not None:
        mapping.setdefault("latitude_of_projection_origin", float(np.copysign(90, parallel)))
    elif name == "lambert_conformal_conic" and isinstance(parallel, int | float):
        mapping.setdefault("latitude_of_projection_origin", parallel)
    return mapping


def for_file(mapping: Mapping[Any, Any], metres: float) -> dict[str, Any]:
    """A mapping for axes in units of `metres`, complete for each kind of reader.

    GDAL places a file by the WKT, and others by CF's parameters. Both count in the axes' units.
    """
    mapping = jsonable(mapping)
    try:
        crs = to_crs(for_axes(mapping, metres))
    except InputError:
        return mapping  # what PROJ rejects is passed on as it is
    derived = to_mapping(crs.to_wkt())
    if mapping.get("grid_mapping_name") in (None, derived.get("grid_mapping_name")):
        mapping = derived | mapping
    plain = crs.sub_crs_list[0] if crs.is_compound else crs
    plain = plain.source_crs or plain if plain.is_bound else plain
    for parameter in plain.coordinate_operation.params if plain.coordinate_operation else ():
        for key in _FALSE_ORIGIN:
            if key in mapping and key[6:] in parameter.name.lower():
                mapping[key] = float(parameter.value) * parameter.unit_conversion_factor / metres
    wkt = in_units(crs, metres).to_wkt()
    if crs.is_projected:  # CDO knows few of CF's projections, but any by this text, in metres
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # that a PROJ string says less than WKT
            mapping["proj_params"] = in_units(plain, 1.0).to_proj4().replace(" +type=crs", "")
    return mapping | dict.fromkeys({"crs_wkt"} | mapping.keys() & {"spatial_ref"}, wkt)


def for_axes(mapping: dict[str, Any], metres: float) -> dict[str, Any]:
    """Adds the WKT where CF's false origin, which is in the units of the axes, is not in metres."""
    origin = {key: mapping[key] for key in _FALSE_ORIGIN if np.any(mapping.get(key))}
    if metres == 1 or not origin or "crs_wkt" in mapping or "spatial_ref" in mapping:
        return mapping
    origin = {key: metres * float(np.ravel(value)[0]) for key, value in origin.items()}
    if max(map(abs, origin.values())) > _EQUATOR:  # the writer meant metres
        origin = {}
    return mapping | {"crs_wkt": to_crs(mapping | origin).to_wkt()}


def is_geographic(mapping: Mapping[Any, Any]) -> bool:
    """Whether a mapping is for axes in degrees."""
    if "grid_mapping_name" in mapping:
        return "latitude_longitude" in str(mapping["grid_mapping_name"])
    try:
        return to_crs(jsonable(mapping)).is_geographic
    except InputError:
        return False


def in_metres(text: str) -> str:
    """Mends a PROJ string that lacks a `+`, or counts in kilometres, as KNMI's do."""
    if "proj=" not in text:
        return text
    terms = dict(term.lstrip("+").partition("=")[::2] for term in text.split())
    if float(terms.get("a", terms.get("R", np.inf))) < 10_000:
        lengths = {"a", "b", "R", "x_0", "y_0"} & terms.keys()
        terms |= {key: f"{1000 * float(terms[key]):.3f}" for key in lengths}
    if "units" in terms:
        terms["units"] = "m"
    return " ".join(f"+{key}={value}".rstrip("=") for key, value in terms.items())


def is_mercator(mapping: Mapping[str, Any]) -> bool:
    """Whether a mapping is Mercator's, or its web form."""
    name = mapping.get("grid_mapping_name")
    return name == "mercator" or (not name and "Pseudo" in mapping.get("crs_wkt", ""))


def in_units(crs: pyproj.CRS, metres: float) -> pyproj.CRS:
    """The same projection with axes that count in units of `metres`."""
    if not crs.is_projected or crs.axis_info[0].unit_conversion_factor == metres:
        return crs
    name = {1.0: "metre", 1000.0: "kilometre"}.get(metres, "foot")
    tree = crs.to_json_dict()
    inner = tree["components"][0] if crs.is_compound else tree
    inner = inner.get("source_crs", inner)
    inner.pop("id", None)
    for axis in inner["coordinate_system"]["axis"]:
        axis["unit"] = {"type": "LinearUnit", "name": name, "conversion_factor": metres}
    return pyproj.CRS.from_json_dict(tree)


def to_degrees(crs: pyproj.CRS) -> pyproj.Transformer:
    """From (x, y) to longitude and latitude. A rotated pole's degrees are turned back."""
    earth = crs.geodetic_crs
    if earth is not None and earth.is_derived:
        earth = earth.source_crs
    return pyproj.Transformer.from_crs(crs, earth, always_xy=True)


def to_crs(mapping: Mapping[str, Any]) -> pyproj.CRS:
    """A grid mapping's projection."""
    return _parse(json.dumps(mapping, sort_keys=True, default=str))


@functools.lru_cache(maxsize=32)
def _parse(text: str) -> pyproj.CRS:
    mapping = json.loads(text)
    if not any(key in mapping for key in _CF_KEYS[:2]):
        # Naming the meridian spares pyproj a search of its database that takes 0.3 s.
        mapping = mapping_from_text(mapping) or {"longitude_of_prime_meridian": 0.0} | mapping
    try:
        return pyproj.CRS.from_cf(mapping)
    except (pyproj.exceptions.CRSError, KeyError, ValueError, TypeError) as error:
        raise InputError(
            f"The grid mapping is not a valid projection ({error}). Correct it or drop it."
        ) from error
