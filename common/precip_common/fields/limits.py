"""Size limits, checked on what a file declares, before anything is allocated."""

import math
from collections.abc import Sequence

from precip_common.errors import InputError

MAX_CELLS = 100_000_000  # in one map: four times a 3500 x 7000 continental composite
MAX_LENGTH = 10_000_000  # along any axis: 95 years of 5-minute frames
MAX_VALUES = 2**31  # in memory at once: 8 GiB of float32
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
