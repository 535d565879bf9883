"""A file in parts of some rows each, for a command that passes on rows which do not fit in memory.

A small file is one part. The parts of a large one are typed beside some rows from all over the
file, so that what one cell shows, such as that days come first, holds in every part.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from stayfit.table.delimited import read_delimited_parts
from stayfit.table.kinds import Kind, is_text
from stayfit.table.layout import Page, check_width, column_names, filled_columns
from stayfit.table.periods import spell_periods
from stayfit.table.reading import (
    OTHER_FORMATS,
    PARQUET,
    WORKBOOK,
    kind_lookup,
    opening,
    read_with_cells,
    type_cells,
)
from stayfit.table.table import File, Table
from stayfit.table.writing import Scratch

PART_CELLS = 1 << 22  # of a Parquet file, in one part
PART_BYTES = 1 << 24  # of a text file
WHOLE_PARTS = 4  # a file of up to so many parts is read whole
SAMPLE_CELLS = 1 << 22  # from all over a large file
SAMPLE_RUN = 256  # rows in a row, so that the sample shows how a column moves from row to row
CONTEXT_ROWS = 5_000  # rows of the sample beside which each part is typed


class Part(NamedTuple):
    written: pl.DataFrame  # the cells as the file has them
    table: Table  # as read. Its frame has the same types in every part


@dataclass(frozen=True)
class Parts:
    """A file's rows. ``sample`` has some from all over it, in order, or all if it is small."""

    rows: int
    sample: Table
    read: Callable[[], Iterator[Part]]


def open_parts(file: File, kinds: Mapping[str, Kind], scratch: Scratch) -> Parts:
    """Read a file with a model's column types. The parts of a large text wait in ``scratch``."""
    path, suffix = file.path, file.path.suffix.lower()
    with opening(path):
        if suffix in PARQUET and path.is_file():
            scan = pl.scan_parquet(path.resolve(), glob=False)
            check_width(width := len(scan.collect_schema()), path)
            if (rows := scan.select(pl.len()).collect().item()) * width > WHOLE_PARTS * PART_CELLS:
                return _parquet_parts(file, scan, rows, kinds)
        elif suffix not in (*WORKBOOK, *OTHER_FORMATS) and _is_large(path):
            return _text_parts(file, kinds, scratch)
    written, frame, lines = read_with_cells(path, file.reading, kinds)
    table = Table(frame, str(path), lines=lines, file=file)
    return Parts(len(table), table, lambda: iter([Part(written, table)]))


def _is_large(text: Path) -> bool:
    return text.stat().st_size > WHOLE_PARTS * PART_BYTES


def _sampled(rows: int, share: float) -> np.ndarray:
    """The positions of evenly spaced runs of rows."""
    runs = np.arange(rows) // SAMPLE_RUN
    return np.flatnonzero(runs % max(round(1 / share), 1) == 0)


def _context_rows(rows: int) -> np.ndarray:
    return np.arange(0, rows, max(rows // CONTEXT_ROWS, 1))


def _parquet_parts(file: File, scan: pl.LazyFrame, rows: int, kinds: Mapping[str, Kind]) -> Parts:
    width = len(scan.collect_schema())
    kind_for = kind_lookup(kinds)
    name = str(file.path)
    size = max(PART_CELLS // width, 1)

    def frames() -> Iterator[tuple[int, pl.DataFrame]]:
        for start in range(0, rows, size):
            with opening(file.path):
                frame = scan.slice(start, size).collect()
            yield start, spell_periods(frame, lambda column: kind_for(column) == "number")

    share = SAMPLE_CELLS / (rows * width)
    sample = pl.concat(_copy(frame[_sampled(len(frame), share)]) for _, frame in frames())
    # Only numbers and dates that are held as text leave anything to settle.
    is_open = any(is_text(s) and kind_for(s.name) in ("number", "date") for s in sample)
    context_rows = sample[_context_rows(len(sample))] if is_open else None

    def read() -> Iterator[Part]:
        for start, frame in frames():
            if context_rows is None:
                yield Part(frame, Table(frame, name, file=file, skipped=start))
            else:
                both = Table(pl.concat([frame, context_rows]), name, file=file, skipped=start)
                yield Part(frame, both.take(slice(0, len(frame))))

    return Parts(rows, Table(sample, name, file=file), read)


def _copy(frame: pl.DataFrame) -> pl.DataFrame:
    """A frame that shares no memory. Some rows of text would keep all of their part's alive."""
    return pl.read_ipc(frame.write_ipc(None).getvalue())


def _text_parts(file: File, kinds: Mapping[str, Kind], scratch: Scratch) -> Parts:
    """Three passes: cut the text into cells, type them, and give each column one type."""
    name, (cells, sample) = str(file.path), _cut_text(file, scratch)
    context_rows = sample.keep(_context_rows(len(sample.lines)))
    typed = []
    types: dict[str, set[pl.DataType]] = {column: set() for column in sample.frame.columns}
    for part in cells:
        frame, lines = _take(part)
        both = pl.concat([frame, context_rows.frame]), np.append(lines, context_rows.lines)
        frame = type_cells(Page(*both, sample.decimal), file.reading, kinds, name).head(len(lines))
        typed.append(scratch.keep(frame))
        for series in frame:
            if series.count():
                types[series.name].add(series.dtype)

    def read() -> Iterator[Part]:
        start = 0
        for part, its_typed in zip(cells, typed, strict=True):
            written, lines = _take(part)
            columns = [_as_one(s, written[s.name], types[s.name]) for s in its_typed.collect()]
            table = Table(pl.DataFrame(columns), name, lines=lines, file=file, skipped=start)
            yield Part(written, table)
            start += len(table)

    frame = type_cells(sample, file.reading, kinds, name)
    rows = pl.concat(typed_part.select(pl.len()) for typed_part in typed).sum().collect().item()
    return Parts(rows, Table(frame, name, lines=sample.lines, file=file), read)


def _cut_text(file: File, scratch: Scratch) -> tuple[list[pl.LazyFrame], Page]:
    """A text's parts, as named columns of cells and then their lines. Also a sample of its rows."""
    parts = []
    samples = []
    filled = set()
    share = PART_BYTES / file.path.stat().st_size
    for page, header in read_delimited_parts(file.path, file.reading, PART_BYTES):
        parts.append(scratch.keep(page.frame.with_columns(lines=page.lines)))
        filled |= filled_columns(page.frame, header[1])
        sampled = page.keep(_sampled(len(page.lines), share))
        samples.append(replace(sampled, frame=_copy(sampled.frame)))
    named = [pl.nth(position).alias(n) for position, n in column_names(header[1], filled).items()]
    parts = [part.select(*named, pl.last().alias("")) for part in parts]  # no column has that name
    frame = pl.concat(page.frame for page in samples).select(named)
    return parts, Page(frame, np.concatenate([page.lines for page in samples]), samples[0].decimal)


def _take(part: pl.LazyFrame) -> tuple[pl.DataFrame, np.ndarray]:
    """The cells and the lines of a part of a text."""
    *cells, lines = part.collect()
    return pl.DataFrame(cells), lines.to_numpy()


def _as_one(typed: pl.Series, cells: pl.Series, types: set[pl.DataType]) -> pl.Series:
    """A column in the type that holds all of ``types``, which its parts were given."""
    if len(types) > 1 and all(dtype.is_numeric() for dtype in types):
        return typed.cast(pl.Float64)
    if types == {pl.Date(), pl.Datetime("us")}:
        return typed.cast(pl.Datetime("us"))
    return cells if len(types) > 1 else typed.cast(next(iter(types), pl.String))
