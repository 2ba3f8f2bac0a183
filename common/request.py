"""What the command line asks of `predict` and `evaluate`, and the frames that go with it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from precip_common.datasets.sample import open_sample
from precip_common.datasets.series import wettest
from precip_common.errors import InputError
from precip_common.fields import open_rain
from precip_common.fields.times import SLACK, seconds, snap

SAMPLE_HISTORY = 8  # frames of the sample that come before its forecast, at least


@dataclass(frozen=True)
class Request:
    """None leaves the choice to the system."""

    output: Path  # the file to predict into, or the report's folder
    input: list[str] | None = None
    steps: int | None = None
    members: int | None = None
    seed: int = 0
    terrain: str | None = None
    at: str | None = None
    reading: dict[str, Any] = field(default_factory=dict)  # options for `opener`
    opener: Callable[..., xr.DataArray] = open_rain

    @property
    def origin(self) -> str:
        """What `open` gives, in words."""
        return ", ".join(self.input or ["the sample"])

    def with_reading(self, **options: Any) -> "Request":
        return replace(self, reading=self.reading | options)

    def open(self) -> xr.DataArray:
        return self.opener(self.input, **self.reading) if self.input else open_sample()

    def split(self, steps: int) -> tuple[xr.DataArray, xr.DataArray]:
        """The frames up to `at`, and up to `steps` after it. The sample leaves some to score."""
        rain = self.open()
        times = rain["time"].values
        if self.at:
            count = _index_of(self.at, times) + 1
        else:
            count = len(times) if self.input else max(len(times) - steps, SAMPLE_HISTORY)
        return rain.isel(time=slice(count)), rain.isel(time=slice(count, count + steps))

    def cases(self, history: int, steps: int, count: int, size: int) -> Iterator[xr.DataArray]:
        """Windows without a gap whose forecasts do not overlap.

        There are at most `count`, each cut to its wettest `size` pixels a side; 0 means all.
        """
        rain, frames = self.open(), history + steps
        times = rain["time"].values
        regular = np.round(seconds(np.diff(times)) / (snap(times)[1] or 1)) == 1
        starts: list[int] = []
        for start in range(len(times) - frames + 1):
            apart = not starts or start >= starts[-1] + steps
            if apart and regular[start : start + frames - 1].all():
                starts.append(start)
        if not starts:
            raise InputError(
                f"Scoring needs {history} + {steps} frames without a gap, and the input has "
                f"{len(times)} in all. Add frames, or lower --steps."
            )
        for index in np.linspace(0, len(starts) - 1, min(count or len(starts), len(starts))):
            start = starts[round(index)]
            yield wettest(rain.isel(time=slice(start, start + frames)), size)


def _index_of(text: str, times: np.ndarray) -> int:
    try:
        time = pd.to_datetime(text, utc=True, format="ISO8601").tz_localize(None)
    except ValueError as error:
        raise InputError(f"--at={text} is not a time like 2018-05-10T12:00.") from error
    distance = np.abs(times - time.to_datetime64())
    if distance.min() > SLACK:
        nearest = pd.Timestamp(times[distance.argmin()])
        raise InputError(f"There is no frame at {time}. The nearest is {nearest} UTC.")
    return int(distance.argmin())
