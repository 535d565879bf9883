"""Running an export on a table, in the runtime that it was written for."""

import sqlite3
import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl

from stayfit.errors import import_extra
from stayfit.export.dialects import Dialect
from stayfit.model.model import Model
from stayfit.model.outputs import output_columns
from stayfit.openmp import load_lightgbm
from stayfit.table.schema import Column
from stayfit.table.table import Table
from stayfit.table.zones import as_datetimes

type Outputs = Sequence[Sequence[object] | np.ndarray | pl.Series]  # by column

TABLE = "rows"  # the name under which a query finds the rows


def as_stored(table: Table, columns: Sequence[Column]) -> pl.DataFrame:
    """The columns in the types of a database. Text stays as it is written."""
    stored = []
    for column in columns:
        if column.kind == "text":
            cells = table.column(column.name)
            cells = (cells.fill_nan(None) if cells.dtype.is_float() else cells).cast(pl.String)
        else:
            cells = pl.Series(table.values(column.name, column.kind, column.zone), nan_to_null=True)
        if column.kind == "date":
            cells = as_datetimes(cells)
        if column.zone:  # which leaves the export to convert them
            cells = _in_utc(cells, column.zone)
        stored.append(cells.alias(column.name))
    return pl.DataFrame(stored or {"row": range(len(table))})


def _in_utc(wall: pl.Series, zone: str) -> pl.Series:
    """Times on a zone's clock as moments in UTC. A skipped one gets the earlier offset."""

    def in_zone(times: pl.Series) -> pl.Series:
        return times.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")

    hour = pl.Series([np.timedelta64(3_600_000, "ms")])
    return in_zone(wall).fill_null(in_zone(wall - hour) + hour).dt.convert_time_zone("UTC")


def run_onnx(content: bytes, rows: pl.DataFrame) -> Outputs:
    """Each column of the outputs."""
    runtime = import_extra("onnxruntime", "onnx")
    feed = {}
    for cells in rows:
        if cells.dtype == pl.String:
            feed[cells.name] = cells.fill_null("").to_numpy()[:, None]
        else:
            numbers = cells.dt.epoch("ms") / 1e3 if cells.dtype == pl.Datetime else cells
            feed[cells.name] = numbers.to_numpy()[:, None]
    session = runtime.InferenceSession(content, providers=["CPUExecutionProvider"])
    return [column for array in session.run(None, feed) for column in np.atleast_2d(array.T)]


def run_duckdb(query: str, rows: pl.DataFrame) -> Outputs:
    """Each column that the query adds."""
    duckdb = import_extra("duckdb", "sql")
    settings = {"autoinstall_known_extensions": False, "threads": 1}  # quicker, for a few rows
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config=settings) as database:
        rows.write_parquet(path := Path(folder, "rows.parquet"))
        database.read_parquet(str(path)).create(TABLE)
        database.execute("PRAGMA disable_optimizer")  # which is most of the time, for a few rows
        database.execute(f"CREATE TABLE scored AS {query}")
        scored = database.table("scored")
        added = ", ".join(f"#{n + 1}" for n in range(rows.width, len(scored.columns)))
        return [*zip(*scored.project(added).fetchall(), strict=True)]


def run_sqlite(query: str, rows: pl.DataFrame) -> Outputs:
    """Each column that the query adds."""
    names = ", ".join(map(Dialect().identifier, rows.columns))
    cells = rows.with_columns(pl.col(pl.Datetime).dt.to_string("iso")).rows()
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(f'CREATE TABLE "{TABLE}" ({names})')
        database.executemany(f'INSERT INTO "{TABLE}" VALUES ({",".join("?" * rows.width)})', cells)
        return [*zip(*database.execute(query), strict=True)][rows.width :]


def run_lightgbm(text: str, model: Model, table: Table) -> Outputs:
    """Each column of the outputs, once the caller has done what LightGBM leaves out."""
    lightgbm = load_lightgbm()

    scores = np.asarray(lightgbm.Booster(model_str=text).predict(model.encode(table)))
    if model.outcome.floor is not None:
        scores = np.maximum(scores, model.outcome.floor)
    if model.outcome.exposure:
        scores = scores * model.outcome.exposures(table)
    return output_columns(model.outcome, scores).get_columns()
