"""Attention over packed sequences in padded torch: the kernels' reference, and their fallback."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from graphkt.nn.packed_context import PackedContext

MASKED_LOGIT = -1e30  # finite, so that a row without a visible key gives no NaN
MIN_DECAY = 1e-5
# A rounding error could flip a hard top-k selection in one batch and not in another. So logits
# within this range of the threshold get a partial weight. It is less than one step of any distance
# penalty.
TOP_K_RAMP = 2**-9
MAX_RELATIONS = 31  # the bits of an int32, without its sign


class Weighting(NamedTuple):
    """How scores become attention weights. By default: a softmax with a linear distance penalty.

    Attributes:
        itself: A row is also its own key, at distance 0. No other row of its step is.
        decay: AKT's rule: distance shrinks the logits towards 0, at learned rates.
        top: sparseKT's rule, unless 0: only this many keys have a weight.
    """

    itself: bool = False
    decay: bool = False
    top: int = 0


class RelationBias(NamedTuple):
    """A term of the scores: the sum of the `biases` of all relations between a row and a key.

    Attributes:
        masks: `[rows, context]`, int32. Bit r of `masks[t, d - 1]` is set if relation r joins row t
            and its key at distance d. A row has no relation with itself.
        biases: `[heads, relations]`.
    """

    masks: Tensor
    biases: Tensor


def compute_attention_torch(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    rates: Tensor,
    line: PackedContext,
    weighting: Weighting,
    relations: RelationBias | None = None,
) -> Tensor:
    """Return the result of `compute_attention`, on any device and in any float type."""

    def split_heads(padded: Tensor) -> Tensor:
        return padded.unflatten(2, (len(rates), -1)).transpose(1, 2)

    queries = split_heads(line.pad_rows(query))
    keys = split_heads(line.pad_entries(key))
    values = split_heads(line.pad_entries(value))
    distance = line.compute_distance(query.device)[:, None]
    visible = line.is_visible(distance)
    rates = rates[:, None, None]
    relation_scores = 0 if relations is None else _sum_biases(relations, line, distance[:, 0])
    if weighting == Weighting():
        # Torch's fused GPU kernels rescale the logits, and one as large as MASKED_LOGIT can
        # overflow in the rounding. They do support -inf, in a row that has a visible key.
        has_visible_key = visible.any(3, keepdim=True)
        bias = relation_scores - rates * (distance * visible)
        bias = torch.where(has_visible_key & ~visible, -torch.inf, bias)
        output = scaled_dot_product_attention(queries, keys, values, bias) * has_visible_key
    else:
        queries = queries * queries.shape[3] ** -0.5
        self_keys = split_heads(line.pad_rows(key[: len(query)]))
        self_values = split_heads(line.pad_rows(value[: len(query)]))
        # The row itself is the last column.
        self_scores = (queries * self_keys).sum(3, keepdim=True)
        scores = torch.cat([queries @ keys.mT + relation_scores, self_scores], 3)
        distance = pad(distance * visible, (0, 1))
        visible = pad(visible, (0, 1), value=weighting.itself)
        weights = _compute_weights(scores, distance, visible, rates, weighting)
        output = weights[..., :-1] @ values + weights[..., -1:] * self_values
    return line.unpad_rows(output.transpose(1, 2).flatten(2))


def _sum_biases(relations: RelationBias, line: PackedContext, distance: Tensor) -> Tensor:
    """Return `[sequences, heads, rows, keys]`. The values at masked keys are arbitrary."""
    masks = line.pad_rows(relations.masks).gather(2, distance.clamp(1, line.context) - 1)
    bits = torch.arange(relations.biases.shape[1], device=masks.device, dtype=masks.dtype)
    is_related = (masks[..., None] >> bits) & 1
    return (is_related.to(relations.biases.dtype) @ relations.biases.T).permute(0, 3, 1, 2)


def _compute_weights(
    scores: Tensor, distance: Tensor, visible: Tensor, rates: Tensor, weighting: Weighting
) -> Tensor:
    if weighting.decay:
        probabilities = _apply_masked_softmax(scores.detach(), visible)
        later_mass = pad(probabilities[..., 1:], (0, 1)).flip(3).cumsum(3).flip(3)
        logits = scores * (-rates * (distance * later_mass).sqrt()).exp().clamp(min=MIN_DECAY)
    else:
        logits = scores - rates * distance
    probabilities = _apply_masked_softmax(logits, visible)
    if not 0 < weighting.top < scores.shape[3]:
        return probabilities
    logits = logits.detach().masked_fill(~visible, MASKED_LOGIT)
    threshold = logits.topk(weighting.top + 1).values[..., -2:].mean(3, keepdim=True)
    top_weights = ((logits - threshold) / TOP_K_RAMP + 0.5).clamp(0, 1) * probabilities.exp()
    exceeds_top = visible.sum(3, keepdim=True) > weighting.top
    return torch.where(exceeds_top, top_weights / top_weights.sum(3, keepdim=True), probabilities)


def _apply_masked_softmax(logits: Tensor, visible: Tensor) -> Tensor:
    return logits.masked_fill(~visible, MASKED_LOGIT).softmax(3) * visible
