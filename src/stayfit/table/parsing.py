"""The one reading of a column of text, whether a file, a frame or a dict carried it."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass

import polars as pl

from stayfit.errors import AmbiguousCell, InputError
from stayfit.options import Reading
from stayfit.table import dates
from stayfit.table.durations import looks_like_duration, read_durations
from stayfit.table.kinds import (
    NA_IN_NUMBERS,
    NA_IN_TEXT,
    PADDING,
    Kind,
    all_mean_missing,
    means_missing,
)
from stayfit.table.numbers import is_code, read_numbers, shows_point
from stayfit.table.zones import with_offsets

PROBE = 1_000  # cells that show whether a column repeats itself
_REGIONS = ("EU", "EMEA", "APAC", "LATAM")  # beside these, or other such codes, NA is a place
_PADDED = f"^[{PADDING}]|[{PADDING}]$|^$"  # or empty
_NUMERIC = re.compile(r"(?i)\W*(\d[\d\W]*(e[-+]?\d+)?|inf(inity)?)")
_FRACTION = re.compile(r"\.\d")
_AMBIGUITIES = {
    ".": (
        "The point or comma could be the decimal mark, or mark thousands.",
        'Give --decimal "." or --decimal ",".',
    ),
    "day": (
        "The day or the month could come first.",
        "Give --date-format, such as %d/%m/%Y or %m/%d/%Y.",
    ),
}


@dataclass(frozen=True)
class Parsed:
    """What a column's distinct cells become, under each convention that suits them best.

    A convention is a decimal mark, or the order of day and month. A cell that fits none is null.
    """

    column: pl.Series
    cells: pl.Series
    values: dict[str, pl.Series]

    @property
    def complete(self) -> bool:
        """Whether every cell has a value."""
        return not next(iter(self.values.values())).has_nulls()

    @property
    def clues(self) -> set[str]:
        """The convention that this column shows, if only one fits."""
        return set(self.values) if len(self.values) == 1 else set()

    def settle(self, clues: Callable[[], Collection[str]], implied: str | None) -> str:
        """The convention to follow: by the cells, then by other columns, then by the format."""
        (convention, first), *others = self.values.items()
        disputed = self.cells.filter(first.ne_missing(others[0][1])) if others else []
        if not len(disputed):
            return convention
        suggested = [key for key in clues() if key in self.values]
        if len(suggested) == 1:
            return suggested[0]
        if implied is not None and implied in self.values:
            return implied
        if not self.complete:  # the cell that fits nothing is the one to name
            return convention
        raise AmbiguousCell(disputed[0], *_AMBIGUITIES[convention])

    def apply(self, convention: str) -> pl.Series:
        """The column's values. If a cell has none, they are plain text, so that it can be named."""
        values = self.values[convention]
        if values.dtype == pl.Datetime:
            values = with_offsets(values, dates.read_offsets(self.cells))
        if values.has_nulls() and values.dtype == pl.Duration:
            values = values.dt.total_microseconds() / 1e6
        if values.has_nulls():
            values = values.cast(pl.String).fill_null(self.cells)
        return self.spread(values)

    def spread(self, values: pl.Series) -> pl.Series:
        """A value for each distinct cell, as one for each row."""
        index = pl.int_range(len(self.cells), eager=True)
        rows = self.column.replace_strict(self.cells, index, default=None, return_dtype=pl.Int64)
        return values.gather(rows).alias(self.column.name)


def read_column(
    series: pl.Series, kind: Kind | None, reading: Reading, implied: str | None
) -> pl.Series | Parsed:
    """A column of text with its type, or the ways in which its cells can be read.

    ``kind`` is what a model expects. Without one, a type must suit every cell. ``implied`` is the
    decimal mark that the format implies, if it does.
    """
    if kind == "text":
        return _stripped(series)[0]
    first = _present(series).head(1).to_list()
    promising = not first or bool(kind) or _may_have_type(first[0].strip(PADDING))
    if promising and first and not reading.date_format:
        quick = _read_quickly(series, first[0], kind, reading.decimal or implied)
        if quick is not None:
            return quick
    series, cells = _stripped(series)
    if not (promising or reading.date_format):
        return _as_text(series, cells)
    cells = series.unique(maintain_order=True).drop_nulls()
    present = cells.filter(~means_missing(cells))
    if len(present):
        words = present.str.to_lowercase()
        if words.is_in(["true", "false"]).all():
            return Parsed(series, present, {}).spread(words == "true")
        if values := _parse_each_way(present, kind, reading):
            return Parsed(series, present, values)
    if kind is None:
        return _as_text(series, cells)
    series = _without(series, cells.filter(means_missing(cells)))
    return series.cast(pl.Float64) if kind == "number" and present.is_empty() else series


def with_nulls(series: pl.Series) -> pl.Series:
    """A column that stays text, with null where a program wrote a marker for a missing value."""
    return _as_text(*_stripped(series.cast(pl.String)))


def _stripped(series: pl.Series) -> tuple[pl.Series, pl.Series]:
    """A column without its padding, and cells that stand for it: fewer, if it repeats itself."""
    repeats = len(series) > PROBE and series.head(PROBE).n_unique() < PROBE // 2
    cells = series.unique() if repeats else series
    if cells.str.contains(_PADDED).any():
        series = _without(series.str.strip_chars(PADDING), pl.Series([""]))
        cells = _without(cells.str.strip_chars(PADDING), pl.Series([""]))
    return series, cells


def _without(series: pl.Series, markers: pl.Series) -> pl.Series:
    if markers.is_empty():
        return series
    return series.set(series.is_in(markers.unique().to_list()).fill_null(False), None)


def _read_quickly(
    series: pl.Series, first: str, kind: Kind | None, mark: str | None
) -> pl.Series | None:
    """A column of ISO dates or of plain numbers, which needs no look at each cell."""
    if kind in (None, "date") and (iso := dates.read_iso(series, first)) is not None:
        return iso
    if kind == "date":
        return None
    head = _present(series.head(PROBE))
    dtypes = [] if _FRACTION.search(first) else [pl.Int64]
    for dtype in [*dtypes, pl.Float64] if shows_point(head, mark) else dtypes:
        if _cast(head, dtype) is not None and (numbers := _cast(series, dtype)) is not None:
            return (
                None
                if numbers.null_count() == len(series) or (not kind and is_code(series))
                else numbers
            )
    return None


def _cast(cells: pl.Series, dtype: type[pl.DataType]) -> pl.Series | None:
    """The cells as numbers, or None if one is neither a number nor a marker for a missing one."""
    numbers = cells.cast(dtype, strict=False)
    if numbers.null_count() == cells.null_count():
        return numbers
    return numbers if all_mean_missing(_present(cells.filter(numbers.is_null()))) else None


def _present(cells: pl.Series) -> pl.Series:
    """``drop_nulls``, which starts a query even where there are none. A wide table feels that."""
    return cells.drop_nulls() if cells.has_nulls() else cells


def _may_have_type(cell: str) -> bool:
    if cell.lower() in (*NA_IN_NUMBERS, "true", "false") or _NUMERIC.fullmatch(cell[:64]):
        return True
    return dates.looks_like_date(cell) or looks_like_duration(cell)


def _as_text(series: pl.Series, cells: pl.Series) -> pl.Series:
    """Text, with null for the markers that programs write for a missing value."""
    is_marker = cells.is_in(NA_IN_TEXT)
    if not is_marker.any():
        return series
    markers, others = cells.filter(is_marker), cells.filter(~is_marker)
    if len(others) and (others.str.contains("^[A-Z]{2}$").all() or others.is_in(_REGIONS).any()):
        markers = markers.filter(markers != "NA")
    return _without(series, markers)


def _parse_each_way(cells: pl.Series, kind: Kind | None, reading: Reading) -> dict[str, pl.Series]:
    """The readings that fit every cell, or where a kind is expected, the most cells."""
    values: dict[str, pl.Series] = {}
    if reading.date_format and kind in (None, "date"):
        values = {"given": dates.read_formatted(cells, reading.date_format)}
        if not values["given"].has_nulls():
            return values
    if kind == "date" or (not kind and dates.looks_like_date(cells[0])):
        values = _parse_dates(cells, kind, reading, values.get("given"))
    elif kind in (None, "number"):
        values = {}
        if kind or (_NUMERIC.fullmatch(cells[0][:64]) and not is_code(cells)):
            values = {mark: read_numbers(cells, mark) for mark in reading.decimal or ".,"}
        if any(map(looks_like_duration, cells.head(10 if kind else 1))):
            values["duration"] = read_durations(cells)
    unread = min((read.null_count() for read in values.values()), default=0) if kind else 0
    fitting = {key: read for key, read in values.items() if read.null_count() == unread}
    if len(fitting) > 1:
        fitting.pop("duration", None)
    return fitting if unread < len(cells) else {}


def _parse_dates(
    cells: pl.Series, kind: Kind | None, reading: Reading, formatted: pl.Series | None
) -> dict[str, pl.Series]:
    values = {order: dates.read_dates(cells, order) for order in dates.ORDERS}
    if formatted is not None and not values["day"].equals(values["month"]):
        raise InputError(
            f'Column "{cells.name}" holds "{cells.filter(formatted.is_null())[0]}", which does '
            f'not fit date_format "{reading.date_format}". Correct the cell or the format.'
        )
    if kind and not any(read.count() for read in values.values()):
        if formatted is not None and formatted.count():
            return {"given": formatted}
        return {"serial": dates.read_day_numbers(cells)}
    return values
