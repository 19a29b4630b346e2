"""Frozen pretrained models, which turn texts and pictures into inputs. Their libraries are imported on first use."""

from priorloop.data.pretrained.embedding import Embedded, Embedding

__all__ = ["Embedded", "Embedding"]
