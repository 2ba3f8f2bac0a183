"""Outages that a feed writes as zeros: rain that is gone from one frame to the next.

Rain that really ends shrinks and weakens first, and rain that moves is found nearby. So a region
is suspect if a wide area of rain has no echo at all within the distance that it can travel. Only
solid rain that has lasted counts, since speckle and spokes of interference do come and go at once.
"""

import numpy as np
from scipy import ndimage

BLOCK = 4000.0  # metres; the test works on squares of about this side
FASTEST = 35.0  # m/s
LONGEST = 900.0  # seconds of travel that are allowed for
SOLID = 0.8  # the share of a block that must be wet
LEAST_AREA = 700e6  # m² of rain that must vanish from a region
LEAST_AREA_OF_ALL = 100e6  # the same, if no echo is left in the whole frame


def find_outages(
    frames: np.ndarray, spacing: tuple[float, float], step: float, wet: float
) -> dict[int, np.ndarray]:
    """The suspect pixels (y, x) of those `frames` (time, y, x) that have any, by their index.

    Values of `wet` or more are rain, and values above 0 are echoes. `spacing` is in metres and
    `step` in seconds. Frames are compared with those before; the first ones, with those after.
    """
    side = max(round(BLOCK / max(spacing)), 1)
    pixels = np.array([_sums(frame >= wet, side) for frame in frames])
    area = np.where(pixels >= SOLID * side**2, pixels * spacing[0] * spacing[1], 0)
    silent = np.array([_sums(~(frame <= 0), side) == 0 for frame in frames])  # NaN is not silent
    seen = np.array([_sums(~np.isnan(frame), side) > 0 for frame in frames])
    empty = [not np.fmax.reduce(frame, axis=None, initial=0) for frame in frames]
    order = np.flatnonzero(seen.any((1, 2)))
    masks = np.zeros(area.shape, bool)

    def follow(indices: np.ndarray) -> None:
        expected = before = area[indices[:1]].sum(0)
        witness = next(iter(indices), 0)  # the last frame that showed anything
        for index in indices[1:]:
            elapsed = step * (1 if empty[index] else abs(index - witness))
            reach = int(np.ceil(FASTEST * min(elapsed, LONGEST) / (side * min(spacing))))
            lasting = expected * ndimage.maximum_filter(before > 0, 2 * reach + 1)
            masks[index] |= _vanished(lasting, silent[index], empty[index], reach)
            hidden = masks[index] | ~seen[index]
            expected, before = np.where(hidden, expected, area[index]), expected
            witness = witness if hidden.all() else index

    follow(order)
    # An outage that the series starts in. Where there is another, the latest frame is no witness.
    sound = order[~masks[order].any((1, 2))]
    follow((sound if all(empty[index] for index in sound[:-1]) else sound[:-1])[::-1])
    height, width = frames.shape[1:]
    return {
        int(index): masks[index].repeat(side, 0).repeat(side, 1)[:height, :width]
        for index in np.flatnonzero(masks.any((1, 2)))
    }


def _sums(flags: np.ndarray, side: int) -> np.ndarray:
    for _ in "yx":
        total = flags[::side].astype(np.uint16)
        for offset in range(1, side):
            rows = flags[offset::side]
            total[: len(rows)] += rows
        flags = total.T
    return flags


def _vanished(expected: np.ndarray, silent: np.ndarray, empty: bool, reach: int) -> np.ndarray:
    """The silent blocks around a wide area of `expected` rain that cannot have moved away."""
    alone = ndimage.minimum_filter(silent, 2 * reach + 1, mode="constant")
    if empty and (expected * alone).sum() + expected.sum() / 10 >= LEAST_AREA_OF_ALL:
        return np.ones_like(silent)
    if (expected * alone).sum() < LEAST_AREA:
        return np.zeros_like(silent)
    labels, _ = ndimage.label(alone & ndimage.maximum_filter(expected > 0, 3))
    lost = np.bincount(labels.ravel(), expected.ravel())[labels] * (labels > 0) >= LEAST_AREA
    return silent & ndimage.maximum_filter(lost, 4 * reach + 1)
