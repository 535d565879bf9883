"""CSV and TSV files: decide on a sample, parse with polars, and verify what it forgives."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl

from stayfit.errors import InputError
from stayfit.options import Reading
from stayfit.table.kinds import PADDING, Kind
from stayfit.table.layout import (
    SAMPLE_ROWS,
    Page,
    Record,
    check_width,
    find_header,
    trim,
    trim_rows,
)
from stayfit.table.numbers import shows_point
from stayfit.table.textfile import TextFile, open_text, text_parts

SAMPLE_CELLS, FEWEST_ROWS = 20_000, 10  # a wide table's sample has fewer rows
BLOCK_CELLS = 1 << 18  # cells that are held as Python objects at a time

type ColumnType = type[pl.DataType]

# Cells that polars reads as we would, by kind and type.
_PLAIN = [
    (kind, dtype, re.compile(f"({pattern})?", re.ASCII))
    for kind, dtype, pattern in (
        ("number", pl.Int64, r"-?(0|[1-9]\d{0,17})"),
        ("number", pl.Float64, r"-?(0|[1-9]\d{0,17})(\.\d+)?([eE][-+]?\d+)?"),
        ("boolean", pl.Boolean, "(?i:true|false)"),
        ("date", pl.Date, r"\d{4}-\d\d-\d\d"),
    )
]


def read_delimited(path: Path, reading: Reading, kind_for: Callable[[str], Kind | None]) -> Page:
    """The table in a text file. Plain columns come typed, unless another kind is expected."""
    text = open_text(path, reading)
    implied = _implied_decimal(text)
    sample = _sample(text)
    header = line, names = find_header(sample, text.name)
    below = [record for record in sample if record[0] > line]
    columns = [*zip(*(cells for _, cells in below if len(cells) == len(names)), strict=True)]
    types = [
        _guess_type(cells, kind_for(name), reading, implied)
        for name, cells in zip(names, columns or [()] * len(names), strict=True)
    ]
    return _read_rows(text, header, below[0][0] if below else None, types, trim)


def read_delimited_parts(path: Path, reading: Reading, size: int) -> Iterator[tuple[Page, Record]]:
    """A large file's rows as unnamed columns of text, about ``size`` bytes at a time."""
    header = None
    for text, is_last in text_parts(path, reading, size):
        is_first, sample = header is None, _sample(text)
        header = header or find_header(sample, text.name)
        first = next((line for line, _ in sample if line > header[0]), None)
        first = first if is_first else text.first_line
        trimmed = partial(trim_rows, top=is_first, bottom=is_last)
        page = _read_rows(text, header, first, [pl.String] * len(header[1]), trimmed)
        unnamed = {str(position): cells for position, cells in enumerate(page.frame)}
        yield replace(page, frame=pl.DataFrame(unnamed)), header


def _read_rows(
    text: TextFile,
    header: Record,
    first: int | None,
    types: list[ColumnType],
    trimmed: Callable[..., Page],
) -> Page:
    """The rows from line ``first``, less those that ``trimmed`` leaves out."""
    page = None if first is None else _parse_quickly(text, first, types)
    lengths = None
    if page is None:
        page, lengths = _parse_carefully(text, header)
    kept = trimmed(page, header, text.name)
    if lengths is not None:
        _refuse_ragged(kept.lines, lengths[page.lines.searchsorted(kept.lines)], header, text.name)
    return Page(kept.frame, kept.lines, _implied_decimal(text))


def _implied_decimal(text: TextFile) -> str | None:
    return "." if text.separator == "," else None


def _sample(text: TextFile) -> list[Record]:
    """The first rows that hold anything, and the empty rows that directly follow one."""
    sample: list[Record] = []
    size, was_filled = 0, False
    for line, cells in text.records():
        check_width(len(cells), text.name)
        filled = bool("".join(cells).strip(PADDING))
        if filled or was_filled:
            sample.append((line, cells))
            size += len(cells)
        was_filled = filled
        if len(sample) >= (SAMPLE_ROWS if size < SAMPLE_CELLS else FEWEST_ROWS):
            break
    return sample


def _guess_type(
    cells: Sequence[str], expected: Kind | None, reading: Reading, implied: str | None
) -> ColumnType:
    """The type that a column's sampled cells plainly have, or else String."""
    if reading.date_format or not any(cells):
        return pl.String
    for kind, dtype, pattern in _PLAIN:
        if expected in (None, kind) and all(map(pattern.fullmatch, cells)):
            ambiguous = dtype is pl.Float64 and not shows_point(cells, reading.decimal or implied)
            return pl.String if ambiguous else dtype
    return pl.String


def _parse_quickly(text: TextFile, first: int, types: list[ColumnType]) -> Page | None:
    """The rows from line ``first`` as polars reads them, or None if that might not be the truth."""
    head = text.content[: 1 << 16]
    if re.search(rb"\r[^\n]", head) or f'{text.separator} "'.encode() in head:
        return None  # polars knows neither old Mac line ends nor a space before a quote
    if any(dtype is pl.Int64 for dtype in types) and _has_leading_zeros(text):
        types = [pl.String if dtype is pl.Int64 else dtype for dtype in types]
    for attempt in dict.fromkeys([tuple(types), (pl.String,) * len(types)]):
        with suppress(pl.exceptions.PolarsError, OSError):
            frame = pl.read_csv(
                text.source,
                has_header=False,
                separator=text.separator,
                skip_lines=first - text.first_line,
                schema={f"column_{position}": t for position, t in enumerate(attempt, 1)},
                glob=False,
            )
            # polars takes 03-04-24 for a day in the year 3.
            earliest = frame.select(pl.col(pl.Date).min())
            if not any((series.dt.year() < 100).any() for series in earliest):
                return _verified(frame, text, first)
    return None


def _has_leading_zeros(text: TextFile) -> bool:
    """Whether any cell starts like 007, which polars would read as 7."""
    for block in text.blocks(overlap=2):
        before = block[:-2]
        found = before == ord(text.separator)
        found |= before == ord("\n")
        found |= before == ord('"')
        found &= block[1:-1] == ord("0")
        found &= block[2:] - ord("0") < 10
        if found.any():
            return True
    return False


def _verified(frame: pl.DataFrame, text: TextFile, first: int) -> Page | None:
    """The rows with their lines, unless polars has filled out a short row with nulls."""
    start = 0
    for _ in range(first - text.first_line):
        start = text.content.find(b"\n", start) + 1
    lines = np.arange(first, first + len(frame))
    quotes = text.content.find(b'"', start) >= 0

    def within_cells(mark: str) -> np.ndarray:
        counts = pl.col(pl.String).str.count_matches(mark, literal=True)
        return frame.with_columns(n=pl.sum_horizontal(counts, 0))["n"].to_numpy().astype(int)

    if frame.width > 1 and frame.to_series(-1).has_nulls():
        lacking = (frame.width - 1) * len(frame) - text.count(text.separator, start)
        lacking += within_cells(text.separator).sum() if quotes else 0
        empty = pl.all_horizontal(pl.all().is_null()).sum()
        if lacking and lacking != (frame.width - 1) * frame.select(empty).item():
            return None
    unended = 0 if text.content[-1:] == b"\n" else 1  # a last line without a line end
    if quotes and text.count("\n", start) + unended != len(frame):
        lines[1:] += np.cumsum(within_cells("\n"))[:-1]
    return Page(frame, lines)


def _parse_carefully(text: TextFile, header: Record) -> tuple[Page, np.ndarray]:
    """The rows, cut or filled to the header's width, and how many cells each had."""
    width = len(header[1])
    schema = dict.fromkeys(map(str, range(width)), pl.String)
    records = (record for record in text.records() if record[0] > header[0])
    parts = [pl.DataFrame(schema=schema)]
    lines = []
    lengths = []
    while block := list(islice(records, max(BLOCK_CELLS // width, 1))):
        rows = []
        for line, cells in block:
            if width > 1 and not any(cells) and lengths[-1:] == [0]:
                continue  # one empty row marks a gap as well as a million do
            overflows = len(cells) > width and "".join(cells[width:]).strip(PADDING)
            lines.append(line)
            length = len(cells) if overflows else min(len(cells), width)
            lengths.append(length if any(cells) else 0)
            rows.append([cell or None for cell in cells[:width]] + [None] * (width - len(cells)))
            if overflows and not any(cells[:width]):
                rows[-1][0] = overflows
        parts.append(pl.DataFrame(rows, schema=schema, orient="row"))
    return Page(pl.concat(parts), np.array(lines, int)), np.array(lengths, int)


def _refuse_ragged(lines: np.ndarray, lengths: np.ndarray, header: Record, source: str) -> None:
    line, names = header
    named = max(position for position, name in enumerate(names, 1) if name)
    ragged = (lengths > len(names)) | ((lengths < named) & (lengths > 0))
    if ragged.any():
        row = int(ragged.argmax())
        cells = f"{lengths[row]:,} cells" if lengths[row] > 1 else "one cell"
        remedy = (
            "Put quotes around a cell that holds the separator, or give --separator."
            if lengths[row] > named
            else "Complete the row, or export the file again if it was cut off."
        )
        raise InputError(
            f"In {source}, line {lines[row]:,} has {cells}, "
            f"but the header on line {line:,} has {named:,}. {remedy}"
        )
