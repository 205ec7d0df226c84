"""SIMD and pointer operations other than operators.

Each public function is a numba intrinsic: it receives the types of its arguments, and returns a signature
and a code generator. A state is lanes, or nested tuples and 3-D vectors of lanes, which are its leaves.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.types import Type
from numba.core.typing import Context, Signature

from contra_db.jit.simd_types import (
    LANES,
    VECTORS,
    WIDTH,
    Emitter,
    broadcast_scalar,
    call_llvm,
    emit_extremum,
    get_leaves,
    intrinsic,
    lower_broadcasting,
    map_leaves,
    shuffle_lanes,
)

type Definition = tuple[Signature, Callable[[BaseContext, IRBuilder, Signature, Sequence[Value]], Value]]

COUNT_BASE = 2.0**52

_INT32 = ir.IntType(32)
_INT_LANES = ir.VectorType(ir.IntType(64), WIDTH)
_FLOAT_LANES = LANES.llvm_type


def _define_intrinsic(signature: Signature, emit_ir: Emitter) -> Definition:
    """Define an intrinsic as `emit_ir(builder, *values)`. An array arrives as numba's array structure."""

    def lower_call(context: BaseContext, builder: IRBuilder, _: Signature, values: Sequence[Value]) -> Value:
        operands = [
            context.make_array(array)(context, builder, value) if isinstance(array, types.Array) else value
            for array, value in zip(signature.args, values, strict=True)
        ]
        return emit_ir(builder, *operands)

    return signature, lower_call


def _define_lanewise(signature: Signature, emit_ir: Emitter) -> Definition:
    """Define an intrinsic as `emit_ir(builder, *values)`, with scalars broadcast to lanes."""
    return signature, partial(lower_broadcasting, emit_ir)


# Construction


@intrinsic
def splat(typing: Context, scalar: Type) -> Definition:
    """Broadcast `scalar` to every lane."""
    return _define_lanewise(LANES(scalar), lambda builder, lanes: lanes)


@intrinsic
def iota(typing: Context, first: Type) -> Definition:
    """Return the lanes `first`, `first + 1`, and so on."""
    steps = _FLOAT_LANES([float(step) for step in range(WIDTH)])
    return _define_lanewise(LANES(first), lambda builder, lanes: builder.fadd(lanes, steps))


@intrinsic
def pack_xyz(typing: Context, x: Type, y: Type, z: Type) -> Definition:
    return _define_lanewise(VECTORS(x, y, z), lambda builder, *axes: cgutils.pack_array(builder, axes))


@intrinsic
def unpack_xyz(typing: Context, vectors: Type) -> Definition:
    return _define_intrinsic(types.UniTuple(LANES, 3)(VECTORS), lambda builder, vectors: vectors)


# Scalars


@intrinsic
def popcount(typing: Context, mask: Type) -> Definition:
    """Count the set bits of an integer."""
    return _define_intrinsic(mask(mask), IRBuilder.ctpop)


@intrinsic
def call_address(typing: Context, address: Type, arguments: Type) -> Definition:
    """Call a `compile_c_function` result that returns a float. `arguments` must have exactly its types."""

    def emit_ir(builder: IRBuilder, address: Value, arguments: Value) -> Value:
        operands = cgutils.unpack_tuple(builder, arguments)
        function_type = ir.FunctionType(ir.DoubleType(), [operand.type for operand in operands])
        return builder.call(builder.inttoptr(address, function_type.as_pointer()), operands)

    return _define_intrinsic(types.float64(types.int64, arguments), emit_ir)


# Memory


@intrinsic
def get_pointer(typing: Context, array: types.Array) -> Definition:
    """Return a pointer to the first element. Unlike an array, it is passed without reference counting."""
    return _define_intrinsic(types.CPointer(array.dtype)(array), lambda builder, array: array.data)


@intrinsic
def get_row_pointer(typing: Context, matrix: types.Array, row: Type) -> Definition:
    """Return `get_pointer(matrix[row])` without creating the view."""

    def emit_ir(builder: IRBuilder, matrix: Value, row: Value) -> Value:
        return builder.gep(matrix.data, [builder.mul(row, builder.extract_value(matrix.shape, 1))])

    return _define_intrinsic(types.CPointer(matrix.dtype)(matrix, types.int64), emit_ir)


@intrinsic
def load(typing: Context, pointer: types.CPointer, index: Type) -> Definition:
    """Load WIDTH float64 or float32 values, starting at `pointer[index]`."""

    def emit_ir(builder: IRBuilder, start: Value, index: Value) -> Value:
        is_float32 = pointer.dtype == types.float32
        vector_type = ir.VectorType(ir.FloatType(), WIDTH) if is_float32 else _FLOAT_LANES
        lanes = builder.load(builder.bitcast(builder.gep(start, [index]), vector_type.as_pointer()), align=4)
        return builder.fpext(lanes, _FLOAT_LANES) if is_float32 else lanes

    return _define_intrinsic(LANES(pointer, types.int64), emit_ir)


@intrinsic
def prefetch(typing: Context, pointer: Type, index: Type) -> Definition:
    """Start loading `pointer[index]` into the CPU cache."""

    def emit_ir(builder: IRBuilder, start: Value, index: Value) -> None:
        address = builder.gep(start, [index])
        function_type = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [address, _INT32(0), _INT32(3), _INT32(1)])  # read, all levels, data cache

    return _define_intrinsic(types.void(pointer, types.int64), emit_ir)


@intrinsic
def store(typing: Context, pointer: Type, index: Type, lanes: Type) -> Definition:
    """Store WIDTH floats, starting at `pointer[index]`."""

    def emit_ir(builder: IRBuilder, start: Value, index: Value, lanes: Value) -> None:
        builder.store(lanes, builder.bitcast(builder.gep(start, [index]), _FLOAT_LANES.as_pointer()), align=8)

    return _define_intrinsic(types.void(pointer, types.int64, LANES), emit_ir)


def _iter_slots(builder: IRBuilder, buffer: Value, index: Value, state: Value) -> Iterator[Value]:
    """Yield the address of each leaf's float in record `index` of `buffer`."""
    leaf_count = len(get_leaves(builder, state))
    record = builder.gep(buffer.data, [builder.mul(index, index.type(leaf_count))])
    return (builder.gep(record, [_INT32(leaf)]) for leaf in range(leaf_count))


@intrinsic
def count_leaves(typing: Context, state: Type) -> Definition:
    """Return the number of floats in a record of `spill_lane`."""
    return _define_intrinsic(
        types.int64(state), lambda builder, state: ir.IntType(64)(len(get_leaves(builder, state)))
    )


@intrinsic
def spill_lane(typing: Context, buffer: Type, index: Type, state: Type) -> Definition:
    """Write the first lane of every leaf of `state` to record `index` of the array `buffer`."""

    def emit_ir(builder: IRBuilder, buffer: Value, index: Value, state: Value) -> None:
        slots = _iter_slots(builder, buffer, index, state)
        for slot, leaf in zip(slots, get_leaves(builder, state), strict=True):
            builder.store(builder.extract_element(leaf, _INT32(0)), slot)

    return _define_intrinsic(types.void(buffer, types.int64, state), emit_ir)


@intrinsic
def shift_in(typing: Context, buffer: Type, index: Type, state: Type) -> Definition:
    """Shift `state` down by one lane, and fill the last lane from record `index` of `buffer`."""

    def emit_ir(builder: IRBuilder, buffer: Value, index: Value, state: Value) -> Value:
        def shift_leaf(leaf: Value) -> Value:
            incoming = builder.insert_element(_FLOAT_LANES(None), builder.load(next(slots)), _INT32(0))
            return shuffle_lanes(builder, leaf, incoming, range(1, WIDTH + 1))

        slots = _iter_slots(builder, buffer, index, state)
        return map_leaves(builder, shift_leaf, state)

    return _define_intrinsic(state(buffer, types.int64, state), emit_ir)


# Lane-wise operations


@intrinsic
def where(typing: Context, mask: Type, if_true: Type, if_false: Type) -> Definition:
    """As `numpy.where`, for scalars, lanes or states."""
    result_type = LANES if isinstance(if_true, types.Number) else if_true
    return _define_lanewise(
        result_type(mask, if_true, if_false),
        lambda builder, mask, *states: map_leaves(builder, partial(builder.select, mask), *states),
    )


@intrinsic
def sqrt(typing: Context, lanes: Type) -> Definition:
    return _define_lanewise(LANES(lanes), partial(call_llvm, "sqrt"))


@intrinsic
def multiply_add(typing: Context, a: Type, b: Type, c: Type) -> Definition:
    """Return `a * b + c`, fused if the CPU supports it."""
    return _define_lanewise(LANES(a, b, c), partial(call_llvm, "fmuladd"))


@intrinsic
def add_common_bits(typing: Context, counts: Type, masks: Type, mask: Type) -> Definition:
    """Add `popcount(masks & mask)` to `counts`. Each lane of `masks` holds the 64 bits of an integer.

    `counts` starts at COUNT_BASE, whose mantissa is zero, so integer addition to its bits adds to the float.
    """

    def emit_ir(builder: IRBuilder, counts: Value, masks: Value, mask: Value) -> Value:
        common = builder.and_(builder.bitcast(masks, _INT_LANES), broadcast_scalar(builder, mask))
        sums = builder.add(builder.bitcast(counts, _INT_LANES), call_llvm("ctpop", builder, common))
        return builder.bitcast(sums, _FLOAT_LANES)

    return _define_intrinsic(LANES(LANES, LANES, types.int64), emit_ir)


@intrinsic
def split_exponent(typing: Context, lanes: Type) -> Definition:
    """Split positive floats into (m, e), such that each is m * 2**e with 1 <= m < 2."""

    def emit_ir(builder: IRBuilder, lanes: Value) -> Value:
        def make_float(exponent: int, fraction: Value) -> Value:
            exponent_bits = _INT_LANES([(1023 + exponent) << 52] * WIDTH)
            return builder.bitcast(builder.or_(fraction, exponent_bits), _FLOAT_LANES)

        bits = builder.bitcast(lanes, _INT_LANES)
        mantissa = make_float(0, builder.and_(bits, _INT_LANES([2**52 - 1] * WIDTH)))
        # AVX2 cannot convert int64 to float, but a small integer n is the mantissa of the float 2**52 + n.
        biased = make_float(52, builder.lshr(bits, _INT_LANES([52] * WIDTH)))
        exponent = builder.fsub(biased, _FLOAT_LANES([2.0**52 + 1023] * WIDTH))
        return cgutils.pack_array(builder, [mantissa, exponent])

    return _define_intrinsic(types.UniTuple(LANES, 2)(LANES), emit_ir)


# Cross-lane operations


@intrinsic
def reverse_lanes(typing: Context, state: Type) -> Definition:
    def emit_ir(builder: IRBuilder, state: Value) -> Value:
        return map_leaves(builder, lambda leaf: shuffle_lanes(builder, leaf, leaf, range(WIDTH)[::-1]), state)

    return _define_intrinsic(state(state), emit_ir)


@intrinsic
def get_first_leaf(typing: Context, state: Type) -> Definition:
    return _define_intrinsic(LANES(state), lambda builder, state: get_leaves(builder, state)[0])


@intrinsic
def extract_lane(typing: Context, lanes: Type, index: Type) -> Definition:
    return _define_intrinsic(types.float64(LANES, types.int64), IRBuilder.extract_element)


@intrinsic
def reduce_any(typing: Context, mask: Type) -> Definition:
    def emit_ir(builder: IRBuilder, mask: Value) -> Value:
        return builder.icmp_unsigned("!=", builder.bitcast(mask, ir.IntType(WIDTH)), ir.IntType(WIDTH)(0))

    return _define_intrinsic(types.boolean(mask), emit_ir)


def _define_reduction(combine: Emitter) -> Definition:
    """Define a butterfly reduction of the lanes by `combine(builder, left, right)`."""

    def emit_ir(builder: IRBuilder, lanes: Value) -> Value:
        for stride in (4, 2, 1):
            partners = shuffle_lanes(builder, lanes, lanes, (lane ^ stride for lane in range(WIDTH)))
            lanes = combine(builder, lanes, partners)
        return builder.extract_element(lanes, _INT32(0))

    return _define_intrinsic(types.float64(LANES), emit_ir)


@intrinsic
def reduce_sum(typing: Context, lanes: Type) -> Definition:
    return _define_reduction(IRBuilder.fadd)


@intrinsic
def reduce_min(typing: Context, lanes: Type) -> Definition:
    return _define_reduction(partial(emit_extremum, "<"))


@intrinsic
def reduce_max(typing: Context, lanes: Type) -> Definition:
    return _define_reduction(partial(emit_extremum, ">"))


@intrinsic
def prefix_min(typing: Context, lanes: Type) -> Definition:
    """Return in each lane the minimum of that lane and all before it."""

    def emit_ir(builder: IRBuilder, lanes: Value) -> Value:
        for stride in (1, 2, 4):
            shifted = shuffle_lanes(builder, lanes, lanes, (max(lane - stride, 0) for lane in range(WIDTH)))
            lanes = emit_extremum("<", builder, lanes, shifted)
        return lanes

    return _define_intrinsic(LANES(LANES), emit_ir)
