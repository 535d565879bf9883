"""The fitted schema, which turns a table into an array by column name."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from stayfit.errors import InputError
from stayfit.table.cells import (
    Matcher,
    as_levels,
    fold,
    holds_values,
    kind_of,
    spell,
    to_values,
    zone_of,
)
from stayfit.table.kinds import NA_LEVELS, TRUTH, Kind, is_text
from stayfit.table.table import Table
from stayfit.table.zones import as_datetimes, check_zone, wall_clock_at

MIN_CELL = 10  # rows that a level or a profile cell needs in order to be stored
MAX_LEVELS = 2_000  # the most common ones; the rest are pooled
MIN_COVERED = 0.1  # text whose stored levels cover fewer rows is an identifier or free text
CODE_LENGTH = 2  # in codes this short, such as "a" and "A", letter case can carry meaning
MIN_IDENTIFIER_ROWS = 50  # fewer whole numbers are often all different by chance
DATE_PARTS = ("year", "month", "day", "weekday", "hour")
_PLAIN_NUMBERS = {int, float, bool, np.float64, type(None)}
_ABSENT = object()  # the cell of a dict that lacks the column
_NO_LEVELS = "an identifier or free text"
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|key|index|uuid|no|number))$|[a-z]I[dD]$|^(?i:id[\W_])")


@dataclass(frozen=True)
class Column:
    """One of the user's columns, and how it becomes features.

    Text becomes a code: ``levels[i]`` is i + 1, and rare and unseen levels share 0. A date becomes
    one feature for each of its calendar ``parts``, by the clock in ``zone``. Without a zone, in
    the column or in the cell, the clock is the one written. A missing cell is NaN in every kind.
    """

    name: str
    kind: Kind
    levels: tuple[str, ...] = ()
    parts: tuple[str, ...] = ()
    zone: str | None = None  # a name in the IANA database
    is_duration: bool = False  # whether its numbers are seconds, from durations or times of day

    def __post_init__(self) -> None:
        if self.zone is not None:
            check_zone(self.zone)

    @property
    def features(self) -> list[str]:
        return [f"{self.name} ({part})" for part in self.parts] or [self.name]

    @cached_property
    def _matcher(self) -> Matcher:
        return Matcher(self.levels)

    @cached_property
    def _exact_codes(self) -> dict[str | None, float]:
        return {spell(level): code + 1.0 for code, level in reversed([*enumerate(self.levels)])}

    def code(self, cell: object) -> float:
        """The code of one cell of text."""
        if isinstance(cell, str) and cell in self._exact_codes:  # as nearly every cell is
            return self._exact_codes[cell]
        if spell(cell) is None:
            return math.nan
        index = self._matcher.find(cell)
        if index is None:  # a file that is read as text keeps its markers for missing cells
            return math.nan if fold(cell) in NA_LEVELS else 0.0
        return index + 1.0

    def codes(self, series: pl.Series) -> np.ndarray:
        """The codes of a column of text."""
        cells, index = as_levels(series)
        return np.array([self.code(cell) for cell in cells])[index]

    def encode(self, table: Table) -> list[np.ndarray]:
        """The column's features."""
        if self.kind == "text":
            return [self.codes(table.column(self.name))]
        values = table.values(self.name, self.kind, self.zone)
        return calendar(values, self.parts) if self.kind == "date" else [values]

    def encode_plain(self, cell: object) -> list[float] | None:
        """The features of a cell of text, a date, or yes or no. None if it is not plainly one."""
        if cell is None:
            return [math.nan] * len(self.features)
        if self.kind == "text":
            return [self.code(cell)] if isinstance(cell, str | int | float) else None
        if self.kind == "date":
            if str(cell)[4:5] != "-":  # Python also reads forms that a table does not
                return None
            with suppress(ValueError, OverflowError):
                when = wall_clock_at(datetime.fromisoformat(str(cell)), self.zone)
                parts = when.year, when.month, when.day, when.isoweekday(), when.hour
                return [parts[DATE_PARTS.index(part)] for part in self.parts]
            return None
        if isinstance(cell, int | float):
            return [cell]
        is_word = isinstance(cell, str) and fold(cell) in TRUTH
        return [TRUTH[fold(cell)]] if is_word else None


@dataclass(frozen=True)
class Schema:
    """The columns that a model reads, in the order of its features."""

    columns: tuple[Column, ...]

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def kinds(self) -> dict[str, Kind]:
        return {column.name: column.kind for column in self.columns}

    @cached_property
    def zones(self) -> dict[str, str]:
        return {column.name: column.zone for column in self.columns if column.zone}

    @cached_property
    def features(self) -> list[str]:
        return [feature for column in self.columns for feature in column.features]

    @cached_property
    def owners(self) -> np.ndarray:
        """For each feature, the position of its column."""
        return np.repeat(np.arange(len(self.columns)), [len(c.features) for c in self.columns])

    @cached_property
    def categorical(self) -> np.ndarray:
        """For each feature, whether it holds level codes."""
        return np.array([column.kind == "text" for column in self.columns], bool)[self.owners]

    def select(self, names: Iterable[str]) -> Schema:
        """The schema of some columns, which keep their order."""
        wanted = set(names)
        return Schema(tuple(column for column in self.columns if column.name in wanted))

    def positions(self, names: Iterable[str]) -> np.ndarray:
        """Where the features of ``select(names)`` are among this schema's."""
        wanted = set(names)
        return np.flatnonzero(np.array([name in wanted for name in self.names])[self.owners])

    def encode(self, table: Table, rows: np.ndarray | None = None) -> np.ndarray:
        """The table, or some rows of it, as floats: rows by features, stored column by column."""
        table.require(self.names, "which the model reads")
        matrix = np.empty((len(table if rows is None else rows), len(self.features)), order="F")
        features = (feature for column in self.columns for feature in column.encode(table))
        for position, feature in enumerate(features):
            matrix[:, position] = feature if rows is None else feature[rows]
        return matrix

    def encode_plain(self, rows: Sequence[Mapping[str, object]]) -> np.ndarray | None:
        """``encode`` for a few dicts, without a frame. None if a cell needs more than that."""
        matrix = np.empty((len(rows), len(self.features)))
        for row, features in zip(rows, matrix, strict=True):
            cells: list[Any] = [row.get(name, _ABSENT) for name in self._numbers]
            if not set(map(type, cells)) <= _PLAIN_NUMBERS:
                return None
            features[self._number_positions] = cells
            for column, position in self._others:
                if (own := column.encode_plain(row.get(column.name, _ABSENT))) is None:
                    return None
                features[position : position + len(own)] = own
        matrix[np.isinf(matrix)] = np.nan
        return matrix

    @cached_property
    def _numbers(self) -> list[str]:
        return [column.name for column in self.columns if column.kind == "number"]

    @cached_property
    def _number_positions(self) -> np.ndarray:
        return self.positions(self._numbers)

    @cached_property
    def _others(self) -> list[tuple[Column, int]]:
        """The columns that hold no numbers, each with the position of its first feature."""
        starts = np.searchsorted(self.owners, range(len(self.columns))).tolist()
        return [pair for pair in zip(self.columns, starts, strict=True) if pair[0].kind != "number"]


def fit_schema(table: Table, exclude: Iterable[str] = ()) -> tuple[Schema, dict[str, str]]:
    """Fit a schema to all but the excluded columns. Also say which were left out, and why."""
    columns = []
    left_out = {}
    excluded = set(exclude)
    for name in table.names:
        if name not in excluded:
            series = table.typed(name)
            column, flaw = fit_column(series, table.zones.get(name))
            if flaw or name in table.index:
                left_out[name] = flaw or "a saved row index"
            else:
                _refuse_mixed(table, series, column)
                columns.append(column)
    if not columns:
        why = "; ".join(f'"{name}" is {flaw}' for name, flaw in [*left_out.items()][:5])
        raise InputError(f"{table.subject} has no column to learn from{why and ': ' + why}.")
    return Schema(tuple(columns)), left_out


def fit_column(series: pl.Series, zone: str | None = None) -> tuple[Column, str]:
    """Describe a column, and say what makes it useless as a feature, if anything does.

    Pass what ``Table.typed`` gives. Dates are read in ``zone``, or else in their own.
    """
    if not holds_values(series):
        return Column(series.name, "text"), "of a type that holds no single values"
    kind = kind_of(series)
    if kind == "text":
        return _fit_text(series)
    zone = zone or zone_of(series) if kind == "date" else None
    values, unread = to_values(series, kind, zone)
    values = np.delete(values, unread) if len(unread) else values
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    column = Column(
        series.name, kind, zone=zone, is_duration=series.dtype in (pl.Duration, pl.Time)
    )
    if np.isnan(low):
        return column, "empty"
    if low == high and not (np.isnan(values).any() or len(unread)):
        return column, "constant"
    if kind == "date":
        parts = zip(DATE_PARTS, calendar(np.unique(values), DATE_PARTS), strict=True)
        varying = tuple(name for name, part in parts if np.nanmin(part) < np.nanmax(part))
        return replace(column, parts=varying or DATE_PARTS[:1]), ""
    return column, "an identifier" if _is_identifier(series.name, values, high - low) else ""


def calendar(seconds: np.ndarray, parts: Sequence[str]) -> list[np.ndarray]:
    """Calendar parts of moments in time. Monday is weekday 1."""
    moments = as_datetimes(pl.Series(seconds, nan_to_null=True))
    return [getattr(moments.dt, part)().cast(pl.Float64).to_numpy() for part in parts]


def _refuse_mixed(table: Table, series: pl.Series, column: Column) -> None:
    """An odd word must not silently turn a column of numbers or dates into text."""
    if column.kind not in ("number", "date") or not is_text(series):
        return
    _, unread = to_values(table.typed(column.name, column.kind), column.kind)
    if len(unread):
        row = int(unread[0])
        raise InputError(
            f'Column "{column.name}" in {table.name} holds "{series[row]}" {table.place(row)}, '
            f"among {column.kind}s. Correct the cell or leave it empty, or list the column in "
            "ignore, or in categorical if it holds codes."
        )


def _is_identifier(name: str, values: np.ndarray, spread: float) -> bool:
    """Whole numbers that are all different, and either count the rows or are named as a key."""
    if len(values) < MIN_IDENTIFIER_ROWS or spread < len(values) - 1:
        return False
    if not (values[:MIN_IDENTIFIER_ROWS] % 1 == 0).all():
        return False
    if not (spread < 2 * len(values) or _ID_NAME.search(name.strip())):
        return False
    return bool((values % 1 == 0).all()) and len(np.unique(values)) == len(values)


def _fit_text(series: pl.Series) -> tuple[Column, str]:
    if series.drop_nulls().n_unique() > max((1 - MIN_COVERED) * len(series), MIN_IDENTIFIER_ROWS):
        return Column(series.name, "text"), _NO_LEVELS
    cells, index = as_levels(series)
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for level, count in zip(cells, np.bincount(index, minlength=len(cells)).tolist(), strict=True):
        if level:
            spellings[level.casefold()][level] += count
    counts: dict[str, int] = {}
    for key, variants in spellings.items():
        common = {level: count for level, count in variants.items() if count >= MIN_CELL}
        if len(key) <= CODE_LENGTH and len(common) > 1:
            counts |= common
        else:
            counts[variants.most_common(1)[0][0]] = variants.total()
    ranked = sorted(counts, key=lambda level: (-counts[level], level.casefold()))[:MAX_LEVELS]
    levels = sorted((level for level in ranked if counts[level] >= MIN_CELL), key=str.casefold)
    column = Column(series.name, "text", tuple(levels))
    present = sum(counts.values())
    if not present:
        return column, "empty"
    if len(counts) == 1 and present == len(series):
        return column, "constant"
    if sum(counts[level] for level in levels) < MIN_COVERED * present:
        return column, _NO_LEVELS
    return column, ""
