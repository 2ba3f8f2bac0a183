"""The failures that a user can cure. The command line prints them without a traceback."""


class InputError(ValueError):
    """Unusable input. The message names the cause and the cure."""


class DiskError(InputError):
    """Too little room for what is about to be written."""


class TrainingError(RuntimeError):
    """Training cannot go on. The last good checkpoint is kept."""
