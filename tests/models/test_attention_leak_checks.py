"""`kt.checks` against heads with the leaks that published attention implementations have."""

import pytest
import torch

import graphkt as kt
from graphkt import checks
from graphkt.checks import attention_masks, leaks

pytestmark = pytest.mark.slow

TOP_K = 5
CONTEXT = 40  # longer than nearly all histories of the checks' log
LEAK_CHECKS = (
    leaks.check_causality,
    leaks.check_step_and_blind_masking,
    leaks.check_truncation_invariance,
    leaks.check_long_history,
    attention_masks.check_sharp_attention_causality,
)


def apply_masked_softmax(scores, visible):
    return scores.masked_fill(~visible, -1e32).softmax(-1)


def apply_causal_mask(scores, context):
    return apply_masked_softmax(scores, context.visible) * context.visible


def apply_causal_top_k(scores, context):
    masked = scores.masked_fill(~context.visible, -torch.inf)
    kth = masked.topk(min(TOP_K, scores.shape[-1])).values[..., -1:]
    is_selected = context.visible & (masked >= kth)
    return apply_masked_softmax(apply_causal_mask(scores, context), is_selected) * is_selected


def apply_unmasked_second_softmax(scores, context):
    return apply_causal_mask(scores, context).softmax(-1)


def apply_softmax_without_zeroing(scores, context):
    return apply_masked_softmax(scores, context.visible)


def zero_first_row_only(scores, context):
    is_first_row = torch.arange(scores.shape[1])[:, None] == 0
    return apply_masked_softmax(scores, context.visible) * ~(is_first_row & ~context.visible)


def apply_top_k_with_masked_ties(scores, context):
    weights = apply_causal_mask(scores, context)
    kth = weights.topk(min(TOP_K, scores.shape[-1])).values[..., -1:]
    sparse_weights = apply_masked_softmax(weights, weights >= kth)
    return torch.where(context.visible.sum(-1, keepdim=True) > TOP_K, sparse_weights, weights)


def normalize_by_padded_length(scores, context):
    return scores.sigmoid() * context.visible / scores.shape[-1]


def wrap_around_context(scores, context):
    """Mimic a ring buffer whose oldest slot already holds the row's own answer."""
    is_full = (context.distance >= CONTEXT).any(-1, keepdim=True)
    visible = context.visible | (is_full & (context.distance == -1))
    return apply_masked_softmax(scores, visible) * visible


class Head(kt.nn.Head):
    def __init__(self, question_dim, dim, context, compute_weights):
        super().__init__()
        self.memory_shape, self.compute_weights = (context, dim), compute_weights
        self.interaction = kt.nn.Interaction(question_dim, dim)
        self.query = torch.nn.Linear(question_dim, dim)
        self.out = torch.nn.Linear(dim, 1)

    def initial_state(self):
        return {"memory": self.out.weight.new_zeros(self.memory_shape)}

    def trace(self, batch, state):
        context = kt.nn.Context(batch, self.interaction(batch), state["memory"])
        query = self.query(batch.questions)
        weights = self.compute_weights(context.pad(query) @ context.keys.mT, context)
        read = context.unpad(weights @ context.keys)
        return self.out(query + read)[:, 0], {"memory": context.memory}


class AttentionModel(kt.SequenceModel):
    def __init__(self, compute_weights=apply_causal_mask, context=CONTEXT, seed=0, device="cpu"):
        super().__init__("question", dim=8, max_epochs=1, seed=seed, device=device)
        self.compute_weights = compute_weights
        self.context = context

    def build_head(self, question_dim):
        return Head(question_dim, self.dim, self.context, self.compute_weights)


def find_failing_checks(model):
    check_context, failed = checks.CheckContext(model), set()
    for check in LEAK_CHECKS:
        try:
            check(check_context)
        except AssertionError:
            failed.add(check)
    return failed


@pytest.mark.parametrize("compute_weights", [apply_causal_mask, apply_causal_top_k])
def test_causal_attention_passes_leak_checks(compute_weights):
    assert not find_failing_checks(AttentionModel(compute_weights))


@pytest.mark.parametrize(
    "compute_weights", [apply_unmasked_second_softmax, apply_softmax_without_zeroing]
)
def test_softmax_over_masked_answers_fails_every_check(compute_weights):
    assert find_failing_checks(AttentionModel(compute_weights)) == set(LEAK_CHECKS)


def test_unmasked_rows_of_first_step_fail_step_checks():
    failed = find_failing_checks(AttentionModel(zero_first_row_only))
    assert failed == set(LEAK_CHECKS[1:3])


def test_top_k_tie_with_masked_keys_fails_only_sharp_attention_check():
    failed = find_failing_checks(AttentionModel(apply_top_k_with_masked_ties))
    assert failed == {attention_masks.check_sharp_attention_causality}


def test_normalization_by_length_fails_only_truncation_checks():
    assert find_failing_checks(AttentionModel(normalize_by_padded_length)) == set(LEAK_CHECKS[2:4])


def test_context_wraparound_fails_only_long_history_check():
    failed = find_failing_checks(AttentionModel(wrap_around_context))
    assert failed == {leaks.check_long_history}


def test_sharp_attention_check_does_not_modify_model():
    check_context = checks.CheckContext(AttentionModel())
    before = check_context.predict(check_context.test)
    attention_masks.check_sharp_attention_causality(check_context)
    assert (check_context.predict(check_context.test) == before).all()
