"""A table's columns as another library's model takes them."""

import sys
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np
import polars as pl

from stayfit.table.table import Table


def native(table: Table, names: Sequence[str]) -> Any:
    """Some columns, in the frame type and dtypes that the user passed.

    A file's come as pandas where that is installed, since most foreign models expect it.
    """
    frame = table.frame.select(pl.Series(n, table.frame.get_column(n)) for n in names)
    library = type(table.source).__module__.partition(".")[0]
    if library == "pandas":
        return _as_pandas(table, frame)
    if library == "pyarrow":
        arrow = frame.to_arrow()
        kinds = [(arrow if n in table.changed else table.source).schema.field(n) for n in names]
        return arrow.cast(sys.modules["pyarrow"].schema(kinds))
    if library == "numpy":
        return frame.to_numpy()
    if table.source is None and find_spec("pandas"):
        import pandas as pd

        return pd.DataFrame({series.name: series.to_numpy() for series in frame})
    return frame


def _as_pandas(table: Table, frame: pl.DataFrame) -> Any:
    labels = dict(zip(table.names, table.source.columns, strict=False))
    native = table.source[[labels[name] for name in frame.columns]]
    native = native if table.positions is None else native.iloc[table.positions]
    for name in set(table.changed) & set(frame.columns):
        native = native.copy(deep=False)
        dtype, values = native[labels[name]].dtype, frame.get_column(name).to_numpy()
        if dtype.name == "category":
            values = np.where(np.isin(values, dtype.categories), values, np.array(None))
        native[labels[name]] = values
        if dtype.kind not in "iub":  # these cannot hold blanks or fractions
            native[labels[name]] = native[labels[name]].astype(dtype)
    return native
