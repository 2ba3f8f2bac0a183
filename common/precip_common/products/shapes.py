"""Named points, lines and polygons from GeoJSON or a table, in longitude and latitude."""

import collections
import csv
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import charset_normalizer
import numpy as np
import pyproj
import shapely

from precip_common.errors import InputError

Shapes = dict[str, shapely.Geometry]
_HEADINGS = {  # in order of preference
    "name": ("name", "place", "station", "site", "town", "city", "location", "title", "id"),
    "lat": ("lat", "latitude"),
    "lon": ("lon", "longitude", "long", "lng"),
    "wkt": ("wkt", "geometry"),
}


def read_shapes(path: str | Path) -> Shapes:
    """GeoJSON's features, or a table's rows. A name that repeats gets a number."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    found = charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if found is None:
        raise InputError(f"{path} is not text. Save it as GeoJSON, or as CSV in UTF-8.")
    text, shapes, seen = str(found), {}, collections.Counter[str]()
    try:
        for name, shape in _features(text) if text.lstrip().startswith("{") else _rows(text):
            if shape.is_empty or not (np.abs(shape.bounds) <= (360, 90, 360, 90)).all():
                raise InputError(f"{name} is not at a longitude and latitude in degrees.")
            seen[name] += 1
            shapes[name if seen[name] == 1 else f"{name} ({seen[name]})"] = shape
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (ValueError, KeyError, TypeError, AttributeError, RuntimeError, csv.Error) as error:
        raise InputError(f"{path} is not valid GeoJSON or CSV ({error!r}). Correct it.") from error
    except shapely.errors.ShapelyError as error:
        raise InputError(f"{path} has a broken geometry ({error}). Correct it.") from error
    if not shapes:
        raise InputError(f"{path} holds no place. Add one.")
    return shapes


def _features(text: str) -> Iterator[tuple[str, shapely.Geometry]]:
    tree = json.loads(text)
    # GIS programs still write the `crs` of GeoJSON's first edition.
    stated = (tree.get("crs") or {}).get("properties", {}).get("name")
    project = stated and pyproj.Transformer.from_crs(stated, "EPSG:4326", always_xy=True).transform
    for number, feature in enumerate(tree.get("features", [tree]), 1):
        named = {key.lower(): value for key, value in (feature.get("properties") or {}).items()}
        names = [*map(named.get, _HEADINGS["name"]), feature.get("id"), f"feature {number}"]
        name = str(next(name for name in names if name not in (None, "")))
        if not (geometry := feature.get("geometry", feature)):
            raise InputError(f"{name} has no geometry. Give it one, or remove it.")
        shape = shapely.force_2d(shapely.geometry.shape(geometry))
        yield name, shapely.transform(shape, project, interleaved=False) if project else shape


def _rows(text: str) -> Iterator[tuple[str, shapely.Geometry]]:
    rows, columns = _table(text)
    for row in rows:
        if not "".join(row).strip():
            continue
        cells = {key: row[at].strip() if at < len(row) else "" for key, at in columns.items()}
        if not (name := cells["name"]):
            raise InputError(f"line {rows.line_num} has no name. Give it one.")
        if cells.get("wkt"):
            yield name, shapely.force_2d(shapely.from_wkt(cells["wkt"]))
        elif "".join(row[columns["end"] :]).strip():
            raise InputError(f"line {rows.line_num} has more cells than headings. Add quotes.")
        else:
            where = f"line {rows.line_num} ({name})"
            lon, lat = (_degrees(cells.get(key, ""), key, where) for key in ("lon", "lat"))
            yield name, shapely.Point(lon, lat)


def _table(text: str) -> tuple[Any, dict[str, int]]:
    """The rows below the headings, and the columns. The right separator reveals the headings."""
    for separator in ",;\t|":
        rows = csv.reader(io.StringIO(text, None), delimiter=separator, skipinitialspace=True)
        for row in rows:
            words = [re.sub(r"[(\[].*|\W", "", cell).lower() for cell in row]
            columns = {
                key: words.index(found[0])
                for key, names in _HEADINGS.items()
                if (found := [name for name in names if name in words])
            }
            if columns.keys() >= {"name", "lat", "lon"} or columns.keys() >= {"name", "wkt"}:
                return rows, columns | {"end": len(row)}
    raise InputError("no line has the headings name, lat and lon (or name and wkt). Add them.")


def _degrees(text: str, axis: str, where: str) -> float:
    """Degrees have no thousands, so a comma is a decimal mark."""
    sides = "NS" if axis == "lat" else "EW"
    plain = text.replace(",", ".").replace("\N{MINUS SIGN}", "-").upper()
    match = re.fullmatch(rf"([-+]?\d*\.?\d+(?:E[-+]?\d+)?)\s*°?\s*([{sides}]?)", plain)
    if not match:
        raise InputError(f"{where} has the {axis} {text!r}. Give decimal degrees, such as 46.95.")
    return -abs(float(match[1])) if match[2] == sides[1] else float(match[1])
