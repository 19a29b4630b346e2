"""Texts and photos on frozen encoders: `python benchmarks/pretrained.py [SECTION...]`.

Runs and their features are kept in outputs/pretrained, so a second call encodes nothing again.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import fmean, median

import numpy as np
import torch
from common import PRIORLOOP, ROOT, fill_row, fill_table, measure
from heads import HEADS, class_means
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import priorloop
from priorloop.data.dataset import hold_out
from priorloop.data.intents import read_banking77, read_clinc150
from priorloop.data.pretrained.loading import ENGLISH, PHOTOS, load, pin
from priorloop.data.readers import Options
from priorloop.experiment.build import load_dataset
from priorloop.experiment.fit import Fit
from priorloop.prediction import Predictor
from priorloop.reporting.metrics import calibration_error
from priorloop.reporting.summary import Estimate
from priorloop.settings import hydra_session, resolve
from priorloop.settings.arguments import prepare
from priorloop.storage import checkpoint
from priorloop.storage.results import load_results

SEEDS = range(3)
RUNS = ROOT / "outputs" / "pretrained"
PRESETS = ("banking77", "clinc150", "cifar100_pretrained")
MPNET = "encoder=sentence-transformers/all-mpnet-base-v2"


class Row:
    """A preset's runs, and the inputs that they learnt from."""

    def __init__(self, preset, *keys):
        root = options.cifar_root if "cifar" in preset else options.text_root
        self.name = " ".join([f"experiment={preset}", *keys])
        self.keys = [*self.name.split(), *([f"data.root={root}"] if root else [])]
        self.folder = RUNS / "_".join([preset, *(key.rpartition("/")[2] for key in keys)])

    def settings(self, *more):
        with hydra_session():
            return resolve(list(map(prepare, [*self.keys, *more])))

    def load(self):
        self.data = load_dataset(self.settings(), None, self.folder / "features")
        inputs, labels, (split,) = self.data.inputs, self.data.labels, self.data.splits
        self.train, self.test = ((inputs[rows, :-1].numpy(), labels[rows].numpy()) for rows in split[::2])
        return self

    def run(self):
        command = [*PRIORLOOP, "train", "-m", *self.keys, f"seed={','.join(map(str, SEEDS))}", "logger=none"]
        measure([*command, "hydra.launcher.workers=1", f"hydra.sweep.dir={self.folder}"])
        return [checkpoint.load(self.folder / str(seed) / "model.ckpt") for seed in SEEDS]

    def predict(self, stored):
        rows = self.data.inputs[self.data.splits[0].test]
        return Predictor(stored).of_encoded([rows], len(rows))


def percent(values):
    return Estimate.of(list(values)).percent()


def presets(rows):
    """Over all test rows at once. One task's few hundred would show 2% of ECE by chance alone."""
    for row in rows:
        models, labels = row.run(), row.load().test[1]
        found = list(map(row.predict, models))
        right = [each.probabilities.argmax(1) == labels for each in found]
        ece = [
            calibration_error(torch.tensor(each.confidence), torch.tensor(hits))
            for each, hits in zip(found, right, strict=True)
        ]
        nll = fmean(-np.log(each.probabilities[np.arange(len(labels)), labels]).mean() for each in found)
        results = [load_results(row.folder / str(seed)) for seed in SEEDS]
        cells = [
            percent(each.mean() for each in right),
            percent(each["average_incremental_accuracy"] for each in results),
        ]
        cells += [f"{nll:.3f}", percent(map(float, ece)), f"{results[0]['state_megabytes']:.0f}"]
        fill_row("pretrained", [f"`{row.name}`", *cells])
        if "clinc" in row.name:
            fill_row("out_of_scope", [f"`{row.name}`", *out_of_scope(models, found)])


def out_of_scope(models, known):
    chunk = read_clinc150(options.text_root, "test", "oos_test")[1]
    others = [Predictor(model)(chunk, Options()) for model in models]
    truth = np.r_[np.zeros(len(known[0].novelty)), np.ones(len(chunk))]
    areas = [roc_auc_score(truth, np.r_[a.novelty, b.novelty]) for a, b in zip(known, others, strict=True)]
    return f"{fmean(areas):.3f}", *(
        f"{100 * np.mean([each.none_of_these for each in side]):.1f}" for side in (others, known)
    )


def heads(rows):
    """Each head's settings are chosen on a tenth of the training rows. The ceiling then learns all rows at once."""
    for row in rows:
        (x, y), (x_test, y_test), cells = row.load().train, row.test, []
        held = hold_out(y, 0.1)
        for name, head in HEADS.items():
            tried = {key: (score(x[held]).argmax(1) == y[held]).mean() for key, score in head(x[~held], y[~held], 0)}
            print(name, best := max(tried, key=tried.get), tried, flush=True)
            scorers = [next(head(x, y, seed, best))[1] for seed in (SEEDS if "head" in name else [0])]
            cells.append(percent((score(x_test).argmax(1) == y_test).mean() for score in scorers))
        fill_row("heads", [f"`{row.name}`", *cells])


def few(rows):
    """Five training examples a class, drawn anew for each seed. Class means get the better of their two forms."""
    for row in rows:
        (x, y), (x_test, y_test), ours, theirs = row.load().train, row.test, [], []
        for seed in SEEDS:
            order = np.random.default_rng(seed).permutation(len(y))
            kept = np.concatenate([order[y[order] == label][:5] for label in np.unique(y)])
            data = replace(row.data, splits=[row.data.splits[0]._replace(train=torch.from_numpy(kept))])
            (model,) = Fit([row.settings(f"seed={seed}", "hidden=auto", "quadratic=0")], data).run(evaluate=False)
            ours.append((row.predict(model).probabilities.argmax(1) == y_test).mean())
            theirs.append([(score(x_test).argmax(1) == y_test).mean() for _, score in class_means(x[kept], y[kept], 0)])
        fill_row("few", [f"`{row.name}`", percent(ours), percent(max(zip(*theirs, strict=True), key=sum))])


def seconds(work):
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def encoding(_):
    """Each library's own call at its defaults, and ours, in turns."""
    from sentence_transformers import SentenceTransformer
    from transformers import pipeline

    texts = read_banking77(options.text_root)[1].features["text"].to_pylist()[:2000]
    files = sorted(Path(options.photos).glob("*/*"))[:32]
    sentences, images = SentenceTransformer(ENGLISH), pipeline("image-feature-extraction", PHOTOS, pool=True)
    jobs = {
        "Banking77's texts": (ENGLISH, "text", texts, lambda: sentences.encode(texts, convert_to_tensor=True)),
        "Photos": (PHOTOS, "pictures", files, lambda: torch.tensor(images(list(map(str, files))))[:, 0]),
    }
    for name, (model, reads, examples, own_call) in jobs.items():
        backbone = load(*pin(model), reads, torch.device("cpu"), False).backbone
        rounds = [(*seconds(lambda: backbone(examples)), *seconds(own_call)) for _ in range(3)]  # noqa: B023
        ours, theirs = (len(examples) / median(each[place] for each in rounds) for place in (1, 3))
        cells = [f"{ours:.1f}", f"{theirs:.1f}", f"**{ours / theirs:.1f}×**"]
        cells.append(f"{torch.cosine_similarity(rounds[0][0], rounds[0][2]).min():.4f}")
        fill_row("encoding", [f"{name}, {torch.backends.cpu.get_cpu_capability()}", *cells])


def learning(_):
    """At the defaults, from strings, with the encoder loaded."""
    (texts, labels), test = (
        (np.array(each.features["text"].to_pylist(), object), np.array(each.labels))
        for each in read_banking77(options.text_root)
    )
    classes = np.unique(labels)
    tasks = [(texts[rows], labels[rows]) for rows in (np.isin(labels, each) for each in np.array_split(classes, 7))]
    priorloop.train(texts[:2], labels[:2])

    def in_tasks():
        model = priorloop.train(*tasks[0])
        return [model.update(*task) for task in tasks[1:]][-1]

    model, ours = seconds(in_tasks)
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump([[list(each) for each in task] for task in (*tasks, test)], file)
        file.flush()
        peer = json.loads(measure([options.peers, ROOT / "benchmarks" / "adaptive_peer.py", file.name, ENGLISH]).output)
    mine, other = (
        f"{ours:.1f} s, {model.evaluate(*test).accuracy:.1%}",
        f"{peer['seconds']:.1f} s, {peer['accuracy']:.1%}",
    )
    lines = [["Banking77 in 7 tasks", mine, f"adaptive-classifier: {other}", f"**{peer['seconds'] / ours:.1f}×**"]]

    old, x = ~np.isin(labels, classes[:3]), Row("banking77").load().train[0]
    added = [np.flatnonzero(labels == name)[:20] for name in classes[:3]]
    kept = np.r_[np.flatnonzero(old), *added]
    refit = median(seconds(lambda: LogisticRegression(max_iter=1000).fit(x[kept], labels[kept]))[1] for _ in range(3))
    (classifier := priorloop.Classifier().fit(texts[old], labels[old])).save(RUNS / "live.ckpt")
    learners = {"`Classifier`": classifier.partial_fit, "`Model.update`": priorloop.load(RUNS / "live.ckpt").update}
    times = {
        name: [seconds(lambda: learn(texts[rows], labels[rows]).predict(texts[:1]))[1] for rows in added]  # noqa: B023
        for name, learn in learners.items()
    }
    for name, taken in times.items():
        cells = [f"{median(taken):.2f} s", f"Refitting logistic regression: {refit:.2f} s"]
        lines.append([f"A class of 20 texts, through {name}", *cells, f"**{refit / median(taken):.1f}×**"])
    fill_table("learning", ["Job", "priorloop", "The other", "Ratio"], lines)


def memory(_):
    """The peak of a whole command, on distinct photos of 640 × 480."""
    files, lines = sorted(Path(options.photos).glob("*/*")), []
    with tempfile.TemporaryDirectory() as folder:
        for count in (100, 1000):
            for number in range(count):
                (path := Path(folder, "photos", str(number % 10), f"{number}.jpg")).parent.mkdir(0o700, True, True)
                Image.open(files[number % len(files)]).convert("RGB").resize((640, 480)).rotate(number / 99).save(path)
            keys = ["data=files", f"data.train={folder}/photos", "data.holdout=0", "logger=none"]
            cost = measure([*PRIORLOOP, "train", *keys, f"hydra.run.dir={folder}/run"])
            lines.append([f"{count:,}", f"{cost.seconds:.0f}", f"{cost.megabytes:,.0f}", f"{count * 0.9216:,.0f}"])
            shutil.rmtree(f"{folder}/run")
    fill_table("photo_memory", ["Photos", "Seconds", "Peak memory (MB)", "Their pixels (MB)"], lines)


SECTIONS = {each.__name__: each for each in (presets, heads, few, encoding, learning, memory)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=", ".join(SECTIONS))
    parser.add_argument("--only", default="", help="only the rows whose name holds this")
    parser.add_argument("--text-root", help="a folder with Banking77 and CLINC150, in place of the downloads")
    parser.add_argument("--cifar-root", help="the same for CIFAR-100")
    parser.add_argument("--photos", help="a folder of photos in subfolders, for the timings")
    parser.add_argument("--peers", help="a Python that has adaptive-classifier 0.3.1")
    options = parser.parse_args()
    if os.environ.get("OMP_NUM_THREADS") != "1":
        raise SystemExit(subprocess.call(sys.orig_argv, env=os.environ | {"OMP_NUM_THREADS": "1"}))
    for section in options.sections or SECTIONS:
        chosen = [Row(preset) for preset in PRESETS]
        chosen += [Row(preset, MPNET) for preset in PRESETS[:2] if section == "presets"]
        SECTIONS[section]([row for row in chosen if options.only in row.name + "."])
