"""The training loop, with weight averaging and early stopping, for any network and batch type."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from copy import deepcopy
from functools import partial
from itertools import chain
from typing import Generic

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.nn.parameter import is_lazy

from graphkt.errors import SettingError
from graphkt.storage.tree import Tree
from graphkt.training import cuda_graphs
from graphkt.training.callbacks import Callbacks
from graphkt.training.captured_steps import CapturedSteps, find_validation_failure
from graphkt.training.checkpoint import Checkpoint
from graphkt.training.concurrency import raise_if_cancelled
from graphkt.training.history import Epoch, find_best_epoch
from graphkt.training.networks import copy_weights, to_tensors
from graphkt.training.runtime import (
    RandomStream,
    broadcast_from_main,
    join_process_group,
    mix_seeds,
)
from graphkt.training.schedule import Schedule, ScheduledOptimizer
from graphkt.training.task import BatchT, NetworkT, Score, StaticBatch, Task
from graphkt.utils.logging import ThrottledLogger, log_info

_AVERAGE_UPDATES_PER_EPOCH = 12
_MAX_AVERAGED_FRACTION = 0.25  # of the steps so far, since early weights are poor
_MIN_DELTA = 1e-4
_STEP_LOG_SECONDS = 20
_EPOCH_LOG_SECONDS = 2
_LARGE_BLOCK_BYTES = 32_000_000


@torch.enable_grad()
def train(
    network: NetworkT,
    task: Task[NetworkT, BatchT],
    schedule: Schedule,
    checkpoint: Checkpoint,
    callbacks: Callbacks | None = None,
) -> list[Epoch]:
    """Train `network` on `task`, load its best weights, and return a record of each epoch.

    Training resumes from `checkpoint` if that has a stage with the name of `task`.
    """
    run = _TrainingRun(network, task, schedule)
    if task.name in checkpoint.stages:
        run.restore_state(checkpoint.stages[task.name])
    suffix = f", {run.world_size} processes" if run.world_size > 1 else ""
    log_info(f"{task.name}: training on {run.device}{suffix}")
    with ExitStack() as stack:
        if run.device.type == "cuda" and task.static is not None and not run.is_finished():
            failure: str | None = "the job has several processes"
            if run.world_size == 1:
                failure = run.capture_steps(
                    stack.enter_context(cuda_graphs.open_graphs(run.device))
                )
            if failure is not None:
                log_info(f"{task.name}: steps run eagerly, not as a CUDA graph, because {failure}")
        _train_epochs(run, checkpoint, callbacks or Callbacks())
    network.load_state_dict(run.best_weights or run.averaged.state_dict())
    network.eval()
    return run.history


def _train_epochs(run: "_TrainingRun", checkpoint: Checkpoint, callbacks: Callbacks) -> None:
    task = run.task
    logger = ThrottledLogger(0 if task.validate else _EPOCH_LOG_SECONDS)
    while not run.is_finished():
        raise_if_cancelled()
        start_time = time.perf_counter()
        record = run.run_epoch()
        if checkpoint.path is not None:
            checkpoint.save_stage(task.name, run.export_state())
        line = f"{task.name}: epoch {record['epoch']}, loss {record['loss']:.4f}"
        if "score" in record:
            line += f", validation {record['metric']} {record['score']:.4f}"
        log_line = log_info if run.is_finished() else logger.log_info
        log_line(f"{line} ({time.perf_counter() - start_time:.1f} s)")
        should_stop = callbacks.report_epoch(task.name, record)
        if run.world_size > 1:
            should_stop = bool(broadcast_from_main(should_stop, run.device))
        if should_stop:
            log_info(f"{task.name}: a callback stopped training after epoch {record['epoch']}")
            break


class _TrainingRun(Generic[NetworkT, BatchT]):
    def __init__(self, network: NetworkT, task: Task[NetworkT, BatchT], schedule: Schedule) -> None:
        self.network = network
        self.task = task
        self.schedule = schedule
        self.device = next(network.parameters()).device
        self.rank, self.world_size = (
            join_process_group(self.device) if task.is_distributed else (0, 1)
        )
        if any(map(is_lazy, network.parameters())):
            self._initialize_lazy_layers()
        allow_sparse = self.device.type == "cpu" and self.world_size == 1
        self.optimizer = ScheduledOptimizer(network, schedule, task.steps_per_epoch, allow_sparse)
        self.averaged = deepcopy(network).eval().requires_grad_(False)
        self.best_weights: dict[str, Tensor] = {}
        self.total_loss = torch.zeros((), device=self.device)
        self.captured: CapturedSteps | None = None
        self.next_batches: Iterator[StaticBatch] | None = None
        self.is_validation_checked = False
        self.history: list[Epoch] = []
        self.objective: nn.Module = _Objective(network, task.compute_loss)
        if self.world_size > 1:
            # A step may leave a parameter unused, such as DKVMN's initial memory in a later window.
            self.objective = DistributedDataParallel(
                self.objective, find_unused_parameters=True, broadcast_buffers=False
            )

    def _initialize_lazy_layers(self) -> None:
        """Run one batch, from which lazy layers infer their shapes."""
        batch = next(iter(self.task.iter_batches(np.random.default_rng(self.schedule.seed), 0, 1)))
        with RandomStream(self.device, self.schedule.seed), torch.no_grad():
            self.task.compute_loss(self.network.eval(), batch)

    def capture_steps(self, graphs: cuda_graphs.CudaGraphs) -> str | None:
        """Switch to captured steps and return None, or return why they cannot be captured."""
        steps = CapturedSteps(self.network, self.optimizer, graphs, self.total_loss)
        if (failure := steps.find_capture_failure(self.task)) is None:
            self.captured = steps
        return failure

    def is_finished(self) -> bool:
        stop_epoch = find_best_epoch(self.history, _MIN_DELTA) + self.schedule.patience
        return len(self.history) >= min(self.schedule.max_epochs, stop_epoch)

    def run_epoch(self) -> Epoch:
        epoch_number = len(self.history) + 1
        record = Epoch(epoch=epoch_number, loss=self._train_epoch(epoch_number))
        if not math.isfinite(record["loss"]):
            name = self.task.name
            raise SettingError(
                f"{name}: the loss is not finite in epoch {epoch_number} "
                f"at a learning rate of {self.schedule.lr:g}; try a lower lr"
            )
        self.history.append(record)
        if self.task.validate is not None:
            record["metric"], score = self._validate(self.task.validate)
            record["score"] = (
                broadcast_from_main(score, self.device) if self.world_size > 1 else score
            )
            if find_best_epoch(self.history) == epoch_number:
                self.best_weights = deepcopy(self.averaged.state_dict())
        return record

    @torch.no_grad()
    def _validate(self, validate_eagerly: Callable[[NetworkT], Score]) -> Score:
        static = self.task.static
        if self.captured is None or static is None or static.validate is None:
            return validate_eagerly(self.averaged)
        validate = partial(static.validate, self.averaged, self.captured.graphs)
        if self.is_validation_checked:
            return validate()
        self.is_validation_checked = True
        expected = validate_eagerly(self.averaged)
        if (failure := find_validation_failure(validate, expected)) is not None:
            log_info(f"{self.task.name}: validation runs eagerly, because {failure}")
            static.validate = None
            self.captured.graphs.clear()
        return expected

    def _train_epoch(self, epoch: int) -> float:
        """Train one epoch, and return its mean loss.

        Each `epoch` has its own seed, so a checkpoint needs no random state.
        """
        task = self.task
        self.objective.train()
        self.total_loss.zero_()
        update_interval = max(task.steps_per_epoch // _AVERAGE_UPDATES_PER_EPOCH, 1)
        logger = ThrottledLogger(_STEP_LOG_SECONDS)
        step = 0
        for step, _ in enumerate(self._iterate_steps(epoch), 1):
            if step % update_interval == 0:
                self._average_weights(step, update_interval)
            logger.log_info(
                f"{task.name}: epoch {epoch}, step {step:,} of about {task.steps_per_epoch:,}"
            )
        if step % update_interval:
            self._average_weights(step, update_interval)
        if self.world_size > 1:
            torch.distributed.all_reduce(self.total_loss)
            self._broadcast_buffers()
        return float(self.total_loss) / (task.loss_divisor or max(step, 1))

    def _iterate_steps(self, epoch: int) -> Iterator[None]:
        """Run the optimizer steps of `epoch`, and yield after each."""
        task, seeds = self.task, (self.schedule.seed, epoch, self.rank)
        if self.captured is not None:
            self.captured.graphs.generator.manual_seed(mix_seeds(*seeds))
            yield from map(self.captured.take_step, self.next_batches or self._plan_epoch(epoch))
            if epoch < self.schedule.max_epochs:  # overlaps the device's work on this epoch
                self.next_batches = self._plan_epoch(epoch + 1)
            return
        random_stream = RandomStream(self.device, *seeds)
        # Once glibc has freed a block this large, it stops returning each step's memory to the
        # system, which would cause page faults in the next step.
        np.empty(_LARGE_BLOCK_BYTES, np.uint8)
        for batch in task.iter_batches(self._create_rng(epoch), self.rank, self.world_size):
            with random_stream:
                loss = self.objective(batch)
            # DistributedDataParallel takes the mean of the gradients, not their sum.
            (loss * self.world_size if self.world_size > 1 else loss).backward()
            self.optimizer.step()
            self.total_loss += loss.detach()
            yield

    def _create_rng(self, epoch: int) -> np.random.Generator:
        return np.random.default_rng([self.schedule.seed, epoch])

    def _plan_epoch(self, epoch: int) -> Iterator[StaticBatch]:
        """Return the static batches of `epoch`, with the host's work for the first block done."""
        assert self.task.static is not None and self.captured is not None
        batches = iter(self.task.static.iter_batches(self._create_rng(epoch), self.captured.graphs))
        return chain([next(batches)], batches)

    def _average_weights(self, step: int, update_interval: int) -> None:
        elapsed_epochs = len(self.history) + step / self.task.steps_per_epoch
        span = (
            min(self.schedule.average, elapsed_epochs * _MAX_AVERAGED_FRACTION)
            * self.task.steps_per_epoch
        )
        weight = update_interval / max(span, update_interval)
        if self.captured is None:
            self._update_average(weight)
        else:
            plan = self.total_loss.new_full((), weight)
            self.captured.graphs.run(self._update_average, plan=plan)

    @torch.no_grad()
    def _update_average(self, weight: float | Tensor) -> None:
        """Move the averaged parameters towards the current ones by `weight`.

        Buffers, such as BatchNorm's statistics, are averages already, and are copied.
        """
        for mean, current in zip(
            self.averaged.parameters(), self.network.parameters(), strict=True
        ):
            mean.lerp_(current, weight)  # type: ignore[arg-type]
        for copy, buffer in zip(self.averaged.buffers(), self.network.buffers(), strict=True):
            copy.copy_(buffer)

    def _broadcast_buffers(self) -> None:
        state = self.averaged.state_dict()
        for name, buffer in self.averaged.named_buffers():
            if name in state:
                torch.distributed.broadcast(buffer, 0)

    def export_state(self) -> Tree:
        return {
            "network": copy_weights(self.network),
            "averaged": copy_weights(self.averaged),
            "stepper": self.optimizer.export_state(),
            "best": {name: tensor.cpu().numpy() for name, tensor in self.best_weights.items()},
            "history": self.history,
        }

    def restore_state(self, stored: Tree) -> None:
        self.network.load_state_dict(to_tensors(stored["network"]))
        self.averaged.load_state_dict(to_tensors(stored["averaged"]))
        self.optimizer.restore_state(stored["stepper"])
        self.best_weights = to_tensors(stored["best"])
        self.history = stored["history"]


class _Objective(nn.Module, Generic[NetworkT, BatchT]):
    """The loss as a module's forward pass, which is what DistributedDataParallel wraps."""

    def __init__(self, network: NetworkT, loss: Callable[[NetworkT, BatchT], Tensor]) -> None:
        super().__init__()
        self.network = network
        self.loss = loss

    def forward(self, batch: BatchT) -> Tensor:
        return self.loss(self.network, batch)
