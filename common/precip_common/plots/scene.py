"""What the maps and the viewer show of a forecast, kept small as its members pass."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from precip_common.fields import Field, Forecast, Grid
from precip_common.fields.forecast import BEST, INFLOW
from precip_common.fields.times import seconds
from precip_common.plots.colours import Scale, scale_of
from precip_common.plots.geography import Geography
from precip_common.products.ground import Window, in_band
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
    """For each of a forecast's parts: `begin`, `add` each member, and `finish`.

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
    weights: Sequence[Sequence[float]] = ()  # (period, time): the hours for which a rate counts
    totals: Sequence[float] = ()  # mm, the variants of "chance"
    headline: int = 0  # the variant of "chance" that a picture shows

    def __post_init__(self) -> None:
        given = self.forecast.given
        frames = given.column.reshape(-1, *given.column.shape[-3:])[0]
        self.show("radar", "Radar" if self.leads else "Given", frames)

    def show(self, key: str, title: str, frames: np.ndarray) -> None:
        """Makes a layer of (time, y, x)."""
        part = _sampling(len(frames), self.window or _whole(frames.shape), key)
        self.layers[key] = _layer(title, self.units, frames, part)

    def begin(self, rows: slice, band: Forecast) -> None:
        """The members that follow are those of this part."""
        self._rows, self._members, self._band = rows, list[np.ndarray](), dict[str, Layer]()
        if inflow := band.maps.get(INFLOW):
            self._band[INFLOW] = _layer("", "probability", inflow.values, self._part("other"))

    def add(self, member: np.ndarray) -> None:
        """Takes the next member (time, y, x)."""
        numbers, scale = self.forecast.numbers, scale_of(self.units)
        if "main" not in self._band:
            title = "Forecast" if numbers is None else f"Member {numbers[0]}"
            self._band["main"] = _layer(title, self.units, member, self._part("main"))
        shown = min(self.forecast.count, MEMBERS)
        if numbers is not None and len(self._members) < shown:
            self._members.append(scale.code(member[:, *self._part("members", shown)]))
            if len(self._members) == shown:
                names = [f"Member {number}" for number in numbers[:shown]]
                self._band["members"] = Layer("Members", scale, np.array(self._members), names)

    def finish(self, summary: Summary | None) -> None:
        """Ends a part, with its best estimate, totals and chances if it has a summary."""
        if summary:
            self._summarise(summary)
        for key, layer in self._band.items():
            above = [self.layers[key].codes] if self._rows.start else []
            self.layers[key] = replace(layer, codes=np.concatenate([*above, layer.codes], -2))
        if self._rows.stop < len(self.forecast.grid.y) or self.periods is None:
            return
        for key in self.layers.keys() & {"total", "chance", "nearby"}:
            layer = self.layers[key]  # one more makes the code of NaN the least
            codes = _block_maximum(layer.codes + 1, self._blocks[0], -2) - 1
            self.layers[key] = replace(layer, codes=codes)
        if summary and not summary.asked.totals and "chance" in self.layers:
            first = self.layers["chance"].codes[:, 0]
            likely = ((first >= 50) & (first <= 100)).mean((1, 2)) > 1e-3  # of the map
            self.headline = max(np.flatnonzero(likely).tolist(), default=0)

    def _summarise(self, summary: Summary) -> None:
        forecast, rates, chance = summary.forecast, summary.rates, scale_of("probability")
        leads, is_ensemble = range(len(forecast.times)), forecast.count > 1
        if self.leads and (is_ensemble or BEST in forecast.maps):
            title = "Best estimate" if BEST in forecast.maps else "Matched mean"
            best = map(summary.best, leads)
            self._band["main"] = _layer(title, self.units, best, self._part("main"))
        if is_ensemble and rates.thresholds:
            part = self._part("other", len(rates.thresholds))
            codes = np.stack([chance.code(rates.exceedance((lead, *part))) for lead in leads], 1)
            names = [f"{rate:g} mm/h" for rate in rates.thresholds]
            self._band["rate_chance"] = Layer("Chance of rate", chance, codes, names)
        if summary.periods is None:
            return
        bounds = summary.periods.bounds
        self.periods = bounds[:1] if (bounds[0] == bounds[-1]).all() else bounds
        periods, totals = range(len(self.periods)), summary.totals
        self.weights = summary.periods.weights[periods].tolist()
        self.totals = totals.thresholds
        self._blocks = _sampling(len(periods), _whole(self.grid.shape), "other")
        codes = self._peaks("mm", (totals.mean(period)[None] for period in periods))
        self._band["total"] = Layer("Mean total" if is_ensemble else "Total", scale_of("mm"), codes)
        if not is_ensemble:
            return
        tallies = {"chance": (totals, "Chance of total")}
        if within := summary.asked.within:
            tallies["nearby"] = summary.nearby, f"Chance within {within:g} km"
        names = [f"{total:g} mm" for total in totals.thresholds]
        for key, (tally, title) in tallies.items():
            codes = self._peaks("probability", map(tally.exceedance, periods))
            self._band[key] = Layer(title, chance, codes, names)

    def _peaks(self, units: str, periods: Iterable[np.ndarray]) -> np.ndarray:
        """Codes of each block's highest value along rows, so that thinning hides no warning."""
        shown = in_band(self.window or _whole(self.forecast.shape), self._rows)
        blocks = [_block_maximum(maps[:, *shown], self._blocks[1], -1) for maps in periods]
        return scale_of(units).code(np.stack(blocks, 1))

    def _part(self, key: str, variants: int = 1) -> Window:
        """The band's rows and columns that a layer by lead shows."""
        frames, *shape = self.forecast.shape
        return in_band(_sampling(variants * frames, self.window or _whole(shape), key), self._rows)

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


def _layer(title: str, units: str, frames: Iterable[np.ndarray], part: Window) -> Layer:
    scale = scale_of(units)
    return Layer(title, scale, np.array([[scale.code(frame[part]) for frame in frames]]))


def _sampling(frames: int, window: Window, key: str) -> Window:
    """Evenly spread rows and columns of a window, few enough for a layer of so many frames."""
    sides, budget = [span.stop - span.start for span in window], _VALUES.get(key, _VALUES["other"])
    stride = math.ceil(max(max(sides) / SIDE, math.sqrt(frames * math.prod(sides) / budget)))
    rows, columns = (slice(min(s.start + stride // 2, s.stop - 1), s.stop, stride) for s in window)
    return rows, columns


def _whole(shape: Sequence[int]) -> Window:
    return slice(0, shape[-2]), slice(0, shape[-1])


def _block_maximum(values: np.ndarray, part: slice, axis: int) -> np.ndarray:
    """Along an axis, the most in a block around each index of `part`."""
    values, count = np.moveaxis(values, axis, -1), len(range(values.shape[axis])[part])
    most = values[..., :: part.step][..., :count].copy("K")
    for offset in range(1, part.step):
        others = values[..., offset :: part.step][..., :count]
        own = most[..., : others.shape[-1]]
        np.fmax(own, others, out=own)
    for rest in range(count * part.step, values.shape[-1]):  # too few for a block of their own
        most[..., -1] = np.fmax(most[..., -1], values[..., rest])
    return np.moveaxis(most, -1, axis)
