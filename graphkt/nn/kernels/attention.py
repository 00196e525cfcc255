"""Attention over packed sequences as one differentiable operation, without padding.

The kernels process `WIDTH` rows of one sequence at a time, one in each lane of a vector. So the
softmax, AKT's cumulative sum and the top-k selection are all loops of vector arithmetic over the
keys. The backward pass recomputes the weights, so no float of size rows × keys is stored.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic
from torch import Tensor
from torch.autograd.function import FunctionCtx, once_differentiable

from graphkt.nn.kernels import simd
from graphkt.nn.kernels.attention_torch import (
    MASKED_LOGIT,
    MAX_RELATIONS,
    MIN_DECAY,
    TOP_K_RAMP,
    RelationBias,
    Weighting,
    compute_attention_torch,
)
from graphkt.nn.kernels.matmul import add_product
from graphkt.nn.kernels.simd import WIDTH, F, Vector, if_less, splat, to_array
from graphkt.nn.kernels.verification import (
    SAMPLE_SEQUENCES,
    KernelCase,
    Operation,
    TensorSampler,
    can_use_kernel,
)
from graphkt.nn.packed_context import PackedContext
from graphkt.nn.static_packed_context import StaticPackedContext

_NO_MASKS = torch.zeros(0, 0, dtype=torch.int32)


def compute_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    rates: Tensor,
    line: PackedContext,
    weighting: Weighting,
    relations: RelationBias | None = None,
) -> Tensor:
    """Return each row's attention output, `[rows, dim]`, with the heads concatenated.

    A row without a visible key gets zeros.

    Args:
        query: `[rows, dim]`.
        key, value: `[entries, dim]`.
        rates: Each head's distance penalty, `[heads]`. It is learned only with `weighting.decay`.
        line: The positions of the rows and entries, which determine the visible keys.
        weighting: How scores become weights.
        relations: Learned biases of the scores, by the relations between a row and a key.
    """
    dim = query.shape[1]
    has_entry_shapes = key.shape == value.shape == (line.entry_count, dim)
    if not has_entry_shapes or len(query) != line.row_count or dim % len(rates):
        raise ValueError(
            f"`query` must have shape {(line.row_count, dim)}, `key` and `value` "
            f"{(line.entry_count, dim)}, and the {len(rates)} heads of `rates` must divide {dim}; "
            f"got {tuple(query.shape)}, {tuple(key.shape)} and {tuple(value.shape)}"
        )
    inputs, relation_count = (query, key, value, rates), 0
    if relations is not None:
        _check_relations(relations, line, len(rates))
        relation_count = relations.biases.shape[1]
    relations = relations if relation_count else None
    if simd.can_run_compiled(*inputs) and not isinstance(line, StaticPackedContext):
        masks, biases = relations or (_NO_MASKS, rates.new_empty(len(rates), 0))
        return _Attention.apply(*inputs, biases, masks, line, weighting)
    sizes = dim, len(rates), weighting
    build = partial(build_case, *sizes, relation_count=relation_count)
    if can_use_kernel("attention", inputs, (*sizes, relation_count), build):
        from graphkt.nn.kernels.attention_triton import compute_attention_triton

        return compute_attention_triton(*inputs, line, weighting, relations)
    return compute_attention_torch(*inputs, line, weighting, relations)


def _check_relations(relations: RelationBias, line: PackedContext, head_count: int) -> None:
    masks, biases = relations
    if masks.shape != (line.row_count, line.context) or masks.dtype != torch.int32:
        raise ValueError(
            f"`masks` must be int32 of shape {(line.row_count, line.context)}, got {masks.dtype} "
            f"of shape {tuple(masks.shape)}"
        )
    if biases.ndim != 2 or len(biases) != head_count or biases.shape[1] > MAX_RELATIONS:
        raise ValueError(
            f"`biases` must have {head_count} rows and at most {MAX_RELATIONS} columns, got shape "
            f"{tuple(biases.shape)}"
        )


def build_case(
    dim: int, head_count: int, weighting: Weighting, draw: TensorSampler, relation_count: int = 0
) -> KernelCase:
    from graphkt.nn.kernels.attention_triton import compute_attention_triton

    line = PackedContext(
        SAMPLE_SEQUENCES, np.array([0, 3, 2, 100]), context=70
    )  # exceeds a tile of keys

    shape = line.row_count, line.context
    masks = torch.from_numpy(np.random.default_rng(0).integers(1 << relation_count, size=shape))

    def bind(function: Callable[..., Tensor]) -> Operation:
        def attend(
            query: Tensor, key: Tensor, value: Tensor, rates: Tensor, biases: Tensor | None = None
        ) -> list[Tensor]:
            rates = rates if weighting.decay else rates.detach()
            relations = None
            if biases is not None:
                relations = RelationBias(masks.to(biases.device, torch.int32), biases)
            return [function(query, key, value, rates, line, weighting, relations)]

        return attend

    query, rates = 3 * draw(line.row_count, dim), draw(head_count).abs() / 4
    inputs = [query, *draw(2, line.entry_count, dim), rates]
    if relation_count:
        inputs.append(draw(head_count, relation_count))
    return bind(compute_attention_triton), bind(compute_attention_torch), inputs


class _Layout(NamedTuple):
    order: np.ndarray  # the longest sequence first
    row_offsets: np.ndarray  # of each sequence
    offsets: np.ndarray  # this and the next four fields are copied from `line`
    entry: np.ndarray
    position: np.ndarray
    horizon: np.ndarray
    context: int
    max_length: int  # of any sequence, including its stored context
    masks: np.ndarray  # of `RelationBias`, viewed as float32 so that a vector can hold them
    itself: bool
    decay: bool
    top: int


class _Inputs(NamedTuple):
    """The operation's inputs, or their gradients. The last two gradients are kept by shard."""

    query: np.ndarray
    key: np.ndarray
    value: np.ndarray
    rates: np.ndarray
    biases: np.ndarray


class _Context(FunctionCtx):
    saved_tensors: tuple[Tensor, ...]
    layout: _Layout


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
        line: PackedContext,
        weighting: Weighting,
    ) -> Tensor:
        ctx.layout = _Layout(
            order=line.sequences.longest_first,
            row_offsets=line.sequences.offsets,
            offsets=line.offsets,
            entry=line.entry,
            position=line.position,
            horizon=line.horizon,
            context=line.context,
            max_length=int(line.lengths.max(initial=0)),
            masks=to_array(masks).view(F),
            **weighting._asdict(),
        )
        ctx.save_for_backward(query, key, value, rates, biases)
        inputs = _Inputs(*map(to_array, (query, key, value, rates, biases)))
        output = torch.empty(query.shape)
        shard_count = simd.count_shards(len(query))
        simd.launch(_forward, _parallel_forward, shard_count, ctx.layout, inputs, output.numpy())
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: _Context, d_output: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, rates, biases = ctx.saved_tensors
        shard_count = simd.count_shards(len(query))
        d_query = torch.empty(query.shape)
        d_key, d_value = torch.zeros(key.shape), torch.zeros(value.shape)
        d_rates = torch.zeros(shard_count, len(rates))
        d_biases = torch.zeros(shard_count, *biases.shape)
        inputs = _Inputs(*map(to_array, (query, key, value, rates, biases)))
        gradients = _Inputs(*map(to_array, (d_query, d_key, d_value, d_rates, d_biases)))
        arguments = (ctx.layout, inputs, to_array(d_output), gradients)
        simd.launch(_backward, _parallel_backward, shard_count, *arguments)
        return d_query, d_key, d_value, d_rates.sum(0), d_biases.sum(0), None, None, None


class _Block(NamedTuple):
    """Scratch arrays for `WIDTH` rows. The first three have a column for each row."""

    query: np.ndarray  # [dim, WIDTH], scaled
    positions: np.ndarray  # [2, WIDTH]: each row's horizon, and its position
    masks: np.ndarray  # [keys, WIDTH]: the relations of each key and row
    entry: np.ndarray  # [keys]
    key: np.ndarray  # [keys, dim]
    value: np.ndarray


class _Tables(NamedTuple):
    """Scratch arrays of shape `[keys, WIDTH]`. All but `distance` are for one head."""

    distance: np.ndarray  # -1 where the key is masked for the row
    logits: np.ndarray
    probs: np.ndarray  # the first softmax, with `decay` or `top`
    weights: np.ndarray
    decay: np.ndarray
    d_logit_d_rate: np.ndarray
    top_logits: np.ndarray  # [top + 1, WIDTH]: the highest logits, in order


@simd.inlined
def _load(table: np.ndarray, row: int) -> Vector:
    return simd.load(table, row, 0, WIDTH)


@simd.inlined
def _store(table: np.ndarray, row: int, vector: Vector) -> None:
    simd.store(table, row, 0, WIDTH, vector)


@simd.inlined
def _maximum(a: Vector, b: Vector) -> Vector:
    return if_less(a, b, b, a)


@intrinsic
def _if_bit(_: object, masks: Vector, bit: int, then: Vector, otherwise: Vector) -> simd.Intrinsic:
    """Return `then` in the lanes where `masks`, read as int32, has `bit` set; else `otherwise`."""

    def emit(_: object, builder: ir.IRBuilder, __: object, args: Sequence[ir.Value]) -> ir.Value:
        lane = ir.IntType(32)
        flags = simd.emit_broadcast(builder, builder.shl(lane(1), builder.trunc(args[1], lane)))
        selected = builder.and_(builder.bitcast(args[0], flags.type), flags)
        return builder.select(builder.icmp_unsigned("!=", selected, flags.type(None)), *args[2:])

    return masks(masks, types.intp, then, otherwise), emit


@simd.kernel
def _allocate_scratch(layout: _Layout, dim: int) -> tuple[_Block, _Tables]:
    key_count, zeros = layout.max_length, simd.aligned_zeros
    block = _Block(
        zeros(dim, WIDTH),
        zeros(np.intp(2), WIDTH),
        zeros(key_count if len(layout.masks) else 0, WIDTH),
        np.empty(key_count, np.int64),
        zeros(key_count, dim),
        zeros(key_count, dim),
    )
    tables = _Tables(
        zeros(key_count, WIDTH),
        zeros(key_count, WIDTH),
        zeros(key_count, WIDTH),
        zeros(key_count, WIDTH),
        zeros(key_count, WIDTH),
        zeros(key_count, WIDTH),
        zeros(layout.top + 1, WIDTH),
    )
    return block, tables


@simd.borrowing
def _clear(table: np.ndarray) -> None:
    width = table.shape[1]
    for row in range(len(table)):
        for j in range(0, width, WIDTH):
            simd.store(table, row, j, width - j, splat(0))


@simd.borrowing
def _to_columns(rows: np.ndarray, scale: float, columns: np.ndarray) -> None:
    _clear(columns)
    for i in range(len(rows)):
        for j in range(rows.shape[1]):
            columns[j, i] = rows[i, j] * F(scale)


@simd.borrowing
def _to_rows(columns: np.ndarray, scale: float, rows: np.ndarray) -> None:
    for i in range(len(rows)):
        for j in range(rows.shape[1]):
            rows[i, j] = columns[j, i] * F(scale)


@simd.borrowing
def _gather_block(
    layout: _Layout,
    inputs: _Inputs,
    sequence: int,
    start: int,
    stop: int,
    block: _Block,
    distances: np.ndarray,
) -> int:
    """Fill `block` and `distances` for the rows `start:stop`, and return the key count."""
    dim = inputs.query.shape[1]
    _to_columns(inputs.query[start:stop], (dim / len(inputs.rates)) ** -0.5, block.query)
    oldest = max(layout.offsets[sequence], layout.horizon[start] - layout.context)
    for i in range(WIDTH):  # positions are relative to the oldest key; spare lanes are masked
        block.positions[0, i] = layout.horizon[start + i] - oldest if start + i < stop else -1
        block.positions[1, i] = layout.position[start + i] - oldest if start + i < stop else -1
    horizon, row_position = _load(block.positions, 0), _load(block.positions, 1)
    newest = layout.horizon[stop - 1]
    count = 0
    for position in range(oldest, layout.position[stop - 1] + 1 if layout.itself else newest):
        if newest <= position < layout.position[start]:  # other rows of a long step
            continue
        entry = block.entry[count] = layout.entry[position]
        for j in range(0, dim, WIDTH):
            simd.store(block.key, count, j, dim - j, simd.load(inputs.key, entry, j, dim - j))
            simd.store(block.value, count, j, dim - j, simd.load(inputs.value, entry, j, dim - j))
        distance = horizon - (position - oldest)
        distance = if_less(distance, 1, -1, if_less(layout.context, distance, -1, distance))
        if layout.itself:
            difference = row_position - (position - oldest)
            distance = if_less(difference * difference, 1, 0, distance)
        _store(distances, count, distance)
        count += 1
    if len(layout.masks):
        _clear(block.masks[:count])
        for i in range(stop - start):
            last_key = layout.horizon[start + i] - oldest - 1
            for lag in range(min(layout.context, last_key + 1)):
                block.masks[np.uintp(last_key - lag), np.uintp(i)] = layout.masks[start + i, lag]
    return count


@simd.borrowing
def _softmax(logits: np.ndarray, distance: np.ndarray, key_count: int, out: np.ndarray) -> None:
    """Write the softmax of `logits` to `out`. A negative `distance` masks a logit in place."""
    max_logit = splat(MASKED_LOGIT / 2)  # so that a row without any key gets zeros
    for j in range(key_count):
        logit = if_less(_load(distance, j), 0, MASKED_LOGIT, _load(logits, j))
        _store(logits, j, logit)
        max_logit = _maximum(max_logit, logit)
    total = splat(0)
    for j in range(key_count):
        weight = simd.exp(_load(logits, j) - max_logit)
        _store(out, j, weight)
        total += weight
    scale = if_less(0, total, 1 / total, 0)
    for j in range(key_count):
        _store(out, j, _load(out, j) * scale)


@simd.borrowing
def _apply_decay(tables: _Tables, key_count: int, rate: float) -> None:
    """Multiply `tables.logits` by AKT's distance decay at `rate`, and store its derivatives."""
    distances, logits, probs, _, decays, d_logit_d_rate, _ = tables
    _softmax(logits, distances, key_count, probs)
    later_mass = splat(0)
    for j in range(key_count - 1, -1, -1):
        distance = _load(distances, j)
        span = simd.sqrt(if_less(distance, 0, 0, distance) * later_mass)
        decay = simd.exp(span * -rate)
        margin = decay - MIN_DECAY
        decay = if_less(margin, 0, MIN_DECAY, decay)
        logit = _load(logits, j) * decay
        _store(logits, j, logit)
        _store(decays, j, decay)
        _store(d_logit_d_rate, j, if_less(margin, 0, 0, 0 - logit * span))
        later_mass += _load(probs, j)


@simd.borrowing
def _apply_top_k(tables: _Tables, key_count: int, top: int) -> None:
    """Write sparseKT's weights, for the `top` highest logits, to `tables.weights`."""
    distances, logits, probs, weights, _, _, top_logits = tables
    _softmax(logits, distances, key_count, probs)
    for rank in range(top + 1):
        _store(top_logits, rank, splat(MASKED_LOGIT))
    for j in range(key_count):
        logit = _load(logits, j)
        for rank in range(top + 1):
            incumbent = _load(top_logits, rank)
            _store(top_logits, rank, _maximum(incumbent, logit))
            logit = if_less(incumbent, logit, incumbent, logit)
    runner_up = _load(top_logits, top)
    threshold = (_load(top_logits, top - 1) + runner_up) * 0.5
    total = splat(0)
    for j in range(key_count):
        gate = _maximum((_load(logits, j) - threshold) * (1 / TOP_K_RAMP) + 0.5, splat(0))
        weight = if_less(gate, 1, gate, 1) * simd.exp(_load(probs, j))
        _store(weights, j, weight)
        total += weight
    scale = 1 / total
    for j in range(key_count):
        _store(
            weights, j, if_less(MASKED_LOGIT, runner_up, _load(weights, j) * scale, _load(probs, j))
        )


@simd.borrowing
def _compute_weights(
    layout: _Layout,
    inputs: _Inputs,
    head: int,
    key: np.ndarray,
    query: np.ndarray,
    masks: np.ndarray,
    tables: _Tables,
) -> None:
    """Fill `tables` with the attention weights of `head`."""
    key_count, logits, distances = len(key), tables.logits, tables.distance
    rate, biases = inputs.rates[head], inputs.biases[head]
    slope = 0 if layout.decay else -rate
    for j in range(key_count):
        logit = _load(distances, j) * slope
        if len(biases):
            bits = _load(masks, j)
            for relation in range(len(biases)):
                logit = _if_bit(bits, relation, logit + biases[relation], logit)
        _store(logits, j, logit)
    add_product(key, query, logits[:key_count])
    if layout.decay:
        _apply_decay(tables, key_count, rate)
    if layout.top:
        _apply_top_k(tables, key_count, layout.top)
    else:
        _softmax(logits, distances, key_count, tables.weights)


@simd.borrowing
def _softmax_backward(weights: np.ndarray, gradient: np.ndarray, lane_mask: Vector) -> None:
    """Turn `gradient` from that of `weights` into that of their logits, where `lane_mask` is 1."""
    mean = splat(0)
    for j in range(len(gradient)):
        mean += _load(weights, j) * _load(gradient, j)
    for j in range(len(gradient)):
        d_weight = _load(gradient, j)
        _store(gradient, j, if_less(0, lane_mask, _load(weights, j) * (d_weight - mean), d_weight))


@simd.borrowing
def _weights_backward(layout: _Layout, tables: _Tables, gradient: np.ndarray) -> float:
    """Turn `gradient` from that of the weights into that of the scores. Return that of the rate."""
    if layout.top:
        exceeds_top = if_less(MASKED_LOGIT, _load(tables.top_logits, layout.top), 1, 0)
        _softmax_backward(tables.weights, gradient, exceeds_top)
    _softmax_backward(tables.probs if layout.top else tables.weights, gradient, splat(1))
    d_rate = splat(0)
    if layout.decay:
        decays, d_logit_d_rate = tables.decay, tables.d_logit_d_rate
        for j in range(len(gradient)):
            d_rate += _load(gradient, j) * _load(d_logit_d_rate, j)
            _store(gradient, j, _load(gradient, j) * _load(decays, j))
    return simd.reduce_sum(d_rate)  # type: ignore[no-any-return]


@simd.borrowing
def _biases_backward(masks: np.ndarray, d_scores: np.ndarray, d_biases: np.ndarray) -> None:
    """Add to `d_biases` the sum of `d_scores` over the pairs of each relation."""
    for relation in range(len(d_biases)):
        total = splat(0)
        for j in range(len(d_scores)):
            total = _if_bit(_load(masks, j), relation, total + _load(d_scores, j), total)
        d_biases[relation] += simd.reduce_sum(total)


@simd.kernel
def _forward(
    shard: int, shard_count: int, layout: _Layout, inputs: _Inputs, output: np.ndarray
) -> None:
    block, tables = _allocate_scratch(layout, output.shape[1])
    sums = simd.aligned_zeros(output.shape[1], WIDTH)
    _attend_forward(layout.order[shard::shard_count], layout, inputs, block, tables, sums, output)


@simd.borrowing
def _attend_forward(
    sequences: np.ndarray,
    layout: _Layout,
    inputs: _Inputs,
    block: _Block,
    tables: _Tables,
    sums: np.ndarray,
    output: np.ndarray,
) -> None:
    dim, head_count = output.shape[1], len(inputs.rates)
    for sequence in sequences:
        for start in range(layout.row_offsets[sequence], layout.row_offsets[sequence + 1], WIDTH):
            stop = min(start + WIDTH, layout.row_offsets[sequence + 1])
            key_count = _gather_block(layout, inputs, sequence, start, stop, block, tables.distance)
            _clear(sums)
            for head in range(head_count):
                dims = slice(head * dim // head_count, (head + 1) * dim // head_count)
                key = block.key[:key_count, dims]
                _compute_weights(layout, inputs, head, key, block.query[dims], block.masks, tables)
                add_product(block.value[:key_count, dims].T, tables.weights[:key_count], sums[dims])
            _to_rows(sums, 1.0, output[start:stop])


@simd.kernel
def _backward(
    shard: int,
    shard_count: int,
    layout: _Layout,
    inputs: _Inputs,
    d_output: np.ndarray,
    gradients: _Inputs,
) -> None:
    dim = d_output.shape[1]
    scratch = _allocate_scratch(layout, dim), _allocate_scratch(layout, dim)
    d_sums = simd.aligned_zeros(dim, WIDTH)
    _attend_backward(shard, shard_count, layout, inputs, scratch, d_sums, d_output, gradients)


@simd.borrowing
def _attend_backward(
    shard: int,
    shard_count: int,
    layout: _Layout,
    inputs: _Inputs,
    scratch: tuple[tuple[_Block, _Tables], ...],
    d_sums: np.ndarray,
    d_output: np.ndarray,
    gradients: _Inputs,
) -> None:
    (block, tables), (d_block, d_tables) = scratch
    dim, head_count = d_output.shape[1], len(inputs.rates)
    scale = (dim / head_count) ** -0.5
    for sequence in layout.order[shard::shard_count]:
        for start in range(layout.row_offsets[sequence], layout.row_offsets[sequence + 1], WIDTH):
            stop = min(start + WIDTH, layout.row_offsets[sequence + 1])
            key_count = _gather_block(layout, inputs, sequence, start, stop, block, tables.distance)
            _to_columns(d_output[start:stop], 1.0, d_sums)
            d_key, d_value = d_block.key[:key_count], d_block.value[:key_count]
            for table in (d_block.query, d_key, d_value):
                _clear(table)
            gradient, row_count = d_tables.weights[:key_count], stop - start
            for head in range(head_count):
                dims = slice(head * dim // head_count, (head + 1) * dim // head_count)
                key = block.key[:key_count, dims]
                _compute_weights(layout, inputs, head, key, block.query[dims], block.masks, tables)
                add_product(
                    tables.weights[:key_count, :row_count],
                    d_output[start:stop, dims],
                    d_value[:, dims],
                )
                _clear(gradient)
                add_product(block.value[:key_count, dims], d_sums[dims], gradient)
                gradients.rates[shard, head] += _weights_backward(layout, tables, gradient)
                _biases_backward(block.masks, gradient, gradients.biases[shard, head])
                add_product(key.T, gradient, d_block.query[dims])
                add_product(gradient[:, :row_count], inputs.query[start:stop, dims], d_key[:, dims])
            _to_rows(d_block.query, scale, gradients.query[start:stop])
            for i in range(key_count):
                for j in range(0, dim, WIDTH):
                    entry, size = block.entry[i], dim - j
                    scaled = simd.load(d_key, i, j, size) * scale
                    simd.accumulate(gradients.key, entry, j, size, scaled)
                    simd.accumulate(gradients.value, entry, j, size, simd.load(d_value, i, j, size))


@simd.threaded
def _parallel_forward(
    shard_count: int, layout: _Layout, inputs: _Inputs, output: np.ndarray
) -> None:
    for shard in numba.prange(shard_count):
        _forward(np.intp(shard), shard_count, layout, inputs, output)


@simd.threaded
def _parallel_backward(
    shard_count: int, layout: _Layout, inputs: _Inputs, d_output: np.ndarray, gradients: _Inputs
) -> None:
    for shard in numba.prange(shard_count):
        _backward(np.intp(shard), shard_count, layout, inputs, d_output, gradients)
