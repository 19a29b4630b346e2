"""What a checkpoint keeps of its pretrained model: a name, a revision and a few outputs, and none of the weights."""

import logging
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from priorloop.batch import TOTAL_VARIANCE
from priorloop.data.pretrained.backbones import TextBackbone
from priorloop.data.pretrained.features import fill
from priorloop.data.pretrained.loading import BACKBONES, ENGLISH, MULTILINGUAL, PHOTOS, Loaded, Reads, load, pin
from priorloop.data.readers.chunk import EncoderOptions
from priorloop.devices import choose_device
from priorloop.errors import PriorloopError
from priorloop.machine import require_memory

log = logging.getLogger(__name__)

SAME_OUTPUTS = 0.995
"""The least mean cosine between the probes' outputs then and now. Another precision or device stays above 0.998."""
SAMPLED_TEXTS = 300


class Embedded(NamedTuple):
    inputs: NDArray[np.float32]
    hashes: NDArray[np.uint64]
    """Of each example's content. Its inputs' last bits depend on its batch."""


@dataclass(frozen=True)
class Embedding:
    """Its scaling comes from the model alone, so no file has more say than another."""

    name: str
    revision: str
    reads: Reads
    probes: Tensor
    """The model's outputs for its backbone's probes."""

    @classmethod
    def for_examples(cls, reads: Reads, examples: Sequence[Any], options: EncoderOptions) -> "Embedding":
        name = options.name
        if name == "auto":
            # Even French and German have more than this share of letters beyond English's.
            english = reads == "text" and _share(_sample(examples), lambda letter: not letter.isascii()) < 0.008
            name = PHOTOS if reads == "pictures" else ENGLISH if english else MULTILINGUAL
        unprobed = cls(*pin(name), reads, torch.empty(0))
        return replace(unprobed, probes=unprobed._load(options).probes)

    @property
    def width(self) -> int:
        return self.probes.shape[1]

    def under(self, options: EncoderOptions) -> "Embedding":
        """The user may say where the same model now lies."""
        if options.name in ("auto", self.name):
            return self
        if options.name == "none":
            raise PriorloopError(f"encoder=none: this model reads its {self.reads} through {self.name}. Drop the key.")
        name, revision = pin(options.name)
        return replace(self, name=name, revision=revision)

    def check_outputs(self, probes: Tensor) -> None:
        centre = self._scaling()[0]
        if not (
            probes.shape == self.probes.shape
            and torch.cosine_similarity(self.probes - centre, probes - centre).mean() >= SAME_OUTPUTS
        ):
            raise PriorloopError(
                f"encoder={self.name} gives other outputs than this model learnt from. "
                "Give the original as encoder=, or train a new model."
            )

    def __call__(self, source: object, examples: Sequence[Any], options: EncoderOptions) -> Embedded:
        model, (centre, spread) = self._load(options), self._scaling()
        self.check_outputs(model.probes)
        if isinstance(model.backbone, TextBackbone):
            self._check_texts(source, model.backbone, examples)
        require_memory(f"{source}: the features", 8 * len(examples) * self.width, "Split it into smaller files.")
        hashes = fill(vectors := torch.empty(len(examples), self.width), model, examples, options)
        return Embedded(vectors.sub_(centre).mul_(TOTAL_VARIANCE**0.5 / spread).numpy(), hashes)

    def _load(self, options: EncoderOptions) -> Loaded:
        return load(self.name, self.revision, self.reads, choose_device(options.accelerator), options.progress)

    def _scaling(self) -> tuple[Tensor, float]:
        """Some text models put all their outputs in a narrow cone."""
        if not BACKBONES[self.reads].centred:
            return torch.zeros(self.width), 1
        return self.probes.mean(0), float(self.probes.var(0).sum().sqrt())

    def _check_texts(self, source: object, backbone: TextBackbone, texts: Sequence[str]) -> None:
        sample = _sample(texts)
        if _share(sample, lambda letter: not unicodedata.name(letter, "").startswith("LATIN")) > 0.5 and (
            self.name == ENGLISH or backbone.unknown_share(sample) > 0.05
        ):
            raise PriorloopError(
                f"{source}: {self.name} cannot read this language. Train a new model with encoder={MULTILINGUAL}."
            )
        if count := backbone.too_long(texts):
            log.info(f"{source}: texts cut to their first {backbone.longest} tokens: {count:,}.")


def _sample(texts: Sequence[str]) -> list[str]:
    return [text[:500] for text in texts[:: 1 + len(texts) // SAMPLED_TEXTS]]


def _share(texts: Sequence[str], test: Callable[[str], bool]) -> float:
    """Of the texts' letters, those that pass the test."""
    letters = Counter(filter(str.isalpha, "".join(texts)))
    return sum(count for letter, count in letters.items() if test(letter)) / max(1, letters.total())
