"""The kinds of column, and the words that stand for yes, no and no value."""

from typing import Literal

import polars as pl

Kind = Literal["number", "boolean", "text", "date"]

BOOLEAN_PAIRS = (("false", "true"), ("no", "yes"), ("n", "y"), ("f", "t"))
TRUTH = {word: float(value) for pair in BOOLEAN_PAIRS for value, word in enumerate(pair)}
PADDING = " \t\r\n\0\xa0\u202f\u3000"
# What programs write for a missing value. In a column of text, only these spellings count.
NA_IN_TEXT = ("NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>", "\\N")
# What a model takes for a missing cell of text, in any case, unless it knows such a level.
NA_LEVELS = ("", "na", "n/a", "nan", "null", "none", "#n/a", "<na>", "\\n")
# What stands for no value among numbers or dates.
NA_IN_NUMBERS = (
    *NA_LEVELS,
    *("n.a.", "nat", "nil", "missing", "?", ".", "..", "-", "--", "–", "—"),
    *("#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
    *("*" * stars for stars in range(1, 9)),
)


def is_text(series: pl.Series) -> bool:
    """Whether a column's cells are stored as text, whatever they say."""
    return isinstance(series.dtype, pl.String | pl.Categorical | pl.Enum)


def means_missing(cells: pl.Series) -> pl.Series:
    """Which cells would stand for no value among numbers or dates."""
    return cells.str.to_lowercase().is_in(NA_IN_NUMBERS)


def all_mean_missing(cells: pl.Series) -> bool:
    """Whether ``means_missing`` holds for all these cells, none of which is null."""
    # The first cell mostly settles it, for far less than polars takes to start a query.
    return cells.is_empty() or (cells[0].lower() in NA_IN_NUMBERS and means_missing(cells).all())
