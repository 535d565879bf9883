"""The vector instructions of ``stayfit.model.blocks``, written as LLVM's IR.

numba would keep each row's leaf in memory between splits, and look up one row at a time. Here the
leaves stay in registers, and a lookup is one shuffle where the processor has that instruction.
Every array is contiguous. A *plane* is ``ROWS`` bytes, one for each row of a block.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import for_range, get_or_insert_function
from numba.extending import intrinsic

ROWS = 512  # in a block: eight of the widest registers, which hides the wait for each comparison
REGISTERS = 8  # vectors of leaves that are worked on together
SET_BYTES = 16  # of the table that a byte shuffle looks up
LEAF_TABLE = 16  # doubles in the table that AVX-512 looks up

_BYTE, _INT, _LONG, _DOUBLE = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.DoubleType()
_BYTE_SHUFFLES = {64: "llvm.x86.avx512.pshuf.b.512", 32: "llvm.x86.avx2.pshuf.b"}


class _Code:
    """Loads, stores and calls on vectors as wide as the target processor's."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        features = context.codegen().magic_tuple()[2].split(",")
        self.width = 64 if "+avx512bw" in features else 32 if "+avx2" in features else 16
        self.builder = builder
        self.arguments = [  # an array as the address of its data, and a number as 64 bits
            context.make_array(kind)(context, builder, value).data
            if isinstance(kind, types.Array)
            else context.cast(builder, value, kind, types.int64)
            for kind, value in zip(signature.args, arguments, strict=True)
        ]

    def at(self, pointer: Any, *offsets: Any) -> Any:
        for offset in offsets:
            step = _LONG(offset) if isinstance(offset, int) else offset
            pointer = self.builder.gep(pointer, [step])
        return pointer

    def load(self, pointer: Any, count: int | None = None, kind: Any = _BYTE) -> Any:
        vector = ir.VectorType(kind, count or self.width)
        return self.builder.load(self.builder.bitcast(pointer, vector.as_pointer()), align=1)

    def store(self, vector: Any, pointer: Any) -> None:
        self.builder.store(vector, self.builder.bitcast(pointer, vector.type.as_pointer()), align=1)

    def repeat(self, vector: Any, count: int) -> Any:
        """A vector's elements over and over, or one number ``count`` times."""
        if not isinstance(vector.type, ir.VectorType):
            one = ir.VectorType(vector.type, 1)(ir.Undefined)
            vector = self.builder.insert_element(one, vector, _INT(0))
        order = ir.VectorType(_INT, count)([i % vector.type.count for i in range(count)])
        return self.builder.shuffle_vector(vector, vector, order)

    def call(self, name: str, *arguments: Any) -> Any:
        kind = ir.FunctionType(arguments[0].type, [argument.type for argument in arguments])
        return self.builder.call(get_or_insert_function(self.builder.module, kind, name), arguments)

    def look_up(self, table: Any, positions: Any) -> Any:
        """For each position, that byte of a table of ``SET_BYTES``."""
        if self.width in _BYTE_SHUFFLES:
            return self.call(_BYTE_SHUFFLES[self.width], self.repeat(table, self.width), positions)
        found = positions
        for lane in map(_INT, range(self.width)):
            byte = self.builder.extract_element(
                table, self.builder.extract_element(positions, lane)
            )
            found = self.builder.insert_element(found, byte, lane)
        return found


@intrinsic
def flag_levels(
    _: Any, planes: Any, sets: Any, start: Any, codes: Any, so_far: Any, to: Any
) -> Any:
    """Set the plane at ``to`` to that at ``so_far``, with a flag for rows whose level is listed.

    The list is ``SET_BYTES`` of ``sets``, a bit for each level. The plane at ``codes`` says which
    byte holds a row's level, and the next plane which bit. Positions count bytes.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        code = _Code(context, builder, signature, arguments)
        planes, sets, start, codes, so_far, to = code.arguments
        table = code.load(code.at(sets, start), SET_BYTES)
        with for_range(builder, _LONG(ROWS // code.width)) as loop:
            rows = code.at(planes, builder.mul(loop.index, _LONG(code.width)))
            byte = code.look_up(table, code.load(code.at(rows, codes)))
            listed = builder.and_(byte, code.load(code.at(rows, codes, ROWS)))
            code.store(builder.or_(listed, code.load(code.at(rows, so_far))), code.at(rows, to))

    return types.void(planes, sets, start, codes, so_far, to), generate


@intrinsic
def find_leaves(_: Any, planes: Any, splits: Any, first: Any, count: Any, leaves: Any) -> Any:
    """Fill the plane ``leaves`` by applying ``count`` rows of ``splits``, from ``first``.

    Split n, of a plane's position, a cut and a leaf, does this::

        leaves = where((leaves == leaf) & (plane > cut), n + 1, leaves)
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        code = _Code(context, builder, signature, arguments)
        planes, splits, first, count, leaves = code.arguments
        vector = ir.VectorType(_BYTE, code.width)
        with builder.goto_entry_block():
            held = [builder.alloca(vector) for _ in range(REGISTERS)]
        for start in range(0, ROWS, REGISTERS * code.width):
            places = [*zip(held, range(start, ROWS, code.width), strict=False)]
            for register in held:
                builder.store(vector(None), register)
            with for_range(builder, count) as loop:
                split = code.at(splits, builder.mul(builder.add(first, loop.index), _LONG(3)))
                plane, *numbers = (builder.load(code.at(split, field)) for field in range(3))
                numbers.append(builder.add(loop.index, _LONG(1)))
                cut, leaf, new = (code.repeat(builder.trunc(n, _BYTE), code.width) for n in numbers)
                for register, row in places:
                    now = builder.load(register)
                    above = builder.icmp_unsigned(">", code.load(code.at(planes, plane, row)), cut)
                    moves = builder.and_(above, builder.icmp_unsigned("==", now, leaf))
                    builder.store(builder.select(moves, new, now), register)
            for register, row in places:
                code.store(builder.load(register), code.at(leaves, row))

    return types.void(planes, splits, first, count, leaves), generate


@intrinsic
def add_leaves(_: Any, values: Any, first: Any, count: Any, leaves: Any, sums: Any, to: Any) -> Any:
    """``sums[to : to + ROWS] += values[first + leaves]``, for a tree of ``count`` leaves.

    ``values`` must go on for ``LEAF_TABLE`` entries after the tree's.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        code = _Code(context, builder, signature, arguments)
        values, first, count, leaves, sums, to = code.arguments
        values, sums = code.at(values, first), code.at(sums, to)
        if code.width == 64:
            _add_by_shuffles(code, values, count, leaves, sums)
            return
        with for_range(builder, _LONG(ROWS // 8)) as loop:
            for lane in range(8):
                row = builder.add(builder.mul(loop.index, _LONG(8)), _LONG(lane))
                leaf = builder.zext(builder.load(code.at(leaves, row)), _LONG)
                value = builder.load(code.at(values, leaf))
                total = code.at(sums, row)
                builder.store(builder.fadd(builder.load(total), value), total)

    return types.void(values, first, count, leaves, sums, to), generate


def _add_by_shuffles(code: _Code, values: Any, count: Any, leaves: Any, sums: Any) -> None:
    """One pass over the rows for each ``LEAF_TABLE`` leaves, which adds to the rows in those."""
    builder, size = code.builder, _LONG(LEAF_TABLE)
    with for_range(builder, builder.udiv(builder.add(count, _LONG(LEAF_TABLE - 1)), size)) as table:
        first = builder.mul(table.index, size)
        low, high = (code.load(code.at(values, first, half), 8, _DOUBLE) for half in (0, 8))
        with for_range(builder, _LONG(ROWS // 64)) as loop:
            start = builder.mul(loop.index, _LONG(64))
            for row in range(0, 64, 8):
                leaf = builder.zext(
                    code.load(code.at(leaves, start, row), 8), ir.VectorType(_LONG, 8)
                )
                value = code.call("llvm.x86.avx512.vpermi2var.pd.512", low, leaf, high)
                within = builder.xor(leaf, code.repeat(first, 8))
                here = builder.icmp_unsigned("<", within, code.repeat(size, 8))
                total = code.load(code.at(sums, start, row), 8, _DOUBLE)
                added = builder.select(here, builder.fadd(total, value), total)
                code.store(added, code.at(sums, start, row))
