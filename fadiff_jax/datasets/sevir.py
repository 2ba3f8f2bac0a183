"""SEVIR's vertically integrated liquid, from a folder or from its public bucket.

The paper takes 25 frames per event, 10 minutes apart, resized bilinearly to 128 x 128. It states no
split; the default dates are Earthformer's.
"""

import functools
import logging
import math
import shutil
import urllib.parse
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import filelock
import h5py
import numpy as np
import pandas as pd
from PIL import Image

from fadiff_jax.datasets import bucket
from fadiff_jax.datasets.benchmark import MISSING, SEVIR, SIZE, SPLITS, Benchmark, Records, assemble
from fadiff_jax.datasets.builders import SevirVil
from fadiff_jax.datasets.catalogue import assign_splits, read_events
from precip_common.errors import DiskError, InputError
from precip_common.files import require_space
from precip_common.settings import require_choice

log = logging.getLogger(__name__)

URL = "https://sevir.s3.amazonaws.com"
_FULL, _LOW = (384, 384, 49), (SIZE, SIZE, SEVIR.length)  # an event of SEVIR and of SEVIR-LR
_RESIZES = {
    "bilinear": "resized bilinearly without antialiasing",
    "antialiased": "resized bilinearly with antialiasing",
    "max": "max-pooled as in SEVIR-LR, whose values are higher than the paper's",
}

Parts = dict[str, tuple[str, Records]]  # by the catalogue's file name: its place and its events


def load(
    path: str,
    frames: int,
    cache: Path,
    *,
    resize: str = "bilinear",
    train_end: str = "2019-01-01",
    validation_end: str = "2019-06-01",
    url: str = URL,
) -> Benchmark:
    """SEVIR or SEVIR-LR from the folder `path`, or SEVIR from `url` if `path` is empty."""
    require_choice("resize", resize, tuple(_RESIZES))
    SEVIR.stride(frames)  # refuses before hours of preparation, not after
    if path:
        listed, events, parts, resize = _from_folder(Path(path).expanduser(), cache, resize)
    else:
        listed, parts = _from_bucket(url.rstrip("/"), cache, resize)
        events = listed
    counts = events["file_name"].map({name: len(records) for name, (_, records) in parts.items()})
    events = events[events["file_index"] < counts]
    split, rule = assign_splits(events["time"], train_end, validation_end)
    protocol = (
        f"SEVIR VIL, 10 minutes apart, 128 x 128, {_RESIZES[resize]}. Events with missing data or "
        f"a repeated id are left out. {rule}"
    )
    if len(events) < len(listed):
        note = f"The files hold {len(events):,} of the catalogue's {len(listed):,} usable events."
        log.warning(note)
        protocol += f" {note}"
    groups = {name: list(events[split == name].groupby("file_name")) for name in SPLITS}
    return assemble(
        SEVIR,
        {s: [(parts[n][1], rows["file_index"].tolist()) for n, rows in groups[s]] for s in SPLITS},
        {s: [parts[name][0] for name, _ in groups[s]] for s in SPLITS},
        frames,
        protocol,
    )


def reduce_event(event: np.ndarray, resize: str) -> np.ndarray:
    """An event as stored, (y, x, time) from the south, as (25, 128, 128) from the north.

    Reducing by exactly 3 puts each new centre on an old one, so plain bilinear interpolation picks
    every third pixel. A pixel is missing if one that it is made from is.
    """
    frames = event[::-1].transpose(2, 0, 1)
    if event.shape == _LOW:
        return np.ascontiguousarray(frames)
    if resize == "bilinear":
        return np.ascontiguousarray(frames[::2, 1::3, 1::3])
    frames = np.ascontiguousarray(frames[::2])
    if resize == "max":
        return np.max([frames[:, i::3, j::3] for i, j in np.ndindex(3, 3)], axis=0)
    values, gaps = (
        np.array([Image.fromarray(f).resize((SIZE, SIZE), Image.Resampling.BILINEAR) for f in kind])
        for kind in np.array([frames, frames == MISSING], np.float32)
    )
    return np.where(gaps > 0, MISSING, values.round()).astype(np.uint8)


def _inspect(file: Path) -> tuple[tuple[int, ...], np.ndarray | None]:
    """The shape of a file's events, and their ids, which SEVIR-LR lacks."""
    try:
        with h5py.File(file) as data:
            vil = data["vil"]
            if vil.shape[1:] not in (_FULL, _LOW) or vil.dtype != np.uint8 or not len(vil):
                raise ValueError(f"its vil is {vil.dtype} {vil.shape}")
            return vil.shape, np.char.decode(data["id"][:].astype("S")) if "id" in data else None
    except (OSError, KeyError, ValueError) as error:
        raise InputError(f"{file} is not a whole SEVIR VIL file ({error}).") from error


def _read(file: Path, resize: str) -> Iterator[np.ndarray]:
    try:
        with h5py.File(file) as data:
            for event in data["vil"]:
                yield reduce_event(event, resize)
    except OSError as error:
        raise InputError(f"{file} is damaged ({error}). Fetch it again or remove it.") from error


def _from_folder(
    path: Path, cache: Path, resize: str
) -> tuple[pd.DataFrame, pd.DataFrame, Parts, str]:
    """The catalogue's events, those that the folder holds, their files, and the resizing used."""
    catalogue = path if path.suffix.lower() == ".csv" else path / "CATALOG.csv"
    if not catalogue.is_file():
        raise InputError(
            f"There is no {catalogue}. data.path must name the folder that holds SEVIR's "
            "CATALOG.csv and data/vil/<year>/*.h5."
        )
    listed, root = read_events(catalogue), catalogue.parent
    found: dict[str, tuple[Path, tuple[int, ...]]] = {}
    held = pd.Series(False, listed.index)
    for name, rows in listed.groupby("file_name"):
        full = PurePosixPath("data", name).parts
        places = (root.joinpath(*full[skipped:]) for skipped in range(len(full)))
        if (file := next(filter(Path.is_file, places), None)) is None:
            continue
        try:
            shape, ids = _inspect(file)
        except InputError as error:
            log.warning("%s Its events are left out.", error)
            continue
        named = dict(enumerate(() if ids is None else ids))
        agree = (rows["file_index"].map(named) == rows["id"]) | (ids is None)
        if not agree.all():
            log.warning("%s lacks %d events at the catalogue's indices.", file, (~agree).sum())
        held[rows.index] = agree
        if agree.any():
            found[name] = file.resolve(), shape
    if not found:
        raise InputError(
            f"{root} has no readable file with events from {catalogue.name}. They belong in "
            "data/vil/<year>/, vil/<year>/, <year>/ or beside the catalogue."
        )
    kinds = {shape[1:] for _, shape in found.values()}
    if len(kinds) > 1 and resize != "max":
        raise InputError(
            f"{root} mixes SEVIR and SEVIR-LR files. Keep one kind, or set resize=max."
        )
    resize = "max" if _LOW in kinds else resize
    parts = {}
    for name, (file, shape) in found.items():
        builder = SevirVil(cache, f"{file} ({resize})", [file])
        parts[name] = str(file), builder.records(functools.partial(_read, file, resize), shape[0])
    return listed, listed[held], parts, resize


def _from_bucket(url: str, cache: Path, resize: str) -> tuple[pd.DataFrame, Parts]:
    """Fetches, reduces and deletes one file at a time. What is prepared needs no network."""
    folder = cache / "sevir_downloads" / urllib.parse.quote(url, safe="")
    catalogue, raw = folder / "CATALOG.csv", folder / "raw"
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder / "lock"):
        if not catalogue.exists():
            bucket.look_up(f"{url}/CATALOG.csv").download(catalogue)
        try:
            events = read_events(catalogue)
        except InputError:
            catalogue.unlink()  # such as a proxy's login page
            raise
        counts = (events.groupby("file_name")["file_index"].max() + 1).to_dict()
        urls = {name: f"{url}/data/{name}" for name in counts}
        builders = {name: SevirVil(cache, f"{urls[name]} ({resize})") for name in counts}
        remotes = {n: bucket.look_up(urls[n]) for n in counts if not builders[n].is_prepared()}
        if remotes:
            sizes = [remote.size for remote in remotes.values()]
            kept = sum(counts[name] for name in remotes) * math.prod(_LOW)
            log.warning(
                "Fetching %.1f GB of SEVIR in %d files from %s. Each is reduced and deleted; at "
                "most %.1f GB stay in %s. An interrupted run resumes.",
                *(sum(sizes) / 1e9, len(sizes), url, kept / 1e9, cache),
            )
            fetched = sum(file.stat().st_size for file in raw.glob("*"))
            require_space(cache, kept + max(sizes) - fetched, "Preparing SEVIR")
        parts = {}
        for name, builder in builders.items():
            file = raw / PurePosixPath(name).name
            if name in remotes and not file.exists():
                remotes[name].download(file)
            try:
                if name in remotes:
                    _inspect(file)
                records = builder.records(functools.partial(_read, file, resize), counts[name])
            except DiskError:
                raise
            except InputError:
                file.unlink()  # so that the next run fetches it again
                raise
            file.unlink(missing_ok=True)
            parts[name] = urls[name], records
        shutil.rmtree(raw, ignore_errors=True)
    return events, parts
