"""An ensemble's statistics and warnings, gathered as its members pass."""

import functools
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from precip_common.errors import InputError
from precip_common.fields import Forecast, Map
from precip_common.fields.forecast import BEST, INFLOW
from precip_common.fields.limits import check_load
from precip_common.fields.times import iso, seconds
from precip_common.fields.units import RATE, THRESHOLDS
from precip_common.products import ensemble
from precip_common.products.hourly import Periods, nearby_maximum
from precip_common.products.passing import as_forecast

USUAL_TOTALS = (1.0, 5.0, 10.0, 20.0)  # mm, for pictures where none were asked for
_AXES = {
    "total": {"units": "mm", "long_name": "threshold of the total"},
    "hour": {"long_name": "hour of the forecast, from 1"},
    "percentile": {"units": "percent"},
}


@dataclass(frozen=True)
class Warnings:
    """What a summary is to say."""

    thresholds: Sequence[float] = THRESHOLDS  # mm/h
    totals: Sequence[float] = ()  # mm
    within: float = 0.0  # km
    percentiles: Sequence[float] = ()

    def __post_init__(self) -> None:
        for name, most in (("thresholds", math.inf), ("totals", math.inf), ("percentiles", 100)):
            values = tuple(dict.fromkeys(map(float, getattr(self, name))))
            if not all(math.isfinite(value) and 0 <= value <= most for value in values):
                allowed = "from 0 to 100" if most == 100 else "of 0 or more"
                raise InputError(f"{name} must be numbers {allowed}, not {list(values)}.")
            object.__setattr__(self, name, values)
        if not 0 <= self.within < math.inf or (self.within and not self.totals):
            raise InputError("within is a radius in km for totals, as in --totals 10 --within 5.")

    def check(self, forecast: Forecast) -> None:
        """Refuses totals that a forecast cannot give, and warns of those that it gives in part."""
        if not self.totals:
            return
        if (periods := Periods.of(forecast)) is None:
            raise InputError("Totals need frames at a regular step, with no gap. Add the frames.")
        if not periods.hours:
            logging.getLogger(__name__).warning(
                "The forecast is shorter than an hour, so its totals are for its whole length only."
            )


class Leads(NamedTuple):
    """A variable of the summary, still to be computed."""

    compute: Callable[[slice], np.ndarray]  # of some leads: (*axes, time, y, x)
    attrs: Mapping[str, Any]
    axes: Mapping[str, np.ndarray] = {}


class Summary:
    """Give it each member with `add`. Only totals and percentiles grow with the ensemble."""

    def __init__(self, forecast: Forecast, asked: Warnings) -> None:
        self.forecast, self.asked, self.periods = forecast, asked, Periods.of(forecast)
        needs_matching = BEST not in forecast.maps and forecast.count > 1
        kind = ensemble.Statistics if needs_matching else ensemble.Tally
        self.rates = kind((), asked.thresholds)
        self.totals = ensemble.Tally((), asked.totals or USUAL_TOTALS)
        self.nearby = ensemble.Tally((), asked.totals)
        self._member_totals: list[np.ndarray] = []
        self._members: list[np.ndarray] = []
        self._running: tuple[int, Any] = 0, np.float32(0)
        if asked.percentiles:
            check_load((forecast.count, *forecast.shape))

    def add(self, member: np.ndarray) -> None:
        """Counts one member (time, y, x)."""
        asked = self.asked
        self.rates.add(member)
        if asked.percentiles:
            self._members.append(member.astype(np.float16))
        if self.periods:
            self.totals.add(totals := self.periods.totals(member))
            if asked.totals or asked.percentiles:
                self._member_totals.append(totals[-1].copy())
            if asked.within:
                spacing = self.forecast.grid.spacing
                self.nearby.add(nearby_maximum(totals, 1000 * asked.within, spacing))

    def best(self, at: ensemble.Index) -> np.ndarray:
        """The model's best estimate or, where it has none, the matched mean."""
        if isinstance(self.rates, ensemble.Statistics):
            return self.rates.matched_mean(at)
        given = self.forecast.maps.get(BEST)
        return np.asarray(given.values[at]) if given else self.rates.mean(at)

    def by_lead(self) -> dict[str, Leads]:
        """The variables that have a time. Each is computed for the leads that are asked of it."""
        forecast, percents = self.forecast, self.asked.percentiles
        kind = "best estimate" if BEST in forecast.maps else "probability-matched ensemble mean"
        found = {
            "precip_rate": Leads(self.best, _about(RATE, kind)),
            "mean_rate": Leads(self.rates.mean, _about(RATE, "ensemble mean")),
        }
        if self.periods and self.periods.bounds[-1, 0] == forecast.reference_time:
            text = "mean total since the reference time"
            found["accumulation"] = Leads(self._accumulation, _about("mm", text))
        for rate in self.rates.thresholds:
            about = _about("1", f"share of members with at least {rate:g} mm/h")
            name = f"probability_{rate:g}".replace(".", "p")
            found[name] = Leads(functools.partial(self.rates.share, rate), about)
        if percents:
            about = _about(RATE, "percentile of the members' rates")
            axis = {"percentile": np.array(percents)}
            found["rate_percentile"] = Leads(self._percentiles, about, axis)
        return found

    def dataset(self, attrs: Mapping[str, Any], without_leads: bool = False) -> xr.Dataset:
        """The summary. `without_leads` puts zeros, which take no memory, in place of `by_lead`."""
        forecast, maps = self.forecast, {}
        for name, (compute, about, axes) in self.by_lead().items():
            shape = (*map(len, axes.values()), *forecast.shape)
            values = np.broadcast_to(0, shape) if without_leads else compute(slice(None))
            maps[name] = Map(values, {**axes, "time": forecast.times}, about)
        maps |= {name: own for name, own in forecast.maps.items() if name == INFLOW}
        result = forecast.dataset(maps | self._overall(), attrs)
        for name in _AXES.keys() & result.coords.keys():
            result[name].attrs.update(_AXES[name])
        return result

    def _accumulation(self, at: slice) -> np.ndarray:
        """Leads that are asked for in order go on from the last."""
        assert self.periods
        leads, (done, total) = range(len(self.forecast.times))[at], self._running
        if done > leads.start:
            done, total = 0, np.float32(0)
        result = np.empty((len(leads), *self.forecast.grid.shape), np.float32)
        for lead in range(done, leads.stop):
            total = total + self.rates.mean(lead) * self.periods.weights[-1, lead]
            if lead in leads:
                result[leads.index(lead)] = total
        self._running = leads.stop, total
        return result

    def _percentiles(self, at: slice) -> np.ndarray:
        leads = range(len(self.forecast.times))[at]
        frames = (np.array([member[lead] for member in self._members]) for lead in leads)
        return np.stack([ensemble.percentiles(each, self.asked.percentiles) for each in frames], 1)

    def _overall(self) -> dict[str, Map]:
        asked, periods, maps = self.asked, self.periods, {}
        if asked.thresholds and self.forecast.times[0] > self.forecast.reference_time:
            text = f"first lead at which half the members have {min(asked.thresholds):g} mm/h"
            maps["rain_start"] = _map(self.rain_start(), {}, "min", text)
        if not (periods and self._member_totals):
            return maps
        span = "from {} to {} UTC".format(*map(iso, periods.bounds[-1]))
        totals, numbers = np.array(self._member_totals), self.forecast.numbers
        member = {"member": np.arange(1) if numbers is None else numbers}
        maps["member_total"] = _map(totals, member, "mm", f"total {span}")
        if asked.percentiles:
            values = ensemble.percentiles(totals, asked.percentiles)
            axis = {"percentile": np.array(asked.percentiles)}
            maps["total_percentile"] = _map(values, axis, "mm", f"percentile of the totals {span}")
        tallies = {"": (self.totals, "")} if asked.totals else {}
        if asked.within:
            tallies["_within"] = self.nearby, f" somewhere within {asked.within:g} km"
        total, hour = {"total": np.array(asked.totals)}, {"hour": np.arange(periods.hours) + 1}
        for ending, (tally, where) in tallies.items():
            chance, text = tally.exceedance(), f"share of members with at least the total{where}"
            name = f"total_probability{ending}"
            maps[f"overall_{name}"] = _map(chance[:, -1], total, "1", f"{text} {span}")
            if periods.hours:
                maps[name] = _map(chance[:, :-1], total | hour, "1", f"{text} in each hour {span}")
        return maps

    def rain_start(self) -> np.ndarray:
        """(y, x): minutes until half the members first reach the lowest threshold; else NaN."""
        forecast, lowest = self.forecast, min(self.rates.thresholds)
        start = np.full(forecast.grid.shape, np.nan, np.float32)
        for lead, time in reversed(list(enumerate(forecast.times))):
            minutes = seconds(time - forecast.reference_time) / 60
            start[self.rates.share(lowest, lead) >= 0.5] = minutes
        return start


def _about(units: str, text: str) -> dict[str, str]:
    return {"units": units, "long_name": text}


def _map(values: np.ndarray, leading: dict, units: str, text: str) -> Map:
    return Map(values, leading, _about(units, text))


def summarise(
    forecast: xr.Dataset | xr.DataArray,
    thresholds: Sequence[float] = THRESHOLDS,
    *,
    totals: Sequence[float] = (),
    within: float = 0.0,
    percentiles: Sequence[float] = (),
) -> xr.Dataset:
    """The variables of a summary file, for any forecast ([member,] time, y, x).

    `forecast` is read one member at a time, so it may be an open file larger than memory.

    Args:
        thresholds: rates in mm/h, each of which gives a `probability_RATE` (time, y, x).
        totals: mm, for `total_probability` (total, hour, y, x) in each whole hour,
            `overall_total_probability` (total, y, x) and `member_total` (member, y, x).
        within: km. Adds the same chances for anywhere that near, as `..._within`.
        percentiles: from 0 to 100, for `rate_percentile` and `total_percentile`.
    """
    read = as_forecast(forecast)
    (asked := Warnings(thresholds, totals, within, percentiles)).check(read)
    summary = Summary(read, asked)
    for member in read.members:
        summary.add(member)
    return summary.dataset(forecast.attrs if isinstance(forecast, xr.Dataset) else {})
