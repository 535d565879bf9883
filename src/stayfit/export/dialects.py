"""What differs between databases: quoting, a few functions, and how results join their rows."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import Literal

from stayfit.errors import InputError, import_extra, suggestion

TESTED = ("duckdb", "postgres", "sqlite")
_HOLE = "stayfit_argument"  # stands for an argument while SQLGlot translates a function

_FINITE = (
    f"CASE WHEN ABS(CAST({{0}} AS DOUBLE)) <= {sys.float_info.max!r} THEN CAST({{0}} AS DOUBLE) END"
)

# Each function in DuckDB's SQL, from which SQLGlot translates it.
_FUNCTIONS = {
    "double": "CAST({0} AS DOUBLE)",
    "number": _FINITE,
    "text": "TRIM(COALESCE(CAST({0} AS TEXT), ''))",
    "clock": "EPOCH(CAST(NULLIF(SUBSTRING({0}, 1, 16), '') AS TIMESTAMP))",
    "instant": "EPOCH(CAST(NULLIF({0}, '') AS TIMESTAMPTZ))",
    "has_offset": "({0} LIKE '%:%+%' OR {0} LIKE '%:%-%' OR {0} LIKE '%:%Z')",
    "minimum": "LEAST({0}, {1})",
    "maximum": "GREATEST({0}, {1})",
    "log": "LN({0})",
    **{name: f"{name.upper()}({{0}})" for name in ("exp", "sqrt", "abs", "floor", "lower")},
}
_IN_SQLITE = _FUNCTIONS | {
    "double": "CAST({0} AS REAL)",
    # Any column may hold text, and CAST would take '' for 0 and '36:15:00' for 36. A query can
    # only raise an error through a function that fails, as this one does on a bad JSON path.
    "number": "CASE WHEN {0} NOT GLOB '*[0-9]*' THEN NULL "
    "WHEN {0} GLOB '*[^0-9.eE+ -]*' THEN JSON_EXTRACT('[]', 'Not a plain number: ' || {0}) "
    "ELSE CAST({0} AS REAL) END",
    "clock": "CAST(STRFTIME('%s', SUBSTR({0}, 1, 16)) AS REAL)",
    "instant": "CAST(STRFTIME('%s', {0}) AS REAL)",
    "minimum": "MIN({0}, {1})",
    "maximum": "MAX({0}, {1})",
}
_CAN_EXCLUDE = ("bigquery", "clickhouse", "databricks", "duckdb", "redshift", "snowflake")


@dataclass(frozen=True)
class Dialect:
    """SQLite's SQL, which needs no extra. Rules are written in it too."""

    name: str = "sqlite"
    # How the query gives the table's own columns, whose names it does not know, without its steps:
    # by leaving the steps out of a *, by a lateral join, or by a join on the model's columns.
    attach: Literal["exclude", "lateral", "join"] = "join"
    # Ends a step, so that the planner does not copy it into each place where it is used.
    fence: str = " LIMIT -1 OFFSET 0"
    max_columns: int = 2_000

    def identifier(self, name: str) -> str:
        return '"' + _without_nul(name).replace('"', '""') + '"'

    def text(self, text: str) -> str:
        return "'" + _without_nul(text).replace("'", "''") + "'"

    def number(self, number: float) -> str:
        """A double. SQLite may misread the last bit of a long number that is not given in full."""
        if math.isnan(number):
            return "NULL"
        shortest = repr(float(number))
        return shortest if len(shortest) <= 12 else f"{number:#.17g}"

    def label(self, label: object) -> str:
        """A class, in its own type."""
        if isinstance(label, bool):
            return "TRUE" if label else "FALSE"
        if isinstance(label, float):
            return self.number(label)
        return str(label) if isinstance(label, int) else self.text(str(label))

    def call(self, function: str, *arguments: str) -> str:
        return _IN_SQLITE[function].format(*arguments)

    def seconds(self, cell: str, name: str) -> str:
        """A cell of the column ``name``, which holds durations, as seconds."""
        return self.call("number", cell)

    def listed(self, code: str, codes: Sequence[int], *, wanted: bool = True) -> str:
        """Whether a code is among some or, unless that is ``wanted``, is not. NULL stays NULL."""
        return f"{code} {'IN' if wanted else 'NOT IN'} ({','.join(map(str, codes or [-1]))})"

    def same(self, first: str, second: str) -> str:
        """Whether two cells are equal, or both missing."""
        return f"{first} IS {second}"

    def all_but(self, names: list[str]) -> str:
        raise TypeError("SQLite cannot leave columns out of a *")


@dataclass(frozen=True)
class _Translated(Dialect):
    """Any other dialect, by SQLGlot."""

    def identifier(self, name: str) -> str:
        return _sqlglot().exp.to_identifier(_without_nul(name), quoted=True).sql(self.name)

    def text(self, text: str) -> str:
        return _sqlglot().exp.Literal.string(_without_nul(text)).sql(self.name)

    def number(self, number: float) -> str:
        """With an exponent, without which most databases read a decimal."""
        if math.isnan(number):
            return "NULL"
        shortest = repr(float(number)).removesuffix(".0")
        return shortest if "e" in shortest else f"{shortest}e0"

    def call(self, function: str, *arguments: str) -> str:
        return _translate(_FUNCTIONS[function], self.name).format(*arguments)

    def seconds(self, cell: str, name: str) -> str:
        """An interval or a time of day, or a number of seconds."""
        if self.name not in TESTED:
            return super().seconds(cell, name)
        text = f"CAST({cell} AS TEXT)"
        branches = [
            f"WHEN {text} LIKE '%:%' OR {text} LIKE '%day%' "
            f"THEN {self.call('double', f'EXTRACT(EPOCH FROM CAST({text} AS INTERVAL))')}"
        ]
        if self.name == "duckdb":
            # DuckDB reads a Parquet duration as a count of a unit that only Arrow's metadata names.
            message = (
                f'Column "{name}" holds whole numbers of an unknown unit, where the model expects '
                "durations. Give it as an INTERVAL, as to_microseconds makes one, or as a DOUBLE "
                "of seconds."
            )
            is_count = f"TYPEOF({cell}) = 'BIGINT' AND {cell} IS NOT NULL"
            branches.append(f"WHEN {is_count} THEN ERROR({self.text(message)})")
        return f"CASE {' '.join(branches)} ELSE {self.call('number', text)} END"

    def same(self, first: str, second: str) -> str:
        return f"({first} = {second} OR {first} IS NULL AND {second} IS NULL)"

    def all_but(self, names: list[str]) -> str:
        return _translate("* EXCLUDE ({0})", self.name).format(", ".join(names))


def open_dialect(name: str) -> Dialect:
    """The dialect that SQLGlot knows by this name."""
    name = {"postgresql": "postgres"}.get(str(name).lower(), str(name).lower())
    if name == "sqlite":
        return Dialect()
    known = [dialect.value for dialect in _sqlglot().dialects.Dialects if dialect.value]
    if name not in known:
        others = [dialect for dialect in known if dialect not in TESTED]
        raise InputError(f'There is no dialect "{name}". {suggestion(name, [*TESTED, *others])}')
    if name == "postgres":
        return _Translated(name, "lateral", " OFFSET 0", 1_600)
    return _Translated(name, "exclude" if name in _CAN_EXCLUDE else "join", "", sys.maxsize)


@cache
def _translate(template: str, dialect: str) -> str:
    sqlglot = _sqlglot()
    holes = [f"{_HOLE}_{number}" for number in range(2)]
    parsed = sqlglot.parse_one(f"SELECT {template.format(*holes)}", read="duckdb").selects[0]
    for function in parsed.find_all(sqlglot.exp.Least, sqlglot.exp.Greatest):
        function.set("ignore_nulls", dialect in ("duckdb", "postgres"))  # none is ever given one
    translated = parsed.sql(dialect).replace("{", "{{").replace("}", "}}")
    for number, hole in enumerate(holes):
        translated = translated.replace(hole, f"{{{number}}}")
    return translated


def _sqlglot() -> ModuleType:
    import_extra("sqlglot.dialects", "sql")
    return import_extra("sqlglot", "sql")


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise InputError(f"SQL cannot hold the NUL character in {text!r}. Remove it and fit again.")
    return text
