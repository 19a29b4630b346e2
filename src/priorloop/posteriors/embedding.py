"""The exact output layer behind a pretrained model. It calibrates itself, and knows what is none of its classes."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from priorloop.batch import Batch
from priorloop.models import Model, Trace
from priorloop.posteriors.calibration import Calibration
from priorloop.posteriors.linear import LinearPosterior
from priorloop.posteriors.point import Posterior
from priorloop.posteriors.shapes import ClassShapes
from priorloop.randomness import Randomness

MEANS_WORTH = 5
"""With so many examples a class, the cosine to a class's mean counts as much as the regression's score."""
SMALL_CLASS = 50
KNEE = 0.2
"""The regression estimates shrunken probabilities, so above this it counts by its logarithm."""
COSINE_BINS = 2000
FEWEST_FOR_NOVELTY = 20
"""Among fewer examples, none can stand out as one in twenty."""


class EmbeddingPosterior(LinearPosterior):
    """A class's score is asinh((b·the regression's + β·cos(x, the class's mean))/0.2) + `quadratic`·its shape's.

    The regression shrinks a class of few examples n most, so b ∝ √(1 + 50/n), with a mean of 1 over the examples.
    β = 5/(examples a class), up to 2, helps where all classes are small.

    Each task's examples are scored as if each had been left out, which for a linear model is exact:
    (score − leverage·y)/(1 − leverage). Those scores calibrate the probabilities, and the nearest mean's cosines
    show how near a familiar example lies. Only sums over them are kept.
    """

    judges_sample = True

    def __init__(self, model: Model, randomness: Randomness, quadratic: float = 0, **arguments: Any) -> None:
        super().__init__(model, randomness, **arguments)
        self._embedded = slice(self.random_features, self.random_features + arguments["embedded"])
        self.quadratic = quadratic
        self.shapes = ClassShapes(self.members, model.classes, arguments["embedded"]) if quadratic else None
        self.calibration = Calibration(self.members)
        self.nearness = nn.Buffer(torch.zeros(self.members, COSINE_BINS, dtype=torch.float64))
        """A histogram of cosines, from −1 to 1."""
        self.marks: Tensor = nn.Buffer(torch.empty(0, dtype=torch.int64))
        """(members, 2, examples): checksums of the open task's embeddings, and of its whole examples."""

    def add(self, inputs: Tensor, targets: Tensor) -> None:
        super().add(inputs, targets)
        if self.shapes:
            self.shapes.add(self.features(inputs)[:, self._embedded], targets)
        self.marks = torch.cat([self.marks, self._marks(inputs, targets)], 2)

    def solve(self, sample: Iterable[Batch] = ()) -> None:
        """An example is left out with its copies. Where those differ in label or other columns, it is not judged."""
        super().solve()
        known = self.marks.sort().values
        for batch in sample:
            marks = self._marks(batch.inputs, batch.targets)
            alike, copies = (torch.searchsorted(known, marks, right=True) - torch.searchsorted(known, marks)).unbind(1)
            # A class's only example says nothing of how the class's next will be scored.
            judged = (alike == copies) & ((self._counts()[:, None] @ batch.targets)[:, 0] > copies)
            weights, copies = batch.weight * judged / copies.clamp(min=1), copies[:, None]
            scores, cosines = self._left_out(self.hidden(batch.inputs), batch.targets, copies)
            self.calibration.note(scores, self._seen(), batch.targets, weights)
            self.nearness.scatter_add_(1, self._bins(cosines), weights.double())
        self.marks = self.marks.new_empty(0)

    def forward(self, inputs: Tensor, with_shapes: bool = True) -> Trace:
        trace = Posterior.forward(self, features := self.features(inputs))
        scores = self._scores(trace.logits, self._cosines(features), self._shapes(features) if with_shapes else None)
        trace.logits = self.calibration(scores, self._seen())
        return trace

    def training_pass(self, inputs: Tensor, randomness: Randomness, sampled: bool = True) -> Trace:
        """It serves only the cost's curve, for which factoring each class's covariance again is not worth it."""
        return self.forward(inputs, with_shapes=False)

    def tempered(self, inputs: Tensor) -> Tensor:
        return self.answer(inputs)

    def sampler(self, randomness: Randomness) -> Callable[[Tensor], Tensor]:
        """The posterior's scores, shifted until their mean probabilities are the calibrated ones."""
        noise = self._noise(randomness)

        def sample(inputs: Tensor) -> Tensor:
            features = self.features(inputs)
            mean, others = self._regression(features)[:, :, None], (self._cosines(features), self._shapes(features))
            drawn = mean + self.noise_sd * self.leverage(features).sqrt() * noise
            calibrated, samples = (
                self.calibration(self._scores(each, *others), self._seen()) for each in (mean, drawn)
            )
            for _ in range(8):
                samples = (samples + calibrated - samples.logsumexp(2, keepdim=True)).log_softmax(1)
            return samples  # type: ignore[no-any-return]

        return sample

    def novelty(self, inputs: Tensor) -> Tensor | None:
        if (total := self.nearness.sum(1, keepdim=True)).min() < FEWEST_FOR_NOVELTY:
            return None
        nearer = total - self.nearness.cumsum(1)
        return (nearer.gather(1, self._bins(self._cosines(self.features(inputs)))) / (total + 1)).float()

    @classmethod
    def footprint(cls, model: Model, rows: int, pass_rows: int, **arguments: Any) -> int:
        shapes = 6 * model.classes * arguments["embedded"] ** 2 if arguments.get("quadratic") else 0
        return int(super().footprint(model, rows, pass_rows, **arguments) + shapes)

    def _marks(self, inputs: Tensor, targets: Tensor) -> Tensor:
        bits = inputs.contiguous().view(torch.int32).long()
        embedded = bits[:, : self._embedded.stop - self._embedded.start].sum(1)
        whole = bits.sum(1) + targets.argmax(1)
        # Rows without a text are no copies of each other.
        marks = torch.stack([torch.where(embedded == 0, whole, embedded).expand_as(whole), whole], 1)
        return marks.expand(self.members, -1, -1).contiguous()

    def _counts(self) -> Tensor:
        return self.shift[:, :, -1].float()

    def _sums(self) -> Tensor:
        """Each class's Σ x, which the regression's own sums hold."""
        return self.shift[:, :, self._embedded].float()

    def _seen(self) -> Tensor:
        return self._counts() > 0

    def _regression(self, features: Tensor) -> Tensor:
        return self.layers(self.mean)[0] @ features

    def _cosines(self, features: Tensor) -> Tensor:
        """(members, classes, examples)."""
        return normalize(self._sums(), dim=2) @ normalize(features[:, self._embedded], dim=1)

    def _shapes(self, features: Tensor, left_out: Tensor | None = None) -> Tensor | None:
        if self.shapes is None:
            return None
        return self.shapes.forward(features[:, self._embedded], self._sums(), self._counts(), left_out)

    def _scores(self, regression: Tensor, cosines: Tensor, shapes: Tensor | None) -> Tensor:
        """The `regression` and the result are laid out as logits are."""
        counts = self._counts()[:, :, None, None]
        classes, examples = (each.sum(1, keepdim=True).clamp(min=1) for each in (counts > 0, counts))
        boost = (1 + SMALL_CLASS / counts.clamp(min=1)).sqrt()
        boost = boost / ((boost * counts).sum(1, keepdim=True) / examples).clamp(min=1)
        centred = cosines[:, :, None] - cosines.sum(1)[:, None, None] / classes
        scores = ((boost * regression + (MEANS_WORTH * classes / examples).clamp(max=2) * centred) / KNEE).asinh()
        return scores if shapes is None else scores + self.quadratic * shapes[:, :, None]

    def _left_out(self, features: Tensor, targets: Tensor, copies: Tensor) -> tuple[Tensor, Tensor]:
        """The scores and cosines of examples that have been learnt, as they would be without each one's `copies`."""
        leverage, own = (copies * self.leverage(features)[:, 0]).clamp(max=0.9999), features[:, self._embedded]
        scores = (self._regression(features) - leverage * targets) / (1 - leverage)
        others = self._sums().mT @ targets - copies * own
        cosines = torch.where(targets > 0, torch.cosine_similarity(others, own, 1)[:, None], self._cosines(features))
        return self._scores(scores[:, :, None], cosines, self._shapes(features, copies * targets))[:, :, 0], cosines

    def _bins(self, cosines: Tensor) -> Tensor:
        nearest = cosines.masked_fill(~self._seen()[:, :, None], -1).amax(1).nan_to_num()
        return ((nearest + 1) * (COSINE_BINS / 2)).long().clamp(0, COSINE_BINS - 1)
