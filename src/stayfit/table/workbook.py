"""One sheet of an xlsx workbook, as a page of text."""

import io
import re
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path

import fastexcel
import numpy as np
import polars as pl

from stayfit.errors import InputError, quoted, suggestion
from stayfit.table.cells import Matcher
from stayfit.table.layout import SAMPLE_ROWS, Page, Record, find_header, trim

MAX_WORKBOOK = 1 << 30  # bytes, unpacked
MAX_SHEET_CELLS = 25_000_000  # from A1 to the last value; each takes memory, even if empty
BLOCK = 1 << 22  # bytes that are unpacked at a time

# The address of a cell that is not merely formatted.
_ADDRESS = re.compile(rb"""[<:]c\s[^<>]{0,99}?r=["']([A-Za-z]+)(\d{1,20})["'][^<>]{0,99}(?<!/)>""")
_STRINGS = re.compile(rb"""uniqueCount\s*=\s*["']\+?(\d+)""")  # the reader reserves room for these


def read_workbook(path: Path, sheet: str | None) -> Page:
    """The table on the named sheet, or on the only one that holds anything."""
    try:
        book = fastexcel.read_excel(_unpadded(path) if _inspect(path) else path)
        name = _choose_sheet(book, sheet, path)
        texts, numbers, truths = (
            book.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype).to_polars()
            for dtype in ("string", "float", "boolean")
        )
    except InputError:
        raise
    except (
        fastexcel.FastExcelError,
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        RuntimeError,
        ValueError,
    ) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"{path} is damaged, has a password, or is no xlsx workbook ({cause}). "
            "Save it again as xlsx or CSV."
        ) from error
    source = f'{path} (sheet "{name}")'
    cells = pl.DataFrame(list(map(_exact_text, texts, numbers)))
    page = Page(cells, np.arange(1, len(cells) + 1), ".")
    filled = cells.select(pl.any_horizontal(False, pl.all().is_not_null())).to_series()
    top = filled.arg_max() or 0
    header = find_header(list(enumerate(page.texts(top, top + SAMPLE_ROWS), top + 1)), source)
    page = trim(page.keep(slice(header[0], None)), header, source)
    return replace(page, texts_only=_stored_as_text(header, numbers, truths))


def _stored_as_text(header: Record, numbers: pl.DataFrame, truths: pl.DataFrame) -> list[str]:
    """Columns of digits that are stored as text, on a sheet that stores others as numbers."""
    line, names = header
    # The reader gives a truth value for a stored number, and none for text.
    stored = [series.count() > 0 for series in truths[line:]]
    digits = [series.count() > 0 and (series % 1 == 0).all() for series in numbers[line:]]
    columns = zip(names, digits, stored, strict=True)
    return [name for name, whole, number in columns if whole and not number] * any(stored)


def _inspect(path: Path) -> bool:
    """Raise if the reader would run out of memory. Otherwise, say whether any number is padded."""
    padded = False
    with zipfile.ZipFile(path) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > MAX_WORKBOOK:
            raise InputError(
                f"{path} unpacks to more than the limit of {MAX_WORKBOOK >> 20:,} MB. "
                "Save the sheet as CSV."
            )
        for entry in archive.infolist():
            if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError("it is compressed in a way that no spreadsheet uses")
            rows, columns, spaced = _survey(archive, entry)
            padded |= spaced
            if rows * columns > MAX_SHEET_CELLS:
                raise InputError(
                    f"A sheet of {path} spans {rows:,} rows by {columns:,} columns; the limit is "
                    f"{MAX_SHEET_CELLS:,} cells. Delete any stray cell, or save the sheet as CSV."
                )
    return padded


def _survey(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> tuple[int, int, bool]:
    """The last row and column with a value, and whether any value is padded.

    Unpacking also raises if the member's stated size is false.
    """
    rows, columns, padded, tail = 0, 0, False, b""
    with archive.open(entry) as member:
        while block := member.read(BLOCK):
            if any(int(count) > entry.file_size for count in _STRINGS.findall(tail + block)):
                raise ValueError("it counts more strings than it holds")
            if found := _ADDRESS.findall(tail + block):
                letters, numbers = map(set, zip(*found, strict=True))
                rows = max(rows, *map(int, numbers))
                columns = max(columns, *map(_column_number, letters))
            padded, tail = padded or b"<v> " in tail + block, block[-256:]
    return rows, columns, padded


def _unpadded(path: Path) -> bytes:
    """The workbook without the spaces that R writes before numbers, which the reader refuses."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(buffer, "w") as new:
        for entry in old.infolist():
            new.writestr(entry, re.sub(rb"<v> +", b"<v>", old.read(entry)), compresslevel=1)
    return buffer.getvalue()


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(letters.upper()[:-9:-1]))


def _choose_sheet(book: fastexcel.ExcelReader, sheet: str | None, path: Path) -> str:
    names = book.sheet_names
    if sheet is not None:
        position = Matcher(names).find(sheet)
        if position is None:
            raise InputError(f'{path} has no sheet "{sheet}". {suggestion(sheet, names)}')
        return names[position]
    if len(names) > 1:
        sheets = (book.load_sheet(name, header_row=None, dtypes="string") for name in names)
        names = [sheet.name for sheet in sheets if sheet.width and sheet.visible == "visible"]
    if len(names) > 1:
        raise InputError(f"{path} has the sheets {quoted(names)}. Choose one with --sheet.")
    if not names:
        raise InputError(f"{path} is empty. Check the export that made it.")
    return names[0]


def _exact_text(text: pl.Series, number: pl.Series) -> pl.Series:
    """A column as text, with the digits that the reader's own text rounds away."""
    rounded = (text.cast(pl.Float64, strict=False) != number).fill_null(False)
    exact = number.cast(pl.String).zip_with(rounded, text)
    # A date comes with a midnight, and a time of day with the day before the calendar starts.
    return exact.str.replace(r"^1899-12-31 |^(\d{4}-\d\d-\d\d) 00:00:00$", "${1}")
