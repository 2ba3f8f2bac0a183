"""`open_rain`: radar files of any supported format as one labelled array."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd
import xarray as xr

from precip_common.errors import InputError
from precip_common.fields.grid import Grid
from precip_common.fields.header import Header
from precip_common.fields.limits import check_load
from precip_common.fields.notes import notes_of, warn
from precip_common.io import mosaic
from precip_common.io.listing import Paths, entries_of, folder_of, latest_others, list_files
from precip_common.io.parts import Part, main_product, version_of, without_broken_end
from precip_common.io.readers import Reader, identify, polar
from precip_common.io.readers.base import Options, naming, noting
from precip_common.io.readers.unstated import complete
from precip_common.io.stack import stack

_MAX_REPEATS = 99  # of times within one file; each is read, to compare it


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

    A damaged, foreign or conflicting file among good ones is a gap, with a warning, and the
    attribute `skipped_files` names it. The attribute `assumed` has what the files left unsaid.

    Args:
        source: a path, folder or glob, or a list of those.
        units: those of the values, in place of what the files say.
        time_step: minutes between frames, or in an accumulation, whatever period it states.
        pixel_size: metres, in place of what the files say; for polar volumes 1000 by default.
        zr: (a, b) of Z = a R^b for later conversions; by default the files', else (200, 1.6).
        variable: the variable or ODIM quantity to read, where there is a choice.
        native: leave values in their own units, whatever those are.
        levels: for polar volumes, metres above the lowest antenna; 500 to 8000 by default.
        radius: for polar volumes, how many metres the grid reaches beyond each radar; by default
            its range, up to 192 km.
        grid: for polar volumes, the grid to fill, in place of `pixel_size` and `radius`.

    Raises:
        InputError: naming the file, if none can be used; for a lone file, also when a damaged
            part of it is first read.
    """
    options = Options(units, time_step, pixel_size, zr, variable, native, levels, radius, grid)
    skipped: dict[Path, str] = {}
    parts = main_product(read_parts(source, options, skipped), skipped)
    if len(parts) > 1:
        parts = without_broken_end(parts, skipped)
    if not parts:
        raise InputError(next(iter(skipped.values())))
    rain = stack(parts, options.seconds, skipped)
    warn(notes_of(rain.variable))
    return rain


def read_parts(source: Paths, options: Options, skipped: dict[Path, str]) -> list[Part]:
    """A part for each gridded file and each cycle of polar ones. The rest go into `skipped`."""
    parts: list[Part] = []
    scans: list[polar.Scan] = []
    files = list_files(source := entries_of(source))
    for path in files:
        with noting(skipped), naming(path):
            if isinstance(reader := identify(path), str):
                scans.append(polar.describe(path, reader, scans, options.variable))
            else:
                parts.append(gridded_part(path, reader, options))
    if scans:
        scans, folder = mosaic.without_strays(scans, options, skipped), folder_of(source)
        others = functools.partial(_left_out, files, options)
        with noting(skipped):
            for paths, volume in mosaic.read(scans, options, skipped, folder, others):
                parts.append(part_of(paths[0], volume, options, version_of(paths[0])))
    return parts


def _left_out(files: list[Path], options: Options, folder: Path) -> Iterator[polar.Scan]:
    """The latest polar files that the folder holds beside `files`."""
    for path in latest_others(folder, files):
        with noting({}), naming(path):
            if isinstance(reader := identify(path), str):
                yield polar.describe(path, reader, (), options.variable)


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
    if len(header.times) - len(pd.unique(header.times)) > _MAX_REPEATS:
        raise InputError("Many of its frames have the same time. Give each frame its own.")
    return Part(path, header, version)
