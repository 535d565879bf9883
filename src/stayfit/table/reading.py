"""Reading CSV, TSV, Parquet and xlsx files."""

import os
from collections.abc import Callable, Generator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl

from stayfit.errors import InputError, cause_of
from stayfit.options import Reading, check_choice
from stayfit.table.cells import fold, holds_yes_and_no
from stayfit.table.indexes import UNNAMED_INDEX
from stayfit.table.inference import assign_types
from stayfit.table.kinds import TRUTH, Kind
from stayfit.table.layout import Page, check_width
from stayfit.table.periods import spell_periods

PARQUET, WORKBOOK = (".parquet", ".pq"), (".xlsx", ".xlsm")
OTHER_FORMATS = (".xls", ".xlsb", ".ods", ".json", ".jsonl", ".gz", ".zip", ".stayfit")


def read_table(
    path: str | os.PathLike[str],
    *,
    sheet: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    date_format: str | None = None,
    encoding: str | None = None,
) -> pl.DataFrame:
    """Read a CSV, TSV, Parquet or xlsx file, as a spreadsheet or a program saved it.

    Titles, notes and empty rows are left out. A column gets a type only if every cell agrees, and
    codes with leading zeros stay text. The options are needed only where an error asks for one.

    Parameters
    ----------
    sheet
        The sheet of a workbook that has several.
    separator
        The character between cells.
    decimal
        The decimal mark, "." or ",".
    date_format
        How dates are written, such as "%d/%m/%Y".
    encoding
        The text encoding, if it is not UTF-8, UTF-16 or Windows-1252.

    Raises
    ------
    InputError
        If the file is damaged, holds more than one table, or can be read in two ways.

    Examples
    --------
    >>> import pathlib, tempfile, stayfit
    >>> path = pathlib.Path(tempfile.mkdtemp(), "sales.csv")
    >>> _ = path.write_text("Sales in July\\n\\nshop;sum;open\\n007;1.250,5;yes\\n012;80;no\\n")
    >>> stayfit.read_table(path).rows()
    [('007', 1250.5, True), ('012', 80.0, False)]
    """
    reading = Reading(
        sheet=sheet,
        separator=separator,
        decimal=decimal,
        date_format=date_format,
        encoding=encoding,
    )
    frame, lines = read_page(Path(path), reading, {})
    if lines is None:
        return frame
    words = (s for s in frame if s.dtype == pl.String and holds_yes_and_no(s))
    truth = {word: bool(value) for word, value in TRUTH.items()}
    return frame.with_columns(s.str.to_lowercase().replace_strict(truth) for s in words)


def read_page(
    path: Path, reading: Reading, kinds: Mapping[str, Kind]
) -> tuple[pl.DataFrame, np.ndarray | None]:
    """A file's rows, with each one's line if it has lines. ``kinds`` are a model's column types.

    Yes and no stay text, so that labels come back as the user wrote them. So does a column with
    a cell that does not fit its kind, so that the caller can name the cell.
    """
    kind_for = kind_lookup(kinds)
    with opening(path):
        if path.suffix.lower() in PARQUET:
            frame = _read_parquet(path, kind_for)
            unnamed = filter(UNNAMED_INDEX.fullmatch, frame.columns)
            return frame.drop(name for name in unnamed if not kind_for(name)), None
        page = _read_cells(path, reading, kind_for)
    return assign_types(page, reading, kind_for, str(path), needed=lambda _: True), page.lines


def read_with_cells(
    path: Path, reading: Reading, kinds: Mapping[str, Kind]
) -> tuple[pl.DataFrame, pl.DataFrame, np.ndarray | None]:
    """The rows as they are written, then what ``read_page`` gives.

    A column that is not in ``kinds`` is only passed on, so it may be ambiguous.
    """
    kind_for = kind_lookup(kinds)
    with opening(path):
        if path.suffix.lower() in PARQUET:
            frame = _read_parquet(path, kind_for)
            return frame, frame, None
        page = _read_cells(path, reading, lambda _: "text")
    return page.frame, type_cells(page, reading, kinds, str(path)), page.lines


def type_cells(page: Page, reading: Reading, kinds: Mapping[str, Kind], name: str) -> pl.DataFrame:
    """A page of text in its types. Only the columns in ``kinds`` must be unambiguous."""
    check_choice("decimal", reading.decimal, (None, ".", ","))
    kind_for = kind_lookup(kinds)
    return assign_types(page, reading, kind_for, name, needed=lambda n: bool(kind_for(n)))


def kind_lookup(kinds: Mapping[str, Kind]) -> Callable[[str], Kind | None]:
    """A function from a file's spelling of a column to its kind, if it has one."""
    if not kinds:
        return lambda _: None
    loose = {fold(name): kind for name, kind in kinds.items()}
    return lambda name: kinds.get(name) or loose.get(fold(name))


def _read_cells(path: Path, reading: Reading, kind_for: Callable[[str], Kind | None]) -> Page:
    check_choice("decimal", reading.decimal, (None, ".", ","))
    if path.suffix.lower() in WORKBOOK:
        from stayfit.table.workbook import read_workbook

        return read_workbook(path, reading)
    if path.suffix.lower() in OTHER_FORMATS:
        raise InputError(f"Cannot read {path} as a table. Save it as CSV, TSV, Parquet or xlsx.")
    from stayfit.table.delimited import read_delimited

    return read_delimited(path, reading, kind_for)


def _read_parquet(path: Path, kind_for: Callable[[str], Kind | None]) -> pl.DataFrame:
    scan = pl.scan_parquet(path.resolve(), glob=False)
    check_width(len(scan.collect_schema()), path)
    return spell_periods(scan.collect(), lambda name: kind_for(name) == "number")


@contextmanager
def opening(path: Path) -> Generator[None]:
    """Report a failure to read a file as bad input."""
    try:
        if not (path.is_file() or path.is_fifo()):
            raise InputError(f"There is no file {path}. Check the path.")
        yield
    except (OSError, pl.exceptions.PolarsError) as error:
        raise _unreadable(path, error) from error
    except Exception, KeyboardInterrupt, SystemExit, GeneratorExit:
        raise
    except BaseException as panic:  # of a library in Rust, whose class for it cannot be imported
        raise _unreadable(path, panic) from panic


def _unreadable(path: Path, error: BaseException) -> InputError:
    return InputError(
        f"Cannot read {path}: {cause_of(error)}. Check that it is whole, and that you may open it."
    )
