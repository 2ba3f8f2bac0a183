"""The command line's words, parsed. Imports no JAX, so that `--help` is quick."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

from absl import flags
from ml_collections import ConfigDict, config_flags

from precip_common.errors import InputError
from precip_common.settings import READING
from precip_common.system import System

MODES = {
    "train": "every stage in order, resuming what is there; then the test report",
    "evaluate": "scores and a report for the test split, or for --input",
    "predict": "a NetCDF file, and pictures beside it",
    "inspect": "what was understood of --input or of data.path",
    "export": "one small file of weights",
}
HOSTS = "coordinator", "processes", "process"
PREDICTION_OPTIONS: dict[str, dict[str, Any]] = {
    "steps": {"type": int, "help": "lead times to forecast"},
    "members": {"type": int, "help": "the ensemble's size"},
    "seed": {"type": int, "help": "chooses the members"},
    "terrain": {"metavar": "FILE", "help": "elevation, as NetCDF or GeoTIFF"},
    "factor": {"type": int, "help": "how many times finer each side becomes"},
    "at": {"metavar": "TIME", "help": "the forecast's start; later frames score it"},
}


@dataclass(frozen=True)
class Request:
    """One command."""

    system: System[Any, Any]
    config: ConfigDict
    overrides: list[str]  # the config's fields that were set on the command line
    workdir: Path
    weights: Path | None  # what to forecast with; None for the shipped ones
    options: dict[str, Any]  # those that were given, for the predictor's `forecast`
    mode: str
    input: list[str] | None
    output: Path | None
    at: str | None
    coordinator: str | None
    processes: int | None
    process: int | None


def parse(system: System[Any, Any], argv: Sequence[str]) -> Request:
    """The flags, with the config that they name and change."""
    parser = _parser(system)
    args, overrides = parser.parse_known_args(argv)
    location, _, variant = args.config.partition(":")
    path = Path(location)
    if not path.is_file():
        packaged = Path(str(resources.files("precip_common.configs"))) / path.name
        if path.parent.name not in ("", "configs") or not packaged.is_file():
            raise InputError(f"There is no config {location}. Ours are: {_configs(system)}.")
        path = packaged
    words = ["main", f"--config={path}" + (f":{variant}" if variant else ""), *overrides]
    values = flags.FlagValues()
    config_flags.DEFINE_config_file("config", flag_values=values, sys_argv=words)
    try:
        stray = values(words)[1:]
    except (flags.Error, AttributeError, KeyError, TypeError, SyntaxError) as error:
        raise InputError(f"{error} (--help lists the flags)") from error
    if stray:
        raise InputError(f"Unexpected argument {stray[0]!r}; --help lists the flags.")
    config = values.config
    if config.get("system") != system.settings.system:
        raise InputError(f"{location} is for python -m {config.get('system')}.main.")
    config.name = path.stem + (f"-{variant}" if variant else "")
    changed = list(config_flags.get_override_values(values["config"]))
    for name in READING:  # these flags are short for --config.data.NAME
        if (value := getattr(args, name)) is not None:
            config.data[name] = tuple(value) if isinstance(value, list) else value
            changed.append(f"data.{name}")
    workdir = Path(args.workdir or Path("runs", config.name))
    shipped = path.stem == system.configs[0] and not args.workdir and not workdir.exists()
    given = {name: value for name, value in vars(args).items() if value is not None}
    names = [name.partition("[")[0] for name in changed]
    options = {name: given[name] for name in system.options if name in given}
    flagged = {name: getattr(args, name) for name in ("mode", "input", "output", "at", *HOSTS)}
    return Request(system, config, names, workdir, None if shipped else workdir, options, **flagged)


def _configs(system: System[Any, Any]) -> str:
    return ", ".join(f"configs/{name}.py" for name in system.configs)


def _parser(system: System[Any, Any]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        f"python -m {system.settings.system}.main",
        usage="%(prog)s --config=configs/NAME.py[:tiny] [--mode=MODE] [--config.a.b=VALUE] ...",
        description=f"configs: {_configs(system)}\n"
        "  NAME.py:tiny trains in about a minute; --config.a.b=VALUE sets one field\n\nmodes:\n"
        + "\n".join(f"  {mode:9} {text}" for mode, text in MODES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--config", required=True, metavar="FILE")
    parser.add_argument("--mode", choices=MODES, default="train", metavar="MODE")
    parser.add_argument("--workdir", metavar="DIR", help="a run or an export (default runs/NAME)")
    parser.add_argument(
        "--input", nargs="+", metavar="FILES", help="files, folders or globs (default: the sample)"
    )
    parser.add_argument("--output", type=Path, metavar="PATH", help="a file, or a report's folder")
    for name in (*system.options, "at"):
        parser.add_argument(f"--{name}", **PREDICTION_OPTIONS[name])
    reading = parser.add_argument_group("for files that do not say")
    reading.add_argument("--units", help="such as mm/h, mm or dBZ")
    reading.add_argument("--time_step", type=float, metavar="MINUTES")
    reading.add_argument("--pixel_size", type=float, metavar="METRES")
    reading.add_argument("--zr", type=float, nargs=2, metavar=("A", "B"), help="Z = A R^B")
    reading.add_argument("--variable", help="which NetCDF variable or ODIM quantity to read")
    reading.add_argument("--radius", type=float, metavar="METRES", help="of a polar volume's grid")
    hosts = parser.add_argument_group("training on several hosts")
    hosts.add_argument("--coordinator", metavar="HOST:PORT", help="or `auto` on SLURM and TPU pods")
    hosts.add_argument("--processes", type=int, metavar="COUNT")
    hosts.add_argument("--process", type=int, metavar="INDEX")
    return parser
