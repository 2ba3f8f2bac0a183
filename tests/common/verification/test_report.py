import html
import json
import re

import numpy as np
import pytest

from precip_common.verification import Scores, figures, report

HOSTILE = r"<script>alert(1)</script> $\oops^$ " + '"'


@pytest.fixture(scope="module")
def scores(showers):
    observed, other = showers((2, 2, 24, 28))
    methods = {HOSTILE: np.array([observed * 0.9, observed * 1.2]), "persistence": other[None]}
    scores = {name: Scores([1, 1000], data_range=30, spectra=True) for name in methods}
    for name, forecast in methods.items():
        scores[name].add(forecast, observed)
    return scores


@pytest.fixture(scope="module")
def folder(scores, tmp_path_factory):
    return report.write_report(
        tmp_path_factory.mktemp("report"),
        title=HOSTILE,
        facts={HOSTILE: HOSTILE},
        scores=scores,
        figures={HOSTILE: figures.panels({HOSTILE: np.ones((1, 4, 4))}, [HOSTILE])},
        tables={"Calls": [{"calls": np.int64(4), "error": np.float32("nan"), HOSTILE: HOSTILE}]},
        step=300,
    ).parent


def test_the_page_is_self_contained_and_text_stays_text(folder):
    page = (folder / "report.html").read_text("utf-8")
    assert "<script" not in page
    assert html.unescape(re.search("<h1>(.*)</h1>", page)[1]) == HOSTILE
    assert re.findall(r'(?:src|href)="(.{15})', page) == ["data:image/png;"] * 4
    assert sorted(file.name for file in folder.iterdir()) == ["report.html", "scores.json"]


def test_the_better_method_is_marked(folder, scores):
    page = (folder / "report.html").read_text("utf-8")
    model, persistence = (f"{s.result()['pooled']['mae']:.4f}" for s in scores.values())
    assert f'best">{model}<' in page
    assert f'best">{persistence[:4]}' not in page


def test_the_json_is_strict_and_holds_every_score(folder, scores):
    record = json.loads((folder / "scores.json").read_text("utf-8"), parse_constant=pytest.fail)
    csi = scores["persistence"].result()["pooled"]["csi"][0]
    assert record["scores"]["persistence"]["pooled"]["csi"] == [csi, None]
    assert record["tables"]["Calls"] == [{"calls": 4, "error": None, HOSTILE: HOSTILE}]


def test_the_terminal_table(scores):
    heading, model, _ = report.score_table(scores).splitlines()
    assert heading.split()[:2] == ["CSI", "CRPS"]
    assert model.removeprefix(HOSTILE).split()[4] == "1.050"


@pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")
def test_a_dry_day_has_a_report(tmp_path):
    scores = Scores([1], spectra=True)
    scores.add(np.zeros((2, 2, 8, 8)), np.zeros((2, 8, 8)))
    page = report.write_report(tmp_path, title="Dry", facts={}, scores={"model": scores})
    assert '<td class="number">-</td>' in page.read_text("utf-8")


def test_a_threshold_that_was_never_observed_is_in_no_mean():
    scores = Scores([1, 10])
    scores.add(np.array([[[[2, 20]]]]), np.array([[[2, 2]]]))
    assert scores.result()["pooled"]["csi"] == [1, 0]
    assert report.score_table({"model": scores}).splitlines()[1].split()[1] == "1.000"
