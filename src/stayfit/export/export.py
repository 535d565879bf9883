"""``Model.export``: describe the model, write it in a format, check it, and only then save it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from stayfit.arguments import FilePath, TableLike
from stayfit.atomic import whole_file
from stayfit.errors import InputError, StayfitError, cause_of
from stayfit.export import runtimes
from stayfit.export.computation import Computation, describe
from stayfit.export.dialects import TESTED, open_dialect
from stayfit.export.lightgbm import left_to_the_caller, write_text
from stayfit.export.onnx import write_onnx
from stayfit.export.samples import made_up_rows, some_rows
from stayfit.export.sql import write_sql
from stayfit.model.model import Model
from stayfit.model.outputs import output_columns
from stayfit.report.text import printable
from stayfit.table.schema import Column
from stayfit.table.table import Table, open_table

TOLERANCE = 1e-9  # of a number's size, or of 1 if it is smaller
WAREHOUSE_BYTES = 1_000_000  # about the longest query that some warehouses take
FORMATS = {".onnx": "onnx", ".sql": "sql", ".txt": "lightgbm"}


@dataclass(frozen=True, repr=False)
class Export:
    """A file that was written, and how it was checked.

    Attributes
    ----------
    path, format, size
        The file, "onnx", "sql" or "lightgbm", and its bytes.
    runtime, rows, difference
        What ran the export, on how many rows, and the largest difference from ``predict``.
        ``runtime`` and ``difference`` are None if it was not checked.
    notes
        What whoever runs the file must know.
    """

    path: Path
    format: str
    size: int
    runtime: str | None
    rows: int
    difference: float | None
    notes: list[str]

    def __repr__(self) -> str:
        checked = "It was not checked."
        if self.runtime:
            checked = (
                f"In {self.runtime}, on {self.rows:,} rows, it is within {self.difference:.1g} "
                "of predict."
            )
        lines = [f"Wrote {self.path} ({self.size:,} bytes). {checked}", *self.notes]
        return "\n".join(map(printable, lines))


@dataclass(frozen=True)
class _Written:
    content: bytes
    runtime: str  # the module that can run it
    run: Callable[[Table], runtimes.Outputs]  # gives each column of the outputs
    notes: list[str] = field(default_factory=list)


def export_model(
    model: Model,
    path: FilePath,
    *,
    dialect: str | None,
    table: str | Sequence[str] | None,
    check: TableLike | bool | None,
    overwrite: bool = True,
) -> Export:
    """See ``Model.export``."""
    path = Path(path)
    if (kind := FORMATS.get(path.suffix.lower())) is None:
        raise InputError(f"Cannot export as {path}. End it in .onnx, .sql or, for LightGBM, .txt.")
    if kind != "sql" and (dialect, table) != (None, None):
        raise InputError(f"dialect and table are for a .sql file, not for {path}.")
    computation, rows = describe(model), None
    if not isinstance(check, bool | None):
        rows = some_rows(open_table(check, kinds=model.schema.kinds), computation)
    if kind == "sql":
        written = _sql(model, computation, dialect or "duckdb", "rows" if table is None else table)
    else:
        written = _onnx(model, computation) if kind == "onnx" else _lightgbm(model, computation)
    notes = list(written.notes)
    if check is not False and not find_spec(written.runtime):
        if rows is not None:
            raise StayfitError(f"The export cannot be checked. {_absent(written.runtime)}")
        notes.insert(0, _absent(written.runtime))
    elif check is not False and rows is None:
        rows = made_up_rows(model, computation)
    difference = None if rows is None else _difference(model, written, rows)
    with whole_file(path, overwrite=overwrite) as stage:
        stage.write_bytes(written.content)
    runtime, count = (None, 0) if rows is None else (written.runtime, len(rows))
    return Export(path, kind, len(written.content), runtime, count, difference, notes)


def _absent(runtime: str) -> str:
    """Says that the library which would run an export is not installed, and how to get it."""
    if runtime == "onnxruntime":
        return (
            "The check needs onnxruntime, which is not installed. Run pip install onnxruntime, "
            "on Python 3.14 if it has no build for yours."
        )
    return f"The check needs {runtime}, which is not installed. Run pip install {runtime}."


def _onnx(model: Model, computation: Computation) -> _Written:
    content = write_onnx(computation, model.id)
    columns = computation.columns
    notes = [_about_dates(column) for column in columns if column.kind == "date"]

    def run(rows: Table) -> runtimes.Outputs:
        return runtimes.run_onnx(content, runtimes.as_stored(rows, columns))

    return _Written(content, "onnxruntime", run, notes)


def _about_dates(column: Column) -> str:
    clock = f"in UTC. The graph moves it to {column.zone}" if column.zone else "by the local clock"
    return f'Give "{column.name}" as seconds since 1970 {clock}.'


def _lightgbm(model: Model, computation: Computation) -> _Written:
    text = write_text(model, computation)

    def run(rows: Table) -> runtimes.Outputs:
        return runtimes.run_lightgbm(text, model, rows)

    return _Written(text.encode(), "lightgbm", run, left_to_the_caller(model))


def _sql(model: Model, computation: Computation, name: str, table: str | Sequence[str]) -> _Written:
    dialect = open_dialect(name)
    parts = table.split(".") if isinstance(table, str) else [*table]
    if not parts or not all(isinstance(part, str) and part for part in parts):
        raise InputError(f'table must be a name such as "rows" or "sales.rows", not {table!r}.')
    query = write_sql(computation, dialect, parts)
    notes = _about_size(computation, len(query.encode()))
    # No server is at hand for the other dialects, so the same steps are run in DuckDB.
    local = dialect if dialect.name == "sqlite" else open_dialect("duckdb")
    if dialect.name == "postgres":
        notes.append("Run SET jit = off first: PostgreSQL would take long to compile the query.")
    if dialect.name not in TESTED:
        notes.append(f"The dialect {dialect.name} is untested. Compare its results with predict.")

    def run(rows: Table) -> runtimes.Outputs:
        runner = runtimes.run_sqlite if local.name == "sqlite" else runtimes.run_duckdb
        is_same = (local, parts) == (dialect, [runtimes.TABLE])
        text = query if is_same else write_sql(computation, local, [runtimes.TABLE])
        return runner(text, runtimes.as_stored(rows, computation.columns))

    runtime = "sqlite3" if local.name == "sqlite" else "duckdb"
    return _Written(query.encode(), runtime, run, notes)


def _about_size(computation: Computation, size: int) -> list[str]:
    if size <= WAREHOUSE_BYTES:
        return []
    note = f"The query is {size / 1e6:.1f} MB, and some warehouses take only about 1 MB."
    leaves = sum(step.detail.leaves for step in computation.steps if step.operation == "trees")
    if leaves:
        fitting = int(0.9 * leaves * WAREHOUSE_BYTES / size) // 100 * 100
        note += f" A model that is trained with max_leaves={fitting} would fit."
    return [note]


def _difference(model: Model, written: _Written, rows: Table) -> float:
    """The largest difference from ``predict``. Raises if it is too large, or a decision differs."""
    expected = output_columns(model.outcome, model.scores(rows))
    largest = 0.0
    try:
        found = written.run(rows)
    except Exception as error:  # each runtime has errors of its own
        raise StayfitError(
            f"Nothing was written, since {written.runtime} cannot run the export: "
            f"{cause_of(error)}. Upgrade it, or choose another format."
        ) from error
    for wanted, cells in zip(expected, found, strict=True):
        if wanted.dtype.is_float():
            numbers = wanted.to_numpy()
            gaps = np.abs(np.array(cells, float) - numbers) / np.maximum(np.abs(numbers), 1)
        else:
            gaps = np.array([a != b for a, b in zip(wanted, cells, strict=True)], float)
        if (differs := ~(gaps <= TOLERANCE)).any():
            row = int(differs.argmax())
            raise StayfitError(
                f"Nothing was written, since the export differs from the model {rows.place(row)} "
                f'of {rows.name}: {written.runtime} gives {cells[row]} as "{wanted.name}", and '
                f"predict gives {wanted[row]}. If that row spells a level in another way than the "
                "training table, correct it: an export forgives only case and outer spaces."
            )
        largest = max(largest, float(gaps.max()))
    return largest
