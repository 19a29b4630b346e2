import functools
import gzip
import hashlib
import http.server
import json
import tarfile
import threading
from pathlib import Path

import numpy as np
import pooch
import pytest
import torch
from PIL import Image
from support import refusal, train

from priorloop.data import cifar, intents, sources
from priorloop.data.readers.chunk import EncoderOptions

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
    monkeypatch.setattr(cifar, "ADDRESS", sources.FASHION_URL)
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


@pytest.mark.parametrize("classes", [10, 100])
def test_cifar_is_the_same_downloaded_unpacked_or_as_pictures(mirror, monkeypatch, classes):
    edition, names, source = cifar.EDITIONS[classes], ["apple", "bear", "cloud", "duck"], np.random.default_rng(0)
    (unpacked := Path("unpacked/cifar-bin")).mkdir(parents=True)
    (unpacked / edition.class_names).write_text("\n".join(names) + "\n\n")
    for name in [*edition.train, edition.test]:
        # The official layout: label bytes, of which the last is the fine one, then the red, green and blue planes.
        planes = source.integers(256, size=(4, 3, 32, 32), dtype=np.uint8)
        records = [bytes([19] * (edition.label_bytes - 1) + [label]) + planes[label].tobytes() for label in range(4)]
        (unpacked / name).write_bytes(b"".join(records))
        for label, picture in zip(names, planes, strict=True):
            (folder := Path("pictures", "test" if name == edition.test else "train", label)).mkdir(
                parents=True, exist_ok=True
            )
            Image.merge("RGB", list(map(Image.fromarray, picture))).save(folder / f"{name}.png")
    with tarfile.open(archive := mirror / f"cifar-{classes}-binary.tar.gz", "w:gz") as files:
        files.add(unpacked, unpacked.name)
    assert "checksum did not match" in refusal("train", f"data=cifar{classes}")
    checksum = f"md5:{hashlib.md5(archive.read_bytes()).hexdigest()}"
    monkeypatch.setitem(cifar.EDITIONS, classes, edition._replace(checksum=checksum))

    downloaded = cifar.cifar(None, classes, None, 0, EncoderOptions())
    assert downloaded.schema.classes == names
    for root in ("unpacked", "unpacked/cifar-bin", "pictures"):
        other = cifar.cifar(downloaded.schema, classes, root, 0, EncoderOptions())
        torch.testing.assert_close(*(each.inputs[each.labels.argsort(stable=True)] for each in (other, downloaded)))
    assert train("experiment=split_cifar100", f"data=cifar{classes}", "tasks=2", "epochs=1")["classes"] == names

    (unpacked / edition.test).write_bytes(b"cut short")
    assert "damaged" in refusal("train", f"data=cifar{classes}", "data.root=unpacked")
    assert "must hold cifar-" in refusal("train", f"data=cifar{classes}", "data.root=pictures/train")


def test_the_intents_are_downloaded_or_read_from_a_folder(mirror, monkeypatch, text_model):
    pairs = [[f"{word} {other}", word] for word in ("cat", "dog", "rain", "sun") for other in ("one", "two", "three")]
    table = "text,category\n" + "".join(f"{text},{label}\n" for text, label in pairs)
    splits = json.dumps({"train": pairs, "test": pairs[::3], "oos_test": [["what", "oos"]]})
    for name, content in {"train.csv": table, "test.csv": table, "data_full.json": splits}.items():
        (mirror / name).write_text(content)
    for prefix in ("BANKING", "CLINC"):
        names = getattr(intents, f"{prefix}_FILES")
        checksums = {name: hashlib.sha256((mirror / name).read_bytes()).hexdigest() for name in names}
        monkeypatch.setattr(intents, f"{prefix}_FILES", checksums)
        monkeypatch.setattr(intents, f"{prefix}_ADDRESS", sources.FASHION_URL)
    for name in ("banking77", "clinc150"):
        job = [f"experiment={name}", f"encoder={text_model}", "tasks=2", "hidden=50"]
        downloaded, local = train(*job, folder=name), train(*job, f"data.root={mirror}", folder=f"{name}_local")
        assert downloaded["classes"] == ["cat", "dog", "rain", "sun"]
        assert downloaded["accuracy"] == local["accuracy"]
        assert downloaded["average_accuracy"] == 1
