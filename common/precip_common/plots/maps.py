"""A forecast's sheet of maps, and its animation."""

import functools
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from precip_common.fields.forecast import INFLOW
from precip_common.plots.basemap import LAND, BaseMap, font, hatching
from precip_common.plots.colours import INK, RULE, VEIL, Scale
from precip_common.plots.scene import Layer, Scene, clock, stamp

MUTED, ALERT, ALERT_PAPER = "#5b6775", "#7a3e00", "#fff3d6"
_MARGIN, _GAP, _CAPTION, _LEGEND = 24, 14, 30, 50  # pixels
_NOTES = 4  # lines of them; the files' attributes and the viewer have the rest
_base_map = functools.lru_cache(maxsize=2)(BaseMap)  # the sheet's and the animation's


class Panel(NamedTuple):
    """One map of a sheet."""

    title: str
    time: str
    codes: np.ndarray
    scale: Scale
    veil: np.ndarray | None = None


def draw_sheet(scene: Scene, path: Path) -> None:
    """A PNG of the latest radar frame, some leads, the totals and their chances."""
    rows = _forecast_rows(scene) if scene.leads else _refined_rows(scene)
    width = {1: 760, 2: 680, 3: 540}.get(len(rows[0]), 450)
    sheet = _Sheet(scene, rows, width)
    sheet.filled(rows).save(path, "PNG", compress_level=2)


def draw_animation(scene: Scene, path: Path) -> None:
    """A GIF that plays from the given frames into the forecast."""
    given, leads = range(len(scene.forecast.given.times)), range(len(scene.forecast.times))
    panels = [*(_radar(scene, index) for index in given), *(_lead(scene, lead) for lead in leads)]
    sheet = _Sheet(scene, [panels[-1:]], 680)
    frames = (sheet.filled([[p]]).quantize(method=Image.Quantize.FASTOCTREE) for p in panels)
    delays = [250] * len(panels)
    delays[len(given) - 1], delays[-1] = 900, 1400
    options = {"duration": delays, "loop": 0, "optimize": False}
    next(frames).save(path, "GIF", save_all=True, append_images=frames, **options)


def _radar(scene: Scene, index: int) -> Panel:
    layer, time = scene.layers["radar"], scene.forecast.given.times[index]
    title = "Latest radar" if time == scene.start else f"Radar {scene.lead(time)}"
    return Panel(title, clock(time), layer.codes[0, index], layer.scale)


def _lead(scene: Scene, lead: int) -> Panel:
    layer, time, inflow = scene.layers["main"], scene.forecast.times[lead], scene.layers.get(INFLOW)
    veil = inflow.codes[0, lead] if inflow else None
    title = f"{layer.title} {scene.lead(time)}"
    return Panel(title, clock(time), layer.codes[0, lead], layer.scale, veil)


def _period(scene: Scene, layer: Layer, period: int) -> Panel:
    assert scene.periods is not None
    bounds, variant = scene.periods[period], scene.headline if layer.variants[0] else 0
    title = layer.title
    if name := layer.variants[variant]:
        title = title.replace(" of total", "").replace("Chance", f"Chance of {name} or more")
    veil = None
    if inflow := scene.layers.get(INFLOW):  # for half the period or more
        during = (scene.forecast.times > bounds[0]) & (scene.forecast.times <= bounds[1])
        veil = (inflow.codes[0, during] > 0).sum(0) >= max(during.sum() / 2, 1)
    return Panel(title, clock(*bounds), layer.codes[variant, period], layer.scale, veil)


def _spread(count: int, wanted: int) -> list[int]:
    """Indices that are evenly apart and end on the last."""
    return sorted({-(-count * part // wanted) - 1 for part in range(1, wanted + 1)})


def _forecast_rows(scene: Scene) -> list[list[Panel]]:
    """From two hours on, a row of rates, one of totals and one of chances; else two rows."""
    layers, count = scene.layers, len(scene.forecast.times)
    sums = [*filter(None, (layers.get("total"), layers.get("nearby") or layers.get("chance")))]
    hours = 0 if scene.periods is None else len(scene.periods) - 1
    if hours >= 2:
        periods = [hours, *(range(hours) if hours <= 3 else (0, 1, 2))]
        rates = [_radar(scene, -1), *(_lead(scene, n) for n in _spread(count, len(periods) - 1))]
        return [rates, *([_period(scene, layer, period) for period in periods] for layer in sums)]
    panels = [_radar(scene, -1), *(_lead(scene, lead) for lead in _spread(count, 5 - len(sums)))]
    panels += [_period(scene, layer, 0) for layer in sums]
    columns = 2 if len(panels) in (2, 4) else 3
    return [panels[start : start + columns] for start in range(0, len(panels), columns)]


def _refined_rows(scene: Scene) -> list[list[Panel]]:
    """A column for each time: what was given, what became of it, and any observation."""
    times = scene.forecast.times
    layers = [scene.layers[key] for key in ("radar", "main", "observed") if key in scene.layers]
    shown = _spread(len(times), 3)
    rows = [
        [Panel(layer.title, stamp(times[n]), layer.codes[0, n], layer.scale) for n in shown]
        for layer in layers
    ]
    return rows if len(shown) > 1 else [[row[0] for row in rows]]


class _Sheet:
    """The heading, the notes and the legends around rows of panels."""

    def __init__(self, scene: Scene, rows: Sequence[Sequence[Panel]], width: int) -> None:
        aspect = scene.geography.size[1] / scene.geography.size[0]
        size = max(round(width * min(1, 1.3 / aspect)), 8), max(round(width * min(aspect, 1.3)), 8)
        self.base, self.column = _base_map(scene.geography, size), max(size[0], 420)
        total = max(2 * _MARGIN + len(rows[0]) * (self.column + _GAP) - _GAP, 640)
        wrap = functools.partial(textwrap.wrap, width=total // 8, max_lines=2, placeholder=" …")
        of_maps = [note for note in scene.notes if not note.startswith("Places ")]
        notes = [line for note in of_maps for line in wrap(note)]
        notes[_NOTES:] = ["More notes are in the viewer."] * (len(notes) > _NOTES)
        source = textwrap.wrap(scene.source, total // 7)
        top = 80 + (18 * len(notes) + 20 if notes else 0)
        self.tops, legends = [], []
        for index, row in enumerate(rows):
            self.tops.append(top)
            top += _CAPTION + size[1] + 6
            below = {panel.scale for later in rows[index + 1 :] for panel in later}
            scales = [panel.scale for panel in row]
            legends += [(s, scales.index(s), top) for s in dict.fromkeys(scales) if s not in below]
            top += _LEGEND if set(scales) - below else 4
        self.picture = Image.new("RGB", (total, top + 34 + 16 * len(source)), "white")
        self.draw = draw = ImageDraw.Draw(self.picture)
        draw.text((_MARGIN, 42), scene.title, INK, font(24, True), "ls")
        draw.text((_MARGIN, 67), scene.subtitle, INK, font(15), "ls")
        if notes:
            draw.rectangle((_MARGIN, 82, total - _MARGIN, 92 + 18 * len(notes)), ALERT_PAPER)
        for index, line in enumerate(notes):
            draw.text((_MARGIN + 10, 100 + 18 * index), line, ALERT, font(13), "ls")
        for scale, column, y in legends:
            self._legend(scale, self._left(column), y + 4)
        self._keys(top + 2, INFLOW in scene.layers)
        for index, line in enumerate(source):
            draw.text((_MARGIN, top + 36 + 16 * index), line, MUTED, font(11), "ls")

    def filled(self, rows: Sequence[Sequence[Panel]]) -> Image.Image:
        """A copy with the panels and their captions."""
        picture = self.picture.copy()
        draw = ImageDraw.Draw(picture)
        for top, row in zip(self.tops, rows, strict=True):
            for column, (title, time, codes, scale, veil) in enumerate(row):
                left, y = self._left(column), top + _CAPTION - 8
                room = self.column - font(14).getlength(time) - 10
                size = min(15, int(15 * room / font(15, True).getlength(title)))
                draw.text((left, y), title, INK, font(size, True), "ls")
                draw.text((left + self.column, y), time, INK, font(14), "rs")
                left += (self.column - self.base.size[0]) // 2
                picture.paste(self.base.paint(codes, scale, veil), (left, top + _CAPTION))
        return picture

    def _left(self, column: int) -> int:
        return _MARGIN + column * (self.column + _GAP)

    def _legend(self, scale: Scale, left: int, top: int) -> None:
        box = (min(self.column, 560) - 52) // len(scale.ticks)
        for index, (colour, tick) in enumerate(zip(scale.steps, scale.ticks, strict=True)):
            x = left + 8 + index * box
            self.draw.rectangle((x, top, x + box - 2, top + 13), tuple(colour[:3]))
            self.draw.text((x, top + 28), tick, INK, font(11), "ms")
        self.draw.text((x + box + 5, top + 12), scale.label, INK, font(13), "ls")

    def _keys(self, top: int, has_inflow: bool) -> None:
        left, size = _MARGIN, (26, 14)
        keys = {"no radar data": Image.new("RGBA", size, VEIL)}
        if has_inflow:
            keys["rain would come from outside the radars' coverage"] = hatching(size)
        for text, veil in keys.items():
            swatch = Image.alpha_composite(Image.new("RGBA", size, LAND), veil)
            self.picture.paste(swatch, (left, top))
            self.draw.rectangle((left, top, left + size[0], top + size[1]), outline=RULE)
            self.draw.text((left + 33, top + 12), text, INK, font(12), "ls")
            left += 55 + round(font(12).getlength(text))
