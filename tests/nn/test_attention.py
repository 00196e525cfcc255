"""`scan`, `Context` and `Attention`, against one row at a time."""

import numpy as np
import pytest
import torch

from graphkt import nn
from graphkt.utils import ragged

LENGTHS = [9, 0, 23, 1]


@pytest.fixture
def sequences():
    torch.manual_seed(0)
    offsets = ragged.compute_offsets(np.array(LENGTHS))
    is_step_start = np.random.default_rng(0).random(offsets[-1]) < 0.6
    is_step_start[offsets[:-1]] = True
    return nn.Sequences(offsets, ragged.find_run_starts(is_step_start).astype(np.int64))


def test_scan_gives_each_row_the_state_before_its_step(sequences):
    cell, inputs, start = torch.nn.GRUCell(3, 5), torch.randn(33, 3), torch.randn(4, 5)
    visible_states, last = nn.scan(cell, inputs, sequences, start)
    for student, (first, stop) in enumerate(
        zip(sequences.offsets, sequences.offsets[1:], strict=False)
    ):
        states = [start[student]]
        for row in range(first, stop):
            states.append(cell(inputs[row], states[-1]))
            torch.testing.assert_close(visible_states[row], states[sequences.horizon[row] - first])
        torch.testing.assert_close(last[student], states[-1])


class AttentionHead(nn.Head):
    def __init__(self):
        super().__init__()
        self.attention = nn.Attention(8, heads=2)

    def initial_state(self):
        return {"memory": torch.zeros(6, 8)}

    def trace(self, batch, state):
        self.positions = batch.positions
        context = nn.Context(batch, batch.answers, state["memory"])
        return self.attention(batch.questions, context), {"memory": context.memory}


def compute_attention(attention, query, history):
    """Return the reference output for one `query` and its `history`."""
    reads = torch.zeros(2, 4)
    for head, slope in enumerate([2**-4, 2**-8] if len(history) else []):
        columns = slice(4 * head, 4 * head + 4)
        scores = attention.key(history)[:, columns] @ attention.query(query)[columns] / 2
        weights = (scores - slope * torch.arange(len(history)).flip(0)).softmax(0)
        reads[head] = weights @ attention.value(history)[:, columns]
    return attention.out(reads.flatten())


@pytest.mark.parametrize("scale", [1, 100])
def test_attention_reads_the_last_answers_before_each_step_and_no_other(sequences, scale):
    head, queries = AttentionHead(), scale * torch.randn(33, 8)
    written = torch.randn(33, 8, requires_grad=True)
    actual, _ = head(queries, written, sequences)
    starts = sequences.offsets[ragged.compute_list_indices(sequences.offsets)]
    expected = torch.stack(
        [
            compute_attention(head.attention, query, written[max(first, stop - 6) : stop])
            for query, first, stop in zip(queries, starts, sequences.horizon, strict=True)
        ]
    )
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    gradients = (torch.autograd.grad(y.sin().sum(), written) for y in (actual, expected))
    torch.testing.assert_close(*gradients, atol=2e-3, rtol=2e-3)


def test_attention_resumes_from_fixed_size_state():
    head, queries, written = AttentionHead(), torch.randn(20, 8), torch.randn(20, 8)
    expected, _ = head(queries, written, nn.Sequences.from_lengths([20]))
    state, parts = None, []
    for rows in torch.arange(20).split([1, 3, 9, 7]):
        part, state = head(
            queries[rows], written[rows], nn.Sequences.from_lengths([len(rows)]), state
        )
        parts.append(part)
        assert state["memory"].shape == (1, 6, 8)
        assert head.positions.tolist() == rows.tolist()
    torch.testing.assert_close(torch.cat(parts), expected)
