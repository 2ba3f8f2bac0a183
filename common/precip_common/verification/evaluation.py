"""The one scoring loop, and the parts of a report that a system may replace."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
from matplotlib.figure import Figure

from precip_common.datasets.cases import Case, DataSource
from precip_common.datasets.inputs import Inputs
from precip_common.errors import InputError
from precip_common.fields import Field, Forecast, to_field
from precip_common.predictor import Predictor
from precip_common.settings import require_count
from precip_common.verification import baselines, figures
from precip_common.verification.report import score_table, write_report
from precip_common.verification.scores import Scores

P = TypeVar("P", bound=Predictor[Any])
Forecasts = dict[str, np.ndarray]  # north-up (member, time, y, x) by method, the model first


@dataclass
class Results:
    """The scores of some methods on the same cases, and what a report shows beside them."""

    scores: dict[str, Scores]
    wettest: Case
    shown: dict[str, np.ndarray]  # each method's first member in that case
    step: float | None  # seconds, if all cases have the same
    facts: dict[str, str] = field(default_factory=dict)
    figures: dict[str, Figure] = field(default_factory=dict)
    tables: dict[str, list[dict[str, Any]]] = field(default_factory=dict)


def score_cases(
    cases: Iterable[Case], forecasts: Callable[[Case], Forecasts], new_scores: Callable[[], Scores]
) -> Results:
    """Scores every method on every case that has an observed pixel, all on the same pixels."""
    scores: dict[str, Scores] = defaultdict(new_scores)
    most, time_steps = -np.inf, set()
    for case in cases:
        if np.isnan(case.truth).all():
            continue
        time_steps.add(case.given.step)
        methods = forecasts(case)
        for name, members in methods.items():
            scores[name].add(members, case.truth, case.grid.spacing)
        if (rain := np.nansum(case.truth)) > most:
            most, wettest, shown = rain, case, {n: m[0].copy() for n, m in methods.items()}
    if not scores:
        raise InputError("Nothing can be scored: no case has an observed pixel.")
    return Results(dict(scores), wettest, shown, time_steps.pop() if len(time_steps) == 1 else None)


class Report(Generic[P]):
    """How a model is tested. As it stands, it scores a forecast beside persistence."""

    title = "Forecast"

    def __init__(self, model: P, **options: Any) -> None:
        """`options` are those of the model's `forecast` that the user gave."""
        self.model, self.options, self.data = model, options, model.weights.card.trained_on
        self.history, self.steps = model.settings.history, model.settings.leads
        if self.steps:
            require_count("steps", options.setdefault("steps", self.steps))
            self.steps = options["steps"]

    def start(self, inputs: Inputs) -> Case:
        """What `--mode=predict` starts from, with any frames that were observed after it."""
        past, future = inputs.split(self.steps)
        given = self.model.read(past)
        later = to_field(future, quantity=inputs.quantity) if future.size else given.part(slice(0))
        return Case.after(given, later)

    def windows(self, source: DataSource) -> Iterator[Field]:
        """The windows that `settings.evaluation` chooses. Their forecasts do not overlap."""
        frames, choice = self.history + self.steps, self.model.settings.evaluation
        if isinstance(source, Inputs):
            return source.cases(frames, choice, self.steps)
        return source.cases(frames, choice)

    def cases(self, source: DataSource) -> Iterator[Case]:
        """Each window, as what is given and what follows."""
        for window in self.windows(source):
            past, future = slice(self.history), slice(self.history, None)
            yield Case.after(window.part(past), window.part(future))

    def baselines(self, case: Case) -> Forecasts:
        """The quick forecasts that need no model."""
        return {"persistence": baselines.persistence(case.given.column, len(case.truth))}

    def forecasts(self, case: Case) -> Forecasts:
        """Those of the model, its variants and its peers."""
        return {"model": self.model.forecast(case.given, **self.options).stacked()}

    def new_scores(self) -> Scores:
        """The scores of one method, still empty."""
        return Scores(self.data.thresholds)

    def describe(self, results: Results, source: DataSource) -> None:
        """Adds facts, figures and tables."""
        case, leads = results.wettest, figures.panel_leads(len(results.wettest.truth))
        rows = {"observed": case.truth} | results.shown
        rows = {name: row[leads] for name, row in rows.items() if name != "persistence"}
        titles = figures.lead_titles(case.times[leads], case.given.times[-1])
        caption = "The wettest case; an ensemble shows its first member"
        results.figures[caption] = figures.panels(rows, titles, self.data.units)
        results.facts["Protocol"] = (
            f"{self.history} frames in and {self.steps} out; an event is a value at or above the "
            "threshold; unobserved pixels are left out"
        )

    def pictures(self, forecast: Forecast) -> dict[str, Figure]:
        """Further pictures for `--mode=predict`, by the ending of their file's name."""
        return {}

    def write(self, source: DataSource, folder: Path) -> str:
        """Scores `source`, writes the report into `folder`, and returns its summary."""
        weights, settings, checked = self.model.weights, self.model.settings, set()

        def forecasts(case: Case) -> Forecasts:
            if (scales := (case.given.grid.spacing, case.given.step)) not in checked:
                checked.add(scales)  # so that it warns once
                self.model.check_range(case.given)
            return self.forecasts(case) | self.baselines(case)

        results = score_cases(self.cases(source), forecasts, self.new_scores)
        self.describe(results, source)
        origin, real = source.origin(settings.evaluation), len(self.data.data["train"])
        model = {
            "Weights": f"{weights.source} ({weights.identity['model_checksum']})",
            "Trained on": "synthetic storms" if self.data.synthetic else f"{real} file(s) of radar",
        }
        path = write_report(
            folder,
            title=f"{self.title}: {settings.name}",
            facts={"Test data": origin} | results.facts | model,
            scores=results.scores,
            figures=results.figures,
            tables=results.tables,
            units=self.data.units,
            step=results.step if self.steps else None,
        )
        return f"Scores on {origin}\n{score_table(results.scores)}\nWrote {path}"
