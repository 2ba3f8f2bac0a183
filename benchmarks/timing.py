"""What a benchmark is, and the rain that benchmarks run on."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import xarray as xr

from precip_common import open_sample

Call = Callable[[], object]


@dataclass(frozen=True)
class Case:
    """`prepare` and `peer` build their inputs and return the call to time."""

    name: str
    prepare: Callable[[], Call]
    peer: Callable[[], Call] | None = None
    peer_name: str = ""
    gpu_only: bool = False


def storm(height: int, width: int, frames: int) -> xr.DataArray:
    """The sample storm repeated over a grid of 1 km, so that no tile is dry."""
    sample = open_sample().isel(time=slice(frames)).fillna(0)
    extra = [
        (0, max(want - have, 0))
        for want, have in zip((0, height, width), sample.shape, strict=True)
    ]
    values = np.pad(sample.values, extra, "wrap")[:, :height, :width]
    coords = {
        "time": sample["time"].values,
        "y": ("y", 1000.0 * np.arange(height)[::-1], {"units": "m"}),
        "x": ("x", 1000.0 * np.arange(width), {"units": "m"}),
    }
    return xr.DataArray(values, coords, ("time", "y", "x"), "precip_rate", {"units": "mm h-1"})
