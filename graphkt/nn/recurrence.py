"""Any recurrence over sequences without padding."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from graphkt.nn.layers import gather_rows
from graphkt.nn.sequences import Sequences, StaticSequences


def scan(
    cell: Callable[[Tensor, Tensor], Tensor], inputs: Tensor, sequences: Sequences, state: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the state that each row may see, `[rows, ...]`, and each sequence's last state.

    Args:
        cell: Returns the next states from some rows' inputs and states, as `nn.GRUCell` does.
        inputs: `[rows, ...]`. They may hold the answers: no row sees its own step's.
        state: `[sequences, ...]`, before the first rows.
    """
    sequences.check(len(inputs))
    if isinstance(sequences, StaticSequences):
        return _scan_padded(cell, inputs, sequences, state)
    rows, batch_sizes = sequences.time_major()
    states = [state]
    current = gather_rows(state, sequences.longest_first)
    for step in gather_rows(inputs, rows).split(batch_sizes.tolist()) if len(rows) else ():
        current = cell(step, current[: len(step)])
        states.append(current)
    all_states = torch.cat(states)
    # The index in `all_states` of the state after each row. The initial states come first.
    state_index = np.append(len(sequences) + np.argsort(rows), 0)
    sequence_index = np.arange(len(sequences))
    owners = sequence_index.repeat(sequences.lengths)
    is_first_step = sequences.horizon == sequences.offsets[owners]
    visible_index = np.where(is_first_step, owners, state_index[sequences.horizon - 1])
    last_index = state_index[sequences.offsets[1:] - 1]
    final_index = np.where(sequences.lengths == 0, sequence_index, last_index)
    return gather_rows(all_states, visible_index), gather_rows(all_states, final_index)


def _scan_padded(
    cell: Callable[[Tensor, Tensor], Tensor],
    inputs: Tensor,
    sequences: StaticSequences,
    state: Tensor,
) -> tuple[Tensor, Tensor]:
    """Run `scan` for `max_length` rows of every sequence. States past its end are never read."""
    offsets, horizon, owners = sequences.layout
    sequence_count, length = len(sequences), sequences.max_length
    times = torch.arange(length, device=inputs.device)[:, None]
    rows = (offsets[:-1] + times).clamp(max=len(inputs) - 1)
    states = [state]
    for step in gather_rows(inputs, rows.flatten()).split(sequence_count):
        states.append(cell(step, states[-1]))
    all_states = torch.cat(states)
    visible_index = (horizon - offsets[owners]).clamp(max=length) * sequence_count + owners
    sequence_index = torch.arange(sequence_count, device=inputs.device)
    final_index = offsets.diff() * sequence_count + sequence_index
    return gather_rows(all_states, visible_index), gather_rows(all_states, final_index)
