"""A precision matrix in factored form, which can take in a few more examples without being factored again."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from priorloop.algebra import outer_sum, plus_identity

MOST_ADDED = 200
"""Past so many examples, factoring again costs less than carrying them."""


@dataclass(frozen=True)
class Precision:
    """Λ = L·(I + V·Vᵀ)·Lᵀ for each member, where V = L⁻¹·(the features added since L was found)."""

    root: Tensor
    rough_root: Tensor
    """L in float32, which is enough for leverages."""
    added: Tensor

    @classmethod
    def of(cls, matrix: Tensor) -> "Precision":
        """A member's that is not positive definite gives NaN."""
        root, failed = torch.linalg.cholesky_ex(matrix)
        root[failed.bool()] = torch.nan
        return cls(root, root.float(), root[:, :, :0])

    def plus(self, features: Tensor) -> "Precision | None":
        """With Σ h·hᵀ added, unless that is too many."""
        if self.added.shape[2] + features.shape[2] > MOST_ADDED:
            return None
        return replace(self, added=torch.cat([self.added, _under(self.root, features.double())], 2))

    def solve(self, right: Tensor) -> Tensor:
        """Λ⁻¹·right, by Woodbury's identity."""
        whitened, spanned = _under(self.root, right), self._spanned
        whitened -= spanned.mT @ (spanned @ whitened)
        result: Tensor = torch.linalg.solve_triangular(self.root.mT, whitened, upper=True)
        return result

    def leverage(self, features: Tensor) -> Tensor:
        """hᵀ·Λ⁻¹·h, for each column h."""
        whitened = _under(self.rough_root, features)
        explained = (self._spanned.float() @ whitened).square_().sum(1)
        return whitened.square_().sum(1).sub_(explained).clamp_(min=0)

    @cached_property
    def _spanned(self) -> Tensor:
        """U, for which (I + V·Vᵀ)⁻¹ = I − Uᵀ·U."""
        if not self.added.shape[2]:
            return self.added.mT
        return _under(torch.linalg.cholesky_ex(plus_identity(outer_sum(self.added.mT), 1)).L, self.added.mT)


def _under(root: Tensor, right: Tensor) -> Tensor:
    result: Tensor = torch.linalg.solve_triangular(root, right, upper=False)
    return result
