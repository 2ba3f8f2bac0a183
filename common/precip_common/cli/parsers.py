"""The flags and help of `precip` and of `python -m PACKAGE.main`, each flag defined once."""

import argparse
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

from precip_common.system import System


class Command(NamedTuple):
    """One command of `precip`: a mode with one of the packaged recipes."""

    mode: str
    recipe: str
    purpose: str
    example: str


COMMANDS = {
    "nowcast": Command(
        "predict",
        "nowcast",
        "an ensemble forecast of rain, with maps, warnings and a viewer",
        "precip nowcast radar/ --steps 36 --totals 10 20 --places towns.csv",
    ),
    "motion": Command(
        "predict",
        "motion",
        "the rain's motion, and the latest frame carried along it",
        "precip motion radar/ --output motion.nc",
    ),
    "downscale": Command(
        "predict",
        "downscale",
        "observed or forecast rain on a finer grid",
        "precip downscale forecast.nc --factor 4 --output fine.nc",
    ),
    "inspect": Command(
        "inspect", "nowcast", "what was understood of some radar files", "precip inspect radar/"
    ),
    "score": Command(
        "score",
        "nowcast",
        "forecast files, ours or others', against what was observed",
        "precip score forecast.nc steps.nc --observed radar/",
    ),
    "watch": Command(
        "watch",
        "nowcast",
        "a nowcast whenever a radar file arrives, until it is stopped",
        "precip watch radar/ --output site/ --totals 10 --places towns.csv",
    ),
}
MODES = {
    "train": "every stage in order, resuming what is there; then the test report",
    "evaluate": "scores and a report for the test split, or for --input",
    "predict": "a NetCDF file or a GeoTIFF, with maps and a viewer beside it",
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
_NUMBERS: dict[str, Any] = {"type": float, "nargs": "+"}
WARNINGS: dict[str, dict[str, Any]] = {
    "totals": _NUMBERS | {"metavar": "MM", "help": "the chance of so much in each hour and in all"},
    "within": {"type": float, "metavar": "KM", "help": "also the totals' chance anywhere so near"},
    "thresholds": _NUMBERS | {"metavar": "MM/H", "help": "the chance of these rates (0.5 2 5)"},
    "percentiles": _NUMBERS | {"metavar": "P", "help": "of the members' rates and totals"},
}
PLACING: dict[str, dict[str, Any]] = {
    "places": {
        "type": Path,
        "metavar": "FILE",
        "help": "series for points and polygons: GeoJSON, or CSV with name, lat, lon",
    },
    "overlay": {"type": Path, "metavar": "FILE", "help": "GeoJSON to draw on the maps"},
    "region": {
        "type": float,
        "nargs": 4,
        "metavar": ("W", "S", "E", "N"),
        "help": "only this box of degrees; rain from outside still moves in",
    },
}
_STYLE: dict[str, Any] = {
    "formatter_class": argparse.RawDescriptionHelpFormatter,
    "allow_abbrev": False,
}


def configs(system: System[Any, Any]) -> str:
    """A system's recipes, as the command line names them."""
    return ", ".join(f"configs/{name}.py" for name in system.configs)


def of_package(system: System[Any, Any]) -> argparse.ArgumentParser:
    """`python -m PACKAGE.main`."""
    parser = argparse.ArgumentParser(
        f"python -m {system.settings.system}.main",
        usage="%(prog)s --config=configs/NAME.py[:tiny] [--mode=MODE] [--config.a.b=VALUE] ...",
        description=f"configs: {configs(system)}\n"
        "  NAME.py:tiny trains in about a minute; --config.a.b=VALUE sets one field\n\nmodes:\n"
        + "\n".join(f"  {mode:9} {text}" for mode, text in MODES.items()),
        **_STYLE,
    )
    parser.add_argument("--config", required=True, metavar="FILE")
    parser.add_argument("--mode", choices=MODES, default="train", metavar="MODE")
    parser.add_argument(
        "--workdir",
        nargs="+",
        action="extend",
        metavar="DIR",
        help="a run or an export (default runs/NAME); evaluate compares several",
    )
    parser.add_argument(
        "--input", nargs="+", metavar="FILES", help="files, folders or globs (default: the sample)"
    )
    parser.add_argument("--output", type=Path, metavar="PATH", help="a file, or a report's folder")
    _add_prediction(parser, *system.options, "at")
    _add_reading(parser)
    hosts = parser.add_argument_group("training on several hosts")
    hosts.add_argument("--coordinator", metavar="HOST:PORT", help="or `auto` on SLURM and TPU pods")
    hosts.add_argument("--processes", type=int, metavar="COUNT")
    hosts.add_argument("--process", type=int, metavar="INDEX")
    return parser


def of_precip() -> argparse.ArgumentParser:
    """The first word of `precip`."""
    parser = argparse.ArgumentParser(
        "precip",
        usage="%(prog)s COMMAND [FILES] [flags]",
        description="Rain forecasts from weather radar.\n\ncommands:\n"
        + "\n".join(f"  {name:10} {command.purpose}" for name, command in COMMANDS.items()),
        epilog="`precip nowcast` forecasts a sample storm. `precip COMMAND --help` has the flags.",
        **_STYLE,
    )
    parser.add_argument("command", choices=COMMANDS, help=argparse.SUPPRESS)
    return parser


def of_command(name: str, system: System[Any, Any]) -> argparse.ArgumentParser:
    """The words after `precip NAME`."""
    command = COMMANDS[name]
    parser = argparse.ArgumentParser(
        f"precip {name}",
        usage="%(prog)s FILES [flags]",
        description=f"{command.purpose[0].upper()}{command.purpose[1:]}.",
        epilog=f"example:\n  {command.example}",
        **_STYLE,
    )
    recipe = resources.files("precip_common.configs") / f"{command.recipe}.py"
    parser.set_defaults(mode=command.mode, config=str(recipe))
    add, files = parser.add_argument, "radar files, folders or globs"
    match command.mode:
        case "inspect":
            add("input", nargs="+", metavar="FILES", help=files)
            add("--output", type=Path, metavar="FILE", help="a picture (default: inspect.png)")
        case "score":
            parser.usage = "%(prog)s FORECAST... --observed FILES [flags]"
            add("input", nargs="+", metavar="FORECAST", help="forecast files, or folders of them")
            add("--observed", nargs="+", required=True, metavar="FILES", help=files)
            add("--output", type=Path, metavar="FOLDER", help="default: report")
            add("--thresholds", type=float, nargs="+", metavar="MM/H", help="default: 0.5 2 5")
        case "watch":
            parser.usage = "%(prog)s FOLDER --output FOLDER [flags]"
            add("input", nargs=1, metavar="FOLDER", help="where radar files arrive")
            add("--output", type=Path, required=True, metavar="FOLDER", help="for the forecasts")
            add("--keep", type=int, metavar="N", help="cycles that stay there (default: 24)")
            _add_prediction(parser, *system.options)
        case _:
            add("input", nargs="*", metavar="FILES", help=f"{files} (default: a sample storm)")
            add("--output", type=Path, metavar="FILE", help=".nc or .tif (default: forecast.nc)")
            _add_prediction(parser, *system.options, "at")
    if command.mode in ("predict", "watch"):
        add("--workdir", nargs=1, metavar="DIR", help="a run or an export (default: our weights)")
    _add_reading(parser)
    return parser


def _add_prediction(parser: argparse.ArgumentParser, *names: str) -> None:
    for name in names:
        parser.add_argument(f"--{name}", **PREDICTION_OPTIONS[name])
    for title, options in (("warnings, in NAME.summary.nc", WARNINGS), ("places", PLACING)):
        group = parser.add_argument_group(title)
        for name, option in options.items():
            group.add_argument(f"--{name}", **option)


def _add_reading(parser: argparse.ArgumentParser) -> None:
    reading = parser.add_argument_group("for files that do not say")
    reading.add_argument("--units", help="such as mm/h, mm or dBZ")
    reading.add_argument("--time_step", type=float, metavar="MINUTES")
    reading.add_argument("--pixel_size", type=float, metavar="METRES")
    reading.add_argument("--zr", type=float, nargs=2, metavar=("A", "B"), help="Z = A R^B")
    reading.add_argument("--variable", help="which NetCDF variable or ODIM quantity to read")
    reading.add_argument("--radius", type=float, metavar="METRES", help="of a polar volume's grid")
