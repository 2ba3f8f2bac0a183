"""The colours and the lettering of every picture."""

import numpy as np
from matplotlib.colors import BoundaryNorm, Colormap, ListedColormap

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


def literal(text: object) -> str:
    """Text that matplotlib draws as it is, with no mathematics between dollar signs."""
    return str(text).replace("$", r"\$")


def unit_label(units: str) -> str:
    """CF's units as a forecaster writes them."""
    return units.replace("mm h-1", "mm/h")


def rain_colours(units: str) -> tuple[Colormap, BoundaryNorm]:
    """Stepped colours for "mm h-1", "mm", "dBZ", "VIL" (0 to 255) or "probability".

    The colours are cmweather's HomeyerRainbow, made for readers with colour-vision deficiency.
    Values below the first level are white.
    """
    import cmweather  # registers its colour maps with matplotlib, so not when this module loads

    require_choice("units", units, tuple(LEVELS))
    levels = LEVELS[units]
    steps = cmweather.cm_colorblind.HomeyerRainbow(np.linspace(0.04, 0.96, len(levels) - 1))
    colours = ListedColormap(steps).with_extremes(under="white", over="#5c0a4a", bad=MISSING)
    return colours, BoundaryNorm(levels, len(levels) - 1)
