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
from precip_common.fields.times import snap
from precip_common.io.listing import Paths, list_files
from precip_common.io.opening import gridded_part, part_of
from precip_common.io.readers import Reader, identify, polar
from precip_common.io.readers.base import FileError, Options, naming
from precip_common.io.stack import stack, version_of


@dataclass(frozen=True)
class Piece:
    """A gridded file, or one cycle of the polar files of neighbouring radars."""

    files: tuple[Path, ...]
    open: Callable[[], xr.DataArray]  # as `open_rain` would give it among the archive's others
    layout: str = ""  # what those others decide: a mosaic's grid, heights and time


def list_pieces(source: Paths, refused: dict[Path, str], **reading: Any) -> Iterator[Piece]:
    """`reading` holds `open_rain`'s options. Files that no reader takes go into `refused`."""
    options, scans = Options(**reading), list[polar.Scan]()
    readers: dict[Path, Reader] = {}
    for path in tqdm(list_files(source), "listing", unit="file", delay=2):
        with noting(refused), naming(path):
            if isinstance(reader := identify(path), str):
                scans.append(polar.describe(path, reader, scans))
            else:
                readers[path] = reader
    steps = functools.cache(lambda: _steps(readers, options))

    def open_file(path: Path) -> xr.DataArray:
        with naming(path):
            part = gridded_part(path, readers[path], options)
            step = options.seconds
            if not step and part.header.needs_step and len(part.header.times) == 1:
                step = steps()[part.header.grid.key]
            return stack([part], step)

    def open_cycle(path: Path, volume: xr.DataArray) -> xr.DataArray:
        return stack([part_of(path, volume, options, version_of(path))], options.seconds)

    for path in readers:
        yield Piece((path,), functools.partial(open_file, path))
    for network in polar.networks(scans, options):
        with noting(refused):
            for files, volume in polar.read(network, options):
                layout = Grid.of(volume).key, volume["z"].attrs, volume["time"].item()
                yield Piece(files, functools.partial(open_cycle, files[0], volume), repr(layout))


@contextlib.contextmanager
def noting(refused: dict[Path, str]) -> Iterator[None]:
    """Goes on after a file's fault, and keeps its message."""
    try:
        yield
    except FileError as error:
        refused[error.path] = str(error)


def _steps(readers: dict[Path, Reader], options: Options) -> dict[str, float | None]:
    """The seconds between the frames on each grid: the period of a lone frame's accumulation."""
    times = defaultdict(list)
    for path, reader in readers.items():
        with contextlib.suppress(InputError), naming(path):
            header = gridded_part(path, reader, options).header
            times[header.grid.key].append(header.times)
    return {key: snap(np.concatenate(stamps))[1] for key, stamps in times.items()}
