"""A user's table, as a polars frame that remembers where it came from."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from stayfit.arguments import TableLike
from stayfit.errors import AmbiguousCell, InputError, nearest, quoted
from stayfit.options import Reading, Roles
from stayfit.table.cells import as_codes, fold, holds_values, to_values
from stayfit.table.frames import series_of as series_of
from stayfit.table.frames import to_frame
from stayfit.table.indexes import saved_index
from stayfit.table.inference import ColumnParser
from stayfit.table.kinds import Kind, is_text
from stayfit.table.layout import check_width
from stayfit.table.parsing import with_nulls
from stayfit.table.reading import read_page
from stayfit.table.zones import own_zone

_EXPECTED = {"number": "numbers", "date": "dates such as 2026-07-31"}
_IN_A_FRAME = "Give it dates, or text such as 2026-07-31."


@dataclass(frozen=True)
class File:
    """A path with the options for reading it. It serves wherever a table does."""

    path: Path
    reading: Reading = field(default_factory=Reading)


@dataclass(frozen=True, eq=False)
class Table:
    """A frame, a name for messages, and the user's own object for foreign models.

    ``column`` gives the cells as they are held, and ``typed`` what they mean.
    """

    frame: pl.DataFrame
    name: str
    source: Any = None
    positions: np.ndarray | None = None  # of these rows in the source; None for all, in order
    changed: tuple[str, ...] = ()  # columns that no longer equal the source's
    lines: np.ndarray | None = None  # of the source's rows in its file
    file: File | None = None  # where it was read from
    skipped: int = 0  # the file's rows before the source, where that is only a part of it
    categorical: frozenset[str] = frozenset()  # columns that hold codes, whatever they look like
    zones: Mapping[str, str] = field(default_factory=dict)  # in which columns of dates are read
    # The table that these rows were taken from, and their positions there. It types them, so that
    # a few rows are read as all are.
    whole: tuple[Table, np.ndarray] | None = None

    def __len__(self) -> int:
        return self.frame.height

    @cached_property
    def names(self) -> list[str]:
        return self.frame.columns

    @cached_property
    def _spellings(self) -> dict[str, str | None]:
        folded = Counter(map(fold, self.names))
        return {fold(name): name if folded[fold(name)] == 1 else None for name in self.names}

    @cached_property
    def _exact(self) -> frozenset[str]:
        return frozenset(self.names)

    def find(self, name: str) -> str | None:
        """The table's spelling of a name, ignoring case and outer spaces where unambiguous."""
        return name if name in self._exact else self._spellings.get(fold(name))

    def require(self, names: Iterable[str], why: str = "") -> list[str]:
        """The table's spelling of each name, or an error that lists those it lacks."""
        found = {name: self.find(name) for name in names}
        absent = [name for name, spelt in found.items() if spelt is None]
        if absent:
            others = [name for name in self.names if name not in found.values()]
            remedy = "Add them" if len(absent) > 1 else "Add it"
            if others:
                remedy += f", or check the spelling against {quoted(others)}"
            hint = nearest(absent[0], others) or f"{remedy}."
            listed = f"{'columns' if len(absent) > 1 else 'column'} {quoted(absent)}"
            raise InputError(f"{self.subject} has no {listed}{why and ', ' + why}. {hint}")
        return [str(spelt) for spelt in found.values()]

    def resolve(self, roles: Roles) -> Roles:
        """The roles, in this table's spelling."""
        named = {r: name for r, name in vars(roles).items() if isinstance(name, str)}
        spelt = {r: self.require([name], f"given as {r}")[0] for r, name in named.items()}
        for role, name in spelt.items():
            if role != "target" and name == spelt.get("target"):
                raise InputError(f'Column "{name}" cannot be both the target and the {role}.')
        ignore = tuple(self.require(roles.ignore, "given as ignore"))
        categorical = tuple(self.require(roles.categorical, "given as categorical"))
        audit = tuple(self.require(roles.audit, "given as audit"))
        return replace(roles, **spelt, ignore=ignore, categorical=categorical, audit=audit)

    def declare(
        self, categorical: Iterable[str] = (), zones: Mapping[str, str] | None = None
    ) -> Table:
        """The table with some columns taken as codes, and some dates moved to a model's zones."""
        codes = self.categorical | set(self.require(categorical, "given as categorical"))
        found = {spelt: zone for name, zone in (zones or {}).items() if (spelt := self.find(name))}
        return replace(self, categorical=codes, zones={**self.zones, **found})

    @cached_property
    def index(self) -> frozenset[str]:
        """The columns that only hold the row index of the frame that was saved."""
        path = self.file.path if self.file else None
        return saved_index(self.frame, path, self.source) - self.categorical

    @property
    def subject(self) -> str:
        """The name, to start a sentence with."""
        return re.sub("^the ", "The ", self.name)

    @property
    def text_kinds(self) -> dict[str, Kind]:
        """The kinds with which to read a like file, so that its codes stay text too."""
        return {s.name: "text" for s in self.frame if is_text(s) or s.name in self.categorical}

    def column(self, name: str) -> pl.Series:
        return self.frame.get_column(self.find(name) or self.require([name])[0])

    def typed(self, name: str, kind: Kind | None = None, *, declared: bool = True) -> pl.Series:
        """A column with the numbers, dates and durations that it holds as text turned into those.

        ``kind`` is what a model expects. A column stays text if any cell is of another kind.
        Without ``declared``, what ``declare`` was told is disregarded.
        """
        series = self.column(name)
        if kind in ("text", "boolean") or not holds_values(series):
            return series
        if declared and kind is None and series.name in self.categorical:
            return as_codes(with_nulls(series) if is_text(series) else series)
        series = self._parsed(series, kind) if is_text(series) else series
        zone = self.zones.get(series.name) if declared and kind is None else None
        return series.dt.convert_time_zone(zone) if zone and own_zone(series) else series

    def _parsed(self, series: pl.Series, kind: Kind | None) -> pl.Series:
        if self.whole is not None and series.name not in self.changed:
            whole, rows = self.whole
            return whole._parsed(whole.column(series.name), kind).gather(rows)
        try:
            return self._parser.typed(series, kind)
        except AmbiguousCell as error:
            place = self.place(error.row_in(series))
            remedy = _IN_A_FRAME if self.lines is None else ""
            raise error.explained(series.name, self.name, place, remedy) from None

    @cached_property
    def _parser(self) -> ColumnParser:
        reading = self.file.reading if self.file else Reading()
        return ColumnParser(self.frame, reading, "." if self.lines is None else None)

    def values(self, name: str, kind: Kind, zone: str | None = None) -> np.ndarray:
        """A column of numbers, booleans or dates as floats, or an error that names a bad cell."""
        values, unread = to_values(self.typed(name, kind), kind, zone)
        if unread.size and kind in _EXPECTED:
            series, row = self.column(name), int(unread[0])
            raise InputError(
                f'Column "{series.name}" in {self.name} holds "{series[row]}" {self.place(row)}, '
                f"where {_EXPECTED[kind]} are expected. Correct the cell or leave it empty."
            )
        return values

    def place(self, row: int) -> str:
        """Where the user finds a row, for a message."""
        row = self.position(row)
        line = "" if self.lines is None else f" (line {self.lines[row]:,})"
        return f"in row {self.skipped + row + 1:,}{line}"

    def position(self, rows: int | np.integer | np.ndarray) -> Any:
        """Where rows of this table are in the user's."""
        return rows if self.positions is None else self.positions[rows]

    def take(self, rows: np.ndarray | slice) -> Table:
        """Some rows, by position."""
        positions = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        whole = (self.whole[0], self.whole[1][positions]) if self.whole else (self, positions)
        frame = self.frame[rows]
        return replace(self, frame=frame, positions=self.position(positions), whole=whole)

    def with_columns(self, columns: Sequence[pl.Series]) -> Table:
        """The table with some columns overwritten."""
        changed = (*self.changed, *(column.name for column in columns))
        return replace(self, frame=self.frame.with_columns(columns), changed=changed)


def open_table(
    table: TableLike,
    name: str = "the table",
    *,
    kinds: Mapping[str, Kind] | None = None,
    allow_empty: bool = False,
) -> Table:
    """Take any table that users bring: a path, a frame, an array, or rows as dicts.

    A file is read with ``kinds``, the types that a model expects of its columns. An array's
    columns are named x0, x1 and so on.
    """
    if isinstance(table, str | os.PathLike):
        table = File(Path(table))
    if isinstance(table, Table):
        opened = table
    elif isinstance(table, File):
        frame, lines = read_page(table.path, table.reading, kinds or {})
        opened = Table(frame, str(table.path), lines=lines, file=table)
    else:
        opened = Table(to_frame(table, name), name, table)
    if not len(opened) and not allow_empty:
        raise InputError(f"{opened.subject} is empty: it has no rows.")
    check_width(len(opened.names), opened.subject)
    return opened
