"""A command's words as a `Request`. Imports no JAX, so that `--help` is quick."""

import argparse
import importlib
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from absl import flags
from ml_collections import ConfigDict, config_flags

from precip_common.cli import parsers
from precip_common.cli.recipe import Recipe
from precip_common.errors import InputError
from precip_common.settings import READING
from precip_common.system import System

_PLAIN = ("mode", "input", "output", "at", "observed", "keep", *parsers.PLACING, *parsers.HOSTS)


@dataclass(frozen=True)
class Request:
    """One command."""

    system: System[Any, Any]
    recipe: Recipe  # the config's file
    config: ConfigDict
    overrides: list[str]  # the config's fields that were set on the command line
    workdir: Path  # the first of `workdirs`, or else runs/NAME
    workdirs: list[Path]  # all that were named; only `evaluate` takes several
    weights: Path | None  # what to forecast with; None for the shipped ones
    options: dict[str, Any]  # those that were given, for the predictor's `forecast`
    mode: str
    input: list[str] | None = None
    output: Path | None = None
    at: str | None = None
    warnings: dict[str, Any] = field(default_factory=dict)  # those given, for `products.summarise`
    places: Path | None = None
    overlay: Path | None = None
    region: list[float] | None = None
    observed: list[str] | None = None
    keep: int | None = None
    coordinator: str | None = None
    processes: int | None = None
    process: int | None = None


def parse(system: System[Any, Any], argv: Sequence[str]) -> Request:
    """The words of `python -m PACKAGE.main`."""
    args, overrides = parsers.of_package(system).parse_known_args(argv)
    return _request(system, args, overrides, finds_run=True)


def parse_command(argv: Sequence[str]) -> Request:
    """The words of `precip`. A command's recipe names its system."""
    name = parsers.of_precip().parse_args(argv[:1]).command
    recipe = importlib.import_module(f"precip_common.configs.{parsers.COMMANDS[name].recipe}")
    system = importlib.import_module(recipe.get_config().system).SYSTEM
    args, overrides = parsers.of_command(name, system).parse_known_intermixed_args(argv[1:])
    return _request(system, args, overrides, finds_run=False)


def _request(
    system: System[Any, Any], args: argparse.Namespace, overrides: list[str], finds_run: bool
) -> Request:
    recipe = _recipe(system, args.config)
    config, changed = _config(system, recipe, overrides)
    given = {name: value for name, value in vars(args).items() if value not in (None, [])}
    for name in given.keys() & set(READING):  # these flags are short for --config.data.NAME
        config.data[name] = tuple(given[name]) if name == "zr" else given[name]
        changed.append(f"data.{name}")
    workdirs = [Path(name) for name in given.get("workdir", ())]
    if len(workdirs) > 1 and args.mode != "evaluate":
        raise InputError("Only --mode=evaluate takes several workdirs. Name one.")
    workdir = workdirs[0] if workdirs else Path("runs", config.name)
    has_weights = recipe.path.stem == system.configs[0]
    shipped = not workdirs and (not finds_run or (has_weights and not workdir.exists()))
    options = {name: given[name] for name in system.options if name in given}
    flagged = {name: given[name] for name in _PLAIN if name in given}
    flagged["warnings"] = {name: given[name] for name in parsers.WARNINGS if name in given}
    if args.mode not in ("predict", "watch", "score"):
        for name in given.keys() & {*parsers.WARNINGS, *parsers.PLACING}:
            raise InputError(f"--{name} is for --mode=predict. Leave it out.")
    weights = None if shipped else workdir
    return Request(system, recipe, config, changed, workdir, workdirs, weights, options, **flagged)


def _recipe(system: System[Any, Any], named: str) -> Recipe:
    """FILE[:variant]. Outside the clone, configs/NAME.py is the packaged file."""
    location, variant = (named, "") if Path(named).is_file() else named.partition(":")[::2]
    recipe = Recipe(Path(location), variant)
    if recipe.path.is_file():
        return recipe
    if recipe.path.parent.name not in ("", "configs") or not recipe.packaged.path.is_file():
        raise InputError(f"There is no config {location}. Ours are: {parsers.configs(system)}.")
    return recipe.packaged


def _config(
    system: System[Any, Any], recipe: Recipe, overrides: list[str]
) -> tuple[ConfigDict, list[str]]:
    """The config with `--config.a.b=VALUE` applied, and the names of those fields."""
    variant = f":{recipe.variant}" if recipe.variant else ""
    words = ["main", f"--config={recipe.path}{variant}", *overrides]
    values = flags.FlagValues()
    config_flags.DEFINE_config_file("config", flag_values=values, sys_argv=words)
    try:
        with warnings.catch_warnings():  # about how ml_collections imports the file
            warnings.filterwarnings("ignore", "the load_module", DeprecationWarning)
            stray = values(words)[1:]
    except (flags.Error, AttributeError, KeyError, TypeError, SyntaxError) as error:
        raise InputError(f"{error} (--help lists the flags)") from error
    if stray:
        raise InputError(f"Unexpected argument {stray[0]!r}; --help lists the flags.")
    config = values.config
    if config.get("system") != system.settings.system:
        raise InputError(f"{recipe.path.name} is for python -m {config.get('system')}.main.")
    config.name = recipe.name
    changed = config_flags.get_override_values(values["config"])
    return config, [name.partition("[")[0] for name in changed]
