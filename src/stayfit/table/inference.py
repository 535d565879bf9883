"""The types of a table's columns. What one column leaves open, the others may settle."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import polars as pl

from stayfit.errors import AmbiguousCell, InputError
from stayfit.options import Reading
from stayfit.table.dates import is_period
from stayfit.table.kinds import Kind, is_text
from stayfit.table.layout import Page
from stayfit.table.parsing import Parsed, read_column, with_nulls


@dataclass(frozen=True, eq=False)
class ColumnParser:
    """Types the columns that a frame holds as text, each once and only when it is asked for."""

    frame: pl.DataFrame
    reading: Reading
    decimal: str | None  # the decimal mark where no cell shows it
    _done: dict[tuple[str, Kind | None], pl.Series] = field(default_factory=dict)

    def typed(self, series: pl.Series, kind: Kind | None) -> pl.Series:
        """One of the frame's columns of text. Raises AmbiguousCell if it can be read two ways."""
        if (series.name, kind) not in self._done:
            read = read_column(series.cast(pl.String), kind, self.reading, self.decimal)
            if isinstance(read, Parsed):
                read = read.apply(read.settle(lambda: self._clues, self.decimal))
            if kind is None and series.dtype != pl.String and not _suits_a_category(read):
                read = with_nulls(series).cast(pl.Categorical)
            self._done[series.name, kind] = read
        return self._done[series.name, kind]

    @cached_property
    def _clues(self) -> set[str]:
        clues: set[str] = set()
        for series in filter(is_text, self.frame):
            with suppress(InputError):
                read = read_column(series.cast(pl.String), None, self.reading, self.decimal)
                clues |= _clues_in(read)
        return clues


def assign_types(
    page: Page,
    reading: Reading,
    kind_for: Callable[[str], Kind | None],
    source: str,
    *,
    needed: Callable[[str], bool],
) -> pl.DataFrame:
    """A file's columns as numbers, dates, booleans or text.

    A column that can be read in two ways is refused if it is ``needed``, and otherwise stays text.
    """
    columns = {series.name: series for series in page.frame}
    open_columns = {}
    clues = set()

    def refuse(name: str, error: AmbiguousCell) -> None:
        if needed(name):
            line = page.lines[error.row_in(columns[name])]
            raise error.explained(name, source, f"on line {line:,}") from None

    for name, read in columns.items():
        stored = name in page.numbers_only
        if isinstance(read.dtype, pl.String):
            kind = kind_for(name) or ("text" if name in page.texts_only else None)
            options = replace(reading, decimal=".") if stored else reading
            try:
                read = read_column(read, kind, options, page.decimal)
            except AmbiguousCell as error:
                refuse(name, error)
        if not stored:
            clues |= _clues_in(read)
        if isinstance(read, Parsed):
            columns[name], open_columns[name] = read.column, read
        elif isinstance(read.dtype, pl.Float64) and math.isnan(read.sum()):
            columns[name] = read.fill_nan(None)
        else:
            columns[name] = read
    for name, parsed in open_columns.items():
        try:
            if not _stays_as_written(parsed):
                columns[name] = parsed.apply(parsed.settle(lambda: clues, page.decimal))
        except AmbiguousCell as error:
            refuse(name, error)
    return pl.DataFrame(columns)


def _clues_in(read: pl.Series | Parsed) -> set[str]:
    if isinstance(read, Parsed):
        return read.clues
    return {"."} if isinstance(read.dtype, pl.Float64) and read.count() else set()


def _stays_as_written(parsed: Parsed) -> bool:
    """A bad cell is named later. A time of day or a month is a label too, such as a domain's."""
    return not parsed.complete or "duration" in parsed.values or is_period(parsed.cells[0])


def _suits_a_category(read: pl.Series) -> bool:
    """Digits that a frame stores as categories are codes."""
    return read.dtype in (pl.Date, pl.Datetime, pl.Boolean) or (
        read.dtype == pl.String and not read.str.contains(r"^\W*\d").any()
    )
