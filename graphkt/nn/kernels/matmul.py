"""Matrix products inside a numba kernel, in tiles whose accumulators stay in registers."""

from collections.abc import Sequence

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from graphkt.nn.kernels import simd
from graphkt.nn.kernels.simd import WIDTH

# Six accumulator vectors, a vector of `b` and a scalar of `a` fill 15 of AVX2's 16 registers, and
# 29 of AVX-512's 32.
_TILE_ROWS = 6
BLOCK_ROWS = 16 * _TILE_ROWS
_BLOCK_DEPTH = 4096 // WIDTH  # so that a panel of `b` stays in the L1 cache


@simd.inlined
def add_product(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> None:
    """c += a @ b in float32. `a` may have any strides; the rows of `b` and `c` are contiguous."""
    _add_product(a[:, ::1], b[:, ::1], c[:, ::1])  # all are strided to numba, so it compiles once


@simd.borrowing
def _add_product(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> None:
    row_count, depth = a.shape
    for block_start in range(0, row_count, BLOCK_ROWS):
        # Tiles have near-equal heights: one with few rows has too few accumulators to fill the
        # processor's pipeline.
        block_height = min(BLOCK_ROWS, row_count - block_start)
        tile_count = -(-block_height // _TILE_ROWS)
        min_height, taller_tile_count = divmod(block_height, tile_count)
        for start in range(0, depth, _BLOCK_DEPTH):
            stop = min(start + _BLOCK_DEPTH, depth)
            for j in range(0, c.shape[1], WIDTH):
                i, size = block_start, c.shape[1] - j
                for tile in range(tile_count):
                    tile_height = min_height + (tile < taller_tile_count)
                    if size >= WIDTH:  # a constant size compiles to a loop without masks
                        _add_tile(a, b, c, i, tile_height, j, WIDTH, start, stop)
                    else:
                        _add_tile(a, b, c, i, tile_height, j, size, start, stop)
                    i += tile_height


@intrinsic
def _add_tile(
    _: object,
    a: types.Array,
    b: types.Array,
    c: types.Array,
    i: int,
    height: int,
    j: int,
    size: int,
    start: int,
    stop: int,
) -> simd.Intrinsic:
    """Add `a[i:i + height, start:stop] @ b[start:stop, j:]` to `c[i:i + height, j:]`, for one
    vector of columns that is truncated to `size`."""
    return types.none(a, b, c, *[types.intp] * 6), _emit_tiles


def _emit_tiles(
    ctx: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
) -> ir.Value:
    """Emit a loop for each tile height, so that each row's accumulator has dedicated registers."""
    a, b, c = (
        simd.make_address_emitter(ctx, builder, signature.args[n], args[n]) for n in range(3)
    )
    i, tile_height, j, size, start, stop = args[3:]
    for height in range(1, _TILE_ROWS + 1):
        with builder.if_then(builder.icmp_signed("==", tile_height, tile_height.type(height))):
            rows = [builder.add(i, i.type(row)) for row in range(height)]
            initial_values = [simd.emit_load(builder, c(row, j), size) for row in rows]
            accumulators = [cgutils.alloca_once_value(builder, value) for value in initial_values]
            with cgutils.for_range(builder, stop, start) as loop:
                right = simd.emit_load(builder, b(loop.index, j), size)
                for row, accumulator in zip(rows, accumulators, strict=True):
                    left = simd.emit_broadcast(builder, builder.load(a(row, loop.index)))
                    term = builder.fmul(left, right, flags=["contract"])
                    builder.store(
                        builder.fadd(builder.load(accumulator), term, flags=["contract"]),
                        accumulator,
                    )
            for row, accumulator in zip(rows, accumulators, strict=True):
                simd.emit_store(builder, c(row, j), size, builder.load(accumulator))
    return ctx.get_dummy_value()
