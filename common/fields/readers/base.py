"""What all readers share."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Options:
    """What the user states about the files; see `open_rain`."""

    units: str | None = None
    time_step: float | None = None
    pixel_size: float | None = None
    variable: str | None = None


def head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(1024)
