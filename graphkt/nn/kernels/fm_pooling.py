"""A factorization machine's look-up, pairwise term and field vectors as one CPU operation."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.autograd.function import FunctionCtx, once_differentiable

from graphkt.nn.kernels.simd import F, kernel, to_array

_ONE = np.uintp(1)  # unsigned indices skip numba's check for negative ones


class _SparseRows(NamedTuple):
    """A CSR matrix, and the field of each of its columns."""

    offsets: np.ndarray
    features: np.ndarray
    values: np.ndarray
    field_indices: np.ndarray


class _Context(FunctionCtx):
    saved_tensors: tuple[Tensor]
    entries: _SparseRows
    sums: np.ndarray  # of each row's factors
    is_sparse: bool


class FMPooling(torch.autograd.Function):
    """Computes each row's score without the intercept, and its `[fields × rank]` field vectors."""

    @staticmethod
    def forward(
        ctx: _Context,
        table: Tensor,
        x: sparse.csr_array,
        field_indices: np.ndarray,
        is_sparse: bool,
    ) -> tuple[Tensor, Tensor]:
        row_count, rank = x.shape[0], table.shape[1] - 1
        ctx.entries = _SparseRows(x.indptr, x.indices, x.data, field_indices)
        ctx.sums = np.zeros((row_count, rank), F)
        ctx.is_sparse = is_sparse
        ctx.save_for_backward(table)
        score = np.empty(row_count, F)
        vectors = np.zeros((row_count, (field_indices[-1] + 1) * rank), F)
        _forward(ctx.entries, to_array(table), ctx.sums, score, vectors)
        return torch.from_numpy(score), torch.from_numpy(vectors)

    @staticmethod
    @once_differentiable
    def backward(ctx: _Context, d_score: Tensor, d_vectors: Tensor) -> tuple[Tensor | None, ...]:
        (table,) = ctx.saved_tensors
        features = ctx.entries.features
        gradient_rows = (
            np.arange(len(features), dtype=features.dtype) if ctx.is_sparse else features
        )
        gradient = torch.zeros(len(features) if ctx.is_sparse else len(table), table.shape[1])
        d_outputs = (to_array(d_score), to_array(d_vectors))
        _backward(
            ctx.entries, to_array(table), ctx.sums, *d_outputs, gradient_rows, gradient.numpy()
        )
        if ctx.is_sparse:
            index = torch.from_numpy(features)[None]
            gradient = torch.sparse_coo_tensor(index, gradient, table.shape, check_invariants=False)
        return gradient, None, None, None


@kernel
def _forward(
    entries: _SparseRows,
    table: np.ndarray,
    sums: np.ndarray,
    score: np.ndarray,
    vectors: np.ndarray,
) -> None:
    offsets, features, values, field_indices = entries
    rank = np.uintp(sums.shape[1])
    for row in range(len(score)):
        total = F(0)
        for entry in range(offsets[row], offsets[row + 1]):
            feature, value = np.uintp(features[entry]), values[entry]
            start = np.uintp(field_indices[feature]) * rank
            contribution = table[feature, 0] * value
            for k in range(rank):
                term = table[feature, k + _ONE] * value
                contribution += term * sums[row, k]
                sums[row, k] += term
                vectors[row, start + k] += term
            total += contribution
        score[row] = total


@kernel
def _backward(
    entries: _SparseRows,
    table: np.ndarray,
    sums: np.ndarray,
    d_score: np.ndarray,
    d_vectors: np.ndarray,
    gradient_rows: np.ndarray,
    gradient: np.ndarray,
) -> None:
    offsets, features, values, field_indices = entries
    rank = np.uintp(sums.shape[1])
    for row in range(len(d_score)):
        for entry in range(offsets[row], offsets[row + 1]):
            feature, value = np.uintp(features[entry]), values[entry]
            gradient_row = np.uintp(gradient_rows[entry])
            start = np.uintp(field_indices[feature]) * rank
            slope = d_score[row]
            gradient[gradient_row, 0] += slope * value
            for k in range(rank):
                other_sum = sums[row, k] - table[feature, k + _ONE] * value
                gradient[gradient_row, k + _ONE] += value * (
                    slope * other_sum + d_vectors[row, start + k]
                )
