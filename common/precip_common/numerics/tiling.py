"""Large grids as overlapping tiles that blend without seams."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from precip_common.errors import InputError


@dataclass(frozen=True)
class Tile:
    """A window on a grid. The weights of all tiles add up to 1 at every pixel."""

    rows: slice
    columns: slice
    row_weights: np.ndarray
    column_weights: np.ndarray

    def cut(self, array: np.ndarray, scale: int = 1) -> np.ndarray:
        """This tile of an array [..., y, x] that is `scale` times as fine as the tiled grid."""
        rows, columns = (slice(s.start * scale, s.stop * scale) for s in (self.rows, self.columns))
        return array[..., rows, columns]

    def add(self, total: np.ndarray, values: np.ndarray, scale: int = 1) -> None:
        """Blends this tile's `values` into `total`, in place."""
        weights = np.outer(self.row_weights.repeat(scale), self.column_weights.repeat(scale))
        window = self.cut(total, scale)
        for index in np.ndindex(window.shape[:-2]):  # map by map, which stays in the cache
            window[index] += values[index] * weights


def round_up(length: int, multiple: int) -> int:
    """The least multiple that is no less than `length`."""
    return -(-length // multiple) * multiple


def tiles(shape: tuple[int, int], size: int, overlap: int, align: int = 1) -> list[Tile]:
    """The fewest tiles of one shape, at most `size` a side, that overlap by at least `overlap`.

    `shape`, `size` and `overlap` are multiples of `align`, and so are the tiles' corners.
    """
    rows, columns = (_spans(length, size, overlap, align) for length in shape)
    return [Tile(r, c, rw, cw) for (r, rw), (c, cw) in itertools.product(rows, columns)]


def _spans(length: int, size: int, overlap: int, align: int) -> list[tuple[slice, np.ndarray]]:
    if length <= size:
        return [(slice(0, length), np.ones(length, "float32"))]
    if size <= overlap:
        raise InputError(f"A tile of {size} cannot overlap by {overlap}; choose a larger tile.")
    count = math.ceil((length - overlap) / (size - overlap))
    size = round_up(math.ceil((length - overlap) / count) + overlap, align)
    starts = np.linspace(0, (length - size) // align, count).round().astype(int) * align
    spans = [slice(int(start), int(start) + size) for start in starts]
    # A smooth ramp: the pixels at a tile's edge, which lack context, count for next to nothing.
    inward = np.minimum(np.arange(size), np.arange(size)[::-1]) + 0.5
    ramp = np.sin(np.minimum(inward / max(overlap, 1), 1) * np.pi / 2) ** 4
    total = np.zeros(length)
    for span in spans:
        total[span] += ramp
    return [(span, (ramp / total[span]).astype("float32")) for span in spans]


def pad_to(array: np.ndarray, shape: tuple[int, ...], value: float = np.nan) -> np.ndarray:
    """Extends [..., y, x] to the south and the east. One that is large enough is not copied."""
    extra = [(0, want - have) for want, have in zip(shape, array.shape[-2:], strict=True)]
    if not any(after for _, after in extra):
        return array
    return np.pad(array, [(0, 0)] * (array.ndim - 2) + extra, constant_values=value)
