"""scores.json and one self-contained report.html."""

import base64
import json
import math
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from precip_common.errors import InputError
from precip_common.files import replacing
from precip_common.plots.colours import unit_label
from precip_common.verification import curves
from precip_common.verification import tables as tabulate
from precip_common.verification.figures import png
from precip_common.verification.scores import Scores


def score_table(scores: Mapping[str, Scores]) -> str:
    """The main scores of each method, pooled over the leads, for the terminal."""
    return str(tabulate.headline(_results(scores)))


def write_report(
    folder: str | Path,
    *,
    title: str,
    facts: Mapping[str, str],
    scores: Mapping[str, Scores],
    figures: Mapping[str, Figure] | None = None,
    tables: Mapping[str, Sequence[Mapping[str, Any]]] | None = None,
    units: str = "mm h-1",
    step: float | None = None,
) -> Path:
    """Writes scores.json and report.html into `folder`, and returns the report's path.

    Args:
        facts: what a reader needs to judge the scores: the protocol, the data, the weights.
        scores: by method, the model first.
        figures: further figures by caption, such as `figures.panels`.
        tables: further tables by caption, each a list of rows with the headings as keys.
        units: of the thresholds.
        step: seconds between leads; without it the curves count steps.
    """
    results = _results(scores)
    about = {"title": title, "facts": facts, "units": units, "step": step}
    record = {**about, "scores": results, "tables": tables or {}}
    with replacing(Path(folder, "scores.json")) as partial:
        partial.write_text(json.dumps(_strict(record), indent=1, allow_nan=False), "utf-8")

    first = next(iter(results.values()))
    charts = {}
    summaries = {"pooled": "Pooled over leads" if first["leads"] > 1 else "Pooled over cases"}
    if first["leads"] > 1:
        charts["Skill by lead time"] = curves.by_lead(results, units, step)
        summaries["mean_of_leads"] = "Scored per lead, then averaged"
    if any(result["members"] > 1 for result in results.values()):
        charts["Calibration of the ensemble"] = curves.calibration(results, units, step)
    if "spectrum" in first["pooled"]:
        charts["Radial spectra"] = curves.spectra(results)
    source = resources.files(__package__).joinpath("report.html").read_text("utf-8")
    page = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined).render(
        title=title,
        facts=facts,
        first=first,
        units=unit_label(units),
        headline=tabulate.headline(results),
        figures=[
            (caption, base64.b64encode(png(figure)).decode())
            for caption, figure in [*(figures or {}).items(), *charts.items()]
        ],
        tables=[tabulate.from_records(*table) for table in (tables or {}).items()],
        summaries=[
            (
                tabulate.every_score(results, summary, caption),
                tabulate.by_threshold(results, summary, unit_label(units)),
            )
            for summary, caption in summaries.items()
        ],
    )
    path = Path(folder, "report.html")
    with replacing(path) as partial:
        partial.write_text(page, "utf-8", errors="replace")
    return path


def _results(scores: Mapping[str, Scores]) -> dict[str, dict[str, Any]]:
    if len({method.thresholds for method in scores.values()}) != 1:
        raise InputError("A report needs one or more methods, all scored at the same thresholds.")
    return {name: method.result() for name, method in scores.items()}


def _strict(value: Any) -> Any:
    """Plain JSON values, with null for NaN, which JSON lacks."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int) else str(value)
