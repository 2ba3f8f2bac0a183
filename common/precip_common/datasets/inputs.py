"""The frames that `--input` names, or else the sample's."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from precip_common.datasets.cases import spread, wettest
from precip_common.errors import InputError
from precip_common.fields import Field, rate_to_dbz, to_field
from precip_common.fields.field import ALL
from precip_common.fields.header import Header
from precip_common.fields.times import SLACK, seconds, snap
from precip_common.fields.units import WET
from precip_common.settings import EvaluationSettings

SAMPLE_HISTORY = 8  # frames of the sample that come before its forecast, at least
Opener = Callable[..., xr.DataArray]  # with the arguments of `open_rain`


@dataclass(frozen=True)
class Inputs:
    """A series to forecast from, which is also a `DataSource`."""

    rain: xr.DataArray
    files: list[str]  # as the user named them; none for the sample
    quantity: str = "rain"  # as for `to_field`
    at: str | None = None  # the forecast's start

    def origin(self, choice: EvaluationSettings) -> str:
        """See `DataSource`."""
        return ", ".join(self.files or ["the sample"])

    def split(self, steps: int) -> tuple[xr.DataArray, xr.DataArray]:
        """The frames up to `at`, and up to `steps` after it. The sample leaves some to score."""
        times = self.rain["time"].values
        if self.at:
            count = _index_of(self.at, times) + 1
        else:
            count = len(times) if self.files else max(len(times) - steps, SAMPLE_HISTORY)
        return self.rain.isel(time=slice(count)), self.rain.isel(time=slice(count, count + steps))

    def cases(self, frames: int, choice: EvaluationSettings, apart: int = 1) -> Iterator[Field]:
        """Windows without a gap, whose starts are at least `apart` frames from each other."""
        times = self.rain["time"].values
        regular = np.round(seconds(np.diff(times)) / (snap(times)[1] or 1)) == 1
        starts: list[int] = []
        for start in range(len(times) - frames + 1):
            if (not starts or start >= starts[-1] + apart) and regular[start:][: frames - 1].all():
                starts.append(start)
        if not starts:
            raise InputError(
                f"Scoring needs {frames} frames without a gap, and the input has "
                f"{len(times)} in all. Add frames, or lower --steps."
            )
        wet = float(rate_to_dbz(WET)) if self.quantity == "dbz" else WET
        for start in np.array(starts)[spread(len(starts), choice.cases)]:
            rain = self.rain.isel(time=slice(start, start + frames))
            field = to_field(rain, quantity=self.quantity)
            if field.members is not None or Header.of(rain, native=True).is_forecast:
                raise InputError("A forecast cannot be the truth of a score; give observations.")
            yield field.part(ALL, *wettest(field, choice.size, wet))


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
