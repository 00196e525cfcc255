"""The vector-matrix product of the recurrent Triton kernels, in which a program runs one sequence.

A scan is bound by the latency of one time step, so the matrix stays on the chip where it fits:
in float32 up to 16,384 entries, and in 16 bits up to 65,536. A larger one is read in chunks.
"""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

_MAX_FLOAT32_ENTRIES = 64 * 256
_MAX_RESIDENT_ENTRIES = 128 * 512
_MIN_PADDED_WIDTH = 16


class Tiling(NamedTuple):
    """`chunk_rows` rows of the matrix are multiplied at a time, in `dtype`."""

    chunk_rows: int
    dtype: torch.dtype
    warp_count: int


def pad_width(width: int) -> int:
    return max(triton.next_power_of_2(width), _MIN_PADDED_WIDTH)


def choose_tiling(
    row_count: int, column_count: int, half_dtype: torch.dtype, matrix_count: int = 1
) -> Tiling:
    """Return the tiling for a kernel with `matrix_count` padded matrices of this shape.

    `half_dtype` is the 16-bit type that is used if the matrices fit on the chip only in 16 bits.
    """
    entry_count = row_count * column_count * matrix_count
    if entry_count <= _MAX_FLOAT32_ENTRIES:
        return Tiling(row_count, torch.float32, 4 if entry_count < _MAX_FLOAT32_ENTRIES else 8)
    if (
        entry_count <= _MAX_RESIDENT_ENTRIES
        and entry_count * half_dtype.itemsize < _get_shared_bytes()
    ):
        return Tiling(row_count, half_dtype, 8)
    return Tiling(
        min(max(_MAX_FLOAT32_ENTRIES // column_count, 1), row_count // 2), torch.float32, 8
    )


def _get_shared_bytes() -> float:
    """Return the shared memory of one program on this device, which a 16-bit matrix must fit in."""
    if not torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        return math.inf
    properties = torch.cuda.get_device_properties()
    return getattr(properties, "shared_memory_per_block_optin", properties.shared_memory_per_block)


def pack_matrix(matrix: Tensor, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """Return a contiguous copy of `matrix` in `dtype`, padded with zeros to `shape`."""
    packed = (torch.empty if matrix.shape == shape else torch.zeros)(
        shape, dtype=dtype, device=matrix.device
    )
    packed[tuple(map(slice, matrix.shape))] = matrix
    return packed


@triton.jit
def tanh(x):
    return 2 * tl.sigmoid(2 * x) - 1


@triton.jit
def mask_lanes(lane, count, exists):
    """Return `(lane < count) & exists`. Triton's interpreter cannot broadcast that scalar."""
    return lane < tl.where(exists, count, 0)


@triton.jit
def _load_tile(matrix, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    return tl.load(matrix + tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :])


@triton.jit
def load_operand(matrix, ROWS: tl.constexpr, COLUMNS: tl.constexpr, CHUNK: tl.constexpr):
    """Return the operand of `multiply`: the values of `matrix` if they fit, or else its pointer."""
    if CHUNK == ROWS:
        matrix = _load_tile(matrix, ROWS, COLUMNS)
    return matrix


@triton.jit
def multiply(
    vector, operand, scratch, ROWS: tl.constexpr, COLUMNS: tl.constexpr, CHUNK: tl.constexpr
):
    """Return `vector @ matrix` for the matrix's `operand`. `scratch` has room for `ROWS` values."""
    if CHUNK < ROWS:
        tl.store(scratch + tl.arange(0, ROWS), vector)
        tl.debug_barrier()
        sums = tl.zeros([CHUNK, COLUMNS], tl.float32)
        for start in range(0, ROWS, CHUNK):
            chunk = tl.load(scratch + start + tl.arange(0, CHUNK))
            sums += chunk[:, None] * _load_tile(operand + start * COLUMNS, CHUNK, COLUMNS)
        tl.debug_barrier()
        product = tl.sum(sums, 0)
    elif operand.dtype == tl.float32:
        product = tl.sum(vector[:, None] * operand, 0)
    else:
        column = vector[:, None].to(operand.dtype)
        product = tl.reshape(tl.dot(tl.trans(operand), column), [COLUMNS])
    return product
