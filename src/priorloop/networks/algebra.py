"""Matrix operations over the member axis. None raises when one member has gone NaN."""

import torch
from torch import Tensor

# Below this many multiplications, oneDNN's set-up costs more than it saves.
_LARGE_PRODUCT = 1_000_000
_HAS_ONEDNN = torch.backends.mkldnn.is_available()


def product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right` for stacks of matrices, where a stack of length 1 is shared.

    Large float32 products on a CPU go to oneDNN, which is twice as fast as MKL on AMD processors.
    """
    _, rows, inner = left.shape
    large = rows * inner * right.shape[2] >= _LARGE_PRODUCT
    if large and _HAS_ONEDNN and left.is_cpu and left.dtype == torch.float32:
        if len(right) == 1:
            return _onednn_product(left, right[0])
        left = left.expand(len(right), -1, -1)
        return torch.stack([_onednn_product(*pair) for pair in zip(left, right, strict=True)])
    if len(left) == len(right):
        return torch.bmm(left, right)
    if len(right) == 1:
        return (left.flatten(0, 1) @ right[0]).view(len(left), rows, -1)
    return left @ right


def _onednn_product(left: Tensor, right: Tensor) -> Tensor:
    # oneDNN falls back to a very slow reference kernel for a matrix with gaps in memory.
    weight = right.T if right.is_contiguous() else right.T.contiguous()
    result: Tensor = torch.ops.mkldnn._linear_pointwise.default(left, weight, None, "none", [], "")
    return result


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
