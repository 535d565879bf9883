"""Time zones. A moment is the time on the wall, with its offset from UTC if that is known."""

from datetime import UTC, datetime, timedelta
from functools import lru_cache

import polars as pl

# Text gives offsets, but names no zone. These have the world's rules for summer time, and its
# offsets of part of an hour. The first that fits is taken, so the list is the same on any machine.
_ZONES = (
    *("Europe/London", "Europe/Berlin", "Europe/Athens", "Europe/Moscow", "Europe/Istanbul"),
    *("America/New_York", "America/Chicago", "America/Denver", "America/Los_Angeles"),
    *("America/Anchorage", "America/Adak", "America/Halifax", "America/St_Johns", "America/Havana"),
    *("America/Mexico_City", "America/Sao_Paulo", "America/Santiago", "America/Asuncion"),
    *("Australia/Sydney", "Australia/Adelaide", "Australia/Darwin", "Pacific/Auckland"),
    *("Asia/Kolkata", "Asia/Kathmandu", "Asia/Yangon", "Asia/Kabul", "Asia/Tehran"),
    *("Asia/Jerusalem", "Asia/Beirut", "Africa/Cairo", "Africa/Casablanca", "Atlantic/Azores"),
)
_PROBE = 200  # moments on which a zone is tried before all are


def own_zone(series: pl.Series) -> str | None:
    """The zone in a column's type, if it is one of datetimes that has one."""
    return series.dtype.time_zone if isinstance(series.dtype, pl.Datetime) else None


def with_offsets(wall: pl.Series, offsets: pl.Series) -> pl.Series:
    """Moments as one column that keeps both the time on the wall and the offset.

    That is a column of datetimes in a zone, or ISO text if no one zone has all these offsets.
    """
    if not offsets.count():
        return wall
    wall = wall.cast(pl.Datetime("us"))
    if offsets.count() == wall.count() and (zone := find_zone(wall, offsets)):
        return _in_zone(wall - offsets, zone)
    written = {offset: _written(offset) for offset in offsets.drop_nulls().unique()}
    ends = offsets.replace_strict(written, default="", return_dtype=pl.String)
    return wall.dt.to_string("%Y-%m-%d %H:%M:%S%.f") + ends


def find_zone(wall: pl.Series, offsets: pl.Series) -> str | None:
    """A zone whose clocks showed these times at these offsets, if there is one."""
    known = wall.is_not_null() & offsets.is_not_null()
    wall = wall.filter(known).cast(pl.Datetime("us"))
    offsets = offsets.filter(known)
    if offsets.n_unique() == 1:
        hours = offsets[0] / timedelta(hours=1)
        if hours.is_integer() and -12 <= hours <= 14:
            return f"Etc/GMT{-int(hours):+}" if hours else "UTC"  # these names reverse the sign
    utc, step = wall - offsets, len(wall) // _PROBE + 1

    def fits(zone: str, step: int) -> bool:
        return _on_the_wall(utc.gather_every(step), zone).equals(wall.gather_every(step))

    return next((zone for zone in _ZONES if fits(zone, step) and fits(zone, 1)), None)


def wall_clock(moments: pl.Series, zone: str | None, offsets: pl.Series | None = None) -> pl.Series:
    """What a clock in ``zone`` showed. Without a zone on either side, the time stays as written."""
    if own_zone(moments):
        moments = moments.dt.convert_time_zone(zone) if zone else moments
        moments = moments.dt.replace_time_zone(None)
    moments = moments.cast(pl.Datetime("us"))
    if zone is None or offsets is None:
        return moments
    return _on_the_wall(moments - offsets, zone).fill_null(moments)


def wall_clock_at(moment: datetime, zone: str | None) -> datetime:
    """``wall_clock`` for one moment."""
    if zone is None or moment.utcoffset() is None:
        return moment
    utc = moment.astimezone(UTC).replace(tzinfo=None)
    return utc + _offset_at(utc.replace(second=0, microsecond=0), zone)


def as_datetimes(seconds: pl.Series) -> pl.Series:
    """Seconds since 1970 as times on the wall, to the millisecond."""
    return (seconds * 1e3).cast(pl.Int64).cast(pl.Datetime("ms"))


def check_zone(zone: str) -> None:
    """Raise ValueError unless a zone is known."""
    try:
        _offset_at(datetime(2000, 1, 1), zone)
    except pl.exceptions.PolarsError:
        raise ValueError(f'there is no time zone "{zone}"') from None


@lru_cache(maxsize=4_096)
def _offset_at(utc: datetime, zone: str) -> timedelta:
    """From polars, since Python's own rules may be absent, or of another year's edition."""
    return _on_the_wall(pl.Series([utc]), zone)[0] - utc


def _in_zone(utc: pl.Series, zone: str) -> pl.Series:
    return utc.dt.replace_time_zone("UTC").dt.convert_time_zone(zone)


def _on_the_wall(utc: pl.Series, zone: str) -> pl.Series:
    return _in_zone(utc, zone).dt.replace_time_zone(None)


def _written(offset: timedelta) -> str:
    hours, minutes = divmod(abs(offset) // timedelta(minutes=1), 60)
    return f"{'-' if offset < timedelta(0) else '+'}{hours:02}:{minutes:02}"
