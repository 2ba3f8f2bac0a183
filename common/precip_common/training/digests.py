"""What the training files held, so that a resumed run notices new content under old names."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

from tqdm.auto import tqdm

FILE = "digests.json"
Digests = dict[str, dict]  # by path: its "sha256", and the "stamp" that it was read under


def stored(workdir: Path) -> Digests:
    """Those of the run's files. A run of format 1 has none."""
    try:
        return json.loads((workdir / FILE).read_bytes())
    except FileNotFoundError, ValueError:
        return {}


def measure(paths: Iterable[str], known: Digests) -> Digests:
    """Of each local file or folder. One that is `known` and untouched is not read again."""
    found = {}
    for name in tqdm(sorted(set(paths)), "checksums", unit="file", delay=2):
        path = Path(name)
        parts = [p for p in (sorted(path.rglob("*")) if path.is_dir() else [path]) if p.is_file()]
        times = [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(Path.stat, parts)]
        stamp = hashlib.sha256(repr(times).encode()).hexdigest()[:16]
        if known.get(name, {}).get("stamp") == stamp:
            found[name] = known[name]
        elif parts:
            whole = hashlib.sha256(b"".join(map(_digest, parts)))
            found[name] = {"stamp": stamp, "sha256": whole.hexdigest()}
    return found


def altered(before: Digests, now: Digests) -> list[str]:
    """The paths in `now` whose content no path had `before`. Files may move, or be copied."""
    old = {entry["sha256"] for entry in before.values()}
    return [name for name, entry in now.items() if old and entry["sha256"] not in old]


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
