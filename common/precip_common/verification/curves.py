"""Line charts of scores: by lead, of the ensemble's calibration, and of spectra.

Each function takes `Scores.result()` by method. A method keeps its colour in all of them.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from precip_common.plots.colours import DPI, INK, RULE, literal, unit_label
from precip_common.verification.spectra import WAVELENGTHS
from precip_common.verification.tables import label

Results = Mapping[str, dict[str, Any]]

# Okabe and Ito's colours, which stay apart under colour-vision deficiency, and three more.
_COLOURS = "#0072b2 #e69f00 #009e73 #cc79a7 #d55e00 #56b4e9 #7f7f7f #6a3d9a #8c6d31".split()  # noqa: SIM905
_GUIDE: dict[str, Any] = {"color": RULE, "linestyle": "--", "linewidth": 1}


def by_lead(results: Results, units: str, step: float | None) -> Figure:
    """CSI at each threshold, then the main errors, against the lead time."""
    first = next(iter(results.values()))
    error = "crps" if any(r["members"] > 1 for r in results.values()) else "mae"
    charts: list[tuple[str, int | None]] = [("csi", t) for t in range(len(first["thresholds"]))]
    names = error, "rmse", "volume_bias", "ssim", "spectral_distance"
    charts += [(name, None) for name in names if name in first["per_lead"]]
    figure, grid = _grid(len(charts))
    for axes, (name, index) in zip(grid, charts, strict=True):
        for method, result, colour in _methods(results):
            if name in result["per_lead"]:
                values = np.array(result["per_lead"][name])
                values = values if index is None else values[:, index]
                axes.plot(_leads(axes, result, step), values, ".-", color=colour, label=method)
        at = "" if index is None else f" at {first['thresholds'][index]:g} {unit_label(units)}"
        _title(axes, label(name) + at)
        if name == "volume_bias":
            axes.axhline(1, **_GUIDE)
    return _with_legend(figure)


def calibration(results: Results, units: str, step: float | None) -> Figure:
    """Reliability and, for methods with independent members, ranks and spread against error."""
    thresholds = next(iter(results.values()))["thresholds"]
    ranked = any("rank_histogram" in result["pooled"] for result in results.values())
    figure, grid = _grid(2 * ranked + len(thresholds))
    for index, (axes, threshold) in enumerate(zip(grid[2 * ranked :], thresholds, strict=True)):
        for method, result, colour in _methods(results):
            if result["members"] > 1:
                frequency = result["pooled"]["reliability"][index]
                chance = np.linspace(0, 1, len(frequency))
                axes.plot(chance, frequency, ".-", color=colour, label=method)
        axes.plot([0, 1], [0, 1], **_GUIDE)
        axes.set_xlabel("forecast probability")
        _title(axes, f"Observed frequency of {threshold:g} {unit_label(units)}")
    if ranked:
        _dispersion(results, step, *grid[:2])
    return _with_legend(figure)


def _dispersion(results: Results, step: float | None, ranks: Axes, spread: Axes) -> None:
    for _, result, colour in _methods(results):
        if "rank_histogram" not in result["pooled"]:
            continue
        bins = result["members"] + 1
        histogram = np.array(result["pooled"]["rank_histogram"]) * bins
        ranks.stairs(histogram, np.linspace(0, 1, bins + 1), color=colour, lw=1.5, baseline=None)
        ratio = result["per_lead"]["spread_error_ratio"]
        spread.plot(_leads(spread, result, step), ratio, ".-", color=colour)
    for axes, title in ((ranks, "Rank histogram (flat is 1)"), (spread, "Spread / error")):
        axes.axhline(1, **_GUIDE)
        axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
        _title(axes, title)
    ranks.set_xlabel("rank of the observation, low to high")


def spectra(results: Results) -> Figure:
    """Radial power spectra in decibels, and their difference from the observed one."""
    figure, (power, ratio) = _grid(2)
    for index, (method, result, colour) in enumerate(_methods(results)):
        if "spectrum" not in result["pooled"]:
            continue
        both = np.array([result["pooled"][name] for name in ("spectrum", "observed_spectrum")])
        held = (both > 0).all(0)
        forecast, observed = 10 * np.log10(both[:, held])
        if index == 0:
            power.plot(WAVELENGTHS[held], observed, color=INK, linewidth=2.5, label="observed")
        power.plot(WAVELENGTHS[held], forecast, color=colour, label=method)
        ratio.plot(WAVELENGTHS[held], forecast - observed, color=colour)
    ratio.axhline(0, **_GUIDE)
    for axes, title in ((power, "Power (dB)"), (ratio, "Forecast - observed (dB)")):
        ticks = [2**n for n in range(1, 9)]
        axes.set(xlim=(256, 2), xscale="log", xlabel="wavelength (pixels)")
        axes.set_xticks(ticks, map(str, ticks))
        axes.xaxis.set_minor_locator(NullLocator())
        _title(axes, title)
    return _with_legend(figure)


def _methods(results: Results) -> Iterator[tuple[str, dict[str, Any], str]]:
    for index, (method, result) in enumerate(results.items()):
        yield literal(method), result, _COLOURS[index % len(_COLOURS)]


def _leads(axes: Axes, result: dict[str, Any], step: float | None) -> np.ndarray:
    axes.set_xlabel("lead (min)" if step else "lead (steps)")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 3, 5, 10]))
    return np.arange(1, result["leads"] + 1) * (step / 60 if step else 1)


def _title(axes: Axes, text: str) -> None:
    axes.set_title(literal(text), size=10, color=INK, y=1.0)  # a given y saves measuring the Axes


def _grid(count: int) -> tuple[Figure, list[Axes]]:
    """Charts with fixed margins in inches: a layout engine would draw everything twice."""
    rows = -(-count // 4)
    columns = -(-count // rows)
    width, pitch = 11.5, 2.7 if columns > 2 else 3.6
    height = 0.45 + rows * pitch
    figure, grid = Figure((width, height), DPI), []
    for row, column in (divmod(index, columns) for index in range(count)):
        left, bottom = column / columns + 0.6 / width, (rows - 1 - row) * pitch + 0.5
        size = 1 / columns - 0.75 / width, (pitch - 0.85) / height
        axes = figure.add_axes((left, bottom / height, *size))
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set_color(RULE)
        axes.locator_params(nbins=4)
        axes.tick_params(labelsize=8, length=0, colors=INK)
        axes.xaxis.label.set(size=9, color=INK)
        axes.xaxis.set_label_coords(0.5, -0.24 / (pitch - 0.85))
        axes.yaxis.set_label_coords(0, 0.5)
        axes.grid(color="#e8ebef")
        grid.append(axes)
    return figure, grid


def _with_legend(figure: Figure) -> Figure:
    lines = {
        name: line
        for axes in figure.axes
        for line, name in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(lines.values(), lines, loc="upper center", ncols=6, frameon=False, fontsize=9)
    return figure
