"""What a model remembers about its data: how to encode an example, the classes, and what it has learnt from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from priorloop.data.encoders import ENCODERS, Encoder, PictureEncoder, RawEncoder, TableEncoder
from priorloop.data.history import History
from priorloop.data.pretrained import Embedding
from priorloop.data.readers import Chunk, Options, Request
from priorloop.data.readers.chunk import LABEL_TYPES, is_of_type
from priorloop.errors import PriorloopError


@dataclass(frozen=True)
class Schema:
    encoder: Encoder
    classes: list[str] = field(default_factory=list)
    label: str = "label"
    label_type: str = "str"
    history: History = field(default_factory=History)
    spellings: dict[str, str] = field(default_factory=dict)
    """Classes as they were first given, where that was with outer spaces, say."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.encoder.shape

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def raw(self) -> bool:
        return isinstance(self.encoder, RawEncoder)

    @property
    def columns(self) -> int:
        """A table's, apart from text and those that may be ids. Other examples have none."""
        if not isinstance(self.encoder, TableEncoder):
            return 0
        texts = len(self.encoder.texts)
        return max(int(not texts), sum(not column.on_trial for column in self.encoder.columns) - texts)

    @property
    def embedding(self) -> Embedding | None:
        return self.encoder.embedding if isinstance(self.encoder, TableEncoder | PictureEncoder) else None

    @property
    def embedded(self) -> int:
        """How many inputs, which come first, are a pretrained model's outputs."""
        return self.encoder.embedded if isinstance(self.encoder, TableEncoder | PictureEncoder) else 0

    @property
    def widest_factor(self) -> float:
        return self.encoder.widest_factor if isinstance(self.encoder, TableEncoder) else math.inf

    @property
    def is_image(self) -> bool:
        return len(self.shape) == 3 if self.raw else len(self.shape) > 1 and self.shape[2:] in ((), (1,), (3,))

    @property
    def module_shape(self) -> tuple[int, ...]:
        """An example's shape as a module gets it. An image's channels come first."""
        return (math.prod(self.shape[2:]), *self.shape[:2]) if self.is_image and not self.raw else self.shape

    def images(self, rows: Tensor) -> Tensor:
        """A view of (..., examples, encoded) as (..., examples, height, width, channels)."""
        return rows.movedim(-3, -1) if self.raw else rows[..., :-1].unflatten(-1, (*self.shape[:2], -1))

    def for_module(self, inputs: Tensor) -> Tensor:
        """From a batch's inputs to (examples, *module_shape)."""
        rows = inputs[0].movedim(-1, 0)
        if self.raw:
            return rows.contiguous()
        return self.images(rows).contiguous().movedim(-1, 1) if self.is_image else rows[:, :-1].reshape(-1, *self.shape)

    def placeholder(self) -> Tensor:
        """A batch's inputs, of no meaning, to try a module on."""
        if isinstance(self.encoder, RawEncoder):
            return torch.ones(1, *self.shape, 3, dtype=getattr(torch, self.encoder.dtype))
        return torch.ones(1, self.width + 1, 3)

    def under(self, options: Options) -> "Schema":
        """With the label's column, the ignored ones and the pretrained model's place that the user now names."""
        encoder = self.encoder.without(options.ignore) if isinstance(self.encoder, TableEncoder) else self.encoder
        if self.embedding:
            encoder = replace(encoder, embedding=self.embedding.under(options.encoder))  # type: ignore[arg-type]
        elif options.encoder.name not in ("auto", "none"):
            raise PriorloopError(f"encoder={options.encoder.name}: this model learnt without one. Drop the key.")
        return replace(self, encoder=encoder, label=options.label or self.label)

    def with_classes(self, classes: list[str], chunk: Chunk) -> "Schema":
        """Once the chunk's labels have joined the `classes`. Text shows no type, as a CSV file has no other."""
        fits = chunk.label_type != "str" and all(is_of_type(name, chunk.label_type) for name in classes)
        label_type = chunk.label_type if fits else self.label_type
        spellings = {name: chunk.spellings[name] for name in classes[len(self.classes) :] if name in chunk.spellings}
        return replace(self, classes=classes, label_type=label_type, spellings=self.spellings | spellings)

    def as_given(self, classes: Sequence[str]) -> list[Any]:
        """The classes as the labels were given, or as text if some cannot be."""
        label_type = self.label_type if all(is_of_type(name, self.label_type) for name in classes) else "str"
        return [LABEL_TYPES[label_type](self.spellings.get(name, name)) for name in classes]

    def request(self, labelled: bool, options: Options) -> Request:
        columns = self.encoder.column_names if isinstance(self.encoder, TableEncoder) else None
        return Request(labelled, self.label, columns, self.shape, encoding=options.encoding)

    def to_stored(self) -> dict[str, Any]:
        kind = next(name for name, each in ENCODERS.items() if isinstance(self.encoder, each))
        return vars(self) | {"kind": kind, "encoder": self.encoder.to_stored(), "history": self.history.to_stored()}

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> "Schema":
        parts: dict[str, Any] = {
            "encoder": ENCODERS[stored["kind"]].from_stored(stored["encoder"]),
            "history": History.from_stored(stored["history"]),
        }
        return cls(**{name: value for name, value in stored.items() if name != "kind"} | parts)


def request_for(schema: Schema | None, labelled: bool, options: Options) -> Request:
    """What a model expects of a file. Where there is none yet, the file is free to choose."""
    return schema.request(labelled, options) if schema else Request.of_first(labelled, options)
