"""A Parquet file that is read a column at a time, for tables that do not fit in memory."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from stayfit.arguments import TableLike
from stayfit.errors import InputError
from stayfit.options import Reading
from stayfit.table.inference import ColumnParser
from stayfit.table.kinds import Kind
from stayfit.table.periods import spell_periods
from stayfit.table.table import File, Table, open_table

LARGE_CELLS = 50_000_000  # smaller files are read faster in one go


@dataclass(frozen=True, eq=False)
class ParquetColumns(Table):
    """A table whose ``frame`` has the columns but no rows. Only ``column`` reads the file."""

    rows: int = 0

    def __len__(self) -> int:
        return self.rows

    @property
    def _parser(self) -> ColumnParser:
        """A new one each time, since a reader keeps the columns that it has typed."""
        return ColumnParser(self.frame, Reading(), ".")

    def column(self, name: str) -> pl.Series:
        position = self.names.index(self.require([name])[0])
        try:
            return spell_periods(pl.read_parquet(self.name, columns=[position], glob=False))[:, 0]
        except pl.exceptions.PolarsError as error:
            raise InputError(f'Cannot read column "{name}" of {self.name}: {error}') from error


def open_by_column(table: TableLike, name: str, kinds: Mapping[str, Kind] | None = None) -> Table:
    """``open_table`` for a caller that only needs one column at a time."""
    path = table.path if isinstance(table, File) else table
    if isinstance(path, str | os.PathLike) and Path(path).suffix.lower() == ".parquet":
        try:
            scan = pl.scan_parquet(Path(path).resolve(strict=True), glob=False)
            empty = pl.DataFrame(schema=scan.collect_schema())
            rows = scan.select(pl.len())
            if (count := rows.collect().item()) * empty.width > LARGE_CELLS:
                table = ParquetColumns(empty, str(path), file=File(Path(path)), rows=count)
        except OSError, pl.exceptions.PolarsError:
            pass  # open_table names the cause
    return open_table(table, name, kinds=kinds)
