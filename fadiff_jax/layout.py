"""Any grid as the networks take it: padded to whole patches, and divided into tiles."""

import numpy as np

from fadiff_jax.settings import FACTOR, Model, Sampler
from precip_common.numerics import tiling


def padded_history(frames: np.ndarray, settings: Model) -> np.ndarray:
    """[settings.history, y, x]: the latest `frames`, with NaN before them and beyond their grid."""
    height, width = frames.shape[1:]
    shape = (tiling.round_up(n, settings.multiple) for n in (height, width))
    history = np.full((settings.history, *shape), np.nan, "float32")
    history[-len(frames) :, :height, :width] = frames[-settings.history :]
    return history


def cell_tiles(shape: tuple[int, ...], settings: Model, sampler: Sampler) -> list[tiling.Tile]:
    """The tiles of a padded grid of pixels [..., y, x], counted in cells."""
    align = settings.multiple // FACTOR
    size, overlap = (tiling.round_up(n // FACTOR, align) for n in (sampler.tile, sampler.overlap))
    return tiling.tiles((shape[-2] // FACTOR, shape[-1] // FACTOR), size, overlap, align)
