"""SIMD types of eight lanes, and their operators.

LLVM does not vectorize a dynamic program by itself. These types have the operators of floats, so a recurrence
is written in its usual form and runs on any vector unit. A scalar operand is broadcast to all lanes. No
operation is reordered and no lane depends on another, so a distance is bit-identical on every code path.
"""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import extending, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import lower_builtin, models, register_model, type_callable

WIDTH = 8

# These exist only in compiled code, so a type checker cannot see their operators.
type Lanes = Any  # WIDTH floats, with + - * /, comparisons, min and max
type Mask = Any  # WIDTH booleans, with & and |
type Vectors = Any  # WIDTH 3-D vectors, with + and -, * by lanes, and @ for the dot product
type Pointer = Any  # to floats in an array that the caller keeps alive

type Emitter = Callable[..., Value]  # generates LLVM instructions and returns their result

intrinsic: Any = extending.intrinsic  # numba's annotations count the typing context as an argument


class _SimdType(types.Type):
    def __init__(self, name: str, llvm_type: ir.Type) -> None:
        self.llvm_type = llvm_type
        super().__init__(name)


@register_model(_SimdType)
class _SimdModel(models.PrimitiveModel):
    def __init__(self, manager: object, simd_type: _SimdType) -> None:
        super().__init__(manager, simd_type, simd_type.llvm_type)


LANES = _SimdType("Lanes", ir.VectorType(ir.DoubleType(), WIDTH))
MASK = _SimdType("Mask", ir.VectorType(ir.IntType(1), WIDTH))
VECTORS = _SimdType("Vectors", ir.ArrayType(LANES.llvm_type, 3))


def shuffle_lanes(builder: IRBuilder, first: Value, second: Value, indices: Iterable[int]) -> Value:
    """Select lanes by their index in the concatenation of `first` and `second`."""
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), WIDTH)(list(indices)))


def broadcast_scalar(builder: IRBuilder, scalar: Value) -> Value:
    lanes = builder.insert_element(ir.VectorType(scalar.type, WIDTH)(None), scalar, ir.IntType(32)(0))
    return shuffle_lanes(builder, lanes, lanes, [0] * WIDTH)


def lower_broadcasting(
    emit: Emitter, context: BaseContext, builder: IRBuilder, signature: Signature, values: Sequence[Value]
) -> Value:
    """Call `emit(builder, *values)` with every scalar among `values` broadcast to lanes of floats."""
    operands = [
        broadcast_scalar(builder, context.cast(builder, value, numba_type, types.float64))
        if isinstance(numba_type, types.Number)
        else value
        for numba_type, value in zip(signature.args, values, strict=True)
    ]
    return emit(builder, *operands)


def call_llvm(name: str, builder: IRBuilder, *operands: Value) -> Value:
    """Call an LLVM intrinsic whose operands and result all have one vector type."""
    vector_type = operands[0].type
    function_type = ir.FunctionType(vector_type, [vector_type] * len(operands))
    symbol = f"llvm.{name}.v{WIDTH}{vector_type.element.intrinsic_name}"
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, symbol), operands)


def get_leaves(builder: IRBuilder, value: Value) -> list[Value]:
    """Flatten nested tuples and 3-D vectors into their leaves, which are LLVM vectors."""
    if isinstance(value.type, ir.VectorType):
        return [value]
    return [leaf for member in cgutils.unpack_tuple(builder, value) for leaf in get_leaves(builder, member)]


def map_leaves(builder: IRBuilder, emit: Emitter, *values: Value) -> Value:
    """Apply `emit` to the corresponding leaves of `values`. A value that is a leaf pairs with every leaf."""
    result = values[0]
    if isinstance(result.type, ir.VectorType):
        return emit(*values)
    for index in range(len(result.type.elements)):
        members = [
            value if isinstance(value.type, ir.VectorType) else builder.extract_value(value, index)
            for value in values
        ]
        result = builder.insert_value(result, map_leaves(builder, emit, *members), index)
    return result


def _register_operator(
    function: Callable[..., object], emit: Emitter, result_types: Mapping[Any, _SimdType]
) -> None:
    """Overload a binary function in numba. `result_types` maps the operand types to the result type."""

    def infer_type(left: types.Type, right: types.Type) -> _SimdType | None:
        if not isinstance(left, _SimdType) and not isinstance(right, _SimdType):
            return None
        left, right = (LANES if isinstance(operand, types.Number) else operand for operand in (left, right))
        return result_types.get((left, right))

    type_callable(function)(lambda context: infer_type)
    for operand_types in [(_SimdType, _SimdType), (_SimdType, types.Number), (types.Number, _SimdType)]:
        lower_builtin(function, *operand_types)(lambda *arguments: lower_broadcasting(emit, *arguments))


def _emit_instruction(instruction: Emitter, builder: IRBuilder, left: Value, right: Value) -> Value:
    return map_leaves(builder, partial(instruction, builder), left, right)


def _emit_comparison(symbol: str, builder: IRBuilder, left: Value, right: Value) -> Value:
    return builder.fcmp_ordered(symbol, left, right)


def emit_extremum(symbol: str, builder: IRBuilder, left: Value, right: Value) -> Value:
    """Emit the minimum for "<" and the maximum for ">". If either operand is NaN, the result is `right`."""
    return builder.select(builder.fcmp_ordered(symbol, left, right), left, right)


def _emit_dot_product(builder: IRBuilder, left: Value, right: Value) -> Value:
    """The x and y terms are not fused, so that a planar result is bit-identical to NumPy's."""
    x, y, z = zip(get_leaves(builder, left), get_leaves(builder, right), strict=True)
    return call_llvm("fmuladd", builder, *z, builder.fadd(builder.fmul(*x), builder.fmul(*y)))


_NUMERIC = {(LANES, LANES): LANES}
for _instruction, _functions, _result_types in [
    (IRBuilder.fadd, [operator.add, operator.iadd], _NUMERIC | {(VECTORS, VECTORS): VECTORS}),
    (IRBuilder.fsub, [operator.sub, operator.isub], _NUMERIC | {(VECTORS, VECTORS): VECTORS}),
    (IRBuilder.fmul, [operator.mul, operator.imul], _NUMERIC | {(VECTORS, LANES): VECTORS}),
    (IRBuilder.fdiv, [operator.truediv], _NUMERIC),
    (IRBuilder.and_, [operator.and_], {(MASK, MASK): MASK}),
    (IRBuilder.or_, [operator.or_], {(MASK, MASK): MASK}),
]:
    for _function in _functions:
        _register_operator(_function, partial(_emit_instruction, _instruction), _result_types)
_COMPARISONS = {"<": operator.lt, "<=": operator.le, "==": operator.eq, ">=": operator.ge, ">": operator.gt}
for _symbol, _comparison in _COMPARISONS.items():
    _register_operator(_comparison, partial(_emit_comparison, _symbol), {(LANES, LANES): MASK})
_register_operator(min, partial(emit_extremum, "<"), _NUMERIC)
_register_operator(max, partial(emit_extremum, ">"), _NUMERIC)
_register_operator(operator.matmul, _emit_dot_product, {(VECTORS, VECTORS): LANES})
