"""Writing files so that a crash leaves the old one or the whole new one."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from precip_common.errors import DiskError


@contextlib.contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """Yields a hidden path beside `path`, which takes its place if the block succeeds."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.stem}.{uuid.uuid4().hex[:8]}.partial{path.suffix}")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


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
