"""The fused attention against padded torch."""

import numpy as np
import pytest
import torch

from graphkt.nn import Sequences
from graphkt.nn.kernels import simd
from graphkt.nn.kernels.attention import compute_attention
from graphkt.nn.kernels.attention_torch import RelationBias, Weighting, compute_attention_torch
from graphkt.nn.packed_context import PackedContext
from graphkt.utils import ragged

WEIGHTINGS = [
    Weighting(),
    Weighting(itself=True),
    Weighting(decay=True),
    Weighting(itself=True, decay=True),
    Weighting(top=3),
    Weighting(itself=True, decay=True, top=1),
]


def create_ragged_line():
    """Return a batch with empty sequences, stored context, and a step of over two blocks."""
    offsets = ragged.compute_offsets(np.array([9, 0, 250, 1, 0, 70]))
    starts_step = np.random.default_rng(0).random(offsets[-1]) < 0.6
    starts_step[60:200] = False
    starts_step[offsets[:-1]] = True
    sequences = Sequences(offsets, ragged.find_run_starts(starts_step).astype(np.int64))
    return PackedContext(sequences, np.array([0, 4, 100, 0, 0, 3]), context=20)


def create_inputs(line, dim, head_count):
    torch.manual_seed(0)
    sizes = (len(line.position), len(line.entry), len(line.entry))
    return [*(torch.randn(size, dim) for size in sizes), torch.linspace(0.01, 4, head_count)]


@pytest.mark.slow
@pytest.mark.parametrize(("dim", "head_count", "shard_count"), [(12, 3, 1), (140, 2, 2)])
@pytest.mark.parametrize("weighting", WEIGHTINGS, ids=str)
def test_attention_kernel_equals_padded_torch(weighting, dim, head_count, shard_count, monkeypatch):
    def launch_serially(serial, _, shard_count, *arguments):  # the parallel loop compiles slowly
        for shard in range(shard_count):
            serial(shard, shard_count, *arguments)

    monkeypatch.setattr(simd, "count_shards", lambda _: shard_count)
    monkeypatch.setattr(simd, "launch", launch_serially)
    line = create_ragged_line()
    inputs = create_inputs(line, dim, head_count)
    leaves = [x.requires_grad_() for x in inputs[: 4 if weighting.decay else 3]]
    actual = compute_attention(*inputs, line, weighting)
    expected = compute_attention_torch(*(x.double() for x in inputs), line, weighting).float()
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=1e-4)
    gradients = (torch.autograd.grad(y.sin().sum(), leaves) for y in (actual, expected))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize(("dim", "head_count"), [(12, 4), (64, 4)])  # torch fuses only the second
@pytest.mark.parametrize("weighting", WEIGHTINGS, ids=str)
def test_attention_on_gpu_equals_float64(weighting, dim, head_count):
    line = create_ragged_line()
    inputs = create_inputs(line, dim, head_count)
    results = []
    for target in ("cuda", torch.float64):
        converted = [x.to(target) for x in inputs]
        leaves = [x.requires_grad_() for x in converted[: 4 if weighting.decay else 3]]
        output = compute_attention(*converted, line, weighting)
        gradients = torch.autograd.grad(output.sin().sum(), leaves)
        results.append([y.float().cpu() for y in (output, *gradients)])
    torch.testing.assert_close(*results, atol=5e-3, rtol=5e-3)


@pytest.mark.parametrize("function", [compute_attention, compute_attention_torch])
@pytest.mark.parametrize("weighting", WEIGHTINGS, ids=str)
def test_masked_keys_have_zero_weight_even_when_weights_underflow(function, weighting):
    line = PackedContext(
        Sequences(np.array([0, 30]), np.arange(30) // 3 * 3), np.zeros(1, int), context=12
    )
    query, key, _, rates = create_inputs(line, dim=30, head_count=1)
    weights = function(1000 * query, key, torch.eye(30), rates, line, weighting)
    distance = torch.from_numpy(line.horizon[:, None] - np.arange(30))
    visible = line.is_visible(distance) | (torch.eye(30, dtype=torch.bool) & weighting.itself)
    assert not weights[~visible].any()
    torch.testing.assert_close(weights.sum(1), visible.any(1).float())


@pytest.mark.parametrize("function", [compute_attention, compute_attention_torch])
@pytest.mark.parametrize("lengths", [[], [0, 0]])
def test_attention_accepts_empty_batch(function, lengths):
    line = PackedContext(
        Sequences.from_lengths(np.array(lengths, int)), np.zeros(len(lengths), int), 5
    )
    assert function(*create_inputs(line, 4, 2), line, Weighting(decay=True)).shape == (0, 4)


@pytest.mark.slow
@pytest.mark.parametrize("relation_count", [1, 31])
@pytest.mark.parametrize("weighting", [WEIGHTINGS[0], WEIGHTINGS[3], WEIGHTINGS[4]], ids=str)
def test_relation_bias_kernel_equals_padded_torch(weighting, relation_count):
    line = create_ragged_line()
    inputs = create_inputs(line, dim=12, head_count=3)
    masks = torch.randint(1 << relation_count, (line.row_count, line.context)).int()
    biases = torch.randn(3, relation_count)
    leaves = [x.requires_grad_() for x in (*inputs[:3], biases)]
    actual = compute_attention(*inputs, line, weighting, RelationBias(masks, biases))
    relations = RelationBias(masks, biases.double())
    expected = compute_attention_torch(*(x.double() for x in inputs), line, weighting, relations)
    torch.testing.assert_close(actual, expected.float(), atol=2e-4, rtol=1e-4)
    gradients = (torch.autograd.grad(y.sin().sum(), leaves) for y in (actual, expected))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("function", [compute_attention, compute_attention_torch])
def test_relation_biases_add_up_in_the_logits(function):
    line = PackedContext(Sequences.from_lengths([4]), np.zeros(1, int), context=3)
    masks = torch.zeros(4, 3, dtype=torch.int32)
    masks[3] = torch.tensor([0b01, 0b00, 0b11])  # at the distances 1, 2 and 3
    relations = RelationBias(masks, torch.tensor([[2.0, 3.0]]).log())
    zeros = torch.zeros(4, 4)
    weights = function(zeros, zeros, torch.eye(4), torch.zeros(1), line, Weighting(), relations)
    torch.testing.assert_close(weights[3], torch.tensor([6.0, 1, 2, 0]) / 9)


@pytest.mark.parametrize(
    ("masks", "biases", "message"),
    [
        (torch.zeros(330, 19).int(), torch.zeros(2, 1), r"shape \(330, 20\), got .* \(330, 19\)"),
        (torch.zeros(330, 20).long(), torch.zeros(2, 1), "must be int32 .* got torch.int64"),
        (torch.zeros(330, 20).int(), torch.zeros(2, 32), r"at most 31 columns, got .* \(2, 32\)"),
    ],
)
def test_attention_rejects_malformed_relations(masks, biases, message):
    line = create_ragged_line()
    with pytest.raises(ValueError, match=message):
        compute_attention(
            *create_inputs(line, 4, 2), line, Weighting(), RelationBias(masks, biases)
        )


def test_attention_rejects_mismatched_shapes():
    line = create_ragged_line()
    query, key, value, rates = create_inputs(line, 4, 2)
    with pytest.raises(ValueError, match=r"`key` and `value` \(357, 4\).* \(356, 4\)"):
        compute_attention(query, key[:-1], value[:-1], rates, line, Weighting())
