"""What the maps and the viewer show of a forecast, kept small as its members pass."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from precip_common.fields import Field, Forecast, Grid
from precip_common.fields.times import seconds
from precip_common.plots.colours import Scale, scale_of
from precip_common.plots.geography import Geography
from precip_common.products.ground import Window
from precip_common.products.passing import BEST, INFLOW
from precip_common.products.summary import Summary

SIDE = 1024  # pixels along a layer's longer side, at most
MEMBERS = 16  # that are shown
_VALUES = {"main": 20e6, "members": 12e6, "other": 6e6}  # in a layer, whatever the grid
_RIM = 16  # cells
_PLAIN = ("seed", "sampler", "terrain", "factor")  # attributes that lower no trust


@dataclass(frozen=True)
class Layer:
    """Frames of one quantity, at the forecast's times or for its periods."""

    title: str
    scale: Scale
    codes: np.ndarray  # (variant, frame, y, x), over the whole map
    variants: Sequence[str] = ("",)


@dataclass
class Scene:
    """Give it each member with `add`, and then any summary with `finish`.

    `layers` has "radar" (what was given) and "main", and may have "members", "observed", "inflow",
    "rate_chance", and by period "total", "chance" and "nearby".
    """

    forecast: Forecast
    window: Window | None  # the rows and columns that are shown; None for all
    geography: Geography  # of those
    title: str
    units: str
    about: Mapping[str, str]  # the model's attributes
    leads: bool = True  # whether the forecast's times follow the given ones
    layers: dict[str, Layer] = field(default_factory=dict)
    periods: np.ndarray | None = None  # (period, 2): each hour and, unless equal, the whole
    headline: int = 0  # the variant of "chance" that a picture shows

    def __post_init__(self) -> None:
        given, self._members = self.forecast.given, list[np.ndarray]()
        frames = given.column.reshape(-1, *given.column.shape[-3:])[0]
        self.show("radar", "Radar" if self.leads else "Given", frames)
        if inflow := self.forecast.maps.get(INFLOW):
            self.show(INFLOW, "", inflow.values, "probability")

    def show(self, key: str, title: str, frames: np.ndarray, units: str = "") -> None:
        """Makes a layer of (time, y, x)."""
        scale, part = scale_of(units or self.units), self._part(frames.shape, key)
        codes = np.array([[scale.code(frame[part]) for frame in frames]])
        self.layers[key] = Layer(title, scale, codes)

    def add(self, member: np.ndarray) -> None:
        """Takes the next member (time, y, x)."""
        numbers, scale = self.forecast.numbers, scale_of(self.units)
        if "main" not in self.layers:
            self.show("main", "Forecast" if numbers is None else f"Member {numbers[0]}", member)
        shown = min(self.forecast.count, MEMBERS)
        if numbers is not None and len(self._members) < shown:
            part = self._part((shown, *member.shape), "members")
            self._members.append(scale.code(member[:, *part]))
            if len(self._members) == shown:
                names = [f"Member {number}" for number in numbers[:shown]]
                self.layers["members"] = Layer("Members", scale, np.array(self._members), names)

    def finish(self, summary: Summary) -> None:
        """Adds the best estimate, the totals and the chances."""
        forecast, rates, chance = self.forecast, summary.rates, scale_of("probability")
        leads, is_ensemble = range(len(forecast.times)), forecast.count > 1
        if self.leads and (is_ensemble or BEST in forecast.maps):
            part, scale = self._part(forecast.shape, "main"), scale_of(self.units)
            codes = np.array([[scale.code(summary.best(lead)[part]) for lead in leads]])
            title = "Best estimate" if BEST in forecast.maps else "Matched mean"
            self.layers["main"] = Layer(title, scale, codes)
        if is_ensemble and rates.thresholds:
            part = self._part((len(rates.thresholds), *forecast.shape), "other")
            codes = np.stack([chance.code(rates.exceedance((lead, *part))) for lead in leads], 1)
            names = [f"{rate:g} mm/h" for rate in rates.thresholds]
            self.layers["rate_chance"] = Layer("Chance of rate", chance, codes, names)
        if summary.periods is None:
            return
        bounds = summary.periods.bounds
        self.periods = bounds[:1] if (bounds[0] == bounds[-1]).all() else bounds
        periods, totals = range(len(self.periods)), summary.totals
        codes = self._peaks("mm", ([totals.mean(period)] for period in periods), len(periods))
        self.layers["total"] = Layer(
            "Mean total" if is_ensemble else "Total", scale_of("mm"), codes
        )
        if not is_ensemble:
            return
        tallies = {"chance": (totals, "Chance of total")}
        if within := summary.asked.within:
            tallies["nearby"] = summary.nearby, f"Chance within {within:g} km"
        names = [f"{total:g} mm" for total in totals.thresholds]
        for key, (tally, title) in tallies.items():
            codes = self._peaks("probability", map(tally.exceedance, periods), len(periods))
            self.layers[key] = Layer(title, chance, codes, names)
        if not summary.asked.totals:  # the most that is likely over a thousandth of the map
            first = self.layers["chance"].codes[:, 0]
            likely = ((first >= 50) & (first <= 100)).mean((1, 2)) > 1e-3
            self.headline = max(np.flatnonzero(likely).tolist(), default=0)

    def _peaks(self, units: str, periods: Iterable[Iterable[np.ndarray]], count: int) -> np.ndarray:
        """Codes of each block's highest value, so that thinning hides no warning."""
        window, part = self.window or ..., _sampling(count, _whole(self.grid.shape), "other")
        blocks = [[_block_maximum(frame[window], part) for frame in frames] for frames in periods]
        return scale_of(units).code(np.array(blocks).swapaxes(0, 1))

    def _part(self, shape: Sequence[int], key: str) -> Window:
        return _sampling(math.prod(shape[:-2]), self.window or _whole(shape), key)

    @property
    def grid(self) -> Grid:
        """That of the map."""
        return self.forecast.grid.cropped(*self.window) if self.window else self.forecast.grid

    @property
    def start(self) -> np.datetime64:
        """The forecast's reference time."""
        return self.forecast.reference_time

    @property
    def subtitle(self) -> str:
        """The start, the ensemble and the grid, in a line."""
        forecast, (dy, dx) = self.forecast, self.forecast.grid.spacing
        is_forecast = self.leads or forecast.given.reference_time is not None
        parts = [f"{'Start' if is_forecast else 'Up to'} {stamp(self.start)}"]
        parts += [f"{forecast.count} members"] * (forecast.count > 1)
        side = math.sqrt(dy * dx)
        parts.append(f"{side / 1000:.2g} km grid" if side >= 995 else f"{side:.0f} m grid")
        return "  ·  ".join(part.replace(" ", "\N{NO-BREAK SPACE}") for part in parts)

    @property
    def source(self) -> str:
        """The model and the base map's credit."""
        model = f"{self.about['model']}, weights {self.about['model_weights']}"
        return f"precip-jax: {model}. {self.geography.credit}".strip()

    @property
    def notes(self) -> list[str]:
        """Whatever lowers trust in the forecast."""
        attrs = self.forecast.given.attrs | self.forecast.attrs
        attrs |= {name: text for name, text in self.about.items() if name == "model_unfinished"}
        return [
            f"{name.replace('_', ' ').capitalize()}: {value}"
            for name, value in attrs.items()
            if isinstance(value, str) and name not in _PLAIN
        ]

    def lead(self, time: np.datetime64) -> str:
        """Such as "+1 h 30 min"."""
        minutes = float(seconds(time - self.start)) / 60
        hours, rest = divmod(abs(minutes), 60)
        parts = [f"{hours:g} h"] * bool(hours) + [f"{rest:.3g} min"] * bool(rest or not hours)
        return ("\N{MINUS SIGN}" if minutes < 0 else "+") + " ".join(parts)


def stamp(time: np.datetime64) -> str:
    """Such as "Fri 15 May 2015, 16:00 UTC"."""
    return f"{pd.Timestamp(time):%a %d %b %Y, %H:%M} UTC"


def clock(*times: np.datetime64) -> str:
    """Such as "16:00 UTC", or a span of two times."""
    return "\N{EN DASH}".join(f"{pd.Timestamp(time):%H:%M}" for time in times) + " UTC"


def coverage(given: Field) -> Window:
    """The part of the grid that the radars see, with a rim. A composite may be mostly beyond."""
    seen, spans = ~np.isnan(given.values).reshape(-1, *given.grid.shape).all(0), []
    for profile in seen.any(1), seen.any(0):
        first, last = np.flatnonzero(profile | ~profile.any())[[0, -1]] // _RIM * _RIM
        spans.append(slice(max(first - _RIM, 0), min(last + 2 * _RIM, len(profile))))
    return spans[0], spans[1]


def _sampling(frames: int, window: Window, key: str) -> Window:
    """Evenly spread rows and columns of a window, few enough for a layer of so many frames."""
    sides, budget = [span.stop - span.start for span in window], _VALUES.get(key, _VALUES["other"])
    stride = math.ceil(max(max(sides) / SIDE, math.sqrt(frames * math.prod(sides) / budget)))
    rows, columns = (slice(min(s.start + stride // 2, s.stop - 1), s.stop, stride) for s in window)
    return rows, columns


def _whole(shape: Sequence[int]) -> Window:
    return slice(0, shape[-2]), slice(0, shape[-1])


def _block_maximum(frame: np.ndarray, part: Window) -> np.ndarray:
    for axis, each in enumerate(part):
        side = frame.shape[axis]
        starts = each.step * np.arange(len(range(side)[each]))
        taken = frame.take(starts, axis)
        for offset in range(1, each.step):
            np.fmax(taken, frame.take(starts + offset, axis, mode="clip"), out=taken)
        for rest in range(starts[-1] + each.step, side):  # too few for a block of their own
            last = (slice(None),) * axis + (-1,)
            taken[last] = np.fmax(taken[last], frame.take(rest, axis))
        frame = taken
    return frame
