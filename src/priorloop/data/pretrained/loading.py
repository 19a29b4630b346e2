"""From a model's name to a backbone that is ready to run. Neither a name nor a model's files can run code."""

import contextlib
import functools
import io
import json
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import torch

from priorloop.data.digest import digest
from priorloop.data.pretrained.backbones import Backbone, PictureBackbone, TextBackbone
from priorloop.errors import PriorloopError

Reads = Literal["text", "pictures"]
BACKBONES: dict[Reads, type[Backbone]] = {"text": TextBackbone, "pictures": PictureBackbone}
ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
PHOTOS = "facebook/dinov2-small"


class Loaded(NamedTuple):
    backbone: Backbone
    revision: str
    probes: torch.Tensor


@functools.lru_cache(2)
def load(name: str, revision: str, reads: Reads, device: torch.device, progress: bool) -> Loaded:
    """A folder is loaded as it is now, whatever `revision` it once had."""
    local = Path(name).is_absolute()
    with _explained(name), _quietly(progress), torch.random.fork_rng(devices=[]):
        config = json.loads(_config_file(name, revision).read_bytes())
        if "quantization_config" in config:
            raise PriorloopError(f"encoder={name}: a quantised model may download code to run. Name its original.")
        sees = bool(config.keys() & {"image_size", "num_channels", "vision_config"})
        if sees != (reads == "pictures"):
            usual = ENGLISH if sees else PHOTOS
            raise PriorloopError(f"encoder={name} is no model of {reads}. Drop the key, or name one such as {usual}.")
        backbone = BACKBONES[reads](name, None if local else revision, device, _precision(device))
    return Loaded(backbone, digest(Path(name)) if local else revision, backbone(backbone.probes))


def pin(name: str) -> tuple[str, str]:
    """A model's full name, and its revision now: a commit on the hub, or a folder's digest."""
    from huggingface_hub import HfApi

    if (folder := Path(name).expanduser()).is_dir():
        return str(folder.resolve()), digest(folder)
    with _explained(name), _quietly(progress=False):
        return name, str(HfApi().resolve_revision(name).resolved)


def _config_file(name: str, revision: str) -> Path:
    from huggingface_hub import hf_hub_download

    if Path(name).is_absolute():
        return Path(name) / "config.json"
    return Path(hf_hub_download(name, "config.json", revision=revision))


def _precision(device: torch.device) -> torch.dtype:
    """Where the processor has bfloat16 it is three times as fast, and outputs keep a cosine above 0.998."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.cpu.get_capabilities()["avx512_bf16"]
    return torch.bfloat16 if native else torch.float32


@contextlib.contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except (PriorloopError, MemoryError):
        raise
    except Exception as error:  # three libraries' errors share no base class
        if type(error).__module__.startswith("huggingface_hub"):
            cause = "it is no folder here, and Hugging Face cannot be reached or has no such model"
        elif isinstance(error, FileNotFoundError):
            cause = f"there is no {error.filename}"
        elif "trust_remote_code" in str(error):
            cause = "it needs code of its own, which priorloop never runs"
        else:
            cause = f"it cannot be loaded ({str(error).strip().partition(chr(10))[0][:200].rstrip('.')})"
        raise PriorloopError(
            f"encoder={name}: {cause}. "
            "Check the network and the name (OWNER/MODEL), or give a model's folder as encoder=."
        ) from None


@contextlib.contextmanager
def _quietly(progress: bool) -> Iterator[None]:
    """Without the libraries' reports. Only a download may show its `progress`. Their settings are put back."""
    from huggingface_hub import utils
    from transformers.utils import logging as transformers

    with contextlib.ExitStack() as undo:
        undo.enter_context(contextlib.redirect_stdout(io.StringIO()))  # importing them can print
        for logger in map(logging.getLogger, ("transformers", "sentence_transformers", "huggingface_hub")):
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        if transformers.is_progress_bar_enabled() and not utils.are_progress_bars_disabled():
            undo.callback(transformers.enable_progress_bar)
            transformers.disable_progress_bar()  # and so the hub's
            if progress:
                utils.enable_progress_bars()
        yield
