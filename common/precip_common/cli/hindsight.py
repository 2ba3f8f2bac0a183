"""Earlier forecasts against the frames that came after them, beside persistence."""

import collections
from dataclasses import dataclass

import numpy as np

from precip_common.cli.publishing import thinning
from precip_common.fields import Field
from precip_common.fields.times import SLACK, seconds
from precip_common.fields.units import WET
from precip_common.products.summary import Summary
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

    def expect(self, summary: Summary) -> None:
        """Keeps a forecast, in place of any from the same start."""
        forecast, start = summary.forecast, summary.forecast.reference_time
        part, key = thinning(forecast.grid.shape, _PIXELS), forecast.grid.key
        latest = forecast.given.column[-1][part].copy()
        self._waiting = [w for w in self._waiting if w.start < start < w.time and w.grid == key]
        for lead in sorted({0, *panel_leads(len(forecast.times)).tolist()}):
            methods = summary.best(lead)[part].copy(), latest
            self._waiting.append(_Waiting(key, start, forecast.times[lead], methods))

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
