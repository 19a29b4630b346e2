"""Prior recursion around the user's own optimiser."""

import contextlib
import logging
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from lightning.pytorch.utilities import move_data_to_device
from torch import Tensor, nn

from priorloop import devices
from priorloop.errors import PriorloopError
from priorloop.machine import require_memory
from priorloop.methods import Learner, Step
from priorloop.methods.recipe import build_learner
from priorloop.models import ModuleModel
from priorloop.models.binding import gather, views
from priorloop.models.module import Forward
from priorloop.posteriors import state as states
from priorloop.posteriors.recipe import Blueprint
from priorloop.randomness import Randomness
from priorloop.settings.keywords import resolve_for_own_loop
from priorloop.storage.checkpoint import FORMAT_VERSION
from priorloop.storage.results import check_version
from priorloop.training import loaders
from priorloop.training.loaders import TaskData, Unpack

log = logging.getLogger(__name__)

RELATED = 0.3
"""Weights whose cosine with the prior's centre is lower in every layer did not come from it."""


@dataclass
class _Task:
    data: TaskData
    learner: Learner
    model: ModuleModel
    watched: list[tuple[nn.Parameter, bool]]
    """Each of the module's parameters, and whether it was trainable when the learner was built."""
    stepped: bool = False
    gradient: Tensor | None = None
    """The loss's, from before the optimiser's step until after it."""


class PriorRecursion:
    """Keeps a module from forgetting, in a training loop of your own.

    Args:
        module: Any classifier. It stays yours: its parameters change only in `step`.
        method: "kron", "ewc", "si", "gpm" or "plain", or a prior of your own from `config_dir`.
        unpack: Takes a batch to (x, y). By default, a batch is that pair.
        forward: Takes (module, x) to (examples, classes) logits. By default, `module(x)`.
        config_dir: A folder of your own methods, as for --config-dir.
        settings: The prior's keys, such as `lambda_` and `damping`, and `absorbed_examples`.

    Example:
        >>> module = nn.Linear(4, 3)
        >>> optimizer, recursion = torch.optim.Adam(module.parameters()), PriorRecursion(module, method="kron")
        >>> for loader in [[(torch.randn(8, 4), torch.randint(3, (8,)))] for task in range(2)]:
        ...     recursion.begin_task(loader)
        ...     for x, y in loader:
        ...         optimizer.zero_grad()
        ...         nn.functional.cross_entropy(module(x), y).backward()
        ...         recursion.step(optimizer)
        ...     recursion.end_task()
        >>> (later := PriorRecursion(module)).load_state_dict(recursion.state_dict())
        >>> later.tasks, later.in_task
        (2, False)
    """

    def __init__(
        self,
        module: nn.Module,
        method: str = "kron",
        *,
        unpack: Unpack | None = None,
        forward: Forward | None = None,
        config_dir: str | os.PathLike[str] | None = None,
        **settings: Any,
    ) -> None:
        self.module, self.unpack, self.forward = module, unpack, forward or _call
        self.settings = resolve_for_own_loop({"method": method, **settings}, config_dir)
        self.tasks = 0
        """How many have ended."""
        self.unfinished = False
        """Whether a task has begun and not ended, here or before the state was saved."""
        self.treatment: list[str] = []
        """How each kind of layer is treated, once a task has begun."""
        self._state: dict[str, Tensor] = {}
        self._task: _Task | None = None

    @property
    def in_task(self) -> bool:
        """Whether a task is open."""
        return self._task is not None

    def begin_task(
        self,
        loader: Iterable[Any],
        size: int | None = None,
        *,
        example: Any = None,
        to_device: Callable[[Any], Any] | None = None,
    ) -> None:
        """Call before the first step on a task's `loader`. `size` counts its examples, if it has no length.

        `to_device` readies a batch for the module, and `example` is a ready one, if it is at hand.
        """
        if self._task:
            raise PriorloopError("a task is still open. Call end_task() first, or it would not be remembered.")
        self._open(TaskData(loader, self.unpack, to_device or self._beside_module, size, example))

    def step(self, optimizer: torch.optim.Optimizer, scaler: torch.amp.GradScaler | None = None) -> None:
        """Call in place of `optimizer.step()`, or of `scaler.step(optimizer)`."""
        if scaler:
            with contextlib.suppress(RuntimeError):  # the user has unscaled already, to clip the gradients
                scaler.unscale_(optimizer)
        self.before_step(optimizer)
        scaler.step(optimizer) if scaler else optimizer.step()
        self.after_step()

    def end_task(self) -> None:
        """θ* ← θ. It reads the task's loader once more."""
        task = self._open_task()
        learner, network = task.learner, task.learner.network
        if learner.recursion != "none":
            weights = gather(task.model.bindings, task.model.parameters)
            if self.tasks and not task.stepped and not torch.equal(weights, network.mean):
                raise PriorloopError(
                    "the weights were trained past the prior, so the old tasks were not protected. Step with "
                    "recursion.step(optimizer), or in Lightning with the optimiser that self.optimizers() gives."
                )
            network.mean.copy_(weights)
            limit = self.settings.config["absorbed_examples"]
            with learner.randomness.seek("absorb", self.tasks, loaders.rank()).globally():
                learner.absorb(task.data.sample(limit, task.model.classes, learner.randomness.device))
        learner.end_task()
        self.tasks, self.unfinished = self.tasks + 1, False
        self.abandon_task()

    def abandon_task(self) -> None:
        """Close a task without absorbing it, as after an error."""
        if self._task:
            self._state = self.state_dict()["state"]
            self._task.model.hold_statistics(False)
            self._task = None

    def before_step(self, optimizer: torch.optim.Optimizer, gradient_scale: float = 1) -> None:
        """Add the prior's pull to the `optimizer`'s gradients, which may still be `gradient_scale` times too large."""
        self.after_step()
        task = self._open_task()
        if any(parameter.requires_grad != trainable for parameter, trainable in task.watched):
            self.abandon_task()  # a layer has been frozen or thawed, so the blocks are others
            task = self._open(task.data)
        task.stepped = True
        learner, bindings, parameters = task.learner, task.model.bindings, task.model.parameters
        if learner.recursion == "none" or not (self.tasks or learner.tracks_steps):
            return
        with torch.no_grad(), torch.autocast(learner.randomness.device.type, enabled=False):
            learner.network.mean.copy_(gather(bindings, parameters))
            gradient = gather(bindings, [parameter.grad for parameter in parameters])[:, None]
            if gradient_scale != 1:
                gradient /= gradient_scale
            # Adam's step is bounded whatever the gradient, and only SGD's can overshoot.
            rate = max(group["lr"] for group in optimizer.param_groups) if isinstance(optimizer, torch.optim.SGD) else 0
            learner.prior.expect_rate(rate, learner.network, task.data.total)
            batch = task.data.batch(None, task.data.batch_size, task.model.classes, gradient.device)
            step = Step(learner.network, batch, None, learner.randomness)  # type: ignore[arg-type]
            pulled = learner.pull(gradient, gradient.new_full((), float(rate)), step)
            stepped = {parameter for group in optimizer.param_groups for parameter in group["params"]}
            for parameter, view in zip(parameters, views(bindings, pulled[:, 0]), strict=True):
                if parameter in stepped and (own := parameter.grad) is not None:
                    if own.is_sparse:
                        parameter.grad = (view * gradient_scale).sparse_mask(own.coalesce())
                    else:
                        torch.mul(view, gradient_scale, out=own)
            task.gradient = gradient

    def after_step(self) -> None:
        """Let the prior reshape the change that the optimiser has made."""
        if (task := self._task) is None or (gradient := task.gradient) is None:
            return
        task.gradient, network, model = None, task.learner.network, task.model
        with torch.no_grad(), torch.autocast(gradient.device.type, enabled=False):
            proposed = gather(model.bindings, model.parameters).sub_(network.mean)
            # A scaler skips the step whose gradients overflow.
            task.learner.move(
                proposed[:, None], gradient.nan_to_num_(0, 0, 0) if task.learner.tracks_steps else gradient
            )
            model.write(network.mean)

    def state_dict(self) -> dict[str, Any]:
        """The prior, as tensors and plain values. The module's own weights are not in it."""
        state = dict(self._state)  # a block that is frozen for now keeps its past
        if task := self._task:
            exported = states.export(task.learner, task.model, member=0)
            state |= {
                name: each
                for name, each in exported.items()
                if not name.startswith(("network.theta", states.STATISTICS))
            }
        return {
            "format_version": FORMAT_VERSION,
            "method": self.settings.config["method"],
            "tasks": self.tasks,
            "unfinished": self.unfinished,
            "state": state,
        }

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        """Take on the prior that `state_dict` `stored`."""
        check_version("the stored prior", stored["format_version"], FORMAT_VERSION)
        if stored["method"] != (method := self.settings.config["method"]):
            raise PriorloopError(f"the stored prior is of method={stored['method']}, and not of method={method}.")
        self.abandon_task()
        self.tasks, self.unfinished, self._state = stored["tasks"], stored["unfinished"], dict(stored["state"])

    def _open(self, data: TaskData) -> _Task:
        module = self.module.module if isinstance(self.module, nn.parallel.DistributedDataParallel) else self.module
        model = ModuleModel(module, self.forward, data.inputs)
        data.check_labels(model.outputs)
        learner = self._build(model, data.batch_size)
        learner.begin_task(data.total)
        self._task = _Task(data, learner, model, [(each, each.requires_grad) for each in module.parameters()])
        self.unfinished = True
        if self.treatment != (treatment := learner.treatment()):
            self.treatment = treatment
            log.info("\n".join(treatment))
        return self._task

    def _build(self, model: ModuleModel, rows: int) -> Learner:
        """Each task builds anew, since the module may have moved, grown a head, or had layers frozen."""
        recipe, device = self.settings.recipe, model.parameters[0].device
        blueprint, randomness = Blueprint.of(recipe["network"], model), Randomness([self.settings.seed], device)
        remedy = "Freeze some layers, or use method=ewc, which keeps only diagonals."
        require_memory("this module's posterior", blueprint.footprint(rows, rows), remedy, devices.free_memory(device))
        learner = build_learner([recipe], blueprint.build(randomness), randomness)
        learner.tasks, learner.network.sum_over_processes = self.tasks, loaders.sum_over_ranks
        # An output that no old example's softmax included can only belong to another head.
        learner.network.separate_heads = True
        names = {block.name for block in model.blocks} | model.frozen().keys()
        names |= {name.removesuffix(".weight") for name in model.frozen()}
        try:
            for block in set(filter(None, map(states.block_of, self._state))) - names:
                raise states.MisfitError(block)
            states.restore(learner, model, [self._state], exact=False)
        except states.MisfitError as misfit:
            raise PriorloopError(
                f"the stored prior is of another architecture: {misfit} does not fit this module."
            ) from None
        if self.tasks and _unrelated(learner):
            raise PriorloopError(
                "the prior is of other weights than this module has. Load those weights, or for a new network "
                "make a new callback or PriorRecursion."
            )
        return learner

    def _open_task(self) -> _Task:
        if self._task is None:
            raise PriorloopError("no task is open. Call begin_task(loader) first.")
        return self._task

    def _beside_module(self, batch: Any) -> Any:
        return move_data_to_device(batch, next(self.module.parameters()).device)


def _unrelated(learner: Learner) -> bool:
    """Whether no layer resembles the weights that the prior is centred on, as after a fresh initialisation."""
    if (centre := learner.prior.centre()) is None:
        return False
    network = learner.network
    layers = list(zip(network.layers(network.mean), network.layers(centre), strict=True))[: len(network.model.layers)]
    cosines = [torch.cosine_similarity(now.flatten(), then.flatten(), 0) for now, then in layers]
    return bool(cosines) and bool(max(cosines) < RELATED)


def _call(module: nn.Module, inputs: Any) -> Any:
    return module(inputs)
