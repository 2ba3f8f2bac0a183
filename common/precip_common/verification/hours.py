"""Scores of each hour of a forecast apart, and of the rain that falls in it."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from precip_common.datasets.cases import Case
from precip_common.fields.times import HOUR, seconds
from precip_common.verification.evaluation import Forecasts, Prediction
from precip_common.verification.scores import Scores

TOTALS = (1.0, 5.0, 10.0, 20.0)  # mm in an hour; the upper two are usual levels of warning
Tally = dict[tuple[int, str], Scores]  # by hour and method


class Hours:
    """Hour n holds the leads after n - 1 hours, up to n hours, whatever a case's time step."""

    def __init__(self, thresholds: Sequence[float]) -> None:
        self.rates: Tally = defaultdict(lambda: Scores(thresholds))
        self.totals: Tally = defaultdict(lambda: Scores(TOTALS))

    def add(self, case: Case, forecasts: Forecasts) -> None:
        """Scores rain in mm/h. A total needs a whole hour of leads, observed throughout."""
        leads = seconds(case.times - case.given.times[-1])
        hours = np.ceil(leads / HOUR).astype(int)
        for hour in np.unique(hours).tolist():
            within = slice(*np.searchsorted(hours, [hour, hour + 1]))
            truth, whole = case.truth[within], leads[-1] + leads[0] > hour * HOUR
            for name, forecast in forecasts.items():
                members, best, _ = Prediction.of(forecast)
                members, best = members[:, within], None if best is None else best[within]
                self.rates[hour, name].add(members, truth, best=best)
                if whole:  # the mean rate, for one hour; a missing forecast is dry
                    total = np.nansum(members, 1, keepdims=True) / len(truth)
                    self.totals[hour, name].add(total, truth.mean(0, keepdims=True))

    def tables(self) -> dict[str, list[dict[str, Any]]]:
        """Rows by caption. A forecast of one hour has no table of rates: the summary is that."""
        tables = {}
        if len({hour for hour, _ in self.rates}) > 1:
            tables["Rain rates in each hour"] = _rows(self.rates, "mm/h")
        if self.totals:
            tables["The total of each whole hour"] = _rows(self.totals, "mm")
        return tables


def _rows(tally: Tally, units: str) -> list[dict[str, Any]]:
    rows = []
    for (hour, method), scores in sorted(tally.items(), key=lambda item: item[0][0]):
        pooled = scores.result()["pooled"]
        row = {"hour": hour, "method": method, "cases": scores.cases}
        row |= {f"CRPS ({units})": pooled["crps"], "Volume bias": pooled["volume_bias"]}
        events = zip(scores.thresholds, pooled["csi"], strict=True)
        rows.append(row | {f"CSI at {threshold:g} {units}": csi for threshold, csi in events})
    return rows
