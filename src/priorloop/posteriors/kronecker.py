"""A posterior whose precision is Kronecker-factored."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from priorloop.algebra import eigenbasis, factor_times, is_diagonal, product, times_factor
from priorloop.models import Block, Model
from priorloop.posteriors.point import PREDICTIVE_SAMPLES, Posterior
from priorloop.posteriors.state import key_of
from priorloop.randomness import Randomness


def factor_shapes(model: Model, block: Block) -> list[tuple[int, int]]:
    """For the block's outputs and its inputs. A factor that is too wide, or that has no layer, is diagonal."""
    return [(1 if block.kind == "other" or side > model.widest_factor else side, side) for side in block.shape]


class Factors(nn.Module):
    """A factor for one block's inputs, and one for its outputs."""

    def __init__(self, network: Posterior, block: Block) -> None:
        super().__init__()
        outputs, inputs = factor_shapes(network.model, block)
        self.inputs = nn.Buffer(network.theta.new_zeros(network.members, *inputs))
        self.outputs = nn.Buffer(network.theta.new_zeros(network.members, *outputs))
        self.input_axes = {"inputs": 2} if block is network.model.blocks[0] else {}


def factors_by_block(network: Posterior) -> tuple[list[Factors], nn.ModuleDict]:
    """Zeros for each block, in order, and under the names by which they are stored."""
    factors = {key_of(block): Factors(network, block) for block in network.model.blocks}
    return list(factors.values()), nn.ModuleDict(factors)


class Spectrum(NamedTuple):
    """A block's posterior covariance, in the basis where it is diagonal."""

    output_basis: Tensor
    input_basis: Tensor
    variances: Tensor
    input_values: Tensor

    def energy(self, a: Tensor) -> Tensor:
        """a², in that basis."""
        return a.square() if is_diagonal(self.input_basis) else product(self.input_basis.mT, a).square_()


class KroneckerPosterior(Posterior):
    """Each block's weights are Gaussian with precision G ⊗ S + prior_precision·I (Ritter et al. 2018).

    S = Σ a·aᵀ and G = mean g·gᵀ over all absorbed examples, where g is the Fisher's probe. A block
    without (a, g) has its diagonal Fisher as S, and 1 as G.
    """

    def __init__(self, model: Model, randomness: Randomness, prior_precision: float, least_variance: float = 0) -> None:
        """In judging how unfamiliar an input is, every direction counts as having had the `least_variance`."""
        super().__init__(model, randomness)
        self.prior_precision, self.least_variance = prior_precision, least_variance
        self.factors, self.sums = factors_by_block(self)
        self.count = nn.Buffer(self.theta.new_zeros(self.members, 1, 1, dtype=torch.int64))

    def output_factor(self, block: int) -> Tensor:
        """G"""
        return self.factors[block].outputs / self.count.clamp(min=1)

    def spectrum(self, block: int) -> Spectrum:
        input_values, input_basis = eigenbasis(self.factors[block].inputs)
        output_values, output_basis = eigenbasis(self.output_factor(block))
        precisions = output_values[:, :, None] * input_values[:, None] + self.prior_precision
        return Spectrum(output_basis, input_basis, 1 / precisions, input_values)

    def standard_deviation(self) -> Tensor:
        marginals = []
        for outputs, inputs, variances, _ in map(self.spectrum, range(len(self.factors))):
            squares = inputs if is_diagonal(inputs) else inputs.square().mT
            marginals.append(times_factor(factor_times(outputs.square(), variances), squares))
        return self.flatten(marginals).sqrt()

    def describe(self) -> dict[str, dict[str, Tensor]]:
        return {
            name: block | {"input_factor": self.factors[index].inputs, "output_factor": self.output_factor(index)}
            for index, (name, block) in enumerate(super().describe().items())
        }

    def sampler(self, randomness: Randomness) -> Callable[[Tensor], Tensor]:
        """Samples of the network linearised about its mean (Immer et al. 2021), in ± pairs, widened by novelty."""
        if not (layers := self.model.linearised):
            return self.logits
        spectra = [self.spectrum(layer) for layer in layers]
        noises = [randomness.normal(self.model.blocks[layer].shape[0], PREDICTIVE_SAMPLES // 2, 1) for layer in layers]

        def sample(inputs: Tensor) -> Tensor:
            trace, shifts = self.forward(inputs), []
            energies = [spectrum.energy(trace.inputs[layer]) for spectrum, layer in zip(spectra, layers, strict=True)]
            for energy, spectrum, noise in zip(energies, spectra, noises, strict=True):
                in_basis = product(spectrum.variances, energy).sqrt_()[:, :, None] * noise
                shifts.append(factor_times(spectrum.output_basis, in_basis.flatten(2)).view_as(in_basis))
            shift = trace.push_forward(shifts) * self._novelty(energies[0], spectra[0].input_values[:, None])[:, None]
            return trace.logits + torch.cat([shift, -shift], 2)

        return sample

    def _novelty(self, energy: Tensor, values: Tensor) -> Tensor:
        """How much to widen each input's samples: (leverage / 1.25 times the training mean)², from 1 to 25.

        Leverage is aᵀ(S + mean‖a‖²·I)⁻¹a. Far from the data, units saturate, and the linearisation alone
        would grow more sure of itself, not less. `values` are S's eigenvalues, and `energy` is a² in its eigenbasis.
        """
        count = self.count.clamp(min=1)
        metric = 1 / (values + (values.sum(2, keepdim=True) / count).maximum(self.least_variance * count))
        familiar = 1.25 * (metric * values).sum(2, keepdim=True) / count
        return (product(metric, energy) / familiar).clamp_(1, 5).square_()

    def treatment(self, block: Block) -> str:
        if block.kind == "other":
            return "a diagonal"
        return "Kronecker factors" + (
            ", diagonal on a wide side" if max(block.shape) > self.model.widest_factor else ""
        )

    @classmethod
    def footprint(cls, model: Model, rows: int, pass_rows: int, **arguments: Any) -> int:
        factors = [height * width for block in model.blocks for height, width in factor_shapes(model, block)]
        samples = 3 * PREDICTIVE_SAMPLES * pass_rows * sum(model.blocks[layer].shape[0] for layer in model.linearised)
        # Each is held as a sum, a task's share and an inverse. The largest is also decomposed, in float64.
        return super().footprint(model, rows, pass_rows) + 4 * sum(factors) + 8 * max(factors) + samples
