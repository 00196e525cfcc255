"""The memory scan as Triton kernels. `memory_scan` selects them on a CUDA device."""

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import FunctionCtx, once_differentiable

from graphkt.nn.kernels.matmul_triton import mask_lanes
from graphkt.nn.sequences import Sequences

_COLUMNS = 32  # columns are independent, so each program takes this many of one sequence
_SLOTS_PER_WARP = 16
_MAX_WARPS = 8


def scan_memory_triton(
    weight: Tensor, erase: Tensor, add: Tensor, sequences: Sequences, state: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the result of `memory_scan` without an `index`, for float32 tensors on CUDA."""
    layout = sequences.get_layout(weight.device)
    inputs = (tensor.contiguous() for tensor in (weight, erase, add, state))
    with torch.cuda.device_of(weight):
        return _Scan.apply(*inputs, layout.offsets, layout.horizon, torch.is_grad_enabled())


class _Context(FunctionCtx):
    saved_tensors: tuple[Tensor, ...]


def _launch(kernel: triton.JITFunction, state: Tensor, *tensors: Tensor, **options: bool) -> None:
    sequence_count, slot_count, width = state.shape
    padded = triton.next_power_of_2(slot_count)
    warp_count = min(triton.cdiv(padded, _SLOTS_PER_WARP), _MAX_WARPS)
    grid = (sequence_count, triton.cdiv(width, _COLUMNS))
    sizes = (slot_count, width, padded, _COLUMNS)
    kernel[grid](state, *tensors, *sizes, **options, num_warps=warp_count)


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: _Context,
        weight: Tensor,
        erase: Tensor,
        add: Tensor,
        state: Tensor,
        offsets: Tensor,
        horizon: Tensor,
        needs_tape: bool,
    ) -> tuple[Tensor, Tensor]:
        read, last_state = torch.zeros_like(erase), torch.empty_like(state)  # padding rows stay 0
        tape = state.new_empty(len(erase) if needs_tape else 1, *state.shape[1:])
        inputs = (offsets, horizon, weight, erase, add, tape)
        _launch(_forward, state, *inputs, read, last_state, NEEDS_TAPE=needs_tape)
        ctx.save_for_backward(*inputs)
        return read, last_state

    @staticmethod
    @once_differentiable
    def backward(ctx: _Context, d_read: Tensor, d_last: Tensor) -> tuple[Tensor | None, ...]:
        inputs = ctx.saved_tensors
        gradients = (*map(torch.zeros_like, inputs[2:5]), d_last.new_empty(d_last.shape))
        _launch(_backward, d_last.contiguous(), *inputs, d_read.contiguous(), *gradients)
        return *gradients, None, None, None


@triton.jit
def _load_row(
    horizon, weight, erase, add, row, exists, slot, column, SLOTS: tl.constexpr, WIDTH: tl.constexpr
):
    index, mask = row * WIDTH + column, mask_lanes(column, WIDTH, exists)
    w = tl.load(weight + row * SLOTS + slot, mask_lanes(slot, SLOTS, exists), 0.0)
    step_start = tl.load(horizon + row, exists, 0)
    return w, tl.load(erase + index, mask, 0.0), tl.load(add + index, mask, 0.0), step_start


@triton.jit
def _forward(
    state,
    offsets,
    horizon,
    weight,
    erase,
    add,
    tape,
    read,
    last_state,
    SLOTS: tl.constexpr,
    WIDTH: tl.constexpr,
    PADDED: tl.constexpr,
    COLUMNS: tl.constexpr,
    NEEDS_TAPE: tl.constexpr,
):
    """`tape` receives the memory before each row."""
    sequence = tl.program_id(0).to(tl.int64)
    slot = tl.arange(0, PADDED)[:, None]
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    tile, mask = slot * WIDTH + column, (slot < SLOTS) & (column < WIDTH)
    memory = tl.load(state + sequence * SLOTS * WIDTH + tile, mask, 0.0)
    step_memory = memory
    row, stop = tl.load(offsets + sequence), tl.load(offsets + sequence + 1)
    next_w, next_e, next_a, next_start = _load_row(
        horizon, weight, erase, add, row, row < stop, slot, column, SLOTS, WIDTH
    )
    while row < stop:
        w, e, a, step_start = next_w, next_e, next_a, next_start
        # The next row's loads overlap this row's arithmetic.
        next_w, next_e, next_a, next_start = _load_row(
            horizon, weight, erase, add, row + 1, row + 1 < stop, slot, column, SLOTS, WIDTH
        )
        if NEEDS_TAPE:
            tl.store(tape + row * SLOTS * WIDTH + tile, memory, mask)
        step_memory = tl.where(step_start == row, memory, step_memory)
        tl.store(
            read + row * WIDTH + column, tl.sum(w * step_memory, 0, keep_dims=True), column < WIDTH
        )
        memory += w * (a - e * memory)
        row += 1
    tl.store(last_state + sequence * SLOTS * WIDTH + tile, memory, mask)


@triton.jit
def _backward(
    d_last,
    offsets,
    horizon,
    weight,
    erase,
    add,
    tape,
    d_read,
    d_weight,
    d_erase,
    d_add,
    d_state,
    SLOTS: tl.constexpr,
    WIDTH: tl.constexpr,
    PADDED: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    sequence = tl.program_id(0).to(tl.int64)
    slot = tl.arange(0, PADDED)[:, None]
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    tile, mask = slot * WIDTH + column, (slot < SLOTS) & (column < WIDTH)
    d_memory = tl.load(d_last + sequence * SLOTS * WIDTH + tile, mask, 0.0)
    d_step_memory = tl.zeros([PADDED, COLUMNS], tl.float32)
    start, row = tl.load(offsets + sequence), tl.load(offsets + sequence + 1) - 1
    next_w, next_e, next_a, next_start = _load_row(
        horizon, weight, erase, add, row, row >= start, slot, column, SLOTS, WIDTH
    )
    next_mask = mask_lanes(column, WIDTH, row >= start)
    next_memory = tl.load(tape + row * SLOTS * WIDTH + tile, mask & next_mask, 0.0)
    next_d = tl.load(d_read + row * WIDTH + column, next_mask, 0.0)
    while row >= start:
        w, e, a, step_start, memory, d_output = (
            next_w,
            next_e,
            next_a,
            next_start,
            next_memory,
            next_d,
        )
        index = row * WIDTH + column
        next_w, next_e, next_a, next_start = _load_row(
            horizon, weight, erase, add, row - 1, row > start, slot, column, SLOTS, WIDTH
        )
        next_mask = mask_lanes(column, WIDTH, row > start)
        next_memory = tl.load(tape + (row - 1) * SLOTS * WIDTH + tile, mask & next_mask, 0.0)
        next_d = tl.load(d_read + index - WIDTH, next_mask, 0.0)
        step_memory = memory
        if step_start != row:
            step_memory = tl.load(tape + step_start * SLOTS * WIDTH + tile, mask, 0.0)
        d_w = tl.sum(d_memory * (a - e * memory) + d_output * step_memory, 1, keep_dims=True)
        tl.atomic_add(d_weight + row * SLOTS + slot, d_w, slot < SLOTS, sem="relaxed")
        tl.store(d_add + index, tl.sum(w * d_memory, 0, keep_dims=True), column < WIDTH)
        tl.store(d_erase + index, -tl.sum(w * d_memory * memory, 0, keep_dims=True), column < WIDTH)
        # All rows of a step read the memory at its start, so their gradients go there.
        d_step_memory += w * d_output
        d_memory = d_memory * (1 - w * e) + tl.where(step_start == row, d_step_memory, 0.0)
        d_step_memory = tl.where(step_start == row, 0.0, d_step_memory)
        row -= 1
    tl.store(d_state + sequence * SLOTS * WIDTH + tile, d_memory, mask)
