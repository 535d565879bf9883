"""The language in which a model's computation is described, once for all formats.

A ``Value`` stands for ``width`` doubles in each row, or for as many conditions. Arithmetic on
values reads as NumPy's does, and builds a graph that a writer turns into ONNX or SQL. A width of
one is broadcast. A missing number spreads through arithmetic and fails every comparison, as both
NaN and NULL do. Their negations differ, so there is no "not".
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, Literal

import numpy as np

from stayfit.model.forest import Forest

LARGEST = 1e300  # stands for infinity, which SQL cannot write

Operation = Literal[
    # Cells. The detail is the Column.
    "number",  # missing unless it is finite
    "truth",  # 1 for yes and 0 for no
    "code",  # of a level
    "clock",  # seconds since 1970, by the clock as written
    "instant",  # seconds since 1970 in UTC, where the cell has an offset
    "has_offset",
    "feature",  # its argument, which is a feature of the schema. The detail is the Column and part
    # Each element on its own.
    "constant",
    "add",
    "subtract",
    "multiply",
    "divide",
    "minimum",  # of numbers that are not missing
    "maximum",
    "exp",
    "log",
    "sqrt",
    "abs",
    "floor",
    "less",
    "at_most",
    "equal",
    "both",
    "either",
    "missing",
    "cases",
    # The functions and methods of these names describe the rest.
    "is_in",
    "look_up",
    "steps",
    "stack",
    "part",
    "sum",
    "max",
    "argmax",
    "dot",
    "trees",
]
CELLS = ("number", "truth", "code", "clock", "instant", "has_offset")
CONDITIONS = ("has_offset", "less", "at_most", "equal", "both", "either", "missing", "is_in")

type Operand = Value | np.ndarray | float  # all but a Value are constants


@dataclass(frozen=True, eq=False)
class Value:
    """One step of a computation."""

    operation: Operation
    arguments: tuple[Value, ...] = ()
    width: int = 1
    detail: Any = None  # what the operation needs besides its arguments

    __array_ufunc__ = None  # so that an array on the left leaves the work to these methods

    @cached_property
    def varies(self) -> bool:
        """Whether it depends on the row."""
        return self.operation in CELLS or any(argument.varies for argument in self.arguments)

    def __add__(self, other: Operand) -> Value:
        return apply("add", self, other)

    def __sub__(self, other: Operand) -> Value:
        return apply("subtract", self, other)

    def __rsub__(self, other: Operand) -> Value:
        return apply("subtract", other, self)

    def __mul__(self, other: Operand) -> Value:
        return apply("multiply", self, other)

    def __rmul__(self, other: Operand) -> Value:
        return apply("multiply", other, self)

    def __truediv__(self, other: Operand) -> Value:
        return apply("divide", self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return apply("divide", other, self)

    def __floordiv__(self, other: Operand) -> Value:
        return apply("floor", self / other)

    def __lt__(self, other: Operand) -> Value:
        return apply("less", self, other)

    def __gt__(self, other: Operand) -> Value:
        return apply("less", other, self)

    def __le__(self, other: Operand) -> Value:
        return apply("at_most", self, other)

    def __ge__(self, other: Operand) -> Value:
        return apply("at_most", other, self)

    def __and__(self, other: Value) -> Value:
        return apply("both", self, other)

    def __or__(self, other: Value) -> Value:
        return apply("either", self, other)

    def __matmul__(self, matrix: np.ndarray) -> Value:
        return Value("dot", (self,), matrix.shape[1], np.asarray(matrix, float))

    def part(self, position: int) -> Value:
        """One of its elements."""
        return self if self.width == 1 else Value("part", (self,), 1, position)

    def parts(self) -> list[Value]:
        return [self.part(position) for position in range(self.width)]

    def sum(self) -> Value:
        return self if self.width == 1 else Value("sum", (self,))

    def max(self) -> Value:
        return self if self.width == 1 else Value("max", (self,))

    def argmax(self) -> Value:
        """The position of the first of its largest elements."""
        return Value("argmax", (self,))

    def clip(self, low: Operand, high: Operand) -> Value:
        return apply("minimum", apply("maximum", self, low), high)

    def missing(self) -> Value:
        return apply("missing", self)

    def filled(self, fill: Operand) -> Value:
        return where(self.missing(), fill, self)


def constant(numbers: Operand) -> Value:
    """A number or a vector that is the same in every row. A value is returned as it is."""
    if isinstance(numbers, Value):
        return numbers
    vector = np.clip(np.ravel(numbers).astype(float), -LARGEST, LARGEST)
    return Value("constant", (), len(vector), vector)


def apply(operation: Operation, *arguments: Operand) -> Value:
    """An operation on each element, of values or constants."""
    values = tuple(map(constant, arguments))
    return Value(operation, values, max(value.width for value in values))


def cases(branches: Iterable[tuple[Value, Operand]], otherwise: Operand) -> Value:
    """The value beside the first condition that holds."""
    arguments = [each for branch in branches for each in branch]
    return apply("cases", *arguments, otherwise) if arguments else constant(otherwise)


def where(condition: Value, yes: Operand, no: Operand) -> Value:
    return cases([(condition, yes)], no)


def all_of(conditions: Sequence[Value]) -> Value:
    return reduce(Value.__and__, conditions) if conditions else constant(0) < 1


def any_of(conditions: Sequence[Value]) -> Value:
    return reduce(Value.__or__, conditions) if conditions else constant(1) < 0


def within(number: Value, ranges: Sequence[tuple[float, float]], *, missing: bool) -> Value:
    """Whether low < number ≤ high for one of the ranges, or it is missing and that is allowed."""
    tests = []
    for low, high in ranges:
        bounds = [number > low] if low > -np.inf else []
        if high < np.inf or not bounds:
            bounds.append(number <= high)
        tests.append(all_of(bounds))
    return any_of([*tests, number.missing()] if missing else tests)


def is_in(code: Value, codes: Iterable[int], *, missing: bool) -> Value:
    """Whether a level's code is one of these, or it is missing and that is allowed."""
    return Value("is_in", (code,), 1, (sorted(map(int, codes)), missing))


def look_up(code: Value, table: np.ndarray) -> Value:
    """A level's row of a table. The last row is for a missing level."""
    table = np.asarray(table, float).reshape(len(table), -1)
    return Value("look_up", (code,), table.shape[1], table)


def steps(number: Value, edges: np.ndarray, heights: np.ndarray) -> Value:
    """``heights[i]``, where i of the ascending edges are at most the number."""
    if not len(edges):
        return constant(heights[0])
    return Value("steps", (number,), 1, (np.asarray(edges, float), np.asarray(heights, float)))


def stack(values: Sequence[Operand]) -> Value:
    """Numbers side by side."""
    parts = tuple(map(constant, values))
    return parts[0] if len(parts) == 1 else Value("stack", parts, sum(p.width for p in parts))


def trees(features: Sequence[Value], forest: Forest) -> Value:
    """A forest's raw output."""
    return Value("trees", tuple(features[: forest.traversal.width]), forest.width, forest)


def every_step(ends: Iterable[Value]) -> Iterator[Value]:
    """These values and all that they are made from, each once."""
    waiting = list(dict.fromkeys(ends))
    seen = set(waiting)
    while waiting:
        yield (value := waiting.pop())
        fresh = [each for each in dict.fromkeys(value.arguments) if each not in seen]
        seen.update(fresh)
        waiting += fresh
