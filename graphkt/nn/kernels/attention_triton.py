"""Attention over packed sequences as Triton kernels, which `compute_attention` selects on CUDA.

A program computes one head for a block of consecutive rows. It iterates over their keys in tiles,
newest first, so that AKT's cumulative sum carries from tile to tile. The forward pass stores five
statistics per row and head, from which the backward pass recomputes the weights.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import FunctionCtx, once_differentiable

from graphkt.nn.kernels import attention_torch
from graphkt.nn.kernels.attention_torch import RelationBias, Weighting
from graphkt.nn.kernels.matmul_triton import pad_width
from graphkt.nn.packed_context import PackedContext

_MASKED_LOGIT = tl.constexpr(attention_torch.MASKED_LOGIT)
_MIN_DECAY = tl.constexpr(attention_torch.MIN_DECAY)
_TOP_K_RAMP = tl.constexpr(attention_torch.TOP_K_RAMP)
# Three TF32 products give float32's accuracy, which the top-k selection needs.
_PRECISION = tl.constexpr("tf32x3")
_STATISTIC_COUNT = tl.constexpr(5)
_MASK_BITS = tl.constexpr(32)
# A warp multiplies 16 rows, so on a narrow head further warps would only repeat its work.
_ROWS, _KEYS, _WARPS = 16, 32, 1
_HEAD_WIDTH_PER_WARP, _MAX_WARPS = 32, 8
_MAX_TILE_ENTRIES = 64 * 64


def compute_attention_triton(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    rates: Tensor,
    line: PackedContext,
    weighting: Weighting,
    relations: RelationBias | None = None,
) -> Tensor:
    """Return the result of `compute_attention`, for float32 tensors on a CUDA device."""
    layout = line.get_layout(query.device)
    # Without relations, the kernels get two valid pointers that they do not dereference.
    masks, biases = relations or (layout.entry, rates.detach())
    inputs = (tensor.contiguous() for tensor in (query, key, value, rates, biases, masks))
    constants = (*weighting, *((biases.shape[1], line.context) if relations else (0, 0)))
    with torch.cuda.device_of(query):
        return _Attention.apply(*inputs, layout, constants)


class _Context(FunctionCtx):
    saved_tensors: tuple[Tensor, ...]
    constants: tuple[int, ...]


def _launch(kernel: triton.JITFunction, constants: tuple[int, ...], *tensors: Tensor) -> None:
    (row_count, width), head_count = tensors[0].shape, len(tensors[3])
    head_width = width // head_count
    padded = pad_width(head_width)
    tile_key_count = max(min(_KEYS, _MAX_TILE_ENTRIES // padded), 16)
    sizes = (row_count, head_width**-0.5, width, head_width, padded, _ROWS, tile_key_count)
    grid = (triton.cdiv(row_count, _ROWS), head_count)
    warp_count = min(max(padded // _HEAD_WIDTH_PER_WARP, _WARPS), _MAX_WARPS)
    kernel[grid](*tensors, *sizes, *constants, num_warps=warp_count)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: _Context,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        rates: Tensor,
        biases: Tensor,
        masks: Tensor,
        layout: tuple[Tensor, ...],
        constants: tuple[int, ...],
    ) -> Tensor:
        output = torch.empty_like(query)
        statistics = query.new_empty(len(query), len(rates), _STATISTIC_COUNT.value)
        tensors = (query, key, value, rates, biases, masks, *layout, output, statistics)
        _launch(_forward, constants, *tensors)
        ctx.constants = constants
        ctx.save_for_backward(*tensors)
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: _Context, d_output: Tensor) -> tuple[Tensor | None, ...]:
        query, *other_tensors = tensors = ctx.saved_tensors
        gradients = (torch.empty_like(query), *map(torch.zeros_like, other_tensors[:4]))
        _launch(_backward, ctx.constants, *tensors, d_output.contiguous(), *gradients)
        return *gradients, None, None, None


@triton.jit
def _load_block(
    query,
    positions,
    horizons,
    firsts,
    row_count,
    scale,
    WIDTH: tl.constexpr,
    HEAD: tl.constexpr,
    PADDED: tl.constexpr,
    ROWS: tl.constexpr,
    ITSELF: tl.constexpr,
):
    """Return the block's rows, its scaled queries, and the range of its visible key positions."""
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    exists = row < row_count
    lane = tl.arange(0, PADDED)[None, :]
    tile = row[:, None].to(tl.int64) * WIDTH + tl.program_id(1) * HEAD + lane
    mask = exists[:, None] & (lane < HEAD)
    position = tl.load(positions + row, exists, -1).to(tl.int32)
    horizon = tl.load(horizons + row, exists, 0).to(tl.int32)
    first = tl.load(firsts + row, exists, 1 << 30).to(tl.int32)
    stop = tl.max(position + 1 if ITSELF else horizon, 0)
    bounds = (position[:, None], horizon[:, None], first[:, None])
    return row, tile, mask, tl.load(query + tile, mask, 0.0) * scale, bounds, tl.min(first, 0), stop


@triton.jit
def _load_relations(graph, distance):
    """Return the relation masks of a tile, which are 0 where `distance` is 0."""
    return tl.load(graph[0] + (distance.to(tl.int32) - 1), distance > 0, 0)


@triton.jit
def _score_tile(
    q,
    key,
    entries,
    bounds,
    graph,
    start,
    stop,
    WIDTH: tl.constexpr,
    HEAD: tl.constexpr,
    PADDED: tl.constexpr,
    KEYS: tl.constexpr,
    ITSELF: tl.constexpr,
    RELATIONS: tl.constexpr,
):
    """Return the scores and masks of the `KEYS` positions before `stop`, newest first.

    `graph` has pointers to each row's relation masks, and to the head's biases.
    """
    position, horizon, first = bounds
    key_position = stop - 1 - tl.arange(0, KEYS)
    entry = tl.load(entries + key_position, key_position >= start, 0)
    lane = tl.arange(0, PADDED)[None, :]
    tile = entry[:, None] * WIDTH + tl.program_id(1) * HEAD + lane
    mask = (key_position >= start)[:, None] & (lane < HEAD)
    k = tl.load(key + tile, mask, 0.0)
    visible = (key_position[None, :] >= first) & (key_position[None, :] < horizon)
    distance = tl.where(visible, horizon - key_position[None, :], 0).to(tl.float32)
    if ITSELF:
        visible |= (key_position[None, :] == position) & (position >= 0)
    scores = tl.dot(q, tl.trans(k), input_precision=_PRECISION)
    if RELATIONS > 0:
        bits = _load_relations(graph, distance)
        for relation in tl.static_range(RELATIONS):
            scores += tl.where((bits >> relation) & 1 != 0, tl.load(graph[1] + relation), 0.0)
    return scores, visible, distance, k, tile, mask


@triton.jit
def _compute_logits(scores, visible, distance, rate, score_total, later_mass, DECAY: tl.constexpr):
    """Return the logits, their derivatives by score and rate, and the updated `later_mass`."""
    if DECAY:
        probs = tl.exp(tl.where(visible, scores - score_total, _MASKED_LOGIT))
        span = tl.sqrt(distance * tl.maximum(later_mass + (tl.cumsum(probs, 1) - probs), 0.0))
        by_score = tl.maximum(tl.exp(-rate * span), _MIN_DECAY)
        logits = scores * by_score
        by_rate = tl.where(by_score > _MIN_DECAY, -logits * span, 0.0)
        later_mass += tl.sum(probs, 1, keep_dims=True)
    else:
        logits, by_score, by_rate = scores - rate * distance, 1.0, 0.0
    return tl.where(visible, logits, _MASKED_LOGIT), by_score, by_rate, later_mass


@triton.jit
def _update_softmax(logits, max_logit, total):
    """Run one step of the online softmax. Also return the factor that rescales earlier sums."""
    new_max_logit = tl.maximum(max_logit, tl.max(logits, 1, keep_dims=True))
    weights, factor = tl.exp(logits - new_max_logit), tl.exp(max_logit - new_max_logit)
    return weights, factor, new_max_logit, total * factor + tl.sum(weights, 1, keep_dims=True)


@triton.jit
def _apply_top_k(logits, probs, threshold):
    """Return sparseKT's unnormalized weights, or `probs` where there is no `threshold`."""
    gate = tl.minimum(tl.maximum((logits - threshold) / _TOP_K_RAMP + 0.5, 0.0), 1.0)
    return tl.where(threshold > _MASKED_LOGIT, gate * tl.exp(probs), probs)


@triton.jit(do_not_specialize=["row_count"])
def _forward(
    query,
    key,
    value,
    rates,
    biases,
    masks,
    entries,
    positions,
    horizons,
    firsts,
    output,
    statistics,
    row_count,
    scale,
    WIDTH: tl.constexpr,
    HEAD: tl.constexpr,
    PADDED: tl.constexpr,
    ROWS: tl.constexpr,
    KEYS: tl.constexpr,
    ITSELF: tl.constexpr,
    DECAY: tl.constexpr,
    TOP: tl.constexpr,
    RELATIONS: tl.constexpr,
    CONTEXT: tl.constexpr,
):
    row, row_tile, row_mask, q, bounds, start, newest = _load_block(
        query, positions, horizons, firsts, row_count, scale, WIDTH, HEAD, PADDED, ROWS, ITSELF
    )
    rate = tl.load(rates + tl.program_id(1))
    graph = (masks + row[:, None].to(tl.int64) * CONTEXT, biases + tl.program_id(1) * RELATIONS)
    zeros = tl.zeros([ROWS, 1], tl.float32)
    lowest = zeros + _MASKED_LOGIT / 2  # so that a row without any key gets zeros

    score_total = zeros
    if DECAY:
        max_logit, total, stop = lowest, zeros, newest
        while stop > start:
            scores, visible, distance, k, tile, mask = _score_tile(
                q,
                key,
                entries,
                bounds,
                graph,
                start,
                stop,
                WIDTH,
                HEAD,
                PADDED,
                KEYS,
                ITSELF,
                RELATIONS,
            )
            weights, factor, max_logit, total = _update_softmax(
                tl.where(visible, scores, _MASKED_LOGIT), max_logit, total
            )
            stop -= KEYS
        score_total = max_logit + tl.log(tl.maximum(total, 1.0))

    max_logit, total, later_mass, stop = lowest, zeros, zeros, newest
    sums = tl.zeros([ROWS, PADDED], tl.float32)
    while stop > start:
        scores, visible, distance, k, tile, mask = _score_tile(
            q,
            key,
            entries,
            bounds,
            graph,
            start,
            stop,
            WIDTH,
            HEAD,
            PADDED,
            KEYS,
            ITSELF,
            RELATIONS,
        )
        logits, by_score, by_rate, later_mass = _compute_logits(
            scores, visible, distance, rate, score_total, later_mass, DECAY
        )
        weights, factor, max_logit, total = _update_softmax(logits, max_logit, total)
        if TOP == 0:
            v = tl.load(value + tile, mask, 0.0)
            sums = sums * factor + tl.dot(weights, v, input_precision=_PRECISION)
        stop -= KEYS
    total = tl.maximum(total, 1.0)

    threshold, weight_total = zeros, total
    if TOP > 0:
        # Each pass finds the next lower logit and its count, until TOP + 1 keys are ranked.
        ceiling, ranked, kth_logit, runner_up = zeros - _MASKED_LOGIT, zeros, zeros, zeros
        for _ in range(TOP + 1):
            best, count, later_mass, stop = zeros + _MASKED_LOGIT, zeros, zeros, newest
            while stop > start:
                scores, visible, distance, k, tile, mask = _score_tile(
                    q,
                    key,
                    entries,
                    bounds,
                    graph,
                    start,
                    stop,
                    WIDTH,
                    HEAD,
                    PADDED,
                    KEYS,
                    ITSELF,
                    RELATIONS,
                )
                logits, by_score, by_rate, later_mass = _compute_logits(
                    scores, visible, distance, rate, score_total, later_mass, DECAY
                )
                logits = tl.where(logits < ceiling, logits, _MASKED_LOGIT)
                new_best = tl.maximum(best, tl.max(logits, 1, keep_dims=True))
                count = tl.where(new_best == best, count, 0.0)
                count += tl.sum(tl.where(logits == new_best, 1.0, 0.0), 1, keep_dims=True)
                best = new_best
                stop -= KEYS
            kth_logit = tl.where(ranked < TOP, best, kth_logit)
            runner_up = tl.where(ranked <= TOP, best, runner_up)
            ranked += tl.where(best > _MASKED_LOGIT, count, 0.0)
            ceiling = best
        threshold = tl.where(runner_up > _MASKED_LOGIT, (kth_logit + runner_up) / 2, _MASKED_LOGIT)

        weight_total, later_mass, stop = zeros, zeros, newest
        while stop > start:
            scores, visible, distance, k, tile, mask = _score_tile(
                q,
                key,
                entries,
                bounds,
                graph,
                start,
                stop,
                WIDTH,
                HEAD,
                PADDED,
                KEYS,
                ITSELF,
                RELATIONS,
            )
            logits, by_score, by_rate, later_mass = _compute_logits(
                scores, visible, distance, rate, score_total, later_mass, DECAY
            )
            weights = _apply_top_k(logits, tl.exp(logits - max_logit) / total, threshold)
            weight_total += tl.sum(weights, 1, keep_dims=True)
            sums += tl.dot(weights, tl.load(value + tile, mask, 0.0), input_precision=_PRECISION)
            stop -= KEYS
        weight_total = tl.maximum(weight_total, 1e-20)

    tl.store(output + row_tile, sums / weight_total, row_mask)
    pointer = statistics + (row[:, None] * tl.num_programs(1) + tl.program_id(1)) * _STATISTIC_COUNT
    exists = row[:, None] < row_count
    tl.store(pointer, score_total, exists)
    tl.store(pointer + 1, max_logit, exists)
    tl.store(pointer + 2, total, exists)
    tl.store(pointer + 3, threshold, exists)
    tl.store(pointer + 4, weight_total, exists)


@triton.jit(do_not_specialize=["row_count"])
def _backward(
    query,
    key,
    value,
    rates,
    biases,
    masks,
    entries,
    positions,
    horizons,
    firsts,
    output,
    statistics,
    d_output,
    d_query,
    d_key,
    d_value,
    d_rates,
    d_biases,
    row_count,
    scale,
    WIDTH: tl.constexpr,
    HEAD: tl.constexpr,
    PADDED: tl.constexpr,
    ROWS: tl.constexpr,
    KEYS: tl.constexpr,
    ITSELF: tl.constexpr,
    DECAY: tl.constexpr,
    TOP: tl.constexpr,
    RELATIONS: tl.constexpr,
    CONTEXT: tl.constexpr,
):
    row, row_tile, row_mask, q, bounds, start, newest = _load_block(
        query, positions, horizons, firsts, row_count, scale, WIDTH, HEAD, PADDED, ROWS, ITSELF
    )
    rate = tl.load(rates + tl.program_id(1))
    graph = (masks + row[:, None].to(tl.int64) * CONTEXT, biases + tl.program_id(1) * RELATIONS)
    pointer = statistics + (row[:, None] * tl.num_programs(1) + tl.program_id(1)) * _STATISTIC_COUNT
    exists = row[:, None] < row_count
    score_total, max_logit = tl.load(pointer, exists, 0.0), tl.load(pointer + 1, exists, 0.0)
    total, threshold = tl.load(pointer + 2, exists, 1.0), tl.load(pointer + 3, exists, 0.0)
    weight_total = tl.load(pointer + 4, exists, 1.0)
    d_rows = tl.load(d_output + row_tile, row_mask, 0.0)
    # The mean gradient of the weights, which a softmax subtracts.
    mean = tl.sum(d_rows * tl.load(output + row_tile, row_mask, 0.0), 1, keep_dims=True)
    zeros = tl.zeros([ROWS, 1], tl.float32)

    prob_mean = zeros  # the same for sparseKT's first softmax
    if TOP > 0:
        later_mass, stop = zeros, newest
        while stop > start:
            scores, visible, distance, k, tile, mask = _score_tile(
                q,
                key,
                entries,
                bounds,
                graph,
                start,
                stop,
                WIDTH,
                HEAD,
                PADDED,
                KEYS,
                ITSELF,
                RELATIONS,
            )
            logits, by_score, by_rate, later_mass = _compute_logits(
                scores, visible, distance, rate, score_total, later_mass, DECAY
            )
            probs = tl.exp(logits - max_logit) / total
            v = tl.load(value + tile, mask, 0.0)
            d_weights = tl.dot(d_rows, tl.trans(v), input_precision=_PRECISION) - mean
            d_probs = _apply_top_k(logits, probs, threshold) / weight_total * d_weights
            prob_mean += tl.sum(probs * d_probs, 1, keep_dims=True)
            stop -= KEYS

    d_bias, bit_index = tl.zeros([_MASK_BITS], tl.float32), tl.arange(0, _MASK_BITS)
    d_q, d_rate, later_mass, stop = tl.zeros([ROWS, PADDED], tl.float32), zeros, zeros, newest
    while stop > start:
        scores, visible, distance, k, tile, mask = _score_tile(
            q,
            key,
            entries,
            bounds,
            graph,
            start,
            stop,
            WIDTH,
            HEAD,
            PADDED,
            KEYS,
            ITSELF,
            RELATIONS,
        )
        logits, by_score, by_rate, later_mass = _compute_logits(
            scores, visible, distance, rate, score_total, later_mass, DECAY
        )
        probs = tl.exp(logits - max_logit) / total
        weights = probs
        if TOP > 0:
            weights = _apply_top_k(logits, probs, threshold) / weight_total
        v = tl.load(value + tile, mask, 0.0)
        d_logits = weights * (tl.dot(d_rows, tl.trans(v), input_precision=_PRECISION) - mean)
        if TOP > 0:
            d_logits = tl.where(threshold > _MASKED_LOGIT, probs * (d_logits - prob_mean), d_logits)
        if DECAY:
            d_rate += tl.sum(d_logits * by_rate, 1, keep_dims=True)
        d_scores = d_logits * by_score
        if RELATIONS > 0:
            bits = _load_relations(graph, distance)
            for relation in tl.static_range(RELATIONS):
                d_relation = tl.sum(tl.where((bits >> relation) & 1 != 0, d_scores, 0.0))
                d_bias += tl.where(bit_index == relation, d_relation, 0.0)
        d_q += tl.dot(d_scores, k, input_precision=_PRECISION)
        d_k = tl.dot(tl.trans(d_scores), q, input_precision=_PRECISION)
        d_v = tl.dot(tl.trans(weights), d_rows, input_precision=_PRECISION)
        tl.atomic_add(d_key + tile, d_k, mask, sem="relaxed")
        tl.atomic_add(d_value + tile, d_v, mask, sem="relaxed")
        stop -= KEYS
    tl.store(d_query + row_tile, d_q * scale, row_mask)
    if DECAY:
        tl.atomic_add(d_rates + tl.program_id(1), tl.sum(d_rate), sem="relaxed")
    if RELATIONS > 0:
        d_head_biases = d_biases + tl.program_id(1) * RELATIONS + bit_index
        tl.atomic_add(d_head_biases, d_bias, bit_index < RELATIONS, sem="relaxed")
