"""Windows of a log as batches of static shape, which a device builds from a small plan."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from graphkt.errors import CaptureError
from graphkt.log.batches import Window
from graphkt.nn.heads.base import POSITION, Head, HeadState, Targets
from graphkt.nn.layers import gather_rows
from graphkt.nn.question_ids import QuestionIds
from graphkt.nn.sequences import SequenceLayout, StaticSequences, upload
from graphkt.nn.static_ids import BlockIds, StaticQuestionIds
from graphkt.nn.tags import Tags
from graphkt.sequential.runner import HeadInputs

# The rows of a plan. Each has a column for each sequence, and one more for the last offset.
_OFFSET, _SHIFT, _POSITION, _READ_SLOT, _WRITE_SLOT = _PLAN_ROWS = range(5)
_NO_SLOT = 0  # read by a history's first window, and written by its last


class Capacity(NamedTuple):
    """The sizes of the largest batch that a CUDA graph can hold."""

    row_count: int
    plan_width: int  # the sequences, a last one that stays empty, and 1
    max_length: int
    carried_count: int  # sequences with a state from or for another window
    slot_count: int  # such states in the whole block

    @classmethod
    def measure(cls, windows: list[Window]) -> "Capacity":
        lengths = [window.stops - window.starts for window in windows]
        carried = {window.group: len(window.students) for window in windows if window.continues}
        return cls(
            row_count=int(max(window_lengths.sum() for window_lengths in lengths)),
            plan_width=max(map(len, lengths)) + 2,
            max_length=int(np.concatenate(lengths).max()),
            carried_count=max(carried.values(), default=0),
            slot_count=sum(carried.values()) + 1,
        )

    def add_margin(self) -> "Capacity":
        """Return a larger capacity, for the windows of later epochs, which are grouped
        differently."""
        rows, width, length, carried, slots = self
        return Capacity(
            row_count=(rows + rows // 32) // 16 * 16 + 16,
            plan_width=(width + width // 8) // 16 * 16 + 16,
            max_length=length + length // 16 + 1,
            carried_count=min(carried + carried // 4 + 1, width),
            slot_count=slots + slots // 4 + 1,
        )


@dataclass(frozen=True, eq=False)
class DeviceBlock:
    """The data that the batches of `inputs.log` read, on the device.

    Attributes:
        units: For each question, the index of its vector.
    """

    inputs: HeadInputs
    units: np.ndarray
    tags: Tags

    @cached_property
    def unit_count(self) -> int:
        return int(self.units.max()) + 1

    @cached_property
    def columns(self) -> Tensor:
        """`[3, rows]`: each row's question, its unit, and its distance from its horizon."""
        log = self.inputs.log
        lags = np.arange(len(log.question)) - log.horizon
        columns = np.stack([log.question, self.units[log.question], lags], dtype=np.int64)
        return upload(columns, self.inputs.answers.device)

    @cached_property
    def has_steps(self) -> bool:
        horizon = self.inputs.log.horizon
        return bool((horizon != np.arange(len(horizon))).any())

    @cached_property
    def times(self) -> Tensor | None:
        times = self.inputs.log.times
        return None if times is None else upload(times.copy(), self.inputs.answers.device)

    @cached_property
    def ids(self) -> BlockIds:
        log = self.inputs.log
        positions = log.horizon - log.offsets[log.student]
        ids = QuestionIds(log.catalog.items, log.question)
        return BlockIds(ids, log.student, positions, self.tags)


class StaticRows(NamedTuple):
    """A batch. Its padding rows repeat its first row."""

    plan: Tensor
    sequences: StaticSequences
    rows: Tensor  # in the block
    questions: Tensor
    units: Tensor


class StaticRunner:
    """Runs a head on a block's batches of one capacity, and carries their states."""

    def __init__(self, block: DeviceBlock, capacity: Capacity) -> None:
        self.block = block
        self.capacity = capacity
        self.device = block.inputs.answers.device
        self.row_index = torch.arange(capacity.row_count, device=self.device)
        self.states: HeadState = {}  # by slot

    def can_hold(self, capacity: Capacity) -> bool:
        return all(
            needed <= available for needed, available in zip(capacity, self.capacity, strict=True)
        )

    def upload_plans(self, windows: list[Window]) -> Tensor:
        """Return the plans of `windows` on the device, `[windows, 5, plan_width]`."""
        plans = np.zeros((len(windows), len(_PLAN_ROWS), self.capacity.plan_width), np.int64)
        first_rows = self.block.inputs.log.offsets
        slots: dict[int, np.ndarray] = {}
        next_slot = _NO_SLOT + 1
        for plan, window in zip(plans, windows, strict=True):
            count = len(window.students)
            plan[_OFFSET, 1 : count + 1] = window.stops - window.starts
            plan[_SHIFT, :count] = window.starts
            plan[_POSITION, :count] = window.starts - first_rows[window.students]
            plan[_READ_SLOT, :count] = slots.get(window.group, _NO_SLOT)
            if window.continues:
                if window.group not in slots:
                    slots[window.group] = np.arange(next_slot, next_slot + count)
                    next_slot += count
                plan[_WRITE_SLOT, :count] = slots[window.group]
        lengths = plans[:, _OFFSET, 1:]
        first_row = plans[np.arange(len(plans)), _SHIFT, lengths.astype(bool).argmax(1)]
        plans[:, _OFFSET] = plans[:, _OFFSET].cumsum(1)
        plans[:, _SHIFT] -= plans[:, _OFFSET]
        plans[:, _SHIFT, -2] = first_row.clip(max=first_rows[-1] - 1)  # for the padding
        return upload(plans, self.device)

    def build_rows(self, plan: Tensor) -> StaticRows:
        offsets, index, capacity = plan[_OFFSET], self.row_index, self.capacity
        owners = torch.searchsorted(offsets[1:-1], index, right=True)
        row_mask = index < offsets[-1]
        rows = torch.addcmul(plan[_SHIFT][owners], index, row_mask)
        questions, units, lags = self.block.columns[:, rows]
        has_steps = self.block.has_steps
        horizon = index - lags * row_mask if has_steps else index
        layout = SequenceLayout(offsets, horizon, owners)
        sequences = StaticSequences(layout, capacity.max_length, has_steps, capacity.carried_count)
        sequences.row_index, sequences.row_mask = index, row_mask
        return StaticRows(plan, sequences, rows, questions, units)

    def run_head(
        self,
        head: Head,
        vectors: Callable[[Tensor], Tensor],
        batch: StaticRows,
        targets: Targets | None = None,
    ) -> Tensor:
        """Return the logits of `batch`, `[rows, members]`. `vectors` maps units to vectors."""
        if not head.is_capturable:
            raise CaptureError(f"{type(head).__name__}.is_capturable is False")
        block, rows = self.block, batch.rows
        units, index = self._find_distinct(batch.units)
        features, times = (
            None if column is None else gather_rows(column, rows)
            for column in (block.inputs.features, block.times)
        )
        logits, state = head(
            vectors(units),
            gather_rows(block.inputs.answers, rows),
            batch.sequences,
            self._read_state(head, batch.plan),
            index,
            features=features,
            times=times,
            ids=StaticQuestionIds(block.ids, rows, batch.questions),
            targets=targets,
        )
        self._write_state(state, batch.plan)
        return logits[:, None] if logits.ndim == 1 else logits  # type: ignore[no-any-return]

    def _find_distinct(self, units: Tensor) -> tuple[Tensor, Tensor]:
        """Return a table that contains all `units`, and the index of each in that table."""
        unit_count = self.block.unit_count
        if unit_count <= len(units):
            return self.row_index[:unit_count], units
        ranks = units.new_zeros(unit_count).index_fill_(0, units, 1).cumsum(0)
        index = ranks[units] - 1
        return torch.zeros_like(units).scatter_(0, index, units), index

    def _read_state(self, head: Head, plan: Tensor) -> HeadState:
        """Return the state before the batch that `plan` describes.

        A tensor of `initial_state` has a row for each sequence. Any other, such as a memory of
        `Contexts`, has rows only for the sequences that may carry a state.
        """
        slots, initial = plan[_READ_SLOT, :-1], head.initial_state()
        state = {POSITION: plan[_POSITION, :-1]}
        for name, initial_value in initial.items():
            if name not in self.states:
                self.states[name] = initial_value.new_zeros(
                    self.capacity.slot_count, *initial_value.shape
                )
            is_first = (slots == _NO_SLOT).view(-1, *[1] * initial_value.ndim)
            state[name] = initial_value.where(is_first, gather_rows(self.states[name], slots))
        for name, stored in self.states.items():
            if name not in initial:
                state[name] = gather_rows(stored, slots[: self.capacity.carried_count])
        return state

    @torch.no_grad()
    def _write_state(self, state: HeadState, plan: Tensor) -> None:
        count = self.capacity.carried_count
        for name, tensor in state.items():
            if name not in self.states:
                self.states[name] = tensor.new_zeros(self.capacity.slot_count, *tensor.shape[1:])
            self.states[name].index_copy_(0, plan[_WRITE_SLOT, :count], tensor[:count])
