"""Durations and times of day, as people, spreadsheets, pandas and JSON write them."""

import re

import polars as pl

_CLOCK = (
    r"(?P<sign>[-+])?(?P<hours>\d{1,6}):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?"
)
# 13:05, 1:05 PM, 36:15:00, "3 days", and "-1 days +23:00:00", whose sign is that of the days alone.
_WRITTEN = rf"(?i)^(?:(?P<days>-?\d{{1,6}}) days?,? ?)?(?:{_CLOCK}(?: ?(?P<half>[ap])m)?)?$"
_ISO = (
    r"^(?P<sign>-)?P(?:(?P<days>-?\d{1,6})D)?"
    r"T(?:(?P<hours>\d{1,6})H)?(?:(?P<minutes>\d{1,9})M)?(?:(?P<seconds>\d{1,11}(?:\.\d+)?)S)?$"
)
_SHAPES = re.compile(_WRITTEN), re.compile(_ISO)


def looks_like_duration(cell: str) -> bool:
    """Whether a cell has the shape of a duration or a time of day."""
    return any(shape.match(cell) for shape in _SHAPES) and any(map(str.isdigit, cell))


def read_durations(cells: pl.Series) -> pl.Series:
    """Cells as durations, and null where a cell is none. A time of day counts from midnight."""
    written, iso = (cells.str.extract_groups(shape).struct.unnest() for shape in (_WRITTEN, _ISO))
    hours = written["hours"].cast(pl.Int64)
    short = written["seconds"].is_null() & (hours >= 24)
    if short.any() and written["seconds"].count():  # beside 1:02:03, 59:30 may be minutes
        return pl.repeat(None, len(cells), dtype=pl.Duration("us"), eager=True)
    half = pl.col("half").str.to_lowercase()
    on_the_day = pl.when(half == "p").then(hours % 12 + 12).when(half == "a").then(hours % 12)
    seconds = _seconds(written.with_columns(hours=on_the_day.otherwise(hours)))
    return (seconds.fill_null(_seconds(iso)) * 1e6).round().cast(pl.Int64).cast(pl.Duration("us"))


def _seconds(parts: pl.DataFrame) -> pl.Series:
    units = ("days", "hours", "minutes", "seconds")
    days, hours, minutes, seconds = (pl.col(unit).cast(pl.Float64).fill_null(0) for unit in units)
    clock = 3_600 * hours + 60 * minutes + seconds
    signed = pl.when(pl.col("sign") == "-").then(-clock).otherwise(clock)
    found = pl.any_horizontal(pl.col(units).is_not_null())
    return parts.select(pl.when(found).then(86_400 * days + signed)).to_series()
