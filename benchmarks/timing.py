"""What a benchmark is, how it is timed, and the rain that it runs on."""

import resource
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import xarray as xr

from precip_common import open_sample

Call = Callable[[], Any]
ENOUGH = 4.0  # seconds of warm calls, after which no more are started
TOO_LONG = 25.0  # the same, while there are fewer than three
SLOW = 15.0  # seconds of a peer's first call, in which its start-up is lost


@dataclass(frozen=True)
class Case:
    """`prepare` and `peer` build their inputs and return the call to time."""

    name: str
    prepare: Callable[[], Call]
    peer: Callable[[], Call] | None = None
    peer_name: str = ""
    note: Callable[[Any, float], str] | None = None  # from a warm call's result and seconds


def timed(call: Call) -> tuple[float, Any]:
    start = time.perf_counter()
    result = jax.block_until_ready(call())
    return time.perf_counter() - start, result


def warm(call: Call) -> tuple[float, Any]:
    """The median seconds of up to 100 calls, and the last one's result."""
    times: list[float] = []
    while len(times) < 100 and sum(times) < (ENOUGH if len(times) >= 3 else TOO_LONG):
        result = None  # or two results would count in the memory
        seconds, result = timed(call)
        times.append(seconds)
    return statistics.median(times), result


def measure(case: Case) -> list[str]:
    """The cells of a row: cold, warm, memory, and the peer or the note."""
    call = case.prepare()
    cold = timed(call)[0]
    seconds, result = warm(call)
    usage = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    memory = max(u.ru_maxrss for u in usage) * (1 if sys.platform == "darwin" else 1024) / 1e9
    remarks = [case.note(result, seconds)] if case.note else []
    del call, result
    if case.peer:
        peer = case.peer()
        first = timed(peer)[0]
        theirs = first if first > SLOW else warm(peer)[0]
        remarks.insert(0, f"{case.peer_name} {theirs:.3g} s: **{theirs / seconds:.2g}x**")
    return [f"{cold:.3g}", f"{seconds:.3g}", f"{memory:.1f}", "; ".join(remarks)]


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
