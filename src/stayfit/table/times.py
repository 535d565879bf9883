"""The time column, which holds dates or numbers, and moments given as options."""

from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import polars as pl

from stayfit.arguments import Moment
from stayfit.errors import InputError
from stayfit.table.cells import kind_of, to_values, zone_of
from stayfit.table.kinds import Kind
from stayfit.table.table import Table
from stayfit.table.zones import wall_clock_at

DAY = 86_400


def times_of(table: Table, name: str) -> np.ndarray:
    """Each row's time as a number, in UTC if it has a zone. Every row must have one."""
    times = table.values(name, _kind(table, name), "UTC")
    if np.isnan(times).any():
        place = table.place(int(np.isnan(times).argmax()))
        raise InputError(
            f'The time "{name}" in {table.name} is empty {place}. Fill it in, or remove the row.'
        )
    return times


def read_moment(value: Moment, table: Table, name: str, option: str) -> float:
    """A moment on the scale of ``times_of``. A date without a time of day lasts to its end.

    A moment without an offset is in the column's zone.
    """
    kind = _kind(table, name)
    text = value.isoformat(" ") if isinstance(value, datetime) else str(value).strip()
    cell, zone = pl.Series([text]), _zone(table, name)
    has_offset = kind == "date" and zone_of(cell) is not None
    moment = float(to_values(cell, kind, zone and "UTC")[0][0])
    if np.isnan(moment):
        wanted = "a date such as 2026-07-31" if kind == "date" else "a number"
        raise InputError(f'{option} is "{value}", but the time "{name}" calls for {wanted}.')
    if kind == "date" and ":" not in text:
        moment += DAY - 1e-3
    if zone is None or has_offset:
        return moment
    roughly = moment - _offset(moment, zone).total_seconds()
    return moment - _offset(roughly, zone).total_seconds()


def write_moment(moment: float, table: Table, name: str) -> str | float:
    """A moment as JSON, which ``read_moment`` reads back."""
    if _kind(table, name) == "number":
        return float(moment)
    when = _in_utc(moment)
    if zone := _zone(table, name):
        return when.astimezone(timezone(_offset(moment, zone))).isoformat(" ")
    whole_days = not (times_of(table, name) % DAY).any()
    return date.isoformat(when) if whole_days else when.replace(tzinfo=None).isoformat(" ")


def _in_utc(moment: float) -> datetime:
    return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=float(moment))


def _offset(moment: float, zone: str) -> timedelta:
    when = _in_utc(moment)
    return wall_clock_at(when, zone) - when.replace(tzinfo=None)


def _zone(table: Table, name: str) -> str | None:
    return zone_of(table.typed(name, "date")) if _kind(table, name) == "date" else None


def _kind(table: Table, name: str) -> Kind:
    series = table.typed(name, declared=False)
    kind = kind_of(series)
    if kind == "text":
        return "date" if np.isnan(to_values(series.head(100), "number")[0]).all() else "number"
    return "date" if kind == "date" else "number"
