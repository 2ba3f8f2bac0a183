"""Accumulations whose period is not plain: running totals, and totals that state none."""

import functools
import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from precip_common.errors import InputError
from precip_common.fields.header import Header
from precip_common.fields.notes import assume, logger
from precip_common.fields.times import SLACK, iso, seconds
from precip_common.fields.units import MAX_RATE, rate_scale

MODEL_TOTAL = "model_total"  # an attribute: it may be a running total; if not, its seconds or 0
DESCRIBED = "described_period"  # an attribute: the seconds that its name or description suggests
_SAMPLES = 5  # frames that are compared, in a series or in each of as many days
Depths = Callable[[int], np.ndarray]  # one frame's total in mm, by its index


@dataclass(frozen=True)
class Differences:
    """How running totals become rates."""

    times: np.ndarray
    earlier: np.ndarray  # for each frame, the one to subtract; -1 for none
    periods: np.ndarray  # the seconds that the difference covers; NaN where unknown

    @classmethod
    def of(cls, times: np.ndarray, starts: np.ndarray, step: float | None) -> Differences:
        """Frames follow on from each other where their `starts` agree, or are unknown (NaT)."""
        follows = np.append(False, ~(np.abs(np.diff(starts)) > SLACK))
        periods = np.where(
            follows, seconds(np.diff(times, prepend=times[0])), seconds(times - starts)
        )
        # The first of a chain may hold many steps' rain, which is not that frame's.
        first = ~follows & np.append(follows[1:], False)
        periods[(periods <= 0) | first & (periods > 1.5 * (step or np.inf))] = np.nan
        if np.isnan(periods).all():
            raise InputError(
                "It is a running total, and one frame of that gives no rate. Give the next too."
            )
        return cls(times, np.where(follows, np.arange(len(times)) - 1, -1), periods)

    def rate(self, index: int, depths: Depths) -> np.ndarray:
        """One frame in mm/h."""
        before = depths(int(self.earlier[index])) if self.earlier[index] >= 0 else np.float32(0)
        change = depths(index) - before
        if (change < -_noise(before)).any():
            logger.warning("The running total restarts at %s: a gap.", iso(self.times[index]))
            change[...] = np.nan
        rate = np.maximum(change, 0) * np.float32(3600 / self.periods[index])
        rate[rate > MAX_RATE] = np.nan
        return rate


def settle(
    header: Header,
    times: np.ndarray,
    depths: Depths,
    stated: float | None,
    step: float | None,
    notes: dict[str, Any],
) -> float | Differences:
    """The seconds in each total of a series that does not state them, or else its differences.

    `stated` is the user's period, and `step` the time between frames.
    """
    assert header.unit is not None
    usual = header.variable.attrs.get(MODEL_TOTAL)
    # A shorter period than the step is no evidence: a sum over time keeps its terms' description.
    described = max(header.variable.attrs.get(DESCRIBED) or 0, step or 0)
    rate_scale(header.unit, period := stated or usual or described)
    if header.unit.running is False:
        return stated or step or period
    depths, everything = functools.lru_cache(2)(depths), np.arange(len(times))
    if usual is None:
        if len(times) > 3 and _rises([everything], depths) >= 3:
            raise InputError(
                "Its values never fall, so it looks like a running total. State which it is with "
                "--units: 'mm since start' or 'mm per step' (or the same with its own unit)."
            )
    else:
        days = (times - SLACK).astype("M8[D]").astype(times.dtype)
        runs = np.split(everything, np.flatnonzero(np.diff(days)) + 1)
        if len(runs) > 1 and _rises([everything], depths):
            assume(notes, "The totals never fall, so they are read as running totals.")
            return Differences.of(times, np.full_like(times, np.datetime64("NaT", "ns")), step)
        if _rises([runs[index] for index in _spread(len(runs))], depths):
            assume(notes, "The totals never fall in a day, so they are read as running from 0 UTC.")
            return Differences.of(times, days, step)
    if not stated:
        period = min(period, step or period) if usual else period
        source = "as ERA5's do" if usual else "by their description"
        source = "their time step" if period == step else source
        assume(
            notes,
            f"The totals state no period, and are taken to cover {period / 60:g} min ({source}). "
            "State it with --time_step.",
        )
    return period


def _spread(count: int) -> np.ndarray:
    """A few indices, with the last two."""
    return np.unique([*np.linspace(0, count - 1, _SAMPLES).astype(int), max(count - 2, 0)])


def _noise(depth: Any) -> float:
    """Millimetres by which packing may make a running total fall."""
    return 0.01 + 1e-4 * float(np.fmax.reduce(depth, axis=None, initial=0))


def _rises(runs: Iterable[np.ndarray], depths: Depths) -> int:
    """How often sampled frames add to the rain before them; 0 if any pixel ever falls."""
    count = 0
    for run in runs:
        for later, earlier in itertools.pairwise(run[_spread(len(run))][::-1].tolist()):
            change = depths(later) - (before := depths(earlier))
            noise = _noise(before)
            if (change < -noise).any():
                return 0
            count += bool((change > noise).any() and (before > noise).any())
    return count
