"""Downloads, from a server on the loopback interface."""

import http.server
import shutil
import threading
import types

import pytest

from fadiff_jax.datasets import bucket, open_benchmark
from precip_common import InputError


class Handler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.do_GET(body=False)

    def do_GET(self, body=True):
        server = self.server
        server.awake.wait()
        file = server.root / self.path.lstrip("/")
        if server.busy and server.busy.pop(0):
            return self.send_error(503)
        if not file.is_file():
            return self.send_error(404)
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.ranges else 0
        content = file.read_bytes()[start:]
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", len(content))
        self.send_header("ETag", f'"{file.stat().st_mtime_ns}"')
        self.end_headers()
        if body:
            server.asked.append((file.name, start))
            limits = server.limits.get(file.name)
            self.wfile.write(content[: limits.pop(0) if limits else None])

    def log_message(self, *args):
        pass


@pytest.fixture
def server(sevir):
    """Serves the folder. `limits[name]` lists the bytes after which its next transfers break."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.root, server.asked, server.limits, server.ranges = sevir.root, [], {}, True
        server.url, server.awake = f"http://127.0.0.1:{server.server_port}", threading.Event()
        server.busy = []
        server.awake.set()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.awake.set()
        server.shutdown()


def fetch(server):
    return open_benchmark("sevir", "", 25, server.root.parent / "cache", url=server.url)


def test_an_interrupted_preparation_resumes_and_keeps_no_raw_file(
    sevir, server, event_numbers, caplog
):
    first, second = sevir.standard()
    server.limits[second.name] = [1 << 16, 0]
    with pytest.raises(InputError, match="again to resume"):
        fetch(server)
    assert "GB of SEVIR in 2 files" in caplog.text
    server.asked.clear()
    benchmark = fetch(server)
    assert server.asked == [(second.name, 1 << 16)]
    assert event_numbers(benchmark) == [[100, 101], [102], [103]]
    assert benchmark.files["train"] == [f"{server.url}/data/vil/2018/{first.name}"]
    assert not list(sevir.root.parent.glob("cache/**/*.h5*"))
    shutil.rmtree(sevir.root)
    assert event_numbers(fetch(server)) == [[100, 101], [102], [103]]


@pytest.mark.parametrize("change", ["content", "no ranges"])
def test_a_download_starts_again_when_it_cannot_resume(server, tmp_path, change):
    source, target = server.root / "file", tmp_path / "copy"
    source.write_bytes(b"a" * 200_000)
    server.limits["file"] = [1 << 16, 0]
    with pytest.raises(InputError):
        bucket.look_up(f"{server.url}/file").download(target)
    assert not target.exists()
    if change == "content":
        source.write_bytes(b"b" * 200_000)
    else:
        server.ranges = False
    bucket.look_up(f"{server.url}/file").download(target)
    assert target.read_bytes() == source.read_bytes()


def test_a_passing_503_is_retried_and_a_lasting_one_is_named(server, tmp_path, monkeypatch):
    monkeypatch.setattr(bucket, "BACKOFF", 0.001)
    (server.root / "file").write_bytes(b"rain")
    server.busy = [True, True, False, True, True, True]  # two for its size, three for its content
    bucket.look_up(f"{server.url}/file").download(tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == b"rain" and not server.busy
    server.busy = [True] * 6
    with pytest.raises(InputError, match="HTTP 503"):
        bucket.look_up(f"{server.url}/file")


def test_a_silent_or_empty_bucket_names_both_ways_out(server, monkeypatch):
    with pytest.raises(InputError, match=r"HTTP 404.*data\.path.*:tiny"):
        fetch(server)
    monkeypatch.setattr(bucket, "PATIENCE", 0.1)
    server.awake.clear()
    with pytest.raises(InputError, match=r"Timeout.*data\.path.*:tiny"):
        fetch(server)


def test_a_small_disk_is_refused_before_the_first_large_file(sevir, server, monkeypatch):
    sevir.standard(low=True)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=100_000))
    with pytest.raises(InputError, match="Preparing SEVIR needs"):
        fetch(server)
    assert server.asked == [("CATALOG.csv", 0)]


def test_a_bad_download_is_not_kept(sevir, server, event_numbers):
    for file in (sevir.standard(low=True)[0], sevir.root / "CATALOG.csv"):
        shutil.rmtree(sevir.root.parent / "cache", ignore_errors=True)
        content = file.read_bytes()
        file.write_text("<html>Sign in</html>")
        with pytest.raises(InputError, match=file.name):
            fetch(server)
        file.write_bytes(content)
        assert event_numbers(fetch(server)) == [[100, 101], [102], [103]]
