"""Any `nn.Module` as a model of one member, through autograd. A pass leaves the module's own parameters alone."""

import contextlib
import copy
import functools
import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from priorloop.errors import PriorloopError
from priorloop.models.base import Model, Noise, Trace
from priorloop.models.binding import Call, bind, candidate_layers, gather, hooked, recording, views
from priorloop.models.layers import Layer
from priorloop.models.modes import holding_statistics, in_mode, running_norms
from priorloop.models.module_trace import ModuleTrace
from priorloop.randomness import Randomness

Forward = Callable[[Any, Any], Tensor]
"""(module, inputs) -> (examples, classes) logits"""


class _Caller(nn.Module):
    """Lets `functional_call` run any function of a module."""

    def __init__(self, module: nn.Module, forward: Forward) -> None:
        super().__init__()
        self.module, self.call = module, forward

    def forward(self, inputs: Any) -> Tensor:
        return self.call(self.module, inputs)


class ModuleModel(Model):
    widest_factor = 2500  # a factor of 25 MB
    starts_at_prior = True

    def __init__(
        self, module: nn.Module, forward: Forward, example: Any, classes: int | None = None, bfloat16: bool = False
    ) -> None:
        """A pass over the `example` inputs shows how the module uses its parameters.

        The module's first `classes` outputs are used, so it may have spare ones. `bfloat16` autocasts training.
        """
        self.module, self._caller, self.bfloat16 = module, _Caller(module, forward), bfloat16
        self._holds = contextlib.ExitStack()
        with (
            in_mode(module, training=False),
            torch.enable_grad(),
            recording(candidate_layers(module).values()) as calls,
        ):
            logits = _checked_logits(self._caller, example, classes)
        self.bindings = bind(module, calls, logits)
        super().__init__([binding.block for binding in self.bindings], classes or logits.shape[1])
        self.outputs = logits.shape[1]
        norms = running_norms(module).values()
        self._frozen_norms = [
            each for each in norms if each.weight is not None and not (each.weight.requires_grad or each.training)
        ]
        named = {name: each for binding in self.bindings for name, each in binding.parameters.items()}
        self._names, self.parameters = list(named), list(named.values())
        """The trainable ones, in the order of the blocks."""
        self.linear_layers = [binding.layer for binding in self.bindings if binding.layer is not None]
        # Carrying samples through the whole network would cost a pass for each, so only the head is linearised.
        has_head = (
            bool(self.layers) and self.layers[-1].kind == "dense" and _gives(calls, self.linear_layers[-1], logits)
        )
        self.linearised = [len(self.layers) - 1] if has_head else []

    def initial_weights(self, randomness: Randomness) -> Tensor:
        return gather(self.bindings, self.parameters)

    def write(self, weights: Tensor) -> None:
        """Set the module's own parameters."""
        for parameter, view in zip(self.parameters, views(self.bindings, weights), strict=True):
            parameter.detach().copy_(view)

    def forward(self, weights: Tensor, inputs: Any) -> Trace:
        leaves = self._leaves(weights)
        with in_mode(self.module, training=False), torch.enable_grad(), recording(self.linear_layers) as calls:
            return ModuleTrace(self.bindings, self._run(leaves, inputs)[:, :, None], [leaves], calls)

    def logits(self, weights: Tensor, inputs: Any) -> Tensor:
        with in_mode(self.module, training=False), torch.no_grad():
            return self._run(self._leaves(weights), inputs)[:, :, None]

    def training_pass(self, weights: Tensor, inputs: Any, randomness: Randomness) -> Trace:
        leaves = self._leaves(weights)
        with self._training(randomness):
            return ModuleTrace(self.bindings, self._run(leaves, inputs)[:, :, None], [leaves])

    def noisy_pass(self, mean: Tensor, variance: Tensor, inputs: Any, noise: Noise, training: bool) -> Trace:
        """It takes a pass for each sample. All but dense layers draw their weights, once for all examples."""
        means, variances = self._leaves(mean), self._leaves(variance)
        dense = [binding for binding in self.bindings if binding.block.kind == "dense"]
        drawn = [name for binding in self.bindings if binding.block.kind != "dense" for name in binding.parameters]
        spreads = {
            binding.layer: ([variances[name] for name in binding.parameters], epsilon[0])
            for binding, epsilon in zip(dense, noise.units, strict=True)
        }

        def add_noise(sample: int, layer: Layer, inputs: Tensor, output: Tensor) -> Tensor:
            parameters, epsilon = spreads[layer]
            spread = nn.functional.linear(inputs.square(), *parameters).clamp(min=1e-30).sqrt()
            return output + spread * epsilon[:, sample].T

        # Predictions draw the same weights for every batch.
        source, samples = noise.weights.spawn() if training else noise.weights.fork("weights"), []
        with (
            self._training(noise.weights) if training else in_mode(self.module, False),
            torch.set_grad_enabled(training),
        ):
            for sample in range(noise.samples):
                weights = means | {
                    name: means[name]
                    + variances[name].sqrt() * source.noise(1, means[name].numel()).view_as(means[name])
                    for name in drawn
                }
                with hooked(filter(None, spreads), functools.partial(add_noise, sample)):
                    samples.append(self._run(weights, inputs))
            return ModuleTrace(self.bindings, torch.stack(samples, 2), [means, variances])

    def multiplications(self, samples: int | None = None) -> int:
        frozen = sum(parameter.numel() for parameter in self.frozen().values())
        return super().multiplications(samples) + frozen * (samples or 1)

    def statistics(self) -> dict[str, Tensor]:
        stored = self.module.state_dict()
        return {name: buffer for name, buffer in self.module.named_buffers() if name in stored}

    def hold_statistics(self, held: bool) -> bool:
        self._holds.close()
        # A mean of 0 shows that no old task has used the layer.
        used = [each for each in running_norms(self.module).values() if held and each.get_buffer("running_mean").any()]
        for layer in used:
            self._holds.enter_context(holding_statistics(layer, self.module))
        return bool(used)

    def frozen(self) -> dict[str, nn.Parameter]:
        return {name: parameter for name, parameter in self.module.named_parameters() if not parameter.requires_grad}

    def layer_types(self) -> dict[str, str]:
        return {name: type(layer).__name__ for name, layer in self.module.named_modules() if name}

    def frozen_digest(self) -> str:
        """Checkpoints hold no frozen weights, and know them by this."""
        digest = hashlib.sha256()
        for parameter in self.frozen().values():
            digest.update(parameter.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
        return digest.hexdigest()

    def to(self, device: torch.device) -> None:
        self.module.to(device)

    def _leaves(self, weights: Tensor) -> dict[str, Tensor]:
        """Copies in their parameters' types and memory formats, which decide the kernels."""
        pieces = zip(self._names, self.parameters, views(self.bindings, weights), strict=True)
        return {name: torch.empty_like(like).copy_(view).requires_grad_() for name, like, view in pieces}

    def _run(self, parameters: dict[str, Tensor], inputs: Any) -> Tensor:
        """(1, classes, examples)"""
        prefixed = {f"module.{name}": value for name, value in parameters.items()}
        logits: Tensor = torch.func.functional_call(self._caller, prefixed, (inputs,))
        return logits.float().reshape(-1, self.outputs).T[None, : self.classes]  # squeeze() drops a lone row's axis

    @contextlib.contextmanager
    def _training(self, randomness: Randomness) -> Iterator[None]:
        autocast = torch.autocast(randomness.device.type, torch.bfloat16, enabled=self.bfloat16)
        with in_mode(self.module, training=True), torch.enable_grad(), autocast, randomness.globally():
            for layer in self._frozen_norms:
                layer.training = False
            yield


def copy_of(module: nn.Module) -> nn.Module:
    """`deepcopy` refuses a tensor that was computed from parameters, as `weight_norm` leaves one."""
    attributes = [value for layer in module.modules() for value in vars(layer).values()]
    computed = {id(each): each.detach().clone() for each in attributes if isinstance(each, Tensor) and not each.is_leaf}
    own = copy.deepcopy(module, computed)
    for layer in own.modules():
        if isinstance(layer, nn.Embedding | nn.EmbeddingBag):
            layer.sparse = False  # all gradients are gathered into one dense row
    return own


def _gives(calls: Sequence[Call], layer: Layer, logits: Tensor) -> bool:
    (output,) = (output for each, _, output in calls if each is layer)
    return output.shape == logits.shape and torch.allclose(output.log_softmax(1), logits.log_softmax(1), atol=1e-4)


def _checked_logits(caller: _Caller, example: Any, classes: int | None) -> Tensor:
    try:
        logits = caller(example)
    except (RuntimeError, TypeError, ValueError, IndexError, AttributeError) as error:
        if 'missing the required "forward"' in str(error):  # torch raises the same class for an unsupported dtype
            raise PriorloopError("the module has no forward. Write one that gives logits, or give forward=.") from None
        raise PriorloopError(f"the module fails on these inputs: {str(error).strip().splitlines()[0]}") from error
    if not isinstance(logits, Tensor) or logits.ndim != 2 or logits.shape[1] < 2:
        found = f"shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
        raise PriorloopError(
            f"the module gives {found}, and not a tensor of (examples, classes) logits for two or more classes."
        )
    if (logits >= 0).all() and torch.allclose(logits.float().sum(1), logits.new_ones(()).float(), atol=1e-5):
        raise PriorloopError("the module gives probabilities, and not logits. Drop its softmax, or give forward=.")
    if classes and logits.shape[1] < classes:
        raise PriorloopError(
            f"the module gives {logits.shape[1]} logits, but there are {classes} classes. Whole labels count from 0."
        )
    if not logits.requires_grad:
        raise PriorloopError("the module's logits depend on no trainable parameter.")
    try:
        trainable = [each for each in caller.parameters() if each.requires_grad]
        torch.autograd.grad(logits, trainable, torch.ones_like(logits), retain_graph=True, allow_unused=True)
    except RuntimeError as error:
        raise PriorloopError(f"torch.autograd.grad fails on the module: {' '.join(str(error).split())}") from error
    return logits
