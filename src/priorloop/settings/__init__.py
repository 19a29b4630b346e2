"""From a command line to validated settings. Nothing here imports torch, so mistakes are answered at once."""

from priorloop.settings.compose import CONFIG_FOLDER, hydra_session, resolve, resolve_sweep
from priorloop.settings.model import Settings

__all__ = ["CONFIG_FOLDER", "Settings", "hydra_session", "resolve", "resolve_sweep"]
