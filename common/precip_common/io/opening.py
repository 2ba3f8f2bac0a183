"""`open_rain`: radar files of any supported format as one labelled array."""

from collections.abc import Sequence
from pathlib import Path

import xarray as xr

from precip_common.fields.grid import Grid
from precip_common.fields.header import Header
from precip_common.fields.limits import check_load
from precip_common.io.listing import Paths, list_files
from precip_common.io.readers import Reader, identify, polar
from precip_common.io.readers.base import Options, naming
from precip_common.io.readers.unstated import complete
from precip_common.io.stack import Part, stack, version_of


def open_rain(
    source: Paths,
    *,
    units: str | None = None,
    time_step: float | None = None,
    pixel_size: float | None = None,
    zr: Sequence[float] | None = None,
    variable: str | None = None,
    native: bool = False,
    levels: Sequence[float] | None = None,
    radius: float | None = None,
    grid: Grid | None = None,
) -> xr.DataArray:
    """Opens radar files as ([member,] time, [z,] y, x), in order of time.

    Rates and accumulations come in mm/h, with 0 for dry. Reflectivity stays in dBZ, with -32 for
    no echo. NaN is not observed. y and x keep the first file's directions. Values are read when
    they are used, so the files may hold more than memory does.

    Args:
        source: a path, folder or glob, or a list of those.
        units: those of the values, in place of what the files say.
        time_step: minutes between frames, or in an accumulation, where the files do not say.
        pixel_size: metres, where the files do not say; for polar volumes 1000 by default.
        zr: (a, b) of Z = a R^b for later conversions; by default the files', else (200, 1.6).
        variable: the variable or ODIM quantity to read, where there is a choice.
        native: leave values in their own units, whatever those are.
        levels: for polar volumes, metres above the lowest antenna; 500 to 8000 by default.
        radius: for polar volumes, how many metres the grid reaches beyond each radar; by default
            its range, up to 192 km.
        grid: for polar volumes, the grid to fill, in place of `pixel_size` and `radius`.

    Raises:
        InputError: naming the file, here or when a damaged part of it is first read.
    """
    options = Options(units, time_step, pixel_size, zr, variable, native, levels, radius, grid)
    parts: list[Part] = []
    scans: list[polar.Scan] = []
    for path in list_files(source):
        with naming(path):
            if isinstance(reader := identify(path), str):
                scans.append(polar.describe(path, reader, scans))
            else:
                parts.append(gridded_part(path, reader, options))
    for files, volume in polar.read(scans, options) if scans else ():
        parts.append(part_of(files[0], volume, options, version_of(files[0])))
    return stack(parts, options.seconds)


def gridded_part(path: Path, reader: Reader, options: Options) -> Part:
    """One file's frames, still unread."""
    version = version_of(path)  # before the header is read, so that a change after it shows
    return part_of(path, complete(reader(path, options), path, options), options, version)


def part_of(
    path: Path, array: xr.DataArray, options: Options, version: tuple[int, int] | None
) -> Part:
    """A reader's array as one part of a stack."""
    if options.zr is not None:
        array.attrs["zr_a"], array.attrs["zr_b"] = options.zr
    header = Header.of(array, native=options.native)
    check_load(list((header.sizes | {"time": 1, "member": 1}).values()))
    return Part(path, header, version)
