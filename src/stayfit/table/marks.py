"""The kinds of column, and the words that stand for yes, no and no value."""

from typing import Literal

import polars as pl

Kind = Literal["number", "boolean", "text", "date"]

BOOLEAN_PAIRS = (("false", "true"), ("no", "yes"), ("n", "y"), ("f", "t"))
TRUTH = {word: float(value) for pair in BOOLEAN_PAIRS for value, word in enumerate(pair)}
PADDING = " \t\r\n\0\xa0\u202f\u3000"
# What programs write for a missing value. In a column of text, only these spellings count.
TEXT_MARKS = ("NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>", "\\N")
# What a model takes for a missing cell of text, in any case, unless it knows such a level.
MISSING_MARKS = ("", "na", "n/a", "nan", "null", "none", "#n/a", "<na>", "\\n")
# What stands for no value among numbers or dates.
NO_VALUE = (
    *MISSING_MARKS,
    *("n.a.", "nat", "nil", "missing", "?", ".", "..", "-", "--", "–", "—"),
    *("#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
    *("*" * stars for stars in range(1, 9)),
)


def is_text(series: pl.Series) -> bool:
    """Whether a column's cells are stored as text, whatever they say."""
    return isinstance(series.dtype, pl.String | pl.Categorical | pl.Enum)


def is_mark(cells: pl.Series) -> pl.Series:
    """Which cells would stand for no value among numbers or dates."""
    return cells.str.to_lowercase().is_in(NO_VALUE)
