"""The packed layout of a batch's rows and of the earlier answers that they may attend to."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from graphkt.nn.layers import gather_rows
from graphkt.nn.sequences import Sequences, upload
from graphkt.utils import ragged


class ContextLayout(NamedTuple):
    """A `PackedContext` as tensors. Row t sees the positions from `first[t]` up to `horizon[t]`."""

    entry: Tensor
    position: Tensor
    horizon: Tensor
    first: Tensor


class PackedContext:
    """Each sequence's answers in memory and then its rows, with all sequences concatenated.

    A row may see the `context` positions before its horizon. Tensors hold *entries*: the batch's
    rows, and after them the answers in memory. So they need neither padding nor reordering.

    Args:
        starts: How many answers each sequence had before the batch.

    Attributes:
        offsets: Sequence b has the positions `offsets[b]:offsets[b + 1]`.
        entry: The entry at each position.
        position, horizon: Each row's position, and that of the first row of its step.
    """

    def __init__(self, sequences: Sequences, starts: np.ndarray, context: int) -> None:
        row_count = len(sequences.horizon)
        sequences.check(row_count)
        self.sequences = sequences
        self.context = context
        self.memory_lengths = np.minimum(starts, context)
        self.lengths = self.memory_lengths + sequences.lengths
        self.offsets = ragged.compute_offsets(self.lengths)
        shift = np.cumsum(self.memory_lengths).repeat(sequences.lengths)
        self.position = np.arange(row_count) + shift
        self.horizon = sequences.horizon + shift
        first = self.offsets[:-1]
        _, memory_positions = ragged.concatenate_ranges(first, first + self.memory_lengths)
        self.entry = np.empty(self.offsets[-1], np.int64)
        self.entry[np.concatenate([self.position, memory_positions])] = np.arange(len(self.entry))
        self.row_count, self.entry_count = row_count, len(self.entry)

    def get_layout(self, device: torch.device) -> ContextLayout:
        sequence_starts = self.offsets[:-1].repeat(self.sequences.lengths)
        first = np.maximum(sequence_starts, self.horizon - self.context)
        arrays = self.entry, self.position, self.horizon, first
        return ContextLayout(*(upload(values, device) for values in arrays))

    @property
    def slot_count(self) -> int:
        """The slots of a memory: fixed for one learner, and trimmed for many short histories."""
        longest = int(self.lengths.max(initial=0))
        return self.context if len(self.sequences) == 1 else min(longest, self.context)

    def pack_entries(self, written: Tensor, memory: Tensor) -> Tensor:
        """Pack `written`, `[rows, dim]`, and `memory`, `[sequences, slots, dim]`, into entries."""
        if not self.memory_lengths.any():
            return written
        slots = _index_last_slots(self.memory_lengths, memory.shape[1])
        return torch.cat([written, gather_rows(memory.flatten(0, 1), slots)])

    def extract_memory(self, entries: Tensor, slot_count: int) -> Tensor:
        """Return `[sequences, slot_count, dim]`: each sequence's last `entries`, left-padded."""
        counts = np.minimum(self.lengths, slot_count)
        positions = ragged.concatenate_ranges(self.offsets[1:] - counts, self.offsets[1:])[1]
        newest = gather_rows(entries, self.entry[positions])
        slots = _index_last_slots(counts, slot_count)
        return _scatter_rows(newest, slots, (len(counts), slot_count))

    # The padded form, for attention in plain torch.

    def pad_rows(self, rows: Tensor) -> Tensor:
        """Pad `rows` from `[rows, dim]` to `[sequences, longest, dim]`."""
        return _scatter_rows(rows, self._row_slots, self._padded_horizon.shape)

    def unpad_rows(self, padded: Tensor) -> Tensor:
        return gather_rows(padded.flatten(0, 1), self._row_slots)

    def pad_entries(self, entries: Tensor) -> Tensor:
        """Pad `entries` to `[sequences, keys, dim]`, up to the furthest horizon."""
        counts = np.minimum(self.lengths, self._key_count)
        positions = ragged.concatenate_ranges(self.offsets[:-1], self.offsets[:-1] + counts)[1]
        visible_entries = gather_rows(entries, self.entry[positions])
        slots = _index_first_slots(counts, self._key_count)
        return _scatter_rows(visible_entries, slots, (len(counts), self._key_count))

    def compute_distance(self, device: torch.device) -> Tensor:
        """Return `[sequences, longest, keys]`: each key's distance to the row's step, from 1."""
        horizon = upload(self._padded_horizon, device)
        return horizon[:, :, None] - torch.arange(self._key_count, device=device)

    def is_visible(self, distance: Tensor) -> Tensor:
        return (distance > 0) & (distance <= self.context)

    @cached_property
    def _row_slots(self) -> np.ndarray:
        lengths = self.sequences.lengths
        return _index_first_slots(lengths, lengths.max(initial=1))

    @cached_property
    def _padded_horizon(self) -> np.ndarray:
        lengths = self.sequences.lengths
        horizon = np.zeros((len(lengths), lengths.max(initial=1)), np.int64)
        horizon.flat[self._row_slots] = self.horizon - self.offsets[:-1].repeat(lengths)
        return horizon

    @cached_property
    def _key_count(self) -> int:
        return int(self._padded_horizon.max(initial=1))


def _index_first_slots(counts: np.ndarray, width: int) -> np.ndarray:
    """Return the flat indices of the first `counts[b]` slots in each row b of a table."""
    starts = np.arange(len(counts)) * width
    return ragged.concatenate_ranges(starts, starts + counts)[1]


def _index_last_slots(counts: np.ndarray, width: int) -> np.ndarray:
    return _index_first_slots(counts, width) + (width - counts).repeat(counts)


def _scatter_rows(rows: Tensor, slots: np.ndarray, shape: tuple[int, ...]) -> Tensor:
    table = rows.new_zeros(shape[0] * shape[1], rows.shape[1])
    return table.index_copy_(0, upload(slots, rows.device), rows).unflatten(0, shape)
