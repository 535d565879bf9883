"""How a user's cells become features, described as ``stayfit.table.schema`` computes it."""

import math
import unicodedata
from functools import cache

import numpy as np
import polars as pl

from stayfit.export.values import Operation, Value, steps, where
from stayfit.table.kinds import NA_LEVELS, Kind
from stayfit.table.schema import Column
from stayfit.table.zones import wall_clock

DAY, HOUR = 86_400, 3_600
ZONE_YEARS = np.array(["1900", "2100"], "datetime64[s]")  # a zone's offsets are written for these
_READ_AS: dict[Kind, Operation] = {"text": "code", "boolean": "truth", "number": "number"}
_OTHER_SPELLINGS = ("yes", "no", "true", "false", "1", "0", "1.0", "0.0")


def features_of(column: Column) -> list[Value]:
    """The column's features, in the schema's order."""
    if column.kind == "date":
        parts = _calendar(_wall_clock(column))
        return [Value("feature", (parts[part],), 1, (column, part)) for part in column.parts]
    cell = Value(_READ_AS[column.kind], detail=column)
    return [Value("feature", (cell,), 1, (column, None))]


def spellings(column: Column) -> tuple[dict[str, float], dict[str, float]]:
    """The codes of trimmed text: first as it is written, and failing that in lower case.

    Text in neither has the code 0. Runtimes agree on the case of ASCII letters only, so the first
    holds the usual spellings of any other level. It also holds levels that differ only in case.
    """
    known = [*column.levels, *NA_LEVELS, *_OTHER_SPELLINGS]
    for level in filter(str.isdigit, column.levels):  # as a column of numbers would hold it
        number = level.lstrip("0") or "0"
        known += [number, f"{number}.0"]
    written = [*known]
    for level in column.levels:
        if not level.isascii():
            cased = level, level.lower(), level.upper(), level.title(), level.capitalize()
            written += [*cased, unicodedata.normalize("NFD", level)]
    lower = {text.lower(): column.code(text.lower()) for text in known}
    lower = {text: code for text, code in lower.items() if code != 0}
    exact = {}
    for text in written:
        code = column.code(text)
        in_lower = lower.get(text.lower(), 0.0)
        agree = code == in_lower or (math.isnan(code) and math.isnan(in_lower))
        if not (agree and text.isascii()):
            exact[text] = code
    return exact, lower


def _wall_clock(column: Column) -> Value:
    written = Value("clock", detail=column)
    if column.zone is None:
        return written
    instant = Value("instant", detail=column)
    moved = instant + steps(instant, *_offsets(column.zone))
    return where(Value("has_offset", detail=column), moved, written)


@cache
def _offsets(zone: str) -> tuple[np.ndarray, np.ndarray]:
    """The moments at which a zone's offset from UTC changes, and the offsets, in seconds."""

    def offset(seconds: np.ndarray) -> np.ndarray:
        utc = pl.Series(seconds * 1_000_000).cast(pl.Datetime("us", "UTC"))
        return wall_clock(utc, zone).to_physical().to_numpy() // 1_000_000 - seconds

    days = np.arange(*ZONE_YEARS.astype(np.int64), DAY)
    daily = offset(days)
    changes = np.flatnonzero(np.diff(daily))
    before, after = days[changes], days[changes + 1]
    while (after - before > 1).any():
        middle = (before + after) // 2
        is_old = offset(middle) == daily[changes]
        before, after = np.where(is_old, middle, before), np.where(is_old, after, middle)
    return after, np.append(daily[0], daily[changes + 1])


def _calendar(seconds: Value) -> dict[str, Value]:
    """Calendar parts by arithmetic, since ONNX has no dates and databases count weekdays apart.

    The calendar repeats every 400 years. Years start in March here, so a leap day comes last.
    """
    days = seconds // DAY
    since_year_0 = days + 719_468
    cycle = since_year_0 // 146_097
    day_of_cycle = since_year_0 - cycle * 146_097
    leap_days = day_of_cycle // 1_460 - day_of_cycle // 36_524 + day_of_cycle // 146_096
    year = (day_of_cycle - leap_days) // 365
    day_of_year = day_of_cycle - (365 * year + year // 4 - year // 100)
    month = (5 * day_of_year + 2) // 153  # March is 0
    next_year = month // 10  # 1 in January and February
    return {
        "year": cycle * 400 + year + next_year,
        "month": month + 3 - 12 * next_year,
        "day": day_of_year - (153 * month + 2) // 5 + 1,
        "weekday": days + 4 - (days + 3) // 7 * 7,
        "hour": (seconds - days * DAY) // HOUR,
    }
