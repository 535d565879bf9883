"""A model's columns as a matrix that can be perturbed, and turned back into the user's table."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from stayfit.table.table import Table


@dataclass(frozen=True)
class NumericView:
    """Numbers stand for themselves, and any other cell is its position among its `levels`."""

    table: Table
    names: list[str]
    matrix: np.ndarray
    levels: dict[int, pl.Series]
    discrete: np.ndarray  # Columns without an order.
    whole: np.ndarray  # Columns that hold no fractions.

    def cells(self, matrix: np.ndarray) -> list[pl.Series]:
        """The columns that a matrix stands for, in the user's types wherever those can hold it."""
        columns, dtypes = [], self.table.frame.schema
        for j, name in enumerate(self.names):
            series = pl.Series(name, matrix[:, j], nan_to_null=True)
            dtype = dtypes[name]
            if j in self.levels:
                series = self.levels[j].gather(series.cast(pl.Int64))
            elif not dtype.is_integer() or not (matrix[:, j] % 1 > 0).any():
                series = series.cast(dtype)
            columns.append(series)
        return columns

    def rows(self, matrix: np.ndarray) -> Table:
        """A table like the user's, of the rows in a matrix."""
        return self.table.take(np.zeros(len(matrix), int)).with_columns(self.cells(matrix))


def numeric_view(table: Table, names: Sequence[str], text: Collection[str] = ()) -> NumericView:
    """`text` names columns of numbers that the model reads as levels."""
    dtypes = getattr(table.source, "dtypes", {})
    if hasattr(dtypes, "items"):
        text = {*text, *(str(name) for name, kind in dtypes.items() if kind.name == "category")}
    matrix, levels = np.empty((len(table), len(names))), {}
    discrete = np.zeros(len(names), bool)
    whole = np.ones(len(names), bool)
    for j, name in enumerate(names):
        series = table.column(name)
        if series.dtype.is_numeric() and name not in text:
            matrix[:, j], whole[j] = series.cast(pl.Float64).to_numpy(), series.dtype.is_integer()
        else:
            levels[j] = series.unique().sort(nulls_last=True)
            discrete[j] = not series.dtype.is_temporal()
            matrix[:, j] = (series.rank("dense") - 1).fill_null(len(levels[j]) - 1).to_numpy()
    return NumericView(table, list(names), matrix, levels, discrete, whole)
