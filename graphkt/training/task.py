"""The input of the training loop: batches, a loss function and a validation function."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from graphkt.nn.sequences import upload
from graphkt.training.cuda_graphs import CudaGraphs

NetworkT = TypeVar("NetworkT", bound=nn.Module)
BatchT = TypeVar("BatchT")
Score = tuple[str, float]  # a metric's name, and its value, of which higher is better


class StaticBatch(NamedTuple):
    """A batch whose step can be captured as a CUDA graph.

    `compute_loss(network, plan)` reads nothing from the host, and its operations depend only on the
    shape of `plan`. Batches with the same function and shape share a graph.
    """

    compute_loss: Callable[..., Tensor]
    plan: Tensor


@dataclass
class StaticTask(Generic[NetworkT, BatchT]):
    """The form of a `Task` whose steps can be captured on a GPU.

    Attributes:
        iter_batches: Yields the batches of one epoch.
        sample: Returns two consecutive batches of one shape, each in eager and in static form, for
            the training loop to compare.
    """

    iter_batches: Callable[[np.random.Generator, CudaGraphs], Iterable[StaticBatch]]
    sample: Callable[[], list[tuple[BatchT, StaticBatch]]]
    validate: Callable[[NetworkT, CudaGraphs], Score] | None = None


@dataclass
class Task(Generic[NetworkT, BatchT]):
    """The data and objective of one training stage.

    Attributes:
        iter_batches: Called with `(rng, rank, world_size)`. Yields one process's shard of each
            batch of an epoch. All processes get the same number of batches.
        compute_loss: Called with `(network, batch)`. Returns the shard's term of the batch's loss.
        validate: Called with the network. Returns a metric's name and value; higher is better.
        loss_divisor: What turns the sum of an epoch's losses into their mean. By default the
            number of steps, which is too many if a loss is scaled for a batch that is not full.
    """

    name: str
    iter_batches: Callable[[np.random.Generator, int, int], Iterable[BatchT]]
    compute_loss: Callable[[NetworkT, BatchT], Tensor]
    steps_per_epoch: int
    validate: Callable[[NetworkT], Score] | None = None
    is_distributed: bool = True  # if False, each torchrun process runs the whole task
    static: StaticTask[NetworkT, BatchT] | None = None
    loss_divisor: float | None = None


def create_index_task(
    name: str,
    draw_batches: Callable[[np.random.Generator], list[np.ndarray]],
    compute_loss: Callable[..., Tensor],
    device: torch.device,
) -> Task:
    """Return a task that is not distributed, and whose batches are indices from `draw_batches`.

    `compute_loss(network, indices)` must accept both an array and a tensor.
    """

    def iter_static_batches(rng: np.random.Generator, _: object = None) -> Iterator[StaticBatch]:
        batches = draw_batches(rng)
        for plan in upload(np.concatenate(batches), device).split([len(b) for b in batches]):
            yield StaticBatch(compute_loss, plan)

    first_epoch = draw_batches(np.random.default_rng(0))

    def sample_batches() -> list[tuple[np.ndarray, StaticBatch]]:
        pair = first_epoch[-1], first_epoch[0][: len(first_epoch[-1])]
        return [(batch, StaticBatch(compute_loss, upload(batch, device))) for batch in pair]

    static: StaticTask = StaticTask(iter_static_batches, sample_batches)
    step_count = len(first_epoch)
    return Task(
        name, lambda rng, *_: draw_batches(rng), compute_loss, step_count, None, False, static
    )
