"""The command line of every system. A mode imports what it needs when it runs."""

import logging
import sys
from collections.abc import Sequence
from typing import Any

from precip_common.cli.arguments import Request, parse
from precip_common.errors import InputError, TrainingError
from precip_common.system import System


def main(system: System[Any, Any]) -> None:
    """Runs this process's arguments, and exits."""
    logging.basicConfig(format="%(message)s")
    logging.getLogger("absl").setLevel(logging.ERROR)
    sys.exit(run(system, sys.argv[1:]))


def run(system: System[Any, Any], argv: Sequence[str]) -> int:
    """The exit status: 2 for bad input, 1 for training that cannot go on."""
    try:
        _dispatch(parse(system, argv))
    except (InputError, OSError, TrainingError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1 if isinstance(error, TrainingError) else 2
    except KeyboardInterrupt:
        print("Stopped. Training resumes from its last checkpoint.", file=sys.stderr)
        return 130
    return 0


def _dispatch(request: Request) -> None:
    match request.mode:
        case "train":
            from precip_common.cli.train import train as mode
        case "evaluate":
            from precip_common.cli.evaluate import evaluate as mode
        case "predict":
            from precip_common.cli.predict import predict as mode
        case "inspect":
            from precip_common.cli.inspect import inspect_files as mode
        case _:
            from precip_common.cli.loading import export as mode
    mode(request)
