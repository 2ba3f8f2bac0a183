"""Radar windows made to look like other products: coarser, smoother, or summed over time."""

import dataclasses

import numpy as np
from scipy import ndimage

from edgegeo_jax.settings import FACTOR, Data
from precip_common.datasets.augment import dither
from precip_common.datasets.series import Window
from precip_common.fields import Grid
from precip_common.numerics import filters

MOST_FRAMES = 12  # in an accumulation: an hour of the usual 5-minute scans
BLURS = (0.5, 1.6)  # pixels: the least and the most sigma of a smoothed window


def largest_zoom(grid: Grid, data: Data) -> int:
    """The most pixels to average along a side. The grid still spans half of such a window."""
    by_cell = int(data.largest_cell / (FACTOR * max(grid.spacing)) + 0.01)
    return max(min(by_cell, 2 * min(grid.shape) // data.size), 2)


def draw_zoom(largest: int, rng: np.random.Generator) -> int:
    """From 2 to `largest`, with about the same chance for each octave."""
    return int(2 * ((largest + 1) / 2) ** rng.uniform())


def widened(window: Window, zoom: int) -> Window:
    """`zoom` times as wide around the same centre, and moved into the grid where it fits."""
    size = zoom * window.size
    corner = np.array([window.row, window.column]) - (size - window.size) // 2
    row, column = corner.clip(0, (np.array(window.series.grid.shape) - size).clip(0)).tolist()
    return dataclasses.replace(window, row=row, column=column, size=size)


def within_an_hour(window: Window, rng: np.random.Generator) -> Window:
    """The window's first frames, which span from a quarter of an hour to a whole one."""
    frames = round(rng.uniform(900, 3600) / (window.series.step or np.inf))
    return dataclasses.replace(window, series=window.series[: max(frames, 1)])


def varied(frames: np.ndarray, zoom: int, data: Data, rng: np.random.Generator) -> np.ndarray:
    """The mean of `frames` (time, y, x) in blocks of `zoom` pixels, at times smoothed or dithered.

    Only a window that is averaged in no way still has classes to dither.
    """
    fine = filters.coarsen(frames.mean(0), zoom)
    if rng.uniform() < data.smoothed_share:
        return ndimage.gaussian_filter(fine, rng.uniform(*BLURS), truncate=2.5)
    if len(frames) == zoom == 1 and rng.uniform() < data.dithered_share:
        return dither(fine, rng)
    return fine
