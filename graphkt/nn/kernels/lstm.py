"""An LSTM over ragged sequences, with precomputed input projections."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numba
import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx, once_differentiable

from graphkt.nn.kernels import simd
from graphkt.nn.kernels.lstm_torch import scan_lstm_torch
from graphkt.nn.kernels.matmul import add_product
from graphkt.nn.kernels.simd import WIDTH, Vector, load, sigmoid, splat, store, tanh, to_array
from graphkt.nn.kernels.verification import (
    SAMPLE_ROW_COUNT,
    SAMPLE_SEQUENCES,
    KernelCase,
    Operation,
    TensorSampler,
    can_use_kernel,
)
from graphkt.nn.layers import gather_rows
from graphkt.nn.sequences import Index, Sequences, StaticSequences
from graphkt.utils import ragged

_MIN_ROWS_TO_ALIGN = 9  # with fewer, copying the weights costs more than it saves
_BUFFER_ROWS = 96


def lstm_scan(
    gates: Tensor,
    weight: Tensor,
    sequences: Sequences,
    state: Tensor,
    index: Index | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the hidden state at each row's horizon, `[rows, H]`, and each sequence's last state.

    Args:
        gates: The input projections of the gates i, f, g and o, `[rows, 4H]`. With `index`, it is a
            table, and row t uses `gates[index[t]]`.
        weight: The recurrent weights, `[H, 4H]`.
        state: The hidden and the cell state, concatenated, `[sequences, 2H]`.
    """
    sequences.check(len(gates if index is None else index))
    width = len(weight)
    has_four_gates = gates.shape[1] == weight.shape[1] == 4 * width
    if not has_four_gates or state.shape != (len(sequences), 2 * width):
        raise ValueError(
            "`gates`, `weight` and `state` must be [rows, 4H], [H, 4H] and "
            f"[{len(sequences)}, 2H], got {tuple(gates.shape)}, {tuple(weight.shape)} and "
            f"{tuple(state.shape)}"
        )
    if not isinstance(index, Tensor) and not isinstance(sequences, StaticSequences):
        index = np.arange(len(gates)) if index is None else index.astype(np.int64, copy=False)
        if len(index) and not 0 <= index.min() <= index.max() < len(gates):
            raise IndexError(
                f"`index` must be in range({len(gates)}), the rows of `gates`, "
                f"got values from {index.min()} to {index.max()}"
            )
        if simd.can_run_compiled(gates, weight, state):
            return _Scan.apply(gates, weight, state, index, sequences)
    gates = gather_rows(gates, index)
    if can_use_kernel("lstm_scan", (gates, weight, state), width, partial(build_case, width)):
        from graphkt.nn.kernels.lstm_triton import scan_lstm_triton

        return scan_lstm_triton(gates, weight, sequences, state)
    return scan_lstm_torch(gates, weight, sequences, state)


def build_case(width: int, draw: TensorSampler) -> KernelCase:
    from graphkt.nn.kernels.lstm_triton import scan_lstm_triton

    def bind(function: Callable[..., tuple[Tensor, Tensor]]) -> Operation:
        return lambda gates, weight, state: function(gates, weight, SAMPLE_SEQUENCES, state)

    gates, state = draw(SAMPLE_ROW_COUNT, 4 * width), draw(len(SAMPLE_SEQUENCES), 2 * width)
    inputs = gates, draw(width, 4 * width) / width**0.5, state
    return bind(scan_lstm_triton), bind(scan_lstm_torch), inputs


class _Layout(NamedTuple):
    """A shard has every n-th sequence of `order`, and stores their rows in time-major order."""

    offsets: np.ndarray
    horizon: np.ndarray
    order: np.ndarray  # the longest sequence first
    shard_offsets: np.ndarray  # where each shard's rows start on the tape
    entry: np.ndarray  # each row's index in the table of gates


class _Tape(NamedTuple):
    """Each row's activated gates, and the state before it."""

    gates: np.ndarray
    hidden: np.ndarray
    cell: np.ndarray


class _Operands(NamedTuple):
    """The scan's arrays, or their gradients, with a `table` and a `weight` for each shard."""

    table: np.ndarray
    weight: np.ndarray
    state: np.ndarray
    output: np.ndarray


class _Context(FunctionCtx):
    saved_tensors: tuple[Tensor]
    layout: _Layout
    tape: _Tape
    table_row_count: int


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: _Context,
        gates: Tensor,
        weight: Tensor,
        state: Tensor,
        index: np.ndarray,
        sequences: Sequences,
    ) -> tuple[Tensor, Tensor]:
        row_count, width = len(index), len(weight)
        shard_count = simd.count_shards(row_count)
        order = sequences.longest_first
        shard_sizes = [
            sequences.lengths[order[shard::shard_count]].sum() for shard in range(shard_count)
        ]
        shard_offsets = ragged.compute_offsets(np.array(shard_sizes))
        ctx.layout = _Layout(sequences.offsets, sequences.horizon, order, shard_offsets, index)
        ctx.tape = _Tape(*(torch.empty(row_count, n * width).numpy() for n in (4, 1, 1)))
        ctx.table_row_count = len(gates)
        ctx.save_for_backward(weight)
        output = torch.empty(row_count, width)
        last_state = state.clone(memory_format=torch.contiguous_format)
        operands = _Operands(
            to_array(gates), to_array(weight), to_array(last_state), output.numpy()
        )
        simd.launch(_forward, _parallel_forward, shard_count, ctx.layout, ctx.tape, operands)
        return output, last_state

    @staticmethod
    @once_differentiable
    def backward(ctx: _Context, d_output: Tensor, d_last: Tensor) -> tuple[Tensor | None, ...]:
        (weight,) = ctx.saved_tensors
        shard_count = len(ctx.layout.shard_offsets) - 1
        copy_count = simd.count_table_copies(shard_count, ctx.layout.entry)
        d_gates = torch.zeros(copy_count, ctx.table_row_count, weight.shape[1])
        d_weight = torch.zeros(shard_count, *weight.shape)
        d_state = d_last.clone(memory_format=torch.contiguous_format)
        gradients = _Operands(
            d_gates.numpy(), d_weight.numpy(), d_state.numpy(), to_array(d_output)
        )
        arguments = (ctx.layout, ctx.tape, to_array(weight.T), gradients)
        simd.launch(_backward, _parallel_backward, shard_count, *arguments)
        return simd.sum_shards(d_gates), simd.sum_shards(d_weight), d_state, None, None


@simd.kernel
def _forward(
    shard: int, shard_count: int, layout: _Layout, tape: _Tape, operands: _Operands
) -> None:
    offsets, horizon, order, shard_offsets, entry = layout
    gates, hidden, cell = tape
    table, weight, state, output = operands
    members = order[shard::shard_count]
    width = len(weight)
    matrix = simd.copy_aligned(weight) if len(entry) >= _MIN_ROWS_TO_ALIGN else weight
    batch_size = len(members)
    base = shard_offsets[shard]
    time = 0
    while base < shard_offsets[shard + 1]:
        while offsets[members[batch_size - 1]] + time >= offsets[members[batch_size - 1] + 1]:
            batch_size -= 1
        for n in range(batch_size):
            row = offsets[members[n]] + time
            for j in range(0, 4 * width, WIDTH):
                store(gates, base + n, j, 4 * width - j, load(table, entry[row], j, 4 * width - j))
            for j in range(0, width, WIDTH):
                size = width - j
                h = load(state, members[n], j, size)
                store(hidden, base + n, j, size, h)
                visible = h if horizon[row] == row else load(output, horizon[row], j, size)
                store(output, row, j, size, visible)
        add_product(hidden[base : base + batch_size], matrix, gates[base : base + batch_size])
        for n in range(batch_size):
            for j in range(0, width, WIDTH):
                size = width - j
                i, f, g, o = _load_gates(gates, base + n, j, width)
                i, f, g, o = sigmoid(i), sigmoid(f), tanh(g), sigmoid(o)
                _store_gates(gates, base + n, j, width, i, f, g, o)
                c = load(state, members[n], width + j, size)
                store(cell, base + n, j, size, c)
                c = f * c + i * g
                store(state, members[n], width + j, size, c)
                store(state, members[n], j, size, o * tanh(c))
        base += batch_size
        time += 1


@simd.kernel
def _backward(
    shard: int,
    shard_count: int,
    layout: _Layout,
    tape: _Tape,
    weight_t: np.ndarray,
    gradients: _Operands,
) -> None:
    offsets, horizon, order, shard_offsets, entry = layout
    gates, hidden, cell = tape
    d_tables, d_weights, d_state, d_output = gradients
    members = order[shard::shard_count]
    width = weight_t.shape[1]
    if not len(members):
        return
    d_table = d_tables[shard % len(d_tables)]
    matrix = simd.copy_aligned(weight_t)
    d_hidden, d_step = (
        simd.aligned_zeros(len(members), width),
        simd.aligned_zeros(len(members), width),
    )
    for n in range(len(members)):
        for j in range(width):
            d_hidden[n, j] = d_state[members[n], j]
    # The gates' gradients are collected in a small buffer, so that they are still in the cache when
    # the weights' gradient is accumulated.
    buffer = simd.aligned_zeros(len(members) + _BUFFER_ROWS, 4 * width)
    batch_size = 0
    base = pending_stop = shard_offsets[shard + 1]
    for time in range(offsets[members[0] + 1] - offsets[members[0]] - 1, -1, -1):
        while (
            batch_size < len(members)
            and offsets[members[batch_size]] + time < offsets[members[batch_size] + 1]
        ):
            batch_size += 1
        base -= batch_size
        buffer_row = len(buffer) - (pending_stop - base)
        for n in range(batch_size):
            row = offsets[members[n]] + time
            for j in range(0, width, WIDTH):
                size = width - j
                i, f, g, o = _load_gates(gates, base + n, j, width)
                c = load(cell, base + n, j, size)
                d_h = load(d_hidden, n, j, size)
                tanh_c = tanh(f * c + i * g)
                d_c = load(d_state, members[n], width + j, size) + d_h * o * (1 - tanh_c * tanh_c)
                store(d_state, members[n], width + j, size, d_c * f)
                d_i, d_f = d_c * g * i * (1 - i), d_c * c * f * (1 - f)
                d_g, d_o = d_c * i * (1 - g * g), d_h * tanh_c * o * (1 - o)
                _store_gates(buffer, buffer_row + n, j, width, d_i, d_f, d_g, d_o)
                # All rows of a step read the state at its start, so their gradients go there.
                d_sum = load(d_step, n, j, size) + load(d_output, row, j, size)
                starts_step = horizon[row] == row
                store(d_hidden, n, j, size, d_sum if starts_step else splat(0))
                store(d_step, n, j, size, splat(0) if starts_step else d_sum)
            for j in range(0, 4 * width, WIDTH):
                size = 4 * width - j
                simd.accumulate(d_table, entry[row], j, size, load(buffer, buffer_row + n, j, size))
        add_product(buffer[buffer_row : buffer_row + batch_size], matrix, d_hidden[:batch_size])
        if buffer_row < len(members) or time == 0:
            add_product(hidden[base:pending_stop].T, buffer[buffer_row:], d_weights[shard])
            pending_stop = base
    for n in range(len(members)):
        for j in range(width):
            d_state[members[n], j] = d_hidden[n, j]


@simd.inlined
def _load_gates(gates: np.ndarray, row: int, j: int, width: int) -> tuple[Vector, ...]:
    size = width - j
    return (
        load(gates, row, j, size),
        load(gates, row, width + j, size),
        load(gates, row, 2 * width + j, size),
        load(gates, row, 3 * width + j, size),
    )


@simd.inlined
def _store_gates(
    gates: np.ndarray, row: int, j: int, width: int, i: Vector, f: Vector, g: Vector, o: Vector
) -> None:
    store(gates, row, j, width - j, i)
    store(gates, row, width + j, width - j, f)
    store(gates, row, 2 * width + j, width - j, g)
    store(gates, row, 3 * width + j, width - j, o)


@simd.threaded
def _parallel_forward(shard_count: int, layout: _Layout, tape: _Tape, operands: _Operands) -> None:
    for shard in numba.prange(shard_count):
        _forward(np.intp(shard), shard_count, layout, tape, operands)


@simd.threaded
def _parallel_backward(
    shard_count: int, layout: _Layout, tape: _Tape, weight_t: np.ndarray, gradients: _Operands
) -> None:
    for shard in numba.prange(shard_count):
        _backward(np.intp(shard), shard_count, layout, tape, weight_t, gradients)
