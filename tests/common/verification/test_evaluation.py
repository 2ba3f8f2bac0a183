"""Several models on the same cases, and the tables that follow from each case's own scores."""

import json
import types
import weakref

import numpy as np
import pytest
from scipy import stats

from precip_common.datasets.cases import Case
from precip_common.datasets.inputs import Inputs
from precip_common.datasets.synthetic import storm
from precip_common.fields import Forecast, Map, to_field
from precip_common.fields.description import Description
from precip_common.predictor import Predictor
from precip_common.settings import SystemSettings
from precip_common.verification import Scores
from precip_common.verification.differences import CAPTION, differences
from precip_common.verification.evaluation import Report, copies, score_cases
from precip_common.verification.hours import Hours
from precip_common.weights import ModelCard, Weights


def case_of(truth, minutes=5):
    field = to_field(storm(0, 1 + len(truth), (8, 8)))
    times = field.times[0] + np.timedelta64(minutes, "m") * np.arange(1, 1 + len(truth))
    return Case(field.part(slice(1)), truth, times, field.grid)


def test_the_interval_is_that_of_a_paired_bootstrap():
    rng, case = np.random.default_rng(0), case_of(np.zeros((1, 8, 8)))
    errors = {"a": rng.uniform(1, 9, 60)}
    errors |= {"b": errors["a"] + rng.normal(0.2, 0.3, 60), "c": errors["a"][::-1]}
    each = iter(range(60))

    def forecasts(_):
        index = next(each)
        return {name: np.full((1, 1, 8, 8), error[index]) for name, error in errors.items()}

    results = score_cases([case] * 60, forecasts, lambda: Scores([1]))
    rows = differences(results.scores, results.by_case, [("a", "b"), ("a", "c")])
    close, equal = (row for row in rows if row["score"] == "CRPS")
    gaps = errors["a"] - errors["b"]
    expected = stats.bootstrap([gaps], np.mean, method="percentile", rng=rng).confidence_interval
    assert close["difference"] == pytest.approx(gaps.mean(), rel=1e-4)
    assert (close["from"], close["to"]) == pytest.approx(expected, abs=0.015)
    assert (close["better"], equal["better"]) == ("a", "unclear")


class Scaled(Predictor):
    """The latest frame times a gain, as two members, with that frame as its best estimate."""

    def __init__(self, history, gain):
        settings = SystemSettings(model=types.SimpleNamespace(history=history, leads=2))
        data = Description({"train": []}, (1000, 1000), (300, 300))
        super().__init__(Weights({}, ModelCard(settings, data), f"gain {gain}"))
        self.gain, self.starts = gain, []

    def forecast(self, field, steps):
        assert len(field.times) == self.settings.history
        self.starts.append(field.times[-1])
        latest, times = field.column[[-1] * steps], field.lead_times(steps)
        maps = {"best_estimate": Map(latest, {"time": times})}
        return Forecast(field, field.grid, times, [self.gain * latest] * 2, np.arange(2), maps)


def test_models_of_any_history_share_their_cases_and_one_report(tmp_path):
    near, far = Scaled(2, 1.0), Scaled(4, 9.0)
    source = Inputs(storm(0, 16, (24, 24), cover=0.6), ["storm.nc"])
    printed = Report(near).write(source, tmp_path, {"far": Report(far)}, "near")
    assert len(near.starts) == 6 and near.starts == far.starts
    record = json.loads((tmp_path / "scores.json").read_text())
    assert list(record["scores"]) == ["near", "far", "persistence"]
    ours, theirs, persistence = (scores["pooled"] for scores in record["scores"].values())
    assert ours["csi"] == theirs["csi"] == persistence["csi"]  # of the best estimate
    assert "fair_crps" not in ours and "Fair CRPS</" not in (tmp_path / "report.html").read_text()
    better = {(r["minus"], r["score"]): r["better"] for r in record["tables"][CAPTION]}
    assert (better["far", "CRPS"], better["persistence", "CRPS"]) == ("near", "unclear")
    assert CAPTION in printed


def test_copies_keep_no_case_that_all_have_passed():
    first, second = copies((case_of(np.zeros((1, 8, 8))) for _ in range(3)), 2)
    seen = [weakref.ref(case) for case, _ in zip(first, second, strict=True)]
    assert [case() for case in seen] == [None] * 3


def test_hours_and_their_totals_follow_each_cases_time_step():
    hours = Hours([10])
    for minutes, rates in ((20, [3, 6, 27, 4, 4, 4, 9]), (30, [12, 12, 4, 4])):
        truth = np.ones((8, 8)) * np.array(rates, float)[:, None, None]
        hours.add(case_of(truth, minutes), {"steady": np.full((1, *truth.shape), 12.0)})
    rates, totals = hours.tables().values()
    assert [(row["hour"], row["cases"]) for row in rates] == [(1, 2), (2, 2), (3, 1)]
    assert [row["CRPS (mm/h)"] for row in rates] == pytest.approx([(9 + 6 + 15) / 5, 8, 3])
    assert [(row["CRPS (mm)"], row["CSI at 10 mm"]) for row in totals] == [(0, 1), (8, 0)]
