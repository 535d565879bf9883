"""The real runtimes, each as a function from a model and a frame to the columns that it adds."""

import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl
import pytest

TABLE = 'new "rows"; --'
QUOTED = '"new ""rows""; --"'


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def query_of(model, dialect, folder):
    model.export(folder / "m.sql", dialect=dialect, table=TABLE, check=False)
    return (folder / "m.sql").read_text("utf-8")


def added_by(cursor, frame):
    """The query's own columns, once it is seen to give the table's too."""
    names, rows = [column[0] for column in cursor.description], cursor.fetchall()
    assert names[: frame.width] == frame.columns and len(rows) == len(frame)
    return dict([*zip(names, zip(*rows, strict=True), strict=True)][frame.width :])


@pytest.fixture(scope="session")
def postgres_server():
    """A connection to a new server on loopback."""
    psycopg = pytest.importorskip("psycopg")
    programs = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if programs is None:
        pytest.skip("PostgreSQL is not installed: .ci/run installs it")
    user = "postgres" if os.geteuid() == 0 else None  # the server refuses to run as root
    with tempfile.TemporaryDirectory() as folder, socket.socket() as free:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [programs.with_name(program), "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        free.bind(("127.0.0.1", 0))
        port, password = free.getsockname()[1], os.urandom(16).hex()
        free.close()
        Path(folder, "password").write_text(password)
        login = ["-U", "tests", "-A", "password", f"--pwfile={folder}/password"]
        run("initdb", *login, "-E", "UTF8", "--no-locale", "--no-sync")
        run("pg_ctl", "start", "-w", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k {folder} -F")
        try:
            address = f"postgresql://tests:{password}@127.0.0.1:{port}/postgres"
            with psycopg.connect(address, autocommit=True) as connection:
                connection.execute("SET jit = off; SET TIME ZONE 'Asia/Tokyo'")
                yield connection
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


@pytest.fixture
def postgres(postgres_server, tmp_path):
    types = {pl.String: "text", pl.Boolean: "boolean", pl.Date: "date", pl.Float32: "real"}
    types |= {pl.Float64: "float8", pl.Int64: "bigint", pl.Int32: "integer"}
    types[pl.Duration("us")] = "interval"

    def kind(dtype):
        if dtype == pl.Datetime:
            return "timestamptz" if dtype.time_zone else "timestamp"
        return types[dtype]

    def run(model, frame):
        columns = ", ".join(f"{quoted(name)} {kind(dtype)}" for name, dtype in frame.schema.items())
        with postgres_server.transaction(force_rollback=True), postgres_server.cursor() as cursor:
            cursor.execute(f"CREATE TABLE {QUOTED} ({columns})")
            with cursor.copy(f"COPY {QUOTED} FROM STDIN") as copy:
                for row in frame.rows():
                    copy.write_row(row)
            return added_by(cursor.execute(query_of(model, "postgres", tmp_path)), frame)

    return run


@pytest.fixture
def duckdb(tmp_path):
    library = pytest.importorskip("duckdb")

    def run(model, frame):
        with library.connect() as database:
            database.register("given", frame.to_arrow())
            database.execute(f"CREATE TABLE {QUOTED} AS FROM given; SET TimeZone = 'Asia/Tokyo'")
            found = database.sql(query_of(model, "duckdb", tmp_path)).arrow().read_all()
        assert found.column_names[: frame.width] == frame.columns
        return found.drop_columns(frame.columns).to_pydict()

    return run


@pytest.fixture
def sqlite(tmp_path):
    def run(model, frame):
        rows = frame.with_columns(pl.col(pl.Date, pl.Datetime).dt.to_string("iso"))
        rows = rows.with_columns(pl.col(pl.Datetime).cast(pl.String)).rows()
        with closing(sqlite3.connect(":memory:")) as database:
            database.execute(f"CREATE TABLE kept ({', '.join(map(quoted, frame.columns))})")
            database.executemany(f"INSERT INTO kept VALUES ({','.join('?' * frame.width)})", rows)
            database.execute(f"CREATE VIEW {QUOTED} AS SELECT * FROM kept")
            return added_by(database.execute(query_of(model, "sqlite", tmp_path)), frame)

    return run


@pytest.fixture
def onnx(tmp_path):
    runtime, library = pytest.importorskip("onnxruntime"), pytest.importorskip("onnx")

    def cells(series, kind):
        if kind == "tensor(string)":
            return series.cast(pl.String).fill_null("")
        if series.dtype == pl.String:
            return series.replace_strict({"yes": 1.0, "no": 0.0}, default=None)
        return series.dt.epoch("s") / 1 if series.dtype.is_temporal() else series.cast(pl.Float64)

    def run(model, frame):
        model.export(tmp_path / "m.onnx", check=False)
        library.checker.check_model(tmp_path / "m.onnx", full_check=True)
        session = runtime.InferenceSession(tmp_path / "m.onnx")
        feed = {
            i.name: cells(frame[i.name], i.type).to_numpy()[:, None] for i in session.get_inputs()
        }
        assert [*feed] == [*model.feature_names_in_]
        added = {"prediction": session.run(["prediction"], feed)[0]}
        if model.outcome.classes:
            names = [f"probability_{label}" for label in model.classes_]
            added |= zip(names, np.transpose(session.run(["probabilities"], feed)[0]), strict=True)
        return added

    return run


@pytest.fixture(params=["onnx", "duckdb", "sqlite", "postgres"])
def runtime(request):
    return request.getfixturevalue(request.param)
