"""The user's own cells. stayfit's reader tidies a file's, and a foreign model must not see that."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from typing import Any

import numpy as np
import polars as pl

from stayfit.errors import InputError
from stayfit.table.cells import Matcher, distinct, spell
from stayfit.table.reading import PARQUET, read_with_cells
from stayfit.table.table import File, Table

TEXT = (pl.String, pl.Categorical, pl.Enum)
KEPT_FILES = 4  # a refresh reads three, and a folder must not pile up in memory


@dataclass(frozen=True, eq=False)
class Sheet:
    """All the rows of a text file or workbook: as they are written, and as stayfit reads them."""

    written: pl.DataFrame
    tidy: pl.DataFrame
    chosen: dict[Any, Any] = field(default_factory=dict)  # what has been worked out for a model

    def restore(self, table: Table, readings: Mapping[str, pl.Series]) -> Table:
        """Rows of this file, with some columns taken from other readings of it."""
        columns = []
        for name, cells in readings.items():
            own = cells if table.positions is None else cells[table.positions]
            if name in table.changed:
                own = self._translated(table, cells, own)
            columns.append(own)
        return replace(table, frame=table.frame.with_columns(columns))

    def _translated(self, table: Table, reading: pl.Series, own: pl.Series) -> pl.Series:
        """An overwritten column in another reading, of which ``own`` has the table's rows.

        A new cell is spelt as the file most often spells it, or stays as it is if it never does.
        """
        name = reading.name
        changed = table.column(name)
        tidy = self.tidy.get_column(name)
        if tidy.equals(reading, check_dtypes=True):
            return changed
        if (key := (name, id(reading))) not in self.chosen:
            pairs = pl.DataFrame({"tidy": tidy, "read": reading}).group_by("tidy", "read").len()
            rising = pairs.sort("len", "read").iter_rows()
            self.chosen[key] = {spell(cell): read for cell, read, _ in rising}
        cells, index = distinct(changed)
        found = [None if c is None else self.chosen[key].get(spell(c), c) for c in cells]
        dtype = pl.String if reading.dtype == pl.String else None
        translated = pl.Series(name, found, dtype, strict=False)[index]
        if translated.dtype != own.dtype or changed.dtype != tidy.dtype:
            return translated
        before = tidy if table.positions is None else tidy[table.positions]
        return own.zip_with(changed.eq_missing(before), translated)

    def in_levels(self, name: str, levels: Sequence[str]) -> pl.Series:
        """A column as it is written or, if none of that is a level, respelt as the levels are."""
        key = name, tuple(levels)
        if key not in self.chosen:
            cells = self.written.get_column(name).cast(pl.String)
            if not cells.is_in(list(levels)).any():
                tidy, index = distinct(self.tidy.get_column(name))
                found = map(Matcher(levels).find, tidy)
                respelt = [None if position is None else levels[position] for position in found]
                cells = pl.Series(name, respelt, pl.String)[index]
            self.chosen[key] = cells
        return self.chosen[key]


class Files:
    """The files that a model has been given, each read once more for its sake."""

    def __init__(self) -> None:
        self._sheets: dict[File, Sheet] = {}
        self._frames: dict[tuple[File, tuple[str, ...]], Any] = {}

    def sheet(self, table: Table) -> Sheet | None:
        """None unless the table is from a text file or workbook that can be read again."""
        file = table.file
        if file is None or _is_parquet(file) or not file.path.is_file():
            return None
        if file not in self._sheets:
            written, tidy, _ = read_with_cells(file.path, file.reading, {})
            if table.lines is not None and len(table.lines) != len(written):
                raise InputError(f"{table.name} changed while it was in use. Run this again.")
            self._sheets[file] = Sheet(written, tidy)
            _forget_old(self._sheets, lambda key: key)
        return self._sheets[file]

    def with_pandas_types(self, table: Table, columns: Sequence[str]) -> Table:
        """A Parquet file's table as if pandas had read it, which restores its categories."""
        file = table.file
        if file is None or not _is_parquet(file) or not all(map(find_spec, ("pandas", "pyarrow"))):
            return table
        key = file, tuple(columns)
        if key not in self._frames:
            import pandas as pd

            frame = pd.read_parquet(file.path.resolve(), columns=list(columns))
            self._frames[key] = frame if frame.shape[1] == len(columns) else frame.reset_index()
            _forget_old(self._frames, lambda key: key[0])
        return replace(table, source=self._frames[key])

    def own_categories(self, table: Table, name: str) -> list[Any] | None:
        """A column's categories in order, if the user's own table lists them."""
        if isinstance(dtype := table.column(name).dtype, pl.Enum):
            return dtype.categories.to_list()
        source = self.with_pandas_types(table, [name]).source
        labels = source.columns if hasattr(source, "iloc") else ()
        dtype = next((source[label].dtype for label in labels if str(label) == name), None)
        return list(dtype.categories) if hasattr(dtype, "categories") else None

    def codes(self, table: Table, name: str, levels: Sequence[Any]) -> np.ndarray:
        """Each cell's position among a model's levels, and NaN for a blank or any other value."""
        if _all_text(levels) and (sheet := self.sheet(table)):
            table = sheet.restore(table, {name: sheet.in_levels(name, levels)})
        return _codes(table.column(name), levels)

    def matrix(
        self, table: Table, columns: Sequence[str], levels: Mapping[int, Sequence[Any]], dtype: type
    ) -> np.ndarray:
        """The columns as numbers, and as codes where ``levels`` has their position."""
        features = np.empty((len(table), len(columns)), dtype)
        for j, name in enumerate(columns):
            values = self.codes(table, name, levels[j]) if j in levels else numbers(table, name)
            with np.errstate(over="ignore"):
                features[:, j] = values
        return features


def _forget_old(cache: dict[Any, Any], file_of: Callable[[Any], File]) -> None:
    """Keep only the entries of the files that were read last."""
    kept = list(dict.fromkeys(map(file_of, reversed(cache))))[:KEPT_FILES]
    for key in [key for key in cache if file_of(key) not in kept]:
        del cache[key]


def _codes(cells: pl.Series, levels: Sequence[Any]) -> np.ndarray:
    """Text must equal its level exactly, as it must for the libraries.

    Other types may differ between a frame and a file, as 7, 7.0 and "007" do.
    """
    values, index = distinct(cells)
    exact = {level: position for position, level in enumerate(levels)}
    find = exact.get if cells.dtype in TEXT and _all_text(levels) else Matcher(levels).find
    found = [None if value is None else exact.get(value, find(value)) for value in values]
    return np.array(found, float)[index]


def numbers(table: Table, name: str) -> np.ndarray:
    """A column as floats, in which infinity stays infinity."""
    cells = table.column(name)
    if cells.dtype.is_numeric():
        return cells.cast(pl.Float64).to_numpy()
    values = table.values(name, "number")
    if cells.dtype not in TEXT:
        return values
    read = cells.cast(pl.String).str.strip_chars().cast(pl.Float64, strict=False).to_numpy()
    return np.where(np.isinf(read), read, values)


def refuse_cells(table: Table, name: str, refused: np.ndarray, why: str) -> None:
    """Raise at the first of some cells that a model cannot take."""
    if refused.any():
        row = int(refused.argmax())
        cell = spell(table.column(name)[row])
        held = "is blank" if cell is None else f'holds "{cell}"'
        raise InputError(
            f'column "{name}" {held} {table.place(row)}, but {why}. '
            "Fill it as is done in production."
        )


def _all_text(levels: Sequence[Any]) -> bool:
    return all(isinstance(level, str) for level in levels)


def _is_parquet(file: File) -> bool:
    return file.path.suffix.lower() in PARQUET
