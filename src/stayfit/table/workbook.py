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

from stayfit.errors import InputError, cause_of, quoted, suggestion
from stayfit.options import Reading
from stayfit.table.cells import Matcher
from stayfit.table.kinds import PADDING, means_missing
from stayfit.table.layout import SAMPLE_ROWS, Page, find_header, trim

MAX_WORKBOOK = 1 << 30  # bytes, unpacked
MAX_SHEET_CELLS = 25_000_000  # from A1 to the last value; each takes memory, even if empty
NOTES = 20  # rows
BLOCK = 1 << 22  # bytes that are unpacked at a time

# The address of a cell that is not merely formatted.
_ADDRESS = re.compile(rb"""[<:]c\s[^<>]{0,99}?r=["']([A-Za-z]+)(\d{1,20})["'][^<>]{0,99}(?<!/)>""")
_STRINGS = re.compile(rb"""uniqueCount\s*=\s*["']\+?(\d+)""")  # the reader reserves room for these
# Numbers whose text can only be read with this decimal mark.
_SHOWS = r"^\W{0,3}([\dGROUP ]*\dPOINT(\d\d?|\d{4,})|(0|\d{4,}|\d+(GROUP\d{3})+)POINT\d{3})\W{0,3}$"
_SHOWS_MARK = {
    ".": _SHOWS.replace("POINT", r"\.").replace("GROUP", ","),
    ",": _SHOWS.replace("POINT", ",").replace("GROUP", r"\."),
}
_FIRST_YEAR = r"^(1899-12-31|1900-\d\d-\d\d) "


def read_workbook(path: Path, reading: Reading) -> Page:
    """The table on the named sheet, or on the only one that holds more than notes."""
    try:
        book = fastexcel.read_excel(_unpadded(path) if _inspect(path) else path)
        name = _choose_sheet(book, reading.sheet, path)
        cells, stored = _load_cells(book, name)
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
        raise InputError(
            f"{path} is damaged, has a password, or is no xlsx workbook ({cause_of(error)}). "
            "Save it again as xlsx or CSV."
        ) from error
    source = f'{path} (sheet "{name}")'
    page = Page(cells, np.arange(1, len(cells) + 1), ".")
    filled = cells.select(pl.any_horizontal(False, pl.all().is_not_null())).to_series()
    top = filled.arg_max() or 0
    header = find_header(list(enumerate(page.texts(top, top + SAMPLE_ROWS), top + 1)), source)
    body = page.keep(slice(header[0], None))
    stored = stored[header[0] :]
    body = _with_decimal_mark(body, header[1], stored, reading.decimal)
    return replace(trim(body, header, source), texts_only=_stored_as_text(body, header[1], stored))


def _load_cells(book: fastexcel.ExcelReader, sheet: str) -> tuple[pl.DataFrame, pl.DataFrame]:
    """A sheet's cells as text, and which of them are stored as numbers."""

    def load(dtype: fastexcel.DType) -> pl.DataFrame:
        return book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=dtype).to_polars()

    texts = load("string")
    if timed := [text.name for text in texts if _holds_durations(text)]:
        lengths = load("duration")
        texts = texts.with_columns(_as_hours(texts[name], lengths[name]) for name in timed)
    # The reader gives a truth value for a stored number, and none for text.
    stored = load("boolean").select(pl.all().is_not_null())
    return pl.DataFrame(list(map(_exact_text, texts, load("float"), strict=False))), stored


def _with_decimal_mark(
    page: Page, names: list[str], stored: pl.DataFrame, given: str | None
) -> Page:
    """The page with the mark that its cells of text use. A stored number shows none."""
    texts = [
        cells.filter(~number).drop_nulls().str.strip_chars(PADDING)
        for cells, number in zip(page.frame, stored, strict=True)
    ]
    shown = [
        m for m, shape in _SHOWS_MARK.items() if any(t.str.contains(shape).any() for t in texts)
    ]
    mark = given or ("," if shown == [","] else ".")
    columns, numbers_only = [], []
    for name, cells, number, text in zip(names, page.frame, stored, texts, strict=True):
        if name and not text.filter(~means_missing(text)).str.contains(r"^\W*\d").any():
            numbers_only.append(name)
        elif mark == ",":
            cells = cells.str.replace(".", ",", literal=True).zip_with(number, cells)
        columns.append(cells)
    implied = None if len(shown) > 1 else mark
    return replace(page, frame=pl.DataFrame(columns), decimal=implied, numbers_only=numbers_only)


def _stored_as_text(page: Page, names: list[str], stored: pl.DataFrame) -> list[str]:
    """Columns of digits that are stored as text, on a sheet that stores others as numbers."""
    columns = zip(names, page.frame, stored, strict=True)
    texts = {name: cells.drop_nulls() for name, cells, number in columns if not number.any()}
    if not any(number.any() for number in stored):
        return []
    digits = {name: cells.str.contains(r"^\d+$") for name, cells in texts.items()}
    return [
        n for n, plain in digits.items() if plain.any() and (plain | means_missing(texts[n])).all()
    ]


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
            padded = padded or b"<v> " in tail + block
            tail = block[-256:]
    return rows, columns, padded


def _unpadded(path: Path) -> bytes:
    """The workbook without the spaces that R writes before numbers, which the reader refuses."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(buffer, "w") as new:
        for entry in old.infolist():
            new.writestr(entry, re.sub(rb"<v> +", b"<v>", old.read(entry)), compresslevel=1)
    return buffer.getvalue()


def _column_number(letters: bytes) -> int:
    """A column's number from its letters, such as 27 for AA."""
    number = 0
    for letter in letters.upper()[-8:]:
        number = 26 * number + letter - ord("A") + 1
    return number


def _choose_sheet(book: fastexcel.ExcelReader, sheet: str | None, path: Path) -> str:
    names = book.sheet_names
    if sheet is not None:
        position = Matcher(names).find(sheet)
        if position is None:
            raise InputError(f'{path} has no sheet "{sheet}". {suggestion(sheet, names)}')
        return names[position]
    if len(names) > 1:
        sheets = (book.load_sheet(name, header_row=None, dtypes="string") for name in names)
        sizes = {s.name: (s.width, s.height) for s in sheets if s.width and s.visible == "visible"}
        tables = [name for name, (width, _) in sizes.items() if width > 1]
        # Beside a table, a few lines in one column are notes about it.
        notes = [name for name, (width, height) in sizes.items() if width == 1 and height <= NOTES]
        names = [name for name in sizes if not (tables and name in notes)]
    if len(names) > 1:
        raise InputError(f"{path} has the sheets {quoted(names)}. Choose one with --sheet.")
    if not names:
        raise InputError(f"{path} is empty. Check the export that made it.")
    return names[0]


def _exact_text(text: pl.Series, number: pl.Series) -> pl.Series:
    """A column as text, with the digits that the reader's own text rounds away."""
    rounded = (text.cast(pl.Float64, strict=False) != number).fill_null(False)
    exact = number.cast(pl.String).zip_with(rounded, text)
    return exact.str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "${1}")  # a date has a midnight


def _holds_durations(text: pl.Series) -> bool:
    """The reader gives times of day and durations as dates around the start of 1900."""
    early = text.str.contains(_FIRST_YEAR).sum()
    return bool(early) and 2 * early > text.str.contains(r"^\d{4}-\d\d-\d\d ").sum()


def _as_hours(text: pl.Series, lengths: pl.Series) -> pl.Series:
    """Durations as a clock that may pass 24, such as 36:00:00."""
    clock = (lengths.dt.total_milliseconds().abs() % 3_600_000 * 1_000_000).cast(pl.Time)
    hours = lengths.dt.total_hours().abs().cast(pl.String).str.zfill(2)
    written = hours + clock.dt.to_string(":%M:%S%.f")
    signed = ("-" + written).zip_with(lengths.dt.total_milliseconds() < 0, written)
    return signed.fill_null(text).alias(text.name)
