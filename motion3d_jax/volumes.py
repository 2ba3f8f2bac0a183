"""What is done to the radar before motion is estimated: quality control and pooling of levels."""

import dataclasses

import numpy as np
import xarray as xr
from scipy import ndimage

from motion3d_jax.settings import Quality
from precip_common.fields import Field, dbz_to_rate, to_field
from precip_common.fields.units import zr_of


def clean(field: Field, quality: Quality) -> Field:
    """The paper's quality control (section III-C) on rain in mm/h. What it removes becomes dry.

    Echoes of low copolar correlation go first. Then each level's echo mask is opened with a
    diamond, except near intense cores. An echo whose correlation was not measured is kept, and so
    is every NaN.
    """
    rain = field.values
    if field.rho_hv is not None:
        rain = np.where(field.rho_hv < quality.rho_hv, rain * 0, rain)
    if quality.opening:
        # The cross lies in the last two axes, so levels and times do not touch.
        cross = ndimage.generate_binary_structure(2, 1).reshape(*[1] * (rain.ndim - 2), 3, 3)
        keep = ndimage.binary_opening(rain > 0, cross, quality.opening)
        cores = rain > dbz_to_rate(quality.core, *zr_of(field.attrs)) * (1 + 1e-5)
        keep |= (
            ndimage.binary_dilation(cores, cross, quality.core_reach)
            if quality.core_reach
            else cores
        )
        rain = rain * keep
    return dataclasses.replace(field, values=rain, rho_hv=None)


def cleaned(rain: xr.DataArray, quality: Quality) -> xr.DataArray:
    """`clean` from one labelled array to another, which is in mm/h."""
    field = clean(to_field(rain), quality)
    leading = {"time": field.times} | ({} if field.levels is None else {"z": field.levels})
    return field.grid.standard().label(field.values, leading, {"units": "mm h-1"} | field.attrs)


def level_groups(levels: int, count: int) -> list[np.ndarray]:
    """The indices of `count` runs of neighbouring levels; 0 leaves each level alone."""
    return np.array_split(np.arange(levels), min(count or levels, levels))


def pool_levels(values: np.ndarray, count: int) -> np.ndarray:
    """[time, z, y, x] with the maximum of what is observed in each of `count` groups of levels."""
    groups = level_groups(values.shape[1], count)
    if len(groups) == values.shape[1]:
        return values
    return np.stack([np.fmax.reduce(values[:, g[0] : g[-1] + 1], axis=1) for g in groups], 1)


def pooled(field: Field, count: int) -> Field:
    """A volume with at most `count` levels, each named for its top, as in the paper."""
    if field.levels is None:
        return field
    tops = [group[-1] for group in level_groups(len(field.levels), count)]
    values = pool_levels(field.values, count)
    return dataclasses.replace(field, values=values, levels=field.levels[tops])


def with_levels(values: np.ndarray) -> np.ndarray:
    """[time, z, y, x], where a composite has one level."""
    return values[:, None] if values.ndim == 3 else values


def centre(shape: tuple[int, ...], size: int) -> tuple[slice, ...]:
    """The central size x size pixels of a map, or all of it for a size of 0."""
    starts = [max(length - size, 0) // 2 for length in shape]
    return tuple(slice(start, start + size) if size else slice(None) for start in starts)
