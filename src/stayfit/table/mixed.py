"""Telling numbers or dates with an odd word among them from a column of text."""

import polars as pl

from stayfit.errors import AmbiguousCell
from stayfit.table import dates
from stayfit.table.durations import read_durations
from stayfit.table.kinds import PADDING, Kind, means_missing
from stayfit.table.numbers import is_code, read_numbers

PROBE = 1_000  # cells that show whether a column is worth a closer look
MOSTLY, NEARLY_ALL, SOME = 0.9, 0.98, 0.2  # shares of the filled cells that hold values
FEW_VALUES = 12  # so few can be levels beside a common word, as in 1, 2, 3 and "more"
RARE_ROWS = 10
PLACEHOLDERS = 3  # so few different words mean a missing value, however often they occur
MANY_WORDS = 20  # more are part of a code, as in 250.01 and V57
# How any number, duration or date starts.
_MAY_BE_A_VALUE = r"(?i)^[^\pL\pN]*(\pN|inf|P[-\dT]|[a-z]{3,9}\.? \d\d?,? \d{4})"


def majority_kind(series: pl.Series) -> Kind:
    """What a column of text was meant to hold, though not every cell agrees."""
    cells = series.alias("cell").drop_nulls()
    probe = cells.gather_every(len(cells) // PROBE + 1)
    probe = probe.filter(~means_missing(probe.str.strip_chars(PADDING)))
    if probe.str.contains(_MAY_BE_A_VALUE).sum() < SOME / 2 * len(probe):
        return "text"  # as nearly all text is, without trying each way to read it
    if not probe.str.contains(r"\d").any() or _share(*_tally(probe)[1:]) < SOME / 2:
        return "text"
    kind, values, words = _tally(cells)
    share = _share(values, words)
    if words.is_empty():
        return kind
    if len(values) <= FEW_VALUES:
        rare = share >= NEARLY_ALL or (share >= MOSTLY and words["count"].sum() < RARE_ROWS)
        return kind if rare else "text"
    measured = kind == "date" or (
        2 * len(values) > values["count"].sum() and values["cell"].str.contains("[.,]").any()
    )
    if share >= MOSTLY and (len(words) <= MANY_WORDS or measured):
        return kind
    return kind if share >= SOME and len(words) <= PLACEHOLDERS else "text"


def _share(values: pl.DataFrame, words: pl.DataFrame) -> float:
    held, other = (int(tally["count"].sum()) for tally in (values, words))
    return held / max(held + other, 1)


def _tally(cells: pl.Series) -> tuple[Kind, pl.DataFrame, pl.DataFrame]:
    """The kind that suits most cells, with the counts of the cells that fit it and of the rest."""
    tally = cells.str.strip_chars(PADDING).value_counts()
    tally = tally.filter(~means_missing(tally["cell"]))
    cells, counts = tally["cell"], tally["count"]
    fits: list[tuple[Kind, pl.Series]] = [("text", cells.is_null())]
    for mark in ".,":
        numbers = read_numbers(cells, mark).is_not_null()
        if not is_code(cells.filter(numbers)):
            fits.append(("number", numbers))
    fits.append(("number", read_durations(cells).is_not_null()))
    for order in dates.ORDERS:
        try:
            days = dates.read_dates(cells, order).is_not_null()
        except AmbiguousCell:
            days = cells.str.contains(r"\d")
        # Seasons such as 2011-12 and 2012-13 are no months.
        seasons = cells.filter(~days).str.contains(dates.MONTH).any()
        if not seasons:
            fits.append(("date", days))
    kind, fit = max(fits, key=lambda found: counts.filter(found[1]).sum())
    return kind, tally.filter(fit), tally.filter(~fit)
