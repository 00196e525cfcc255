"""A SIMD vector of floats as a numba type, and the operations that the kernels share.

A recurrence works on a few short rows at a time, thousands of times. BLAS calls and numba's loops
spend most of that on overhead, so the kernels keep `WIDTH` columns in registers.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, TypeAlias

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.codegen import get_host_cpu_features
from numba.core.typing import Signature
from numba.extending import intrinsic, models, overload, register_model

from graphkt.utils.jit import compiled
from graphkt.utils.threads import get_process_state

# The features that numba compiles for, which NUMBA_CPU_FEATURES may restrict.
_FEATURES = numba.config.CPU_FEATURES
HAS_AVX512 = "+avx512f" in (get_host_cpu_features() if _FEATURES is None else _FEATURES).split(",")
LANES = 16 if HAS_AVX512 else 8  # of a register
WIDTH = 64 if HAS_AVX512 else 16  # eight vectors fill the registers
_MIN_ROWS_FOR_THREADS = 256
_CACHE_LINE = 16  # floats in a cache line
F = np.float32
kernel = compiled(error_model="numpy")
# Reference counting of arrays is atomic, and can take longer than the arithmetic. These two
# decorators disable it, so their functions may not allocate or return an array, or call a `kernel`.
borrowing = compiled(error_model="numpy", _nrt=False)
inlined = numba.njit(forceinline=True, error_model="numpy", _nrt=False)
threaded = compiled(parallel=True)

Vector: TypeAlias = Any  # `WIDTH` floats, which exist only inside a kernel
_Values: TypeAlias = Sequence[ir.Value]
Intrinsic: TypeAlias = tuple[Signature, Callable[..., ir.Value]]


def can_run_compiled(*tensors: torch.Tensor) -> bool:
    """Return whether the numba kernels accept all `tensors`: float32, on the CPU."""
    return all(tensor.is_cpu and tensor.dtype == torch.float32 for tensor in tensors)


def to_array(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


def count_shards(row_count: int) -> int:
    """Return the shard count for `row_count` rows, one per thread of `torch.get_num_threads`."""
    if row_count < _MIN_ROWS_FOR_THREADS:
        return 1
    return int(min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS))


@inlined
def get_shard_range(item_count: int, shard: int, shard_count: int) -> tuple[int, int]:
    """Return the start and stop index of `shard` in `range(item_count)`."""
    return item_count * shard // shard_count, item_count * (shard + 1) // shard_count


def count_table_copies(shard_count: int, entries: np.ndarray) -> int:
    """Return how many copies of a table the shards need to accumulate into its `entries`.

    Each shard needs a copy only if `entries` has duplicates.
    """
    return shard_count if shard_count > 1 and np.bincount(entries, minlength=1).max() > 1 else 1


def sum_shards(partial_sums: torch.Tensor) -> torch.Tensor:
    """Return the sum of the per-shard results `partial_sums` over the first axis."""
    return partial_sums[0] if len(partial_sums) == 1 else partial_sums.sum(0)


def launch(
    serial: Callable[..., None], parallel: Callable[..., None], shard_count: int, *arguments: object
) -> None:
    """Run `parallel(shard_count, *arguments)`, which runs `serial` for each shard in a thread.

    Numba's thread pool serves one caller at a time, and none after a fork. If it is unavailable,
    `serial(shard, shard_count, *arguments)` runs for each shard in turn, to the same result.
    """
    process = get_process_state()
    if shard_count == 1 or process.is_fork or not process.kernel_pool_lock.acquire(blocking=False):
        for shard in range(shard_count):
            serial(shard, shard_count, *arguments)
        return
    try:
        process.has_used_threads = True
        thread_count = torch.get_num_threads()
        numba.set_num_threads(shard_count)
        parallel(shard_count, *arguments)
        if torch.get_num_threads() != thread_count:  # starting numba's pool resets OpenMP's count
            torch.set_num_threads(thread_count)
    finally:
        process.kernel_pool_lock.release()


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("graphkt_vector")


_VECTOR = _VectorType()
_INT = ir.IntType(32)
_INTS = ir.VectorType(_INT, WIDTH)
_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_REGISTER = ir.VectorType(ir.FloatType(), LANES)
register_model(_VectorType)(
    lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, _FLOATS)
)


def _call_intrinsic(
    builder: ir.IRBuilder, name: str, result_type: ir.Type, *values: ir.Value
) -> ir.Value:
    """Call an LLVM intrinsic. `{}` in its name stands for the vector's type."""
    signature = ir.FunctionType(result_type, [value.type for value in values])
    full_name = "llvm." + name.format(f"v{WIDTH}f32")
    function = cgutils.get_or_insert_function(builder.module, signature, full_name)
    return builder.call(function, values, fastmath=("reassoc",) if "reduce" in name else ())


def emit_broadcast(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    """Emit a vector with the scalar `value` in each lane."""
    empty = ir.VectorType(value.type, WIDTH)(ir.Undefined)
    return builder.shuffle_vector(builder.insert_element(empty, value, _INT(0)), empty, _INTS(None))


def _broadcast_arguments(
    ctx: BaseContext, builder: ir.IRBuilder, signature: Signature, args: _Values
) -> _Values:
    """Return `args` as vectors, with each scalar broadcast."""
    return [
        arg
        if numba_type == _VECTOR
        else emit_broadcast(builder, ctx.cast(builder, arg, numba_type, types.float32))
        for numba_type, arg in zip(signature.args, args, strict=True)
    ]


def _register_operator(function: Callable[..., object], instruction: str) -> None:
    """Overload the operator `function` for vectors with the LLVM `instruction`."""

    def emit(
        ctx: BaseContext, builder: ir.IRBuilder, signature: Signature, args: _Values
    ) -> ir.Value:
        operands = _broadcast_arguments(ctx, builder, signature, args)
        return getattr(builder, instruction)(*operands, flags=["contract"])

    apply = intrinsic(lambda _, a, b: (_VECTOR(a, b), emit))
    overload(function, inline="never", jit_options={"forceinline": True})(
        lambda a, b: (lambda a, b: apply(a, b)) if _VECTOR in (a, b) else None
    )


for _name in ("add", "sub", "mul"):
    _register_operator(getattr(operator, _name), f"f{_name}")
    _register_operator(getattr(operator, f"i{_name}"), f"f{_name}")
_register_operator(operator.truediv, "fdiv")


@intrinsic
def splat(_: object, value: types.Number) -> Intrinsic:
    return _VECTOR(value), lambda *arguments: _broadcast_arguments(*arguments)[0]


def _emit_sum(builder: ir.IRBuilder, floats: ir.Value) -> ir.Value:
    name = f"vector.reduce.fadd.v{floats.type.count}f32"
    return _call_intrinsic(builder, name, ir.FloatType(), ir.FloatType()(-0.0), floats)


@intrinsic
def reduce_sum(_: object, vector: _VectorType) -> Intrinsic:
    return types.float32(vector), lambda _, builder, __, args: _emit_sum(builder, *args)


def make_address_emitter(
    ctx: BaseContext, builder: ir.IRBuilder, numba_type: types.Array, matrix: ir.Value
) -> Callable[[ir.Value, ir.Value], ir.Value]:
    """Return a function that emits the address of a row and column of `matrix`."""
    view = ctx.make_array(numba_type)(ctx, builder, matrix)
    return lambda row, column: cgutils.get_item_pointer(
        ctx, builder, numba_type, view, [row, column]
    )


def _emit_mask(builder: ir.IRBuilder, size: ir.Value) -> ir.Value:
    sizes = emit_broadcast(builder, builder.trunc(size, _INT))
    return builder.icmp_signed("<", _INTS(list(range(WIDTH))), sizes)


def emit_load(builder: ir.IRBuilder, address: ir.Value, size: ir.Value) -> ir.Value:
    """Emit the load of a vector from `address`, with zeros after the first `size` lanes."""
    pointer = builder.bitcast(address, _FLOATS.as_pointer())
    loaded = cgutils.alloca_once(builder, _FLOATS)
    is_full = builder.icmp_signed(">=", size, size.type(WIDTH))
    with builder.if_else(is_full, likely=True) as (full, partial):
        with full:
            builder.store(builder.load(pointer, align=4), loaded, align=4)
        with partial:
            operands = (pointer, _INT(4), _emit_mask(builder, size), _FLOATS(None))
            builder.store(_call_intrinsic(builder, "masked.load.{}.p0", _FLOATS, *operands), loaded)
    return builder.load(loaded)


def emit_store(builder: ir.IRBuilder, address: ir.Value, size: ir.Value, vector: ir.Value) -> None:
    """Emit the store of the first `size` lanes of `vector` to `address`."""
    pointer = builder.bitcast(address, _FLOATS.as_pointer())
    is_full = builder.icmp_signed(">=", size, size.type(WIDTH))
    # AVX2's masked store is slow on AMD's processors, and a multiple of 8 needs no mask.
    is_register = builder.icmp_signed("==", size, size.type(LANES))
    with builder.if_else(is_full, likely=True) as (full, partial):
        with full:
            builder.store(vector, pointer, align=4)
        with partial, builder.if_else(is_register) as (register, masked):
            with register:
                first = _split_registers(builder, vector)[0]
                builder.store(first, builder.bitcast(pointer, _REGISTER.as_pointer()), align=4)
            with masked:
                operands = (vector, pointer, _INT(4), _emit_mask(builder, size))
                _call_intrinsic(builder, "masked.store.{}.p0", ir.VoidType(), *operands)


def _split_registers(builder: ir.IRBuilder, vector: ir.Value) -> _Values:
    lanes = ir.VectorType(_INT, LANES)
    return [
        builder.shuffle_vector(vector, vector, lanes(list(range(first, first + LANES))))
        for first in range(0, WIDTH, LANES)
    ]


def _emit_access(
    ctx: BaseContext, builder: ir.IRBuilder, signature: Signature, args: _Values
) -> ir.Value:
    matrix, row, column, size, *stored = args
    address = make_address_emitter(ctx, builder, signature.args[0], matrix)(row, column)
    if not stored:
        return emit_load(builder, address, size)
    emit_store(builder, address, size, *stored)
    return ctx.get_dummy_value()


@intrinsic
def load(_: object, matrix: types.Array, row: int, column: int, size: int) -> Intrinsic:
    """Return `matrix[row, column:column + min(size, WIDTH)]`, zero-padded. No bounds are
    checked."""
    return _VECTOR(matrix, types.intp, types.intp, types.intp), _emit_access


@intrinsic
def store(_: object, matrix: types.Array, row: int, column: int, size: int, x: Vector) -> Intrinsic:
    return types.none(matrix, types.intp, types.intp, types.intp, x), _emit_access


@inlined
def accumulate(matrix: np.ndarray, row: int, column: int, size: int, vector: Vector) -> None:
    store(matrix, row, column, size, load(matrix, row, column, size) + vector)


@intrinsic
def accumulate_lanes(_: object, matrix: types.Array, row: int, column: int, x: Vector) -> Intrinsic:
    """Add the registers of `x` to the `LANES` columns from `column`, for `pop_lane_sum`."""

    def emit(
        ctx: BaseContext, builder: ir.IRBuilder, signature: Signature, args: _Values
    ) -> ir.Value:
        first, *others = _split_registers(builder, args[3])
        address = make_address_emitter(ctx, builder, signature.args[0], args[0])(args[1], args[2])
        pointer = builder.bitcast(address, _REGISTER.as_pointer())
        builder.store(
            reduce(builder.fadd, [*others, builder.load(pointer, align=4)], first), pointer, align=4
        )
        return ctx.get_dummy_value()

    return types.none(matrix, types.intp, types.intp, x), emit


@intrinsic
def pop_lane_sum(_: object, matrix: types.Array, row: int, column: int) -> Intrinsic:
    """Return the sum of the `LANES` columns from `column`, and set them to zero."""

    def emit(
        ctx: BaseContext, builder: ir.IRBuilder, signature: Signature, args: _Values
    ) -> ir.Value:
        address = make_address_emitter(ctx, builder, signature.args[0], args[0])(args[1], args[2])
        pointer = builder.bitcast(address, _REGISTER.as_pointer())
        lanes = builder.load(pointer, align=4)
        builder.store(_REGISTER(None), pointer, align=4)
        return _emit_sum(builder, lanes)

    return types.float32(matrix, types.intp, types.intp), emit


def _make_constant(value: float) -> ir.Value:
    return _FLOATS([float(F(value))] * WIDTH)


_POWER_LIMIT = 60  # 2 to the minus this is far from the subnormal numbers, which are slow


def _emit_exp2(builder: ir.IRBuilder, power: ir.Value) -> ir.Value:
    """Emit 2 ** `power` to float32's accuracy, as 2ⁿ exp(r) with a Taylor series for small r."""
    for comparison, limit in (
        ("<", _make_constant(-_POWER_LIMIT)),
        (">", _make_constant(_POWER_LIMIT)),
    ):
        power = builder.select(builder.fcmp_ordered(comparison, power, limit), limit, power)
    integer_part = _call_intrinsic(builder, "rint.{}", _FLOATS, power)
    fraction = builder.fsub(power, integer_part)
    *coefficients, series = (_make_constant(np.log(2) ** n / math.factorial(n)) for n in range(7))
    for coefficient in reversed(coefficients):
        series = _call_intrinsic(builder, "fmuladd.{}", _FLOATS, series, fraction, coefficient)
    # 2ⁿ is a float whose exponent bits, above 23 of mantissa, hold n + 127.
    exponent = builder.add(builder.fptosi(integer_part, _INTS), _INTS([127] * WIDTH))
    scale = builder.bitcast(builder.shl(exponent, _INTS([23] * WIDTH)), _FLOATS)
    return builder.fmul(series, scale)


@intrinsic
def sigmoid(_: object, vector: _VectorType) -> Intrinsic:
    def emit(_: BaseContext, builder: ir.IRBuilder, __: Signature, args: _Values) -> ir.Value:
        odds = _emit_exp2(builder, builder.fmul(args[0], _make_constant(-1 / np.log(2))))
        return builder.fdiv(_make_constant(1), builder.fadd(_make_constant(1), odds))

    return _VECTOR(vector), emit


@intrinsic
def exp(_: object, vector: _VectorType) -> Intrinsic:
    """Return exp(`vector`), for values up to 41. Below -41 the result is exactly 0."""

    def emit(_: BaseContext, builder: ir.IRBuilder, __: Signature, args: _Values) -> ir.Value:
        power = builder.fmul(args[0], _make_constant(1 / np.log(2)))
        underflows = builder.fcmp_ordered("<", power, _make_constant(-_POWER_LIMIT))
        return builder.select(underflows, _make_constant(0), _emit_exp2(builder, power))

    return _VECTOR(vector), emit


@intrinsic
def sqrt(_: object, vector: _VectorType) -> Intrinsic:
    return _VECTOR(vector), lambda _, builder, __, args: _call_intrinsic(
        builder, "sqrt.{}", _FLOATS, *args
    )


@intrinsic
def if_less(_: object, a: Vector, b: Vector, then: Vector, otherwise: Vector) -> Intrinsic:
    """Return `then if a < b else otherwise` in each lane. Any argument may be a scalar."""

    def emit(
        ctx: BaseContext, builder: ir.IRBuilder, signature: Signature, args: _Values
    ) -> ir.Value:
        left, right, *choices = _broadcast_arguments(ctx, builder, signature, args)
        return builder.select(builder.fcmp_ordered("<", left, right), *choices)

    return _VECTOR(a, b, then, otherwise), emit


@inlined
def tanh(x: Vector) -> Vector:
    return 2 * sigmoid(x + x) - 1


@kernel
def aligned_zeros(row_count: int, column_count: int) -> np.ndarray:
    """Return zeros whose rows start on a cache line, an odd number of lines apart.

    A load across two lines costs double, and rows a power of two apart evict each other.
    """
    stride = _CACHE_LINE * (-(-column_count // _CACHE_LINE) | 1)
    buffer = np.zeros(row_count * stride + _CACHE_LINE, F)
    offset = np.intp((64 - buffer.ctypes.data % 64) // 4)
    return buffer[offset : offset + row_count * stride].reshape(row_count, stride)[:, :column_count]


@kernel
def copy_aligned(source: np.ndarray) -> np.ndarray:
    """Return a copy of `source` with the memory layout of `aligned_zeros`."""
    row_count, column_count = source.shape
    copy = aligned_zeros(row_count, column_count)
    for row in range(row_count):
        for j in range(0, column_count, WIDTH):
            store(copy, row, j, column_count - j, load(source, row, j, column_count - j))
    return copy


@borrowing
def transpose(source: np.ndarray, target: np.ndarray) -> None:
    row_count, column_count = np.uintp(source.shape[0]), np.uintp(source.shape[1])
    for block_start in range(np.uintp(0), row_count, np.uintp(_CACHE_LINE)):
        for column in range(column_count):
            for row in range(block_start, min(block_start + np.uintp(_CACHE_LINE), row_count)):
                target[column, row] = source[row, column]
