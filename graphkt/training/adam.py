"""Adam on torch's fused kernel, with the optimizer methods that the training loop uses.

The classes of `torch.optim` import the compiler, which takes longer than a small fit, and none of
them accepts both dense and sparse gradients.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

_BETAS = (0.9, 0.999)
_EPSILON = 1e-8
_MAX_DENSE_ELEMENTS = 3_000_000  # above it, dense steps make an epoch's cost quadratic


class _ParameterState(NamedTuple):
    parameter: Tensor
    mean: Tensor  # the moving average of the gradient
    square: Tensor  # that of its square
    step_count: Tensor


class Adam:
    """With `sparse`, a large embedding table is updated only in the rows that a batch used."""

    def __init__(
        self, network: nn.Module, lr: float, weight_decay: float, decoupled: bool, sparse: bool
    ) -> None:
        self.param_groups: list[dict[str, float | Tensor]] = [{"lr": lr}]
        self.weight_decay = weight_decay
        self.decoupled = decoupled
        for module in network.modules():
            if isinstance(module, nn.Embedding | nn.EmbeddingBag):
                module.sparse = sparse and module.weight.numel() > _MAX_DENSE_ELEMENTS
        self.states = [
            _ParameterState(p, torch.zeros_like(p), torch.zeros_like(p), p.new_zeros(()))
            for p in network.parameters()
        ]

    def state_dict(self) -> dict[str, list[list[Tensor]]]:
        return {"slots": [[state.mean, state.square, state.step_count] for state in self.states]}

    def load_state_dict(self, state: dict[str, list[list[Tensor]]]) -> None:
        for tensors, stored_tensors in zip(self.state_dict()["slots"], state["slots"], strict=True):
            for tensor, value in zip(tensors, stored_tensors, strict=True):
                tensor.copy_(value)

    def zero_grad(self) -> None:
        for state in self.states:
            state.parameter.grad = None

    @torch.no_grad()
    def step(self) -> None:
        dense_states, gradients = [], []
        for state in self.states:
            gradient = state.parameter.grad
            if gradient is not None and gradient.is_sparse:
                self._take_sparse_step(state, gradient.coalesce())
            elif gradient is not None:
                dense_states.append(state)
                gradients.append(gradient)
        if dense_states:
            self._update_parameters(dense_states, gradients)

    def _take_sparse_step(self, state: _ParameterState, gradient: Tensor) -> None:
        """Update a copy of the rows that `gradient` covers, and write them back."""
        row_indices = gradient.indices()[0]
        tables = (state.parameter, state.mean, state.square)
        parameter, mean, square = copies = [table.index_select(0, row_indices) for table in tables]
        self._update_parameters(
            [_ParameterState(parameter, mean, square, state.step_count)], [gradient.values()]
        )
        for table, copy in zip(tables, copies, strict=True):
            table.index_copy_(0, row_indices, copy)

    def _update_parameters(self, states: list[_ParameterState], gradients: list[Tensor]) -> None:
        parameters, means, squares, step_counts = map(list, zip(*states, strict=True))
        adam(
            parameters, gradients, means, squares, [], step_counts,
            fused=True, decoupled_weight_decay=self.decoupled, amsgrad=False, maximize=False,
            beta1=_BETAS[0], beta2=_BETAS[1], eps=_EPSILON,
            lr=self.param_groups[0]["lr"], weight_decay=self.weight_decay,
        )  # fmt: skip
