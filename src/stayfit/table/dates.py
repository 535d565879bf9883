"""Dates as people write them. A time zone is dropped: a time is the one on the wall."""

import re

import polars as pl

from stayfit.errors import InputError

SERIAL_DAYS = (10_000, 80_000)  # a spreadsheet's day numbers for the years 1927 to 2119
SERIAL_1970 = 25_569

_TIME = (
    r"(?i)(?:T|,? +)(\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?) ?(?:Z|UTC|[+-]\d\d(?::?\d\d)?)?$"
)
_TIME_FORMATS = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f%p", "%I:%M%p")
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:([T ])\d\d:\d\d:\d\d(?:\.(\d+))?)?")
# The shape of a date, then its format with the day first, and with the month first.
_SHAPES = (
    (r"^\d{4}[-/.]\d\d?[-/.]\d\d?$", "%Y %m %d", "%Y %m %d"),
    (r"^\d\d?[-/]\d\d?[-/]\d{4}$", "%d %m %Y", "%m %d %Y"),
    (r"^\d\d?/\d\d?/\d\d$", "%d %m %y", "%m %d %y"),
    (r"^\d\d?\. ?\d\d?\. ?\d{4}$", "%d %m %Y", "%d %m %Y"),
    (r"^\d\d?[- ][A-Za-z]{3,9},?[- ]\d{4}$", "%d %B %Y", "%d %B %Y"),
    (r"^\d\d?-[A-Za-z]{3}-\d\d$", "%d %B %y", "%d %B %y"),
    (r"^[A-Za-z]{3,9}\.? \d\d?,? \d{4}$", "%B %d %Y", "%B %d %Y"),
)
ORDERS = ("day", "month")


def looks_like_date(cell: str) -> bool:
    """Whether a cell has the shape of a date."""
    day = re.sub(_TIME, "", cell[:64])
    return any(re.match(shape, day) for shape, *_ in _SHAPES)


def read_iso(cells: pl.Series, first: str) -> pl.Series | None:
    """Cells that are all ISO dates like the first, or else None."""
    if not (match := _ISO.fullmatch(first)):
        return None
    if match[1]:
        digits = len(match[2] or "")  # a format of fixed width is seven times as fast
        fraction = f".%{digits}f" if digits in (3, 6, 9) else "%.f" * bool(digits)
        form = f"%Y-%m-%d{match[1]}%H:%M:%S{fraction}"
        dates = cells.str.to_datetime(form, time_unit="us", strict=False, cache=False)
    else:
        dates = cells.str.to_date("%Y-%m-%d", strict=False)
    whole = dates.null_count() == cells.null_count()
    return dates if whole and dates.to_frame().min().to_series().dt.year()[0] >= 100 else None


def read_dates(cells: pl.Series, order: str) -> pl.Series:
    """Cells as dates, and null where a cell is none. ``order`` says what 03/04 starts with."""
    days = cells.str.replace(_TIME, "")
    spaced = days.str.replace_all("[-/., ]+", " ")
    dates = pl.repeat(None, len(cells), dtype=pl.Date, eager=True)
    for shape, *formats in _SHAPES:
        if (fits := days.str.contains(shape).fill_null(False)).any():
            read = spaced.str.to_date(formats[ORDERS.index(order)], strict=False)
            dates = read.zip_with(fits, dates)
    return _with_times(dates, cells)


def read_formatted(cells: pl.Series, form: str) -> pl.Series:
    """Cells as dates in the user's format, and null where a cell is none."""
    if not re.search("%[-_0]?[YyFDsG]", form):
        raise InputError(f'date_format must be like %d/%m/%Y, with a year, not "{form}".')
    try:
        if re.search("%[-_0]?[HIklTRs]", form):
            moments = cells.str.to_datetime(form, time_unit="us", strict=False)
            return moments.dt.replace_time_zone(None)
        return _with_times(cells.str.replace(_TIME, "").str.to_date(form, strict=False), cells)
    except pl.exceptions.PolarsError as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f'date_format "{form}" cannot be used: {cause}') from error


def read_day_numbers(cells: pl.Series) -> pl.Series:
    """Cells such as 20260731, or a spreadsheet's 46234, as dates. Others are null."""
    days = cells.cast(pl.Float64, strict=False)
    days = days.set(~days.is_between(*SERIAL_DAYS).fill_null(False), None)
    moments = (((days - SERIAL_1970) * 86_400).round().cast(pl.Int64) * 1_000_000).cast(pl.Datetime)
    compact = cells.str.extract(r"^(\d{8})$").str.to_datetime(
        "%Y%m%d", time_unit="us", strict=False
    )
    return moments.fill_null(compact)


def _with_times(dates: pl.Series, cells: pl.Series) -> pl.Series:
    written = cells.str.extract(_TIME).str.replace(" ", "")
    if written.null_count() == len(written):
        return dates
    times = pl.coalesce(pl.lit(written).str.to_time(form, strict=False) for form in _TIME_FORMATS)
    return pl.select(
        pl.when(pl.lit(written).is_null())
        .then(pl.lit(dates).cast(pl.Datetime("us")))
        .otherwise(pl.lit(dates).dt.combine(times, "us"))
    ).to_series()
