"""Where the table is on a page of cells: below any title, and above any notes."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import polars as pl

from stayfit.errors import InputError, quoted
from stayfit.table.kinds import NA_IN_NUMBERS, PADDING

MAX_COLUMNS = 20_000
SAMPLE_ROWS = 200  # rows from which the layout, and a first guess at the types, are taken
MIN_ROWS_BELOW = 20  # rows that show what a column usually holds
EDGE_ROWS = 50  # rows at the bottom that can be notes

_FIGURE = re.compile(r"[-+(]?[$£€]?\.?\d[\d.,:/ T+-]*([eE][-+]?\d+)?[%)Z]?")  # or a date
_NOTE = re.compile(r"[#*†©]+\s|```|\(\d+ rows?\b|(notes?|sources?)\s*:", re.IGNORECASE)
_TOTAL = re.compile(r"(grand )?totals?:?|sum|summe|gesamt", re.IGNORECASE)

type Record = tuple[int, list[str]]  # the line on which a row starts, and its cells


@dataclass(frozen=True)
class Page:
    """Rows of a file, each with its line. Columns are text, unless their type was plain."""

    frame: pl.DataFrame
    lines: np.ndarray
    decimal: str | None = None  # the decimal mark that the format implies, if it does
    texts_only: Collection[str] = ()  # columns of digits that the file itself stores as text
    numbers_only: Collection[str] = ()  # those that it stores as numbers, spelt here with a point

    def keep(self, rows: np.ndarray | slice) -> Page:
        """Some rows, by position."""
        return replace(self, frame=self.frame[rows], lines=self.lines[rows])

    def texts(self, start: int, stop: int) -> list[list[str]]:
        """Some rows as stripped text."""
        rows = self.frame[max(start, 0) : stop].rows()
        return [["" if cell is None else str(cell).strip(PADDING) for cell in row] for row in rows]


def check_width(columns: int, source: object) -> None:
    """Raise if a table has too many columns."""
    if columns > MAX_COLUMNS:
        raise InputError(f"{source} has {columns:,} columns; the limit is {MAX_COLUMNS:,}.")


def find_header(records: Sequence[Record], source: str) -> Record:
    """The first row that names every column in use, though the first may go unnamed."""
    rows = [(line, [cell.strip(PADDING) for cell in cells]) for line, cells in records]
    filled = [{j for j, cell in enumerate(cells) if cell} for _, cells in rows]
    if not any(filled):
        raise InputError(f"{source} is empty. Check the export that made it.")
    used = _columns_in_use([cells for _, cells in rows], filled)
    first = min(used)
    for position, present in enumerate(filled):
        if present and used - {first} <= present:
            _check_names(rows[position], rows[position + 1 : position + 2], source)
            return rows[position]
        set_apart = not all(filled[position + 1 : position + 2])
        if 2 * len(present & used) > len(used) and not set_apart:
            raise InputError(
                f"In {source}, line {rows[position][0]:,} has no name for column "
                f"{min(used - {first} - present) + 1}, which holds values. "
                "Give the table one header row that names every column."
            )
    raise InputError(f"No row of {source} names every column. Give the table one header row.")


def _columns_in_use(rows: list[list[str]], filled: list[set[int]]) -> set[int]:
    """The columns that hold values, titles and stray cells aside."""
    lengths = [len(cells) for cells, present in zip(rows, filled, strict=True) if present]
    wide = [(len(cells), f) for cells, f in zip(rows, filled, strict=True) if len(f) > 1]
    if not wide or (lengths[0] == 1 and lengths.count(1) > 3 * len(wide)):
        return {min(next(filter(None, filled)))}
    width = Counter(length for length, _ in wide).most_common(1)[0][0]
    counts = Counter(j for _, present in wide for j in present if j < width)
    return {j for j, count in counts.items() if count > 1} or wide[0][1]


def _check_names(header: Record, below: list[Record], source: str) -> None:
    line, names = header
    if below and _is_data(names, below[0][1]):
        raise InputError(
            f"{source} has no header: line {line:,} holds values, {quoted(names[:3])}. Add a row "
            "of column names, or give --separator if the cells were split in the wrong place."
        )
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(
            f"In {source}, the header on line {line:,} names several columns {quoted(repeated)}. "
            "Keep one table, under one header row that gives each column its own name."
        )


def _is_data(names: list[str], below: list[str]) -> bool:
    """Whether a row has figures wherever the next has, other than a series such as years."""
    above = [name for name, cell in zip(names, below, strict=False) if _FIGURE.fullmatch(cell)]
    if not above or not all(map(_FIGURE.fullmatch, above)):
        return False
    if all(re.fullmatch(r"(19|20)\d\d([-/]\d+)*", name) for name in above):
        return any(re.search("[-/]", cell) and _FIGURE.fullmatch(cell) for cell in below[:1])
    try:
        steps = [b - a for a, b in pairwise(map(float, above))]
    except ValueError:
        return True
    counted = above == [str(position) for position in range(len(above))]
    return not (counted or (len(steps) > 2 and (min(steps) > 0 or max(steps) < 0)))


def trim(page: Page, header: Record, source: str) -> Page:
    """The rows below a header, named, and without empty rows, notes and empty unnamed columns."""
    page = trim_rows(page, header, source)
    names = column_names(header[1], filled_columns(page.frame, header[1]))
    named = {name: page.frame.to_series(position) for position, name in names.items()}
    return replace(page, frame=pl.DataFrame(named))


def trim_rows(
    page: Page, header: Record, source: str, *, top: bool = True, bottom: bool = True
) -> Page:
    """The rows without empty ones and notes. A part of a table may lack its top or bottom."""
    blank = _blank_rows(page.frame)
    if len(header[1]) == 1:  # there, an empty line between others is a missing value
        return page.keep(slice(0, np.flatnonzero(~blank).max(initial=-1) + 1)) if bottom else page
    after_gap = np.append(False, blank)[:-1][~blank]
    page = page.keep(np.flatnonzero(~blank)) if blank.any() else page
    if bottom:
        page = page.keep(slice(0, _end_of_rows(page, after_gap)))
    _refuse_second_header(page, header, after_gap, source, top)
    if top and len(page.lines) > 1 and not "".join(page.texts(0, 1)[0]).strip("-=:"):
        page = page.keep(slice(1, None))  # a rule under the header
    return page


def filled_columns(frame: pl.DataFrame, names: Sequence[str]) -> set[int]:
    """The positions of the columns that have a name or hold anything."""
    columns = enumerate(zip(names, frame, strict=True))
    return {position for position, (name, cells) in columns if name or not _is_blank(cells).all()}


def column_names(names: Sequence[str], positions: Collection[int]) -> dict[int, str]:
    """The names at some positions of a header. An unnamed column is named by its number."""
    taken, named = set(names), {}
    for position in sorted(positions):
        spare = f"column_{position + 1}"
        while not names[position] and spare in taken:
            spare += "_"
        named[position] = names[position] or spare
    return named


def _is_blank(series: pl.Series) -> pl.Series:
    if series.dtype != pl.String:
        return series.is_null()
    return (series.str.strip_chars(PADDING) == "").fill_null(True)


def _blank_rows(frame: pl.DataFrame) -> np.ndarray:
    rows = None
    for series in sorted(frame, key=lambda s: isinstance(s.dtype, pl.String)):  # numbers are quick
        blank = _is_blank(series if rows is None else series.gather(rows)).arg_true().to_numpy()
        rows = blank if rows is None else rows[blank]
        if not len(rows):
            break
    mask = np.zeros(len(frame), bool)
    mask[rows] = True
    return mask


def _has_figures(cells: Sequence[str]) -> bool:
    present = [cell for cell in cells if cell.lower() not in NA_IN_NUMBERS]
    return bool(present) and all(map(_FIGURE.fullmatch, present))


def _is_word(cell: str) -> bool:
    return cell.lower() not in NA_IN_NUMBERS and not _FIGURE.fullmatch(cell)


def _end_of_rows(page: Page, after_gap: np.ndarray) -> int:
    """Where the notes and totals below the table start."""
    end = start = len(page.lines)
    while start > max(end - EDGE_ROWS, 1) and _is_lone(page.texts(start - 1, start)[0]):
        start -= 1
    if start < end:
        body = list(zip(*page.texts(start - EDGE_ROWS, start), strict=True))
        for row, cells in enumerate(page.texts(start, end), start):
            column, cell = next((j, cell) for j, cell in enumerate(cells) if cell)
            if _is_word(cell) and (after_gap[row] or _is_note(cell, body[column])):
                end = row
                break
    return end - 1 if end > 1 and _is_total(page, end - 1) else end


def _is_lone(cells: list[str]) -> bool:
    """Whether a row holds one cell, or a label such as "Source:" and one cell."""
    present = list(filter(None, cells))
    return len(present) == 1 or (len(present) == 2 and present[0].endswith(":"))


def _is_note(cell: str, above: Sequence[str]) -> bool:
    """Whether a lone cell is unlike those above it: marked as a note, or far wordier."""
    if _has_figures(above) or (_NOTE.match(cell) and not any(map(_NOTE.match, above))):
        return True
    return len(cell.split()) > 2 + 2 * max(len(other.split()) for other in above)


def _is_total(page: Page, row: int) -> bool:
    """Whether a row is labelled as a total, and could not be a row like the others."""
    cells = page.texts(row, row + 1)[0]
    if not any(map(_TOTAL.fullmatch, cells)):
        return False
    columns = zip(cells, zip(*page.texts(row - EDGE_ROWS, row), strict=True), strict=True)
    return any(
        _has_figures(above) if _TOTAL.fullmatch(cell) else not cell and all(map(_is_word, above))
        for cell, above in columns
    )


def _refuse_second_header(
    page: Page, header: Record, after_gap: np.ndarray, source: str, top: bool
) -> None:
    """Raise at a repeat of the header, or at words that stand over columns of figures."""
    if len(page.lines) < 3:
        return
    rows = [0] if top and _heads_answers(page) else []
    if all(dtype == pl.String for dtype in page.frame.dtypes):
        rows += _other_headers(page, header[1], after_gap)
    if rows:
        raise InputError(
            f"In {source}, line {page.lines[min(rows)]:,} is a second header or a row of units, "
            f"below the header on line {header[0]:,}. Keep one table to a file, under one header "
            "row."
        )


def _other_headers(page: Page, names: list[str], after_gap: np.ndarray) -> list[int]:
    column = next(j for j, name in enumerate(names) if name)
    alike = page.frame.to_series(column).str.strip_chars(PADDING + "\ufeff") == names[column]
    rows = [
        row
        for row in alike.arg_true().head(EDGE_ROWS)
        if page.texts(row, row + 1)[0][1:] == names[1:]
    ]
    starts = [0, *np.flatnonzero(after_gap[: len(page.lines)])[:EDGE_ROWS].tolist()]
    below = (row for start in starts for row in (start, start + 1))
    return rows + [row for row in below if _heads_figures(page, row)]


def _heads_answers(page: Page) -> bool:
    """Whether the first row is a survey's second header, such as "Response" over yes and no.

    It has no figure, and is unlike the rows below in two columns, at least once by a word.
    """
    heads = page.texts(0, 1)[0]
    if len(page.lines) <= MIN_ROWS_BELOW or any(map(_FIGURE.fullmatch, heads)):
        return False
    words = gaps = 0
    samples = zip(*page.texts(1, EDGE_ROWS), strict=True)
    for head, below, series in zip(heads, samples, page.frame, strict=True):
        if not head and all(map(_FIGURE.fullmatch, below)) and series.null_count() <= 1:
            gaps += 1
        is_word = _is_word(head) and series.dtype == pl.String
        if is_word and (_has_figures(below) or _is_odd_one_out(series)):
            words += 1
    return words > 0 and words + gaps > 1


def _is_odd_one_out(series: pl.Series) -> bool:
    """Whether the first cell is the only one that does not recur, in a column of few levels."""
    cells = series.drop_nulls()
    if (cells == cells[0]).sum() > 1 or cells.n_unique() > len(cells) / 5:
        return False
    return cells.is_unique().sum() == 1


def _heads_figures(page: Page, row: int) -> bool:
    rows = page.texts(row, row + EDGE_ROWS)
    if len(rows) < 3:
        return False
    heads = [head for head, *below in zip(*rows, strict=True) if _has_figures(below)]
    return sum(map(_is_word, heads)) > 1 and not any(map(_FIGURE.fullmatch, heads))
