"""Resumable downloads from a public bucket over HTTP(S)."""

import contextlib
import hashlib
import queue
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import requests
from requests.adapters import HTTPAdapter, Retry
from tqdm import tqdm

from precip_common.errors import InputError
from precip_common.files import require_space

PATIENCE = 15.0  # seconds without an answer
PASSING = (429, 500, 502, 503, 504)  # S3 answers 503 when it wants a client to slow down
BACKOFF = 0.5  # four more tries, after 0, 1, 2 and 4 seconds: within `PATIENCE`
_RAW = {"Accept-Encoding": "identity"}  # sizes and ranges must count the file's own bytes


@dataclass(frozen=True)
class Remote:
    """A file in the bucket, read by ranges."""

    url: str
    size: int
    version: str  # the server's ETag

    def download(self, target: Path) -> None:
        """Fetches the file, going on from what an earlier call left of the same version."""
        version = hashlib.sha256(f"{self.size} {self.version}".encode()).hexdigest()[:12]
        partial = target.with_name(f"{target.name}.{version}.partial")
        target.parent.mkdir(parents=True, exist_ok=True)
        partial.touch()
        require_space(target.parent, self.size - partial.stat().st_size, f"Fetching {self.url}")
        while (start := partial.stat().st_size) < self.size:
            with _reaching(self.url):
                try:
                    self._append(partial, start)
                except requests.RequestException:
                    if partial.stat().st_size <= start:  # a transfer that got further is retried
                        raise
        partial.replace(target)

    def _append(self, partial: Path, start: int) -> None:
        headers = _RAW | {"Range": f"bytes={start}-", "If-Match": self.version or "*"}
        with (
            _session() as session,
            session.get(self.url, headers=headers, stream=True, timeout=PATIENCE) as response,
        ):
            response.raise_for_status()
            resumed = response.status_code == 206  # else the server sends the file from its start
            bar = tqdm(
                desc=self.url.rpartition("/")[2],
                total=self.size,
                initial=start * resumed,
                unit="B",
                unit_scale=True,
                disable=None,
            )
            with bar, partial.open("ab" if resumed else "wb") as file:
                for chunk in response.iter_content(1 << 16):
                    bar.update(file.write(chunk))
        if partial.stat().st_size < self.size:
            raise requests.ConnectionError("the transfer ended early")


def look_up(url: str) -> Remote:
    """Asks for a file's size, and gives up after `PATIENCE` seconds in all.

    It asks in a thread because the timeout of `requests` holds for each of a host's addresses in
    turn, and not at all for resolving its name.
    """
    answers: queue.Queue[requests.Response | Exception] = queue.Queue()

    def ask() -> None:
        try:
            with _session() as session:
                answers.put(session.head(url, headers=_RAW, timeout=PATIENCE, allow_redirects=True))
        except Exception as error:
            answers.put(error)

    threading.Thread(target=ask, daemon=True).start()
    with _reaching(url):
        try:
            answer = answers.get(timeout=PATIENCE)
        except queue.Empty:
            answer = requests.Timeout()
        if isinstance(answer, Exception):
            raise answer
        answer.raise_for_status()
        if not int(answer.headers.get("Content-Length", 0)):
            raise requests.ConnectionError("the server states no size")
        return Remote(url, int(answer.headers["Content-Length"]), answer.headers.get("ETag", ""))


def _session() -> requests.Session:
    """It asks again after a `PASSING` status, and leaves other failures to the caller."""
    retry = Retry(
        total=4,
        connect=0,
        read=False,
        status_forcelist=PASSING,
        backoff_factor=BACKOFF,
        raise_on_status=False,
        respect_retry_after_header=False,
    )
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=retry))
    return session


@contextlib.contextmanager
def _reaching(url: str) -> Iterator[None]:
    try:
        yield
    except requests.RequestException as error:
        status = getattr(error.response, "status_code", None)
        cause = f"HTTP {status}" if status else type(error).__name__
        raise InputError(
            f"{url} is out of reach ({cause}). Run the command again to resume, give a folder that "
            "holds the data set with --config.data.path=DIR, or use the config's :tiny variant, "
            "which needs no data."
        ) from error
