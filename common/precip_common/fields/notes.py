"""What lowers trust in an input, as attributes that pass from its files to every output."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import xarray as xr

SKIPPED = "skipped_files"  # left out of a feed, each with its cause
ASSUMED = "assumed"  # what the files left unsaid, or the user overruled
RADAR_FAULTS = "radar_faults"  # radars and sweeps that are down
NOTES = (SKIPPED, ASSUMED, RADAR_FAULTS)
_LISTED = 5

logger = logging.getLogger(__name__)


def assume(attrs: dict[Any, Any], text: str) -> None:
    """Records an assumption, of which `open_rain` will warn."""
    attrs[ASSUMED] = f"{attrs.get(ASSUMED, '')} {text}".lstrip()


def joined(texts: Iterable[str]) -> str:
    """Sentences as one note: each once, and of many only the last few."""
    distinct = list(dict.fromkeys(texts))
    more = f" And {len(distinct) - _LISTED} more." if len(distinct) > _LISTED else ""
    return " ".join(distinct[-_LISTED:]) + more


def listed(names: Sequence[str], most: int = _LISTED) -> str:
    """The first names, and how many more there are."""
    return ", ".join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)


def warn(notes: Mapping[str, str]) -> None:
    """Logs each note."""
    for name, text in notes.items():
        logger.warning("%s%s", "Left out as a gap: " if name == SKIPPED else "", text)


def notes_of(variable: xr.Variable) -> dict[str, str]:
    """An array's notes. Those of `open_rain` include damage that showed as values were read."""
    notes = {name: str(variable.attrs[name]) for name in NOTES if name in variable.attrs}
    if late := joined(filter(None, variable.encoding.get(SKIPPED, {}).values())):
        notes[SKIPPED] = f"{notes.get(SKIPPED, '')} {late}".lstrip()
    return notes
