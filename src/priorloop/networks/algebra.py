"""Matrix operations over the member axis. None raises when one member has gone NaN."""

import torch
from torch import Tensor


def product(left: Tensor, right: Tensor, out: Tensor | None = None) -> Tensor:
    """`left @ right` for stacks of matrices, where a stack of length 1 is shared."""
    members, rows, _ = left.shape
    if members == right.shape[0]:
        return torch.bmm(left, right, out=out)
    result = (left.flatten(0, 1) @ right[0]).view(members, rows, -1) if members > 1 else left @ right
    return result if out is None else out.copy_(result)


def outer_sum(columns: Tensor) -> Tensor:
    """Σ x·xᵀ over the columns x."""
    return product(columns, columns.mT)


def plus_identity(matrices: Tensor, amount: Tensor | float) -> Tensor:
    """Add `amount`, a number or one per member, to each diagonal."""
    shifted = matrices.clone()
    shifted.diagonal(dim1=1, dim2=2).add_(amount)
    return shifted


def mean_diagonal(matrices: Tensor) -> Tensor:
    return matrices.diagonal(dim1=1, dim2=2).mean(1, keepdim=True)


def inverse(matrices: Tensor) -> Tensor:
    """Invert positive definite matrices. One that is not gives NaN, for its member alone."""
    factor, failed = torch.linalg.cholesky_ex(matrices)
    identity = torch.eye(matrices.shape[-1], dtype=matrices.dtype, device=matrices.device)
    half = torch.linalg.solve_triangular(factor, identity, upper=False)
    return outer_sum(half.mT).masked_fill_(failed.bool()[:, None, None], torch.nan)


def eigenbasis(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Eigenvalues and eigenvectors of positive semi-definite matrices."""
    # float32 can fail to converge on the many zero rows that unused pixels and dead units give.
    values, vectors = torch.linalg.eigh(matrices.nan_to_num(0, 0, 0).double())
    return values.clamp(min=0).to(matrices.dtype), vectors.to(matrices.dtype)
