"""A column's cells as numbers, moments in time or text levels, whatever type they came in."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
import polars as pl

Kind = Literal["number", "boolean", "text", "date"]

BOOLEAN_PAIRS = (("false", "true"), ("no", "yes"), ("n", "y"), ("f", "t"))
TRUTH = {word: float(value) for pair in BOOLEAN_PAIRS for value, word in enumerate(pair)}
MISSING_MARKS = ("", "na", "n/a", "nan", "null", "none", "#n/a")
# What else stands for no value in a file's column of numbers or dates.
NO_VALUE = (
    *MISSING_MARKS,
    *("n.a.", "<na>", "nat", "nil", "missing", "\\n", "?", ".", "..", "-", "--", "–", "—"),
    *("#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
    *("*" * stars for stars in range(1, 9)),
)
PADDING = " \t\r\n\0\xa0\u202f\u3000"
ISO_FORMATS = (
    "%Y-%m-%d",
    "%Y-%m-%d %H:%M:%S%.f",
    "%Y-%m-%d %H:%M",
    "%Y/%m/%d",
    "%Y-%m",
)
_ISO_START = re.compile(r"\s*\d{4}[-/]\d\d?($|[-/]\d)")
_ZONE = r"(:\d\d(?:\.\d+)?) ?(?:Z|[+-]\d\d(?::?\d\d)?)$"
_WHOLE = re.compile(r"(-?(?:0|[1-9]\d*))\.0+")


def holds_values(series: pl.Series) -> bool:
    """Whether its cells are single values, and not lists, records, bytes or objects."""
    return not (series.dtype.is_nested() or series.dtype in (pl.Object, pl.Binary))


def kind_of(series: pl.Series) -> Kind:
    """What a column holds. Text that is all ISO dates, or all yes and no, counts as those."""
    if series.dtype == pl.Boolean:
        return "boolean"
    if series.dtype in (pl.Date, pl.Datetime):
        return "date"
    if series.dtype.is_numeric() or series.dtype.is_temporal() or series.dtype == pl.Null:
        return "number"
    first = series.drop_nulls().head(100).cast(pl.String).str.strip_chars()
    first = first.filter(first != "")
    if first.is_empty():
        return "text"
    if first[0].lower() in TRUTH:
        words = {fold(word) for word in series.unique().drop_nulls()} - {""}
        return "boolean" if words in map(set, BOOLEAN_PAIRS) else "text"
    return (
        "date" if _ISO_START.match(first[0]) and not to_values(series, "date")[1].size else "text"
    )


def to_values(series: pl.Series, kind: Kind) -> tuple[np.ndarray, np.ndarray]:
    """Cells as floats, and the positions of those that are not of this kind.

    Missing cells, infinities and unreadable cells are NaN. Dates are seconds since 1970, by the
    clock on the wall. The floats may be a read-only view of the series.
    """
    if kind != "date" and series.dtype.is_numeric():
        return _finite(series), np.empty(0, int)
    is_date = series.dtype in (pl.Date, pl.Datetime)
    if series.dtype in (pl.String, pl.Categorical, pl.Enum):
        return _parse(series.cast(pl.String), kind)
    if is_date != (kind == "date") or not holds_values(series):
        present = (series.fill_nan(None) if series.dtype.is_float() else series).is_not_null()
        return np.full(len(series), np.nan), present.arg_true().to_numpy()
    if is_date:
        series = _seconds(series)
    elif series.dtype.is_temporal():
        unit = getattr(series.dtype, "time_unit", "ns")
        series = series.to_physical() / {"ms": 1e3, "us": 1e6, "ns": 1e9}[unit]
    return _finite(series), np.empty(0, int)


def _finite(series: pl.Series) -> np.ndarray:
    values = series.cast(pl.Float64).to_numpy()
    return np.where(np.isinf(values), np.nan, values) if np.isinf(values).any() else values


def spell(value: Any) -> str | None:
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


def fold(value: Any) -> str:
    """A name or level without its letter case and outer spaces."""
    return (spell(value) or "").casefold()


class Matcher:
    """Finds a value among known ones: as spelt, or else loosely where that is unambiguous."""

    def __init__(self, known: Iterable[Any]) -> None:
        self._exact: dict[str | None, int] = {}
        self._loose: dict[str, int | None] = {}
        for index, value in enumerate(known):
            self._exact.setdefault(spell(value), index)
            key = _loosely(value)
            self._loose[key] = None if key in self._loose else index

    def find(self, value: Any) -> int | None:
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


def partition(series: pl.Series) -> tuple[list[str], np.ndarray]:
    """A column's levels, whatever their letter case, and each row's index among them."""
    cells, index = distinct(series)
    names: dict[str, str] = {}
    for cell in cells[: None if (index == len(cells) - 1).any() else -1]:
        names.setdefault(fold(cell), spell(cell) or "(missing)")
    order = {key: position for position, key in enumerate(sorted(names, key=_naturally))}
    codes = np.array([order.get(fold(cell), 0) for cell in cells], np.int32)
    return [names[key] for key in order], codes[index]


def _naturally(key: str) -> tuple[bool, int, str]:
    """Whole numbers by size, then words, then the blank."""
    return not key, len(key) if key.isdigit() else 1 << 30, key


def _loosely(value: Any) -> str:
    """Spreadsheets drop leading zeros, and programs respell yes and no."""
    key = unicodedata.normalize("NFKC", fold(value))
    if key.isdigit():
        return key.lstrip("0")
    return {"false": "", "no": "", "true": "1", "yes": "1"}.get(key, key.rstrip(".") or key)


def _parse(text: pl.Series, kind: Kind) -> tuple[np.ndarray, np.ndarray]:
    text = text.str.strip_chars()
    if kind == "date":
        plain = text.str.replace("T", " ").str.replace(_ZONE, "${1}")
        parsed = pl.repeat(None, len(text), eager=True)
        for form in ISO_FORMATS:
            read = _seconds(plain.str.to_datetime(form, strict=False))
            parsed = read if parsed.dtype == pl.Null else parsed.fill_null(read)
            if parsed.null_count() == text.null_count():
                break
    else:
        parsed = text.cast(pl.Float64, strict=False)
        if kind == "boolean" or parsed.null_count() == len(parsed):
            words = TRUTH if kind == "boolean" else {"false": 0.0, "true": 1.0}
            parsed = parsed.fill_null(text.str.to_lowercase().replace_strict(words, default=None))
    unread = parsed.is_null() & ~text.str.to_lowercase().is_in(MISSING_MARKS).fill_null(True)
    return to_values(parsed, "number")[0], unread.arg_true().to_numpy()


def _seconds(dates: pl.Series) -> pl.Series:
    if dates.dtype == pl.Datetime:
        dates = dates.dt.replace_time_zone(None)
    return dates.cast(pl.Datetime("us")).to_physical() / 1e6
