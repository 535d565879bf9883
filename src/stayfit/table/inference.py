"""The types of a file's columns. A column gets one only if every cell agrees."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from stayfit.errors import InputError
from stayfit.options import Reading
from stayfit.table import dates
from stayfit.table.cells import NO_VALUE, PADDING, Kind
from stayfit.table.layout import Page
from stayfit.table.numbers import is_code, read_numbers, shows_point

PROBE = 1_000  # cells that show whether a column repeats itself
TEXT_MARKS = ("NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>", "\\N")
_REGIONS = ("EU", "EMEA", "APAC", "LATAM")  # beside these, or other such codes, NA is a place
_NUMERIC = re.compile(r"(?i)\W*(\d[\d\W]*(e[-+]?\d+)?|inf(inity)?)")
_CHOICES = {
    ".": "The point or comma could be the decimal mark, or mark thousands. "
    'Give --decimal "." or --decimal ",".',
    "day": "The day or the month could come first. "
    "Give --date-format, such as %d/%m/%Y or %m/%d/%Y.",
}


@dataclass(frozen=True)
class _Readings:
    """What a column's distinct cells become, under each convention that suits them best."""

    column: pl.Series
    cells: pl.Series
    values: dict[str, pl.Series]

    @property
    def disputed(self) -> pl.Series:
        """The cells whose meaning depends on the convention."""
        first, *others = self.values.values()
        return self.cells.filter(first.ne_missing(others[0])) if others else self.cells.clear()


def assign_types(
    page: Page,
    reading: Reading,
    kind_for: Callable[[str], Kind | None],
    source: str,
    *,
    needed: Callable[[str], bool],
) -> pl.DataFrame:
    """The page's columns as numbers, dates, booleans or text.

    What one column leaves open, the others may settle. If they do not, a column that is
    ``needed`` is refused, and any other stays text.
    """
    columns, open_columns, clues = {}, {}, set()
    for series in page.frame:
        typed = series
        if isinstance(series.dtype, pl.String):
            kind = kind_for(series.name) or ("text" if series.name in page.texts_only else None)
            typed = _read(series, kind, reading, page.decimal)
        if isinstance(typed, _Readings):
            columns[series.name], open_columns[series.name] = typed.column, typed
            clues |= typed.values.keys() if len(typed.values) == 1 else set()
        elif isinstance(typed.dtype, pl.Float64):
            columns[series.name] = typed.fill_nan(None) if math.isnan(typed.sum()) else typed
            clues |= {"."} if typed.null_count() < len(typed) else set()
        else:
            columns[series.name] = typed
    for name, readings in open_columns.items():
        choice = _settle(readings, clues, page.decimal)
        if choice is not None:
            columns[name] = _applied(columns[name], readings.cells, readings.values[choice])
        elif needed(name):
            cell = readings.disputed[0]
            line = page.lines[columns[name].index_of(cell)]
            raise InputError(
                f'Column "{name}" in {source} holds "{cell}" on line {line:,}, which is '
                f"ambiguous. {_CHOICES[next(iter(readings.values))]}"
            )
    return pl.DataFrame(columns)


def _stripped(series: pl.Series) -> tuple[pl.Series, pl.Series]:
    """A column without its padding, and cells that stand for it: fewer, if it repeats itself."""
    repeats = len(series) > PROBE and series.head(PROBE).n_unique() < PROBE // 2
    cells = series.unique() if repeats else series
    stripped = cells.str.strip_chars(PADDING)
    if ((stripped != cells) | (stripped == "")).any():
        series = _without(series.str.strip_chars(PADDING), pl.Series([""]))
        cells = _without(stripped, pl.Series([""]))
    return series, cells


def _without(series: pl.Series, marks: pl.Series) -> pl.Series:
    if marks.is_empty():
        return series
    return series.set(series.is_in(marks.unique().to_list()).fill_null(False), None)


def _read(
    series: pl.Series, kind: Kind | None, reading: Reading, implied: str | None
) -> pl.Series | _Readings:
    """A column with its type, or the ways in which its cells can be read."""
    if kind == "text":
        return _stripped(series)[0]
    first = series.drop_nulls().head(1).to_list()
    promising = not first or bool(kind) or _may_have_type(first[0].strip(PADDING))
    if promising and first and not reading.date_format:
        quick = _read_quickly(series, first[0], kind, reading.decimal or implied)
        if quick is not None:
            return quick
    series, cells = _stripped(series)
    if not (promising or reading.date_format):
        return _as_text(series, cells)
    cells = series.unique(maintain_order=True).drop_nulls()
    present = cells.filter(~_is_mark(cells))
    if len(present):
        words = present.str.to_lowercase()
        if words.is_in(["true", "false"]).all():
            return _applied(series, present, words == "true")
        if values := _readings(present, kind, reading):
            return _Readings(series, present, values)
    if kind is None:
        return _as_text(series, cells)
    series = _without(series, cells.filter(_is_mark(cells)))
    return series.cast(pl.Float64) if kind == "number" and present.is_empty() else series


def _is_mark(cells: pl.Series) -> pl.Series:
    return cells.str.to_lowercase().is_in(NO_VALUE)


def _read_quickly(
    series: pl.Series, first: str, kind: Kind | None, mark: str | None
) -> pl.Series | None:
    """A column of ISO dates or of plain numbers, which needs no look at each cell."""
    if kind in (None, "date") and (iso := dates.read_iso(series, first)) is not None:
        return iso
    if kind == "date":
        return None
    head = series.head(PROBE).drop_nulls()
    for dtype in (pl.Int64, pl.Float64) if shows_point(head, mark) else (pl.Int64,):
        if _is_mark(head.filter(head.cast(dtype, strict=False).is_null())).all():
            numbers = series.cast(dtype, strict=False)
            if (
                numbers.null_count() < len(series)
                and _is_mark(series.filter(numbers.is_null())).all()
            ):
                return None if not kind and is_code(series) else numbers
    return None


def _may_have_type(cell: str) -> bool:
    known = cell.lower() in (*NO_VALUE, "true", "false")
    return known or bool(_NUMERIC.fullmatch(cell[:64])) or dates.looks_like_date(cell)


def _as_text(series: pl.Series, cells: pl.Series) -> pl.Series:
    """Text, with null for the marks that programs write for a missing value."""
    marked = cells.is_in(TEXT_MARKS)
    if not marked.any():
        return series
    marks, others = cells.filter(marked), cells.filter(~marked)
    if len(others) and (others.str.contains("^[A-Z]{2}$").all() or others.is_in(_REGIONS).any()):
        marks = marks.filter(marks != "NA")
    return _without(series, marks)


def _readings(cells: pl.Series, kind: Kind | None, reading: Reading) -> dict[str, pl.Series]:
    """The readings that fit every cell, or where a kind is expected, the most cells."""
    values: dict[str, pl.Series] = {}
    dated = kind == "date" or (not kind and dates.looks_like_date(cells[0]))
    if reading.date_format and kind in (None, "date"):
        formatted = dates.read_formatted(cells, reading.date_format)
        if not formatted.has_nulls():
            return {"given": formatted}
    if dated:
        values = {order: dates.read_dates(cells, order) for order in dates.ORDERS}
        if reading.date_format and not values["day"].equals(values["month"]):
            raise InputError(
                f'Column "{cells.name}" holds "{cells.filter(formatted.is_null())[0]}", which does '
                f'not fit date_format "{reading.date_format}". Correct the cell or the format.'
            )
        if kind and all(read.null_count() == len(read) for read in values.values()):
            values = {"serial": dates.read_day_numbers(cells)}
    elif kind == "number" or (_NUMERIC.fullmatch(cells[0][:64]) and not is_code(cells)):
        values = {mark: read_numbers(cells, mark) for mark in reading.decimal or ".,"}
    unread = min((read.null_count() for read in values.values()), default=0) if kind else 0
    fitting = {key: read for key, read in values.items() if read.null_count() == unread}
    return fitting if unread < len(cells) else {}


def _settle(readings: _Readings, clues: set[str], implied: str | None) -> str | None:
    """The convention that a column follows, if that is clear or makes no difference."""
    if readings.disputed.is_empty():
        return next(iter(readings.values))
    suggested = clues & readings.values.keys()
    if len(suggested) == 1:
        return suggested.pop()
    return implied if implied in readings.values else None


def _applied(series: pl.Series, cells: pl.Series, values: pl.Series) -> pl.Series:
    """The column's values. If a cell has none, they stay text, so that it can be named later."""
    if values.has_nulls():
        values = values.cast(pl.String).fill_null(cells)
    return series.replace_strict(cells, values, default=None, return_dtype=values.dtype)
