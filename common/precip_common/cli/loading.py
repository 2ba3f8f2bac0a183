"""The weights and the frames that a command names, and `--mode=export`."""

import logging
from pathlib import Path
from typing import Any

from precip_common.cli import outputs
from precip_common.cli.arguments import Request
from precip_common.cli.recipe import flat
from precip_common.datasets.inputs import Inputs
from precip_common.datasets.sample import open_sample
from precip_common.errors import InputError
from precip_common.predictor import Predictor
from precip_common.settings import READING, RECORD, SystemSettings, flattened
from precip_common.training.devices import use_compilation_cache
from precip_common.weights import SHIPPED, ModelCard, Weights, load_weights


def named_weights(request: Request, source: str | Path | None) -> Weights[Any]:
    """Weights with their own settings, but for flags and for edits to the config file."""
    weights = load_weights(request.system.settings, source)
    print(f"Weights: {weights.source} ({weights.identity['model']})")
    return weights.with_settings(_changes(request, source, weights.card.settings))


def _changes(request: Request, source: str | Path | None, stored: SystemSettings) -> dict[str, Any]:
    path = None if source is None or str(source) == SHIPPED else Path(source)
    borrowed = request.mode == "train" and request.config.get("init_stages")
    changes = {} if borrowed else request.recipe.edits(path, stored)
    changes |= {name: request.config[name] for name in request.overrides}
    if "data.path" in changes:  # other data is not split as the training data was
        changes |= flat({"data": request.config.data.to_dict()})
    return changes


def _card(request: Request) -> ModelCard[Any] | None:
    """That of the run whose weights are used, if they are a run's."""
    if not request.weights or not (record := request.weights / RECORD).is_file():
        return None
    return ModelCard.parse(request.system.settings, record.read_bytes(), request.weights)


def _source(request: Request) -> Path | None:
    """A run that nobody named takes the shipped weights' place only if it is real and finished."""
    if request.workdirs or not request.weights or request.recipe.name != request.system.configs[0]:
        return request.weights
    if not (card := _card(request)):
        fault = "holds no trained run"
    elif card.trained_on.synthetic:
        fault = "was trained on synthetic storms"
    elif _unfinished(card):
        fault = "is unfinished"
    else:
        return request.weights
    cure = f"--workdir={request.weights} uses it all the same"
    if request.mode != "predict":
        raise InputError(f"{request.weights} {fault}. {cure}, and --workdir={SHIPPED} ours.")
    logging.getLogger(__name__).warning(
        "%s %s, so the shipped weights are used; %s.", request.weights, fault, cure
    )
    return None


def _unfinished(card: ModelCard[Any]) -> bool:
    """Also if it was stopped between two stages."""
    planned = {name for name, s in vars(card.settings.train).items() if getattr(s, "steps", 0)}
    return bool(card.unfinished or planned - card.stages.keys())


def load_model(request: Request) -> Predictor[Any]:
    """The model that a command forecasts with."""
    use_compilation_cache()
    return request.system.predictor()(named_weights(request, _source(request)))


def reading(request: Request, model: Predictor[Any]) -> dict[str, Any]:
    """The options for `open_rain`."""
    native = model.weights.card.trained_on.scale == "native"
    return {name: request.config.data[name] or None for name in READING} | {"native": native}


def open_inputs(request: Request, model: Predictor[Any]) -> Inputs:
    """`--input`, or else the sample."""
    quantity = model.weights.card.trained_on.scale
    if not request.input:
        return Inputs(open_sample(), [], quantity, request.at)
    rain = request.system.opener()(request.input, **reading(request, model))
    return Inputs(rain, request.input, quantity, request.at)


def report_folder(request: Request) -> Path:
    """`--output`; else a run's folder for the test on its own data, and `report` for any other."""
    own = None
    if len(request.workdirs) < 2 and not request.input and (card := _card(request)):
        stored = flattened(card.settings)
        changes = _changes(request, request.weights, card.settings)
        if changes.get("data.path"):
            changes["data.path"] = str(Path(changes["data.path"]).expanduser().absolute())
        cases = [name for name in changes if name.startswith(("data.", "evaluation.split"))]
        if all(stored.get(name) == changes[name] for name in cases):
            own = request.weights
    folder = request.output or own or Path("report")
    if not (own and own.resolve() == folder.resolve()):
        outputs.check_report(request, folder)
    return folder


def export(request: Request) -> None:
    """Writes the weights as one file."""
    output = request.output or Path(f"{request.config.name}.npz")
    outputs.check_export(request, output)
    named_weights(request, _source(request)).export(output)
    print(f"Wrote {output} ({output.stat().st_size / 1e6:.1f} MB)")
