"""ReKT's recurrence over packed chains, with precomputed input projections."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx, once_differentiable

from graphkt.nn.kernels import simd
from graphkt.nn.kernels.matmul import add_product
from graphkt.nn.kernels.simd import WIDTH, load, sigmoid, store, tanh, to_array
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
from graphkt.nn.sequences import Sequences
from graphkt.utils import ragged

# A visit adds less than 1, so a state stays within 1 / (1 - this) on a history of any length.
_MAX_RETENTION = 0.95


def scan_rekt(
    gates: Tensor, updates: Tensor, weights: Tensor, sizes: np.ndarray | Sequences, state: Tensor
) -> tuple[Tensor, Tensor]:
    """Return each visit's retained state k, and each chain's last state s.

    A visit computes k = 0.95 s ⊙ σ(gate + sF), and then s = k + tanh(update + kU).

    Args:
        gates, updates: `[visits, d]`, packed by depth as in `Chains`.
        weights: F and U, `[2, d, d]`.
        sizes: How many chains, counted from the first, have a visit at each depth. Or the chains as
            sequences, if each one's visits are in consecutive rows.
        state: `[chains, d]`, before the first visits.
    """
    width, inputs = state.shape[1], (gates, updates, weights, state)
    if isinstance(sizes, Sequences):
        if not can_use_kernel("ReKT's scan", inputs, width, partial(build_case, width)):
            return scan_rekt_torch(gates, updates, weights, sizes, state)
        from graphkt.nn.kernels.rekt_scan_triton import scan_rekt_triton

        return scan_rekt_triton(gates, updates, weights, sizes, state, _MAX_RETENTION)
    if not gates.shape == updates.shape == (sizes.sum(), width):
        raise ValueError(
            "`gates` and `updates` must have a row for each visit and the width of `state`, "
            f"{(int(sizes.sum()), width)}, got {tuple(gates.shape)} and {tuple(updates.shape)}"
        )
    if weights.shape != (2, width, width) or ((sizes < 0) | (sizes > len(state))).any():
        raise ValueError(
            f"`weights` must have shape {(2, width, width)}, and `sizes` be between 0 and "
            f"{len(state)}, got {tuple(weights.shape)} and {sizes}"
        )
    if simd.can_run_compiled(*inputs):
        return _Scan.apply(*inputs, sizes)
    chain_index = ragged.concatenate_ranges(0 * sizes, sizes)[1]
    order = np.argsort(chain_index, kind="stable")
    chains = Sequences.from_lengths(np.bincount(chain_index, minlength=len(state)))
    retained, last_state = scan_rekt(
        gather_rows(gates, order), gather_rows(updates, order), weights, chains, state
    )
    return gather_rows(retained, np.argsort(order)), last_state


def build_case(width: int, draw: TensorSampler) -> KernelCase:
    from graphkt.nn.kernels.rekt_scan_triton import scan_rekt_triton

    chains = SAMPLE_SEQUENCES.split_steps()

    def bind(function: Callable[..., tuple[Tensor, Tensor]]) -> Operation:
        return lambda gates, updates, weights, s: function(gates, updates, weights, chains, s)

    weights = draw(2, width, width) / width**0.5
    inputs = *draw(2, SAMPLE_ROW_COUNT, width), weights, draw(len(chains), width)
    kernel = partial(scan_rekt_triton, retention=_MAX_RETENTION)
    return bind(kernel), bind(scan_rekt_torch), inputs


def scan_rekt_torch(
    gates: Tensor, updates: Tensor, weights: Tensor, chains: Sequences, state: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the result of `scan_rekt` in plain torch: the kernels' reference and fallback."""

    def apply_gate(gates: Tensor, state: Tensor) -> Tensor:
        return _MAX_RETENTION * state * torch.addmm(gates, state, weights[0]).sigmoid()

    def update_state(inputs: Tensor, state: Tensor) -> Tensor:
        gates, updates = inputs.chunk(2, 1)
        retained = apply_gate(gates, state)
        return retained + torch.addmm(updates, retained, weights[1]).tanh()

    previous, last_state = scan(update_state, torch.cat([gates, updates], 1), chains, state)
    return apply_gate(gates, previous), last_state


class _Visits(NamedTuple):
    """The values of each visit, or their gradients, as `[visits, d]` arrays."""

    gates: np.ndarray
    updates: np.ndarray
    retained: np.ndarray


class _Context(FunctionCtx):
    saved_tensors: tuple[Tensor, ...]
    sizes: np.ndarray


def _clone_contiguous(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: _Context,
        gates: Tensor,
        updates: Tensor,
        weights: Tensor,
        state: Tensor,
        sizes: np.ndarray,
    ) -> tuple[Tensor, Tensor]:
        gates, updates, last_state = (
            _clone_contiguous(gates),
            _clone_contiguous(updates),
            _clone_contiguous(state),
        )
        previous, retained = torch.empty_like(gates), torch.empty_like(gates)
        values = _Visits(to_array(gates), to_array(updates), to_array(retained))
        _forward(sizes, to_array(weights), to_array(previous), values, to_array(last_state))
        ctx.sizes = sizes
        ctx.save_for_backward(weights, previous, gates, updates, retained)
        return retained, last_state

    @staticmethod
    @once_differentiable
    def backward(ctx: _Context, d_retained: Tensor, d_last: Tensor) -> tuple[Tensor | None, ...]:
        weights, previous, gates, updates, retained = ctx.saved_tensors
        d_gates, d_updates, d_state = (
            torch.empty_like(retained),
            torch.empty_like(retained),
            _clone_contiguous(d_last),
        )
        values = _Visits(to_array(gates), to_array(updates), to_array(retained))
        gradients = _Visits(to_array(d_gates), to_array(d_updates), to_array(d_retained))
        _backward(ctx.sizes, to_array(weights.mT), values, gradients, to_array(d_state))
        d_weights = torch.stack([previous.T @ d_gates, retained.T @ d_updates])
        return d_gates, d_updates, d_weights, d_state, None


@simd.kernel
def _forward(
    sizes: np.ndarray, weights: np.ndarray, previous: np.ndarray, values: _Visits, state: np.ndarray
) -> None:
    """Run the scan. `values.gates` and `values.updates` are activated in place."""
    gates, updates, retained = values
    forget, update = simd.copy_aligned(weights[0]), simd.copy_aligned(weights[1])
    width = state.shape[1]
    base = 0
    for batch_size in sizes:
        add_product(state[:batch_size], forget, gates[base : base + batch_size])
        for n in range(batch_size):
            for j in range(0, width, WIDTH):
                size = width - j
                s = load(state, n, j, size)
                gate = sigmoid(load(gates, base + n, j, size))
                store(previous, base + n, j, size, s)
                store(gates, base + n, j, size, gate)
                store(retained, base + n, j, size, _MAX_RETENTION * s * gate)
        add_product(retained[base : base + batch_size], update, updates[base : base + batch_size])
        for n in range(batch_size):
            for j in range(0, width, WIDTH):
                size = width - j
                increment = tanh(load(updates, base + n, j, size))
                store(updates, base + n, j, size, increment)
                store(state, n, j, size, load(retained, base + n, j, size) + increment)
        base += batch_size


@simd.kernel
def _backward(
    sizes: np.ndarray,
    weights_t: np.ndarray,
    values: _Visits,
    gradients: _Visits,
    d_state: np.ndarray,
) -> None:
    gates, updates, retained = values
    d_gates, d_updates, d_retained = gradients
    forget_t, update_t = simd.copy_aligned(weights_t[0]), simd.copy_aligned(weights_t[1])
    width = d_state.shape[1]
    base = len(retained)
    for depth in range(len(sizes) - 1, -1, -1):
        batch_size = sizes[depth]
        base -= batch_size
        for n in range(batch_size):
            for j in range(0, width, WIDTH):
                size = width - j
                increment = load(updates, base + n, j, size)
                store(
                    d_updates,
                    base + n,
                    j,
                    size,
                    load(d_state, n, j, size) * (1 - increment * increment),
                )
        add_product(d_updates[base : base + batch_size], update_t, d_state[:batch_size])
        for n in range(batch_size):
            for j in range(0, width, WIDTH):
                size = width - j
                gate = load(gates, base + n, j, size)
                d_k = load(d_state, n, j, size) + load(d_retained, base + n, j, size)
                store(
                    d_gates, base + n, j, size, d_k * load(retained, base + n, j, size) * (1 - gate)
                )
                store(d_state, n, j, size, _MAX_RETENTION * d_k * gate)
        add_product(d_gates[base : base + batch_size], forget_t, d_state[:batch_size])
