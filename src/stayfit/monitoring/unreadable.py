"""Scoring rows in spite of a column that stops the model."""

import numpy as np
import polars as pl

from stayfit.errors import InputError
from stayfit.model.predictions import Predictions
from stayfit.monitoring.deployment import Deployment
from stayfit.table.cells import to_values
from stayfit.table.table import Table


def score_anyway(deployment: Deployment, table: Table) -> tuple[Predictions, dict[str, str]]:
    """The predictions, and the columns that had to be filled in for them, each with why."""
    try:
        return deployment.model.predict(table), {}
    except InputError:
        stopped = {
            name: why for name in deployment.columns if (why := _stops(deployment, table, name))
        }
        if len(stopped) in (0, len(deployment.columns)):
            raise
    filled = table.with_columns([_readable(deployment, table, name) for name in stopped])
    return deployment.model.predict(filled), stopped


def _stops(deployment: Deployment, table: Table, name: str) -> str:
    """Why the model cannot read a column, or nothing."""
    try:
        if own := deployment.model.model:
            own.schema.select([name]).encode(table)
        else:  # another library's model is tried on this column, beside good cells in the others
            table.require([name], "which the model reads")
            rows = table.take(_distinct_rows(table.column(name)))
            others = [
                _typical(deployment, rows, other) for other in deployment.columns if other != name
            ]
            deployment.model.predict(rows.with_columns(others))
    except InputError as error:
        return str(error)
    return ""


def _distinct_rows(cells: pl.Series) -> np.ndarray:
    """A row for each different cell. Of numbers, only the ends and the blanks can stop a model."""
    if not cells.dtype.is_numeric():
        return cells.arg_unique().to_numpy().astype(int)
    values = cells.cast(pl.Float64).to_numpy()
    known = np.where(np.isnan(values), 0, values)
    return np.unique([known.argmin(), known.argmax(), np.isnan(values).argmax()])


def _readable(deployment: Deployment, table: Table, name: str) -> pl.Series:
    """A column with blanks for what a stayfit model cannot read. Not every model takes blanks."""
    scorer, spelt = deployment.model.scorer, table.find(name)
    if deployment.model.model is None:
        return _typical(deployment, table, name)
    if spelt is None or scorer.kinds[name] != "number":
        return pl.Series(spelt or name, [None] * len(table))
    return pl.Series(spelt, to_values(table.typed(name, "number"), "number")[0], nan_to_null=True)


def _typical(deployment: Deployment, table: Table, name: str) -> pl.Series:
    """The history's middle cell of a column, in every row of the table."""
    assert deployment.history is not None
    cells = deployment.history.table.column(name)
    cells = cells.drop_nulls() if cells.count() else cells
    middle = cells.sort()[len(cells) // 2 :] if cells.dtype.is_numeric() else cells
    return middle.new_from_index(0, len(table)).alias(table.find(name) or name)
