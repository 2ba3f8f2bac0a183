"""The CIKM AnalytiCup 2017 radar of Shenzhen, in the three layouts that it circulates in.

All hold sequences of 15 frames of 101 x 101 bytes, 6 minutes apart; dBZ = 95 p / 255 - 10.
"""

import functools
import logging
import math
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import h5py
import numpy as np
from PIL import Image

from fadiff_jax.datasets.benchmark import CIKM, MISSING, SPLITS, Benchmark, Selection, assemble
from fadiff_jax.datasets.builders import CikmRadar
from precip_common.errors import InputError
from precip_common.settings import require_choice

log = logging.getLogger(__name__)

_SHAPE, _HEIGHTS = CikmRadar.SHAPE, 4
_NAMES = {"train": ("train",), "validation": ("validation", "valid", "val"), "test": ("test",)}
_LAYOUTS = "train.txt with testA.txt or testB.txt, folders train, validation and test, or cikm.h5"

Parts = dict[str, list[tuple[Path, Selection]]]  # by split


def load(path: str, frames: int, cache: Path, *, height: int = 3) -> Benchmark:
    """CIKM from the folder or HDF5 file `path`.

    `height` picks 0.5, 1.5, 2.5 or 3.5 km (the paper's) from the text files. The other layouts
    hold one height.
    """
    require_choice("height", height, tuple(range(_HEIGHTS)))
    CIKM.stride(frames)  # refuses before the preparation, not after
    if not path:
        raise InputError(
            "CIKM may not be redistributed, so it cannot be fetched for you. Get it from "
            "tianchi.aliyun.com/dataset/1085 and give its folder with --config.data.path=DIR, or "
            "use the config's :tiny variant, which needs no data."
        )
    root = Path(path).expanduser().resolve()
    if text := _find(root, "train.txt"):
        parts, layout = _from_text(root, text, cache, height)
    elif hdf5 := (root if root.is_file() and root.suffix != ".txt" else _find(root, "cikm.h5")):
        parts, layout = _from_hdf5(hdf5, cache), f"{hdf5.name}, with its own height and splits"
    elif (root / "train").is_dir():
        parts, layout = _from_pictures(root, cache), "PNG folders, with their own height and splits"
    else:
        raise InputError(f"{root} is not a folder of CIKM data. It must hold {_LAYOUTS}.")
    return assemble(
        CIKM,
        {split: [selection for _, selection in parts[split]] for split in SPLITS},
        {split: [str(file) for file, _ in parts[split]] for split in SPLITS},
        frames,
        f"CIKM 2017 from {layout}. 6 minutes apart; dBZ = 95 p / 255 - 10, and p = 255 or -1 is "
        "missing. The padding from 101 x 101 to 128 x 128 is not scored.",
    )


def _find(root: Path, name: str) -> Path | None:
    """A file in `root` or up to two folders below it, where the competition's archives put it."""
    found = (file for depth in range(3) for file in sorted(root.glob("*/" * depth + name)))
    return next(found, None)


def _numbered(names: Iterable[str], source: object) -> list[str]:
    """sample_1, sample_2, ..., sample_10 in the order of their numbers."""
    numbers = {name: int(m[1]) for name in names if (m := re.fullmatch(r"sample_(\d+)", name))}
    if not numbers:
        raise InputError(f"{source} holds no sample_1, sample_2 and so on. CIKM is {_LAYOUTS}.")
    return sorted(numbers, key=numbers.__getitem__)


def _prepare(
    cache: Path,
    source: str,
    files: list[Path],
    read: Callable[[], Iterator[tuple[str, np.ndarray]]],
    count: int,
) -> Selection:
    """Checks the sequences of `read`, each with its place in words, and stores them as bytes."""

    def checked() -> Iterator[np.ndarray]:
        masked = 0
        for place, values in read():
            whole = values.dtype.kind in "iu" or np.array_equal(values, np.round(values))
            if values.shape != _SHAPE or not whole or values.min() < -1 or values.max() > 255:
                raise InputError(
                    f"{place} is not a CIKM sequence of 15 x 101 x 101 whole numbers from -1 to "
                    f"255: it has the shape {values.shape} and values from {values.min():g} to "
                    f"{values.max():g}."
                )
            masked += int(np.count_nonzero(values == MISSING))
            yield values.astype(np.int16).astype(np.uint8)  # -1 wraps to MISSING
        if masked:  # the converter behind the PNG folders casts to bytes before it tests for -1
            log.warning("%s: %d pixels of 255 (85 dBZ) are taken as missing.", source, masked)

    records = CikmRadar(cache, source, files).records(checked, count)
    return records, range(len(records))


def _from_text(root: Path, train: Path, cache: Path, height: int) -> tuple[Parts, str]:
    tests = [file for name in ("testA.txt", "testB.txt") if (file := _find(root, name))]
    if not tests:
        raise InputError(f"{root} has train.txt, but needs testA.txt or testB.txt too.")

    def prepare(file: Path) -> Selection:
        count = file.stat().st_size // (2 * _HEIGHTS * math.prod(_SHAPE))  # "0 " is two bytes
        if not count:
            raise InputError(f"{file} is too short for one line of CIKM. Fetch it again.")
        read = functools.partial(_read_text, file, height)
        return _prepare(cache, f"{file} (height {height})", [file], read, count)

    records, lines = prepare(train)
    if len(lines) < 2:
        raise InputError(f"{train} has one line; training and validation need one each.")
    # Samples overlap in space and time, so a random draw would validate on training weather.
    cut = len(lines) - max(len(lines) // 5, 1)
    parts = {
        "train": [(train, (records, lines[:cut]))],
        "validation": [(train, (records, lines[cut:]))],
        "test": [(file, prepare(file)) for file in tests],
    }
    return parts, (
        f"the text files at {height + 0.5} km: validation is the last fifth of train.txt, and the "
        f"test is {' and '.join(file.name for file in tests)}"
    )


def _read_text(file: Path, height: int) -> Iterator[tuple[str, np.ndarray]]:
    """Lines of `id,label,v v v ...`, with the values in the order (time, height, y, x)."""
    with file.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            place = f"{file}, line {number}"
            try:
                numbers = np.fromstring(line.split(b",", 2)[-1], np.int32, sep=" ")
                values = numbers.reshape(_SHAPE[0], _HEIGHTS, *_SHAPE[1:])
            except ValueError as error:
                raise InputError(
                    f"{place} is not an id, a label and 612,060 whole numbers ({error}). If the "
                    "file was cut short, fetch it again or remove that line."
                ) from error
            yield place, values[:, height]


def _from_hdf5(file: Path, cache: Path) -> Parts:
    def read(group: h5py.Group, samples: list[str]) -> Iterator[tuple[str, np.ndarray]]:
        for sample in samples:
            place = f"{file}: {group.name}/{sample}"
            try:
                yield place, group[sample][()]
            except (OSError, KeyError) as error:
                raise InputError(f"{place} is damaged ({error}). Fetch it again.") from error

    try:
        data = h5py.File(file)
    except OSError as error:
        raise InputError(f"{file} is not a whole HDF5 file ({error}). Fetch it again.") from error
    parts = {}
    with data:
        for split in SPLITS:
            group = data[_split_name(split, data.__contains__, file)]
            source = f"{file}: {group.name}"
            samples = _numbered(group if isinstance(group, h5py.Group) else (), source)
            sequences = functools.partial(read, group, samples)
            parts[split] = [(file, _prepare(cache, source, [file], sequences, len(samples)))]
    return parts


def _from_pictures(root: Path, cache: Path) -> Parts:
    def read(samples: list[list[Path]]) -> Iterator[tuple[str, np.ndarray]]:
        return ((str(files[0].parent), np.stack([*map(_grey, files)])) for files in samples)

    parts = {}
    for split in SPLITS:
        folder = root / _split_name(split, lambda name: (root / name).is_dir(), root)
        samples = [
            [folder / sample / f"img_{time}.png" for time in range(1, CIKM.length + 1)]
            for sample in _numbered((entry.name for entry in folder.iterdir()), folder)
        ]
        files = [file for sample in samples for file in sample]
        if absent := next((file for file in files if not file.is_file()), None):
            raise InputError(f"There is no {absent}. Fetch it again or remove its sample.")
        sequences = functools.partial(read, samples)
        parts[split] = [(folder, _prepare(cache, str(folder), files, sequences, len(samples)))]
    return parts


def _grey(file: Path) -> np.ndarray:
    try:
        with Image.open(file) as picture:
            colours, wide = np.asarray(picture.convert("RGB")), picture.mode.startswith(("I", "F"))
    except OSError as error:
        raise InputError(f"{file} is not a whole picture ({error}). Fetch it again.") from error
    if wide or colours.shape[:2] != _SHAPE[1:] or (colours != colours[..., :1]).any():
        raise InputError(f"{file} is not an 8-bit grey picture of 101 x 101 pixels, as CIKM's are.")
    return colours[..., 0]


def _split_name(split: str, exists: Callable[[str], bool], source: Path) -> str:
    if (name := next(filter(exists, _NAMES[split]), None)) is None:
        raise InputError(f"{source} has no {' or '.join(_NAMES[split])}. CIKM is {_LAYOUTS}.")
    return name
