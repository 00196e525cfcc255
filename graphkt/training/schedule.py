"""Training settings, and the optimizer that applies them."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from graphkt.storage.tree import Tree
from graphkt.training.adam import Adam

_MIN_LR_FACTOR = 0.02  # the floor of annealing, since an epoch may exceed its estimated steps


@dataclass(frozen=True)
class Schedule:
    """The training settings of a network. `SequenceModel.configure` may change any of them.

    Attributes:
        patience: Stop after this many epochs without an improvement on validation answers.
        decoupled: With False, `weight_decay` is applied as the gradient of an L2 penalty.
        average: The final weights are a moving average over about this many epochs.
        optimizer: Called with the parameters and `lr=`, such as `torch.optim.SGD`. It applies its
            own weight decay. By default, Adam.
        scheduler: Called with the optimizer; its result is stepped after each batch.
        warmup: The learning rate rises from 0 over this many epochs.
        anneal: The learning rate falls linearly to 0 at the end of `max_epochs`.
        clip: The maximum norm of a step's gradient.
    """

    max_epochs: int
    lr: float
    seed: int
    patience: int = 3
    weight_decay: float = 0.0
    decoupled: bool = True
    average: float = 1.0
    optimizer: Callable[..., Optimizer] | None = None
    scheduler: Callable[[Optimizer], LRScheduler] | None = None
    warmup: float = 0.0
    clip: float | None = None
    anneal: bool = False


class ScheduledOptimizer:
    """An optimizer with the scheduler, warm-up, annealing and gradient clipping of `schedule`."""

    def __init__(
        self, network: nn.Module, schedule: Schedule, steps_per_epoch: int, allow_sparse: bool
    ) -> None:
        self.parameters = list(network.parameters())
        self.clip = schedule.clip
        self.warmup_steps = schedule.warmup * steps_per_epoch
        self.last_step = schedule.max_epochs * steps_per_epoch if schedule.anneal else np.inf
        # With graphkt's Adam a step reads nothing from the host, so the count is on the device.
        self.is_capturable = schedule.optimizer is None and schedule.scheduler is None
        self.step_count = torch.zeros((), dtype=torch.int64)
        self.optimizer: Optimizer | Adam
        self.scheduler: LRScheduler | None = None
        if self.is_capturable:
            self.step_count = self.step_count.to(self.parameters[0].device)
            sparse = allow_sparse and schedule.clip is None
            decay = schedule.weight_decay
            self.optimizer = Adam(network, schedule.lr, decay, schedule.decoupled, sparse)
            return
        self.optimizer = _create_torch_optimizer(network.parameters(), schedule)
        if schedule.scheduler is not None:
            self.scheduler = schedule.scheduler(self.optimizer)

    def step(self) -> None:
        """Update the parameters, and clear their gradients."""
        self.step_count += 1
        if self.clip is not None:
            nn.utils.clip_grad_norm_(self.parameters, self.clip)
        groups = self.optimizer.param_groups
        rates = [group["lr"] for group in groups]
        lr_factor = self._compute_lr_factor()
        for group in groups:
            group["lr"] = group["lr"] * lr_factor
        self.optimizer.step()
        self.optimizer.zero_grad()
        for group, rate in zip(groups, rates, strict=True):
            group["lr"] = rate  # a scheduler continues from the unscaled rate
        if self.scheduler is not None:
            self.scheduler.step()

    def _compute_lr_factor(self) -> float | Tensor:
        """Return the factor by which warm-up and annealing scale this step's learning rate."""
        if self.last_step == np.inf and not self.warmup_steps:
            return 1.0
        step_count = self.step_count.double() if self.step_count.is_cpu else self.step_count.float()
        lr_factor = (1 - (step_count - 1) / self.last_step).clamp(min=_MIN_LR_FACTOR)
        if self.warmup_steps:
            lr_factor = lr_factor * (step_count / self.warmup_steps).clamp(max=1)
        return lr_factor if lr_factor.is_cuda else float(lr_factor)

    def list_tensors(self) -> list[Tensor]:
        """Return the tensors that a captured step changes, other than the parameters."""
        if not isinstance(self.optimizer, Adam):
            return []
        return [self.step_count, *chain.from_iterable(self.optimizer.state_dict()["slots"])]

    def export_state(self) -> Tree:
        state = _map_leaves(self.optimizer.state_dict(), Tensor, lambda t: t.cpu().numpy().copy())
        return {"steps": int(self.step_count), "optimizer": state}

    def restore_state(self, stored: Tree) -> None:
        self.step_count.fill_(stored["steps"])
        if self.scheduler is not None:  # its state may hold functions, so it is replayed
            with warnings.catch_warnings(action="ignore"):
                for _ in range(stored["steps"]):
                    self.scheduler.step()
        self.optimizer.load_state_dict(_map_leaves(stored["optimizer"], np.ndarray, torch.tensor))


def _create_torch_optimizer(parameters: Iterator[nn.Parameter], schedule: Schedule) -> Optimizer:
    if schedule.optimizer is not None:
        return schedule.optimizer(parameters, lr=schedule.lr)
    adam_class = torch.optim.AdamW if schedule.decoupled else torch.optim.Adam
    return adam_class(parameters, schedule.lr, weight_decay=schedule.weight_decay, fused=True)


def _map_leaves(tree: Tree, leaf_type: type, convert: Callable[[Tree], Tree]) -> Tree:
    """Return `tree` with `convert` applied to each leaf of `leaf_type`."""
    if isinstance(tree, dict):
        return {key: _map_leaves(value, leaf_type, convert) for key, value in tree.items()}
    if isinstance(tree, list):
        return [_map_leaves(value, leaf_type, convert) for value in tree]
    return convert(tree) if isinstance(tree, leaf_type) else tree
