"""Memory-aware synapses (Aljundi et al. 2018), as a method from outside the package."""

import torch

from priorloop.methods import QuadraticPrior


class MemoryAwarePrior(QuadraticPrior):
    """A weight's importance is Σ over examples of |∂(½‖logits‖²)/∂w|."""

    def importance(self, network, data, randomness):
        total = torch.zeros_like(network.mean)
        for batch in data:
            trace = network.forward(batch.inputs)
            layers = zip(network.deltas(trace, trace.logits), trace.inputs, strict=True)
            blocks = [delta.abs() @ inputs.abs().mT for delta, inputs in layers]
            # A module's norms and embeddings come last, and give only the whole batch's gradient.
            blocks += network.layers(network.gradient(trace, trace.logits)[:, 0].abs())[len(blocks) :]
            total += batch.weight * network.flatten(blocks)
        return total
