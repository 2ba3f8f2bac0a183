"""The weights and the frames that a command names, and `--mode=export`."""

from pathlib import Path
from typing import Any

from flax.traverse_util import flatten_dict

from precip_common.cli.arguments import Request
from precip_common.datasets.inputs import Inputs
from precip_common.datasets.sample import open_sample
from precip_common.predictor import Predictor
from precip_common.settings import READING
from precip_common.training.devices import use_compilation_cache
from precip_common.weights import Weights, load_weights


def named_weights(request: Request, source: str | Path | None) -> Weights[Any]:
    """Weights with their own settings, except for those set on the command line."""
    weights = load_weights(request.system.settings, source)
    print(f"Weights: {weights.source} ({weights.identity['model']})")
    changes = {name: request.config[name] for name in request.overrides}
    if "data.path" in changes:  # other data is not split as the training data was
        changes |= flatten_dict({"data": request.config.data.to_dict()}, sep=".")
    return weights.with_settings(changes)


def load_model(request: Request) -> Predictor[Any]:
    """The model that a command forecasts with."""
    use_compilation_cache()
    return request.system.predictor()(named_weights(request, request.weights))


def open_inputs(request: Request, model: Predictor[Any]) -> Inputs:
    """`--input`, or else the sample."""
    quantity = model.weights.card.trained_on.scale
    if not request.input:
        return Inputs(open_sample(), [], quantity, request.at)
    reading = {name: request.config.data[name] or None for name in READING}
    rain = request.system.opener()(request.input, native=quantity == "native", **reading)
    return Inputs(rain, request.input, quantity, request.at)


def export(request: Request) -> None:
    """Writes the weights as one file."""
    output = request.output or Path(f"{request.config.name}.npz")
    named_weights(request, request.weights).export(output)
    print(f"Wrote {output} ({output.stat().st_size / 1e6:.1f} MB)")
