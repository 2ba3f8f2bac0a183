"""What all readers share. A reader returns a DataArray whose values are read on demand."""

import bz2
import contextlib
import functools
import gzip
import io
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from precip_common.errors import InputError
from precip_common.fields.axes import REFERENCE_TIME
from precip_common.fields.grid import Grid
from precip_common.fields.header import PERIOD
from precip_common.fields.limits import MAX_UNPACKED
from precip_common.fields.units import parse_units
from precip_common.io.lazy import Keys, on_demand, select

_UNPACKERS: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b\x08": gzip.open, b"BZh": bz2.open}


@dataclass(frozen=True)
class Options:
    """What the user states about the files; see `open_rain`."""

    units: str | None = None
    time_step: float | None = None
    pixel_size: float | None = None
    zr: Sequence[float] | None = None
    variable: str | None = None
    native: bool = False
    levels: Sequence[float] | None = None
    radius: float | None = None
    grid: Grid | None = None

    def __post_init__(self) -> None:
        for name in ("time_step", "pixel_size", "radius"):
            value = getattr(self, name)
            if value and not 0 < value < np.inf:
                raise InputError(f"{name} must be a positive number, not {value}.")
        if self.units and not self.native:
            parse_units(self.units)
        if self.zr is not None and len(self.zr) != 2:
            raise InputError(
                f"zr is the pair (a, b) of Z = a R^b, such as (200, 1.6), not {self.zr}."
            )

    @property
    def seconds(self) -> float | None:
        return 60 * self.time_step if self.time_step else None


class FileError(InputError):
    """An error whose message names its file."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(path, cause)
        self.path, self.cause = path, cause

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}"


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """Puts the file's name on any failure. Decoders raise all kinds of errors on damaged bytes."""
    try:
        yield
    except FileError, MemoryError:
        raise
    except InputError as error:
        raise FileError(path, str(error)) from error
    except Exception as error:
        if isinstance(error, OSError) and re.search("[/ ]plugin|required filter", str(error)):
            cause = "It needs an HDF5 plug-in, such as zstd. Recompress it with `nccopy -d1`."
            raise FileError(path, cause) from error
        reason = " ".join(f"{type(error).__name__}: {error}".split())[:200]
        raise FileError(
            path,
            f"It cannot be read; it may be truncated, damaged or not radar data ({reason}). "
            "Replace it or leave it out.",
        ) from error


@contextlib.contextmanager
def noting(refused: dict[Path, str]) -> Iterator[None]:
    """Goes on after a file's fault, and keeps its message."""
    try:
        yield
    except FileError as error:
        refused[error.path] = str(error)


def _unpacker(path: Path) -> Callable[..., Any] | None:
    with path.open("rb") as file:
        magic = file.read(3)
    return _UNPACKERS.get(magic)


def head(path: Path, size: int = 4096) -> bytes:
    """The first bytes, through gzip or bzip2 if need be."""
    with (_unpacker(path) or open)(path, "rb") as file:
        return file.read(size)


def contents(path: Path) -> bytes:
    """All bytes, through gzip or bzip2 if need be."""
    buffer = io.BytesIO()
    with (_unpacker(path) or open)(path, "rb") as file:
        while block := file.read(2**24):
            if buffer.tell() + len(block) > MAX_UNPACKED:
                raise InputError(
                    f"It is too large to unpack in memory: the limit is {MAX_UNPACKED:,} bytes. "
                    "Unpack it first."
                )
            buffer.write(block)
    return buffer.getvalue()


def seekable(path: Path) -> Path | io.BytesIO:
    """What to hand a library: the path, or the unpacked bytes of a compressed file."""
    return io.BytesIO(contents(path)) if _unpacker(path) else path


def composite(
    decode: Callable[[], np.ndarray],
    coords: Mapping[str, Any],
    time: Any,
    attrs: Mapping[str, Any],
    period: float | None = None,
    reference: Any = None,
) -> xr.DataArray:
    """`series` of one frame."""
    return series([decode], coords, [time], attrs, [period], reference)


def series(
    decoders: Sequence[Callable[[], np.ndarray]],
    coords: Mapping[str, Any],
    times: Sequence[Any],
    attrs: Mapping[str, Any],
    periods: Sequence[float | None],
    reference: Any = None,
) -> xr.DataArray:
    """Frames, each of which its decoder gives whole.

    `periods` are the lengths of accumulations in seconds. `reference` is a forecast's start.
    """
    coords = {**coords, "time": ("time", np.array(times, "M8[ns]"))}
    sizes: dict[str, int] = {
        dim: len(coords[dim][1]) for dim in ("time", "z", "y", "x") if dim in coords
    }
    if all(periods):
        coords[PERIOD] = "time", np.array(periods, float)
    if reference is not None:
        coords[REFERENCE_TIME] = np.datetime64(reference, "ns")
    values = on_demand(sizes, functools.partial(_select, decoders), attrs)
    return xr.DataArray(values, xr.Coordinates(coords, indexes={}))


def _select(decoders: Sequence[Callable[[], np.ndarray]], keys: Keys) -> np.ndarray:
    window = {dim: key for dim, key in keys.items() if dim != "time"}
    wanted = np.arange(len(decoders))[keys["time"]]
    frames = [select(decoders[n](), window).astype(np.float32, copy=False) for n in wanted]
    return np.stack(frames) if len(frames) > 1 else frames[0][None]


def attribute(value: Any) -> Any:
    """An HDF5 attribute as a number or text. Writers wrap single values in arrays, or do not."""
    if np.size(value) == 1:
        value = np.asarray(value).item()
    return value.decode(errors="replace").strip("\0 ") if isinstance(value, bytes) else value
