"""What a benchmark is, and the rain that benchmarks run on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from precip_common import open_sample

if TYPE_CHECKING:
    from precip_common.training.stage import Stage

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


def training_step(stage: "Stage") -> Call:
    """One update of `stage` on every device, on a batch that is already there."""
    from precip_common.training.devices import make_mesh
    from precip_common.training.feed import batches
    from precip_common.training.step import Steps

    steps = Steps(stage, make_mesh())
    batch = next(batches(stage.train_data, 0, stage.settings.batch, stage.settings, steps.mesh))
    state = steps.state(steps.init())

    def step() -> object:
        nonlocal state
        state, terms = steps.train(state, batch)
        return state, terms

    return step
