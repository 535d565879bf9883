"""Reading CSV, TSV, Parquet and xlsx files."""

import os
from collections.abc import Mapping
from pathlib import Path

import polars as pl

from stayfit.errors import InputError
from stayfit.options import Reading
from stayfit.table.cells import Kind


def read_table(
    path: str | os.PathLike[str],
    *,
    sheet: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    date_format: str | None = None,
    encoding: str | None = None,
) -> pl.DataFrame:
    """Read a CSV, TSV, Parquet or xlsx file."""
    reading = Reading(
        sheet=sheet,
        separator=separator,
        decimal=decimal,
        date_format=date_format,
        encoding=encoding,
    )
    return read_file(Path(path), reading, {})


def read_file(path: Path, reading: Reading, kinds: Mapping[str, Kind]) -> pl.DataFrame:
    """Read a file. ``kinds`` gives the types that a model expects of its columns."""
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    suffix = path.suffix.lower()
    try:
        if suffix == ".parquet":
            return pl.read_parquet(path, glob=False)
        if suffix == ".xlsx":
            return pl.read_excel(path, sheet_name=reading.sheet, infer_schema_length=None)
        return pl.read_csv(
            path,
            separator=reading.separator or ("\t" if suffix == ".tsv" else ","),
            decimal_comma=reading.decimal == ",",
            encoding=reading.encoding or "utf8",
            infer_schema_length=None,
            schema_overrides={name: pl.String for name, kind in kinds.items() if kind == "text"},
            glob=False,
        )
    except pl.exceptions.PolarsError as error:
        raise InputError(f"Cannot read {path}: {str(error).splitlines()[0]}") from error


def read_with_cells(
    path: Path, reading: Reading, kinds: Mapping[str, Kind]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """What ``read_file`` gives, and the same rows as they are written."""
    frame = read_file(path, reading, kinds)
    return frame, read_file(path, reading, dict.fromkeys(frame.columns, "text"))
