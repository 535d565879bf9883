"""A numba type that holds one float64 for each of `VECTOR_ROWS` rows, in vector registers.

Arithmetic on it compiles to SIMD instructions on any processor, so a kernel reads like the formula
for one row. Plain loops over rows would keep every intermediate value in memory instead.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

# Enough independent registers to hide the latency of a multiplication, few enough not to spill.
VECTOR_ROWS = 32

_VECTOR = ir.VectorType(ir.DoubleType(), VECTOR_ROWS)
_INDEX = ir.IntType(32)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name=f"Vector{VECTOR_ROWS}")


_vector = _VectorType()


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _broadcast(builder: Any, value: Any) -> Any:
    if value.type == _VECTOR:
        return value
    first = builder.insert_element(_VECTOR(ir.Undefined), value, _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, VECTOR_ROWS)(None))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    element = builder.gep(array.data, [builder.mul(arguments[1], arguments[1].type(VECTOR_ROWS))])
    return builder.bitcast(element, _VECTOR.as_pointer())


def _load(_typing: Any, array: Any, slot: Any) -> Any:
    """`load(array, slot)` reads the slot-th run of `VECTOR_ROWS` values of a contiguous array."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=8, typ=_VECTOR)

    return _vector(array, types.int64), emit


def _store(_typing: Any, array: Any, slot: Any, value: Any) -> Any:
    """`store(array, slot, value)` is the reverse of `load`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=8)

    return types.void(array, types.int64, _vector), emit


def _full(_typing: Any, value: Any) -> Any:
    """`full(value)` has the same value for every row."""
    return _vector(types.float64), lambda _c, builder, _s, given: _broadcast(builder, given[0])


def _at_most(_typing: Any, values: Any, limit: Any, if_missing: Any) -> Any:
    """`at_most(values, limit, if_missing)` is 1 where value <= limit and otherwise 0."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        values, limit, if_missing = (_broadcast(builder, value) for value in arguments)
        below = builder.uitofp(builder.fcmp_ordered("<=", values, limit), _VECTOR)
        return builder.select(builder.fcmp_unordered("uno", values, values), if_missing, below)

    return _vector(_vector, types.float64, types.float64), emit


load: Any = intrinsic(_load)
store: Any = intrinsic(_store)
full: Any = intrinsic(_full)
at_most: Any = intrinsic(_at_most)


def _define(operation: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(_typing: Any, left: Any, right: Any) -> Any:
        def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            operands = (_broadcast(builder, value) for value in arguments)
            return getattr(builder, instruction)(*operands, flags=("contract",))

        return _vector(
            *(kind if kind == _vector else types.float64 for kind in (left, right))
        ), emit

    compiled: Any = apply

    @overload(operation)
    def on_vectors(left, right):  # noqa: ANN001, ANN202 (numba compares the two signatures)
        return (lambda left, right: compiled(left, right)) if _vector in (left, right) else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
