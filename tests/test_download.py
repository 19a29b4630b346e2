import functools
import gzip
import hashlib
import http.server
import threading
from pathlib import Path

import pooch
import pytest
from support import refusal, train

from priorloop.data import sources

JOB = ["data=fashion_mnist", "method=plain", "epochs=1"]


@pytest.fixture
def mirror(digits, tmp_path, monkeypatch):
    """Our own server on loopback, with small files under Fashion-MNIST's names."""
    served = tmp_path / "served"
    served.mkdir()
    for path in Path(digits.partition("=")[2]).iterdir():
        (served / f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))
    server = http.server.HTTPServer(
        ("127.0.0.1", 0), functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    )
    threading.Thread(target=server.serve_forever, daemon=True).start()
    checksums = {path.name: f"md5:{hashlib.md5(path.read_bytes()).hexdigest()}" for path in served.iterdir()}
    monkeypatch.setattr(sources, "FASHION_URL", f"http://127.0.0.1:{server.server_port}/")
    monkeypatch.setattr(sources, "FASHION_ARCHIVES", checksums)
    monkeypatch.setattr(pooch, "os_cache", lambda _: tmp_path / "cache")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield served
    server.shutdown()
    server.server_close()


def test_a_download_is_cached(mirror):
    first = train(*JOB, folder="first")
    for path in mirror.iterdir():
        path.unlink()
    assert train(*JOB, folder="second")["accuracy"] == first["accuracy"]


@pytest.mark.parametrize(
    ("spoil", "cause"), [(Path.unlink, "HTTPError"), (lambda path: path.write_bytes(b"x"), "checksum")]
)
def test_a_failed_download_says_which_files_to_put_where(mirror, spoil, cause):
    spoil(mirror / "t10k-labels-idx1-ubyte.gz")
    message = refusal("train", *JOB)
    assert all(
        part in message for part in (cause, "t10k-labels-idx1-ubyte.gz", str(mirror.with_name("cache")), "data.root")
    )
