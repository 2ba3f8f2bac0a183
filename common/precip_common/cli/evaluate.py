"""`--mode=evaluate`: a report on `--input`, else on the test split, else on the sample."""

import logging
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from precip_common.cli.arguments import Request
from precip_common.cli.loading import load_model, named_weights, open_inputs, report_folder
from precip_common.datasets.cases import DataSource
from precip_common.errors import InputError
from precip_common.predictor import Predictor
from precip_common.weights import Weights, local_path


def evaluate(request: Request) -> None:
    """Reports into the folder that `--output` names, or else `loading.report_folder`."""
    folder = local_path(report_folder(request))
    model, (name, *names) = load_model(request), request.workdirs or [request.workdir]
    if not names:
        return write_evaluation(request, model, folder)
    if len({path.resolve() for path in request.workdirs}) <= len(names):
        raise InputError("--workdir names one run twice. Name each once.")
    others = {str(path): named_weights(request, path) for path in names}
    for other in others.values():
        _check_comparable(model.weights, other)
    write_evaluation(request, model, folder, others, str(name))


def write_evaluation(
    request: Request,
    model: Predictor[Any],
    folder: Path,
    others: Mapping[str, Weights[Any]] | None = None,
    name: str | None = None,
) -> None:
    """Scores `model`, and `others` on the same cases, and prints the main figures."""
    system = request.system
    report = system.report()(model, **request.options)
    choice = {f"evaluation.{key}": x for key, x in asdict(model.settings.evaluation).items()}
    reports = {
        key: system.report()(system.predictor()(weights.with_settings(choice)), **report.options)
        for key, weights in (others or {}).items()
    }
    source: DataSource
    if request.input or not model.settings.data.named:
        source = open_inputs(request, model)
    else:
        history = max(each.history for each in (report, *reports.values()))
        source = system.source(model.settings, history + report.steps)
    print(report.write(source, folder, reports, name))


def _check_comparable(first: Weights[Any], other: Weights[Any]) -> None:
    ours, theirs = first.card.trained_on, other.card.trained_on
    if ours.units != theirs.units:
        raise InputError(
            f"{first.source} forecasts {ours.units} and {other.source} {theirs.units}, so they "
            "have no cases in common. Evaluate each alone."
        )
    tested, seen = ours.file_names.get("test", ()), theirs.file_names.get("train", ())
    if ours.file_names != theirs.file_names and (shared := sorted({*tested} & {*seen})):
        logging.getLogger(__name__).warning(
            "%s trained on %d of the test files of %s, such as %s. Its scores there will flatter.",
            *(other.source, len(shared), first.source, shared[0]),
        )
