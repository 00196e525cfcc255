"""The binary cross entropy of all pairs' inner products, and its gradients, in one pass."""

from typing import NamedTuple

import numba
import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx, once_differentiable
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from graphkt.nn.kernels import simd
from graphkt.nn.kernels.matmul import BLOCK_ROWS, add_product
from graphkt.nn.kernels.simd import WIDTH, F, Vector, if_less, load, splat, store, to_array

_ARTANH_COEFFICIENTS = tuple(
    1 / power for power in range(13, 0, -2)
)  # Taylor coefficients, highest first


def compute_pairwise_bce(
    left: Tensor, right: Tensor | None, targets: Tensor, weight: float, diagonal_weight: float = 0.0
) -> Tensor:
    """Return the cross entropies of σ(left · rightᵀ) against `targets`, summed with `weight`.

    If `right` is None, `left` is paired with itself. Then `targets` must be symmetric, and the
    pairs on the diagonal have `diagonal_weight`.
    """
    other = left if right is None else right
    if targets.shape != (len(left), len(other)) or left.shape[1:] != other.shape[1:]:
        raise ValueError(
            f"`left` and `right` must have equal widths, and `targets` the shape "
            f"{(len(left), len(other))}; got {tuple(left.shape)}, {tuple(other.shape)} and "
            f"{tuple(targets.shape)}"
        )
    if simd.can_run_compiled(left, other, targets):
        return _PairwiseBCE.apply(left, right, targets, weight, diagonal_weight)  # type: ignore[no-any-return]
    losses = cross_entropy(left @ other.T, targets, reduction="none")
    total = weight * losses.sum()
    return total + (diagonal_weight - weight) * losses.diagonal().sum() if right is None else total


class _Pairs(NamedTuple):
    left: np.ndarray
    right: np.ndarray
    targets: np.ndarray
    is_symmetric: bool
    weight: float
    diagonal_weight: float


class _Results(NamedTuple):
    losses: np.ndarray  # like `d_right`, it has an entry for each shard
    d_left: np.ndarray
    d_right: np.ndarray


class _Context(FunctionCtx):
    gradients: tuple[Tensor, Tensor | None]


class _PairwiseBCE(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: _Context,
        left: Tensor,
        right: Tensor | None,
        targets: Tensor,
        weight: float,
        diagonal_weight: float,
    ) -> Tensor:
        other = left if right is None else right
        shard_count = simd.count_shards(len(left) + len(other))
        losses, d_left = np.zeros(shard_count), np.zeros(left.shape, F)
        d_right = np.zeros((shard_count, 0 if right is None else len(right), left.shape[1]), F)
        vectors = (to_array(left), to_array(other), to_array(targets))
        pairs = _Pairs(*vectors, right is None, float(weight), float(diagonal_weight))
        simd.launch(
            _accumulate_loss,
            _accumulate_loss_parallel,
            shard_count,
            pairs,
            _Results(losses, d_left, d_right),
        )
        d_other = None if right is None else torch.from_numpy(d_right.sum(0))
        ctx.gradients = torch.from_numpy(d_left), d_other
        return left.new_full((), losses.sum())

    @staticmethod
    @once_differentiable
    def backward(ctx: _Context, d_total: Tensor) -> tuple[Tensor | None, ...]:
        d_left, d_right = ctx.gradients
        return d_total * d_left, None if d_right is None else d_total * d_right, None, None, None


@simd.inlined
def _compute_bce(logit: Vector, target: Vector) -> tuple[Vector, Vector]:
    """Return the cross entropy of `logit` against `target`, and its derivative by `logit`."""
    positive = if_less(logit, 0, 0, logit)
    odds = simd.exp(logit - 2 * positive)  # of the less likely outcome
    probability = if_less(logit, 0, odds, 1) / (1 + odds)
    # log(1 + odds) = 2 artanh(z), whose series reaches float32's accuracy for z up to 1/3.
    z = odds / (2 + odds)
    series = splat(0)
    for coefficient in _ARTANH_COEFFICIENTS:
        series = series * (z * z) + coefficient
    return positive - target * logit + 2 * z * series, probability - target


@simd.kernel
def _accumulate_loss(shard: int, shard_count: int, pairs: _Pairs, results: _Results) -> None:
    left, right, targets, is_symmetric, weight, diagonal_weight = pairs
    losses, d_left, d_right = results
    column_count = len(right)
    right_t = simd.aligned_zeros(right.shape[1], column_count)
    simd.transpose(right, right_t)
    columns = simd.aligned_zeros(np.intp(1), WIDTH)
    for j in range(WIDTH):
        columns[0, j] = j
    column = load(columns, 0, 0, WIDTH)
    use_count = 2 if is_symmetric else 1  # of each vector in `left`
    start, stop = simd.get_shard_range(len(left), shard, shard_count)
    for block_start in range(start, stop, BLOCK_ROWS):
        block_stop = min(block_start + BLOCK_ROWS, stop)
        block = simd.aligned_zeros(
            block_stop - block_start, column_count
        )  # the logits, and then their gradients
        add_product(left[block_start:block_stop], right_t, block)
        for row in range(block_start, block_stop):
            sums = splat(0)
            diagonal = row if is_symmetric else -1
            for j in range(0, column_count, WIDTH):
                size = column_count - j
                loss, d_logit = _compute_bce(
                    load(block, row - block_start, j, size), load(targets, row, j, size)
                )
                difference = column - (diagonal - j)
                weights = if_less(
                    column, size, if_less(difference * difference, 1, diagonal_weight, weight), 0
                )
                sums += weights * loss
                store(block, row - block_start, j, size, weights * d_logit * use_count)
            losses[shard] += simd.reduce_sum(sums)
        add_product(block, right, d_left[block_start:block_stop])
        if not is_symmetric:
            add_product(block.T, left[block_start:block_stop], d_right[shard])


@simd.threaded
def _accumulate_loss_parallel(shard_count: int, pairs: _Pairs, results: _Results) -> None:
    for shard in numba.prange(shard_count):
        _accumulate_loss(np.intp(shard), shard_count, pairs, results)
