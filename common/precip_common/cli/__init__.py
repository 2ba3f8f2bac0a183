"""The command line of every system. A mode imports what it needs when it runs."""

import gc
import io
import logging
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from precip_common.cli.arguments import Request, parse, parse_command
from precip_common.cli.outputs import Guard
from precip_common.errors import InputError, TrainingError
from precip_common.system import System

_COLLECT_EVERY = 50_000


def main(system: System[Any, Any] | None = None) -> None:
    """Runs this process's arguments as those of a system's `main`, or of `precip`, and exits."""
    logging.basicConfig(format="%(message)s")
    logging.getLogger("absl").setLevel(logging.ERROR)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a place's name in a terminal that lacks it
    # Imports and tracing make objects by the million, which Python would search for cycles
    # every 700 and again on exit.
    gc.set_threshold(_COLLECT_EVERY)
    status = run(system, sys.argv[1:]) if system else precip(sys.argv[1:] or ["--help"])
    gc.freeze()
    sys.exit(status)


def run(system: System[Any, Any], argv: Sequence[str]) -> int:
    """The exit status: 2 for bad input, 1 for training that cannot go on."""
    return _status(lambda: parse(system, argv))


def precip(argv: Sequence[str]) -> int:
    """`run` for the words after `precip`."""
    return _status(lambda: parse_command(argv))


def _status(parsed: Callable[[], Request]) -> int:
    request = None
    try:
        _dispatch(request := parsed())
    except (InputError, OSError, TrainingError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1 if isinstance(error, TrainingError) else 2
    except (MemoryError, RuntimeError) as error:  # XLA's is known only by its text
        if not isinstance(error, MemoryError) and "RESOURCE_EXHAUSTED" not in str(error):
            raise
        print("error: Out of memory. Ask for fewer leads, or a --region.", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        resumes = bool(request and request.mode == "train")
        print("Stopped." + " Training resumes from its last checkpoint." * resumes, file=sys.stderr)
        return 130
    return 0


def _dispatch(request: Request) -> None:
    match request.mode:
        case "train":
            from precip_common.cli.train import train

            train(request)
            return request.recipe.record(request.workdir)
        case "evaluate":
            from precip_common.cli.evaluate import evaluate as mode
        case "score":
            from precip_common.cli.score import score as mode
        case "watch":
            from precip_common.cli.watch import watch as mode
        case "predict":
            from precip_common.cli.predict import predict as mode
        case "inspect":
            from precip_common.cli.inspect import inspect_files as mode

            picture = (request.output or Path("inspect.png")).with_suffix(".png")
            Guard(request, request.input).check(picture)
        case _:
            from precip_common.cli.loading import export as mode
    mode(request)
