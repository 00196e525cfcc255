"""A `PackedContext` for a static batch, computed on its device."""

from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad

from graphkt.nn.layers import gather_rows
from graphkt.nn.packed_context import ContextLayout, PackedContext
from graphkt.nn.sequences import StaticSequences


class StaticPackedContext(PackedContext):
    """The entries are the rows, and then `context` slots for each sequence that carries a state.

    In the padded form each row is a sequence of its own with `context` keys, so that its size does
    not depend on how the rows are divided.
    """

    def __init__(self, sequences: StaticSequences, starts: Tensor, context: int) -> None:
        offsets, horizon, owners = sequences.layout
        self.context = context
        self.carried_count = carried_count = sequences.carried_count
        self.row_count = len(horizon)
        self.entry_count = self.row_count + carried_count * context
        self.lags = torch.arange(context, 0, -1, device=starts.device)  # of slots before the end
        memory_lengths = starts.clamp(max=context)
        shifts = memory_lengths.cumsum(0)
        row_starts = offsets[:-1] + shifts
        sequence_starts = row_starts - memory_lengths
        self.carried_starts = sequence_starts[:carried_count, None]
        self.carried_stops = (offsets[1:] + shifts)[:carried_count, None]

        shift = shifts[owners]
        position, horizon = sequences.row_index + shift, horizon + shift
        slot_positions = row_starts[:carried_count, None] - self.lags
        # Unfilled slots are all written to one unused position.
        slot_positions = slot_positions.where(
            slot_positions >= self.carried_starts, self.entry_count
        )
        entries = torch.arange(self.entry_count, device=starts.device)
        entry = entries.new_zeros(self.entry_count + 1)
        entry.scatter_(0, torch.cat([position, slot_positions.flatten()]), entries)
        first = sequence_starts[owners].maximum(horizon - context)
        self.layout = ContextLayout(
            entry, position, horizon, first.where(sequences.row_mask, horizon)
        )

    def get_layout(self, device: torch.device) -> ContextLayout:
        return self.layout

    @property
    def slot_count(self) -> int:
        return self.context

    def pack_entries(self, written: Tensor, memory: Tensor) -> Tensor:
        if not len(memory):
            return pad(written, (0, 0, 0, self.entry_count - self.row_count))
        return torch.cat([written, memory[: self.carried_count].flatten(0, 1)])

    def extract_memory(self, entries: Tensor, slot_count: int) -> Tensor:
        index, is_filled = self._memory_slots
        return gather_rows(entries, index).unflatten(0, is_filled.shape[:2]) * is_filled

    @cached_property
    def _memory_slots(self) -> tuple[Tensor, Tensor]:
        positions = self.carried_stops - self.lags
        return self._find_entries(positions), (positions >= self.carried_starts)[:, :, None]

    def _find_entries(self, positions: Tensor) -> Tensor:
        return gather_rows(self.layout.entry, positions.flatten().clamp(min=0))

    def pad_rows(self, rows: Tensor) -> Tensor:
        return rows[:, None]

    def unpad_rows(self, padded: Tensor) -> Tensor:
        return padded[:, 0]

    def pad_entries(self, entries: Tensor) -> Tensor:
        positions = self.layout.horizon[:, None] - self.lags
        return gather_rows(entries, self._find_entries(positions)).unflatten(0, positions.shape)

    def compute_distance(self, device: torch.device) -> Tensor:
        key_counts = self.layout.horizon - self.layout.first
        return (self.lags * (self.lags <= key_counts[:, None]))[:, None]
