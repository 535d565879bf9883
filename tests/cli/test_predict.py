import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import stayfit


@pytest.fixture(scope="module")
def rows(flights):
    rows = flights.select("carrier", "origin", "hour", "distance", "temp", "humid", "late")
    return rows.sample(4000, seed=0, shuffle=True).with_columns(
        late=pl.when("late").then(pl.lit("yes")).otherwise(pl.lit("no")),
        origin=pl.col("origin").replace({"JFK": "007", "LGA": "NA"}),
    )


@pytest.fixture(scope="module")
def model(rows, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "m.stayfit"
    stayfit.refresh(rows.head(3000), target="late", trials=1, rules=False).model.save(path)
    return path


@pytest.fixture
def batch(rows, cli):
    batch = rows.tail(1000).drop("late")
    batch.write_csv("new.csv")
    return batch


@pytest.mark.parametrize("out", [None, "s.csv", "s.tsv", "s.parquet"])
def test_the_rows_come_back_in_order_with_the_models_answers(cli, model, batch, out):
    run = cli("predict", model, "new.csv", *(["--out", out] if out else []))
    assert (run.code, run.err) == (0, "")
    if out == "s.parquet":
        scored = pl.read_parquet(out)
    else:
        scored = pl.read_csv(out or run.out.encode(), separator="\t" if out == "s.tsv" else ",")
    assert scored.columns == [*batch.columns, "prediction", "probability_no", "probability_yes"]
    assert scored.select(batch.columns).equals(batch)
    assert scored["prediction"].to_list() == stayfit.load(model).predict(batch).tolist()
    assert np.array_equal(scored[:, -2:], stayfit.load(model).predict_proba(batch))


def test_cells_come_back_as_written_and_a_users_column_is_kept(cli, model):
    Path("new.csv").write_text(
        "Title\n\nCARRIER;origin;hour;distance;temp;humid;due;prediction\n"
        "ua;007;09;1.200;-3,50;n/a;03/04/2026;=1+1\n"
    )
    run = cli("predict", model, "new.csv")
    head, row = csv.reader(io.StringIO(run.out))
    assert row[:8] == ["ua", "007", "09", "1.200", "-3,50", "n/a", "03/04/2026", "'=1+1"]
    assert head[7:] == ["prediction", "prediction_2", "probability_no_2", "probability_yes_2"]
    assert "prediction_2" in run.err
    clean = {"carrier": "UA", "origin": "007", "hour": 9, "distance": 1200, "temp": -3.5}
    assert float(row[-1]) == stayfit.load(model).predict_proba(clean | {"humid": None})[0, 1]


def test_a_model_of_numbers_adds_one_column(cli, rows, batch):
    model = stayfit.tune(rows.drop("late"), target="temp", trials=1).model
    model.save("m.stayfit")
    table = json.loads(cli("predict", "m.stayfit", "new.csv", "--json").out)["table"]
    assert list(table[0]) == [*batch.columns, "prediction"]
    assert [row["prediction"] for row in table] == model.predict(batch).tolist()


def test_a_file_without_rows_gives_a_header(cli, model, batch):
    batch.clear().write_csv("new.csv")
    assert cli("predict", model, "new.csv").out.count("\n") == 1


def test_a_broken_column_stops_the_scoring_unless_told(cli, model, batch):
    batch.with_columns(pl.col("distance") * 1609).write_csv("new.csv")
    run = cli("predict", model, "new.csv", "--out", "s.csv")
    assert (run.code, run.out) == (3, "")
    assert '"distance"' in run.err
    run = cli("predict", model, "new.csv", "--out", "s.csv", "--json", "--exit-zero")
    assert (run.code, json.loads(run.out)["dropped"]) == (0, ["distance"])
    assert not Path("s.csv").exists()
    Path("c.toml").write_text('no_check = true\nout = "s.csv"')
    assert cli("predict", model, "new.csv", "--config", "c.toml").code == 0
    assert len(pl.read_csv("s.csv")) == len(batch)


def test_a_small_batch_is_stopped_by_a_sure_fault_and_told_of_a_doubtful_one(cli, model, batch):
    batch[:20].with_columns(pl.col("distance") / 1000).write_csv("new.csv")
    assert cli("predict", model, "new.csv").code == 3
    batch[:60].with_columns(carrier=pl.lit("AA")).write_csv("new.csv")
    run = cli("predict", model, "new.csv", "--json")
    assert run.code == 0 and '"carrier" in new.csv may be broken' in run.err
    assert list(json.loads(run.out)["suspects"]) == ["carrier"]


def test_a_missing_column_or_a_bad_cell_is_bad_input(cli, model, batch):
    batch.drop("hour").write_csv("new.csv")
    run = cli("predict", model, "new.csv")
    assert (run.code, run.out) == (2, "")
    assert 'no column "hour"' in run.err
    batch.with_columns(batch["hour"].cast(pl.String).scatter(700, "noon")).write_csv("new.csv")
    run = cli("predict", model, "new.csv")
    assert (run.code, run.out) == (2, "")
    assert '"noon" in row 701 (line 702)' in run.err


def test_only_an_earlier_output_is_replaced_and_only_when_asked(cli, model, batch):
    Path("s.csv").write_text("earlier")
    for flags in (["s.csv"], ["new.csv", "--overwrite"], ["s.xlsx"]):
        assert cli("predict", model, "new.csv", "--out", *flags).code == 2
    assert Path("s.csv").read_text() == "earlier"
    assert pl.read_csv("new.csv").equals(batch)
    assert cli("predict", model, "new.csv", "--out", "s.csv", "--overwrite").code == 0
    assert len(pl.read_csv("s.csv")) == len(batch)


@pytest.mark.parametrize(
    "words",
    [
        "predict MODEL new.csv --out s.csv",
        "drift MODEL new.csv",
        "monitor MODEL new.csv",
        "compare labelled.csv --baseline MODEL --candidate MODEL",
        "export MODEL m.sql --dialect sqlite",
    ],
)
def test_a_command_that_does_not_train_imports_no_training_library(model, rows, batch, words):
    rows.tail(1000).write_csv("labelled.csv")
    script = "import sys, stayfit.cli as c; assert c.main(sys.argv[1:]) == 0; print(*sys.modules)"
    arguments = [model if word == "MODEL" else word for word in words.split()]
    command = [sys.executable, "-c", script, *arguments]
    modules = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert not {"sklearn", "scipy.stats", "lightgbm", "pandas", "optuna"} & set(modules)
