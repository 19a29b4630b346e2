"""River's side of streams.py, run in the peers' environment: `river_peer.py FILE MODEL ROWS`. It prints JSON."""

import csv
import gzip
import itertools
import json
import sys
import time

from river import forest, linear_model, preprocessing

MODELS = {
    "arf": lambda: forest.ARFClassifier(seed=0),
    "alma": lambda: preprocessing.StandardScaler() | linear_model.ALMAClassifier(),
}

path, name, count = sys.argv[1:]
with gzip.open(path, "rt") as file:
    rows = [
        {key: float(cell) for key, cell in row.items()} for row in itertools.islice(csv.DictReader(file), int(count))
    ]
labels = [int(row.pop("label")) for row in rows]
labels = list(map(bool, labels)) if name == "alma" else labels
model, right, started = MODELS[name](), 0, time.process_time()
for row, label in zip(rows, labels, strict=True):
    right += model.predict_one(row) == label
    model.learn_one(row, label)
print(json.dumps({"accuracy": right / len(rows), "seconds": (time.process_time() - started) / len(rows)}))
