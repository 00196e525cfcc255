"""The LSTM scan as Triton kernels. `lstm_scan` selects them on a CUDA device."""

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import FunctionCtx, once_differentiable

from graphkt.nn.kernels import matmul_triton
from graphkt.nn.kernels.matmul_triton import (
    load_operand,
    mask_lanes,
    multiply,
    pack_matrix,
    pad_width,
    tanh,
)
from graphkt.nn.sequences import Sequences


def scan_lstm_triton(
    gates: Tensor, weight: Tensor, sequences: Sequences, state: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the result of `lstm_scan` without an `index`, for float32 tensors on CUDA."""
    layout = sequences.get_layout(gates.device)
    with torch.cuda.device_of(gates):
        hidden, last_state = _Scan.apply(
            gates.contiguous(), weight, state.contiguous(), layout.offsets
        )
    return hidden.index_select(0, layout.horizon) if sequences.has_steps else hidden, last_state


class _Context(FunctionCtx):
    saved_tensors: tuple[Tensor, ...]


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: _Context, gates: Tensor, weight: Tensor, state: Tensor, offsets: Tensor
    ) -> tuple[Tensor, Tensor]:
        width = len(weight)
        padded = pad_width(width)
        tiling = matmul_triton.choose_tiling(padded, 4 * padded, torch.float16)
        # With the four gates of a unit adjacent, one thread holds them all.
        matrix = pack_matrix(weight.unflatten(1, (4, -1)).mT, (padded, padded, 4), tiling.dtype)
        hidden = gates.new_zeros(len(gates), width)  # padding rows stay 0
        tape, last_state = gates.new_empty(len(gates), 5, width), torch.empty_like(state)
        scratch = gates.new_empty(len(state), padded)
        _forward[(len(state),)](
            *(offsets, gates, matrix, state, hidden, tape, last_state, scratch),
            *(width, padded, tiling.chunk_rows),
            num_warps=tiling.warp_count,
        )
        ctx.save_for_backward(offsets, weight, hidden, tape)
        return hidden, last_state

    @staticmethod
    @once_differentiable
    def backward(ctx: _Context, d_hidden: Tensor, d_last: Tensor) -> tuple[Tensor | None, ...]:
        offsets, weight, hidden, tape = ctx.saved_tensors
        width = len(weight)
        padded = pad_width(width)
        # Gradients underflow in float16.
        tiling = matmul_triton.choose_tiling(4 * padded, padded, torch.bfloat16)
        transposed = weight.unflatten(1, (4, -1)).permute(2, 1, 0)
        matrix = pack_matrix(transposed, (padded, 4, padded), tiling.dtype)
        d_gates, d_state = hidden.new_zeros(len(hidden), 4 * width), d_last.new_empty(d_last.shape)
        scratch = hidden.new_empty(len(d_state), 4 * padded)
        _backward[(len(d_state),)](
            *(offsets, matrix, tape, d_hidden.contiguous(), d_last.contiguous()),
            *(d_gates, d_state, scratch, width, padded, tiling.chunk_rows),
            num_warps=tiling.warp_count,
        )
        return d_gates, hidden.T @ d_gates, d_state, None


@triton.jit
def _load_gates(pointers, mask, WIDTH: tl.constexpr):
    return (
        tl.load(pointers, mask, 0.0),
        tl.load(pointers + WIDTH, mask, 0.0),
        tl.load(pointers + 2 * WIDTH, mask, 0.0),
        tl.load(pointers + 3 * WIDTH, mask, 0.0),
    )


@triton.jit
def _store_gates(pointers, mask, i, f, g, o, WIDTH: tl.constexpr):
    tl.store(pointers, i, mask)
    tl.store(pointers + WIDTH, f, mask)
    tl.store(pointers + 2 * WIDTH, g, mask)
    tl.store(pointers + 3 * WIDTH, o, mask)


@triton.jit
def _forward(
    offsets,
    gates,
    matrix,
    state,
    hidden,
    tape,
    last_state,
    scratch,
    WIDTH: tl.constexpr,
    PADDED: tl.constexpr,
    CHUNK: tl.constexpr,
):
    """`tape` receives each row's activated gates, and then the cell state before it."""
    sequence = tl.program_id(0).to(tl.int64)
    unit = tl.arange(0, PADDED)
    mask = unit < WIDTH
    state_index = sequence * 2 * WIDTH + unit
    h, c = tl.load(state + state_index, mask, 0.0), tl.load(state + state_index + WIDTH, mask, 0.0)
    row, stop = tl.load(offsets + sequence), tl.load(offsets + sequence + 1)
    if row < stop:
        operand = load_operand(matrix, PADDED, 4 * PADDED, CHUNK)
        next_i, next_f, next_g, next_o = _load_gates(gates + row * 4 * WIDTH + unit, mask, WIDTH)
        while row < stop:
            x_i, x_f, x_g, x_o = next_i, next_f, next_g, next_o
            # The next row's loads overlap this row's arithmetic.
            next_i, next_f, next_g, next_o = _load_gates(
                gates + (row + 1) * 4 * WIDTH + unit, mask_lanes(unit, WIDTH, row + 1 < stop), WIDTH
            )
            product = multiply(h, operand, scratch + sequence * PADDED, PADDED, 4 * PADDED, CHUNK)
            even, odd = tl.split(tl.reshape(product, [PADDED, 2, 2]))
            i, g = tl.split(even)
            f, o = tl.split(odd)
            i, f, g, o = (
                tl.sigmoid(x_i + i),
                tl.sigmoid(x_f + f),
                tanh(x_g + g),
                tl.sigmoid(x_o + o),
            )
            tl.store(hidden + row * WIDTH + unit, h, mask)
            _store_gates(tape + row * 5 * WIDTH + unit, mask, i, f, g, o, WIDTH)
            tl.store(tape + (row * 5 + 4) * WIDTH + unit, c, mask)
            c = f * c + i * g
            h = o * tanh(c)
            row += 1
    tl.store(last_state + state_index, h, mask)
    tl.store(last_state + state_index + WIDTH, c, mask)


@triton.jit
def _load_row(tape, d_hidden, row, unit, mask, WIDTH: tl.constexpr):
    i, f, g, o = _load_gates(tape + row * 5 * WIDTH + unit, mask, WIDTH)
    c = tl.load(tape + (row * 5 + 4) * WIDTH + unit, mask, 0.0)
    return i, f, g, o, c, tl.load(d_hidden + row * WIDTH + unit, mask, 0.0)


@triton.jit
def _backward(
    offsets,
    matrix,
    tape,
    d_hidden,
    d_last,
    d_gates,
    d_state,
    scratch,
    WIDTH: tl.constexpr,
    PADDED: tl.constexpr,
    CHUNK: tl.constexpr,
):
    sequence = tl.program_id(0).to(tl.int64)
    unit = tl.arange(0, PADDED)
    mask = unit < WIDTH
    state_index = sequence * 2 * WIDTH + unit
    d_h, d_c = (
        tl.load(d_last + state_index, mask, 0.0),
        tl.load(d_last + state_index + WIDTH, mask, 0.0),
    )
    start, row = tl.load(offsets + sequence), tl.load(offsets + sequence + 1) - 1
    if row >= start:
        operand = load_operand(matrix, 4 * PADDED, PADDED, CHUNK)
        next_i, next_f, next_g, next_o, next_c, next_d = _load_row(
            tape, d_hidden, row, unit, mask, WIDTH
        )
        while row >= start:
            i, f, g, o, c, d_output = next_i, next_f, next_g, next_o, next_c, next_d
            next_i, next_f, next_g, next_o, next_c, next_d = _load_row(
                tape, d_hidden, row - 1, unit, mask_lanes(unit, WIDTH, row > start), WIDTH
            )
            tanh_c = tanh(f * c + i * g)
            d_c += d_h * o * (1 - tanh_c * tanh_c)
            d_i, d_f = d_c * g * i * (1 - i), d_c * c * f * (1 - f)
            d_g, d_o = d_c * i * (1 - g * g), d_h * tanh_c * o * (1 - o)
            _store_gates(d_gates + row * 4 * WIDTH + unit, mask, d_i, d_f, d_g, d_o, WIDTH)
            joined = tl.reshape(tl.join(tl.join(d_i, d_g), tl.join(d_f, d_o)), [4 * PADDED])
            program_scratch = scratch + sequence * 4 * PADDED
            d_h = d_output + multiply(joined, operand, program_scratch, 4 * PADDED, PADDED, CHUNK)
            d_c *= f
            row -= 1
    tl.store(d_state + state_index, d_h, mask)
    tl.store(d_state + state_index + WIDTH, d_c, mask)
