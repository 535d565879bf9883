import datetime as dt
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import lightgbm
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import blank, untimed
from sklearn.metrics import get_scorer, roc_auc_score

import stayfit
from stayfit.model.outcome import fit_outcome
from stayfit.model.predictors.trees import Trees
from stayfit.options import Problem
from stayfit.table.table import open_table

DATA = blank(untimed(2000), "b", 0.1).with_columns(
    key=pl.int_range(2000),
    note=pl.format("n{}", pl.int_range(2000)),
    same=1,
    void=None,
    flag=pl.col("c") > 1,
    grade=pl.int_range(2000).mod(3).cast(pl.String),
)


@pytest.fixture(scope="module")
def tuning():
    return stayfit.tune(DATA, target="y", trials=1)


def test_useless_columns_are_left_out_with_a_reason(tuning):
    assert tuning.left_out == {
        "key": "an identifier",
        "note": "an identifier or free text",
        "same": "constant",
        "void": "empty",
    }
    assert tuning.model.feature_names_in_.tolist() == [
        "a",
        "b",
        "c",
        "d",
        "region",
        "flag",
        "grade",
    ]


def test_every_form_of_the_same_rows_gives_the_same_scores(tuning):
    model, rows = tuning.model, DATA[:100]
    respelt = rows.with_columns(
        " " + pl.col("region").str.to_uppercase(),
        pl.col("grade").cast(float),
        pl.col("b").fill_null(np.inf),
    )
    forms = [
        rows[:, ::-1],
        rows.to_pandas(),
        rows.to_arrow(),
        rows.to_dicts(),
        rows.rename(str.upper),
        respelt,
    ]
    for scores in map(model.predict_proba, forms):
        assert (scores == model.predict_proba(rows)).all()
    with ThreadPoolExecutor(4) as pool:
        singles = np.concatenate(
            [*pool.map(pickle.loads(pickle.dumps(model)).predict_proba, respelt.to_dicts())]
        )
    assert (singles == model.predict_proba(rows)).all()


def test_a_file_that_marks_missing_levels_scores_like_its_frame(tmp_path):
    data = blank(DATA, "region", 0.3)
    data.write_csv(path := tmp_path / "r.csv", null_value="NA")
    model = stayfit.tune(path, target="y", trials=1).model
    assert (model.predict_proba(path) == model.predict_proba(data)).all()


def test_a_missing_column_and_a_bad_cell_are_named(tuning):
    with pytest.raises(stayfit.InputError, match='no column "a"'):
        tuning.model.predict(DATA.drop("a").row(0, named=True))
    with pytest.raises(stayfit.InputError, match=r'"a".*"n/a\."'):
        tuning.model.predict(DATA.row(0, named=True) | {"a": "n/a."})


def test_it_works_in_scikit_learns_scorers(tuning):
    model, y = tuning.model, DATA["y"].to_numpy()
    assert get_scorer("roc_auc")(model, DATA, y) == roc_auc_score(
        y, model.predict_proba(DATA)[:, 1]
    )
    assert get_scorer("accuracy")(model, DATA, y) == np.mean(model.predict(DATA) == y)


def test_a_date_becomes_its_calendar_parts_and_no_prediction_is_negative():
    days = pl.date_range(dt.date(2020, 1, 1), dt.date(2024, 1, 1), eager=True)
    data = pl.DataFrame({"when": days, "y": (days.dt.weekday() > 5) * days.dt.month() * 1.5})
    model = stayfit.tune(data, target="y", trials=1).model
    assert model.feature_names_in_.tolist() == ["when"] and model.predict(data).min() >= 0
    assert model.predict([{"when": "2025-12-06"}, {"when": "2025-12-08"}]) == pytest.approx(
        [18, 0], abs=2
    )


@pytest.mark.parametrize(("target", "task"), [
    ([0, 1] * 50, "binary"), (["a", "b", "c"] * 50, "multiclass"),
    (list(range(10)) * 50, "multiclass"),
    (np.random.default_rng(0).poisson(3, 2000), "regression"), (np.arange(100) / 7, "regression"),
])  # fmt: skip
def test_the_task_is_inferred(target, task):
    assert fit_outcome(open_table({"y": target}), "y", Problem()).task == task


@given(st.integers(0, 10_000), st.sampled_from([1, 3]))
def test_stored_trees_predict_as_lightgbm_does(seed, classes):
    rng = np.random.default_rng(seed)
    x = np.column_stack([rng.normal(size=(700, 2)), rng.integers(40, size=700)])
    y = (x[:, 0] > 0) + (x[:, 2] % 3 == 0).astype(int)
    x[rng.random(x.shape) < [0.1, 0, 0.1]] = np.nan
    params = {"objective": "multiclass", "num_class": 3} if classes > 1 else {}
    params |= {"verbosity": -1, "num_threads": 1, "min_data_per_group": 5}
    booster = lightgbm.train(params, lightgbm.Dataset(x, y, categorical_feature=[2]), 4)
    x[:50, 1:], x[50:99, 2] = np.nan, 77
    trees = Trees(booster.model_to_string(), "softmax" if classes > 1 else "identity")
    assert trees.predict(x) == pytest.approx(booster.predict(x), abs=1e-12)


def test_importing_stayfit_loads_no_numeric_library_and_the_core_needs_no_pandas(tmp_path):
    script = """
import sys, stayfit, stayfit.cli
assert not {"numpy", "polars", "scipy", "lightgbm"} & set(sys.modules)
class Absent:
    def find_spec(self, name, *_):
        if name.partition(".")[0] in ("pandas", "pyarrow"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Absent())
stayfit.flights().head(4000).write_csv("f.csv")
sys.exit(stayfit.cli.main("refresh f.csv --batch f.csv --target late --trials 1".split()))
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=False).returncode == 0


def test_labels_keep_their_outer_spaces():
    rows = untimed(400).with_columns(y=" " + pl.col("y"))
    model = stayfit.tune(rows, target="y", trials=1).model
    assert model.classes_.tolist() == [" no", " yes"]
    assert stayfit.compare(untimed(400, 1), baseline=model, candidate=model).regressed == 0
