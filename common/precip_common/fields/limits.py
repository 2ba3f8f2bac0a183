"""Size limits, checked on what a file declares, before anything is allocated."""

import contextlib
import math
from collections.abc import Sequence
from pathlib import Path

import psutil

from precip_common.errors import InputError

MAX_CELLS = 100_000_000  # in one map: four times a 3500 x 7000 continental composite
MAX_LENGTH = 3_000_000  # along any axis: 28 years of 5-minute frames
MAX_VALUES = 2**31  # in memory at once: 8 GiB of float32
MAX_SERIES = 750_000_000  # values that a model is given at once: 30 such composites
MAX_FRAMES = 100_000  # likewise: nearly a year of 5-minute frames
_COPIES = 2  # of an array, while it is read and converted
WORKING_MAPS = 16  # the least that a forecast holds beside its input
_SMALL = 2**27  # values, for which nobody asks how much memory is left
MAX_UNPACKED = 2**31  # bytes in a gzip or bzip2 file, which is unpacked in memory


def check_map(height: int, width: int) -> None:
    """Refuses a grid that is too large."""
    if int(height) * int(width) > MAX_CELLS or max(height, width) > MAX_LENGTH:
        raise InputError(
            f"A grid of {height} x {width} is too large: the limit is {MAX_CELLS:,} cells. "
            "Crop or coarsen it."
        )


def check_load(shape: Sequence[int]) -> None:
    """Refuses an array that is too large to hold."""
    if math.prod(map(int, shape)) > MAX_VALUES:
        raise InputError(
            f"{' x '.join(map(str, shape))} values are too many to hold at once: the limit is "
            f"{MAX_VALUES:,}. Select fewer times or a smaller area."
        )
    check_room(shape)


def check_room(shape: Sequence[int], maps: int = 0) -> None:
    """Refuses an array (..., y, x) that would not fit in memory beside some further `maps`."""
    count = _COPIES * math.prod(map(int, shape)) + maps * math.prod(map(int, shape[-2:]))
    if count > _SMALL and 4 * count > (room := _room()):
        raise InputError(
            f"{' x '.join(map(str, shape))} values need {4e-9 * count:.1f} GB of memory: "
            f"the limit is the {room / 1e9:.1f} GB left. Select fewer times or a smaller area."
        )


def check_series(shape: Sequence[int]) -> None:
    """Refuses (time, [z,] y, x) that is too large for a model to work on."""
    if shape[0] > MAX_FRAMES or math.prod(map(int, shape)) > MAX_SERIES:
        raise InputError(
            f"{' x '.join(map(str, shape))} values are too many to work on at once: the limit is "
            f"{MAX_SERIES:,} in {MAX_FRAMES:,} frames. Select fewer times or a smaller area."
        )


def _room() -> int:
    """The bytes that the machine, its container and `ulimit -v` leave to this process."""
    process = psutil.Process()
    used, rooms = process.memory_info(), [psutil.virtual_memory().available]
    if hasattr(psutil, "RLIMIT_AS") and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        rooms.append(cap - used.vms)
    with contextlib.suppress(OSError, ValueError):
        rooms.append(int(Path("/sys/fs/cgroup/memory.max").read_text()) - used.rss)
    return max(min(rooms), 0)
