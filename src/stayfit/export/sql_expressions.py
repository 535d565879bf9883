"""Values as SQL: one expression for each element.

``Expressions`` writes a value out in full wherever it is used, which suits a few rules.
``stayfit.export.sql`` builds on it, and gives the values that are used again a column of their own.
"""

import math
from collections.abc import Callable, Sequence

from stayfit.export.dialects import Dialect
from stayfit.export.encoding import spellings
from stayfit.export.sql_trees import forest_sql, sum_sql
from stayfit.export.values import Value
from stayfit.table.kinds import TRUTH
from stayfit.table.schema import Column

_ARITHMETIC = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
_COMPARISONS = {"less": ("<", ">"), "at_most": ("<=", ">="), "equal": ("=", "=")}  # and mirrored
_FUNCTIONS = ("minimum", "maximum", "exp", "log", "sqrt", "abs", "floor")
_TRUTHS = TRUTH | {"0": 0, "1": 1, "0.0": 0, "1.0": 1}
_DATE_FORMATS = {"year": "%Y", "month": "%m", "day": "%d", "weekday": "%w", "hour": "%H"}


class Expressions:
    """Writes values in a dialect. Each result is a list, with an expression for each element."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect

    def of(self, value: Value) -> list[str]:
        operation, arguments = value.operation, value.arguments
        if operation in _ARITHMETIC:
            return self._each(value, lambda a, b: f"({a} {_ARITHMETIC[operation]} {b})")
        if operation in _FUNCTIONS:
            return self._each(value, lambda *given: self.dialect.call(operation, *given))
        if operation in _COMPARISONS:
            sign, mirrored = _COMPARISONS[operation]
            if arguments[0].operation == "constant":
                return self._each(value, lambda a, b: f"{b} {mirrored} {a}")
            return self._each(value, lambda a, b: f"{a} {sign} {b}")
        written = getattr(self, f"_{operation}")(value, *arguments)
        return [written] if isinstance(written, str) else written

    def reused(self, value: Value) -> list[str]:
        """``of``, for expressions that will be written more than once."""
        return self.of(value)

    def labelled(self, position: Value, labels: Sequence[object]) -> str:
        """The label at a position."""
        names = [self.dialect.label(label) for label in labels]
        if position.operation == "constant":
            return names[int(position.detail[0])]
        if position.operation == "argmax":
            return self._largest(position.arguments[0], names)
        if position.operation == "cases":
            *branches, otherwise = position.arguments
            tests = [self.of(condition)[0] for condition in branches[::2]]
            results = [self.labelled(each, labels) for each in (*branches[1::2], otherwise)]
            return _case(tests, results)
        return _switch(self.reused(position)[0], dict(enumerate(names)), "NULL")

    def cell(self, column: Column) -> str:
        return self.dialect.identifier(column.name)

    def text(self, column: Column, *, lower: bool) -> str:
        """A cell as trimmed text, which is empty if it is missing."""
        text = self.dialect.call("text", self.cell(column))
        return self.dialect.call("lower", text) if lower else text

    def _each(self, value: Value, write: Callable[..., str]) -> list[str]:
        """Write an operation on each element, with arguments of width one broadcast."""
        given = [
            self.of(argument)
            if argument.width == value.width
            else self.reused(argument) * value.width
            for argument in value.arguments
        ]
        return [write(*elements) for elements in zip(*given, strict=True)]

    # A method for each of the other operations.

    def _feature(self, value: Value, encoded: Value) -> list[str] | str:
        """A short form, for a reader: numbers as they are, and dates as SQLite's local text."""
        column, part = value.detail
        if part is None:
            return self.cell(column) if column.kind == "number" else self.of(encoded)
        number = f"CAST(STRFTIME('{_DATE_FORMATS[part]}', {self.cell(column)}) AS INTEGER)"
        return f"(({number} + 6) % 7 + 1)" if part == "weekday" else number

    def _number(self, value: Value) -> str:
        column = value.detail
        if column.is_duration:
            return self.dialect.seconds(self.cell(column), column.name)
        return self.dialect.call("number", self.cell(column))

    def _clock(self, value: Value) -> str:
        return self.dialect.call(value.operation, self.text(value.detail, lower=False))

    _instant = _has_offset = _clock

    def _truth(self, value: Value) -> str:
        text = self.text(value.detail, lower=True)
        words = [[word for word in _TRUTHS if _TRUTHS[word] == truth] for truth in (1, 0)]
        tests = [f"{text} IN ({', '.join(map(self.dialect.text, each))})" for each in words]
        return f"CASE WHEN {tests[0]} THEN 1 WHEN {tests[1]} THEN 0 END"

    def _code(self, value: Value) -> str:
        code = "0"
        for lower, codes in zip((True, False), reversed(spellings(value.detail)), strict=True):
            if codes:
                written = {
                    self.dialect.text(text): "NULL" if math.isnan(number) else str(int(number))
                    for text, number in codes.items()
                }
                code = _switch(self.text(value.detail, lower=lower), written, code)
        return code

    def _is_in(self, value: Value, code: Value) -> str:
        """By the levels' names where those tell, since a reader does not know the codes."""
        codes, missing = value.detail
        column = code.detail[0] if code.operation == "feature" else None
        if column is None or (known := spellings(column))[0]:
            return self.by_code(value, code)
        takes_others = 0 in codes
        named = [
            self.dialect.text(text)
            for text, number in known[1].items()
            if (missing if math.isnan(number) else number in codes) != takes_others
        ]
        test = "NOT IN" if takes_others else "IN"
        return f"{self.text(column, lower=True)} {test} ({', '.join(named)})"

    def by_code(self, value: Value, code: Value) -> str:
        (codes, missing), (written,) = value.detail, self.reused(code)
        test = self.dialect.listed(written, codes)
        return f"({test} OR {written} IS NULL)" if missing else test

    def _constant(self, value: Value) -> list[str]:
        return [*map(self.dialect.number, value.detail.tolist())]

    def _both(self, value: Value, *_: Value) -> list[str]:
        return self._each(value, lambda a, b: f"{a} AND {b}")

    def _either(self, value: Value, *_: Value) -> list[str]:
        return self._each(value, lambda a, b: f"({a} OR {b})")

    def _missing(self, value: Value, number: Value) -> list[str]:
        return [f"{element} IS NULL" for element in self.of(number)]

    def _cases(self, value: Value, *_: Value) -> list[str]:
        return self._each(value, lambda *given: _case(given[:-1:2], [*given[1::2], given[-1]]))

    def _look_up(self, value: Value, code: Value) -> list[str]:
        (written,) = self.reused(code)
        columns = [[*map(self.dialect.number, column)] for column in value.detail.T.tolist()]
        return [_switch(written, dict(enumerate(each[:-1])), each[-1]) for each in columns]

    def _steps(self, value: Value, number: Value) -> str:
        (written,), (edges, heights) = self.reused(number), value.detail
        tests = [f"{written} >= {self.dialect.number(edge)}" for edge in edges[::-1]]
        return _case(tests, [*map(self.dialect.number, heights[::-1])])

    def _stack(self, value: Value, *parts: Value) -> list[str]:
        return [element for part in parts for element in self.of(part)]

    def _part(self, value: Value, whole: Value) -> str:
        return self.of(whole)[value.detail]

    def _sum(self, value: Value, whole: Value) -> str:
        return sum_sql(self.of(whole))

    def _max(self, value: Value, whole: Value) -> str:
        return self._greatest(self.of(whole))

    def _greatest(self, elements: list[str]) -> str:
        if len(elements) == 1:
            return elements[0]
        halves = elements[: len(elements) // 2], elements[len(elements) // 2 :]
        return self.dialect.call("maximum", *map(self._greatest, halves))

    def _argmax(self, value: Value, whole: Value) -> str:
        return self._largest(whole, [*map(str, range(whole.width))])

    def _largest(self, whole: Value, names: list[str]) -> str:
        elements = self.reused(whole)
        branches = " ".join(map("WHEN {} THEN {}".format, elements, names[:-1], strict=False))
        return f"CASE {self._greatest(elements)} {branches} ELSE {names[-1]} END"

    def _dot(self, value: Value, whole: Value) -> list[str]:
        elements, number = self.reused(whole), self.dialect.number
        return [
            sum_sql([f"{number(w)} * {x}" for w, x in zip(weights, elements, strict=True) if w])
            for weights in value.detail.T.tolist()
        ]

    def _trees(self, value: Value, *features: Value) -> list[str]:
        return forest_sql(value.detail, lambda j: self.reused(features[j])[0], self.dialect)


def _case(tests: Sequence[str], results: Sequence[str]) -> str:
    """The result beside the first test that holds, or else the last. Several get a line each."""
    branches = [*map("WHEN {} THEN {}".format, tests, results, strict=False), f"ELSE {results[-1]}"]
    if len(tests) == 1:
        return f"CASE {' '.join(branches)} END"
    return "\n  ".join(["CASE", *branches]) + "\nEND"


def _switch(subject: str, results: dict[int, str] | dict[str, str], otherwise: str) -> str:
    branches = " ".join(f"WHEN {key} THEN {result}" for key, result in results.items())
    return f"CASE {subject} {branches} ELSE {otherwise} END"
