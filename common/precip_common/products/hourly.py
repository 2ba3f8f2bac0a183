"""Rain totals over each whole hour of a forecast and over all of it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from precip_common.fields import Forecast
from precip_common.fields.times import HOUR, duration, seconds


@dataclass(frozen=True)
class Periods:
    """The forecast's first hour, its second and so on, and last the whole forecast."""

    bounds: np.ndarray  # (period, 2): start and end
    weights: np.ndarray  # (period, time): the hours for which each rate counts

    @classmethod
    def of(cls, forecast: Forecast) -> Self | None:
        """Each rate holds for the step before its time. None where times leave a gap."""
        times = forecast.times
        step = forecast.given.step or float(seconds(times[0] - forecast.reference_time))
        if step <= 0 or (np.abs(seconds(np.diff(times)) - step) > 1).any():
            return None
        edges = step * np.arange(len(times) + 1)
        starts = HOUR * np.arange(edges[-1] // HOUR)
        spans = np.array([*zip(starts, starts + HOUR, strict=True), (0, edges[-1])])
        overlap = np.diff(edges.clip(spans[:, :1], spans[:, 1:]))
        return cls(times[0] + duration(spans - step), (overlap / HOUR).astype(np.float32))

    @property
    def hours(self) -> int:
        """How many whole hours there are."""
        return len(self.bounds) - 1

    def totals(self, rates: np.ndarray) -> np.ndarray:
        """(time, ...) in mm/h -> (period, ...) in mm; unknown if a rate in the period is."""
        totals = np.zeros((len(self.weights), *rates.shape[1:]), np.float32)
        for total, weights in zip(totals, self.weights, strict=True):
            # Scaled once, at the end, so that an hour of 10 mm/h is 10 mm and not just under.
            shares = weights / weights.max()
            for time in np.flatnonzero(shares):
                total += rates[time] if shares[time] == 1 else shares[time] * rates[time]
            total *= round(HOUR * float(weights.max()), 3)
            total /= HOUR
        return totals


def nearby_maximum(values: np.ndarray, radius: float, spacing: tuple[float, float]) -> np.ndarray:
    """(..., y, x): the most within `radius` metres of each known pixel.

    A disc is a stack of rows that widen towards its middle, so the cost grows with the radius
    and not with the area.
    """
    (dy, dx), (height, width) = spacing, values.shape[-2:]
    result, row, reach = values.copy(), values.copy(), 0
    for shift in range(min(int(radius / dy), height - 1), -1, -1):
        while reach < min(int(np.sqrt(max(radius**2 - (shift * dy) ** 2, 0)) / dx), width - 1):
            reach += 1
            np.fmax(row[..., reach:], values[..., :-reach], out=row[..., reach:])
            np.fmax(row[..., :-reach], values[..., reach:], out=row[..., :-reach])
        south, north = np.s_[..., shift:, :], np.s_[..., : height - shift, :]
        np.fmax(result[south], row[north], out=result[south])
        np.fmax(result[north], row[south], out=result[north])
    result[np.isnan(values)] = np.nan
    return result
