"""`--mode=evaluate`: a report on `--input`, else on the test split, else on the sample."""

from pathlib import Path
from typing import Any

from precip_common.cli.arguments import Request
from precip_common.cli.loading import load_model, open_inputs
from precip_common.datasets.cases import DataSource
from precip_common.predictor import Predictor


def evaluate(request: Request) -> None:
    """Reports into `--output`, else into the run's folder, else into `report`."""
    folder = request.output or (request.workdir if request.workdir.is_dir() else Path("report"))
    write_evaluation(request, load_model(request), folder)


def write_evaluation(request: Request, model: Predictor[Any], folder: Path) -> None:
    """Scores `model`, and prints the main figures."""
    report = request.system.report()(model, **request.options)
    source: DataSource
    if request.input or not model.settings.data.named:
        source = open_inputs(request, model)
    else:
        source = request.system.source(model.settings, report.history + report.steps)
    print(report.write(source, folder))
