"""A pretrained MiniLM with LoRA, on four tasks of ten CLINC150 intents, which share ten outputs.

It needs `transformers`, and the path of CLINC150's data_full.json (Larson et al. 2019, CC BY 3.0).
"""

import json
from pathlib import Path

import torch
from compare import Classifier, compare
from torch import nn
from transformers import AutoModel, AutoTokenizer

NAME, TASKS, TOKENS = "sentence-transformers/all-MiniLM-L6-v2", 4, 16


class LoRA(nn.Module):
    def __init__(self, frozen, rank=8):
        super().__init__()
        self.frozen = frozen
        self.down, self.up = (
            nn.Linear(frozen.in_features, rank, bias=False),
            nn.Linear(rank, frozen.out_features, bias=False),
        )
        nn.init.zeros_(self.up.weight)

    def forward(self, x):
        return self.frozen(x) + self.up(self.down(x))


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.head = AutoModel.from_pretrained(NAME).requires_grad_(False), nn.Linear(384, 10)
        for layer in self.encoder.encoder.layer[3:]:
            attention = layer.attention.self
            attention.query, attention.value = LoRA(attention.query), LoRA(attention.value)

    def forward(self, tokens):
        present = (tokens != 0)[:, :, None]
        states = self.encoder(tokens, attention_mask=present[:, :, 0]).last_hidden_state
        return self.head((states * present).sum(1) / present.sum(1))


def load(path, validation):
    splits, tokenizer = json.loads(Path(path).read_bytes()), AutoTokenizer.from_pretrained(NAME)
    intents = sorted({intent for _, intent in splits["train"]})

    def task(rows, number):
        own = intents[10 * number : 10 * number + 10]
        texts, labels = zip(*((text, own.index(intent)) for text, intent in rows if intent in own), strict=True)
        tokens = tokenizer(list(texts), padding="max_length", truncation=True, max_length=TOKENS, return_tensors="pt")
        return tokens["input_ids"], torch.tensor(labels)

    parts = splits["train"][::3], splits["val" if validation else "test"]
    return [[task(rows, number) for number in range(TASKS)] for rows in parts]


def make_module():
    return Classifier(Network().train(), lambda parameters, steps: torch.optim.AdamW(parameters, 5e-3))


if __name__ == "__main__":
    compare("MiniLM with LoRA, AdamW", load, make_module, epochs=4, batch_size=16)
