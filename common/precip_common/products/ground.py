"""Between degrees on the Earth and a grid's cells, counted from its north-west corner."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence

import numpy as np
import pyproj

from precip_common.errors import InputError
from precip_common.fields import Band, Forecast, Grid
from precip_common.fields.field import ALL

Window = tuple[slice, slice]  # north-up rows and columns


def is_placed(grid: Grid) -> bool:
    """Whether a projection, or each cell's own position, says where the grid is."""
    return bool(grid.crs or grid.positions)


def to_cells(grid: Grid, degrees: np.ndarray) -> np.ndarray:
    """(n, 2) longitudes and latitudes -> (n, 2) columns and rows; a centre is at a half."""
    if not is_placed(grid):
        raise InputError(
            "The input has no projection, so nothing can be found on it by latitude and "
            "longitude. Give its files a grid mapping."
        )
    if grid.crs is None:
        return _Mesh(grid).cells(degrees)
    x, y = _transformer(grid.crs).transform(*np.transpose(degrees).copy())
    corner, cell = _frame(grid)
    if grid.crs.is_geographic:
        middle = corner[0] + cell[0] * grid.shape[1] / 2
        x = (x - middle + 180) % 360 - 180 + middle
    return (np.column_stack([x, y]) - corner) / cell


def to_degrees(grid: Grid, cells: np.ndarray) -> np.ndarray:
    """The inverse of `to_cells`."""
    if grid.crs is None:
        mesh = _Mesh(grid)
        x, y = mesh.metres(cells).T
        return np.column_stack(mesh.plane(x, y, inverse=True))
    corner, cell = _frame(grid)
    x, y = (corner + cells * cell).T.copy()
    return np.column_stack(_transformer(grid.crs).transform(x, y, direction="INVERSE"))


class _Mesh:
    """A grid's positions on a plane that touches its middle, where they are nearly regular."""

    def __init__(self, grid: Grid) -> None:
        middle = grid.middle()
        assert grid.positions and middle
        self.degrees, self.size = grid.positions.degrees, np.array(grid.shape[::-1])
        self.plane = _plane(*middle)

    def metres(self, cells: np.ndarray) -> np.ndarray:
        """Bilinear between the centres, and beyond the outer ones."""
        low = np.floor(np.nan_to_num(cells) - 0.5).clip(0, self.size - 2).astype(int)
        result, share = np.zeros(cells.shape), cells - 0.5 - low
        for corner in np.ndindex(2, 2):
            lat, lon = self.degrees[:, *(low + corner).T[::-1]].astype(float)
            weight = np.where(corner, share, 1 - share).prod(1, keepdims=True)
            result += weight * np.column_stack(self.plane(lon, lat))
        return result

    def cells(self, degrees: np.ndarray) -> np.ndarray:
        """Newton's method, with the slope at the middle throughout."""
        wanted, middle = np.column_stack(self.plane(*np.transpose(degrees))), self.size / 2
        ahead, behind = (self.metres(middle + sign * np.diag(self.size / 4)) for sign in (1, -1))
        inverse = np.linalg.inv((ahead - behind) / (self.size / 2)[:, None])
        cells = middle + wanted @ inverse
        near = (np.abs(cells - middle) < self.size).all(1)  # further off, the guess will do
        for _ in range(6):
            cells[near] += (wanted[near] - self.metres(cells[near])) @ inverse
        return cells


@functools.lru_cache(maxsize=4)
def _plane(lat: float, lon: float) -> pyproj.Proj:
    return pyproj.Proj(proj="aeqd", lat_0=lat, lon_0=lon, ellps="WGS84")


@functools.lru_cache(maxsize=4)
def _transformer(crs: pyproj.CRS) -> pyproj.Transformer:
    return pyproj.Transformer.from_crs("EPSG:4326", crs, always_xy=True)


def _frame(grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    y, x = grid.projected()
    cell = np.array([(axis[-1] - axis[0]) / (len(axis) - 1) for axis in (x, y)])
    return np.array([x[0], y[0]]) - cell / 2, cell


def between(source: Grid, target: Grid, cells: np.ndarray) -> np.ndarray:
    """(n, 2) columns and rows of `source`, as those of `target`.

    Where the axes line up they decide, since programs spell one projection in many ways.
    """
    (corner, cell), (origin, size) = _frame(source), _frame(target)
    moved = (corner + cells * cell - origin) / size
    if is_placed(source) and is_placed(target) and not (np.abs(moved - moved.round()) < 0.25).all():
        return to_cells(target, to_degrees(source, cells))
    return moved


def check_region(region: Sequence[float]) -> float:
    """The width in degrees of a box (west, south, east, north), which may cross 180 degrees."""
    west, south, east, north = region
    span = 360 if east - west == 360 else (east - west) % 360
    if not (-90 <= south < north <= 90 and span > 0 and (east > west or span < 180)):
        raise InputError(
            f"The region {list(region)} is no box. Give degrees: west, south, east, north."
        )
    return span


def window(grid: Grid, region: Sequence[float], margin: float = 0.0) -> Window:
    """The cells around a box of degrees (west, south, east, north), and `margin` metres more."""
    (west, south, _, north), span = region, check_region(region)
    # Both ways, since a projection may not reach all of a large box.
    mesh = np.stack(np.meshgrid(*[np.linspace(0, 1, 129)] * 2), -1).reshape(-1, 2)
    size = np.array(grid.shape[::-1])
    cells = to_cells(grid, (west, south) + mesh * (span, north - south))
    lon, lat = to_degrees(grid, mesh * size).T
    covered = ((lon - west) % 360 <= span) & (south <= lat) & (lat <= north)
    on_grid = ((cells >= 0) & (cells <= size)).all(1)
    if not len(inside := np.concatenate([cells[on_grid], (mesh * size)[covered]])):
        raise InputError(
            f"The region lies outside the grid, which spans about {lon.min():.1f} {lat.min():.1f} "
            f"{lon.max():.1f} {lat.max():.1f}. The order is west, south, east, north."
        )
    extra = margin / np.array(grid.spacing[::-1])
    low = np.floor(inside.min(0) - extra).clip(0, size - 2).astype(int)
    high = np.ceil(inside.max(0) + extra).clip(low + 2, size).astype(int)  # a grid has two cells
    return slice(low[1], high[1]), slice(low[0], high[0])


def cut(forecast: Forecast, region: Sequence[float]) -> Forecast:
    """The part of a forecast, and of what it was given, around a box of degrees."""
    given = window(forecast.given.grid, region)
    factor = len(forecast.grid.y) // len(forecast.given.grid.y)
    rows, columns = (slice(factor * span.start, factor * span.stop) for span in given)

    def part(band: Forecast, own: slice) -> tuple[Iterator[np.ndarray], dict]:
        maps = {n: m._replace(values=m.values[..., own, columns]) for n, m in band.maps.items()}
        return (member[:, own, columns] for member in band.members), maps

    def bands() -> Iterator[Band]:
        for span, band in forecast.parts():
            low, high = max(span.start, rows.start), min(span.stop, rows.stop)
            if low < high:
                own = slice(low - span.start, high - span.start)
                yield Band(slice(low - rows.start, high - rows.start), *part(band, own))
            if high == rows.stop:
                return

    members, maps = part(forecast, rows)
    return dataclasses.replace(
        forecast,
        given=forecast.given.part(ALL, *given),
        grid=forecast.grid.cropped(rows, columns),
        members=members,
        maps=maps,
        bands=None if forecast.bands is None else bands(),
    )


def in_band(part: Window, rows: slice) -> Window:
    """Of some evenly spaced rows and columns, those within a band of `rows`, as its own."""
    start, stop, step = part[0].indices(rows.stop)
    start = start - rows.start if start >= rows.start else (start - rows.start) % step
    return slice(start, max(stop - rows.start, 0), step), part[1]
