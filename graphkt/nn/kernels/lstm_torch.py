"""`lstm_scan` in plain torch: the reference for the kernels, and the fallback without them."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from graphkt.nn.recurrence import scan
from graphkt.nn.sequences import Sequences, StaticSequences, upload
from graphkt.utils import ragged


def scan_lstm_torch(
    gates: Tensor, weight: Tensor, sequences: Sequences, state: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the result of `lstm_scan` without an `index`, on any device."""

    def update_state(gates: Tensor, state: Tensor) -> Tensor:
        hidden, cell = state.chunk(2, 1)
        i, f, g, o = torch.addmm(gates, hidden, weight).chunk(4, 1)
        cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
        return torch.cat([o.sigmoid() * cell.tanh(), cell], 1)

    if not isinstance(sequences, StaticSequences):
        return _scan_packed(gates, weight, sequences, state)
    visible_states, last_state = scan(update_state, gates, sequences, state)
    return visible_states[:, : len(weight)], last_state


def _scan_packed(
    gates: Tensor, weight: Tensor, sequences: Sequences, state: Tensor
) -> tuple[Tensor, Tensor]:
    """Run the scan on torch's LSTM, which is cuDNN on a GPU and needs the lengths on the host."""
    width, device = len(weight), gates.device
    if not len(gates):
        return gates[:0, :width] + weight.sum(), state
    row_order, batch_sizes = sequences.time_major()
    nonempty_sequences = upload(sequences.longest_first[: batch_sizes[0]], device)
    inputs = gates.index_select(0, upload(row_order, device))
    initial_state = tuple(
        half[None].contiguous() for half in state.index_select(0, nonempty_sequences).chunk(2, 1)
    )
    # The input projections are precomputed, so the input weights are the identity.
    weights = {
        "weight_ih_l0": torch.eye(4 * width, dtype=gates.dtype, device=device),
        "weight_hh_l0": weight.T.clone(memory_format=torch.contiguous_format),
    }
    lstm = nn.LSTM(4 * width, width, bias=False, device="meta").train(torch.is_grad_enabled())
    packed = PackedSequence(inputs, torch.from_numpy(batch_sizes))
    hidden, last_state = torch.func.functional_call(lstm, weights, (packed, initial_state))

    # A row gets the output of the row before its horizon or, in the first step, the initial state.
    sequence_index = ragged.compute_list_indices(sequences.offsets)
    is_first_step = sequences.horizon == sequences.offsets[sequence_index]
    source_index = np.where(
        is_first_step, len(row_order) + sequence_index, np.argsort(row_order)[sequences.horizon - 1]
    )
    output = torch.cat([hidden.data, state[:, :width]]).index_select(
        0, upload(source_index, device)
    )
    return output, state.index_copy(0, nonempty_sequences, torch.cat(last_state, 2)[0])
