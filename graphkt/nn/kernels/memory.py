"""DKVMN's memory scan as one differentiable operation.

Slots do not interact, so the CPU's backward pass recomputes a few slots' history at a time and
stores nothing of size steps × slots × width.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numba
import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx, once_differentiable

from graphkt.nn.kernels import simd
from graphkt.nn.kernels.simd import (
    LANES,
    WIDTH,
    accumulate,
    accumulate_lanes,
    load,
    splat,
    store,
    to_array,
)
from graphkt.nn.kernels.verification import (
    SAMPLE_ROW_COUNT,
    SAMPLE_SEQUENCES,
    KernelCase,
    Operation,
    TensorSampler,
    can_use_kernel,
)
from graphkt.nn.layers import gather_rows
from graphkt.nn.recurrence import scan
from graphkt.nn.sequences import Index, Sequences, StaticSequences

# Unsigned indices skip numba's check for negative ones.
_WIDTH, _LANES = np.uintp(WIDTH), np.uintp(LANES)
_SLOTS_PER_GROUP = 25  # so that a group's history stays in the cache


def memory_scan(
    weight: Tensor,
    erase: Tensor,
    add: Tensor,
    sequences: Sequences,
    state: Tensor,
    index: Index | None = None,
) -> tuple[Tensor, Tensor]:
    """Return each row's read at its horizon, `[rows, width]`, and each sequence's last memory.

    A row reads r = Σᵢ wᵢMᵢ and writes Mᵢ ← Mᵢ(1 - wᵢe) + wᵢa.

    Args:
        weight: w, `[rows, slots]`.
        erase, add: e and a, `[rows, width]`. With `index`, they are tables, and row t uses their
            row `index[t]`.
        state: M, `[sequences, slots, width]`.
    """
    sequences.check(len(weight))
    has_equal_rows = len(erase if index is None else index) == len(weight)
    has_equal_widths = erase.shape == add.shape == (len(erase), state.shape[2])
    if not (has_equal_rows and has_equal_widths) or state.shape[:2] != (
        len(sequences),
        weight.shape[1],
    ):
        raise ValueError(
            "`weight`, `erase`, `add` and `state` must be [rows, slots], [rows, width], "
            f"[rows, width] and [{len(sequences)}, slots, width], got {tuple(weight.shape)}, "
            f"{tuple(erase.shape)}, {tuple(add.shape)} and {tuple(state.shape)}"
            f"{'' if index is None else f', with {len(index)} rows in `index`'}"
        )
    if not isinstance(index, Tensor) and not isinstance(sequences, StaticSequences):
        entry = np.arange(len(erase)) if index is None else index.astype(np.int64, copy=False)
        if len(entry) and not 0 <= entry.min() <= entry.max() < len(erase):
            raise IndexError(
                f"`index` must be in range({len(erase)}), the rows of `erase` and `add`, "
                f"got values from {entry.min()} to {entry.max()}"
            )
        if simd.can_run_compiled(weight, erase, add, state):
            return _Scan.apply(weight, erase, add, state, entry, sequences)
    erase, add, sizes = gather_rows(erase, index), gather_rows(add, index), state.shape[1:]
    if can_use_kernel(
        "memory_scan", (weight, erase, add, state), sizes, partial(build_case, *sizes)
    ):
        from graphkt.nn.kernels.memory_triton import scan_memory_triton

        return scan_memory_triton(weight, erase, add, sequences, state)
    return scan_memory_torch(weight, erase, add, sequences, state)


def build_case(slot_count: int, width: int, draw: TensorSampler) -> KernelCase:
    from graphkt.nn.kernels.memory_triton import scan_memory_triton

    def bind(function: Callable[..., tuple[Tensor, Tensor]]) -> Operation:
        return lambda w, e, a, state: function(w, e, a, SAMPLE_SEQUENCES, state)

    weight, erase, add = (draw(SAMPLE_ROW_COUNT, size) for size in (slot_count, width, width))
    inputs = weight.softmax(1), erase.abs(), add, draw(len(SAMPLE_SEQUENCES), slot_count, width)
    return bind(scan_memory_triton), bind(scan_memory_torch), inputs


def scan_memory_torch(
    weight: Tensor, erase: Tensor, add: Tensor, sequences: Sequences, state: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the result of `memory_scan` in plain torch: the kernels' reference and fallback."""
    sizes = [weight.shape[1], erase.shape[1], add.shape[1]]

    def write_memory(inputs: Tensor, memory: Tensor) -> Tensor:
        w, e, a = inputs.split(sizes, 1)
        return memory + w[:, :, None] * (a[:, None] - e[:, None] * memory)

    visible_memory, last_state = scan(
        write_memory, torch.cat([weight, erase, add], 1), sequences, state
    )
    return (weight[:, :, None] * visible_memory).sum(1), last_state


class _Layout(NamedTuple):
    offsets: np.ndarray
    horizon: np.ndarray
    order: np.ndarray  # the longest sequence first
    entry: np.ndarray  # each row's index in the tables of erase and add


class _Inputs(NamedTuple):
    """The scan's inputs, or their gradients, with an `erase` and an `add` for each shard."""

    weight: np.ndarray
    erase: np.ndarray
    add: np.ndarray
    state: np.ndarray


class _Context(FunctionCtx):
    saved_tensors: tuple[Tensor, ...]
    layout: _Layout


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: _Context,
        weight: Tensor,
        erase: Tensor,
        add: Tensor,
        state: Tensor,
        entry: np.ndarray,
        sequences: Sequences,
    ) -> tuple[Tensor, Tensor]:
        ctx.layout = _Layout(sequences.offsets, sequences.horizon, sequences.longest_first, entry)
        ctx.save_for_backward(weight, erase, add, state)
        ctx.set_materialize_grads(False)  # zero gradients of many states would be costly
        read = torch.empty(len(weight), erase.shape[1])
        last_state = state.clone(memory_format=torch.contiguous_format)
        inputs = _Inputs(*map(to_array, (weight, erase, add, last_state)))
        shard_count = simd.count_shards(len(weight))
        simd.launch(_forward, _parallel_forward, shard_count, ctx.layout, inputs, read.numpy())
        return read, last_state

    @staticmethod
    @once_differentiable
    def backward(
        ctx: _Context, d_read: Tensor | None, d_last: Tensor | None
    ) -> tuple[Tensor | None, ...]:
        weight, erase, add, state = ctx.saved_tensors
        shard_count = simd.count_shards(len(weight))
        d_read = torch.zeros(len(weight), erase.shape[1]) if d_read is None else d_read
        d_weight, d_state = torch.empty(weight.shape), torch.zeros(state.shape)
        copy_count = simd.count_table_copies(shard_count, ctx.layout.entry)
        d_erase, d_add = torch.zeros(copy_count, *erase.shape), torch.zeros(copy_count, *add.shape)
        if d_last is not None:
            d_state.copy_(d_last)
        distinct_state = state[:1] if state.stride(0) == 0 else state
        inputs = _Inputs(*map(to_array, (weight, erase, add, distinct_state)))
        gradients = _Inputs(*map(to_array, (d_weight, d_erase, d_add, d_state)))
        simd.launch(
            _backward,
            _parallel_backward,
            shard_count,
            ctx.layout,
            inputs,
            to_array(d_read),
            gradients,
        )
        return d_weight, simd.sum_shards(d_erase), simd.sum_shards(d_add), d_state, None, None


@simd.kernel
def _forward(
    shard: int, shard_count: int, layout: _Layout, inputs: _Inputs, read: np.ndarray
) -> None:
    offsets, horizon, order, entry = layout
    weight, erase, add, state = inputs
    slot_count, width = np.uintp(state.shape[1]), state.shape[2]
    memory = simd.aligned_zeros(state.shape[1], WIDTH)  # one block of columns
    for sequence in order[shard::shard_count]:
        matrix = state[sequence]
        stop = offsets[sequence + 1]
        for j in range(0, width, WIDTH):
            size = width - j
            for slot in range(slot_count):
                store(memory, slot, 0, WIDTH, load(matrix, slot, j, size))
            for row in range(offsets[sequence], stop):
                peer = row + 1
                while peer < stop and horizon[peer] == row:  # the other rows of its step
                    r = splat(0)
                    for slot in range(slot_count):
                        r += weight[peer, slot] * load(memory, slot, 0, WIDTH)
                    store(read, peer, j, size, r)
                    peer += 1
                e, a = load(erase, entry[row], j, size), load(add, entry[row], j, size)
                r = splat(0)
                for slot in range(slot_count):
                    w, m = weight[row, slot], load(memory, slot, 0, WIDTH)
                    r += w * m
                    store(memory, slot, 0, WIDTH, m + w * (a - e * m))
                if horizon[row] == row:
                    store(read, row, j, size, r)
            for slot in range(slot_count):
                store(matrix, slot, j, size, load(memory, slot, 0, WIDTH))


@simd.kernel
def _backward(
    shard: int,
    shard_count: int,
    layout: _Layout,
    inputs: _Inputs,
    d_read: np.ndarray,
    gradients: _Inputs,
) -> None:
    offsets, horizon, order, entry = layout
    weight, erase, add, state = inputs
    d_weight, d_erases, d_adds, d_state = gradients
    d_erase, d_add = d_erases[shard % len(d_erases)], d_adds[shard % len(d_adds)]
    slot_count, width = state.shape[1:]
    group_count = -(-slot_count // _SLOTS_PER_GROUP)
    max_length = offsets[order[0] + 1] - offsets[order[0]] if len(order) else 0
    # For one group of slots and one block of columns: the memory before each row, and its gradient.
    tape = simd.aligned_zeros(max_length + 1, _SLOTS_PER_GROUP * WIDTH)
    d_memory = simd.aligned_zeros(np.intp(_SLOTS_PER_GROUP), WIDTH)
    # The weights' gradients, before the sum over lanes.
    d_lanes = simd.aligned_zeros(max_length, _SLOTS_PER_GROUP * LANES)
    for sequence in order[shard::shard_count]:
        start, stop = offsets[sequence], offsets[sequence + 1]
        initial_memory, d_matrix = state[sequence % len(state)], d_state[sequence]
        for group in range(group_count):
            first_slot, stop_slot = simd.get_shard_range(slot_count, group, group_count)
            group_size, base = np.uintp(stop_slot - first_slot), np.uintp(first_slot)
            for j in range(0, width, WIDTH):
                size = width - j
                for n in range(group_size):
                    store(tape, 0, n * _WIDTH, WIDTH, load(initial_memory, base + n, j, size))
                    store(d_memory, n, 0, WIDTH, load(d_matrix, base + n, j, size))
                for row in range(start, stop):
                    t = row - start
                    e, a = load(erase, entry[row], j, size), load(add, entry[row], j, size)
                    for n in range(group_size):
                        m = load(tape, t, n * _WIDTH, WIDTH)
                        store(
                            tape, t + 1, n * _WIDTH, WIDTH, m + weight[row, base + n] * (a - e * m)
                        )
                for row in range(stop - 1, start - 1, -1):
                    t = row - start
                    e, a = load(erase, entry[row], j, size), load(add, entry[row], j, size)
                    d_out = load(d_read, row, j, size) if horizon[row] == row else splat(0)
                    d_e, d_a = load(d_erase, entry[row], j, size), load(d_add, entry[row], j, size)
                    for n in range(group_size):
                        w = weight[row, base + n]
                        m, d_m = load(tape, t, n * _WIDTH, WIDTH), load(d_memory, n, 0, WIDTH)
                        d_r = d_out - e * d_m  # a write subtracts e times the slot's value
                        accumulate_lanes(d_lanes, t, n * _LANES, a * d_m + m * d_r)
                        d_written = w * d_m
                        d_a += d_written
                        d_e -= d_written * m
                        store(d_memory, n, 0, WIDTH, d_m + w * d_r)
                    store(d_erase, entry[row], j, size, d_e)
                    store(d_add, entry[row], j, size, d_a)
                    peer = row + 1
                    while peer < stop and horizon[peer] == row:  # the other rows of its step
                        d_out = load(d_read, peer, j, size)
                        for n in range(group_size):
                            m = load(tape, t, n * _WIDTH, WIDTH)
                            accumulate_lanes(d_lanes, peer - start, n * _LANES, d_out * m)
                            accumulate(d_memory, n, 0, WIDTH, weight[peer, base + n] * d_out)
                        peer += 1
                for n in range(group_size):
                    store(d_matrix, base + n, j, size, load(d_memory, n, 0, WIDTH))
            for row in range(start, stop):
                for n in range(group_size):
                    d_weight[row, base + n] = simd.pop_lane_sum(d_lanes, row - start, n * _LANES)


@simd.threaded
def _parallel_forward(shard_count: int, layout: _Layout, inputs: _Inputs, read: np.ndarray) -> None:
    for shard in numba.prange(shard_count):
        _forward(np.intp(shard), shard_count, layout, inputs, read)


@simd.threaded
def _parallel_backward(
    shard_count: int, layout: _Layout, inputs: _Inputs, d_read: np.ndarray, gradients: _Inputs
) -> None:
    for shard in numba.prange(shard_count):
        _backward(np.intp(shard), shard_count, layout, inputs, d_read, gradients)
