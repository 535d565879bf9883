"""Numbers as people write them: with either decimal mark, grouped, or with a currency sign."""

import re
from collections.abc import Iterable

import polars as pl

_NUMBER = r"""(?x) ^[+-]? (
    (
        (   [1-9][0-9]{0,2} ([GROUP'’\x20][0-9]{3})+
          | [1-9][0-9]? (GROUP[0-9]{2})+ GROUP[0-9]{3}  # as in India
          | [0-9]+
        ) (POINT[0-9]*)?
      | POINT[0-9]+
    ) ([eE][+-]?[0-9]+)?
  | (?i:inf(inity)?)
)$"""
_WRITTEN = {
    ".": _NUMBER.replace("POINT", r"\.").replace("GROUP", ","),
    ",": _NUMBER.replace("POINT", ",").replace("GROUP", r"\."),
}
_CODE = r"^0[0-9]|^[0-9]{19,}$"  # a leading zero, or more digits than a number keeps
_DECIMAL_POINT = re.compile(r"(?![-+]?[1-9]\d{0,2}\.\d{3}$).*\.")  # as in 1.5, but not 1.500


def shows_point(cells: Iterable[str], mark: str | None) -> bool:
    """Whether the decimal mark is a point, by what is known of it or else by these cells."""
    return mark == "." if mark else any(map(_DECIMAL_POINT.match, cells))


def is_code(cells: pl.Series) -> bool:
    """Whether digits would be lost if these cells became numbers."""
    return bool(cells.str.contains(_CODE).any())


def read_numbers(cells: pl.Series, mark: str) -> pl.Series:
    """Cells as numbers with this decimal mark, and null where a cell is none."""
    text = cells.str.normalize("NFKC").str.replace("−", "-", literal=True)
    text = text.str.replace(r"^\((.*[.,\p{Sc}].*)\)$", "-${1}")  # an accountant's minus
    text = text.str.replace(r"^([0-9.,]*[0-9])-$", "-${1}")  # and a ledger's
    if text.str.extract(r"(\p{Sc})").drop_nulls().n_unique() == 1:
        text = text.str.replace(r"^([+-]?)\p{Sc} ?| ?\p{Sc}$", "${1}")
    percent = bool(text.str.ends_with("%").all())
    if percent:
        text = text.str.strip_chars_end("% ")
    text = text.set(~text.str.contains(_WRITTEN[mark]).fill_null(False), None)
    text = text.str.replace_all("[,'’ ]" if mark == "." else "[.'’ ]", "").str.replace(",", ".")
    if percent and not text.str.contains("[eEiI]").any():
        return (text + "e-2").cast(pl.Float64, strict=False)  # 35 / 100 is not quite 0.35
    numbers = text.cast(pl.Int64, strict=False)
    if numbers.null_count() > text.null_count():
        numbers = text.cast(pl.Float64, strict=False)
    return numbers / 100 if percent else numbers
