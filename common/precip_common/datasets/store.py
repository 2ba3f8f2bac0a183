"""Radar files decoded once into memory maps, so that windows are cheap and archives any size."""

import functools
import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xarray as xr

from precip_common.errors import InputError
from precip_common.fields import Field, Grid, to_field
from precip_common.fields.header import Header
from precip_common.fields.units import WET
from precip_common.files import cache_dir, replacing, require_space
from precip_common.io.pieces import Piece
from precip_common.io.readers.base import naming

READERS = 2  # raise it when the same file comes to be read otherwise, to renew the cache
VALUES_AT_ONCE = 2**26
LARGEST = float(np.finfo("float16").max)
Prepare = Callable[[xr.DataArray], xr.DataArray]


@dataclass(frozen=True)
class Block:
    """Frames from one piece: rain in mm/h, float16 [time, [z,] y, x], with row 0 north."""

    files: tuple[str, ...]
    source: Path | np.ndarray
    times: np.ndarray
    wet: np.ndarray  # each frame's wet pixels, or -1 if nothing was observed
    grid: Grid
    levels: tuple[float, ...] | None

    @property
    def values(self) -> np.ndarray:
        return mapped(self.source) if isinstance(self.source, Path) else self.source


@functools.lru_cache(128)  # an archive has more files than a process may keep open
def mapped(path: Path) -> np.ndarray:
    """A .npy file as a memory map."""
    return np.asarray(np.load(path, mmap_mode="r"))


def block_of(field: Field, file: str) -> Block:
    """A field's frames, held in memory."""
    values = np.minimum(field.values, LARGEST).astype("float16")
    column = field.column
    wet = np.where(np.isnan(column).all((1, 2)), -1, (column >= WET).sum((1, 2)))
    levels = None if field.levels is None else tuple(map(float, field.levels))
    return Block((file,), values, field.times, wet, field.grid, levels)


def stored_blocks(piece: Piece, prepare: Prepare | None, recipe: object) -> list[Block]:
    """A piece's blocks from the cache, renewed when its files or the `recipe` change."""
    paths = [path.resolve() for path in piece.files]
    parts = [part for path in paths for part in (path.rglob("*") if path.is_dir() else [path])]
    stamps = [(part.stat().st_size, part.stat().st_mtime_ns) for part in sorted(parts)]
    key = hashlib.sha256(repr((READERS, paths, stamps, piece.layout, recipe)).encode())
    index = cache_dir() / "frames" / f"{key.hexdigest()[:32]}.json"
    if not index.exists():
        _decode(piece, index, prepare)
    return [
        Block(
            tuple(map(str, piece.files)),
            index.with_suffix(f".{number}.npy"),
            np.array(entry["times"], "datetime64[ns]"),
            np.array(entry["wet"]),
            Grid.from_json(entry["grid"]),
            entry["levels"] and tuple(entry["levels"]),
        )
        for number, entry in enumerate(json.loads(index.read_text()))
    ]


def _decode(piece: Piece, index: Path, prepare: Prepare | None) -> None:
    rain = piece.open()
    require_space(index.parent, 2 * rain.size, "The cache of decoded frames (PRECIP_CACHE)")
    frames = rain.sizes["time"]
    entries = []
    for number, times in enumerate(
        np.array_split(np.arange(frames), min(rain.size // VALUES_AT_ONCE + 1, frames))
    ):
        part = rain.isel(time=slice(times[0], times[-1] + 1))
        with naming(piece.files[0]):
            if part.sizes.get("member", 1) > 1 or Header.of(part).is_forecast:
                raise InputError("It is a forecast, not an observation. Leave it out.")
            part = part.isel(member=0, missing_dims="ignore")
            block = block_of(to_field(prepare(part) if prepare else part), "")
        with replacing(index.with_suffix(f".{number}.npy")) as partial:
            np.save(partial, block.values)
        entries.append(
            {
                "times": block.times.astype("int64").tolist(),
                "wet": block.wet.tolist(),
                "grid": block.grid.to_json(),
                "levels": block.levels,
            }
        )
    with replacing(index) as partial:
        partial.write_text(json.dumps(entries))
