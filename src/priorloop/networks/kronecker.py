"""The MLP whose posterior has a Kronecker-factored precision."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from priorloop.batch import PASS_ROWS
from priorloop.networks.algebra import eigenbasis, product
from priorloop.networks.point import PREDICTIVE_SAMPLES, Network
from priorloop.randomness import Randomness


class Factors(nn.Module):
    """One layer's sums over all absorbed examples: Σ a·aᵀ at its inputs, and Σ g·gᵀ at its outputs."""

    def __init__(self, members: int, outputs: int, inputs: int) -> None:
        super().__init__()
        self.inputs = nn.Buffer(torch.zeros(members, inputs, inputs))
        self.outputs = nn.Buffer(torch.zeros(members, outputs, outputs))


class Spectrum(NamedTuple):
    """A layer's posterior covariance, in the basis where it is diagonal."""

    output_basis: Tensor
    input_basis: Tensor
    variances: Tensor
    input_values: Tensor


class KroneckerNetwork(Network):
    """Each layer's weights are Gaussian with precision G ⊗ S + prior_precision·I (Ritter et al. 2018).

    S = Σ a·aᵀ and G = mean g·gᵀ, where a is the layer's input and g the Fisher's probe at its outputs.
    """

    def __init__(self, prior_precision: float, **mlp: Any) -> None:
        super().__init__(**mlp)
        self.prior_precision = prior_precision
        self.factors = [Factors(self.members, *shape) for shape in self.shapes]
        self.layer_factors = nn.ModuleList(self.factors)
        self.count = nn.Buffer(torch.zeros(self.members, 1, 1, dtype=torch.int64))

    def output_factors(self) -> list[Tensor]:
        """Each layer's G."""
        return [factors.outputs / self.count.clamp(min=1) for factors in self.factors]

    def spectra(self) -> list[Spectrum]:
        spectra = []
        for factors, output_factor in zip(self.factors, self.output_factors(), strict=True):
            (input_values, input_basis), (output_values, output_basis) = map(
                eigenbasis, (factors.inputs, output_factor)
            )
            precisions = output_values[:, :, None] * input_values[:, None] + self.prior_precision
            spectra.append(Spectrum(output_basis, input_basis, 1 / precisions, input_values))
        return spectra

    def standard_deviation(self) -> Tensor:
        marginals = [product(product(out**2, variances), (in_**2).mT) for out, in_, variances, _ in self.spectra()]
        return self.flatten(marginals).sqrt()

    def sampler(self, randomness: Randomness) -> Callable[[Tensor], Tensor]:
        """Samples of the network linearised about its mean (Immer et al. 2021), in ± pairs, widened by novelty."""
        spectra = self.spectra()
        noises = [randomness.normal(outputs, PREDICTIVE_SAMPLES // 2, 1) for outputs, _ in self.shapes]

        def sample(inputs: Tensor) -> Tensor:
            trace, shift = self.forward(inputs), None
            energies = [
                product(each.input_basis.mT, a).square_() for each, a in zip(spectra, trace.inputs, strict=True)
            ]
            layers = zip(self.layers(self.mean), trace.inputs, energies, spectra, noises, strict=True)
            for weights, a, energy, spectrum, noise in layers:
                spread = product(spectrum.variances, energy).sqrt_()
                own = product(spectrum.output_basis, (spread[:, :, None] * noise).flatten(2))
                if shift is not None:
                    own += product(weights[:, :, :-1], self.activation.chain(shift, a[:, :-1, None]).flatten(2))
                shift = own.unflatten(2, (-1, inputs.shape[-1]))
            assert shift is not None
            shift *= self._novelty(energies[0], spectra[0].input_values[:, None])[:, None]
            return trace.logits + torch.cat([shift, -shift], 2)

        return sample

    def _novelty(self, energy: Tensor, values: Tensor) -> Tensor:
        """How much to widen each input's samples: (leverage / 1.25 times the training mean)², from 1 to 25.

        Leverage is aᵀ(S + mean‖a‖²·I)⁻¹a. Far from the data, units saturate, and the linearisation alone
        would grow more sure of itself, not less. `values` are S's eigenvalues, and `energy` is a² in its eigenbasis.
        """
        count = self.count.clamp(min=1)
        metric = 1 / (values + values.sum(2, keepdim=True) / count)
        familiar = 1.25 * (metric * values).sum(2, keepdim=True) / count
        return (product(metric, energy) / familiar).clamp_(1, 5).square_()

    @classmethod
    def footprint(cls, widths: Sequence[int], batch_size: int, **arguments: Any) -> int:
        factors = 12 * sum(width**2 for width in widths) + 8 * sum(width**2 for width in widths[1:-1])
        return super().footprint(widths, batch_size) + factors + 2 * sum(widths[1:]) * PREDICTIVE_SAMPLES * PASS_ROWS
