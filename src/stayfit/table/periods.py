"""pandas' Period columns, which Arrow and Parquet hold as counts of periods since 1970."""

import json
from collections.abc import Callable

import polars as pl

_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_MICROSECONDS = {"h": 3_600_000_000, "min": 60_000_000, "s": 1_000_000, "ms": 1_000, "us": 1}
_OLD_NAMES = {"A": "Y", "H": "h", "T": "min", "S": "s", "L": "ms", "U": "us"}


def spell_periods(
    frame: pl.DataFrame, as_counts: Callable[[str], bool] = lambda _: False
) -> pl.DataFrame:
    """The frame with its periods as pandas prints them, such as 2026-07 and 2026Q3.

    ``as_counts`` names the columns that a model has learnt as numbers.
    """
    spelt = []
    for name, dtype in frame.schema.items():
        if isinstance(dtype, pl.BaseExtension) and dtype.ext_name() == "pandas.period":
            frequency = json.loads(dtype.ext_metadata() or "")["freq"]
            unit, _, anchor = frequency.lstrip("0123456789").partition("-")
            unit = _OLD_NAMES.get(unit, unit)
            counts = frame[name].ext.storage()
            learnt = as_counts(name) and unit != "Y"  # a year is a number in any form
            spelt.append(counts if learnt else _spelt(counts, unit, anchor).alias(name))
    return frame.with_columns(spelt) if spelt else frame


def _spelt(counts: pl.Series, unit: str, anchor: str) -> pl.Series:
    if unit == "Y":
        return counts + 1970
    if unit == "Q":
        return (counts // 4 + 1970).cast(pl.String) + "Q" + (counts % 4 + 1).cast(pl.String)
    if unit == "M":
        months = (counts % 12 + 1).cast(pl.String).str.zfill(2)
        return (counts // 12 + 1970).cast(pl.String) + "-" + months
    if unit == "W":
        ends = 7 * counts - 4 + _WEEKDAYS.index(anchor or "SUN")
        return (ends - 6).cast(pl.Date).cast(pl.String) + "/" + ends.cast(pl.Date).cast(pl.String)
    if unit == "D":
        return counts.cast(pl.Date)
    if unit in _MICROSECONDS:
        return (counts * _MICROSECONDS[unit]).cast(pl.Datetime("us"))
    return counts
