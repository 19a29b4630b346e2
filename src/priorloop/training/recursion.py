"""θ* ← θ as a Lightning callback, for the user's Trainer and for ours."""

import functools
import os
from collections.abc import Mapping
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import StochasticWeightAveraging
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy
from lightning.pytorch.utilities import rank_zero_info
from lightning.pytorch.utilities.model_helpers import is_overridden

from priorloop.errors import PriorloopError
from priorloop.models.modes import running_norms
from priorloop.models.module import Forward
from priorloop.training.loaders import Unpack
from priorloop.training.module import ContinualModule
from priorloop.training.own_loop import PriorRecursion
from priorloop.training.turns import absorb_if_due


class PriorRecursionCallback(Callback):
    """Keeps your LightningModule from forgetting. Each `fit` is a task, and one callback serves them all.

    Args:
        method: "kron", "ewc", "si", "gpm" or "plain", or a prior of your own from `config_dir`.
        unpack: Takes a batch to (x, y). By default, a batch is that pair.
        forward: Takes (module, x) to (examples, classes) logits. By default, `module(x)`.
        size: A task's number of examples in each process, for loaders that have no length.
        config_dir: A folder of your own methods, as for --config-dir.
        settings: The prior's keys, such as `lambda_` and `damping`, and `absorbed_examples`.

    In priorloop's own Trainer, it follows the run's method.

    Example:
        >>> class Linear(LightningModule):
        ...     def __init__(self):
        ...         super().__init__()
        ...         self.layer = torch.nn.Linear(4, 3)
        ...     def forward(self, x):
        ...         return self.layer(x)
        ...     def training_step(self, batch):
        ...         return torch.nn.functional.cross_entropy(self(batch[0]), batch[1])
        ...     def configure_optimizers(self):
        ...         return torch.optim.Adam(self.parameters())
        >>> module, callback = Linear(), PriorRecursionCallback(method="kron")
        >>> for task in range(2):
        ...     loader = torch.utils.data.DataLoader([(torch.randn(4), label) for label in range(3)], batch_size=3)
        ...     Trainer(max_epochs=1, devices=1, barebones=True, callbacks=[callback]).fit(module, loader)
        >>> callback.recursion.tasks
        2
    """

    def __init__(
        self,
        method: str = "kron",
        *,
        unpack: Unpack | None = None,
        forward: Forward | None = None,
        size: int | None = None,
        config_dir: str | os.PathLike[str] | None = None,
        **settings: Any,
    ) -> None:
        if not isinstance(method, str):
            raise PriorloopError("the callback takes a method's name, such as 'kron'. It gets the module from fit.")
        self.size = size
        self._arguments = {"method": method, "unpack": unpack, "forward": forward, "config_dir": config_dir, **settings}
        self._around_optimizer = True
        self._stage: str | None = None

    @functools.cached_property
    def recursion(self) -> PriorRecursion:
        """What it drives, with its `tasks` and `treatment`."""
        return PriorRecursion(torch.nn.Identity(), **self._arguments)  # each fit brings the module

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._around_optimizer = not isinstance(pl_module, ContinualModule)
        self._stage = stage
        if self._around_optimizer and stage == "fit":
            _check_trainer(trainer, pl_module)
            self.recursion.module = pl_module

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._stage = None

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        if self._around_optimizer and not self.recursion.in_task:
            if isinstance(loader := trainer.train_dataloader, Mapping | list | tuple):
                raise PriorloopError("a task needs one training loader. Join the data sets with ConcatDataset.")
            said, to_device = self.recursion.treatment, functools.partial(_as_in_training, trainer)
            self.recursion.begin_task(loader, self.size, example=batch, to_device=to_device)  # type: ignore[arg-type]
            if self.recursion.treatment != said:
                rank_zero_info("\n".join(self.recursion.treatment))

    def on_before_optimizer_step(self, trainer: Trainer, pl_module: LightningModule, optimizer: Any) -> None:
        if self._around_optimizer:
            # Lightning has unscaled the gradients by now, except for a fused optimiser, which does so itself.
            scaler = getattr(trainer.precision_plugin, "scaler", None)
            fused = scaler and getattr(optimizer, "_step_supports_amp_scaling", False)
            self.recursion.before_step(optimizer, scaler.get_scale() if scaler and fused else 1)

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if self._around_optimizer:
            self.recursion.after_step()
            if _was_last_batch(trainer, batch_idx):  # the checkpoints that come next should hold the task
                self.recursion.end_task()
        else:
            absorb_if_due(pl_module.learner, batch.stream, batch.positions[-1], batch.latest)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._around_optimizer and self.recursion.in_task:
            self.recursion.end_task()

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._around_optimizer and self.recursion.unfinished:  # it resumed a task that had no batch left
            self.recursion.begin_task(trainer.train_dataloader, self.size)  # type: ignore[arg-type]
            self.recursion.end_task()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._stage = None
        if "recursion" in vars(self):
            self.recursion.abandon_task()

    def state_dict(self) -> dict[str, Any]:
        return self.recursion.state_dict() if self._around_optimizer else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Lightning also calls this to test an earlier checkpoint, which must not take the prior back."""
        if self._stage is None and state_dict["unfinished"]:
            raise PriorloopError(
                "this prior was saved before its task had ended. Finish the task with fit(ckpt_path=...), "
                "or call trainer.save_checkpoint once fit has returned."
            )
        if self._stage in (None, "fit"):
            self.recursion.load_state_dict(state_dict)


def _was_last_batch(trainer: Trainer, index: int) -> bool:
    ends_epoch = trainer.is_last_batch or index + 1 == trainer.num_training_batches
    return (
        ends_epoch and trainer.current_epoch + 1 == trainer.max_epochs
    ) or trainer.global_step >= trainer.max_steps > 0


def _as_in_training(trainer: Trainer, batch: Any) -> Any:
    """Take a batch through the same hooks as a training step's."""
    batch = trainer.precision_plugin.convert_input(batch)
    data = getattr(trainer, "datamodule", None)
    source = data if data and is_overridden("on_before_batch_transfer", data) else trainer.lightning_module
    return trainer.strategy.batch_to_device(source.on_before_batch_transfer(batch, 0), dataloader_idx=0)


def _check_trainer(trainer: Trainer, module: LightningModule) -> None:
    strategy = trainer.strategy
    averaging = any(isinstance(each, StochasticWeightAveraging) for each in trainer.callbacks)  # type: ignore[attr-defined]
    if averaging and running_norms(module):
        raise PriorloopError(
            "StochasticWeightAveraging would reset the running statistics that old tasks rely on. Remove it."
        )
    if type(strategy) not in (SingleDeviceStrategy, DDPStrategy):
        raise PriorloopError(
            f"{type(strategy).__name__} may shard the weights, and the prior needs them whole. Use strategy='ddp'."
        )
    if "MultiProcessing" in type(strategy.launcher).__name__:
        raise PriorloopError(
            "spawned processes end with each fit, and would take the prior with them. Use strategy='ddp'."
        )
