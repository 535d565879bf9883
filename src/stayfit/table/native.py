"""A table's columns as another library's model takes them.

This is not left to narwhals, whose conversion to pandas needs pyarrow, and whose casts lose a
pandas column's list of categories, by which a model may have learnt them.
"""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np
import polars as pl
from narwhals.dependencies import get_pyarrow, is_pandas_like_dataframe

from stayfit.table.table import Table


def native(table: Table, names: Sequence[str], renamed: Sequence[str] | None = None) -> Any:
    """Some columns, in the frame type and dtypes that the user passed, perhaps under other names.

    A file's come as pandas where that is installed, since most foreign models expect it.
    """
    frame = pl.DataFrame([table.frame.get_column(name) for name in names])
    labels = list(names if renamed is None else renamed)
    source = table.source
    if isinstance(source, np.ndarray):
        return frame.to_numpy()
    if is_pandas_like_dataframe(source):
        taken = _from_source(table, frame)
        return taken if renamed is None else taken.set_axis(labels, axis=1)
    if (pyarrow := get_pyarrow()) and isinstance(source, pyarrow.Table | pyarrow.RecordBatch):
        arrow = frame.to_arrow()
        kinds = [(arrow if n in table.changed else source).schema.field(n) for n in names]
        return arrow.cast(pyarrow.schema(kinds)).rename_columns(labels)
    frame.columns = labels
    if source is None and find_spec("pandas"):
        import pandas as pd

        return pd.DataFrame({cells.name: _for_pandas(cells) for cells in frame})
    return frame


def _for_pandas(cells: pl.Series) -> np.ndarray:
    """An array in which a blank is NaN, as it is when pandas reads a file."""
    values = cells.to_numpy()
    if values.dtype == object and cells.has_nulls():
        return np.where(cells.is_null().to_numpy(), np.nan, values)
    return values


def _from_source(table: Table, frame: pl.DataFrame) -> Any:
    """The user's own pandas columns, but for those that have been overwritten."""
    labels = dict(zip(table.names, table.source.columns, strict=False))  # for one without a name
    labels |= {str(label): label for label in table.source.columns}
    taken = table.source[[labels[name] for name in frame.columns]]
    taken = taken if table.positions is None else taken.iloc[table.positions]
    for name in set(table.changed) & set(frame.columns):
        taken = taken.copy(deep=False)
        dtype = taken[labels[name]].dtype
        values = _for_pandas(frame.get_column(name))
        if hasattr(dtype, "categories"):
            values = np.where(np.isin(values, dtype.categories), values, np.array(None))
        taken[labels[name]] = values
        if dtype.kind not in "iub":  # these cannot hold blanks or fractions
            taken[labels[name]] = taken[labels[name]].astype(dtype)
    return taken
