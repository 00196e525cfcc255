"""The layout of a batch: several students' rows, concatenated without padding."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from graphkt.errors import CaptureError
from graphkt.utils import ragged

Index = np.ndarray | Tensor  # on the host or, in a static batch, on the device
_MAX_PINNED_BYTES = 1 << 24  # pinning more takes longer than the copy, and is never released


def upload(values: Index, device: torch.device) -> Tensor:
    """Return `values` on `device`. A small array is copied to a CUDA device asynchronously."""
    if isinstance(values, Tensor):
        return values
    tensor = torch.from_numpy(values)
    if device.type == "cuda" and values.nbytes <= _MAX_PINNED_BYTES:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)  # elsewhere, an asynchronous copy could read a freed array


class SequenceLayout(NamedTuple):
    """`Sequences` as tensors: its `offsets` and `horizon`, and the sequence that owns each row."""

    offsets: Tensor
    horizon: Tensor
    owners: Tensor


@dataclass(frozen=True, eq=False)
class Sequences:
    """The rows of each student, and the rows that each may see. Its arrays are on the host.

    Sequence b owns the rows `offsets[b]:offsets[b + 1]`. Row t is predicted from the rows of its
    sequence before `horizon[t]`, the first row of its step.

    >>> Sequences.from_lengths([2, 3]).horizon
    array([0, 1, 2, 3, 4])
    """

    offsets: np.ndarray
    horizon: np.ndarray

    @classmethod
    def from_lengths(cls, lengths: list[int] | np.ndarray) -> "Sequences":
        """Return sequences in which each row sees all the rows before it."""
        offsets = ragged.compute_offsets(np.asarray(lengths))
        return cls(offsets, np.arange(offsets[-1]))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def get_layout(self, device: torch.device) -> SequenceLayout:
        """Return `offsets`, `horizon` and each row's sequence, `owners`, as tensors on `device`.

        Unlike the arrays, these may be read in a step that is captured on a GPU.
        """
        arrays = (self.offsets, self.horizon, ragged.compute_list_indices(self.offsets))
        return SequenceLayout(*(upload(a.astype(np.int64, copy=False), device) for a in arrays))

    def split_steps(self) -> "Sequences":
        """Return the same sequences, with each row as a step of its own."""
        return Sequences.from_lengths(self.lengths)

    @cached_property
    def has_steps(self) -> bool:
        """Whether any step has several rows."""
        return bool((self.horizon != np.arange(len(self.horizon))).any())

    @cached_property
    def lengths(self) -> np.ndarray:
        return self.offsets[1:] - self.offsets[:-1]

    @cached_property
    def longest_first(self) -> np.ndarray:
        return np.argsort(-self.lengths, kind="stable")

    def check(self, rows: int) -> None:
        """Raise `ValueError` unless the layout is valid for `rows` rows.

        The compiled scans do not check their indices.
        """
        is_partition = self.offsets[0] == 0 and (self.lengths >= 0).all()
        if not (is_partition and self.offsets[-1] == len(self.horizon) == rows):
            raise ValueError(f"the sequences do not cover the input's {rows} rows")
        if not self._horizon_is_valid:
            raise ValueError("each horizon must be the first row of a step within its own sequence")

    @cached_property
    def _horizon_is_valid(self) -> bool:
        is_step_start = self.horizon == np.arange(len(self.horizon))
        is_same_step = self.horizon[1:] == self.horizon[:-1]
        return bool(
            is_step_start[self.offsets[:-1][self.lengths > 0]].all()
            and (is_step_start[1:] | is_same_step).all()
        )

    def time_major(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows in the order of a `PackedSequence`, and the row count at each time."""
        position = np.arange(self.offsets[-1]) - self.offsets[:-1].repeat(self.lengths)
        rank = np.argsort(self.longest_first).repeat(self.lengths)
        return np.lexsort((rank, position)), np.bincount(position)


class StaticSequences(Sequences):
    """Sequences on a device, with shapes that do not depend on the batch.

    Unused sequences are empty. The rows from `offsets[-1]` on are padding: each is a step of its
    own and counts as the last sequence's, which is always empty.

    Attributes:
        max_length: An upper bound of the sequences' lengths.
        carried_count: Only the sequences before this index carry a state between batches.
    """

    def __init__(
        self, layout: SequenceLayout, max_length: int, has_steps: bool, carried_count: int = 0
    ) -> None:
        self.layout = layout
        self.max_length = max_length
        self.has_steps = has_steps
        self.carried_count = carried_count

    @property
    def offsets(self) -> np.ndarray:  # type: ignore[override]
        raise CaptureError("it reads the host arrays of batch.sequences, not get_layout(device)")

    horizon = offsets  # type: ignore[assignment]

    def __len__(self) -> int:
        return len(self.layout.offsets) - 1

    def __repr__(self) -> str:
        return f"StaticSequences({len(self)} sequences, {len(self.layout.horizon)} rows)"

    def get_layout(self, device: torch.device) -> SequenceLayout:
        return self.layout

    def split_steps(self) -> Sequences:
        layout = self.layout._replace(horizon=self.row_index)
        return StaticSequences(layout, self.max_length, False, self.carried_count)

    @cached_property
    def row_index(self) -> Tensor:
        return torch.arange(len(self.layout.horizon), device=self.layout.horizon.device)

    @cached_property
    def row_mask(self) -> Tensor:
        """False for the padding."""
        return self.row_index < self.layout.offsets[-1]

    def check(self, rows: int) -> None:
        if rows != len(self.layout.horizon):
            raise ValueError(f"the sequences do not cover the input's {rows} rows")
