"""ReKT's scan as Triton kernels. `scan_rekt` selects them on a CUDA device."""

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import FunctionCtx, once_differentiable

from graphkt.nn.kernels import matmul_triton
from graphkt.nn.kernels.matmul_triton import load_operand, multiply, pack_matrix, pad_width, tanh
from graphkt.nn.sequences import Sequences


def scan_rekt_triton(
    gates: Tensor,
    updates: Tensor,
    weights: Tensor,
    chains: Sequences,
    state: Tensor,
    retention: float,
) -> tuple[Tensor, Tensor]:
    """Return the result of `scan_rekt`, for `chains` whose visits are in consecutive rows."""
    offsets = chains.get_layout(gates.device).offsets
    inputs = (gates.contiguous(), updates.contiguous(), weights, state.contiguous())
    with torch.cuda.device_of(gates):
        return _Scan.apply(*inputs, offsets, retention)


class _Context(FunctionCtx):
    saved_tensors: tuple[Tensor, ...]
    retention: float


def _launch(
    kernel: triton.JITFunction,
    weights: Tensor,
    half_dtype: torch.dtype,
    offsets: Tensor,
    *arguments: Tensor | float,
) -> None:
    chain_count, width = len(offsets) - 1, weights.shape[1]
    padded = pad_width(width)
    tiling = matmul_triton.choose_tiling(padded, padded, half_dtype, matrix_count=2)
    matrices = pack_matrix(weights, (2, padded, padded), tiling.dtype)
    scratch = weights.new_empty(chain_count, padded)
    sizes = (width, padded, tiling.chunk_rows)
    kernel[(chain_count,)](
        offsets, matrices, scratch, *arguments, *sizes, num_warps=tiling.warp_count
    )


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: _Context,
        gates: Tensor,
        updates: Tensor,
        weights: Tensor,
        state: Tensor,
        offsets: Tensor,
        retention: float,
    ) -> tuple[Tensor, Tensor]:
        previous, retained = torch.zeros_like(gates), torch.zeros_like(gates)  # padding rows stay 0
        tape, last_state = gates.new_empty(len(gates), 2, gates.shape[1]), torch.empty_like(state)
        tensors = (gates, updates, state, previous, retained, tape, last_state)
        _launch(_forward, weights, torch.float16, offsets, *tensors, retention)
        ctx.retention = retention
        ctx.save_for_backward(offsets, weights, previous, retained, tape)
        return retained, last_state

    @staticmethod
    @once_differentiable
    def backward(ctx: _Context, d_retained: Tensor, d_last: Tensor) -> tuple[Tensor | None, ...]:
        offsets, weights, previous, retained, tape = ctx.saved_tensors
        d_gates, d_updates = torch.zeros_like(retained), torch.zeros_like(retained)
        d_state = d_last.new_empty(d_last.shape)
        tensors = (
            retained,
            tape,
            d_retained.contiguous(),
            d_last.contiguous(),
            d_gates,
            d_updates,
            d_state,
        )
        _launch(_backward, weights.mT, torch.bfloat16, offsets, *tensors, ctx.retention)
        d_weights = torch.stack([previous.T @ d_gates, retained.T @ d_updates])
        return d_gates, d_updates, d_weights, d_state, None, None


@triton.jit
def _forward(
    offsets,
    matrices,
    scratch,
    gates,
    updates,
    state,
    previous,
    retained,
    tape,
    last_state,
    retention,
    WIDTH: tl.constexpr,
    PADDED: tl.constexpr,
    CHUNK: tl.constexpr,
):
    """`tape` receives each visit's activated gate and update."""
    chain = tl.program_id(0).to(tl.int64)
    unit = tl.arange(0, PADDED)
    mask = unit < WIDTH
    s = tl.load(state + chain * WIDTH + unit, mask, 0.0)
    row, stop = tl.load(offsets + chain), tl.load(offsets + chain + 1)
    if row < stop:
        forget = load_operand(matrices, PADDED, PADDED, CHUNK)
        update = load_operand(matrices + PADDED * PADDED, PADDED, PADDED, CHUNK)
        buffer = scratch + chain * PADDED
        while row < stop:
            index = row * WIDTH + unit
            x_gate, x_update = (
                tl.load(gates + index, mask, 0.0),
                tl.load(updates + index, mask, 0.0),
            )
            gate = tl.sigmoid(multiply(s, forget, buffer, PADDED, PADDED, CHUNK) + x_gate)
            k = retention * s * gate
            increment = tanh(multiply(k, update, buffer, PADDED, PADDED, CHUNK) + x_update)
            tl.store(previous + index, s, mask)
            tl.store(retained + index, k, mask)
            tl.store(tape + row * 2 * WIDTH + unit, gate, mask)
            tl.store(tape + (row * 2 + 1) * WIDTH + unit, increment, mask)
            s = k + increment
            row += 1
    tl.store(last_state + chain * WIDTH + unit, s, mask)


@triton.jit
def _backward(
    offsets,
    matrices,
    scratch,
    retained,
    tape,
    d_retained,
    d_last,
    d_gates,
    d_updates,
    d_state,
    retention,
    WIDTH: tl.constexpr,
    PADDED: tl.constexpr,
    CHUNK: tl.constexpr,
):
    """`matrices` holds the transposes of the forward pass's weights."""
    chain = tl.program_id(0).to(tl.int64)
    unit = tl.arange(0, PADDED)
    mask = unit < WIDTH
    d_s = tl.load(d_last + chain * WIDTH + unit, mask, 0.0)
    start, row = tl.load(offsets + chain), tl.load(offsets + chain + 1) - 1
    if row >= start:
        forget = load_operand(matrices, PADDED, PADDED, CHUNK)
        update = load_operand(matrices + PADDED * PADDED, PADDED, PADDED, CHUNK)
        buffer = scratch + chain * PADDED
        while row >= start:
            index = row * WIDTH + unit
            increment = tl.load(tape + (row * 2 + 1) * WIDTH + unit, mask, 0.0)
            gate = tl.load(tape + row * 2 * WIDTH + unit, mask, 0.0)
            k, d_output = (
                tl.load(retained + index, mask, 0.0),
                tl.load(d_retained + index, mask, 0.0),
            )
            d_update = d_s * (1 - increment * increment)
            d_k = d_s + d_output + multiply(d_update, update, buffer, PADDED, PADDED, CHUNK)
            d_gate = d_k * k * (1 - gate)
            tl.store(d_updates + index, d_update, mask)
            tl.store(d_gates + index, d_gate, mask)
            d_s = multiply(d_gate, forget, buffer, PADDED, PADDED, CHUNK)
            d_s += retention * d_k * gate
            row -= 1
    tl.store(d_state + chain * WIDTH + unit, d_s, mask)
