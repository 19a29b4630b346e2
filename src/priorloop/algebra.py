"""Matrix operations over the member axis. None raises when one member has gone NaN.

A *factor* is a symmetric matrix, (members, n, n), or a diagonal one, kept as a row: (members, 1, n).
"""

import itertools

import torch
from torch import Tensor

STRIP = 128


def product(left: Tensor, right: Tensor, out: Tensor | None = None) -> Tensor:
    """`left @ right` for stacks of matrices, where a stack of length 1 is shared."""
    members, rows, _ = left.shape
    if members == right.shape[0]:
        return torch.bmm(left, right, out=out)
    result = (left.flatten(0, 1) @ right[0]).view(members, rows, -1) if members > 1 else left @ right
    return result if out is None else out.copy_(result)


def is_diagonal(factor: Tensor) -> bool:
    return factor.shape[1] == 1


def times_factor(matrices: Tensor, factor: Tensor) -> Tensor:
    return matrices * factor if is_diagonal(factor) else product(matrices, factor)


def factor_times(factor: Tensor, matrices: Tensor) -> Tensor:
    return factor.mT * matrices if is_diagonal(factor) else product(factor, matrices)


def diagonal(factor: Tensor) -> Tensor:
    """A view, as (members, n)."""
    return factor[:, 0] if is_diagonal(factor) else factor.diagonal(dim1=1, dim2=2)


def outer_sum(columns: Tensor, only_diagonal: bool = False) -> Tensor:
    """The factor Σ x·xᵀ over the columns x."""
    if only_diagonal:
        return columns.square().sum(2)[:, None]
    members, width, count = columns.shape
    if not columns.is_cpu or width < 2 * STRIP or count < STRIP // 2:
        return product(columns, columns.mT)
    # torch has no symmetric product. Strips of the upper triangle, mirrored, save nearly half the work.
    factor, strips = columns.new_empty(members, width, width), width // STRIP
    for start, stop in itertools.pairwise(width * each // strips for each in range(strips + 1)):
        strip = product(columns[:, start:stop], columns[:, start:].mT)
        factor[:, start:stop, start:], factor[:, start:, start:stop] = strip, strip.mT
    return factor


def plus_identity(factor: Tensor, amount: Tensor | float) -> Tensor:
    """Add `amount`, a number or one per member, to each diagonal."""
    shifted = factor.clone()
    diagonal(shifted).add_(amount)
    return shifted


def mean_diagonal(factor: Tensor) -> Tensor:
    return diagonal(factor).mean(1, keepdim=True)


def inverse(factor: Tensor) -> Tensor:
    """Invert a positive definite factor. One that is not gives NaN, for its member alone."""
    if is_diagonal(factor):
        return 1 / factor
    root, failed = torch.linalg.cholesky_ex(factor)
    identity = torch.eye(factor.shape[-1], dtype=factor.dtype, device=factor.device)
    half = torch.linalg.solve_triangular(root, identity, upper=False)
    return outer_sum(half.mT).masked_fill_(failed.bool()[:, None, None], torch.nan)


def eigenvalues(factor: Tensor) -> Tensor:
    values: Tensor = factor[:, 0] if is_diagonal(factor) else torch.linalg.eigvalsh(factor.nan_to_num(0, 0, 0).double())
    return values.clamp(min=0).to(factor.dtype)


def eigenbasis(factor: Tensor) -> tuple[Tensor, Tensor]:
    """A positive semi-definite factor's eigenvalues, and its eigenvectors, which multiply as a factor does."""
    if is_diagonal(factor):
        return factor[:, 0], torch.ones_like(factor)
    # float32 can fail to converge on the many zero rows that unused pixels and dead units give.
    values, vectors = torch.linalg.eigh(factor.nan_to_num(0, 0, 0).double())
    return values.clamp(min=0).to(factor.dtype), vectors.to(factor.dtype)
