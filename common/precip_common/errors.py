"""The failures that a user can cure. The command line prints them without a traceback."""

import importlib
from types import ModuleType


class InputError(ValueError):
    """Unusable input. The message names the cause and the cure."""


class DiskError(InputError):
    """Too little room for what is about to be written."""


class TrainingError(RuntimeError):
    """Training cannot go on. The last good checkpoint is kept."""


def require(module: str, extra: str, package: str = "") -> ModuleType:
    """Imports a module of one of our extras, or says how to install its `package`."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs {module}. Install it with `pip install {package or module}`, "
            f'or with `pip install ".[{extra}]"` in the clone.'
        ) from error
