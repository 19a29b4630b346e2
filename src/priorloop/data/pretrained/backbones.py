"""Pretrained models from Hugging Face, as functions from texts or pictures to unit vectors."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from priorloop.data.readers.picture import Picture, checksum, in_colour
from priorloop.devices import computing

MULTIPLICATIONS = 1e11
"""Of a batch, roughly. It is enough for every core."""
NO_CODE: dict[str, Any] = {"attn_implementation": None, "experts_implementation": None}
"""A model's config may name kernels, which transformers would download and run."""


class Backbone:
    """A frozen model. Its outputs for its `probes` show whether it is still the same function."""

    probes: ClassVar[Sequence[Any]]
    piece: ClassVar[int]
    """So many examples are encoded, and cached, together."""
    centred: ClassVar[bool]
    """Whether the probes are varied enough to give the outputs' centre and spread."""

    def __init__(self, name: str, revision: str | None, device: torch.device, dtype: torch.dtype) -> None:
        self.device, self.dtype = device, dtype

    def __call__(self, examples: Sequence[Any], count: Callable[[int], object] = int) -> Tensor:
        """(examples, width), on the CPU. `count` is told each batch's size."""
        places, vectors = [], []
        with computing(MULTIPLICATIONS, self.device.type), torch.no_grad():
            for rows, outputs in self.batches(examples):
                places.append(rows)
                vectors.append(torch.nn.functional.normalize(outputs.float(), dim=1).cpu())
                count(len(rows))
        return torch.cat(vectors)[torch.cat(places).argsort()]

    def batches(self, examples: Sequence[Any]) -> Iterator[tuple[Tensor, Tensor]]:
        """Some of the examples' places, with their outputs."""
        raise NotImplementedError

    @staticmethod
    def checksum(example: Any) -> bytes:
        raise NotImplementedError


class TextBackbone(Backbone):
    """Through sentence-transformers, which knows each model's prompt and pooling."""

    TOKENS = 1024
    """In a batch on a CPU, whose cache it should fit."""
    CHARACTERS_A_TOKEN = 20
    """Text is cut at this generous rate before it is tokenised, so that a huge cell costs no more than a long one."""

    piece, centred = 4096, True
    probes = (
        "My parcel has not arrived yet.",
        "The committee postponed its vote until spring.",
        "what time does the next train leave",
        "Simmer the onions gently, then add the stock.",
        "Shares fell sharply after the profit warning.",
        "A dull plot, but wonderful acting!",
        "The patient reports chest pain and a dry cough.",
        "Error 504: the server timed out",
        "Thanks a lot, see you tomorrow",
        "The striker scored twice in extra time.",
        "Either party may end this agreement in writing.",
        "Heavy rain is expected along the coast.",
        "How do I change my password?",
        "Glaciers carved these valleys long ago.",
        "Blue cotton shirt, size M",
        "She never told her brother the truth.",
        "We prove a lower bound for sparse graphs.",
        "play some jazz",
        "The engine stalls when it is cold.",
        "Two rooms with a balcony, near the old town",
        "I am very angry about this charge.",
        "Students must enrol before the term begins.",
        "The puppy chewed through the sofa.",
        "Police closed the bridge on Monday night.",
    )

    def __init__(self, name: str, revision: str | None, device: torch.device, dtype: torch.dtype) -> None:
        from sentence_transformers import SentenceTransformer

        super().__init__(name, revision, device, dtype)
        self._model: Any = SentenceTransformer(
            name,
            revision=revision,
            device=str(device),
            trust_remote_code=False,
            model_kwargs=NO_CODE | {"dtype": dtype},
        ).eval()
        self._prompt = self._model.prompts.get(self._model.default_prompt_name)
        self.longest: int = self._model.max_seq_length
        """In tokens."""

    def batches(self, examples: Sequence[str]) -> Iterator[tuple[Tensor, Tensor]]:
        """Sorted by their length in tokens, and not in letters, texts need next to no padding."""
        tokens = self.tokens(examples)
        filled = tokens["attention_mask"].bool()
        lengths, order = filled.sum(1).sort(stable=True)
        for rows in order.split(_batch_sizes(lengths.tolist(), self.TOKENS * (1 if self.device.type == "cpu" else 32))):
            used = filled[rows].any(0)
            batch = {
                key: each[rows][:, used].to(self.device) if torch.is_tensor(each) else each
                for key, each in tokens.items()
            }
            yield rows, self._model(batch)["sentence_embedding"]

    def tokens(self, texts: Sequence[str]) -> dict[str, Any]:
        cut = [text[: self.CHARACTERS_A_TOKEN * self.longest] for text in texts]
        return dict(self._model.preprocess(cut, prompt=self._prompt))

    def unknown_share(self, texts: Sequence[str]) -> float:
        """Of the texts' tokens, those for which the vocabulary has no entry."""
        tokens, unknown = self.tokens(texts), self._model.tokenizer.unk_token_id
        known = tokens["input_ids"][tokens["attention_mask"].bool()]
        return 0 if unknown is None else float((known == unknown).float().mean())

    def too_long(self, texts: Sequence[str]) -> int:
        """How many of the texts fill the model's window."""
        suspects = [text for text in texts if len(text) >= self.longest // 2]
        pieces = (suspects[start : start + self.piece] for start in range(0, len(suspects), self.piece))
        return sum(int((self.tokens(each)["attention_mask"].sum(1) >= self.longest).sum()) for each in pieces)

    @staticmethod
    def checksum(example: str) -> bytes:
        return hashlib.sha256(example.encode()).digest()


def _batch_sizes(lengths: Sequence[int], tokens: int) -> list[int]:
    """For ascending lengths. A batch ends when it is full, or when its padding would cost more than another call."""
    sizes, filled = [0], 0
    for length in lengths:
        padded = (sizes[-1] + 1) * length
        if sizes[-1] and (padded > tokens or padded - filled - length > tokens // 24):
            sizes, filled = [*sizes, 0], 0
        sizes[-1], filled = sizes[-1] + 1, filled + length
    return sizes


def _pattern(across: int, down: int) -> Any:
    rows, columns, colours = np.indices((64, 64, 3))
    return (127 + 120 * np.sin(across * columns / 20 + colours) * np.cos(down * rows / 20 - colours)).astype(np.uint8)


class PictureBackbone(Backbone):
    """Through transformers, with the model's own image processor."""

    LONGEST_PROPORTION = 8
    """A processor scales the shorter side up, so a longer strip is squeezed first."""

    piece, centred = 256, False
    probes = (_pattern(1, 2), _pattern(5, 3))

    def __init__(self, name: str, revision: str | None, device: torch.device, dtype: torch.dtype) -> None:
        from transformers import AutoImageProcessor, AutoModel

        super().__init__(name, revision, device, dtype)
        source: dict[str, Any] = {"revision": revision, "trust_remote_code": False}
        # torchvision's backend resizes a little differently, and need not be installed.
        self._processor = AutoImageProcessor.from_pretrained(name, backend="pil", **source)
        model, report = AutoModel.from_pretrained(name, dtype=dtype, output_loading_info=True, **source, **NO_CODE)
        self._model = getattr(model, "vision_model", model).to(device).eval()
        self._pooled = not any("pooler" in key for key in report["missing_keys"])
        """A classifier's weights have no pooler, and transformers then makes a random one."""
        self._side = max(filter(None, dict(self._processor.size).values()))

    def batches(self, examples: Sequence[Picture]) -> Iterator[tuple[Tensor, Tensor]]:
        size = 4 if self.device.type == "cpu" else 64
        for rows in torch.arange(len(examples)).split(size):
            inputs = torch.cat([self._prepared(examples[row]) for row in rows.tolist()])
            outputs = self._model(pixel_values=inputs.to(self.device, self.dtype))
            pooled = getattr(outputs, "pooler_output", None) if self._pooled else None
            yield rows, outputs.last_hidden_state[:, 0] if pooled is None else pooled.flatten(1)

    @staticmethod
    def checksum(example: Picture) -> bytes:
        return checksum(example)

    def _prepared(self, picture: Picture) -> Tensor:
        image = in_colour(picture, self._side)
        if max(image.size) > (most := self.LONGEST_PROPORTION * min(image.size)):
            image = image.resize((min(image.width, most), min(image.height, most)))
        inputs: Tensor = self._processor(image, return_tensors="pt")["pixel_values"]
        return inputs
