"""A computation as one SQL query, which works in steps that each add some columns."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence

from stayfit.errors import InputError
from stayfit.export.computation import Computation, ExportedValue
from stayfit.export.dialects import Dialect
from stayfit.export.sql_expressions import Expressions
from stayfit.export.sql_trees import sum_sql
from stayfit.export.values import CONDITIONS, Value
from stayfit.model.outputs import named_apart
from stayfit.table.schema import Column


def write_sql(computation: Computation, dialect: Dialect, table: Sequence[str]) -> str:
    """The query that gives the table's rows with the outputs. ``table`` is its name, in parts."""
    query = _Query(computation, dialect)
    columns = computation.columns
    names = [name for output in computation.outputs for name in output.columns]
    names = named_apart(names, [column.name for column in columns])
    results = [result for output in computation.outputs for result in query.output(output)]
    if len(query.names) + len(columns) > dialect.max_columns:
        raise InputError(
            f"The query needs {len(query.names) + len(columns):,} columns for its steps, and "
            f"{dialect.name} allows {dialect.max_columns:,}. Export the model as ONNX, or use slim "
            "to make it read fewer columns."
        )
    outputs = [f"{r} AS {dialect.identifier(name)}" for r, name in zip(results, names, strict=True)]
    source = ".".join(map(dialect.identifier, table))
    last = query.step_name(len(query.steps))
    if dialect.attach == "exclude":
        selected = ",\n  ".join([dialect.all_but(query.names), *outputs])
        return f"WITH {query.written(source, 'r')}\nSELECT {selected}\nFROM {last}\n"
    selected = ",\n  ".join(["r.*", *(f"s.{output}" for output in outputs)])
    if dialect.attach == "lateral":
        steps = f"WITH {query.written('(SELECT) ', 's')}\nSELECT * FROM {last}"
        return f"SELECT {selected}\nFROM {source} r CROSS JOIN LATERAL (\n{steps}\n) s\n"
    # Each distinct row is scored once, and then joined to its copies.
    cells = [dialect.identifier(column.name) for column in columns]
    distinct = (
        f"(SELECT DISTINCT {', '.join(f'r.{c}' for c in cells) or '1 AS one'} FROM {source} r)"
    )
    same = sum_sql([dialect.same(f"r.{c}", f"s.{c}") for c in cells] or ["1 = 1"], " AND ")
    steps = query.written(distinct, "r")
    return f"WITH {steps}\nSELECT {selected}\nFROM {source} r LEFT JOIN {last} s ON {same}\n"


class _Query(Expressions):
    """Expressions that read columns of earlier steps, in place of repeating themselves."""

    def __init__(self, computation: Computation, dialect: Dialect) -> None:
        super().__init__(dialect)
        self.steps: list[list[str]] = []  # the columns that each adds
        self.names: list[str] = []  # of them all
        self._uses = Counter(a for step in computation.steps for a in step.arguments)
        self._uses.update(output.value for output in computation.outputs)
        self._stored: dict[
            Hashable, tuple[list[str], int]
        ] = {}  # columns, and the steps up to theirs
        self._needed = 0  # the steps that the expression in hand must come after
        self._prefix = "_sf"
        while any(column.name.lower().startswith(self._prefix) for column in computation.columns):
            self._prefix += "_"

    def step_name(self, number: int) -> str:
        return f"{self._prefix}_step{number}"

    def written(self, source: str, alias: str) -> str:
        """The steps, to follow WITH."""
        steps = []
        for number, columns in enumerate(self.steps, 1):
            selected = ",\n".join([f"{alias}.*", *columns])
            body = f"SELECT {selected}\nFROM {source} {alias}{self.dialect.fence}"
            source = self.step_name(number)
            steps.append(f"{source} AS (\n{body}\n)")
        return ",\n".join(steps)

    def output(self, output: ExportedValue) -> list[str]:
        """The columns that hold an output."""
        if output.labels:
            return self._store(output, lambda: [self.labelled(output.value, output.labels)])
        return self._store(output, lambda: self._doubles(self.of(output.value)))

    def of(self, value: Value) -> list[str]:
        is_shared = self._uses[value] > 1 or value.operation == "trees"
        return self.reused(value) if is_shared else super().of(value)

    def reused(self, value: Value) -> list[str]:
        write = super().of
        if value.operation in ("constant", "feature", *CONDITIONS):
            return write(value)
        if value.operation == "code":
            return self._store(value, lambda: write(value))
        return self._store(value, lambda: self._doubles(write(value)))

    def cell(self, column: Column) -> str:
        return f"r.{super().cell(column)}"  # SQLite takes a bare name that it lacks for text

    def text(self, column: Column, *, lower: bool) -> str:
        write = super().text
        return self._store((column.name, lower), lambda: [write(column, lower=lower)])[0]

    def _feature(self, value: Value, encoded: Value) -> list[str]:
        return self.reused(encoded)

    def _is_in(self, value: Value, code: Value) -> str:
        return self.by_code(value, code)

    def _doubles(self, expressions: list[str]) -> list[str]:
        return [self.dialect.call("double", expression) for expression in expressions]

    def _store(self, key: Hashable, write: Callable[[], list[str]]) -> list[str]:
        """The columns for some expressions, in the first step that can compute them."""
        outer = self._needed
        if key not in self._stored:
            self._needed = 0
            expressions, step = write(), self._needed
            if step == len(self.steps):
                self.steps.append([])
            names = [f"{self._prefix}{len(self.names) + n}" for n in range(len(expressions))]
            self.steps[step] += map("{} AS {}".format, expressions, names, strict=True)
            self.names += names
            self._stored[key] = names, step + 1
        names, steps = self._stored[key]
        self._needed = max(outer, steps)
        return names
