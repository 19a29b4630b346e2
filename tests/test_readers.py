import gzip
import io
import struct
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from support import write_idx

from priorloop.data import sources
from priorloop.data.encoders import PixelEncoder, Style, TableEncoder
from priorloop.data.encoders.pixels import as_pixels
from priorloop.data.readers import Options, Request, delimited, gather, read_file
from priorloop.errors import PriorloopError

CLEAN = "width,mass,label\n1.5,1200.25,café\n-2,30,dog\n0.5,7,dog\n4,0,café\n"


def load(*train, test=None, schema=None, **options):
    return sources.files(schema, train, train[:1] if test is None else test, 0, 0.2, {}, **options)


def saved(content, name="table.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def features(path, **request):
    chunk = gather(read_file(Path(path), Request(False, **request)))
    if chunk.has_pictures:
        return as_pixels(chunk, request.get("shape") or PixelEncoder.for_chunk(chunk).shape)
    if len(chunk.features.shape) == 2:
        return TableEncoder.for_chunk(chunk, Style(), Options()).study(chunk, Options())[1].numbers
    return chunk.features


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",\n") + ",,,\n",
        CLEAN.replace("\n", "\n \n"),
        CLEAN.replace("-", "−").replace("é", "e\u0301"),
        CLEAN.replace("width,mass,label", "WIDTH , Mass,Label"),
        CLEAN.rstrip(),
        CLEAN.replace(",", ", ").replace("1200.25", '"1,200.25"'),
        CLEAN.replace("1200.25", '"1,200.25"'),
        CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
        CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1\u00a0200"),
        CLEAN.replace("-2", "(2)").replace("1200.25", "1.20025e3").replace("30", "３０"),
        CLEAN.replace("-2", "2-").replace("30", "$30"),
        CLEAN.replace(",caf", " kg,caf").replace(",dog", " kg,dog"),
        CLEAN.replace("7,dog", "7,Dog.").replace("0,café", "0,café "),
        CLEAN.replace("\n", ",checked\n"),
        "\ufeff" + CLEAN,
        "sep=,\nSamples, January\nLabel,export 3\n\n" + CLEAN,
        pd.read_csv(io.StringIO(CLEAN)).to_csv(),
        pd.read_csv(io.StringIO(CLEAN)).iloc[:, ::-1].to_csv(index=False, quoting=1),
    ],
)
def test_a_table_as_people_save_it_reads_like_a_clean_one(text):
    clean, variant = load(saved(CLEAN, "clean.csv")), load(saved(text))
    assert variant.schema.classes == ["café", "dog"]
    assert torch.equal(variant.inputs, clean.inputs)
    assert variant.labels[:4].tolist() == [0, 1, 1, 0]
    assert torch.equal(load("table.csv", schema=clean.schema).inputs, clean.inputs)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Title\n\n" + CLEAN.replace("30", "thirty"), "row 5, column 'mass': 'thirty' is not a number"),
        (CLEAN.replace("30", "inf"), "row 3, column 'mass': inf is infinite"),
        ("a;label\n806;x\n1.237;y\n", "row 3, column 'a': '1.237' may be 1237 or 1.237. Name the decimal mark"),
        (CLEAN.replace(",", ";").replace("0.5", "0,5"), "row 4, column 'width': '0,5' is not a number"),
        ("day,label\n01/02/2024,x\n", "row 2, column 'day': '01/02/2024' may have its day or its month first"),
        ("label,a\nx,1\ny,2\nTotal,3\n", "row 4: this is a row of totals"),
        (CLEAN.replace("7,dog", "7,"), "row 4: the label is empty"),
        (CLEAN[:-6], "row 5: 2 fields where the header names 3"),
        (CLEAN[:-3], "row 5: the label 'ca' looks cut short"),
        (CLEAN.replace("30", "1,300"), "row 3: 4 fields"),
        (CLEAN.replace("label", "kind"), "no column 'label' among: width, mass, kind"),
        (CLEAN.replace("mass", "width"), "more than one column is named 'width'"),
        (CLEAN.replace("mass", ""), "column 2 has no name"),
        ("x,label\n1,a\n2,A\n", "'a' and 'A' may be one class"),
        ("x,label\n" + "".join(f"{i % 7},{i / 4}\n" for i in range(40)), "takes 40 values.*a quantity"),
        (CLEAN.replace("7,dog", "7,NA"), "row 4: the label 'NA' looks like a missing value"),
        ("width,label\n", "no rows"),
        ("", "empty"),
        (CLEAN.encode("cp1252"), "not UTF-8.*data.encoding="),
    ],
)
def test_a_bad_table_is_named_with_its_row_and_column(content, message):
    with pytest.raises(PriorloopError, match=f"^table.csv.*{message}"):
        load(saved(content))


@pytest.mark.parametrize("top", ["", "a,b,c,d\n", "0,1,2,3\n", "My title\n\na,b,c,d\n", "My title\n"])
def test_columns_by_position_need_no_header_and_lose_no_row(top):
    assert features(saved(top + "1,2,3,4\n5,6,7,8\n")).tolist() == [[1, 2, 3, 4], [5, 6, 7, 8]]
    assert features(saved(",a,b\n0,5,6\n")).tolist() == [[5, 6]]
    for first in ("1,2,,4", "1,2,NA,4"):
        assert np.isnan(features(saved(f"{top}{first}\n5,6,7,8\n"))).nonzero() == ([0], [2])


def test_rows_are_numbered_across_blocks_and_blank_lines(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 1)
    text = CLEAN + "1,2,dog\n \n\n" * 2000
    assert len(load(saved(text)).splits[0].train) == 2004
    with pytest.raises(PriorloopError, match="row 6006, column 'mass'"):
        load(saved(text + "4,x,dog\n"))


@pytest.mark.parametrize("encoding", ["cp949", "utf-16", "utf-8-sig"])
def test_a_named_encoding_is_read(encoding):
    text = CLEAN.replace("café", "사과").replace("mass", "무게")
    dataset = load(saved(text.encode(encoding)), encoding=encoding)
    assert (dataset.schema.classes, dataset.schema.encoder.column_names) == (["dog", "사과"], ["width", "무게"])


def test_later_files_keep_the_first_scaling_columns_and_classes():
    first = load(saved("id,x,y,kind\nu,1,1e9,1\nv,3,1000000002,2\n"), label="kind", ignore=["id"])
    later = load(saved("Y,note,X,Kind\n1000000003,hi,4,2.0\n1000000001,ho,2,007\n", "later.csv"), schema=first.schema)
    assert first.inputs[:2].tolist() == [[-0.5, -0.5, 1], [0.5, 0.5, 1]]
    assert later.inputs[:2].tolist() == [[1, 1, 1], [0, 0, 1]]
    assert later.schema.classes == ["1", "2", "007"]
    with pytest.raises(PriorloopError, match="no column 'y'"):
        load(saved("x,kind\n1,1\n"), schema=first.schema)


def test_labels_that_differ_in_case_can_be_kept_apart():
    assert load(saved("x,label\n1,a\n2,A\n"), exact_labels=True).schema.classes == ["a", "A"]


def test_held_out_rows_are_stratified_and_then_learnt(wine):
    dataset = load("a.csv", test=[])
    test = dataset.splits[0].test
    assert (dataset.labels[test].bincount() - 0.2 * dataset.labels.bincount()).abs().max() <= 0.5
    assert dataset.whole().splits[0].train.tolist() == list(range(60))


def test_parquet_and_npz_read_like_csv():
    table = pd.read_csv(io.StringIO(CLEAN))
    table.iloc[[3, 0, 1, 2]].iloc[[1, 2, 3, 0]].to_parquet("table.parquet")
    np.savez_compressed("table.npz", data=np.asfortranarray(table[["mass", "width"]]), target=table.label.to_numpy(str))
    clean = load(saved(CLEAN))
    for other in (load("table.parquet"), load("table.npz")):
        torch.testing.assert_close((other.inputs, other.labels), (clean.inputs, clean.labels))


def test_a_folder_of_parquet_parts_is_one_table_without_its_index(wine):
    wine.rename_axis("bottle").sort_values("label").to_parquet("parts.parquet", partition_cols=["label"])
    dataset = load("parts.parquet")
    assert dataset.schema.encoder.column_names == list(wine)[:-1]
    assert dataset.schema.history.counts == wine.label.value_counts().sort_index().tolist()


def test_idx_files_and_image_folders_read_alike():
    pixels, labels = np.random.default_rng(0).integers(256, size=(4, 6, 5), dtype=np.uint8), np.array([0, 0, 1, 1])
    write_idx(Path("a-images-idx3-ubyte"), pixels)
    write_idx(Path("a-labels-idx1-ubyte"), labels)
    for name in ("a-images-idx3-ubyte", "a-labels-idx1-ubyte"):
        saved(gzip.compress(Path(name).read_bytes()), f"{name}.gz")
    for index, (image, label) in enumerate(zip(pixels, labels, strict=True)):
        Path(f"images/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.astype(np.uint16) * 257 if index == 0 else image).save(f"images/{label}/{index}.PNG")
    saved(b"junk", "images/0/._0.png")
    plain = load("a-images-idx3-ubyte")
    for other in (load("a-images-idx3-ubyte.gz"), load("images")):
        torch.testing.assert_close((other.inputs, other.labels), (plain.inputs, plain.labels))
    saved(Path("images/1/3.PNG").read_bytes()[:60], "images/1/3.PNG")
    with pytest.raises(PriorloopError, match=r"3\.PNG: the image cannot be read"):
        load("images")


def test_rows_keep_their_numbers_among_blank_ones():
    chunk = gather(read_file(Path(saved("a,b,label\n" + "1,2,x\n,\n,\n3,4,y\n5,6,x\n,\n" * 3)), Request(True)))
    assert list(chunk.rows) == [2, 5, 6, 8, 11, 12, 14, 17, 18]


def test_large_and_transparent_images_are_brought_to_one_shape():
    Image.new("RGBA", (200, 100), (0, 0, 0, 0)).save("clear.png")
    assert features("clear.png").shape == (1, 16, 32, 3)
    assert (features("clear.png", shape=(8, 8)) == 255).all()


def test_pictures_are_read_as_a_viewer_shows_them():
    upright = np.random.default_rng(0).integers(256, size=(6, 9), dtype=np.uint8)
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    Image.fromarray(np.rot90(upright)).save("turned.tif", exif=exif)
    Image.fromarray(upright).save("bad_exif.png", exif=b"Exif\0\0II*\0\xff")
    Image.fromarray(upright / np.float32(255)).save("float.tif")
    Image.fromarray(upright.astype(np.uint16)).save("dim.png")
    for name, brightness in {"turned.tif": 1, "bad_exif.png": 1, "float.tif": 1, "dim.png": 257}.items():
        np.testing.assert_allclose(features(name)[0] * brightness, upright, atol=1e-3)


def test_no_file_of_a_picture_folder_is_passed_over_in_silence():
    for name in ("a/1.png", "b/1.jfif", "b/2"):
        Path("pictures", name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), len(name)).save(f"pictures/{name}", "JPEG")
    saved("", "pictures/a/notes.txt")
    dataset = load("pictures")
    assert dataset.schema.history.counts == [1, 2]
    assert "Left out: a/notes.txt" in dataset.notes[0]
    saved(b"....ftypheic", "pictures/a/2.heic")
    with pytest.raises(PriorloopError, match=r"2\.heic: this is none of PNG"):
        load("pictures")


class Bomb:
    def __reduce__(self):
        return Path("ran").touch, ()


def npz_claiming(shape):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive, archive.open("x.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("huge-idx3-ubyte", struct.pack(">HBB3I", 0, 8, 3, 2**31, 28, 28), "past the limit"),
        ("short-idx3-ubyte", struct.pack(">HBB3I", 0, 8, 3, 10, 28, 28) + bytes(100), "truncated"),
        ("cut-idx3-ubyte.gz", gzip.compress(struct.pack(">HBB3I", 0, 8, 3, 1, 2, 2) + bytes(4))[:-9], "damaged"),
        ("text-idx3-ubyte", CLEAN, "not an IDX file"),
        ("huge.npz", npz_claiming((10**9, 10**5)), "past the limit"),
        ("short.npz", npz_claiming((1000, 10)), "truncated"),
        ("text.npz", CLEAN, "not what its name says"),
        ("text.parquet", CLEAN, "not what its name says"),
        ("book.xlsx", CLEAN, "give a .csv"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_damaged_or_mislabelled_file_is_refused(name, content, message):
    with pytest.raises(PriorloopError, match=f"^{name}.*{message}"):
        features(saved(content, name))


def test_a_pickle_in_an_npz_is_never_loaded():
    np.savez("bomb.npz", x=np.ones((1, 2)), y=np.array([Bomb()]))
    with pytest.raises(PriorloopError, match="Pickles are never loaded"):
        load("bomb.npz")
    assert not Path("ran").exists()
