"""Writing files so that a crash leaves the old one or the whole new one."""

import contextlib
import itertools
import os
import platform
import re
import shutil
import time
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path

import platformdirs
import psutil

from precip_common.errors import DiskError

_HOST = f"{zlib.crc32(platform.node().encode()):08x}"
_PARTIAL = re.compile(r"\..*\.[0-9a-f]{8}(?:-(?P<host>[0-9a-f]{8})-(?P<pid>\d{1,9}))?\.partial\b.*")
_ABANDONED = 6 * 3600  # seconds without a write, where the writer may be on another machine
_SEARCHED = 5000  # entries of a folder, so that filling a large cache takes no quadratic time


@contextlib.contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """Yields a hidden path beside `path`, which takes its place if the block succeeds."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    _clear_partials(path.parent)
    owner = f"{uuid.uuid4().hex[:8]}-{_HOST}-{os.getpid()}"
    partial = path.with_name(f".{path.stem}.{owner}.partial{path.suffix}")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _clear_partials(folder: Path) -> None:
    """Deletes what killed processes left behind, and nothing that is still being written."""
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in itertools.islice(entries, _SEARCHED):
            if owner := _PARTIAL.fullmatch(entry.name):
                host, pid = owner.groups()
                dead = not pid or (host == _HOST and not psutil.pid_exists(int(pid)))
                with contextlib.suppress(OSError):
                    if dead or time.time() - entry.stat().st_mtime > _ABANDONED:
                        Path(entry).unlink()


def cache_dir() -> Path:
    """Where compiled programs and prepared data go: `PRECIP_CACHE`, or the user's cache folder."""
    return Path(os.environ.get("PRECIP_CACHE") or platformdirs.user_cache_dir("precip-jax"))


def require_space(folder: Path, size: float, purpose: str) -> None:
    """Creates `folder`, and refuses if its disk cannot take `size` more bytes."""
    folder.mkdir(parents=True, exist_ok=True)
    free = shutil.disk_usage(folder).free
    if free < size:
        raise DiskError(
            f"{purpose} needs {size / 1e9:.1f} GB, but {folder} has {free / 1e9:.1f} GB free. "
            "Free some space or choose a folder on a larger disk."
        )
