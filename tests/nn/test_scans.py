"""The fused LSTM and memory scans against plain torch, dropout, and the heads built on them."""

import numpy as np
import pytest
import torch

from graphkt import nn
from graphkt.nn.kernels.lstm_torch import scan_lstm_torch
from graphkt.nn.kernels.memory import scan_memory_torch
from graphkt.nn.layers import Dropout
from graphkt.utils import ragged

LENGTHS = [[5, 0, 300, 1, 40], [1], [0, 0], [3] * 150]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture(autouse=True)
def _set_seed_and_two_threads():
    thread_count = torch.get_num_threads()
    torch.manual_seed(0)
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(thread_count)


def create_sequences(lengths):
    offsets = ragged.compute_offsets(np.array(lengths))
    starts_step = np.random.default_rng(0).random(offsets[-1]) < 0.7
    starts_step[offsets[:-1][np.array(lengths) > 0]] = True
    return nn.Sequences(offsets, ragged.find_run_starts(starts_step).astype(np.int64))


def assert_same_values_and_gradients(function, reference, inputs, device="cpu"):
    results = []
    for run, arguments in (
        (function, [x.to(device) for x in inputs]),
        (reference, [x.double() for x in inputs]),
    ):
        arguments = [x.detach().requires_grad_() for x in arguments]
        outputs = run(*arguments)
        total = sum((y * torch.arange(y.numel()).sin().view(y.shape).to(y)).sum() for y in outputs)
        results.append(
            [
                y.float().cpu()
                for y in (*outputs, *torch.autograd.grad(total, arguments, materialize_grads=True))
            ]
        )
    tolerance = 1e-4 if device == "cpu" else 1e-2  # cuDNN may multiply in TF32
    torch.testing.assert_close(*results, atol=tolerance, rtol=tolerance)


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("lengths", LENGTHS)
@pytest.mark.parametrize(("width", "has_table"), [(21, True), (64, False)])
def test_lstm_scan_equals_torch_lstm(device, lengths, width, has_table):
    sequences, row_count = create_sequences(lengths), sum(lengths)
    index = np.random.default_rng(0).permutation(row_count) % (9 if has_table else row_count + 1)
    inputs = (
        torch.randn(9 if has_table else row_count, 4 * width),
        torch.randn(width, 4 * width) / 8,
        torch.randn(len(lengths), 2 * width),
    )
    assert_same_values_and_gradients(
        lambda g, w, s: nn.lstm_scan(g, w, sequences, s, index),
        lambda g, w, s: scan_lstm_torch(g[index], w, sequences, s),
        inputs,
        device,
    )


def create_memory_inputs(lengths, slot_count=3, width=21):
    row_count = sum(lengths)
    return (
        torch.rand(row_count, slot_count),
        torch.rand(row_count, width),
        torch.randn(row_count, width),
        torch.randn(len(lengths), slot_count, width),
    )


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("lengths", LENGTHS)
@pytest.mark.parametrize(("slot_count", "width"), [(3, 21), (8, 128), (27, 24)])
def test_memory_scan_equals_plain_torch(device, lengths, slot_count, width):
    sequences = create_sequences(lengths)
    assert_same_values_and_gradients(
        lambda w, e, a, s: nn.memory_scan(w, e, a, sequences, s),
        lambda w, e, a, s: scan_memory_torch(w, e, a, sequences, s),
        create_memory_inputs(lengths, slot_count, width),
        device,
    )


def test_memory_scan_accepts_indexed_tables():
    sequences, (weight, erase, add, state) = (
        create_sequences([200, 90]),
        create_memory_inputs([200, 90]),
    )
    index = np.random.default_rng(0).integers(0, 7, len(weight))
    assert_same_values_and_gradients(
        lambda w, e, a, s: nn.memory_scan(w, e, a, sequences, s, index),
        lambda w, e, a, s: scan_memory_torch(w, e[index], a[index], sequences, s),
        (weight, erase[:7], add[:7], state),
    )
    with pytest.raises(IndexError):
        nn.memory_scan(weight, erase[:6], add[:6], sequences, state, index)


def test_memory_scan_sums_gradients_of_shared_initial_state():
    sequences, inputs = create_sequences([4, 9, 2]), create_memory_inputs([4, 9, 2])
    assert_same_values_and_gradients(
        lambda w, e, a, s: nn.memory_scan(w, e, a, sequences, s[0].expand(3, -1, -1))[:1],
        lambda w, e, a, s: scan_memory_torch(w, e, a, sequences, s[0].expand(3, -1, -1))[:1],
        inputs,
    )


def test_reference_memory_scan_matches_worked_example():
    weight, erase, add = (
        torch.tensor([[1.0, 0], [0.5, 0.5]]),
        torch.tensor([[0.5], [1]]),
        torch.tensor([[3.0], [2]]),
    )
    read, last = scan_memory_torch(
        weight, erase, add, nn.Sequences.from_lengths([2]), torch.tensor([[[2.0], [6]]])
    )
    assert read.flatten().tolist() == [2, 5]  # the first write leaves 2 × 0.5 + 3 = 4 and 6
    assert last.flatten().tolist() == [3, 4]


def test_memory_scan_saves_only_its_inputs_for_backward():
    inputs, saved_sizes = [x.requires_grad_() for x in create_memory_inputs([400], 30, 40)], []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda x: saved_sizes.append(x.numel()) or x, lambda x: x
    ):
        nn.memory_scan(*inputs[:3], nn.Sequences.from_lengths([400]), inputs[3])
    assert sum(saved_sizes) == sum(x.numel() for x in inputs)


def test_lstm_scan_rejects_invalid_indices():
    gates, weight, state = torch.zeros(3, 8), torch.zeros(2, 8), torch.zeros(1, 4)
    with pytest.raises(ValueError, match="do not cover"):
        nn.lstm_scan(gates, weight, nn.Sequences.from_lengths([4]), state)
    with pytest.raises(ValueError, match="horizon"):
        nn.lstm_scan(gates, weight, nn.Sequences(np.array([0, 3]), np.array([0, 2, 2])), state)
    with pytest.raises(IndexError):
        nn.lstm_scan(gates, weight, nn.Sequences.from_lengths([1]), state, np.array([3]))


@pytest.mark.slow
def test_dropout_is_unbiased_and_uncorrelated():
    first, second = (Dropout(0.3)(torch.ones(1000, 64)) for _ in range(2))
    assert first.mean() == pytest.approx(1, abs=0.01)
    assert (first == 0).float().mean() == pytest.approx(0.3, abs=0.01)
    for other in (second, first.roll(1, 0), first.roll(1, 1)):
        assert abs(np.corrcoef(first.flatten(), other.flatten())[0, 1]) < 0.02


def test_dkt_head_equals_lstm_on_answer_padded_vectors():
    head, lstm = nn.DKTHead(3, 5), torch.nn.LSTM(8, 5, bias=False)
    right, wrong = head.gates.right, head.gates.wrong
    lstm.weight_ih_l0.data = torch.cat(
        [right.weight, right.bias[:, None], wrong.weight, wrong.bias[:, None]], 1
    )
    lstm.weight_hh_l0.data = head.recurrent.data.T.contiguous()
    e, correct = torch.randn(9, 3), torch.randint(2, (9, 1)).float()
    padded = torch.nn.functional.pad(e, (0, 1), value=1)
    hidden = torch.cat(
        [torch.zeros(1, 5), lstm(torch.cat([padded * correct, padded * (1 - correct)], 1))[0][:-1]]
    )
    expected = (hidden * head.query(e)).sum(1) + head.easiness(e)[:, 0]
    torch.testing.assert_close(head(e, correct, nn.Sequences.from_lengths([9]))[0], expected)


@pytest.mark.parametrize(
    "create_head", [lambda: nn.DKTHead(3, 5, hidden_layer=True), lambda: nn.DKVMNHead(3, 5, 4)]
)
def test_head_resumes_from_state_and_accepts_indexed_table(create_head):
    head, table, correct = create_head(), torch.randn(4, 3), torch.randint(2, (9, 1)).float()
    index = np.random.default_rng(0).integers(0, 4, 9)
    expected, _ = head(table[index], correct, nn.Sequences.from_lengths([9]))
    first, state = head(table, correct[:4], nn.Sequences.from_lengths([4]), index=index[:4])
    second, _ = head(table, correct[4:], nn.Sequences.from_lengths([5]), state, index[4:])
    torch.testing.assert_close(torch.cat([first, second]), expected)
