"""The time column, which holds dates or numbers, and moments given as options."""

from datetime import UTC, date, datetime
from typing import Any

import numpy as np
import polars as pl

from stayfit.errors import InputError
from stayfit.table.cells import Kind, kind_of, to_values
from stayfit.table.table import Table

DAY = 86_400


def times_of(table: Table, name: str) -> np.ndarray:
    """Each row's time as a number. Every row must have one."""
    times = table.values(name, _kind(table, name))
    if np.isnan(times).any():
        place = table.place(int(np.isnan(times).argmax()))
        raise InputError(
            f'The time "{name}" in {table.name} is empty {place}. Fill it in, or remove the row.'
        )
    return times


def read_moment(value: Any, table: Table, name: str, option: str) -> float:
    """A moment on the scale of ``times_of``. A date without a time of day lasts to its end."""
    kind = _kind(table, name)
    text = value.isoformat(" ") if isinstance(value, datetime) else str(value).strip()
    moment = float(to_values(pl.Series([text]), kind)[0][0])
    if np.isnan(moment):
        wanted = "a date such as 2026-07-31" if kind == "date" else "a number"
        raise InputError(f'{option} is "{value}", but the time "{name}" calls for {wanted}.')
    return moment + DAY - 1e-3 if kind == "date" and ":" not in text else moment


def write_moment(moment: float, table: Table, name: str) -> str | float:
    """A moment as JSON, which ``read_moment`` reads back."""
    if _kind(table, name) == "number":
        return float(moment)
    when = datetime.fromtimestamp(moment, UTC).replace(tzinfo=None)
    whole_days = not (times_of(table, name) % DAY).any()
    return date.isoformat(when) if whole_days else when.isoformat(" ")


def _kind(table: Table, name: str) -> Kind:
    series = table.column(name)
    if kind_of(series) == "text":
        return "date" if np.isnan(to_values(series.head(100), "number")[0]).all() else "number"
    return "date" if kind_of(series) == "date" else "number"
