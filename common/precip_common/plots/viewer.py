"""A forecast as one web page that needs no network."""

import base64
import functools
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from isal import isal_zlib

from precip_common.fields.times import seconds
from precip_common.plots import basemap
from precip_common.plots.colours import Scale
from precip_common.plots.scene import Scene
from precip_common.products.ground import is_placed, to_degrees
from precip_common.products.places import PlaceSeries

# The page stays under 15 MB: these bytes take 4/3 as much as text, and the lines under 3 MB.
PACKED = 7_000_000
_SERIES = 200_000  # values of the places' series
_PLACES = 2000
_UNIT = 10_000  # a line's coordinates are whole numbers up to this


def write_viewer(
    scene: Scene,
    path: Path,
    series: PlaceSeries | None = None,
    skill: Sequence[Mapping[str, Any]] = (),
) -> None:
    """`skill` has the rows of a table that says how earlier forecasts did."""
    forecast, geography = scene.forecast, scene.geography
    data = {
        "start": _milliseconds(scene.start),
        "given": _milliseconds(forecast.given.times),
        "times": _milliseconds(forecast.times),
        "leads": scene.leads,
        "members": forecast.count,
        "layers": _layers(scene),
        "headline": scene.headline,
        "map": {
            "size": geography.size,
            "origin": geography.origin,
            "based": bool(geography.credit),
            "land": basemap.LAND,
            "water": basemap.WATER,
            "strokes": [[kind, *stroke] for kind, stroke in basemap.STROKES.items()],
            "unit": _UNIT,
            "apart": basemap.APART,
            "lines": {
                kind: [np.rint(line * _UNIT).astype(int).ravel().tolist() for line in lines]
                for kind, lines in geography.lines.items()
            },
            "towns": geography.towns,
            "marks": geography.marks[:_PLACES],
            "degrees": _degrees(scene),
        },
        "places": _places(series) if series else [],
        "periods": [],
    }
    if scene.periods is not None:
        data["periods"] = _milliseconds(scene.periods)
        data["weights"], data["totals"] = scene.weights, scene.totals
    page = _template().render(scene=scene, data=data, skill=skill)
    path.write_text(page, "utf-8", errors="replace")


@functools.cache
def _template() -> jinja2.Template:
    loader = jinja2.FileSystemLoader(str(resources.files(__package__)))
    environment = jinja2.Environment(loader=loader, autoescape=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment.get_template("viewer.html")


def _milliseconds(times: np.ndarray | np.datetime64) -> Any:
    return np.rint(1000 * seconds(times - np.datetime64(0, "ns"))).tolist()


def _layers(scene: Scene) -> dict[str, Any]:
    """Halves the detail of the largest layer until all fit."""
    codes = {key: layer.codes for key, layer in scene.layers.items()}
    packed = {key: _pack(values) for key, values in codes.items()}
    while sum(map(len, packed.values())) > PACKED:
        key = max(packed, key=lambda key: len(packed[key]))
        codes[key] = codes[key][..., ::2, ::2]
        packed[key] = _pack(codes[key])
    return {
        key: {
            "title": layer.title,
            "variants": list(layer.variants),
            "shape": codes[key].shape,
            "packed": base64.b64encode(packed[key]).decode(),
            **_scale(layer.scale),
        }
        for key, layer in scene.layers.items()
    }


def _pack(codes: np.ndarray) -> bytes:
    return isal_zlib.compress(np.ascontiguousarray(codes), 2)


def _scale(scale: Scale) -> dict[str, Any]:
    return {
        "label": scale.label,
        "ticks": scale.ticks,
        "steps": scale.steps[:, :3].tolist(),
        "values": scale.values.round(3).tolist(),
        "palette": scale.palette.ravel().tolist(),
    }


def _degrees(scene: Scene, side: int = 33) -> list | None:
    """Longitudes and latitudes on a mesh over the map, for the page to interpolate."""
    if not is_placed(grid := scene.grid):
        return None
    mesh = np.stack(np.meshgrid(*[np.linspace(0, 1, side)] * 2), -1).reshape(-1, 2)
    degrees = to_degrees(grid, mesh * grid.shape[::-1]).reshape(side, side, 2)
    if not np.isfinite(degrees).all():
        return None
    degrees[..., 0] = np.unwrap(np.unwrap(degrees[..., 0], period=360), period=360, axis=0)
    return degrees.round(4).tolist()


def _places(series: PlaceSeries) -> list[dict[str, Any]]:
    """The first places, as many as fit."""
    values = series.values
    shown = slice(min(max(_SERIES // values[0].size, 1), _PLACES))
    found = {"members": values[shown], **{k: v[shown] for k, v in series.others.items()}}
    plain = {
        key: np.where(np.isnan(each), np.array(None), each.astype(float).round(3)).tolist()
        for key, each in found.items()
    }
    return [
        {"name": name} | {key: each[index] for key, each in plain.items()}
        for index, name in enumerate(list(series.places)[shown])
    ]
