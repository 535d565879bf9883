"""Which reading of a file a model was fitted on, for one that stores no levels to show it.

By default a column is what pandas reads: " a" keeps its space, "01" is 1, and "5%" and dates are
text. The owner may have given ``read_csv`` other options. So where the model fails on a reading,
or gives the same output for all its cells, the next is tried: as written, then as stayfit reads it.
"""

import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from itertools import islice, product
from typing import Any

import numpy as np
import polars as pl

from stayfit.model.adapters.cells import TEXT, Files, Sheet
from stayfit.table.table import Table, open_table

type Score = Callable[[Table, Sequence[str]], np.ndarray]

TRIAL_ROWS = 16  # on which a reading is tried
TRIAL_CELLS = 24  # the commonest of a column, each of which is tried on all those rows
MAX_TRIALS = 32  # combinations of readings
_UNIT = r"[%$£€¥]"
_UNKNOWN = "qzxjkvw"  # a cell that no model has seen


def as_owner_reads(
    table: Table, columns: Sequence[str], files: Files, score: Score, library: str | None
) -> Table:
    """The table with its owner's cells. ``library`` is the model's frame library, if known."""
    if table.file is None:
        return _in_library(table, columns, library)
    libraries = [library or "pandas"] if find_spec("pandas") else ["polars"]
    if library is None and libraries == ["pandas"]:
        libraries.append("polars")  # for a model that fails on every pandas frame
    if (sheet := files.sheet(table)) is None:
        if libraries[0] == "polars":
            return replace(table, source=table.frame)
        return files.with_pandas_types(table, columns)
    if (key := tuple(columns)) not in sheet.chosen:
        sheet.chosen[key] = _choose(sheet, columns, score, libraries)
    readings, library = sheet.chosen[key]
    restored = sheet.restore(table, readings)
    return replace(restored, source=restored.frame) if library == "polars" else restored


def _in_library(table: Table, columns: Sequence[str], library: str | None) -> Table:
    """A frame as it was passed, unless the model would not know its kind of blank for a blank."""
    if library != "pandas" or hasattr(table.source, "iloc") or not find_spec("pandas"):
        return table
    blanks = any(cells.dtype in TEXT and cells.has_nulls() for cells in map(table.column, columns))
    return replace(table, source=None) if blanks else table


@dataclass(frozen=True)
class _Trial:
    """A model, and a reading of each of its columns."""

    score: Score
    readings: dict[str, pl.Series]
    library: str
    rows: np.ndarray

    def output(self, cells: pl.Series | None = None) -> np.ndarray | None:
        """The output on the trial's rows, with each of ``cells`` in turn. None if it fails."""
        frame = pl.DataFrame([reading[self.rows] for reading in self.readings.values()])
        if cells is not None:
            each, rows = np.divmod(np.arange(len(cells) * len(frame)), len(frame))
            frame = frame[rows].with_columns(cells[each])
        table = Table(frame, "the table", frame if self.library == "polars" else None)
        try:
            output = self.score(table, frame.columns)
        except Exception:  # another library's model can raise anything
            return None
        return output.reshape(1 if cells is None else len(cells), -1)

    def tells_apart(self, reading: pl.Series) -> bool:
        """Whether the model takes a reading's commonest cells, and does not treat all alike."""
        counts = reading.drop_nulls().alias("cell").value_counts()
        cells = counts.sort("count", "cell", descending=True)["cell"].head(TRIAL_CELLS)
        output = self.output(cells.alias(reading.name)) if len(cells) else None
        return output is not None and not _alike(output, output[:1])

    def knows(self, cells: pl.Series) -> bool:
        """Whether the model takes some text, and treats it unlike text that it has never seen."""
        output, unknown = self.output(cells), self.output(pl.Series(cells.name, [_UNKNOWN]))
        return output is not None and (unknown is None or not _alike(output, unknown))


def _choose(
    sheet: Sheet, columns: Sequence[str], score: Score, libraries: list[str]
) -> tuple[dict[str, pl.Series], str]:
    """A reading of each column, and the frame library in which the model takes them."""
    options = _readings(sheet, columns, libraries[0])
    blanks = sum(readings[0].is_null().cast(pl.Int32).to_numpy() for readings in options.values())
    rows = np.argsort(blanks, kind="stable")[:TRIAL_ROWS]
    trials = [
        _Trial(score, readings, tried, rows)
        for tried in libraries
        for readings in islice(_combinations(options, sheet.tidy), MAX_TRIALS)
    ]
    trial = next((trial for trial in trials if trial.output() is not None), None)
    if trial is None:  # The model's own error, on the default reading, will say why.
        return trials[0].readings, libraries[0]
    for name, readings in options.items():
        if len(readings) > 1:
            trial.readings[name] = _understood(trial, readings, sheet.written.get_column(name))
    return trial.readings, trial.library


def _understood(trial: _Trial, readings: list[pl.Series], written: pl.Series) -> pl.Series:
    """The first reading of a column that means something to the model."""
    current = trial.readings[written.name]
    chosen = next(filter(trial.tells_apart, [current, *readings]), current)
    if chosen.dtype != pl.String:
        return chosen
    # A mark of a missing value, such as the region "NA", may be a level to this model.
    marks = written.filter(chosen.is_null()).drop_nulls().unique().head(TRIAL_CELLS)
    levels = [mark for mark in marks if trial.knows(pl.Series(written.name, [mark]))]
    return written.zip_with(written.is_in(levels).fill_null(False), chosen) if levels else chosen


def _combinations(
    options: dict[str, list[pl.Series]], tidy: pl.DataFrame
) -> Iterator[dict[str, pl.Series]]:
    """Ways to read all the columns, the default first. Columns of one sort are read alike.

    "1,5" and "01" can both be read as numbers or as text, but only the second may be a code.
    """
    sort_of = {name: (_sort(tidy[name]), (*map(_sort, own),)) for name, own in options.items()}
    sorts = list(dict.fromkeys(sort_of.values()))
    firsts = [sorted({sort.index(each) for each in sort}) for _, sort in sorts]
    for choice in product(*firsts):
        chosen = dict(zip(sorts, choice, strict=True))
        yield {name: readings[chosen[sort_of[name]]] for name, readings in options.items()}


def _sort(reading: pl.Series) -> Any:
    return "number" if reading.dtype.is_numeric() else reading.dtype


def _readings(sheet: Sheet, columns: Sequence[str], library: str) -> dict[str, list[pl.Series]]:
    """The distinct readings of each column, the likeliest first."""
    tidy, written = sheet.tidy, sheet.written
    options = {name: _as_figures(tidy[name], written[name]) for name in columns}
    others = [name for name in columns if not options[name]]
    for theirs in _read_by(library, written[others]) if others else ():
        readings = options[theirs.name]
        numeric = theirs.dtype.is_numeric() and tidy[theirs.name].dtype.is_numeric()
        for reading in (theirs,) if numeric else (theirs, written[theirs.name], tidy[theirs.name]):
            if not any(reading.equals(known, check_dtypes=True) for known in readings):
                readings.append(reading)
    return options


def _as_figures(tidy: pl.Series, written: pl.Series) -> list[pl.Series]:
    """The readings of a column of bare numbers, and none of any other column.

    Decimal commas and marks of thousands are a matter of the file, so they are resolved first.
    """
    text = written.cast(pl.String)
    if not tidy.dtype.is_numeric() or text.str.contains(_UNIT).any():
        return []
    plain = text.str.strip_chars().cast(pl.Float64, strict=False).fill_nan(None)
    if plain.ne_missing(tidy.cast(pl.Float64)).any():
        return [tidy, written]
    return [tidy] if tidy.null_count() == written.null_count() else []  # It has marks, such as "?".


def _read_by(library: str, written: pl.DataFrame) -> pl.DataFrame:
    """The cells as a frame library types them, once titles, notes and separators are dealt with."""
    numbered = written.select(pl.Series(str(j), cells) for j, cells in enumerate(written))
    text = io.BytesIO(numbered.with_row_index().write_csv().encode())  # so that no line is empty
    if library == "polars":
        read = pl.read_csv(text, infer_schema_length=None)
    else:
        import pandas as pd

        read = open_table(pd.read_csv(text, low_memory=False)).frame.fill_nan(None)
    return read.drop("index").rename(dict(zip(numbered.columns, written.columns, strict=True)))


def _alike(first: np.ndarray, second: np.ndarray) -> bool:
    if first.dtype.kind != "f":
        return bool((first == second).all())
    return np.allclose(first, second, rtol=1e-6, atol=1e-9, equal_nan=True)
