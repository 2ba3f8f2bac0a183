"""Radar sweeps to constant altitudes, by Barnes weighting in two separable passes.

A gate at distance d from a cell weighs exp(-4 d^2 / r^2) within the radius r = max(one cell, 1
degree of the range): Py-ART's "Barnes2" with "dist_beam". A Gaussian factorises, so one sparse
matrix takes (sweep, gate) to (level, ground range) for all azimuths at once, and a second takes
(ground range, azimuth) to cells for all levels at once. Both depend only on the scan strategy and
are kept between scans. The factorisation is ours.

Reflectivity is averaged as linear Z, in which a gate with no echo counts as 0. A cell that no
observed gate reaches is NaN. Beams bend as on an Earth of 4/3 its radius.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyproj
from scipy import sparse

from precip_common.errors import InputError
from precip_common.fields import projection
from precip_common.fields.grid import Grid
from precip_common.fields.limits import check_load, check_map
from precip_common.fields.units import MAX_DBZ, NO_ECHO

EFFECTIVE_RADIUS = 4 / 3 * 6_371_000.0
_EARTH = pyproj.Geod(ellps="WGS84")
_BEAM = np.tan(np.radians(1.0))
_MAX_RANGE = 500_000.0  # metres; no weather radar sees farther
_TO_LINEAR = np.float32(np.log(10) / 10)


class Site(NamedTuple):
    """Where a radar stands."""

    latitude: float
    longitude: float
    altitude: float  # of the antenna, in metres above sea level

    def distance(self, other: Site) -> float:
        """Metres along the ground."""
        return _EARTH.inv(self.longitude, self.latitude, other.longitude, other.latitude)[2]


@dataclass(frozen=True)
class Sweep:
    """One turn of the antenna."""

    elevation: float  # degrees
    azimuths: np.ndarray  # of the rays' centres, in degrees clockwise from north, in any order
    first_gate: float  # metres to its centre
    gate_length: float
    moments: dict[str, np.ndarray]  # "dbz" and "rho_hv" as (ray, gate); NaN is not observed


def grid_around(sites: Sequence[Site], radius: float, size: float) -> Grid:
    """An azimuthal equidistant grid of `size` metres that reaches `radius` beyond every site."""
    latitudes, longitudes, _ = np.array(sites).T
    longitudes = np.unwrap(longitudes, period=360)
    latitude, longitude = ((axis.min() + axis.max()) / 2 for axis in (latitudes, longitudes))
    crs = f"+proj=aeqd +lat_0={latitude:.6f} +lon_0={longitude:.6f} +datum=WGS84 +units=m"
    east, north = pyproj.Proj(crs)(longitudes, latitudes)
    spans = [
        (round((a.min() - radius) / size), round((a.max() + radius) / size)) for a in (north, east)
    ]
    check_map(*(last - first for first, last in spans))
    y, x = ((np.arange(*span) + 0.5) * size for span in spans)
    return Grid(y[::-1], x, (size, size), projection.to_mapping(crs))


class Gridder:
    """Grids volumes onto `grid` at `altitudes`, in metres above sea level."""

    def __init__(self, grid: Grid, altitudes: np.ndarray) -> None:
        if grid.crs is None:
            raise InputError("Radar volumes need a grid with a projection. Give it one.")
        check_load((len(altitudes), *grid.shape))
        self.target, self.altitudes = _Target(grid.key, grid), altitudes

    def grid(self, volumes: Sequence[tuple[Site, Sequence[Sweep]]], moment: str) -> np.ndarray:
        """One moment of all radars as float32 (z, y, x), with row 0 north."""
        shape = self.target.grid.shape
        sums, weights = np.zeros((2, shape[0] * shape[1], len(self.altitudes)), np.float32)
        for site, all_sweeps in volumes:
            if sweeps := [sweep for sweep in all_sweeps if moment in sweep.moments]:
                cells, site_sums, site_weights = self._accumulate(site, sweeps, moment)
                sums[cells] += site_sums
                weights[cells] += site_weights
        with np.errstate(invalid="ignore"):
            sums /= weights
        values = np.ascontiguousarray(sums.T).reshape(-1, *shape)
        if moment == "dbz":
            np.log(np.maximum(values, np.float32(1e-4), out=values), out=values)
            values /= _TO_LINEAR
            np.maximum(values, NO_ECHO, out=values)
        return values

    def _accumulate(
        self, site: Site, sweeps: Sequence[Sweep], moment: str
    ) -> tuple[np.ndarray | slice, np.ndarray, np.ndarray]:
        """The cells within one radar's range, and their weighted sums and weights (cell, level)."""
        rays = 360 if all(map(_on_whole_degrees, sweeps)) else 720
        strategy = tuple(
            (round(s.elevation * 20) / 20, s.first_gate, s.gate_length, s.moments[moment].shape[1])
            for s in sweeps
        )
        heights = tuple((self.altitudes - site.altitude).tolist())
        geometry = _geometry(self.target, site, heights, strategy, rays)
        gates = np.concatenate(
            [
                _on_azimuths(_observed(sweep, moment, count), sweep.azimuths, rays).T
                for sweep, count in zip(sweeps, geometry.gates, strict=True)
            ]
        )
        missing = np.isnan(gates)
        np.putmask(gates, missing, 0)
        return geometry.cells, geometry.apply(gates), geometry.weights(missing)


def _on_whole_degrees(sweep: Sweep) -> bool:
    return len(sweep.azimuths) <= 362 and bool(np.median(np.abs(sweep.azimuths % 1 - 0.5)) < 0.15)


def _observed(sweep: Sweep, moment: str, gates: int) -> np.ndarray:
    """What is averaged: linear Z, or rho_hv where there is echo."""
    values = sweep.moments[moment][:, :gates]
    if moment == "dbz":
        linear = np.exp(np.minimum(values, MAX_DBZ) * _TO_LINEAR) * (values > NO_ECHO)
        np.putmask(linear, values > MAX_DBZ, np.nan)
        return linear
    echo = sweep.moments["dbz"][:, :gates] > NO_ECHO if "dbz" in sweep.moments else True
    return np.where(echo, values, np.float32(np.nan))


def _on_azimuths(values: np.ndarray, azimuths: np.ndarray, rays: int) -> np.ndarray:
    """The nearest ray to each of `rays` even azimuths; NaN in a sector that was not scanned."""
    order = np.argsort(azimuths % 360)
    ring = np.concatenate([azimuths[order] % 360 + turn for turn in (-360, 0, 360)])
    wanted = (np.arange(rays) + 0.5) * 360 / rays
    nearest = np.searchsorted((ring[1:] + ring[:-1]) / 2, wanted)
    result = values[order[nearest % len(order)]]
    result[np.abs(ring[nearest] - wanted) > max(np.median(np.diff(ring)), 1.0)] = np.nan
    return result


@dataclass(frozen=True, eq=False)
class _Target:
    """A grid as a key of the caches."""

    key: str
    grid: Grid

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Target) and self.key == other.key


@dataclass
class _Geometry:
    gates: list[int]  # how many of each sweep's gates reach the grid
    vertical: sparse.csr_array  # (ground range, level) x (sweep, gate)
    horizontal: sparse.csr_array  # cell x (ground range, azimuth)
    cells: np.ndarray | slice
    levels: int
    _last: tuple[np.ndarray, np.ndarray] | None = None

    def apply(self, gates: np.ndarray) -> np.ndarray:
        sections = (self.vertical @ gates).reshape(-1, self.levels, gates.shape[1])
        return self.horizontal @ sections.swapaxes(1, 2).reshape(-1, self.levels)

    def weights(self, missing: np.ndarray) -> np.ndarray:
        """The sum of the observed gates' weights. Most scans miss the same gates as the last."""
        last = self._last
        if last is None or not np.array_equal(last[0], missing):
            last = self._last = missing, self.apply((~missing).astype(np.float32))
        return last[1]


@functools.lru_cache(maxsize=16)
def _geometry(
    target: _Target,
    site: Site,
    heights: tuple[float, ...],
    strategy: tuple[tuple[float, float, float, int], ...],
    rays: int,
) -> _Geometry:
    reach = min(max(first + length * count for _, first, length, count in strategy), _MAX_RANGE)
    cells, horizontal, grounds = _horizontal(target, site, reach, rays)
    ground, height = (axis.ravel() for axis in np.meshgrid(grounds, heights, indexing="ij"))
    slant = np.hypot(ground, height)
    blocks = []
    for elevation, first, length, count in strategy:
        radius = np.maximum(slant * _BEAM, max(*target.grid.spacing, 0.75 * length))
        ranges = first + length * np.arange(count)
        gate_ground, gate_height = beam_position(ranges, elevation)
        count = max(int(np.searchsorted(gate_ground, grounds[-1] + radius.max())), 1)
        low, high = (np.searchsorted(gate_ground[:count], ground + s * radius) for s in (-1, 1))
        near = np.abs(np.interp(ground, gate_ground, gate_height) - height) < 2 * radius
        rows, columns = _spans(low, np.where(near, high, low))
        distance = np.hypot(
            gate_ground[columns] - ground[rows], gate_height[columns] - height[rows]
        )
        weight = _barnes(distance / radius[rows])
        blocks.append(_matrix(weight, rows, columns, (len(ground), count)))
    gates = [block.shape[1] for block in blocks]
    return _Geometry(gates, sparse.hstack(blocks, format="csr"), horizontal, cells, len(heights))


@functools.lru_cache(maxsize=16)
def _horizontal(
    target: _Target, site: Site, reach: float, rays: int
) -> tuple[np.ndarray | slice, sparse.csr_array, np.ndarray]:
    """The cells within `reach`; their matrix, linear in range and Gaussian across; its ranges."""
    grid = target.grid
    assert grid.crs is not None
    to_degrees = projection.to_degrees(grid.crs)
    y, x = (axis.ravel() for axis in np.meshgrid(*grid.projected(), indexing="ij"))
    origin = np.full_like(x, site.longitude), np.full_like(x, site.latitude)
    azimuth, _, distance = _EARTH.inv(*origin, *to_degrees.transform(x, y))
    cells = np.flatnonzero(distance <= reach)
    azimuth, distance = azimuth[cells] * rays / 360 - 0.5, np.maximum(distance[cells], 1.0)
    size = max(grid.spacing)
    grounds = size / 2 * np.arange(int(distance.max(initial=0) / (size / 2)) + 2)
    radius = np.minimum(np.maximum(size / distance, _BEAM) / (2 * np.pi), 0.5) * rays  # in rays
    rows, ray = _spans(np.ceil(azimuth - radius).astype(int), np.ceil(azimuth + radius).astype(int))
    across = _barnes((ray - azimuth[rows]) / radius[rows]) * 360 / rays
    inner, outer_share = np.divmod(distance[rows] / (size / 2), 1)
    columns = inner.astype(int) * rays + ray % rays
    matrix = _matrix(
        np.concatenate([across * (1 - outer_share), across * outer_share]),
        np.tile(rows, 2),
        np.concatenate([columns, columns + rays]),
        (len(cells), len(grounds) * rays),
    )
    return slice(None) if len(cells) == len(x) else cells, matrix, grounds


def beam_position(ranges: np.ndarray, elevation: float) -> tuple[np.ndarray, np.ndarray]:
    """Ground range and height above the antenna: z = sqrt(r^2 + R^2 + 2 r R sin e) - R."""
    angle, earth = np.radians(elevation), EFFECTIVE_RADIUS
    height = np.sqrt(ranges**2 + earth**2 + 2 * ranges * earth * np.sin(angle)) - earth
    return earth * np.arcsin(ranges * np.cos(angle) / (earth + height)), height


def _barnes(ratio: np.ndarray) -> np.ndarray:
    return np.exp(-4 * ratio**2) * (np.abs(ratio) <= 1)


def _spans(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """All pairs (i, j) with low[i] <= j < high[i]."""
    counts = high - low
    rows = np.repeat(np.arange(len(low)), counts)
    return rows, np.arange(len(rows)) - np.repeat(np.cumsum(counts) - high, counts)


def _matrix(
    weights: np.ndarray, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]
) -> sparse.csr_array:
    kept = weights > 0
    indices = rows[kept].astype(np.int32), columns[kept].astype(np.int32)
    return sparse.csr_array((weights[kept].astype(np.float32), indices), shape)
