import os

os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "OMP_NUM_THREADS": "1"}
# Results are compared bit for bit with a CPU's. tests/test_machines.py gives the GPUs back to its own test.
os.environ.setdefault("TESTED_GPUS", os.environ.get("CUDA_VISIBLE_DEVICES", "0"))
os.environ["CUDA_VISIBLE_DEVICES"] = ""

import string

import pandas as pd
import pytest
import torch
from sklearn.datasets import load_digits, load_wine
from support import WORDS, write_idx

TINY = {"hidden_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}


@pytest.fixture(autouse=True)
def in_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def digits(tmp_path_factory):
    """Overrides for a small image data set, in MNIST's format: 8 × 8 digits, 600 to train and 300 to test."""
    folder, data = tmp_path_factory.mktemp("digits"), load_digits()
    order = pd.Series(range(len(data.target))).sample(frac=1, random_state=0).to_numpy()
    for prefix, rows in {"train": order[:600], "t10k": order[600:900]}.items():
        write_idx(folder / f"{prefix}-images-idx3-ubyte", data.images[rows] * 15)
        write_idx(folder / f"{prefix}-labels-idx1-ubyte", data.target[rows])
    return f"data.root={folder}"


@pytest.fixture
def wine(tmp_path):
    """The wine table with text labels, also saved as a.csv, b.csv and test.csv."""
    data = load_wine(as_frame=True)
    table = data.data.assign(label=data.target.map({0: "barolo", 1: "grignolino", 2: "barbera"}))
    table = table.sample(frac=1, random_state=0).reset_index(drop=True)
    for name, part in {"a": table[:60], "b": table[60:120], "test": table[120:]}.items():
        part.to_csv(tmp_path / f"{name}.csv", index=False)
    return table


@pytest.fixture(scope="session")
def text_model(tmp_path_factory):
    """The folder of a tiny BERT with random weights."""
    from transformers import BertConfig, BertModel, BertTokenizer

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, *string.ascii_lowercase]
    words += [f"##{letter}" for letter in string.ascii_lowercase]
    folder, shape = tmp_path_factory.mktemp("bert"), {"max_position_embeddings": 64, "vocab_size": len(words)}
    BertTokenizer({word: number for number, word in enumerate(words)}).save_pretrained(folder)
    torch.manual_seed(0)
    BertModel(BertConfig(**shape, **TINY)).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def picture_model(tmp_path_factory):
    """The folder of a tiny ViT classifier with random weights, and so with no pooler."""
    from transformers import ViTConfig, ViTForImageClassification, ViTImageProcessorPil

    folder = tmp_path_factory.mktemp("vit")
    ViTImageProcessorPil(size={"height": 32, "width": 32}).save_pretrained(folder)
    torch.manual_seed(0)
    config = ViTConfig(image_size=32, patch_size=8, initializer_range=0.1, **TINY)
    ViTForImageClassification(config).save_pretrained(folder)
    return folder
