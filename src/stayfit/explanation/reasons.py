"""Reason codes: for each row, the columns that push its prediction up the most."""

from collections.abc import Iterator

import numpy as np
import polars as pl

NEGLIGIBLE = 1e-12  # a value that is only rounding is no reason


def strongest(values: np.ndarray, cells: pl.DataFrame, count: int) -> pl.DataFrame:
    """A row for each row of ``values``, which has a column for each of ``cells``."""
    order = np.argsort(-values, axis=1, kind="stable")[:, :count]
    texts = _cells_as_text(cells, order)
    names = pl.Series(cells.columns)
    rows = np.arange(len(values))

    def columns() -> Iterator[pl.Series]:
        for rank in range(1, order.shape[1] + 1):
            column = order[:, rank - 1]
            size = values[rows, column]
            no_reason = pl.Series(size <= NEGLIGIBLE)
            fields = {
                "column": names.gather(column),
                "value": texts.gather(rows * order.shape[1] + rank - 1),
                "size": pl.Series(size),
            }
            for field, series in fields.items():
                yield series.set(no_reason, None).alias(f"reason_{rank}_{field}")

    return pl.DataFrame(columns())


def _cells_as_text(cells: pl.DataFrame, order: np.ndarray) -> pl.Series:
    """Row by row, the cells in the columns that ``order`` lists. Only those are made text."""
    rows, columns = np.repeat(np.arange(len(order)), order.shape[1]), order.ravel()
    texts = pl.Series("", [None], pl.String).new_from_index(0, len(columns))
    by_type: dict[pl.DataType, list[int]] = {}
    for position, dtype in enumerate(cells.dtypes):
        by_type.setdefault(dtype, []).append(position)
    for alike in by_type.values():
        stacked = pl.concat([cells.to_series(position) for position in alike])
        wanted = np.flatnonzero(np.isin(columns, alike))
        places = np.searchsorted(alike, columns[wanted]) * len(order) + rows[wanted]
        texts = texts.scatter(wanted, _as_text(stacked.gather(places)))
    return texts


def _as_text(series: pl.Series) -> pl.Series:
    if series.dtype == pl.Duration:
        return series.dt.to_string("polars")
    if series.dtype.is_float():  # 9.0 is "9", whichever type a file's other cells gave it
        return series.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return series.cast(pl.String)
