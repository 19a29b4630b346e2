"""What happens before and after a sweep, whichever sweeper and launcher run it."""

from pathlib import Path
from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf

from priorloop.reporting.offline import outage_marker, say_how_to_upload


class SweepHooks(Callback):
    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        outage_marker(Path(config.hydra.sweep.dir)).unlink(missing_ok=True)

    def on_multirun_end(self, config: DictConfig, **kwargs: Any) -> None:
        unresolved: Any = OmegaConf.to_container(config.hydra.sweep)
        say_how_to_upload(Path(config.hydra.sweep.dir).absolute(), len(Path(str(unresolved["subdir"])).parts))
