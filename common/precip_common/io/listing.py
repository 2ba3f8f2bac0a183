"""Which files a path, folder, glob or list means."""

import contextlib
import glob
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


def is_zarr(path: Path) -> bool:
    """Whether a folder is a Zarr store."""
    return (path / "zarr.json").is_file() or (path / ".zgroup").is_file()


def list_files(source: Paths) -> list[Path]:
    """The data files, sorted, each once. A Zarr store counts as one file.

    Folders are searched to any depth. Folders and globs pass over hidden files, unfinished
    downloads, documents and pictures; a file that is named outright is always listed.
    """
    entries = [source] if isinstance(source, str | os.PathLike) else list(source)
    files: set[Path] = set()
    for entry in entries:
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


def whole_folder(files: list[Path]) -> Path | None:
    """The folder of which `files` are all the data, if there is one."""
    listed = {file.absolute() for file in files}
    folder = min(listed, key=lambda file: len(file.parts)).parent
    if all(file.is_relative_to(folder) for file in listed):
        with contextlib.suppress(OSError):
            if all(file in listed for file in _walk(folder.iterdir(), set())):
                return folder.resolve()
    return None


def _walk(paths: Iterable[Path], seen: set[Path]) -> Iterator[Path]:
    for path in paths:
        if path.name.startswith((".", "__")):
            continue
        if not path.is_dir():
            if not _COMPANIONS.fullmatch(path.name):
                yield path
        elif is_zarr(path):
            yield path
        elif path.resolve() not in seen:  # links may form a loop
            seen.add(path.resolve())
            yield from _walk(path.iterdir(), seen)
