"""Dates as people write them. Each is read as the time on the wall, and its offset apart."""

import re
from datetime import date

import polars as pl

from stayfit.errors import AmbiguousCell, InputError, cause_of
from stayfit.table.zones import own_zone

SERIAL_DAYS = (10_000, 80_000)  # a spreadsheet's day numbers for the years 1927 to 2119
SERIAL_1970 = 25_569
YEARS_AHEAD = 10  # a year of two digits that would lie further in the future is in the past

_CLOCK = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?"
_TIME = rf"(?i)(?:T|,? +)({_CLOCK}) ?(?:Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?$"
_OFFSET = rf"(?i){_CLOCK} ?(?:(?<utc>Z|UTC|GMT)|(?<sign>[+-])(?<hours>\d\d):?(?<minutes>\d\d)?)$"
# Months, quarters and weeks, as pandas prints them. Each counts as its first day.
MONTH = r"^(\d{4}-\d\d?)$"
_FIRST_DAYS = {
    MONTH: "${1}-01",
    **{rf"^(\d{{4}})Q{quarter + 1}$": f"${{1}}-{3 * quarter + 1}-01" for quarter in range(4)},
    r"^(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d$": "${1}",
}
_PERIOD = r"^(?:19|20)\d\d(?:-\d\d?|Q[1-4]|-\d\d-\d\d/\d{4}-\d\d-\d\d)$"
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
    return is_period(day) or any(re.match(shape, day) for shape, *_ in _SHAPES)


def is_period(cell: str) -> bool:
    """Whether a cell has the shape of a month, a quarter or a week."""
    return bool(re.match(_PERIOD, cell))


def read_iso(cells: pl.Series, first: str) -> pl.Series | None:
    """Cells that are all ISO dates like the first, or else None."""
    if not (match := _ISO.fullmatch(first)):
        return None
    if match[1]:
        digits = len(match[2] or "")  # a format of fixed width is seven times as fast
        fraction = {0: "", 3: ".%3f", 6: ".%6f", 9: ".%9f"}.get(digits, "%.f")
        form = f"%Y-%m-%d{match[1]}%H:%M:%S{fraction}"
        dates = cells.str.to_datetime(form, time_unit="us", strict=False, cache=False)
    else:
        dates = cells.str.to_date("%Y-%m-%d", strict=False)
    whole = dates.null_count() == cells.null_count()
    return dates if whole and dates.to_frame().min().to_series().dt.year()[0] >= 100 else None


def read_dates(cells: pl.Series, order: str) -> pl.Series:
    """Cells as dates, and null where a cell is none. ``order`` says what 03/04 starts with."""
    days = cells.str.replace(_TIME, "")
    if days.str.contains("|".join(_FIRST_DAYS)).any():
        for period, first_day in _FIRST_DAYS.items():
            days = days.str.replace(period, first_day)
    spaced = days.str.replace_all("[-/., ]+", " ")
    dates = pl.repeat(None, len(cells), dtype=pl.Date, eager=True)
    for shape, *formats in _SHAPES:
        if (fits := days.str.contains(shape).fill_null(False)).any():
            form = formats[ORDERS.index(order)]
            read = spaced.set(~fits, None).str.to_date(form, strict=False)
            dates = dates.fill_null(_in_century(read, cells, form))
    return _with_times(dates, cells)


def read_offsets(cells: pl.Series) -> pl.Series:
    """How far each cell's time is ahead of UTC, and null where it does not say."""
    hours, minutes = (pl.col(unit).cast(pl.Int64).fill_null(0) for unit in ("hours", "minutes"))
    ahead = pl.duration(hours=hours, minutes=minutes, time_unit="us")
    given = pl.col("utc").is_not_null() | pl.col("sign").is_not_null()
    offsets = pl.when(pl.col("sign") == "-").then(-ahead).when(given).then(ahead)
    return cells.str.extract_groups(_OFFSET).struct.unnest().select(offsets).to_series()


def read_formatted(cells: pl.Series, form: str) -> pl.Series:
    """Cells as dates in the user's format, and null where a cell is none."""
    if not re.search("%[-_0]?[YyFDsG]", form):
        raise InputError(f'date_format must be like %d/%m/%Y, with a year, not "{form}".')
    try:
        if re.search("%[-_0]?[HIklTRs]", form):
            moments = cells.str.to_datetime(form, time_unit="us", strict=False)
            if own_zone(moments):  # polars has moved them to UTC
                utc = moments.dt.replace_time_zone(None)
                moments = (utc + read_offsets(cells)).fill_null(utc)
            return _in_century(moments, cells, form)
        days = cells.str.replace(_TIME, "").str.to_date(form, strict=False)
        return _with_times(_in_century(days, cells, form), cells)
    except pl.exceptions.PolarsError as error:
        raise InputError(f'date_format "{form}" cannot be used: {cause_of(error)}') from error


def read_day_numbers(cells: pl.Series) -> pl.Series:
    """Cells such as 20260731, or a spreadsheet's 46234, as dates. Others are null."""
    days = cells.cast(pl.Float64, strict=False)
    days = days.set(~days.is_between(*SERIAL_DAYS).fill_null(False), None)
    moments = (((days - SERIAL_1970) * 86_400).round().cast(pl.Int64) * 1_000_000).cast(pl.Datetime)
    compact = cells.str.extract(r"^(\d{8})$").str.to_datetime(
        "%Y%m%d", time_unit="us", strict=False
    )
    return moments.fill_null(compact)


def _in_century(dates: pl.Series, cells: pl.Series, form: str) -> pl.Series:
    """With years of two digits, 55 is a year of birth, but one a few years off is a due date."""
    if not re.search("%[-_0]?[yD]", form):
        return dates
    ahead = dates.dt.year() - date.today().year
    far = (ahead > YEARS_AHEAD).fill_null(False)
    near = ahead.is_between(1, YEARS_AHEAD).fill_null(False)
    if far.any() and near.any():  # the column runs on across the divide
        raise AmbiguousCell(
            cells.filter(near)[0],
            "Its year could lie in the future, or a century earlier.",
            "Write the years with four digits.",
        )
    return dates.dt.offset_by("-100y").zip_with(far, dates)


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
