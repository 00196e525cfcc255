"""Dropout whose mask is a hash of the element index, so that it vectorizes and is never stored."""

from collections.abc import Sequence
from typing import NamedTuple

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core import types
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic
from torch import Tensor
from torch.autograd.function import FunctionCtx

from graphkt.nn.kernels import simd
from graphkt.nn.kernels.simd import WIDTH, Vector, load, splat, store, to_array

_ELEMENTS_PER_ROW = 64  # converts an element count to rows, to choose the shard count
_HASH_INCREMENT = 0x9E3779B1  # 2³² over the golden ratio
_HASH_ROUNDS = ((16, 0x85EBCA6B), (13, 0xC2B2AE35))  # MurmurHash3's shifts and factors


class DropoutMask(NamedTuple):
    seed: int
    threshold: int  # elements with a lower hash are dropped
    scale: float

    @classmethod
    def draw(cls, p: float) -> "DropoutMask":
        """Return a mask that drops with probability `p`, which must be below 1.

        The seed comes from torch's generator, which is not advanced if `p` is 0.
        """
        seed = int(torch.randint(1 << 32, ())) if p else 0
        return cls(seed, int(p * 2**32), 1 / (1 - p))


@intrinsic
def _zero_dropped(_: object, index: int, seed: int, threshold: int, x: Vector) -> simd.Intrinsic:
    def emit(
        _: BaseContext, builder: ir.IRBuilder, __: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        first, seeds, thresholds = (
            simd.emit_broadcast(builder, builder.trunc(n, ir.IntType(32))) for n in args[:3]
        )
        integers = first.type
        bits = builder.mul(
            builder.add(first, integers(list(range(WIDTH)))), integers([_HASH_INCREMENT] * WIDTH)
        )
        bits = builder.add(bits, seeds)
        for shift, factor in _HASH_ROUNDS:
            bits = builder.xor(bits, builder.lshr(bits, integers([shift] * WIDTH)))
            bits = builder.mul(bits, integers([factor] * WIDTH))
        return builder.select(
            builder.icmp_unsigned(">=", bits, thresholds), args[3], args[3].type(None)
        )

    return x(types.intp, types.intp, types.intp, x), emit


@simd.inlined
def compute_multipliers(mask: DropoutMask, index: int) -> Vector:
    """Return the dropout multipliers of the `WIDTH` elements that start at `index`."""
    if not mask.threshold:
        return splat(1)
    return _zero_dropped(index, mask.seed, mask.threshold, splat(mask.scale))


class _Context(FunctionCtx):
    mask: DropoutMask


class HashDropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: _Context, x: Tensor, mask: DropoutMask) -> Tensor:
        ctx.mask = mask
        y = x.new_empty(x.shape)
        flat = (to_array(x).reshape(1, -1), y.numpy().reshape(1, -1))
        simd.launch(
            _apply_dropout,
            _apply_dropout_parallel,
            simd.count_shards(x.numel() // _ELEMENTS_PER_ROW),
            mask,
            *flat,
        )
        return y

    @staticmethod
    def backward(ctx: _Context, d_y: Tensor) -> tuple[Tensor, None]:
        return HashDropout.apply(d_y, ctx.mask), None


@simd.borrowing
def _apply_dropout(
    shard: int, shard_count: int, mask: DropoutMask, x: np.ndarray, y: np.ndarray
) -> None:
    start, stop = simd.get_shard_range(x.shape[1], shard, shard_count)
    for j in range(start, stop, WIDTH):
        store(y, 0, j, stop - j, load(x, 0, j, stop - j) * compute_multipliers(mask, j))


@simd.threaded
def _apply_dropout_parallel(
    shard_count: int, mask: DropoutMask, x: np.ndarray, y: np.ndarray
) -> None:
    for shard in numba.prange(shard_count):
        _apply_dropout(np.intp(shard), shard_count, mask, x, y)
