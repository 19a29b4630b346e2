"""Texts and photos. Tiny local models test the workings, and the default models the results."""

import copy
import json
import os
import pickle
import re
import shutil
import socket
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from sklearn.datasets import load_sample_images
from sklearn.model_selection import cross_val_score
from support import QUIET, ROOT, WORDS, assert_same_state, command, refusal, results, settings, spawn, stack_of, train

import priorloop
from priorloop import PriorloopError
from priorloop.data.encoders import text_columns
from priorloop.data.pretrained import backbones, loading
from priorloop.data.readers import Chunk, Options
from priorloop.storage import checkpoint

SMALL = {"hidden": 100}
CPU = torch.device("cpu")


def sentences(labels, count=30, seed=0):
    source = np.random.default_rng(seed)
    rows = [(" ".join([label, label, *source.choice(WORDS[4:], 5)]), label) for label in labels for _ in range(count)]
    return pd.DataFrame(rows, columns=["text", "label"])


def photos(colours, count=6, seed=0):
    source = np.random.default_rng(seed)
    for colour in colours:
        Path(f"photos{seed}", colour).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            plain = np.asarray(Image.new("RGB", tuple(source.integers(40, 90, 2)), colour))
            noisy = (plain + source.normal(0, 20, plain.shape)).clip(0, 255).astype(np.uint8)
            Image.fromarray(noisy).save(f"photos{seed}/{colour}/{number}.{'png' if number % 2 else 'jpg'}")
    return Path(f"photos{seed}")


@pytest.fixture
def encoded(monkeypatch):
    """How many examples each call of a backbone has had."""
    sizes, call = [], backbones.Backbone.__call__

    def counting(self, examples, *more):
        sizes.extend([] if examples is self.probes else [len(examples)])
        return call(self, examples, *more)

    monkeypatch.setattr(backbones.Backbone, "__call__", counting)
    return sizes


def needs(*names):
    for name in names:
        try:
            loading.pin(name)
        except PriorloopError:
            pytest.skip(f"{name} cannot be downloaded here")


def test_backbones_give_what_their_libraries_give(text_model, picture_model):
    from sentence_transformers import SentenceTransformer
    from transformers import ViTForImageClassification, ViTImageProcessorPil

    texts = ["cat", "the dog is here now", "sun " * 200, "rain rain", "dog"]
    ours = backbones.TextBackbone(str(text_model), None, CPU, torch.float32)(texts)
    theirs = SentenceTransformer(str(text_model)).encode(texts, convert_to_tensor=True, normalize_embeddings=True)
    torch.testing.assert_close(ours, theirs)

    files = sorted(photos(["red", "blue"], count=3).glob("*/*.png"))
    ours = backbones.PictureBackbone(str(picture_model), None, CPU, torch.float32)(files)
    inputs = ViTImageProcessorPil.from_pretrained(picture_model)(list(map(Image.open, files)), return_tensors="pt")
    theirs = ViTForImageClassification.from_pretrained(picture_model).vit(**inputs).last_hidden_state[:, 0]
    torch.testing.assert_close(ours, torch.nn.functional.normalize(theirs))


@pytest.mark.parametrize(
    ("cell", "is_text"),
    [
        ("my order {} has not arrived yet", True),
        ("MY ORDER {} HAS NOT ARRIVED", True),
        ("Shares Of Firm {} Fall After A Profit Warning", True),
        ("주문 {} 배송이 너무 늦어요", True),
        ("我的订单{}还没有到", True),
        ("Braund{}, Mr. Owen Harris", False),
        ("{} Baker Street, London", False),
        ("a3f{}-77be-41d0", False),
        ("user{}@mail.example.org", False),
        ("https://example.org/shop/items/{}", False),
        ("I agree with this to some extent", False),
    ],
)
def test_free_text_is_told_from_names_ids_and_categories(cell, is_text):
    table = pa.table({"cell": [cell.format(row) for row in range(40)], "size": np.arange(40) % 7})
    assert text_columns(Chunk("x", table, named=True), Options()) == ["cell"] * is_text


def test_rare_remarks_are_left_out_and_lone_titles_are_text():
    remarks = pa.table(
        {"remark": [f"call back about order {row}" * (row % 4 == 0) for row in range(99)], "n": [1] * 99}
    )
    assert not text_columns(Chunk("x", remarks, named=True), Options())
    assert text_columns(Chunk("x", remarks, named=True), Options(kinds={"Remark": "text"})) == ["remark"]
    titles = pa.table({"id": [f"A{row}" for row in range(40)], "title": [f"Oak Table {row}" for row in range(40)]})
    assert text_columns(Chunk("x", titles, named=True), Options()) == ["title"]


def test_a_month_of_tickets_adds_a_class_and_harms_no_other(text_model, capsys):
    sentences(["cat", "dog"]).to_csv("a.csv", index=False)
    sentences(["rain"], 12).to_csv("b.csv", index=False, sep=";")
    sentences(["cat", "dog", "rain"], seed=1).to_csv("new.csv", index=False)
    first = train("data=files", "data.train=a.csv", f"encoder={text_model}", "hidden=100", folder="a")
    assert first["config"]["method"] == "conjugate"
    train("init=a/model.ckpt", "data=files", "data.train=b.csv", folder="b")
    for _ in range(2):  # its own output may be replaced
        command("predict", "checkpoint=b/model.ckpt", "input=new.csv", "output=out.csv")
    out = pd.read_csv("out.csv")
    assert (out.prediction == pd.read_csv("new.csv").label).all()
    assert (out.none_of_these == (out.novelty > 0.95)).all()
    command("evaluate", "checkpoint=b/model.ckpt", "input=new.csv")
    command("inspect", "b/model.ckpt")
    assert re.search(rf"Accuracy 100.00%.*Encoder: {text_model}, at revision", capsys.readouterr().out, re.DOTALL)
    pd.read_csv("a.csv")[::-1].to_csv("again.csv", index=False)
    assert "rows of a.csv" in refusal("train", "init=b/model.ckpt", "data=files", "data.train=again.csv")
    assert "takes text" in refusal("predict", "checkpoint=b/model.ckpt", f"input={photos(['red'])}", "output=x.csv")


@pytest.mark.parametrize(
    "keys", [SMALL, SMALL | {"quadratic": 0.02}, {"method": "kron"}, SMALL | {"method": "conjugate", "drift": True}]
)
def test_a_table_mixes_text_with_other_columns(text_model, keys):
    def table(seed, places):
        frame = sentences(["cat", "dog"], 60, seed).sample(frac=1, random_state=0)
        frame["place"] = np.random.default_rng(seed).choice(places, len(frame))
        frame["age"] = np.random.default_rng(seed).normal(40, 10, len(frame))
        return frame, frame.pop("label") + "_" + frame.place.str[0]

    model = priorloop.train(*table(0, ["home", "park"]), encoder=text_model, **keys)
    model.update(*table(1, ["home", "park", "pond"]))
    x, y = table(2, ["home", "park", "pond"])
    assert model.evaluate(x, y).accuracy > 0.9
    assert model.evaluate(x.drop(columns="text"), y, ignore=["text"]).accuracy < 0.7


def test_columns_of_noise_get_a_stronger_prior_than_ones_that_tell(text_model):
    data, source = sentences(["cat", "dog"], 100), np.random.default_rng(0)
    data["agent"], data["mood"] = source.choice(list("abcdefghijklmnopqrstuvwxyz"), 200), source.choice(["+", "x"], 200)
    labels = data.pop("label")
    precisions = [
        priorloop.train(data, y, encoder=text_model, **SMALL)._checkpoint.state_dict["network.choice"][1]
        for y in (labels, labels + data.agent)
    ]
    assert precisions[0] >= precisions[1] + 4


def test_copies_of_a_text_are_held_out_together(text_model):
    data = sentences(["cat"], 100).assign(label=np.arange(100) % 2)  # nothing in a text tells its label
    pd.concat([data] * 4).to_csv("copies.csv", index=False)
    assert train("data=files", "data.train=copies.csv", f"encoder={text_model}", "hidden=300")["average_accuracy"] < 0.8


def test_file_names_are_never_learnt_as_text(text_model, picture_model):
    files = list(map(str, sorted(photos(["red", "blue"]).glob("*/*"))))
    Path("Thumbs.db").write_text("no picture")
    with pytest.raises(PriorloopError, match=r"Thumbs\.db: this is none of PNG"):
        priorloop.train([*files, "Thumbs.db"], [0] * 6 + [1] * 7, encoder=picture_model)
    with pytest.raises(PriorloopError, match="file names are not opened"):
        priorloop.train(pd.DataFrame({"file": files}), [0] * 6 + [1] * 6)
    model = priorloop.train(iter(["cat is here", "dog is here"]), ["cat", "dog"], encoder=text_model, **SMALL)
    assert model.predict(["cat cat cat.jpg"]).prediction == ["cat"]
    with pytest.raises(PriorloopError, match="takes text, not images"):
        model.predict(files)


def test_empty_and_long_texts_are_handled_and_named(text_model, caplog):
    data = sentences(["cat", "dog"])
    texts = [*data.text, "", None, "dog " * 1_000_000]
    priorloop.api.log.parent.propagate = True
    with caplog.at_level("INFO", "priorloop"):
        model = priorloop.train(texts, [*data.label, "cat", "cat", "dog"], encoder=text_model, **SMALL)
    assert "Empty texts in 'text', which count as missing: 2." in caplog.text
    assert "cut to their first 64 tokens: 1." in caplog.text
    result = model.predict(["cat cat is here now very", ""])
    assert result.prediction[0] == "cat"
    assert result.none_of_these[1]


def test_the_estimator_learns_texts_as_they_come(text_model, capsys):
    data, test = sentences(["cat", "dog", "rain"]), sentences(["cat", "dog", "rain"], 5, seed=1)
    classifier = priorloop.Classifier(encoder=str(text_model), **SMALL)
    assert cross_val_score(classifier, list(data.text), data.label, cv=2).min() == 1
    classifier.partial_fit(["cat cat is here"], ["cat"]).partial_fit(data.text[:60], data.label[:60])
    classifier = pickle.loads(pickle.dumps(classifier)).partial_fit(list(data.text[60:]), data.label[60:])
    assert [classifier.predict([text])[0] for text in test.text] == list(test.label)
    uncertain = classifier.predict_uncertainty(list(test.text))
    np.testing.assert_allclose(uncertain.probabilities, classifier.predict_proba(list(test.text)), atol=2e-3)
    assert uncertain.none_of_these.mean() < 0.3
    assert capsys.readouterr() == ("", "")


def test_photos_are_the_same_as_a_folder_as_paths_or_as_images(picture_model):
    job = ["data=files", f"data.train={photos(['red', 'blue'])}", f"encoder={picture_model}", "hidden=100"]
    train(*job, "data.holdout=0")
    files = sorted(Path("photos0").glob("*/*"))
    labels = [file.parent.name for file in files]
    assert_same_state(
        checkpoint.load(Path("run/model.ckpt")),
        priorloop.train(list(map(str, files)), labels, encoder=picture_model, **SMALL)._checkpoint,
    )
    green = list(map(Image.open, photos(["green"], seed=1).glob("*/*")))
    model = priorloop.load("run/model.ckpt").update(green, ["green"] * 6)
    files = sorted(photos(["red", "green", "blue"], seed=2).glob("*/*"))
    for form in (files, list(map(Image.open, files)), [np.asarray(Image.open(file)) for file in files]):
        assert model.evaluate(form, [file.parent.name for file in files]).accuracy == 1
    assert model.predict(Image.new("LA", (1, 3000))).probabilities.shape == (1, 3)
    with pytest.raises(PriorloopError, match="takes pictures"):
        model.predict(["a red thing"])
    Path("photos0/red/0.jpg").write_bytes(files[0].read_bytes()[:-200])
    assert "0.jpg: the image cannot be read" in refusal("train", *job)


def test_whatever_needs_the_pixels_gets_them():
    job = ["data=files", f"data.train={photos(['red', 'blue'])}", "data.holdout=0"]
    assert settings(*job).config["method"] == "conjugate"
    for key in ("encoder=none", "model=cnn", "flip=true"):
        assert settings(*job, key).config.items() >= {"method": "kron", "encoder": "none"}.items()
    train(*job, "method=plain", "epochs=1", "flip=true")
    assert checkpoint.load(Path("run/model.ckpt")).schema.is_image


def test_features_are_encoded_once_and_never_go_stale(text_model, encoded):
    shutil.copytree(text_model, "model")
    sentences(["cat", "dog"]).to_csv("a.csv", index=False)
    job = ["data=files", "data.train=a.csv", "encoder=model", "hidden=100"]
    sweep = ["train", "-m", *QUIET, *job, "seed=0,1", "hydra/launcher=basic", "hydra.sweep.dir=sweep"]

    def encodes_again():
        for folder in Path("sweep").glob("[01]"):
            shutil.rmtree(folder)
        encoded.clear()
        command(*sweep)
        return len(encoded)

    assert [encodes_again(), encodes_again()] == [1, 0]
    (piece,) = Path("sweep/features").iterdir()
    assert piece.stat().st_mode & 0o077 == 0
    accuracy = results("sweep/0")["nll"]
    piece.write_bytes(piece.read_bytes()[:-3000] + bytes(100) + piece.read_bytes()[-2900:])
    assert encodes_again() == 1
    assert results("sweep/0")["nll"] == accuracy
    Path("a.csv").write_text(Path("a.csv").read_text().replace("here", "now", 1))
    assert encodes_again() == 1
    Path("model/README.md").write_text("changed")
    assert "before model changed" in refusal(*sweep)
    assert encodes_again() == 1


def test_a_run_resumes_bit_for_bit_but_not_under_another_encoder(text_model):
    pd.concat([sentences(["cat", "dog"])] * 2).to_csv("a.csv", index=False)
    job = ["data=files", "data.train=a.csv", "data.kinds={text: text}", f"encoder={text_model}", "hidden=100"]
    job, saved = [*job, "data.holdout=0", "batch_size=25", "checkpoint_seconds=0", "quadratic=0.02"], []
    (whole,) = stack_of(job).run(lambda _, state: saved.append(copy.deepcopy(state)))
    assert_same_state(stack_of(job, resumed=[saved[1]]).run()[0], whole)
    saved[1].schema.embedding.probes.normal_()
    with pytest.raises(PriorloopError, match="gives other outputs"):
        stack_of(job, resumed=[saved[1]])


def test_a_checkpoint_holds_no_encoder_and_notices_another(text_model):
    shutil.copytree(text_model, "model")
    data = sentences(["cat", "dog"])
    priorloop.train(list(data.text), data.label, encoder="model", **SMALL).save("model.ckpt")
    weights, stored = load_file("model/model.safetensors"), Path("model.ckpt").read_bytes()
    assert not any(each.numpy().tobytes()[-64:] in stored for each in weights.values() if each.ndim == 2)
    assert data.text[0].encode() not in stored

    Path("model").rename("moved")
    loading.load.cache_clear()
    with pytest.raises(PriorloopError, match="give a model's folder as encoder="):
        priorloop.load("model.ckpt").predict(["cat"])
    assert priorloop.load("model.ckpt").evaluate(list(data.text), data.label, encoder="moved").accuracy == 1
    shutil.copytree("moved", "model")
    save_file({name: each + 0.01 * torch.randn_like(each) for name, each in weights.items()}, "model/model.safetensors")
    with pytest.raises(PriorloopError, match="gives other outputs"):
        priorloop.load("model.ckpt").predict(["cat"])


@pytest.mark.parametrize("route", ["auto_map", "modules", "kernel", "quantised"])
def test_no_model_can_run_code(text_model, route, monkeypatch):
    from transformers.integrations import hub_kernels

    monkeypatch.setattr(hub_kernels, "get_kernel", lambda *_, **__: Path("ran").touch())
    shutil.copytree(text_model, "model")
    Path("model/own.py").write_text(f"open({str(Path('ran').absolute())!r}, 'w')")
    change = {
        "auto_map": {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}},
        "kernel": {"attn_implementation": "kernels-community/own"},
        "quantised": {"quantization_config": {"quant_method": "mxfp4"}},
    }.get(route, {})
    Path("model/config.json").write_text(json.dumps(json.loads(Path("model/config.json").read_text()) | change))
    if route == "modules":
        Path("model/modules.json").write_text(json.dumps([{"idx": 0, "name": "0", "path": "", "type": "own.Module"}]))
    if route == "kernel":
        priorloop.train(["cat", "dog"], [0, 1], encoder="model", **SMALL)
    else:
        with pytest.raises(PriorloopError, match="code"):
            priorloop.train(["cat", "dog"], [0, 1], encoder="model")
    assert not Path("ran").exists()


def test_a_wrong_encoder_gets_one_line(text_model, picture_model, wine):
    sentences(["cat", "dog"]).to_csv("texts.csv", index=False)
    texts, pictures = "data.train=texts.csv", f"data.train={photos(['red', 'blue'])}"
    assert "is no model of pictures" in refusal("train", "data=files", pictures, f"encoder={text_model}")
    assert "is no model of text" in refusal("train", "data=files", texts, f"encoder={picture_model}")
    assert "no free text or picture" in refusal("train", "data=files", "data.train=a.csv", f"encoder={text_model}")
    assert "it is no folder here" in refusal("train", "data=files", texts, "encoder=./no/such/folder")
    with pytest.raises(PriorloopError, match=f"cannot read this language.*encoder={loading.MULTILINGUAL}"):
        priorloop.train(["배송이 너무 늦어요", "환불 받고 싶습니다"], [0, 1], encoder=text_model)


def test_without_a_network_it_says_what_to_do():
    sentences(["cat", "dog"]).to_csv("texts.csv", index=False)
    with socket.socket() as unanswered:  # our own port, on which nothing listens
        unanswered.bind(("127.0.0.1", 0))
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{unanswered.getsockname()[1]}", "HF_HOME": str(Path.cwd())}
        hub |= {"no_proxy": "127.0.0.1", "NO_PROXY": "127.0.0.1"}
        outcome = spawn("train", *QUIET, "data=files", "data.train=texts.csv", env=os.environ | hub)
    (line,) = outcome.stderr.splitlines()
    assert re.fullmatch(rf"Error: encoder={loading.ENGLISH}: .*cannot be reached.*folder as encoder=\.", line)


def test_the_readmes_texts_work_with_nothing_typed():
    needs(loading.ENGLISH)
    (example,) = [each for each in (ROOT / "README.md").read_text().split("```") if "model.update([" in each]
    exec(example.removeprefix("python"), found := {"priorloop": priorloop})
    assert found["model"].predict(["my parcel never came", "I want my money back"]).prediction.tolist() == [
        "delivery",
        "refund",
    ]
    with pytest.raises(PriorloopError, match=loading.MULTILINGUAL):
        found["model"].predict(["배송이 너무 늦어요"])


def test_korean_works_with_nothing_typed():
    needs(loading.MULTILINGUAL)
    texts = ["택배가 아직 안 왔어요", "배송이 너무 늦어요", "비밀번호를 잊어버렸어요", "로그인이 안 됩니다"]
    model = priorloop.train(texts, ["배송", "배송", "계정", "계정"], **SMALL)
    assert model.predict(["소포가 언제 도착하나요?", "암호를 바꾸고 싶어요"]).prediction.tolist() == ["배송", "계정"]


def test_a_photo_folder_works_with_nothing_typed():
    needs(loading.PHOTOS)
    temple, flower = map(Image.fromarray, load_sample_images().images)
    for name, image in {"temple": temple, "flower": flower}.items():
        Path("photos", name).mkdir(parents=True)
        for left in (0, 60, 120):
            image.crop((left, 0, left + 400, 400)).save(f"photos/{name}/{left}.jpg")
    assert train("data=files", "data.train=photos", "hidden=100")["config"]["method"] == "conjugate"
    grey = [image.convert("L").rotate(20) for image in (temple, flower)]
    assert priorloop.load("run/model.ckpt").predict(grey).prediction.tolist() == ["temple", "flower"]


def test_one_array_is_not_taken_for_a_picture_a_row(picture_model):
    paths = sorted(photos(["red", "blue"], 3).glob("*/*"))
    model = priorloop.train(paths, [path.parent.name for path in paths], encoder=picture_model, **SMALL)
    pixels = np.asarray(Image.open(paths[0]))
    assert model.predict([pixels]).prediction.tolist() == ["blue"]
    with pytest.raises(PriorloopError, match="Put it in a list"):
        model.predict(pixels)


def test_a_change_behind_a_linked_class_folder_is_noticed():
    Path("linked").mkdir()
    for folder in photos(["red", "blue"], 3).iterdir():
        Path("linked", folder.name).symlink_to(folder.resolve())
    train(*(job := ["data=files", "data.train=linked", "encoder=none", "epochs=1"]))
    photos(["red"], 4)
    assert "linked" in refusal("train", *QUIET, *job, "hydra.run.dir=run")
