"""The Fisher information, under the model's own label distribution, summed over examples."""

from collections.abc import Callable, Iterable, Sequence

from torch import Tensor

from priorloop.algebra import diagonal, is_diagonal, outer_sum, product
from priorloop.batch import SHUT_OUT, Batch
from priorloop.posteriors import KroneckerPosterior, Posterior
from priorloop.randomness import Randomness


def fisher_probe(logits: Tensor, batch: Batch, randomness: Randomness, smoothing: Tensor | None = None) -> Tensor:
    """A random g at the logits with E[g·gᵀ] = diag(p) − p·pᵀ, the softmax's Fisher.

    g = e − p·Σe, where e = ±√p with random signs. That is far less noisy than drawing a label.
    `smoothing` spreads that share of p evenly over the competing classes. A confident network's own Fisher is
    nearly 0, and would let its logits drift until the answers change.
    """
    probabilities = (logits := batch.masked(logits)).softmax(1)
    if smoothing is not None:
        competing = logits > SHUT_OUT / 2
        probabilities = probabilities.lerp(competing / competing.sum(1, keepdim=True), smoothing[:, :, None, None])
    signs = randomness.bernoulli(0.5, *logits.shape[1:]).mul_(2).sub_(1)
    spread = probabilities.sqrt() * signs
    return spread - probabilities * spread.sum(1, keepdim=True)


def summed(network: Posterior, data: Iterable[Batch], measure: Callable[[Batch], Sequence[Tensor]]) -> list[Tensor]:
    """Add up what `measure` gives for each batch, over all the examples that `data` stands for."""
    totals: list[Tensor] = []
    for batch in data:
        if totals:
            for total, term in zip(totals, measure(batch), strict=True):
                total.add_(term, alpha=batch.weight)
        else:
            totals = [term if batch.weight == 1 else term * batch.weight for term in measure(batch)]
    return list(map(network.sum_over_processes, totals))


def diagonal_fisher(network: Posterior, data: Iterable[Batch], randomness: Randomness) -> Tensor:
    """Σ of squared per-example gradients, which for a dense layer is g²·(a²)ᵀ.

    Other blocks square the whole batch's gradient. The probes' signs are independent, so the cross terms average 0.
    """
    blocks = network.model.blocks

    def squares(batch: Batch) -> list[Tensor]:
        trace = network.forward(batch.inputs)
        probe = fisher_probe(trace.logits, batch, randomness)
        deltas, all_dense = trace.deltas(probe), all(block.kind == "dense" for block in blocks)
        whole = [] if all_dense else network.layers(trace.gradient(probe)[:, 0])
        return [
            product(deltas[index].square(), trace.inputs[index].square().mT)
            if block.kind == "dense"
            else whole[index].square()
            for index, block in enumerate(blocks)
        ]

    return network.flatten(summed(network, data, squares))


def kronecker_sums(
    network: KroneckerPosterior, batch: Batch, randomness: Randomness, smoothing: Tensor | None = None
) -> list[Tensor]:
    """Each block's Σ a·aᵀ, then each block's Σ g·gᵀ, and then each shared layer's Σ ‖gradient‖².

    Within an example, a·aᵀ is averaged over positions and g·gᵀ is summed (Grosse and Martens 2016).
    """
    trace, blocks = network.forward(batch.inputs), network.model.blocks
    probe = fisher_probe(trace.logits, batch, randomness, smoothing)
    inputs, outputs, gradients = [], [], []
    for a, g, factors, block in zip(trace.inputs, trace.deltas(probe), network.factors, blocks, strict=False):
        inputs.append(outer_sum(a, is_diagonal(factors.inputs)))
        outputs.append(outer_sum(g, is_diagonal(factors.outputs)))
        if block.kind == "shared":
            inputs[-1] *= batch.size / max(1, a.shape[2])
            gradients.append(product(g, a.mT).square().sum((1, 2)))
    if len(inputs) < len(blocks):
        for gradient in network.layers(trace.gradient(probe)[:, 0])[len(inputs) :]:
            inputs.append(gradient.square())
            outputs.append(gradient.new_full((1, 1, 1), batch.size))
    return inputs + outputs + gradients


def add_kronecker_factors(
    network: KroneckerPosterior, data: Iterable[Batch], randomness: Randomness, smoothing: Tensor | None = None
) -> None:
    """A shared layer's G is scaled so that G ⊗ S has the Fisher's own trace.

    The factors take its positions to be unrelated. Under pooling they move together, which multiplies the curvature.
    """

    def measure(batch: Batch) -> list[Tensor]:
        return [network.theta.new_full((), batch.size).double(), *kronecker_sums(network, batch, randomness, smoothing)]

    count, *sums = summed(network, data, measure)
    blocks = len(network.factors)
    traces = iter(sums[2 * blocks :])
    for block, factors, inputs, outputs in zip(
        network.model.blocks, network.factors, sums, sums[blocks:], strict=False
    ):
        if block.kind == "shared":
            factored = diagonal(inputs).sum(1) * diagonal(outputs).sum(1) / count
            outputs *= (next(traces) / factored).nan_to_num(1, 1)[:, None, None]
        factors.inputs.add_(inputs)
        factors.outputs.add_(outputs)
    network.count.add_(count.round().long())
