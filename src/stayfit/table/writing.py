"""Writing a table as CSV, TSV or Parquet, with nothing in it that a spreadsheet would run."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

import polars as pl
from polars.io.plugins import register_io_source

from stayfit.atomic import whole_file
from stayfit.errors import InputError, StayfitError, cause_of

SEPARATORS = {".csv": ",", ".tsv": "\t"}
BLOCK_CELLS = 1 << 21  # cells that are turned into text at a time
SINK_ROWS = 1 << 14  # rows that the writer of Parquet is handed at a time

Rows = pl.DataFrame | Sequence[pl.LazyFrame]  # a table, or its parts

_FORMULA = r"^\s*[=+\-@＝＋－＠]|^[\t\r]"
# A signed amount, however it is grouped, or a dash that stands for no value.
_HARMLESS = r"^\s*([+-]\p{Sc}?[\d.,][\d.,'’\s]*([eE][+-]?\d+)?\s?[%\p{Sc}]?|-+|[+-]inf)\s*$"
# A spreadsheet that is set to another separator starts a new cell after each of these.
_SPLIT_FORMULA = r'([;\t]["\s]*)([=@]|[+-][^;\t]*[(|!])'
_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"


def check_suffix(path: Path) -> None:
    """Raise unless the name of a file says how to write it."""
    if path.suffix.lower() not in (*SEPARATORS, ".parquet"):
        raise InputError(f"Cannot write a table as {path}. End it in .csv, .tsv or .parquet.")


class Scratch(ExitStack):
    """A temporary folder. It is made on first use, so that a small job needs no disk."""

    @cached_property
    def _folder(self) -> Path:
        return Path(self.enter_context(TemporaryDirectory(prefix="stayfit-")))

    def keep(self, frame: pl.DataFrame) -> pl.LazyFrame:
        """Move a frame out of memory, until the folder is closed."""
        with _reported("to the temporary folder, which TMPDIR names"):
            path = self._folder / f"{uuid4()}.parquet"
            frame.write_parquet(path, compression="lz4", statistics=False)
        return pl.scan_parquet(path, glob=False)


def spool(parts: Iterable[pl.DataFrame], scratch: Scratch) -> list[pl.LazyFrame]:
    """Keep the parts of a table, with only the last in memory."""
    kept: list[pl.LazyFrame] = []
    for part in parts:
        if kept:
            kept[-1] = scratch.keep(kept[-1].collect())
        kept.append(part.lazy())
    return kept


def write_table(rows: Rows, path: Path, *, overwrite: bool) -> None:
    """Write a file whole or not at all, in the format that its suffix names."""
    check_suffix(path)
    separator = SEPARATORS.get(path.suffix.lower())
    with whole_file(path, overwrite=overwrite) as stage, stage.open("wb") as file, _reported(path):
        if separator:
            file.writelines(text.encode() for text in as_text(rows, separator))
        else:
            _in_turn(_parts(rows)).sink_parquet(file)


def as_text(rows: Rows, separator: str = ",", *, terminal: bool = False) -> Iterator[str]:
    """The heading, then blocks of lines. For a ``terminal``, control characters are replaced."""
    names = _parts(rows)[0].collect_schema().names()
    heading = pl.DataFrame({str(position): [name] for position, name in enumerate(names)})
    size = max(BLOCK_CELLS // len(names), 1)
    blocks = (block for part in _parts(rows) for block in part.collect().iter_slices(size))
    for block in chain([heading], blocks):
        cells = _without_formulas([_flat(series) for series in block])
        if terminal:
            cells = cells.with_columns(pl.col(pl.String).str.replace_all(_CONTROL, "\ufffd"))
        yield cells.write_csv(separator=separator, include_header=False)


def _parts(rows: Rows) -> Sequence[pl.LazyFrame]:
    return [rows.lazy()] if isinstance(rows, pl.DataFrame) else rows


def _in_turn(parts: Sequence[pl.LazyFrame]) -> pl.LazyFrame:
    """The parts as one table. Left to itself, polars would read some ahead for each core."""
    if len(parts) == 1:
        return parts[0]

    def read(*_: object) -> Iterator[pl.DataFrame]:
        return (block for part in parts for block in part.collect().iter_slices(SINK_ROWS))

    return register_io_source(read, schema=parts[0].collect_schema())


@contextmanager
def _reported(path: Path | str) -> Generator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, OSError) as error:  # polars reports a full disk as either
        raise StayfitError(f"Cannot write {path}: {cause_of(error)}.") from error


def _flat(series: pl.Series) -> pl.Series:
    """A column in a type that CSV can hold."""
    if series.dtype.is_nested() or series.dtype in (pl.Binary, pl.Duration):
        cells = [None if cell is None else str(cell) for cell in series.to_list()]
        return pl.Series(cells, dtype=pl.String)
    return series.cast(pl.String) if series.dtype in (pl.Categorical, pl.Enum) else series


def _without_formulas(columns: list[pl.Series]) -> pl.DataFrame:
    """The columns, named by position, with each formula in their text escaped."""
    texts = [position for position, series in enumerate(columns) if series.dtype == pl.String]
    if texts:  # as one long column, since a call for each would make a wide table slow
        rows = len(columns[0])
        escaped = _escape(pl.concat(columns[position] for position in texts))
        for number, position in enumerate(texts):
            columns[position] = escaped.slice(number * rows, rows)
    return pl.DataFrame({str(position): series for position, series in enumerate(columns)})


def _escape(cells: pl.Series) -> pl.Series:
    """Text with an apostrophe before each formula, which makes a spreadsheet show it as text."""
    signed = cells.str.contains(_FORMULA).arg_true()
    formulas = signed.filter(~cells.gather(signed).str.contains(_HARMLESS))
    if len(formulas):
        cells = cells.rechunk().scatter(formulas, "'" + cells.gather(formulas))
    if cells.str.contains(_SPLIT_FORMULA).any():
        cells = cells.str.replace_all(_SPLIT_FORMULA, "${1}'${2}")
    return cells
