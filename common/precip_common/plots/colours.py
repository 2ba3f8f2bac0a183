"""The colours and the lettering of every picture."""

import functools
from dataclasses import dataclass

import numpy as np
from matplotlib.colors import BoundaryNorm, Colormap, ListedColormap, to_rgba_array

from precip_common.settings import require_choice

DPI = 100
INK, RULE, MISSING = "#1d2733", "#9aa5b1", "#d0d4d9"
_RAIN = (0.1, 0.2, 0.5, 1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 100)
LEVELS = {
    "mm h-1": _RAIN,
    "mm": _RAIN,
    "dBZ": tuple(range(5, 70, 5)),
    "VIL": (16, 31, 59, 74, 100, 133, 160, 181, 219, 255),  # SEVIR's digital scale
    "probability": (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1),
}
# Blue darkens up to heavy rain, and yellow from there. No step relies on red against green.
_LIGHT = ("#cfe4f6", "#a9d0ef", "#7db7e4", "#4f9ad7", "#2f79c2", "#2159a6")
_HEAVY = ("#fbe85a", "#fdc93a", "#fba127", "#f4741f", "#e1431f", "#b81d2c", "#86104e", "#4b0a55")
_CHANCE = ("#fde7dc", "#fbb8b5", "#f56fa1", "#c72a8c", "#7a0177", "#49006a")
UNKNOWN = 255  # the code of NaN
VEIL = 150, 156, 165, 105  # its colour on a map, through which the land still shows
_PARTS = 8  # codes to a colour, so that a code tells a rate to about 5 %


def literal(text: object) -> str:
    """Text that matplotlib draws as it is, with no mathematics between dollar signs."""
    return str(text).replace("$", r"\$")


def unit_label(units: str) -> str:
    """CF's units as a forecaster writes them."""
    return units.replace("mm h-1", "mm/h")


def _steps(units: str) -> np.ndarray:
    """RGBA from 0 to 1, for the values from each level up."""
    require_choice("units", units, tuple(LEVELS))
    anchors = to_rgba_array(_CHANCE if units == "probability" else _LIGHT + _HEAVY)
    places = np.linspace(0, len(anchors) - 1, len(LEVELS[units]))
    places = places if units == "probability" else places.round()
    return np.column_stack([np.interp(places, range(len(anchors)), band) for band in anchors.T])


def rain_colours(units: str) -> tuple[Colormap, BoundaryNorm]:
    """Stepped colours for "mm h-1", "mm", "dBZ", "VIL" (0 to 255) or "probability".

    Values below the first level are white.
    """
    *steps, over = _steps(units)
    colours = ListedColormap(steps).with_extremes(under="white", over=tuple(over), bad=MISSING)
    return colours, BoundaryNorm(LEVELS[units], len(steps))


@dataclass(frozen=True, eq=False)
class Scale:
    """Values as one byte each, which keeps their colour exactly and their size roughly."""

    label: str
    ticks: list[str]  # the levels
    steps: np.ndarray  # (level, 4) bytes: the colour from each level up
    values: np.ndarray  # what each code stands for
    palette: np.ndarray  # (256, 4) bytes by code; clear where dry
    table: np.ndarray  # the code for the upper half of a float32's bits

    def code(self, values: np.ndarray) -> np.ndarray:
        """uint8 of the same shape. Looking the bits up is ten times as fast as a search."""
        return self.table[np.asarray(values, np.float32).view(np.uint32) >> 16]


@functools.cache
def scale_of(units: str) -> Scale:
    """The `Scale` with the colours of `rain_colours`."""
    steps, levels = (_steps(units) * 255).round().astype(np.uint8), np.array(LEVELS[units], float)
    if units == "probability":
        values = np.arange(101) / 100
        edges, label, ticks = values[1:] - 0.005, "%", 100 * levels
    else:
        ends = [*levels, 2 * levels[-1], 4 * levels[-1]]
        edges = np.interp(np.arange(_PARTS * (len(ends) - 1) + 1) / _PARTS, range(len(ends)), ends)
        values = np.array([0, *(edges[1:] + edges[:-1]) / 2, edges[-1]])
        label, ticks = unit_label(units), levels
    classes = np.searchsorted(levels, values, "right")
    palette = np.zeros((256, 4), np.uint8)
    palette[: len(values)][classes > 0] = steps[classes[classes > 0] - 1]
    palette[UNKNOWN] = VEIL
    upper = np.arange(2**16, dtype=np.uint32) << 16
    highest = (upper | 0xFFFF).view(np.float32)  # so that a value on a level is not put below it
    table = np.searchsorted(edges.astype(np.float32), highest, "right").astype(np.uint8)
    table[np.isnan(highest)] = UNKNOWN
    return Scale(label, [f"{tick:g}" for tick in ticks], steps, values, palette, table)
