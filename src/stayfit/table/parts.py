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
from stayfit.table.layout import Page, check_width, column_names, filled_columns
from stayfit.table.marks import Kind, is_text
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

PART_CELLS = 1 << 22  # of a Parquet file, in one part
PART_BYTES = 1 << 24  # of a text file
WHOLE_PARTS = 4  # a file of up to so many parts is read whole
SAMPLE_CELLS = 1 << 22  # from all over a large file
SAMPLE_RUN = 256  # rows in a row, so that the sample shows how a column moves from row to row
WITNESSES = 5_000  # rows of the sample beside which each part is typed


class Part(NamedTuple):
    written: pl.DataFrame  # the cells as the file has them
    table: Table  # as read. Its frame has the same types in every part


@dataclass(frozen=True)
class Parts:
    """A file's rows. ``sample`` has some from all over it, in order, or all if it is small."""

    rows: int
    sample: Table
    read: Callable[[], Iterator[Part]]


def open_parts(file: File, kinds: Mapping[str, Kind], scratch: Path) -> Parts:
    """Read a file with a model's column types. ``scratch`` is a folder for the parts of a text."""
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


def _witnesses(rows: int) -> np.ndarray:
    return np.arange(0, rows, max(rows // WITNESSES, 1))


def _parquet_parts(file: File, scan: pl.LazyFrame, rows: int, kinds: Mapping[str, Kind]) -> Parts:
    width, kind_for, name = len(scan.collect_schema()), kind_lookup(kinds), str(file.path)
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
    witnesses = sample[_witnesses(len(sample))] if is_open else None

    def read() -> Iterator[Part]:
        for start, frame in frames():
            if witnesses is None:
                yield Part(frame, Table(frame, name, file=file, skipped=start))
            else:
                both = Table(pl.concat([frame, witnesses]), name, file=file, skipped=start)
                yield Part(frame, both.take(slice(0, len(frame))))

    return Parts(rows, Table(sample, name, file=file), read)


def _copy(frame: pl.DataFrame) -> pl.DataFrame:
    """A frame that shares no memory. Some rows of text would keep all of their part's alive."""
    return pl.read_ipc(frame.write_ipc(None).getvalue())


def _text_parts(file: File, kinds: Mapping[str, Kind], scratch: Path) -> Parts:
    """Three passes: cut the text into cells, type them, and give each column one type."""
    name, count, rows, filled, samples = str(file.path), 0, 0, set(), []
    share = PART_BYTES / file.path.stat().st_size
    for page, header in read_delimited_parts(file.path, file.reading, PART_BYTES):
        _put(scratch / f"{count}.cells", page.frame, page.lines)
        filled |= filled_columns(page.frame, header[1])
        sampled = page.keep(_sampled(len(page.lines), share))
        samples.append(replace(sampled, frame=_copy(sampled.frame)))
        count, rows = count + 1, rows + len(page.lines)
    names = column_names(header[1], filled)

    def named(frame: pl.DataFrame) -> pl.DataFrame:
        return pl.DataFrame({new: frame.to_series(position) for position, new in names.items()})

    lines = np.concatenate([page.lines for page in samples])
    sample = Page(named(pl.concat(page.frame for page in samples)), lines, samples[0].decimal)
    witnesses, types = sample.keep(_witnesses(len(lines))), {name: set() for name in names.values()}
    for number in range(count):
        cells, lines = _take(scratch / f"{number}.cells")
        both = pl.concat([named(cells), witnesses.frame]), np.append(lines, witnesses.lines)
        typed = type_cells(Page(*both, sample.decimal), file.reading, kinds, name).head(len(lines))
        _put(scratch / f"{number}.typed", typed, lines)
        for series in typed:
            types[series.name] |= {series.dtype} if series.count() else set()

    def read() -> Iterator[Part]:
        start = 0
        for number in range(count):
            cells = named(_take(scratch / f"{number}.cells")[0])
            typed, lines = _take(scratch / f"{number}.typed")
            frame = pl.DataFrame([_as_one(s, cells[s.name], types[s.name]) for s in typed])
            yield Part(cells, Table(frame, name, lines=lines, file=file, skipped=start))
            start += len(frame)

    typed = type_cells(sample, file.reading, kinds, name)
    return Parts(rows, Table(typed, name, lines=sample.lines, file=file), read)


def _as_one(typed: pl.Series, cells: pl.Series, types: set[pl.DataType]) -> pl.Series:
    """A column in the type that holds all of ``types``, which its parts were given."""
    if len(types) > 1 and all(dtype.is_numeric() for dtype in types):
        return typed.cast(pl.Float64)
    if types == {pl.Date(), pl.Datetime("us")}:
        return typed.cast(pl.Datetime("us"))
    return cells if len(types) > 1 else typed.cast(next(iter(types), pl.String))


def _put(path: Path, frame: pl.DataFrame, lines: np.ndarray) -> None:
    frame.with_columns(pl.Series("", lines)).write_ipc(path, compression="lz4")  # no name is empty


def _take(path: Path) -> tuple[pl.DataFrame, np.ndarray]:
    frame = pl.read_ipc(path.read_bytes())
    return frame[:, :-1], frame.to_series(-1).to_numpy()
