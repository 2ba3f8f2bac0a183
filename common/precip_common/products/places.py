"""Rain at points and over polygons, for each member and time."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
import xarray as xr

from precip_common.errors import InputError
from precip_common.fields import Forecast, Grid
from precip_common.fields.forecast import BEST
from precip_common.fields.notes import listed
from precip_common.products.ground import to_cells
from precip_common.products.hourly import Periods
from precip_common.products.passing import as_forecast
from precip_common.products.shapes import Shapes, read_shapes

LEAST_SEEN = 0.5  # of a polygon's area; with less, its rain is unknown
_NAMED = 20  # places in a message
_EDGE = 0.02  # degrees: a longer edge is divided, since it bends on a map


def read_places(path: str | Path) -> Shapes:
    """Points and polygons by name: GeoJSON, or CSV with name, lat and lon, or name and wkt."""
    places = read_shapes(path)
    for name, shape in places.items():
        if not shape.area and shapely.get_num_coordinates(shape) > 1:
            raise InputError(f"{path}: {name} is a {shape.geom_type}. Give a point or a polygon.")
    return places


def on_grid(shape: shapely.Geometry, grid: Grid) -> shapely.Geometry:
    """A shape in columns and rows; empty where the projection does not reach."""
    moved = shapely.transform(shapely.segmentize(shape, _EDGE), lambda at: to_cells(grid, at))
    return moved if np.isfinite(moved.bounds).all() else shapely.Point()


class Footprint:
    """The cells under a place, each with its share of the place's area."""

    def __init__(self, shape: shapely.Geometry, grid: Grid) -> None:
        placed, (height, width) = on_grid(shape, grid), grid.shape
        rows, columns, shares = np.empty(0, int), np.empty(0, int), np.empty(0)
        if placed.area:
            placed = shapely.make_valid(placed, method="structure")
            rows, columns, shares = _coverage(placed, height, width)
            shares /= placed.area
        elif not placed.is_empty:
            column, row = placed.bounds[:2]
            if 0 <= row < height and 0 <= column < width:
                rows, columns, shares = np.array([int(row)]), np.array([int(column)]), np.ones(1)
        if len(rows) and grid.crs and grid.crs.is_geographic:  # cells narrow towards the poles
            areas = shares * np.cos(np.radians(grid.y[rows]))
            shares = areas * shares.sum() / areas.sum()
        self.rows, self.columns, self.shares = rows, columns, shares

    def sums(self, frames: np.ndarray, top: int = 0) -> np.ndarray:
        """(..., y, x) from row `top` on -> (2, ...): the weighted rain, and the known share."""
        own = slice(*np.searchsorted(self.rows, (top, top + frames.shape[-2])))
        values = frames[..., self.rows[own] - top, self.columns[own]]
        return np.stack([np.nan_to_num(values), ~np.isnan(values)]) @ self.shares[own]


def _coverage(polygon: shapely.Geometry, height: int, width: int) -> tuple[np.ndarray, ...]:
    """Rows, columns and covered areas. Only the cells on the outline need an intersection."""
    west, north, east, south = polygon.bounds
    columns = np.arange(max(int(west), 0), min(int(east) + 1, width))
    found = [(np.empty(0, int), np.empty(0, int), np.empty(0))]
    shapely.prepare(polygon)
    for row in range(max(int(north), 0), min(int(south) + 1, height)):
        cells = shapely.box(columns, row, columns + 1, row + 1)
        areas = shapely.covers(polygon, cells).astype(float)
        edge = shapely.intersects(polygon, cells) & (areas == 0)
        strip = polygon.intersection(shapely.box(west, row, east, row + 1))
        areas[edge] = shapely.area(shapely.intersection(strip, cells[edge]))
        found.append((np.full(len(columns), row)[areas > 0], columns[areas > 0], areas[areas > 0]))
    return tuple(map(np.concatenate, zip(*found, strict=True)))


class PlaceSeries:
    """`begin` each of a forecast's parts, and `add` its members. `notes` name badly seen places."""

    def __init__(self, forecast: Forecast, places: Shapes) -> None:
        self.forecast, self.places = forecast, places
        self._members = np.zeros((forecast.count, 2, len(places), len(forecast.times)))
        self._best: np.ndarray | None = None
        self._footprints = [Footprint(shape, forecast.grid) for shape in places.values()]
        given, prints = forecast.given, self._footprints
        outside = [name for name, f in zip(places, prints, strict=True) if not len(f.shares)]
        if len(outside) == len(places):
            raise InputError(
                f"Every place is outside the grid: {listed(outside, _NAMED)}. Check that latitude "
                "and longitude are not swapped."
            )
        if given.grid.shape != forecast.grid.shape:
            prints = [Footprint(shape, given.grid) for shape in places.values()]
        frames = given.column.reshape(-1, *given.column.shape[-3:])[0]
        self._radar = _sums(prints, frames)
        unseen = [
            f"{name} ({seen:.0%})"
            for name, seen in zip(places, self._radar[1, :, -1], strict=True)
            if seen < 0.99 and name not in outside
        ]
        notes = {"places_outside": outside, "places_partly_seen": unseen}
        self.notes = {key: ", ".join(names) for key, names in notes.items() if names}
        log = logging.getLogger(__name__)
        if outside:
            log.warning("Outside the grid, so without values: %s.", listed(outside, _NAMED))
        if unseen:
            log.warning("The radar sees only part of these places: %s.", listed(unseen, _NAMED))

    def begin(self, rows: slice, band: Forecast) -> None:
        """The members that follow are those of this part."""
        self._top, self._waiting = rows.start, iter(self._members)
        if best := band.maps.get(BEST):
            sums = _sums(self._footprints, best.values, rows.start)
            self._best = sums if self._best is None else self._best + sums

    def add(self, member: np.ndarray) -> None:
        """Takes the next member (time, y, x)."""
        next(self._waiting)[:] += _sums(self._footprints, member, self._top)

    @property
    def values(self) -> np.ndarray:
        """(place, member, time)."""
        return _means(self._members.transpose(1, 2, 0, 3))

    @property
    def others(self) -> dict[str, np.ndarray]:
        """(place, time) of the radar and of any best estimate, to draw beside the members."""
        sums = {"radar": self._radar, "main": self._best}
        return {name: _means(each) for name, each in sums.items() if each is not None}

    def table(self) -> pd.DataFrame:
        """The columns place, member, time and precip_rate. A lone forecast is member 0."""
        numbers = self.forecast.numbers
        axes = [list(self.places), [0] if numbers is None else numbers, self.forecast.times]
        index = pd.MultiIndex.from_product(axes, names=["place", "member", "time"])
        return pd.DataFrame({"precip_rate": self.values.ravel()}, index).reset_index()

    def chances(self, totals: Sequence[float]) -> pd.DataFrame:
        """The columns place, start, end, total and probability: each hour, then the whole."""
        periods = Periods.of(self.forecast)
        assert periods
        sums = periods.totals(np.moveaxis(self.values, -1, 0))
        spans = dict(zip(map(tuple, periods.bounds), sums, strict=True))  # one hour is the whole
        rows = []
        for index, place in enumerate(self.places):
            for span, members in spans.items():
                known = members[index][~np.isnan(members[index])]
                for total in totals:
                    chance = np.mean(known >= total) if len(known) else np.nan
                    rows.append((place, *span, total, chance))
        return pd.DataFrame(rows, columns=["place", "start", "end", "total", "probability"])


def _sums(footprints: Sequence[Footprint], frames: np.ndarray, top: int = 0) -> np.ndarray:
    return np.stack([footprint.sums(frames, top) for footprint in footprints], 1)


def _means(sums: np.ndarray) -> np.ndarray:
    return (sums[0] / np.where(sums[1] >= LEAST_SEEN, sums[1], np.nan)).astype(np.float32)


def write_table(table: pd.DataFrame, path: Path) -> None:
    """CSV with times in UTC. A name that a spreadsheet would run as a formula gets a `'`."""
    table.assign(place=table["place"].str.replace(r"^(?=\s*[-+=@])", "'", regex=True)).to_csv(
        path, index=False, date_format="%Y-%m-%dT%H:%M:%SZ"
    )


def place_series(forecast: xr.Dataset | xr.DataArray, places: str | Path | Shapes) -> pd.DataFrame:
    """Any forecast ([member,] time, y, x) as the columns place, member, time and precip_rate.

    `places` is a file for `read_places`, or shapely geometries in degrees by name. A point takes
    its cell's value, and a polygon the area-weighted mean of its known cells.
    """
    read = as_forecast(forecast)
    series = PlaceSeries(read, places if isinstance(places, dict) else read_places(places))
    series.begin(*next(read.parts()))
    for member in read.members:
        series.add(member)
    table = series.table()
    table.attrs.update(series.notes)
    return table
