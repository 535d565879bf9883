"""Real trees of other libraries, carried inside a stayfit model."""

import tracemalloc

import lightgbm
import numpy as np
import polars as pl
import pytest
import xgboost
from samples import FEATURES, blank, untimed
from sklearn import ensemble
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import stayfit
from stayfit.learning.boosting import link_of
from stayfit.learning.labelled import label
from stayfit.model.predictors.bag import Bag, Generation
from stayfit.model.scorers import as_scorer
from stayfit.table.schema import fit_schema
from stayfit.table.table import open_table
from stayfit.tuning.foreign_trees import rewrite_trees


def table(rows, seed, task):
    frame = blank(blank(untimed(rows, seed, task), "b", 0.2), "region", 0.05)
    codes = pl.col("y") if task == "regression" else pl.col("y").rank("dense") - 1
    frame = frame.with_columns(pl.col("d").round(), (pl.col("a") - 5).round())  # splits at zero
    return frame.with_columns(codes).to_pandas().astype({"region": "category"})


def after(step, learner):
    numbers = make_pipeline(SimpleImputer(), step)
    parts = make_column_transformer((numbers, FEATURES[:4]), (OneHotEncoder(), ["region"]))
    return make_pipeline(parts, learner)


def build(kind, task):
    role = "Regressor" if task == "regression" else "Classifier"
    if kind == "lightgbm":
        return getattr(lightgbm, f"LGBM{role}")(n_estimators=15, verbosity=-1, n_jobs=1)
    if kind == "xgboost":
        return getattr(xgboost, f"XGB{role}")(n_estimators=15, enable_categorical=True, n_jobs=1)
    if kind == "histogram":
        return getattr(ensemble, f"HistGradientBoosting{role}")(max_iter=15)
    step = PCA() if kind == "mixing" else StandardScaler()
    learner = "RandomForest" if kind == "forest" else "GradientBoosting"
    return after(step, getattr(ensemble, learner + role)(n_estimators=15))


def rewritten(model, rows, schema):
    forest = rewrite_trees(as_scorer(model), rows, schema, 100_000)
    return forest and Bag((Generation((forest,)),), link_of(rows.outcome))


def carried(kind, task, without=(), **options):
    old = table(800, 0, task)
    model = build(kind, task).fit(old[FEATURES], old["y"])
    rows = label(open_table(table(3_000, 1, task)), {"target": "y", **options})
    schema, _ = fit_schema(rows.table, ["y", *without])
    return model, schema, rewritten(model, rows, schema)


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
@pytest.mark.parametrize("kind", ["lightgbm", "xgboost", "histogram", "pipeline"])
def test_the_rewritten_trees_give_the_librarys_scores_on_new_rows(kind, task):
    model, schema, trees = carried(kind, task)
    new = table(1_000, 2, task)[FEATURES]
    expected = model.predict(new) if task == "regression" else model.predict_proba(new)
    features = schema.encode(open_table(new))
    found = trees.predict(features)
    assert (
        np.isclose(found, expected[:, 1] if task == "binary" else expected, atol=1e-4).mean() > 0.99
    )


def predictor_of(model, frame):
    """What the trees that are rewritten on ``frame`` predict for a table, or None."""
    rows = label(open_table(frame), {"target": "y"})
    schema, _ = fit_schema(rows.table, ["y"])
    trees = rewritten(model, rows, schema)
    return trees and (lambda new: trees.predict(schema.encode(open_table(new))))


@pytest.mark.parametrize("kind", ["lightgbm", "xgboost", "pipeline"])
def test_splits_beyond_the_range_of_todays_rows_are_kept(kind):
    old, now = table(800, 0, "regression"), table(3_000, 1, "regression")
    model = build(kind, "regression").fit(old[FEATURES], old["y"])
    predict, new = predictor_of(model, now[now["c"].between(0.7, 2)]), now[FEATURES]
    assert np.isclose(predict(new), model.predict(new), atol=1e-4).mean() > 0.99


def test_trees_that_take_zero_for_missing_are_not_carried():
    old = table(800, 0, "regression")
    model = build("lightgbm", "regression").set_params(zero_as_missing=True)
    assert predictor_of(model.fit(old[["c"]], old["y"]), old) is None


def test_a_wide_one_hot_pipeline_is_carried_without_being_made_dense(monkeypatch):
    monkeypatch.setattr("stayfit.tuning.foreign_trees.MAX_CELLS", 30_000)
    shop = np.random.default_rng(0).integers(200, size=20_000)
    frame = pl.DataFrame({"shop": [f"s{k}" for k in shop], "y": shop**2 / 7}).to_pandas()
    model = make_pipeline(OneHotEncoder(), ensemble.GradientBoostingRegressor(n_estimators=10))
    model.fit(frame[["shop"]], frame["y"])
    predictor_of(model, frame[:3_000])  # imports and compiles
    tracemalloc.start()
    predict = predictor_of(model, frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000 * 200 * 8 / 2
    np.testing.assert_allclose(predict(frame), model.predict(frame[["shop"]]))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("mixing", {}),
        ("forest", {}),
        ("lightgbm", {"without": ["a"]}),
        ("lightgbm", {"monotone": {"a": 1}}),
    ],
)
def test_trees_that_cannot_be_carried_are_not(kind, options):
    assert carried(kind, "binary", **options)[2] is None


def test_a_model_with_foreign_trees_saves_and_serves_as_the_next_baseline(tmp_path):
    old, data = table(800, 0, "binary"), table(3_000, 1, "binary")
    baseline = build("xgboost", "binary").fit(old[FEATURES], old["y"])
    model = stayfit.tune(data, target="y", baseline=baseline, trials=1).model
    assert len(model.predictor.generations[1].members[0].roots) == 15
    model.save(tmp_path / "m.stayfit")
    assert (stayfit.load(tmp_path / "m.stayfit").scores(old) == model.scores(old)).all()
    assert stayfit.tune(data, baseline=tmp_path / "m.stayfit", trials=1).model.classes_.size == 2
