"""The shipped downscaler beside RainFARM."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import xarray as xr

import edgegeo_jax
from benchmarks.timing import Call, Case, storm
from edgegeo_jax.settings import FACTOR
from precip_common.fields import Grid
from precip_common.verification import baselines


def coarse_and_hills(size: int) -> tuple[xr.DataArray, xr.DataArray]:
    """One coarse frame, and hills on the output's grid of `size` pixels a side."""
    fine = storm(size, size, 12)[-1:]
    coarse = fine.coarsen(y=FACTOR, x=FACTOR).mean().assign_attrs(fine.attrs)
    ridges = np.sin(np.arange(size) / 5)
    return coarse, Grid.of(fine).label(1500 + 1000 * np.outer(ridges, ridges), {}, {"units": "m"})


def refine(size: int, members: int) -> Call:
    return partial(edgegeo_jax.load().predict, *coarse_and_hills(size), members)


def rainfarm(size: int, members: int) -> Call:
    return partial(baselines.rainfarm, coarse_and_hills(size)[0].values[0], FACTOR, members)


def cases() -> Iterator[Case]:
    for size in ((320, 8), (1024, 8), (2048, 1)):
        name = "to {0}x{0}, {1} member(s)".format(*size)
        yield Case(name, partial(refine, *size), partial(rainfarm, *size), "RainFARM")
    yield Case("to 320x320, the first stage alone", partial(refine, 320, 0))
