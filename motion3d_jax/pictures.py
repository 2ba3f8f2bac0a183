"""Arrows of motion over the rain, one map for each level."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from motion3d_jax.volumes import with_levels
from precip_common.fields import Field
from precip_common.plots.colours import DPI, INK, literal, rain_colours

ARROWS = 16  # along a map's longer side
DETAIL = 800  # pixels along it


def level_names(levels: np.ndarray | None) -> list[str]:
    """A title for each level, or for a composite."""
    return ["motion"] if levels is None else [f"{height / 1000:g} km" for height in levels]


def motion_maps(field: Field, wind: np.ndarray) -> Figure:
    """The latest frame of `field` under its `wind` (z, 2, y, x): m/s to the east and the north."""
    maps = zip(with_levels(field.values)[-1], wind, strict=True)
    return arrows(list(maps), level_names(field.levels), field.grid.spacing)


def arrows(
    maps: Sequence[tuple[np.ndarray, np.ndarray]],
    titles: Sequence[str],
    spacing: tuple[float, float] = (1, 1),
    columns: int = 4,
) -> Figure:
    """North-up maps of (rain in mm/h, `wind`), with arrows to one scale."""
    columns = min(columns, len(maps))
    rows, shape = -(-len(maps) // columns), maps[0][0].shape
    aspect = float(np.clip(shape[0] * spacing[0] / (shape[1] * spacing[1]), 1 / 6, 3))
    side = min(11.5 / columns, 7 / max(aspect, 1))
    height = rows * (side * aspect + 0.3) + 0.8
    figure = Figure((max(side * columns, 4), height), DPI)
    layout = {"left": 0.01, "right": 0.99, "bottom": 0.8 / height, "top": 1 - 0.3 / height}
    grid = figure.add_gridspec(rows, columns, wspace=0.03, hspace=0.3 / (side * aspect), **layout)
    colours, norm = rain_colours("mm h-1")
    fast = max(np.percentile(np.hypot(*vectors[:, ::8, ::8]), 95) for _, vectors in maps)
    key = 5 * max(round(fast / 5), 1)
    for index, ((rain, vectors), title) in enumerate(zip(maps, titles, strict=True)):
        axes = figure.add_subplot(grid[index], xticks=[], yticks=[])
        thin, gap = -(-max(rain.shape) // DETAIL), -(-max(rain.shape) // ARROWS)
        extent = 0, rain.shape[1], rain.shape[0], 0
        image = axes.imshow(
            rain[::thin, ::thin],
            colours,
            norm,
            aspect="auto",
            interpolation="nearest",
            extent=extent,
        )
        y, x = (np.arange(min(gap, size) // 2, size, gap) for size in rain.shape)
        u, v = vectors[:, y[:, None], x]
        scale = key * ARROWS * 1.2 / (side * max(aspect, 1))
        quiver = axes.quiver(x, y, u, v, color=INK, units="inches", width=0.012, scale=scale)
        axes.set_title(literal(title), size=10, color=INK, y=1.0, pad=4)
    axes.quiverkey(
        quiver, 0.12, 0.5 / height, key, f"{key} m/s", labelpos="S", coordinates="figure"
    )
    bar = figure.add_axes((0.3, 0.5 / height, 0.55, 0.12 / height))
    figure.colorbar(image, bar, orientation="horizontal", extend="both", format="%g", label="mm/h")
    bar.tick_params(labelsize=8)
    return figure
