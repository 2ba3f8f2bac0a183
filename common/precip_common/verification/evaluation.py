"""The one scoring loop, and the parts of a report that a system may replace."""

import itertools
import logging
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from precip_common.datasets.cases import Case, DataSource
from precip_common.datasets.inputs import Inputs
from precip_common.errors import InputError
from precip_common.fields import Field, Forecast, to_field
from precip_common.fields.forecast import BEST
from precip_common.fields.units import RATE
from precip_common.predictor import Predictor
from precip_common.settings import require_count
from precip_common.verification import baselines, differences, figures, tables
from precip_common.verification.frame import Sums
from precip_common.verification.report import score_table, write_report
from precip_common.verification.scores import Scores

# By method, the model first: a `Prediction`, or only its members.
Forecasts = dict[str, Any]
log = logging.getLogger(__name__)


class Prediction(NamedTuple):
    """What one method says of one case, north-up."""

    members: np.ndarray  # (member, time, y, x)
    best: np.ndarray | None = None  # (time, y, x): its own best estimate, whose events are scored
    independent: bool = False  # our own ensembles are not: their noise is paired or stratified

    @classmethod
    def of(cls, given: Prediction | Forecast | np.ndarray) -> Prediction:
        """From a model's forecast, whose members it draws, or from members alone."""
        if isinstance(given, Forecast):
            members, best = given.stacked(), given.maps.get(BEST)
            return cls(members, best and np.asarray(best.values))
        return given if isinstance(given, Prediction) else cls(given)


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
    printed: list[str] = field(default_factory=list)  # the tables that the terminal shows too
    by_case: dict[str, list[Sums]] = field(default_factory=dict)  # each case's own sums

    def panels(self, units: str = RATE, without: str = "") -> dict[str, Figure]:
        """Some leads of the wettest case by each method, under their caption."""
        case, leads = self.wettest, figures.panel_leads(len(self.wettest.truth))
        rows = {"observed": case.truth} | self.shown
        rows = {name: row[leads] for name, row in rows.items() if name != without}
        titles = figures.lead_titles(case.times[leads], case.given.times[-1])
        caption = "The wettest case; an ensemble shows its first member"
        return {caption: figures.panels(rows, titles, units)}


def score_cases(
    cases: Iterable[Case], forecasts: Callable[[Case], Forecasts], new_scores: Callable[[], Scores]
) -> Results:
    """Scores every method on every case that has an observed pixel, all on the same pixels."""
    return _score(((case, forecasts(case)) for case in filter(_observed, cases)), new_scores)


def copies(cases: Iterable[Case], count: int) -> list[Iterator[Case]]:
    """`itertools.tee`, but that holds on to 57 items at a time, and a case may take 400 MB."""
    source, queues = iter(cases), [deque[Case]() for _ in range(count)]

    def copy(own: deque[Case]) -> Iterator[Case]:
        while True:
            if not own:
                if (case := next(source, None)) is None:
                    return
                for queue in queues:
                    queue.append(case)
            yield own.popleft()

    return [copy(queue) for queue in queues]


def _observed(case: Case) -> bool:
    return not np.isnan(case.truth).all()


def _score(pairs: Iterable[tuple[Case, Forecasts]], new_scores: Callable[[], Scores]) -> Results:
    scores: dict[str, Scores] = defaultdict(new_scores)
    by_case: dict[str, list[Sums]] = defaultdict(list)
    most, time_steps = -np.inf, set()
    for case, forecasts in pairs:
        time_steps.add(case.given.step)
        methods = {name: Prediction.of(forecast) for name, forecast in forecasts.items()}
        for name, (members, best, independent) in methods.items():
            own = new_scores()
            own.add(members, case.truth, case.grid.spacing, best=best, independent=independent)
            scores[name].merge(own)
            by_case[name].append(own.total)
        if (rain := np.nansum(case.truth)) > most:
            most, wettest = rain, case
            shown = {name: method.members[0].copy() for name, method in methods.items()}
    if not scores:
        raise InputError("Nothing can be scored: no case has an observed pixel.")
    step = time_steps.pop() if len(time_steps) == 1 else None
    return Results(dict(scores), wettest, shown, step, by_case=dict(by_case))


class Report[P: Predictor[Any]]:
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
        return {"model": Prediction.of(self.model.forecast(case.given, **self.options))}

    def stream(self, cases: Iterable[Case], alone: bool = False) -> Iterator[Forecasts]:
        """`forecasts` of each case, which a subclass may batch. With `alone`, the first will do."""
        return map(self.forecasts, cases)

    def observe(self, case: Case, forecasts: Forecasts) -> None:
        """Sees every method's forecast of each case, for tables of the subclass's own."""

    def new_scores(self) -> Scores:
        """The scores of one method, still empty."""
        return Scores(self.data.thresholds)

    def describe(self, results: Results, source: DataSource) -> None:
        """Adds facts, figures and tables."""
        results.figures |= results.panels(self.data.units, without="persistence")
        results.facts["Protocol"] = (
            f"{self.history} frames in and {self.steps} out; an event is a value at or above the "
            "threshold; unobserved pixels are left out"
        )

    def pictures(self, forecast: Forecast) -> dict[str, Figure]:
        """Further pictures for `--mode=predict`, by the ending of their file's name."""
        return {}

    def write(
        self,
        source: DataSource,
        folder: Path,
        others: Mapping[str, Report[Any]] | None = None,
        name: str | None = None,
    ) -> str:
        """Scores `source`, writes the report into `folder`, and returns its summary.

        The models of `others` forecast the same cases, under their keys. `name` is then this one's.
        """
        others, settings = others or {}, self.model.settings
        results = _score(self._forecast_all(source, others, name), self.new_scores)
        self.describe(results, source)
        first, *rest = results.scores
        pairs = [*itertools.combinations([first, *others], 2)]
        pairs += [(first, method) for method in rest if method not in others]
        if rows := differences.differences(results.scores, results.by_case, pairs):
            results.tables = {differences.CAPTION: rows} | results.tables
            results.printed += [differences.CAPTION] * bool(others)
        elif others:
            log.warning("Differences get intervals from %d cases on.", differences.FEWEST_CASES)
        origin = source.origin(settings.evaluation)
        facts = {"Test data": origin} | results.facts | _about(self.model)
        for key, other in others.items():
            facts |= {f"{key}: {fact.lower()}": text for fact, text in _about(other.model).items()}
        path = write_report(
            folder,
            title=f"{self.title}: {', '.join([name, *others]) if name else settings.name}",
            facts=facts,
            scores=results.scores,
            figures=results.figures,
            tables=results.tables,
            units=self.data.units,
            step=results.step if self.steps else None,
        )
        printed = (f"{c}\n{tables.from_records(c, results.tables[c])}" for c in results.printed)
        summary = f"Scores on {origin}\n{score_table(results.scores)}"
        return "\n\n".join([summary, *printed]) + f"\nWrote {path}"

    def _forecast_all(
        self, source: DataSource, others: Mapping[str, Report[Any]], name: str | None
    ) -> Iterator[tuple[Case, Forecasts]]:
        """Each case with all methods' forecasts. Cases suit the model with the longest history."""
        reports = [self, *others.values()]
        self.history = max(report.history for report in reports)
        feeds = copies(filter(_observed, self.cases(source)), len(reports))
        ours, cases = copies(self._fitted(feeds[0], refuse=True), 2)
        theirs = [
            other.stream(other._fitted(feed, refuse=False), alone=True)
            for other, feed in zip(others.values(), feeds[1:], strict=True)
        ]
        for case, methods, *more in zip(cases, self.stream(ours), *theirs, strict=True):
            (own, forecast), *peers = methods.items()
            runs = {key: next(iter(m.values())) for key, m in zip(others, more, strict=True)}
            forecasts = {name or own: forecast} | runs | dict(peers) | self.baselines(case)
            self.observe(case, forecasts)
            yield case, forecasts

    def _fitted(self, cases: Iterable[Case], refuse: bool) -> Iterator[Case]:
        """The cases with this model's history, and one warning for each scale outside training."""
        checked = set()
        for case in cases:
            if (scales := (case.given.grid.spacing, case.given.step)) not in checked:
                checked.add(scales)
                try:
                    self.model.check_range(case.given)
                except InputError as error:
                    if refuse:
                        raise
                    log.warning("%s: %s", self.model.weights.source, error)
            if self.steps:  # the cases may be another report's
                self.steps = self.options["steps"] = len(case.truth)
                case = replace(
                    case, given=case.given.part(slice(-self.model.settings.history, None))
                )
            yield case


def _about(model: Predictor[Any]) -> dict[str, str]:
    weights, card, data = model.weights, model.weights.card, model.weights.card.trained_on
    files = f"{len(data.data['train'])} file(s) of radar"
    notes = {"Fine-tuning": " ".join(card.fine_tuning.values()), "Unfinished": card.unfinished}
    return {
        "Weights": f"{weights.source} ({weights.identity['model_checksum']})",
        "Trained on": "synthetic storms" if data.synthetic else files,
    } | {fact: text for fact, text in notes.items() if text}
