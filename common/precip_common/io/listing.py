"""Which files a path, folder, glob or list means."""

import glob
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from precip_common.errors import InputError

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

# Radar files have all sorts of suffixes, or none, so it is their companions that are listed.
_COMPANIONS = re.compile(
    r"(readme|licen[cs]e|md5sums|sha\d+sums)[^.]*|thumbs\.db|.*~|.*\.("
    r"md|rst|txt|pdf|html?|json|xml|csv|ya?ml|toml|ini|log|py|sh|ipynb|png|jpe?g|svg|mp4|"
    r"md5|sha\d+|idx|prj|tfw|ovr|tmp|part|partial|crdownload|lock|bak)|(?!aqc).*\.gif",
    re.IGNORECASE,
)
_STAMP = re.compile(r"\d{6,}|\d{4}(?:[-_:./T]+\d\d)+")
_SEARCHED, _SERIES = 200_000, 256  # files of a folder, and series among them


def is_companion(name: str) -> bool:
    """Whether a file's name is that of a document, a picture or an unfinished download."""
    return bool(_COMPANIONS.fullmatch(name))


def is_zarr(path: Path) -> bool:
    """Whether a folder is a Zarr store."""
    return (path / "zarr.json").is_file() or (path / ".zgroup").is_file()


def entries_of(source: Paths) -> list[str | os.PathLike[str]]:
    """One path or glob, or several, as a list."""
    return [source] if isinstance(source, str | os.PathLike) else list(source)


def list_files(source: Paths) -> list[Path]:
    """The data files, sorted, each once. A Zarr store counts as one file.

    Folders are searched to any depth. Folders and globs pass over hidden files, unfinished
    downloads, documents and pictures; a file that is named outright is always listed.
    """
    files: set[Path] = set()
    for entry in entries_of(source):
        if not isinstance(entry, str | os.PathLike):
            raise InputError(f"Give paths, not {type(entry).__name__}; arrays need no opening.")
        path = Path(entry).expanduser()
        if path.is_file() or is_zarr(path):
            files.add(path)
            continue
        matches = glob.glob(str(path), recursive=True)  # noqa: PTH207  (Path.glob is relative)
        if not os.fspath(entry) or not (matches or path.is_dir()):
            raise InputError(f"No file matches {str(entry)!r}. Check the path.")
        found = set(
            _walk(path.iterdir() if path.is_dir() else map(Path, matches), {path.resolve()})
        )
        if not found:
            raise InputError(f"There are no radar files in {entry}. Check the path.")
        files |= found
    if not files:
        raise InputError("The list of files is empty. Give at least one.")
    return sorted(files)


def folder_of(source: Paths) -> Path | None:
    """The deepest folder that holds all that some files, folders and globs can mean."""
    folders = []
    for path in (Path(entry).expanduser().absolute() for entry in entries_of(source)):
        folders.append(next(each for each in (path, *path.parents) if each.is_dir()))
    try:
        return Path(os.path.commonpath(folders)).resolve()
    except ValueError:  # they are on several drives
        return None


def latest_others(folder: Path, files: Iterable[Path]) -> list[Path]:
    """Of the folder's other files, the last of each series of names that differ in their stamps."""
    listed = {file.resolve() for file in files}
    others = sorted(set(itertools.islice(_walk(folder.iterdir(), {folder}), _SEARCHED)) - listed)
    return list({_STAMP.sub("", str(path)): path for path in others}.values())[-_SERIES:]


def _walk(paths: Iterable[Path], seen: set[Path]) -> Iterator[Path]:
    for path in paths:
        if path.name.startswith((".", "__")):
            continue
        if not path.is_dir():
            if not is_companion(path.name):
                yield path
        elif is_zarr(path):
            yield path
        elif path.resolve() not in seen:  # links may form a loop
            seen.add(path.resolve())
            yield from _walk(path.iterdir(), seen)
