"""What an export refuses, how it checks itself, and its command."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from samples import untimed
from sklearn.linear_model import LogisticRegression

import stayfit
from stayfit.export import export, sql_trees
from stayfit.table.schema import Schema

V1 = Path(__file__).parents[1] / "model/saved/v1"
QUICK = {"target": "y", "trials": 1, "space": {"rounds": [10]}}


@pytest.fixture(scope="module")
def model():
    return stayfit.tune(untimed(600), **QUICK).model


@pytest.mark.parametrize(
    ("name", "dialect", "runtime"),
    [
        ("m.onnx", None, "onnxruntime"),
        ("m.sql", None, "duckdb"),
        ("m.sql", "sqlite", "sqlite3"),
        ("m.sql", "postgresql", "duckdb"),
        ("m.txt", None, "lightgbm"),
    ],
)
def test_an_export_checks_itself_on_made_up_rows_or_a_table(
    model, tmp_path, name, dialect, runtime
):
    pytest.importorskip(runtime)
    for check, rows in ((True, 500), (untimed(70, 1), 70)):
        written = model.export(tmp_path / name, dialect=dialect, check=check)
        assert (written.runtime, written.rows) == (runtime, rows) and written.difference < 1e-12
        assert written.size == (tmp_path / name).stat().st_size


def test_an_export_that_is_off_by_one_bit_in_its_thresholds_is_not_written(model, cli, monkeypatch):
    def nudged(forest, *rest):
        lower = np.nextafter(forest.threshold, -np.inf)
        return sql_trees.forest_sql(replace(forest, threshold=lower), *rest)

    monkeypatch.setattr("stayfit.export.sql_expressions.forest_sql", nudged)
    Path("m.sql").write_text("earlier")
    with pytest.raises(stayfit.StayfitError, match=r"differs from the model in row \d+"):
        model.export("m.sql")
    assert [path.read_text() for path in Path().iterdir()] == ["earlier"]


def test_a_check_finds_one_row_whose_spelling_only_stayfit_forgives(model, tmp_path):
    rows = untimed(9_000, 1)
    rows = rows.with_columns(rows["region"].scatter(4_321, "south."))
    with pytest.raises(stayfit.StayfitError, match="in row 4,322 of the table"):
        model.export(tmp_path / "m.sql", check=rows)


def test_without_its_runtime_an_export_is_written_and_says_so(model, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "find_spec", lambda name: None)
    with pytest.raises(stayfit.StayfitError, match="needs onnxruntime, which is not installed"):
        model.export(tmp_path / "m.onnx", check=untimed(10))
    assert not any(tmp_path.iterdir())
    written = model.export(tmp_path / "m.onnx")
    assert "not checked" in repr(written) and "pip install onnxruntime" in repr(written)
    assert written.path.stat().st_size == written.size > 0


@pytest.mark.parametrize(
    ("stored", "name", "options", "message"),
    [
        ("linked", "m.onnx", {}, "linked tables.*stayfit predict"),
        ("held-binary", "m.txt", {}, "one sum of trees.*.onnx or .sql, or refresh it"),
        ("linear", "m.txt", {}, '"linear". Export it as .onnx or .sql.'),
        ("linear", "m.pmml", {}, "End it in .onnx"),
        ("linear", "m.onnx", {"dialect": "duckdb"}, "for a .sql file"),
        ("linear", "m.sql", {"dialect": "postgre"}, 'Did you mean "postgres"'),
        ("linear", "m.sql", {"table": "a..b"}, "table must be a name"),
        ("linear", "m.sql", {"check": {"other": [1]}}, "which the model reads"),
    ],
)
def test_a_refusal_gives_the_reason_and_the_way_out(tmp_path, stored, name, options, message):
    with pytest.raises(stayfit.InputError, match=message):
        stayfit.load(V1 / f"{stored}.stayfit").export(tmp_path / name, **options)
    assert not any(tmp_path.iterdir())


def test_another_librarys_learner_is_refused(tmp_path):
    options = {"learner": LogisticRegression(), "space": {"alpha": [1.0]}}
    learnt = stayfit.tune(untimed(300), **QUICK | options).model
    with pytest.raises(stayfit.InputError, match="without learner="):
        learnt.export(tmp_path / "m.onnx")


@pytest.mark.parametrize(
    "dialect", ["bigquery", "snowflake", "databricks", "mysql", "trino", "tsql"]
)
def test_other_dialects_parse_and_are_called_untested(tmp_path, dialect):
    sqlglot = pytest.importorskip("sqlglot")
    model = stayfit.load(V1 / "trees-binary.stayfit")
    written = model.export(tmp_path / "m.sql", dialect=dialect, table="shop.rows", check=False)
    query = sqlglot.parse_one(written.path.read_text(), read=dialect)
    assert query.named_selects[1] == "prediction" and "untested" in written.notes[-1]
    assert ("shop", "rows") in [(t.db, t.name) for t in query.find_all(sqlglot.exp.Table)]


def test_a_long_query_names_a_max_leaves_that_would_fit(model, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "WAREHOUSE_BYTES", 14_000)
    (note,) = model.export(tmp_path / "m.sql", check=False).notes
    leaves = int(re.search(r"max_leaves=(\d+)", note)[1])
    assert 0 < leaves < model.predictor.leaves


def test_a_column_named_prediction_keeps_its_name(model, tmp_path):
    first, *others = model.schema.columns
    renamed = replace(model, schema=Schema((replace(first, name="prediction"), *others)))
    assert '"probability_yes_2"' in renamed.export(tmp_path / "m.sql").path.read_text()
    pytest.importorskip("onnxruntime")
    assert renamed.export(tmp_path / "m.onnx").difference < 1e-12


def test_the_command_checks_on_a_file_and_replaces_nothing_unasked(model, cli):
    model.save("m.stayfit")
    untimed(40, 1).write_csv("rows.csv", separator=";")
    arguments = "export", "m.stayfit", "m.sql", "--dialect", "sqlite", "--check", "rows.csv"
    run = cli(*arguments)
    assert run.code == 0 and "In sqlite3, on 40 rows" in run.out
    assert "--overwrite" in cli(*arguments).err
    assert json.loads(cli(*arguments, "--overwrite", "--json").out)["path"] == "m.sql"
    Path("rows.csv").rename("rows.txt")
    assert cli("export", "m.stayfit", "rows.txt", "--check", "rows.txt", "--overwrite").code == 2
    assert len(pl.read_csv("rows.txt")) == 40
