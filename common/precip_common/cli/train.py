"""`--mode=train`: every stage in order, then the test report."""

from dataclasses import asdict
from pathlib import Path

import jax
from ml_collections import ConfigDict

from precip_common.cli.arguments import Request
from precip_common.cli.evaluate import write_evaluation
from precip_common.cli.loading import named_weights
from precip_common.errors import InputError
from precip_common.settings import from_config
from precip_common.training import devices
from precip_common.training.run import Run
from precip_common.weights import load_weights, local_path


def train(request: Request) -> None:
    """Trains in the workdir, or resumes what is there."""
    system, config, workdir = request.system, request.config, request.workdir
    if request.input:
        raise InputError(
            "--input is for predict, evaluate and inspect. To train on files, give "
            "--config.data.path=DIR."
        )
    for path in (workdir, config.data.path):
        local_path(path)
    if request.coordinator:
        devices.join_hosts(request.coordinator, request.processes, request.process)
    devices.use_compilation_cache()
    if config.data.path:
        config.data.path = str(Path(config.data.path).expanduser().absolute())
    if config.init_from:
        _take_architecture(request)
    settings = from_config(system.settings, config)
    system.train(settings, run := Run(workdir, settings))
    first_host = jax.process_index() == 0
    if request.coordinator:  # the report is one host's work, so each example counts once
        jax.distributed.shutdown()
    if first_host:
        run.conclude()
        print(f"Weights: {workdir}")
        before = {"before fine-tuning": run.start} if run.start and not settings.init_stages else {}
        write_evaluation(request, system.load(workdir), workdir, before)


def _take_architecture(request: Request) -> None:
    """Fine-tuning takes `model` from the weights, or the sections named like its `init_stages`."""
    config = request.config
    if not config.init_stages:
        start = named_weights(request, config.init_from)
        config.model = ConfigDict(asdict(start.card.settings.model))
        return
    taken = tuple(f"model.{name}." for name in config.init_stages)
    changes = {name: config[name] for name in request.overrides if name.startswith(taken)}
    start = load_weights(request.system.settings, config.init_from).with_settings(changes)
    model = asdict(start.card.settings.model)
    config.model.update({name: model[name] for name in config.init_stages if name in model})
