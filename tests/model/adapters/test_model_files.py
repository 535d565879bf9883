"""The model files that people have, and the kinds of model in them."""

import pickle

import joblib
import lightgbm
import numpy as np
import onnx
import pandas as pd
import pytest
import xgboost
from skl2onnx import to_onnx
from sklearn import ensemble, linear_model, neighbors, svm
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import stayfit
from stayfit.model.outcome import Outcome
from stayfit.model.scorers import as_scorer
from stayfit.table.table import open_table

catboost = pytest.importorskip("catboost")
pytest.importorskip("onnxruntime")

RNG = np.random.default_rng(0)
X = pd.DataFrame({"pay (€)": RNG.normal(size=301), "2nd-job": RNG.integers(4, size=301)})
VALUE = (X.sum(axis=1) + RNG.normal(size=301)).to_numpy()
Y, ARRAY = np.digitize(VALUE, [1, 2.5]), X.to_numpy("f4")
NUMBER, THREE = Outcome("regression", "squared"), Outcome("multiclass", "log_loss", (0, 1, 2))
QUIET = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}


def predict(model, outcome, data=X):
    return as_scorer(model).predict(open_table(data), outcome)


@pytest.fixture
def export(tmp_path):
    def write(model, sample=ARRAY[:1], change=lambda graph: None, **options):
        proto = to_onnx(model, sample, options=options or None)
        change(proto.graph)
        onnx.save(proto, tmp_path / "m.onnx")
        return tmp_path / "m.onnx"

    return write


@pytest.mark.parametrize("zipmap", [True, False])
@pytest.mark.parametrize("labels", [["low", "mid", "high"], [7, 3, 5]])
@pytest.mark.parametrize(
    "model", [linear_model.LogisticRegression(), neighbors.KNeighborsClassifier()]
)
def test_onnx_classes_are_read_whatever_the_order_of_the_outputs(model, labels, zipmap, export):
    model.fit(ARRAY, np.array(labels)[Y])
    path = export(model, change=lambda graph: graph.output.reverse(), zipmap=zipmap)
    assert as_scorer(path).classes == sorted(labels)
    found = predict(path, Outcome("multiclass", "log_loss", tuple(sorted(labels))))
    np.testing.assert_allclose(found.scores, model.predict_proba(ARRAY), atol=1e-5)
    np.testing.assert_array_equal(model.classes_[found.decided], model.predict(ARRAY))


def test_onnx_margins_leaves_and_spreads_are_not_taken_for_the_prediction(export):
    model = svm.LinearSVC().fit(ARRAY, Y)
    found = predict(export(model), THREE)
    assert found.labels_only and (found.decided == model.predict(ARRAY)).all()
    forest = ensemble.RandomForestRegressor(3, max_depth=3).fit(ARRAY, VALUE)
    ridge = linear_model.BayesianRidge().fit(ARRAY, VALUE)
    for model, options in ((forest, {"decision_leaf": True}), (ridge, {"return_std": True})):
        path = export(model, **options)
        assert as_scorer(path).adapter.is_regressor
        np.testing.assert_allclose(predict(path, NUMBER).scores, model.predict(ARRAY), atol=1e-5)


@pytest.mark.parametrize("size", [1, 64])
def test_onnx_with_renamed_inputs_a_fixed_batch_and_whole_numbers(size, export):
    def fix(graph):
        for entry in graph.input:
            entry.type.tensor_type.shape.dim[0].dim_value = size

    respelt = X.rename(columns={"pay (€)": "pay____"})  # skl2onnx takes no brackets
    columns = make_column_transformer((StandardScaler(), list(respelt)))
    model = make_pipeline(columns, linear_model.Ridge()).fit(respelt, VALUE)
    path = export(model, respelt[:1].astype({"pay____": "f4"}), fix)
    assert as_scorer(path).adapter.names != list(X)
    found = predict(path, NUMBER, X[X.columns[::-1]]).scores
    np.testing.assert_allclose(found, model.predict(respelt), atol=1e-5)
    for cell, message in ((np.nan, "is blank in row 5"), (0.5, 'holds "0.5" in row 5')):
        rows = X.assign(**{"2nd-job": np.where(X.index == 4, cell, X["2nd-job"])})
        with pytest.raises(stayfit.InputError, match=f'"2nd-job" {message}.*whole numbers'):
            predict(path, NUMBER, rows)


def test_classes_that_are_each_set_against_the_rest_get_shares():
    ova = lightgbm.LGBMClassifier(objective="multiclassova", n_estimators=5, verbose=-1)
    each = catboost.CatBoostClassifier(5, loss_function="MultiClassOneVsAll", **QUIET)
    for model in (ova, make_pipeline(StandardScaler(), ova), each):
        own = model.fit(X, Y).predict_proba(X)
        np.testing.assert_allclose(predict(model, THREE).scores, own / own.sum(1, keepdims=True))


def test_an_xgboost_file_stops_where_the_model_that_saved_it_does(tmp_path):
    model = xgboost.XGBClassifier(early_stopping_rounds=3, objective="multi:softmax")
    model.fit(X[:200], Y[:200], eval_set=[(X[200:], Y[200:])], verbose=False)
    model.save_model(tmp_path / "m.ubj")
    path = (tmp_path / "m.ubj").rename(tmp_path / "model.bin")
    np.testing.assert_allclose(predict(path, THREE).scores, model.predict_proba(X), atol=1e-6)
    booster = model.get_booster()
    booster.save_model(tmp_path / "m.json")
    found = predict(tmp_path / "m.json", THREE).decided
    np.testing.assert_array_equal(found, booster.predict(xgboost.DMatrix(X)))


@pytest.mark.parametrize("name", ["x.json", "x.ubj", "c.cbm", "c.json"])
def test_a_cut_off_file_is_refused(name, tmp_path):
    path = tmp_path / name
    if name.startswith("x"):
        xgboost.XGBRegressor(n_estimators=3).fit(X, VALUE).save_model(path)
    else:
        catboost.CatBoostRegressor(3, **QUIET).fit(X, VALUE).save_model(str(path), name[2:])
    content = path.read_bytes()
    for length in np.linspace(0, len(content.rstrip()) - 1, 40).astype(int):
        path.write_bytes(content[:length])
        with pytest.raises(stayfit.InputError, match="cut off"):
            as_scorer(path)


def test_a_pickle_is_not_opened_and_the_message_says_what_to_do(tmp_path):
    model = linear_model.Ridge().fit(X, VALUE)
    (tmp_path / "model").write_bytes(pickle.dumps(model))
    joblib.dump(model, tmp_path / "m.joblib", compress=3)
    for name in ("model", "m.joblib"):
        with pytest.raises(stayfit.InputError, match=r"pickle.*runs.*code.*joblib\.load"):
            as_scorer(tmp_path / name)


@pytest.mark.parametrize(
    "model",
    [
        lightgbm.LGBMRegressor(),
        xgboost.XGBRegressor(),
        catboost.CatBoostRegressor(),
        make_pipeline(StandardScaler(), linear_model.Ridge()),
    ],
)
def test_a_model_that_is_not_fitted_is_refused(model):
    with pytest.raises(stayfit.InputError, match="not fitted"):
        as_scorer(model)
