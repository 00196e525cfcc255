"""A sequence model's training task, in eager and in static batches."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from graphkt.embeddings.encoder import Encoder
from graphkt.log import Log
from graphkt.log.batches import Window, plan_windows
from graphkt.nn.heads.base import HeadState, Targets
from graphkt.nn.layers import gather_rows
from graphkt.nn.sequences import upload
from graphkt.nn.tags import Tags
from graphkt.sequential.network import Network
from graphkt.sequential.runner import HeadInputs
from graphkt.sequential.static_batches import Capacity, DeviceBlock, StaticRunner
from graphkt.solvers.pseudo_counts import compute_pseudo_count_fraction
from graphkt.training.cuda_graphs import CudaGraphs
from graphkt.training.task import StaticBatch, StaticTask, Task
from graphkt.utils import ragged

_MAX_WINDOW_LENGTH = 100  # gradients reach this many answers back; the state is carried further
_MIN_WINDOW_LENGTH = 32
_MIN_STUDENTS_PER_BATCH = 8  # unless windows would be shorter than the minimum
_TRAINING_BLOCK = 2_000_000


def choose_window_length(batch_size: int) -> int:
    return min(max(batch_size // _MIN_STUDENTS_PER_BATCH, _MIN_WINDOW_LENGTH), _MAX_WINDOW_LENGTH)


@dataclass(eq=False)
class _Block:
    """A shard of the log with its inputs and targets."""

    inputs: HeadInputs
    labels: Tensor  # each row's target probability
    weights: Tensor  # 1 for the rows in the loss
    fold: int | None  # of its students, if the encoder has folds
    runner: StaticRunner | None = None


class _EagerBatch(NamedTuple):
    block: _Block
    window: Window


@dataclass(frozen=True)
class _StaticLoss:
    block: _Block
    runner: StaticRunner
    batch_size: int

    def __call__(self, network: Network, plan: Tensor) -> Tensor:
        block, batch = self.block, self.runner.build_rows(plan)
        row_mask = batch.sequences.row_mask
        if block.fold is not None:
            network.encoder.exclude_fold(block.fold)
        weights = gather_rows(block.weights, batch.rows) * row_mask[:, None]
        targets = Targets(gather_rows(block.labels, batch.rows), weights, self.batch_size)
        logits = self.runner.run_head(network.head, network.encoder, batch, targets)
        encoder_loss = network.encoder.compute_extra_loss(batch.questions, row_mask)
        return targets.log_loss(logits) + (encoder_loss + network.head.extra_loss())


class _Training:
    def __init__(
        self,
        log: Log,
        build_inputs: Callable[[Log], HeadInputs],
        encoder: Encoder,
        batch_size: int,
        window_length: int,
        smoothing: float,
    ) -> None:
        self.catalog, self.items = log.catalog, log.catalog.items
        self.build_inputs = build_inputs
        self.units = encoder.get_unit_indices(log.catalog.items)
        self.batch_size = batch_size
        self.window_length = window_length
        self.smoothing = smoothing
        self.block_logs = _split_into_blocks(log, encoder)
        self.blocks: dict[int, _Block] = {}
        self.states: dict[int, HeadState] = {}
        self.last_block_index = -1

    def plan(self, block_index: int, rng: np.random.Generator | None = None) -> list[Window]:
        return plan_windows(
            self.block_logs[block_index][0], self.batch_size, self.window_length, rng
        )

    def _load_block(self, block_index: int) -> _Block:
        if block_index not in self.blocks:
            log, fold = self.block_logs[block_index]
            inputs = self.build_inputs(log)
            labels, weights = _compute_targets(inputs, self.smoothing)
            self.blocks[block_index] = _Block(inputs, labels, weights, fold)
        return self.blocks[block_index]

    def iterate_eager(
        self, rng: np.random.Generator, rank: int, process_count: int
    ) -> Iterator[_EagerBatch]:
        self.states.clear()
        for block_index in rng.permutation(len(self.block_logs)):
            if block_index not in self.blocks:
                # The last batch still references its block, so keeping that adds no peak memory.
                self.blocks = {i: b for i, b in self.blocks.items() if i == self.last_block_index}
            block, self.last_block_index = self._load_block(block_index), block_index
            for window in self.plan(block_index, rng):
                yield _EagerBatch(block, window.get_shard(rank, process_count))

    def compute_eager_loss(self, network: Network, batch: _EagerBatch) -> Tensor:
        block, window = batch
        previous_state = self.states.pop(window.group, None)
        if block.fold is not None:
            network.encoder.exclude_fold(block.fold)
        _, rows = ragged.concatenate_ranges(window.starts, window.stops)
        labels, weights = gather_rows(block.labels, rows), gather_rows(block.weights, rows)
        targets = Targets(labels, weights, self.batch_size)
        arguments = network.head, self.items, self.units, network.encoder
        _, logits, state = block.inputs.run(
            *arguments, window, previous_state, targets, embed_skills=network.encoder.embed_skills
        )
        if window.continues:
            self.states[window.group] = {name: tensor.detach() for name, tensor in state.items()}
        questions = block.inputs.log.question[rows]
        extra_loss = network.encoder.compute_extra_loss(questions) + network.head.extra_loss()
        return targets.log_loss(logits) + extra_loss

    def iterate_static(self, rng: np.random.Generator, graphs: CudaGraphs) -> Iterator[StaticBatch]:
        """Yield static batches equal to `iterate_eager`'s. Blocks stay cached while memory
        allows."""
        for block_index in rng.permutation(len(self.block_logs)):
            if block_index not in self.blocks and graphs.is_memory_low():
                graphs.clear()
                self.blocks.clear()
            block, windows = self._load_block(block_index), self.plan(block_index, rng)
            loss = self._prepare_loss(block, windows)
            for plan in loss.runner.upload_plans(windows):
                yield StaticBatch(loss, plan)

    def sample(self) -> list[tuple[_EagerBatch, StaticBatch]]:
        """Return two batches, each in eager and static form, on which to verify a capture.

        They are the first two windows of the longest histories, so that a state is carried. They
        have half their students, so that a head that reads the padding is detected.
        """
        self.states.clear()
        block, windows = self._load_block(0), self.plan(0, np.random.default_rng(0))
        loss = self._prepare_loss(block, windows)
        first_two = (2 * sorted(windows, key=lambda window: window.group))[:2]
        pair = [window.get_shard(-window.group, 2) for window in first_two]
        plans = loss.runner.upload_plans(pair)
        return [
            (_EagerBatch(block, window), StaticBatch(loss, plan))
            for window, plan in zip(pair, plans, strict=True)
        ]

    @cached_property
    def tags(self) -> Tags:
        return Tags(self.catalog.build_tag_matrix(with_null_skill=True))

    def _prepare_loss(self, block: _Block, windows: list[Window]) -> _StaticLoss:
        """Return the loss for `windows`. Exceeding the capacity enlarges it, and forces a
        recapture."""
        required = Capacity.measure(windows)
        if block.runner is None:
            device_block = DeviceBlock(block.inputs, self.units, self.tags)
            block.runner = StaticRunner(device_block, required.add_margin())
        elif not block.runner.can_hold(required):
            capacity = Capacity(*map(max, required.add_margin(), block.runner.capacity))
            block.runner.states.clear()
            block.runner = StaticRunner(block.runner.block, capacity)
        return _StaticLoss(block, block.runner, self.batch_size)


def _split_into_blocks(log: Log, encoder: Encoder) -> list[tuple[Log, int | None]]:
    """Return the shards of `log`, each with its students' fold, or None if `encoder` has none."""
    student_folds = encoder.get_student_folds(log)
    if student_folds is None:
        return [(block, None) for block in log.iter_blocks(_TRAINING_BLOCK)]
    return [
        (block, fold)
        for fold in np.unique(student_folds).tolist()
        for block in log.take(np.flatnonzero(student_folds == fold)).iter_blocks(_TRAINING_BLOCK)
    ]


def _compute_targets(inputs: HeadInputs, smoothing: float) -> tuple[Tensor, Tensor]:
    """Return each row's target probability and its weight in the loss."""
    is_target = upload(inputs.log.is_target[:, None], inputs.answers.device)
    labels = inputs.answers[:, :1] * (1 - smoothing) + smoothing / 2
    if inputs.teacher_probabilities is None:
        return labels, is_target.to(labels.dtype)
    return torch.where(is_target, labels, inputs.teacher_probabilities), torch.ones_like(labels)


def build_training_task(
    name: str,
    log: Log,
    build_inputs: Callable[[Log], HeadInputs],
    encoder: Encoder,
    batch_size: int,
    *,
    warm_start: bool = False,
    window_length: int | None = None,
) -> Task[Network, _EagerBatch]:
    """Return the task that trains on `log`, in batches of about `batch_size` answers.

    Args:
        warm_start: Whether the network was trained on other answers, which label smoothing would
            undo.
        window_length: How many answers back gradients reach. By default it grows with `batch_size`.
    """
    # On hard labels that are all equal, training would drive the probabilities to 0 or 1.
    smoothing = 0.0 if warm_start else compute_pseudo_count_fraction(log.correct[log.is_target])
    window_length = window_length or choose_window_length(batch_size)
    training = _Training(log, build_inputs, encoder, batch_size, window_length, smoothing)
    step_count = sum(len(training.plan(index)) for index in range(len(training.block_logs)))
    static = StaticTask[Network, _EagerBatch](training.iterate_static, training.sample)
    task = Task(name, training.iterate_eager, training.compute_eager_loss, step_count)
    return replace(task, static=static, loss_divisor=len(log) / batch_size)
