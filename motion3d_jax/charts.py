"""The paper's charts: scores by lead (figures 7 to 10) and analyses (3 to 5 and 13 to 15)."""

import calendar
from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from motion3d_jax.analysis import ECHO, RAIN, Analysis
from motion3d_jax.pictures import level_names
from precip_common.plots.colours import DPI, INK, literal
from precip_common.verification import Scores

ERRORS = {"me": "ME (mm/h)", "mae": "MAE (mm/h)", "mse": "MSE (mm²/h²)"}
EVENTS = {"precision": "Precision", "pod": "Recall", "ets": "ETS"}


def by_lead(scores: Mapping[str, Scores]) -> Figure:
    """The errors, then a row of event scores for each threshold."""
    results = {name: method.result() for name, method in scores.items()}
    thresholds = next(iter(scores.values())).thresholds
    charts: list[tuple[str, tuple[int, ...], str]] = [(k, (), title) for k, title in ERRORS.items()]
    for index, threshold in enumerate(thresholds):
        charts += [(k, (index,), f"{title} at {threshold:g} mm/h") for k, title in EVENTS.items()]
    figure, grid = _grid(1 + len(thresholds), 3, 2.3)
    for axes, (key, column, title) in zip(grid, charts, strict=True):
        for name, result in results.items():
            values = np.array(result["per_lead"][key]).T[column]
            axes.plot(np.arange(1, len(values) + 1), values, ".-", label=literal(name))
        _describe(axes, title, "lead (steps)" if axes in grid[-3:] else "", "")
        axes.locator_params("x", integer=True, nbins=4)
        axes.locator_params("y", nbins=4)
    figure.legend(*grid[0].get_legend_handles_labels(), loc="upper center", ncols=5, frameon=False)
    return figure


def echoes(analysis: Analysis) -> Figure:
    """Figures 3 to 5: the wet share by level and by month, and the levels' correlation."""
    figure, (by_level, by_month, matrix) = _grid(1, 3, 4.0)
    rows = np.arange(len(analysis.levels))
    for shares, threshold in zip(analysis.mean("shares"), (ECHO, RAIN), strict=True):
        by_level.barh(rows, 100 * shares, label=f"above {threshold:g} dBZ")
    by_level.set_yticks(rows, level_names(analysis.levels))
    by_level.legend(frameon=False, fontsize=8)
    _describe(by_level, "Wet share by level", "% of observed pixels", "")
    _monthly(by_month, analysis, 100 * analysis.column("shares")[:, 1, 0], outliers=True)
    _describe(by_month, f"Lowest level above {RAIN:g} dBZ", "", "% of observed pixels")
    _matrix(matrix, analysis.mean("reflectivity"), analysis.levels, "Correlation of reflectivity")
    return figure


def motion(analysis: Analysis) -> Figure:
    """Figures 13 to 15: the levels' correlation, that of two by month, and against coverage."""
    figure, (matrix, by_month, density) = _grid(1, 3, 4.0)
    _matrix(matrix, analysis.mean("motion"), analysis.motion_levels, "Correlation of motion")
    low, middle = level_names(analysis.motion_levels[list(analysis.pair)])
    coverage, coherence = 100 * analysis.column("coverage"), analysis.coherence
    _monthly(by_month, analysis, coherence, outliers=False)
    _describe(by_month, f"Motion at {low} and {middle}", "", "correlation")
    defined, marked = np.isfinite(coverage + coherence), analysis.outliers()
    limits = [[0, 100], [-1, 1]]
    density.hist2d(coverage[defined], coherence[defined].clip(-1, 1), 40, range=limits, cmin=1)
    density.plot(coverage[marked], coherence[marked], "x", color="#d55e00", ms=9, clip_on=False)
    _describe(density, "Samples; outliers are crossed", f"% above {RAIN:g} dBZ", "correlation")
    return figure


def _monthly(axes: Axes, analysis: Analysis, values: np.ndarray, outliers: bool) -> None:
    months = analysis.column("time").astype("datetime64[M]").astype(int) % 12
    groups = [values[(months == month) & np.isfinite(values)] for month in range(12)]
    axes.boxplot(groups, showfliers=outliers)
    axes.set_xticks(range(1, 13), [name[0] for name in calendar.month_abbr[1:]])


def _matrix(axes: Axes, values: np.ndarray, levels: np.ndarray, title: str) -> None:
    image = axes.imshow(values, "RdBu_r", vmin=-1, vmax=1, origin="lower")
    ticks = np.arange(len(levels))[:: -(-len(levels) // 8)]
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks(ticks, [f"{height / 1000:g}" for height in levels[ticks]])
    axes.figure.colorbar(image, ax=axes, shrink=0.7, ticks=[-1, 0, 1])
    _describe(axes, title, "km", "km")


def _grid(rows: int, columns: int, pitch: float) -> tuple[Figure, list[Axes]]:
    height = rows * pitch + 0.6
    figure = Figure((11.5, height), DPI)
    layout = {"left": 0.06, "right": 0.98, "bottom": 0.55 / height, "top": 1 - 0.7 / height}
    grid = figure.subplots(rows, columns, gridspec_kw=layout | {"wspace": 0.25, "hspace": 0.35})
    return figure, list(grid.flat)


def _describe(axes: Axes, title: str, x: str, y: str) -> None:
    axes.set_title(title, size=10, color=INK, y=1.0)
    axes.set_xlabel(x, size=9)
    axes.set_ylabel(y, size=9)
    axes.tick_params(labelsize=8)
