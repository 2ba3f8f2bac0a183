"""Elevation from NetCDF or GeoTIFF in any projection, put on a rain grid by its coordinates."""

import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyproj
import xarray as xr
from scipy import ndimage

from precip_common.errors import InputError, require
from precip_common.fields import Grid
from precip_common.fields.axes import find_axes
from precip_common.fields.grid import level_scale
from precip_common.io.readers.cf import open_dataset, with_grid_mapping
from precip_common.numerics.tiling import pad_to, round_up

Terrain = xr.DataArray | str | Path
NAMES = ("elevation", "surface_altitude", "altitude", "orography", "orog", "dem", "height", "z")
LOWEST, HIGHEST = -500, 9000  # metres; anything beyond is a code for a void
LEAST_COVER = 0.9  # of the output lies within the terrain's edges
LEAST_KNOWN = 0.5  # of the output is no void
PIXELS_AT_ONCE = 2**20


@dataclass(frozen=True, eq=False)
class Elevation:
    """One map of terrain, on its own grid."""

    values: np.ndarray  # metres, north-up, NaN in voids
    grid: Grid

    @classmethod
    def open(cls, source: Terrain) -> Elevation:
        if not isinstance(source, Terrain):
            raise InputError(
                f"Terrain must be an xarray.DataArray or a file, not {type(source).__name__}."
            )
        name = "The terrain" if isinstance(source, xr.DataArray) else f"The terrain in {source}"
        try:
            if isinstance(source, xr.DataArray):
                return cls._of(with_grid_mapping(source))
            return cls._read(Path(source).expanduser())
        except (ValueError, OSError, KeyError, TypeError) as error:
            raise InputError(
                f"{name} cannot be used: {error} It must be one map of elevation in NetCDF or "
                "GeoTIFF, with coordinates and, unless they are the output's, a projection."
            ) from error

    @classmethod
    def _read(cls, path: Path) -> Elevation:
        if path.suffix.lower() in (".tif", ".tiff"):
            require("rioxarray", "geotiff")  # gives xarray its rasterio engine
            with xr.open_dataarray(path, engine="rasterio") as array:
                return cls._of(array)
        with open_dataset(path) as dataset:
            maps = [name for name, array in dataset.data_vars.items() if array.ndim >= 2]
            named = [
                name
                for name in maps
                if str(name).lower() in NAMES or dataset[name].attrs.get("standard_name") in NAMES
            ]
            if len(named or maps) != 1:
                raise InputError(f"none of its variables {maps} is plainly the `elevation`.")
            scalars = [name for name, array in dataset.data_vars.items() if not array.ndim]
            array = dataset.set_coords(scalars)[(named or maps)[0]]
            array.attrs = dataset.attrs | array.attrs  # a PROJ string may be a global attribute
            return cls._of(array)

    @classmethod
    def _of(cls, array: xr.DataArray) -> Elevation:
        axes = find_axes(array)
        grid = Grid.of(array, axes)
        if array.size != np.prod(grid.shape):
            raise InputError(f"it has the dimensions {dict(array.sizes)}.")
        flips = {axes.dims[role]: slice(None, None, -1) for role in grid.layout.flipped}
        values = axes.read(array.variable.isel(flips), {}).reshape(grid.shape)
        values[values == array.attrs.get("_FillValue", np.nan)] = np.nan
        units = str(array.attrs.get("units") or "m").split()[0]  # as in "m above sea level"
        try:
            values *= level_scale({"units": units})
        except InputError as error:
            raise InputError(f"its units are {array.attrs['units']!r}, not metres.") from error
        values[(values < LOWEST) | (values > HIGHEST)] = np.nan
        return cls(values, grid)

    def for_output(self, grid: Grid) -> np.ndarray:
        """`on(grid)`, refusing terrain that cannot be placed or that leaves too much unknown."""
        if not self.can_place(grid):
            lacking = "terrain" if self.grid.crs is None else "rain"
            raise InputError(
                f"The terrain is on another grid than the output, and the {lacking} has no "
                "projection. Give both a grid mapping, or give terrain on the output's coordinates."
            )
        if (cover := self.cover(grid)) < LEAST_COVER:
            raise InputError(
                f"The terrain covers {cover:.0%} of the rain's area, and {LEAST_COVER:.0%} is "
                "needed. Give a larger map, crop the rain, or leave the terrain out."
            )
        values = self.on(grid)
        if (known := np.isfinite(values).mean()) < LEAST_KNOWN:
            raise InputError(
                f"Apart from its voids the terrain covers {known:.0%} of the rain's area, and "
                f"{LEAST_KNOWN:.0%} is needed. Fill them (the sea with 0), or leave it out."
            )
        return values

    def can_place(self, grid: Grid) -> bool:
        """Whether both grids have a projection, or their cells lie on one lattice."""
        if self.grid.crs and grid.crs:
            return True
        rows, columns = self._indices(*grid.projected())
        return all(
            np.abs(i - np.round(i[0]) - np.arange(len(i))).max() < 0.05 for i in (rows, columns)
        )

    def cover(self, grid: Grid) -> float:
        """The share of `grid` within the terrain's edges, judged on some 64 x 64 of its pixels."""
        if not self.can_place(grid):
            return 0.0
        y, x = (axis[len(axis) // 128 :: len(axis) // 64 + 1] for axis in grid.projected())
        return float(np.isfinite(self._locate(y, x, grid.crs)).all(0).mean())

    def on(self, grid: Grid) -> np.ndarray:
        """Bilinear elevation at the pixels of `grid`; NaN in voids and beyond the edges.

        Terrain much finer than `grid` is averaged first, or its slopes would be aliased.
        """
        block = max(int(min(np.divide(grid.spacing, self.grid.spacing)) + 0.01), 1)
        height, width = (round_up(side, block) for side in self.grid.shape)
        blocks = pad_to(self.values, (height, width)).reshape(-1, block, width // block, block)
        total = np.nansum(blocks, (1, 3))
        count = np.isfinite(blocks).sum((1, 3), dtype="float32")
        means, known = total / np.maximum(count, 1), (count > 0).astype("float32")
        (y, x), result = grid.projected(), np.full(grid.shape, np.nan, "float32")
        step = max(PIXELS_AT_ONCE // len(x), 1)
        for start in range(0, len(y), step):
            at = (self._locate(y[start : start + step], x, grid.crs) + 0.5) / block - 0.5
            inside = np.isfinite(at).all(0)
            value, weight = (
                ndimage.map_coordinates(part, np.nan_to_num(at), order=1, mode="nearest")
                for part in (means, known)
            )
            np.divide(value, weight, result[start : start + step], where=inside & (weight > 0.5))
        return result

    def _indices(self, y: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        own_y, own_x = self.grid.projected()
        if self.grid.crs and self.grid.crs.is_geographic:  # longitudes from 0 or from -180
            x = (x - own_x.mean() + 180) % 360 - 180 + own_x.mean()
        return (
            (y - own_y[0]) / (own_y[-1] - own_y[0]) * (len(own_y) - 1),
            (x - own_x[0]) / (own_x[-1] - own_x[0]) * (len(own_x) - 1),
        )

    def _locate(self, y: np.ndarray, x: np.ndarray, crs: pyproj.CRS | None) -> np.ndarray:
        """(2, y, x): each point's fractional row and column in the terrain; NaN beyond it."""
        east, north = np.meshgrid(x, y)
        if crs and self.grid.crs and crs != self.grid.crs:
            east, north = _transformer(crs, self.grid.crs).transform(east, north)
        with np.errstate(invalid="ignore"):  # PROJ gives inf for a point that it cannot project
            at = np.array(self._indices(north, east))
        last = np.reshape(self.grid.shape, (2, 1, 1)) - 1
        return np.where((at >= -0.5) & (at <= last + 0.5), at, np.nan)


@functools.lru_cache(maxsize=32)
def _transformer(source: pyproj.CRS, target: pyproj.CRS) -> pyproj.Transformer:
    try:
        return pyproj.Transformer.from_crs(source, target, always_xy=True)
    except pyproj.exceptions.ProjError as error:
        raise InputError(
            f"The rain's projection does not convert to the terrain's ({error}). Regrid the "
            "terrain to the output's coordinates."
        ) from error
