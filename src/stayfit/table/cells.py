"""A column's cells as numbers, moments in time or text levels, whatever type they came in."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl

from stayfit.errors import AmbiguousCell
from stayfit.options import Reading
from stayfit.table.dates import read_offsets
from stayfit.table.kinds import BOOLEAN_PAIRS, PADDING, TRUTH, Kind, is_text, means_missing
from stayfit.table.mixed import majority_kind
from stayfit.table.parsing import Parsed, read_column
from stayfit.table.zones import find_zone, own_zone, wall_clock

FEW_CELLS = 200  # fewer are read faster one by one

_WHOLE = re.compile(r"(-?(?:0|[1-9]\d*))\.0+")
_FRACTION = re.compile(r"-?\d+\.\d+")


def holds_values(series: pl.Series) -> bool:
    """Whether its cells are single values, and not lists, records, bytes or objects."""
    return not (series.dtype.is_nested() or series.dtype in (pl.Object, pl.Binary))


def kind_of(series: pl.Series) -> Kind:
    """What a column holds. Numbers, dates, and yes and no count as those even as text.

    So do numbers and dates with an odd word among them, which ``to_values`` then places.
    """
    if is_text(series):
        return _kind_of_text(series)
    if series.dtype == pl.Boolean:
        return "boolean"
    if series.dtype in (pl.Date, pl.Datetime):
        return "date"
    number = series.dtype.is_numeric() or series.dtype.is_temporal() or series.dtype == pl.Null
    return "number" if number else "text"


def holds_yes_and_no(text: pl.Series) -> bool:
    """Whether a column of text holds just one pair of words, such as yes and no."""
    first = next(filter(None, map(fold, text.drop_nulls().head(100))), "")
    if first not in TRUTH:
        return False
    words = {fold(word) for word in text.unique().drop_nulls()} - {""}
    return words in map(set, BOOLEAN_PAIRS)


def _kind_of_text(series: pl.Series) -> Kind:
    if holds_yes_and_no(series):
        return "boolean"
    if series.dtype == pl.Enum:
        return "text"
    read = _read_alone(series.cast(pl.String), None)
    kind = majority_kind(read) if is_text(read) else kind_of(read)
    return "text" if kind == "number" and series.dtype == pl.Categorical else kind


def zone_of(series: pl.Series) -> str | None:
    """The zone of a column of dates. It is UTC if they have offsets that no one zone has."""
    if not is_text(series):
        return own_zone(series)
    text = series.cast(pl.String).str.strip_chars(PADDING)
    offsets = read_offsets(text)
    wall = _read_alone(text, "date") if offsets.count() else text
    return None if is_text(wall) else find_zone(wall, offsets) or "UTC"


def to_values(
    series: pl.Series, kind: Kind, zone: str | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Cells as floats, and the positions of those that are not of this kind.

    Missing cells, infinities and unreadable cells are NaN. Durations are seconds. Dates are
    seconds since 1970, by the clock on the wall in ``zone``, or else by the clock that they were
    written with. The floats may be a read-only view of the series.
    """
    if kind != "date" and series.dtype.is_numeric():
        return _finite(series), np.empty(0, int)
    if is_text(series) and kind == "boolean" and len(series) > FEW_CELLS:
        cells, index = distinct(series)  # two words, as a rule, so each is read only once
        values, unread = _parse(
            pl.Series(cells, dtype=pl.String).str.strip_chars(PADDING), kind, zone
        )
        return values[index], np.flatnonzero(np.isin(index, unread))
    if is_text(series):
        return _parse(series.cast(pl.String).str.strip_chars(PADDING), kind, zone)
    is_date = series.dtype in (pl.Date, pl.Datetime)
    if is_date != (kind == "date") or not holds_values(series):
        present = (series.fill_nan(None) if series.dtype.is_float() else series).is_not_null()
        return np.full(len(series), np.nan), present.arg_true().to_numpy()
    if is_date:
        series = wall_clock(series, zone)
    elif series.dtype.is_temporal():
        series = series.cast(pl.Duration("us"))
    if series.dtype.is_temporal():  # from one unit, so that the rounding is the same
        series = series.to_physical() / 1e6
    return _finite(series), np.empty(0, int)


def _parse(text: pl.Series, kind: Kind, zone: str | None) -> tuple[np.ndarray, np.ndarray]:
    if kind == "boolean":
        words = text.str.to_lowercase().replace_strict(TRUTH, default=None, return_dtype=pl.Float64)
        read = text.cast(pl.Float64, strict=False).fill_null(words)
    else:
        read = _read_alone(text, "date" if kind == "date" else "number")
    if is_text(read) or (kind == "date" and read.dtype == pl.Boolean):
        read = pl.repeat(None, len(text), dtype=pl.Float64, eager=True)
    elif kind == "date" and zone:
        read = wall_clock(read, zone, read_offsets(text))
    unread = read.is_null() & ~means_missing(text).fill_null(True)
    return to_values(read, kind)[0], unread.arg_true().to_numpy()


def _read_alone(text: pl.Series, kind: Kind | None) -> pl.Series:
    """The values of a column that has no table around it. If it is ambiguous, it stays text."""
    try:
        read = read_column(text, kind, Reading(), ".")
        if isinstance(read, Parsed):
            return read.spread(read.values[read.settle(set, ".")])
    except AmbiguousCell:
        return text
    return read


def _finite(series: pl.Series) -> np.ndarray:
    values = series.cast(pl.Float64).to_numpy()
    return np.where(np.isinf(values), np.nan, values) if np.isinf(values).any() else values


def spell(value: object) -> str | None:
    """A cell as a level, or None if it is missing. ``1``, ``1.0`` and ``"1"`` are one level."""
    if value is None:
        return None
    text = str(value).strip()
    if isinstance(value, bool | np.bool_):
        return text.lower()
    if not isinstance(value, str) and text in ("nan", "<NA>", "NaT"):
        return None
    if not text.isascii():  # macOS stores an accent apart from its letter
        return unicodedata.normalize("NFC", text)
    whole = text.endswith("0") and _WHOLE.fullmatch(text)
    return whole[1] if whole else text or None


def fold(value: object) -> str:
    """A name or level without its letter case and outer spaces."""
    return (spell(value) or "").casefold()


class Matcher:
    """Finds a value among known ones: as spelt, or else loosely where that is unambiguous."""

    def __init__(self, known: Iterable[object]) -> None:
        self._exact: dict[str | None, int] = {}
        self._loose: dict[str, int | None] = {}
        for index, value in enumerate(known):
            self._exact.setdefault(spell(value), index)
            key = _loosely(value)
            self._loose[key] = None if key in self._loose else index

    def find(self, value: object) -> int | None:
        """The position of the value among the known ones, if it has one."""
        index = self._exact.get(spell(value))
        return self._loose.get(_loosely(value)) if index is None else index


def distinct(series: pl.Series) -> tuple[list[Any], np.ndarray]:
    """A column's distinct cells, with None for a missing one, and each row's index among them."""
    if series.dtype in (pl.Categorical, pl.Enum, pl.Null):
        series = series.cast(pl.String)
    elif series.dtype.is_float():
        series = series.fill_nan(None)
    cells = series.unique().drop_nulls().sort()
    if series.dtype == pl.String:
        index = series.cast(pl.Enum(cells)).to_physical()
    else:
        index = series.replace_strict(cells, pl.int_range(len(cells), eager=True), default=None)
    return [*cells.to_list(), None], index.cast(pl.Int32).fill_null(len(cells)).to_numpy()


def as_levels(series: pl.Series) -> tuple[list[str | None], np.ndarray]:
    """``distinct``, with each cell spelt as a level. In single precision, 1.1 is still "1.1"."""
    cells, index = distinct(series)
    if series.dtype == pl.Float32:
        cells = [cell and float(str(np.float32(cell))) for cell in cells]
    return [spell(cell) for cell in cells], index


def as_codes(series: pl.Series) -> pl.Series:
    """A column as levels, which ``kind_of`` never takes for numbers or dates."""
    levels, index = as_levels(series)
    codes = pl.Enum(sorted({level for level in levels if level is not None}))
    return pl.Series(series.name, levels, codes).gather(index)


def partition(series: pl.Series) -> tuple[list[str], np.ndarray]:
    """A column's levels, whatever their letter case, and each row's index among them."""
    cells, index = distinct(series)
    names: dict[str, str] = {}
    has_blanks = (index == len(cells) - 1).any()
    for cell in cells if has_blanks else cells[:-1]:
        names.setdefault(fold(cell), spell(cell) or "(missing)")
    order = {key: position for position, key in enumerate(sorted(names, key=_naturally))}
    codes = np.array([order.get(fold(cell), 0) for cell in cells], np.int32)
    return [names[key] for key in order], codes[index]


def _naturally(key: str) -> tuple[bool, int, str]:
    """Whole numbers by size, then words, then the blank."""
    return not key, len(key) if key.isdigit() else 1 << 30, key


def _loosely(value: object) -> str:
    """A level without what tools change: outer zeros, a last full stop, the spelling of yes."""
    key = unicodedata.normalize("NFKC", fold(value))
    if key.isdigit():
        return key.lstrip("0")
    if _FRACTION.fullmatch(key):
        return key.rstrip("0")
    return {"false": "", "no": "", "true": "1", "yes": "1"}.get(key, key.rstrip(".") or key)
