"""A user's table, as a polars frame that remembers where it came from."""

import os
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from stayfit.errors import InputError, quoted, suggestion
from stayfit.options import Reading, Roles
from stayfit.table.cells import Kind, fold, to_values
from stayfit.table.layout import check_width
from stayfit.table.reading import read_page

_EXPECTED = {"number": "numbers", "date": "dates such as 2026-07-31"}


@dataclass(frozen=True)
class File:
    """A path with the options for reading it. It serves wherever a table does."""

    path: Path
    reading: Reading = field(default_factory=Reading)


@dataclass(frozen=True, eq=False)
class Table:
    """A frame, a name for messages, and the user's own object for foreign models."""

    frame: pl.DataFrame
    name: str
    source: Any = None
    positions: np.ndarray | None = None  # of these rows in the source; None for all, in order
    changed: tuple[str, ...] = ()  # columns that no longer equal the source's
    lines: np.ndarray | None = None  # of the source's rows in its file
    file: File | None = None  # where it was read from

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
            hint = suggestion(absent[0], others) if others else "Add it."
            if why.startswith("which") and not hint.endswith("?"):  # no other column would do
                hint = f"Add {'them' if len(absent) > 1 else 'it'}."
            listed = f"column{'s' * (len(absent) > 1)} {quoted(absent)}"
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
        return replace(roles, **spelt, ignore=ignore)

    @property
    def subject(self) -> str:
        """The name, to start a sentence with."""
        return self.name.replace("the ", "The ", 1) if self.name[:4] == "the " else self.name

    @property
    def text_kinds(self) -> dict[str, Kind]:
        """The kinds with which to read a like file, so that its codes stay text too."""
        text = (pl.String, pl.Categorical, pl.Enum)
        return {name: "text" for name, dtype in self.frame.schema.items() if dtype in text}

    def column(self, name: str) -> pl.Series:
        return self.frame.get_column(self.find(name) or self.require([name])[0])

    def values(self, name: str, kind: Kind) -> np.ndarray:
        """A column of numbers, booleans or dates as floats, or an error that names a bad cell."""
        series = self.column(name)
        values, unread = to_values(series, kind)
        if unread.size and kind in _EXPECTED:
            row = int(unread[0])
            raise InputError(
                f'Column "{series.name}" in {self.name} holds "{series[row]}" {self.place(row)}, '
                f"where {_EXPECTED[kind]} are expected. Correct the cell or leave it empty."
            )
        return values

    def place(self, row: int) -> str:
        """Where the user finds a row, for a message."""
        row = self.position(row)
        line = "" if self.lines is None else f" (line {self.lines[row]:,})"
        return f"in row {row + 1:,}{line}"

    def position(self, rows: Any) -> Any:
        """Where rows of this table are in the user's."""
        return rows if self.positions is None else self.positions[rows]

    def take(self, rows: np.ndarray | slice) -> "Table":
        """Some rows, by position."""
        positions = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        return replace(self, frame=self.frame[rows], positions=self.position(positions))

    def with_columns(self, columns: Sequence[pl.Series]) -> "Table":
        """The table with some columns overwritten."""
        changed = (*self.changed, *(column.name for column in columns))
        return replace(self, frame=self.frame.with_columns(columns), changed=changed)


def open_table(
    table: Any,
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
        opened = Table(_named(_to_polars(table, name)), name, table)
    if not len(opened) and not allow_empty:
        raise InputError(f"{opened.subject} is empty: it has no rows.")
    check_width(len(opened.names), opened.subject)
    return opened


def _named(frame: pl.DataFrame) -> pl.DataFrame:
    """The frame, with a nameless column, such as a saved index, named as it is in a file."""
    if "" not in frame.columns:
        return frame
    names = (f"column_{number}" for number in count(frame.columns.index("") + 1))
    return frame.rename({"": next(name for name in names if name not in frame.columns)})


def _to_polars(table: Any, name: str) -> pl.DataFrame:
    if isinstance(table, pl.DataFrame | pl.LazyFrame):
        return table if isinstance(table, pl.DataFrame) else table.collect()
    if hasattr(table, "iloc") and hasattr(table, "columns"):
        names = [str(label) for label in table.columns]
        if repeated := [n for n, times in Counter(names).items() if times > 1]:
            raise InputError(f"In {name}, several columns are named {quoted(repeated)}.")
        return pl.DataFrame([_from_pandas(str(label), cells) for label, cells in table.items()])
    if hasattr(table, "__arrow_c_stream__") and hasattr(table, "schema"):
        return pl.DataFrame(table)
    if isinstance(table, np.ndarray) and table.ndim == 2:
        return pl.DataFrame([series_of(f"x{j}", cells) for j, cells in enumerate(table.T)])
    if isinstance(table, Mapping):
        listed = all(np.ndim(cells) == 1 for cells in table.values())
        if listed and len({len(cells) for cells in table.values()}) == 1:
            return pl.DataFrame([series_of(str(key), cells) for key, cells in table.items()])
        table = [table]
    if isinstance(table, list | tuple) and all(isinstance(row, Mapping) for row in table):
        keys = dict.fromkeys(key for row in table for key in row)
        return pl.DataFrame([series_of(str(k), [row.get(k) for row in table]) for k in keys])
    raise InputError(
        f"Cannot use a {type(table).__name__} as {name}. Pass a polars or pandas DataFrame, "
        "an Arrow table, or the path of a CSV, TSV, Parquet or xlsx file."
    )


def _from_pandas(name: str, cells: Any) -> pl.Series:
    """One pandas column, without needing pyarrow."""
    dtype = cells.dtype
    if dtype.name == "category":
        codes = pl.Series(cells.cat.codes.to_numpy()).cast(pl.Int64).replace(-1, None)
        levels = _from_pandas(name, dtype.categories.to_series())
        return levels.gather(codes)
    if getattr(dtype, "tz", None):
        cells = cells.dt.tz_localize(None)
    if isinstance(cells.dtype, np.dtype) and dtype.kind != "O":
        return series_of(name, cells.to_numpy())
    if "pyarrow" in sys.modules and dtype.name != "object" and hasattr(cells.array, "_pa_array"):
        return pl.Series(name, sys.modules["pyarrow"].array(cells.array))
    return series_of(name, cells.to_numpy(dtype=object, na_value=None))


def series_of(name: str, cells: Any) -> pl.Series:
    """Any sequence as a column. A mix of text and numbers becomes text."""
    if isinstance(cells, pl.Series):
        return cells.alias(name)
    if isinstance(cells, np.ndarray) and cells.dtype.kind != "O":
        if cells.dtype.kind in "Mm":
            cells = cells.astype(f"{cells.dtype.kind}8[us]")
        return pl.Series(name, cells.astype(float) if cells.dtype == np.float16 else cells)
    cells = list(cells)
    try:
        series = pl.Series(name, cells)
        if series.dtype != pl.Object:
            return series
    except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
        pass
    cells = [cell.item() if isinstance(cell, np.generic) else cell for cell in cells]
    cells = [
        None if cell is None or str(cell) in ("nan", "<NA>", "NaT") else cell for cell in cells
    ]
    if all(isinstance(cell, int | float | None) for cell in cells):
        return pl.Series(name, cells, pl.Float64, strict=False)
    return pl.Series(name, [None if cell is None else str(cell) for cell in cells], pl.String)
