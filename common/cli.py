"""The command line of all three systems. A mode imports what it needs when it runs."""

import argparse
import copy
import dataclasses
import importlib
import logging
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ml_collections import ConfigDict

from precip_common.arguments import System, parse
from precip_common.errors import InputError, TrainingError
from precip_common.settings import READING, from_config

if TYPE_CHECKING:
    from precip_common.request import Request
    from precip_common.training.weights import Weights

__all__ = ["System", "main", "run"]


def main(system: System) -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("absl").setLevel(logging.ERROR)
    sys.exit(run(system, sys.argv[1:]))


def run(system: System, argv: Sequence[str]) -> int:
    """The exit status: 2 for bad input, 1 for training that cannot go on."""
    try:
        args, config, overrides = parse(system, argv)
        if args.mode == "inspect":
            _inspect(args, _settings(system, config))
        elif args.mode == "train":
            _train(system, args, config, overrides)
        else:
            _use_weights(system, args, config, overrides)
    except (InputError, OSError, TrainingError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1 if isinstance(error, TrainingError) else 2
    except KeyboardInterrupt:
        print("Stopped. Training resumes from its last checkpoint.", file=sys.stderr)
        return 130
    return 0


def _request(args: argparse.Namespace, config: ConfigDict, output: Path) -> "Request":
    from precip_common.request import Request

    given = {name: getattr(args, name) for name in ("input", "steps", "members", "terrain", "at")}
    reading = {name: config.data[name] or None for name in READING}
    return Request(output, **given, seed=args.seed or 0, reading=reading)


def _module(system: System, name: str) -> Any:
    return importlib.import_module(f"{system.package}.{name}")


def _workdir(args: argparse.Namespace, config: ConfigDict) -> Path:
    return Path(args.workdir or Path("runs", config.name))


def _settings(system: System, config: ConfigDict) -> Any:
    return from_config(_module(system, "settings").Settings, config)


def _inspect(args: argparse.Namespace, settings: Any) -> None:
    from precip_common.inspection import inspect

    if not (source := args.input or settings.data.path):
        raise InputError("Name the files to inspect with --input.")
    picture = (args.output or Path("inspect.png")).with_suffix(".png")
    print(inspect(source, settings.data, picture, frames=settings.frames))


def _train(
    system: System, args: argparse.Namespace, config: ConfigDict, overrides: list[str]
) -> None:
    if args.input:
        raise InputError(
            "--input is for predict, evaluate and inspect. To train on files, give "
            "--config.data.path=DIR."
        )
    import jax

    from precip_common.training import devices
    from precip_common.training.run import Run
    from precip_common.training.weights import load_weights

    if args.coordinator:
        devices.join_hosts(args.coordinator, args.processes, args.process)
    devices.use_compilation_cache()
    if config.data.path:
        config.data.path = str(Path(config.data.path).expanduser().absolute())
    if config.init_from:  # fine-tuning takes its architecture from the weights
        start = _load(system, config.init_from, config, overrides)
        config.model = ConfigDict(start.config["model"])
    settings = _settings(system, config)
    workdir = _workdir(args, config)
    _module(system, "stages").train(settings, Run(workdir, settings))
    first_host = jax.process_index() == 0
    if args.coordinator:  # the report is one host's work, so each example counts once
        jax.distributed.shutdown()
    if first_host:
        print(f"Weights: {workdir}")
        weights = load_weights(system.package, workdir)
        _module(system, "evaluation").evaluate(weights, _request(args, config, workdir))


def _use_weights(
    system: System, args: argparse.Namespace, config: ConfigDict, overrides: list[str]
) -> None:
    from precip_common.training.devices import use_compilation_cache

    workdir = _workdir(args, config)
    shipped = args.shipped and not args.workdir and not workdir.exists()
    weights = _load(system, None if shipped else workdir, config, overrides)
    if args.mode == "export":
        output = args.output or Path(f"{config.name}.npz")
        weights.export(output)
        print(f"Wrote {output} ({output.stat().st_size / 1e6:.1f} MB)")
        return
    use_compilation_cache()
    if args.mode == "evaluate":
        folder = args.output or (workdir if workdir.is_dir() else Path("report"))
        _module(system, "evaluation").evaluate(weights, _request(args, config, folder))
    else:
        output = args.output or Path("forecast.nc")
        _check_output(output, args.input)
        _module(system, "outputs").predict(weights, _request(args, config, output))


def _check_output(output: Path, inputs: list[str] | None) -> None:
    from precip_common.fields import list_files

    if output.is_dir() or output.suffix.lower() in (".png", ".gif"):
        raise InputError(f"--output={output} must name a NetCDF file, such as forecast.nc.")
    if inputs and output.exists() and any(map(output.samefile, list_files(inputs))):
        raise InputError(f"--output={output} is one of the inputs; choose another name or folder.")


def _load(
    system: System, source: str | Path | None, config: ConfigDict, overrides: list[str]
) -> "Weights":
    """Weights with their own settings, except for those set on the command line."""
    from precip_common.training.weights import differences, load_weights

    weights = load_weights(system.package, source)
    print(f"Weights: {weights.source} ({weights.identity['model']})")
    merged = config.copy_and_resolve_references().to_dict() | copy.deepcopy(weights.config)
    if "data.path" in overrides:  # other data is not split as the training data was
        merged["data"] = config.data.to_dict()
    for name in overrides:
        *parents, leaf = name.split(".")
        section = merged
        for parent in parents:
            section = section.setdefault(parent, {})
        section[leaf] = config[name]
    if found := differences(weights.config["model"], merged["model"], "model"):
        raise InputError(f"{weights.source} has another architecture: {'; '.join(found)}.")
    return dataclasses.replace(weights, record=weights.record | {"config": merged})
