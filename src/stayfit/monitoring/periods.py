"""Cutting rows into periods of time."""

import re
from datetime import date

import numpy as np
import polars as pl

from stayfit.errors import InputError
from stayfit.table.cells import kind_of
from stayfit.table.table import Table
from stayfit.table.times import times_of
from stayfit.table.zones import as_datetimes

type PeriodKey = date | float | str  # its start, or its file's name
type PeriodRows = tuple[PeriodKey, np.ndarray]  # with the positions of its rows

_LENGTH = re.compile(r"(\d*)\s*(m|min|h|d|w|mo|q|y)")
_IN_A_YEAR = {"min": 525_600, "h": 8_760, "d": 365, "w": 52, "mo": 12, "q": 4, "y": 1}


def period_starts(table: Table, time: str | None, every: str | float) -> pl.Series:
    """The start of each row's period: a date, a moment by the clock on the wall, or a number."""
    if time is None:
        raise InputError("every needs a time column. Name one with time.")
    times = times_of(table, time)
    text = str(every).strip().lower()
    if kind_of(table.typed(time)) != "date":
        if not re.fullmatch(r"\d*\.?\d+", text) or not float(text):
            raise InputError(
                f'every is "{every}", but the time "{time}" holds numbers. Give the length of a '
                "period in their unit, such as 7."
            )
        starts = pl.Series(times // float(text) * float(text))
        return starts if float(text) % 1 else starts.cast(pl.Int64)
    if not (length := _LENGTH.fullmatch(text)) or not int(length[1] or 1):
        raise InputError(
            f'every must be a length of time, such as "1d", "1w" or "1mo", not "{every}".'
        )
    count = int(length[1] or 1)
    unit = "m" if length[2] == "min" else length[2]
    if length[2] == "m":
        raise InputError(
            f'every is "{every}", which is ambiguous. Give "{count}mo" for months, or '
            f'"{count}min" for minutes.'
        )
    moments = as_datetimes(pl.Series(table.values(time, "date")))
    starts = moments.dt.truncate(f"{count}{unit}")
    return starts if unit in ("m", "h") else starts.dt.date()


def periods_in_a_year(every: str | float | None) -> float:
    """How many periods of this length a year has. 0 if it is no length of time."""
    length = _LENGTH.fullmatch(str(every).strip().lower())
    return _IN_A_YEAR[length[2]] / int(length[1] or 1) if length else 0


def group_rows(keys: pl.Series) -> list[PeriodRows]:
    """Each key in rising order, with the positions of its rows."""
    groups = (
        keys.alias("key").to_frame().with_row_index("row").group_by("key").agg("row").sort("key")
    )
    return [
        (key, rows.to_numpy().astype(int))
        for key, rows in zip(groups["key"], groups["row"], strict=True)
    ]


def on_axis(periods: pl.Series) -> tuple[np.ndarray, bool]:
    """Where periods lie on a chart, and whether that is in seconds since 1970."""
    if periods.dtype.is_temporal():
        return periods.cast(pl.Datetime("ms")).dt.epoch("s").to_numpy(), True
    if periods.dtype.is_numeric():
        return periods.to_numpy(), False
    return np.arange(1, len(periods) + 1), False
