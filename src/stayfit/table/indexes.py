"""The row index that pandas or R saves beside a frame's columns. It is no feature."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl

UNNAMED_INDEX = re.compile(r"__index_level_\d+__")
_NAMELESS = ("column_1", "Unnamed: 0")  # what stayfit and pandas call an unnamed first column


def saved_index(frame: pl.DataFrame, path: Path | None, source: Any) -> frozenset[str]:
    """The columns that hold an index, in a frame that came from this file or this object."""
    names = frame.columns
    found = {*filter(UNNAMED_INDEX.fullmatch, names), *_declared(path, source)}
    # polars numbers all the columns of a table without a header in the same way.
    first_is_nameless = len(names) > 1 and names[0] in _NAMELESS and "column_2" not in names
    if first_is_nameless and frame.dtypes[0].is_integer():
        found.add(names[0])
    return frozenset(found.intersection(names))


def _declared(path: Path | None, source: Any) -> list[str]:
    """What pandas noted in a Parquet file or an Arrow table."""
    with suppress(OSError, ValueError, KeyError, TypeError, pl.exceptions.PolarsError):
        if path is not None and path.suffix.lower() in (".parquet", ".pq"):
            with path.open("rb") as file:
                noted = json.loads(pl.read_parquet_metadata(file)["pandas"])
        else:
            noted = source.schema.pandas_metadata if hasattr(source, "column_names") else {}
        return [name for name in noted["index_columns"] if isinstance(name, str)]
    return []
