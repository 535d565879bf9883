"""Other libraries' frames, arrays and dicts as polars frames."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import date, datetime, tzinfo
from itertools import count
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl
from narwhals.dependencies import get_pandas, get_pyarrow, is_pandas_like_dataframe

from stayfit.arguments import TableLike
from stayfit.errors import InputError, quoted
from stayfit.table.cells import fold
from stayfit.table.periods import spell_periods
from stayfit.table.zones import with_offsets


def to_frame(table: TableLike, name: str) -> pl.DataFrame:
    """A table that is in memory. A nameless column, such as an index, is named as in a file."""
    frame = _to_polars(table, name)
    if "" not in frame.columns:
        return frame
    names = (f"column_{number}" for number in count(frame.columns.index("") + 1))
    return frame.rename({"": next(name for name in names if name not in frame.columns)})


def _to_polars(table: Any, name: str) -> pl.DataFrame:
    if isinstance(table, pl.DataFrame | pl.LazyFrame):
        return spell_periods(table if isinstance(table, pl.DataFrame) else table.collect())
    if is_pandas_like_dataframe(table):
        names = [str(label) for label in table.columns]
        if repeated := [n for n, times in Counter(names).items() if times > 1]:
            raise InputError(f"In {name}, several columns are named {quoted(repeated)}.")
        return pl.DataFrame([_from_pandas(str(label), cells) for label, cells in table.items()])
    if isinstance(frame := nw.from_native(table, pass_through=True), nw.DataFrame | nw.LazyFrame):
        eager = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
        return spell_periods(eager.to_polars())
    if hasattr(table, "__arrow_c_stream__") and hasattr(table, "schema"):  # such as a RecordBatch
        return spell_periods(pl.DataFrame(table))
    if isinstance(table, np.ndarray) and table.ndim == 2:
        return pl.DataFrame([series_of(f"x{j}", cells) for j, cells in enumerate(table.T)])
    if isinstance(table, Mapping):
        listed = all(np.ndim(cells) == 1 for cells in table.values())
        if listed and len({len(cells) for cells in table.values()}) == 1:
            return pl.DataFrame([series_of(str(key), cells) for key, cells in table.items()])
        table = [table]
    if isinstance(table, list | tuple) and all(isinstance(row, Mapping) for row in table):
        return _from_dicts(table)
    raise InputError(
        f"Cannot use a {type(table).__name__} as {name}. Pass a polars or pandas DataFrame, "
        "an Arrow table, or the path of a CSV, TSV, Parquet or xlsx file."
    )


def _from_dicts(rows: Sequence[Mapping[Any, Any]]) -> pl.DataFrame:
    """Keys that differ only in case are one column, unless some row has both."""
    spellings: dict[str, list[Any]] = {}
    for key in dict.fromkeys(key for row in rows for key in row):
        spellings.setdefault(fold(key), []).append(key)
    columns = []
    for keys in spellings.values():
        if len(keys) > 1 and all(sum(key in row for key in keys) <= 1 for row in rows):
            cells = [next((row[key] for key in keys if key in row), None) for row in rows]
            columns.append(series_of(str(keys[0]), cells))
        else:
            columns += [series_of(str(key), [row.get(key) for row in rows]) for key in keys]
    return pl.DataFrame(columns)


def _from_pandas(name: str, cells: Any) -> pl.Series:
    """One pandas column.

    narwhals' conversion needs pyarrow, refuses a mix of text and numbers, and is half as fast.
    """
    dtype = cells.dtype
    if isinstance(dtype, get_pandas().CategoricalDtype):
        codes = pl.Series(cells.cat.codes.to_numpy()).cast(pl.Int64).replace(-1, None)
        levels = _from_pandas(name, dtype.categories.to_series())
        return (levels.cast(pl.Categorical) if levels.dtype == pl.String else levels).gather(codes)
    if getattr(dtype, "tz", None):
        utc = series_of(name, cells.dt.tz_convert(None).to_numpy())
        if zone := _zone_name(dtype.tz):
            return utc.dt.replace_time_zone("UTC").dt.convert_time_zone(zone)
        wall = series_of(name, cells.dt.tz_localize(None).to_numpy())
        return with_offsets(wall, wall - utc)
    if isinstance(cells.dtype, np.dtype) and dtype.kind != "O":
        return series_of(name, cells.to_numpy())
    if isinstance(cells.array, get_pandas().arrays.ArrowExtensionArray):
        return pl.Series(name, get_pyarrow().array(cells.array))
    return series_of(name, cells.to_numpy(dtype=object, na_value=None))


def series_of(name: str, cells: Any) -> pl.Series:
    """Any sequence as a column. A mix of text and numbers becomes text."""
    if isinstance(cells, pl.Series):
        return cells.alias(name)
    if isinstance(cells, np.ndarray) and cells.dtype.kind != "O":
        if cells.dtype.kind in "Mm":
            cells = cells.astype(f"{cells.dtype.kind}8[us]")
        return pl.Series(name, cells.astype(float) if cells.dtype == np.float16 else cells)
    cells = list(cells)
    try:
        if _polars_keeps(cells) and (series := pl.Series(name, cells)).dtype != pl.Object:
            return series
    except TypeError, ValueError, OverflowError, pl.exceptions.PolarsError:
        pass
    cells = [cell.item() if isinstance(cell, np.generic) else cell for cell in cells]
    cells = [
        None if cell is None or str(cell) in ("nan", "<NA>", "NaT") else cell for cell in cells
    ]
    if all(isinstance(cell, int | float | None) for cell in cells):
        return pl.Series(name, cells, pl.Float64, strict=False)
    return pl.Series(name, [None if cell is None else str(cell) for cell in cells], pl.String)


def _polars_keeps(cells: list[object]) -> bool:
    """Whether polars would lose nothing. It gives all dates the type and the zone of the first."""
    first = next((cell for cell in cells if cell is not None), None)
    if not isinstance(first, date):
        return True
    zone = getattr(first, "tzinfo", None)
    if isinstance(first, datetime) and zone is not None and not _zone_name(zone):
        return False
    present = (cell for cell in cells if cell is not None)
    return all(type(c) is type(first) and getattr(c, "tzinfo", None) is zone for c in present)


def _zone_name(zone: tzinfo | None) -> str | None:
    """The name that zoneinfo or pytz has for a zone. A bare offset has none."""
    return getattr(zone, "key", None) or getattr(zone, "zone", None)
