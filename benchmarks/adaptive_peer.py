"""adaptive-classifier's side of pretrained.py, in an environment of its own: `adaptive_peer.py TASKS.json MODEL`."""

import json
import sys
import time
from pathlib import Path

from adaptive_classifier import AdaptiveClassifier

*tasks, (texts, labels) = json.loads(Path(sys.argv[1]).read_text())
classifier = AdaptiveClassifier(sys.argv[2], device="cpu", use_onnx=False)
started = time.perf_counter()
for task in tasks:
    classifier.add_examples(*task)
seconds = time.perf_counter() - started
right = sum(classifier.predict(text, k=1)[0][0] == label for text, label in zip(texts, labels, strict=True))
print(json.dumps({"accuracy": right / len(texts), "seconds": seconds}))
