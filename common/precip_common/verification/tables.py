"""Scores as tables, with the best method of each column marked."""

import math
import numbers
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from precip_common.verification.scores import DIAGRAMS, defined_mean

# A score's heading, and the value that a perfect forecast has; None where there is no such value.
_SCORES: dict[str, tuple[str, float | None]] = {
    "csi": ("CSI", 1),
    "csi_pool": ("CSI, pool {}", 1),
    "member_csi": ("Members' CSI", 1),
    "frame_csi": ("CSI per image", 1),
    "ets": ("ETS", 1),
    "hss": ("HSS", 1),
    "frame_hss": ("HSS per image", 1),
    "pod": ("POD", 1),
    "far": ("FAR", 0),
    "precision": ("Precision", 1),
    "frequency_bias": ("Frequency bias", 1),
    "fss_": ("FSS, {} px", 1),
    "brier": ("Brier score", 0),
    "me": ("ME", 0),
    "mae": ("MAE", 0),
    "mse": ("MSE", 0),
    "rmse": ("RMSE", 0),
    "volume_bias": ("Volume bias", 1),
    "crps": ("CRPS", 0),
    "fair_crps": ("Fair CRPS", 0),
    "spread": ("Spread", None),
    "spread_error_ratio": ("Spread / error", 1),
    "psnr": ("PSNR (dB)", 1e3),
    "frame_psnr": ("PSNR per frame (dB)", 1e3),
    "ssim": ("SSIM", 1),
    "ssim_low": ("SSIM, low band", 1),
    "ssim_mid": ("SSIM, middle band", 1),
    "ssim_high": ("SSIM, high band", 1),
    "lpips_vgg": ("LPIPS-VGG", 0),
    "psd_mse": ("PSD-MSE", 0),
    "psd_mse_high": ("PSD-MSE, high-passed", 0),
    "spectral_distance": ("Spectrum error (dB)", 0),
}
_HEADLINE = ("csi", "crps", "mae", "rmse", "volume_bias", "ssim", "lpips_vgg", "spectral_distance")


@dataclass(frozen=True)
class Cell:
    """One entry, and how it is set."""

    text: str
    number: bool = False
    best: bool = False


@dataclass(frozen=True)
class Table:
    """Rows of cells, which print as aligned text."""

    caption: str
    columns: list[str]
    rows: list[list[Cell]]

    def __str__(self) -> str:
        lines = [self.columns, *([cell.text for cell in row] for row in self.rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join(
            "  ".join(
                [line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:], strict=True)]
            )
            for line in lines
        )


def _describe(name: str) -> tuple[str, float | None]:
    stem = re.sub(r"\d+$", "", name)
    heading, perfect = _SCORES[stem]
    return heading.format(name.removeprefix(stem)), perfect


def label(name: str) -> str:
    """The heading of a score of `Scores.result()`."""
    return _describe(name)[0]


def ideal(name: str) -> float | None:
    """That score's value for a perfect forecast, if it has one."""
    return _describe(name)[1]


def cell(value: object, best: bool = False) -> Cell:
    """Whole numbers in full, others to about four digits, and a dash for what is undefined."""
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        return Cell(f"{value:,}", True, best)
    if not isinstance(value, float | np.floating):
        return Cell("" if value is None else str(value))
    if not math.isfinite(value):
        return Cell("-", True)
    size = abs(float(value))
    form = ".2e" if 0 < size < 1e-3 else ".4f" if size < 1 else ".3f" if size < 10 else ".2f"
    return Cell(format(value, form), True, best)


def from_records(caption: str, records: Sequence[Mapping[str, Any]]) -> Table:
    """A table with a column for every key."""
    columns = list(dict.fromkeys(key for record in records for key in record))
    return Table(caption, columns, [[cell(record.get(c)) for c in columns] for record in records])


def _cells(name: str, values: Sequence[float]) -> list[Cell]:
    """One score of several methods. None is marked unless it beats another."""
    perfect = ideal(name)
    distance = np.abs(np.array(values) - (math.nan if perfect is None else perfect))
    known = distance[~np.isnan(distance)]
    least = known.min() if len(set(known)) > 1 else math.nan
    return [cell(float(value), d == least) for value, d in zip(values, distance, strict=True)]


def _by_method(caption: str, methods: Sequence[str], columns: dict[str, list[Cell]]) -> Table:
    rows = [[Cell(m), *cells] for m, *cells in zip(methods, *columns.values(), strict=True)]
    return Table(caption, ["", *columns], rows)


def _overall(results: Mapping[str, dict[str, Any]], summary: str, name: str) -> list[Cell]:
    """A score of each method; for a score of events, its mean over the thresholds.

    Thresholds that no observation reaches are left out, or a single false alarm there would add a
    zero to one method's mean and nothing to the others'.
    """
    values = []
    for result in results.values():
        value = result[summary].get(name, math.nan)
        if isinstance(value, list):
            value = defined_mean(np.where(np.isnan(result["pooled"]["pod"]), np.nan, value))
        values.append(float(value))
    return _cells(name, values)


def _names(results: Mapping[str, dict[str, Any]]) -> list[str]:
    names = dict.fromkeys(n for r in results.values() for n in r["pooled"] if n not in DIAGRAMS)
    return sorted(names, key=lambda name: list(_SCORES).index(re.sub(r"\d+$", "", name)))


def headline(results: Mapping[str, dict[str, Any]]) -> Table:
    """The few scores to look at first, pooled over the leads."""
    names = [name for name in _HEADLINE if name in _names(results)]
    if all(result["members"] == 1 for result in results.values()):
        names.remove("crps")  # equal to the MAE
    columns = {label(name): _overall(results, "pooled", name) for name in names}
    return _by_method(
        "Pooled over leads; CSI is the mean over the observed thresholds", list(results), columns
    )


def every_score(results: Mapping[str, dict[str, Any]], summary: str, caption: str) -> Table:
    """One row for each score, one column for each method."""
    rows = [[Cell(label(name)), *_overall(results, summary, name)] for name in _names(results)]
    return Table(caption, ["", *results], rows)


def by_threshold(results: Mapping[str, dict[str, Any]], summary: str, units: str) -> list[Table]:
    """One table for each score of events, with a column for each threshold."""
    thresholds = next(iter(results.values()))["thresholds"]
    tables = []
    for name in _names(results):
        values = [r[summary].get(name, [math.nan] * len(thresholds)) for r in results.values()]
        if any(isinstance(result[summary].get(name), list) for result in results.values()):
            columns = {
                f"≥ {threshold:g} {units}".strip(): _cells(name, column)
                for threshold, *column in zip(thresholds, *values, strict=True)
            }
            columns["mean"] = _overall(results, summary, name)
            tables.append(_by_method(label(name), list(results), columns))
    return tables
