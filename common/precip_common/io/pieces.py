"""An archive as the smallest pieces that open alone, so that one bad file spoils nothing else.

Unlike `open_rain`, it takes several grids and products at once.
"""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from tqdm.auto import tqdm

from precip_common.errors import InputError
from precip_common.fields.grid import Grid
from precip_common.fields.notes import notes_of, warn
from precip_common.fields.times import snap
from precip_common.io import mosaic
from precip_common.io.listing import Paths, list_files
from precip_common.io.opening import gridded_part, part_of
from precip_common.io.parts import version_of
from precip_common.io.readers import Reader, identify, polar
from precip_common.io.readers.base import Options, naming, noting
from precip_common.io.stack import stack

__all__ = ["Piece", "list_pieces", "noting"]


@dataclass(frozen=True)
class Piece:
    """A gridded file, or one cycle of the polar files of neighbouring radars."""

    files: tuple[Path, ...]
    open: Callable[[], xr.DataArray]  # as `open_rain` would give it among the archive's others
    layout: str = ""  # what those others decide: a mosaic's grid, heights and time


def list_pieces(
    source: Paths, refused: dict[Path, str], feed: Path | None = None, **reading: Any
) -> Iterator[Piece]:
    """`reading` holds `open_rain`'s options. Files that no reader takes go into `refused`.

    `feed` is the folder whose latest files these are. Its mosaic keeps room for absent radars.
    """
    options, scans = Options(**reading), list[polar.Scan]()
    readers: dict[Path, Reader] = {}
    for path in tqdm(list_files(source), "listing", unit="file", delay=2):
        with noting(refused), naming(path):
            if isinstance(reader := identify(path), str):
                scans.append(polar.describe(path, reader, scans, options.variable))
            else:
                readers[path] = reader
    steps = functools.cache(lambda: _steps(readers, options))

    warned: set[tuple[str, str]] = set()

    def with_warnings(rain: xr.DataArray) -> xr.DataArray:
        """Each note is told once, however many files have it."""
        fresh = notes_of(rain.variable).items() - warned
        warn(dict(fresh))
        warned.update(fresh)
        return rain

    def open_file(path: Path) -> xr.DataArray:
        with naming(path):
            part, step = gridded_part(path, readers[path], options), None
            header = part.header
            if len(header.times) == 1 and (
                header.is_running or (header.needs_step and not options.seconds)
            ):
                step = steps()[header.grid.key]
            if step and header.is_running and not (header.periods or np.inf) < 1.5 * step:
                raise InputError("It is one frame of a running total. Join the frames in one file.")
            return with_warnings(stack([part], options.seconds, step=step))

    def open_cycle(path: Path, volume: xr.DataArray) -> xr.DataArray:
        part = part_of(path, volume, options, version_of(path))
        return with_warnings(stack([part], options.seconds))

    for path in readers:
        yield Piece((path,), functools.partial(open_file, path))
    for network in mosaic.networks(scans, options):
        with noting(refused):
            for files, volume in mosaic.read(network, options, refused, feed):
                layout = Grid.of(volume).key, volume["z"].attrs, volume["time"].item()
                yield Piece(files, functools.partial(open_cycle, files[0], volume), repr(layout))


def _steps(readers: dict[Path, Reader], options: Options) -> dict[str, float | None]:
    """The seconds between the frames on each grid: the period of a lone frame's accumulation."""
    times = defaultdict(list)
    for path, reader in readers.items():
        with contextlib.suppress(InputError), naming(path):
            header = gridded_part(path, reader, options).header
            times[header.grid.key].append(header.times)
    return {key: snap(np.concatenate(stamps))[1] for key, stamps in times.items()}
