"""Earlier forecasts against the frames that came after them, beside persistence."""

import collections
from dataclasses import dataclass

import numpy as np

from precip_common.cli.publishing import Sample, thinning
from precip_common.fields import Field, Forecast
from precip_common.fields.times import SLACK, seconds
from precip_common.fields.units import WET
from precip_common.verification import Scores
from precip_common.verification.figures import panel_leads

REMEMBERED = 72  # forecasts for each lead: six hours of 5-minute cycles
_PIXELS = 2**16  # of a map that are scored, so that waiting forecasts take little memory


@dataclass(frozen=True)
class _Waiting:
    grid: str
    start: np.datetime64
    time: np.datetime64
    methods: tuple[np.ndarray, np.ndarray]  # the best estimate and persistence


class Hindsight:
    """Scores the first lead and four more, as their frames arrive."""

    def __init__(self) -> None:
        self._waiting = list[_Waiting]()
        self._scored: dict[float, collections.deque[list[Scores]]] = {}

    @staticmethod
    def sample(forecast: Forecast) -> Sample:
        """What `expect` needs of a forecast."""
        leads = sorted({0, *panel_leads(len(forecast.times)).tolist()})
        return Sample(leads, thinning(forecast.grid.shape, _PIXELS), with_members=False)

    def expect(self, forecast: Forecast, sample: Sample) -> None:
        """Keeps a forecast, in place of any from the same start."""
        start, key, best = forecast.reference_time, forecast.grid.key, sample.best
        latest = forecast.given.column[-1][sample.part].copy()
        self._waiting = [w for w in self._waiting if w.start < start < w.time and w.grid == key]
        for lead, values in () if best is None else zip(sample.leads, best, strict=True):
            self._waiting.append(_Waiting(key, start, forecast.times[lead], (values, latest)))

    def observe(self, field: Field) -> None:
        """Scores whatever was waiting for these frames."""
        frames, part = field.column, thinning(field.grid.shape, _PIXELS)
        for waiting in [w for w in self._waiting if w.grid == field.grid.key]:
            for index in np.flatnonzero(np.abs(field.times - waiting.time) <= SLACK):
                truth = np.where(np.isnan(waiting.methods[1]), np.nan, frames[index][part])
                self._waiting = [other for other in self._waiting if other is not waiting]
                if np.isnan(truth).all():
                    continue
                pair = [Scores((WET,)) for _ in waiting.methods]
                for scores, values in zip(pair, waiting.methods, strict=True):
                    scores.add(values[None, None], truth[None])
                minutes = float(seconds(waiting.time - waiting.start)) / 60
                self._scored.setdefault(minutes, collections.deque(maxlen=REMEMBERED)).append(pair)

    def table(self) -> list[dict[str, str]]:
        """A row for each lead, pooled over the remembered forecasts."""
        rows = []
        for minutes, pairs in sorted(self._scored.items()):
            totals = [Scores((WET,)), Scores((WET,))]
            for pair in pairs:
                for total, scores in zip(totals, pair, strict=True):
                    total.merge(scores)
            row = {"Lead": f"+{minutes:g} min", "Cases": str(len(pairs))}
            for score in ("csi", "mae"):
                values = [np.ravel(total.result()["pooled"][score])[0] for total in totals]
                texts = ["\N{EN DASH}" if np.isnan(x) else f"{x:.2f}" for x in values]
                row[f"{score.upper()}, forecast / persistence"] = " / ".join(texts)
            rows.append(row)
        return rows
