"""Real models of other libraries, as baselines."""

import lightgbm
import numpy as np
import pytest
from samples import FEATURES, blank, untimed
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import stayfit
from stayfit.model.outcome import Outcome
from stayfit.model.scorers import as_scorer
from stayfit.table.table import open_table

OLD, DATA, TEST = (
    untimed(n, seed).to_pandas().astype({"region": "category"})
    for seed, n in enumerate((700, 4000, 6000))
)
CODES = (OLD["y"] == "yes").astype(int)


def pipeline():
    parts = make_column_transformer((StandardScaler(), FEATURES[:4]), (OneHotEncoder(), ["region"]))
    return make_pipeline(parts, LogisticRegression()).fit(OLD[FEATURES], OLD["y"])


def build(kind, folder):
    """A model as it is passed, and its own library's probabilities of "yes" on the test rows."""
    x, test = OLD[FEATURES], TEST[FEATURES]
    if kind == "xgboost":
        model = (
            pytest.importorskip("xgboost")
            .XGBClassifier(n_estimators=20, max_depth=3, enable_categorical=True, n_jobs=1)
            .fit(x, CODES)
        )
    elif kind == "catboost":
        model = (
            pytest.importorskip("catboost")
            .CatBoostClassifier(
                30, cat_features=["region"], verbose=0, allow_writing_files=False, thread_count=1
            )
            .fit(x, OLD["y"])
        )
    elif kind in ("pipeline", "onnx"):
        model = pipeline()
    else:
        model = lightgbm.LGBMClassifier(n_estimators=30, verbosity=-1, n_jobs=1).fit(x, OLD["y"])
    expected = model.predict_proba(test)[:, 1]
    if kind == "onnx":
        pytest.importorskip("onnxruntime")
        sample = x[:1].astype(dict.fromkeys(FEATURES[:4], "float32") | {"region": object})
        exported = to_onnx(model, sample)
        (model := folder / "m.onnx").write_bytes(exported.SerializeToString())
    elif kind == "text":
        model.booster_.save_model(model := folder / "m.txt")
    return model.booster_ if kind == "booster" else model, expected


@pytest.mark.parametrize(
    "kind", ["lightgbm", "booster", "text", "xgboost", "catboost", "pipeline", "onnx"]
)
def test_a_foreign_baseline_is_scored_as_its_library_does_and_tied_to(kind, tmp_path):
    old, expected = build(kind, tmp_path)
    tied, free = (
        stayfit.tune(DATA, target="y", baseline=old, trials=2, penalty=p).model for p in (1.5, 0)
    )
    TEST.to_csv(tmp_path / "test.csv", index=False)
    for test in (TEST[TEST.columns[::-1]], tmp_path / "test.csv"):
        result = stayfit.compare(test, target="y", baseline=old, candidate=tied)
        assert result.metrics["baseline_log_loss"] == pytest.approx(
            log_loss(TEST["y"], expected), rel=1e-5
        )
    assert result.regressed < stayfit.compare(TEST, baseline=old, candidate=free).regressed
    tied.save(tmp_path / "m.stayfit")
    batch = blank(untimed(900, 9), "a").to_pandas().astype({"region": "category"})
    run = stayfit.refresh(DATA, target="y", baseline=old, batch=batch, trials=1, rules=False)
    assert run.verdict == "pass" and "a" not in run.model.feature_names_in_
    assert any("cannot score the batch" in note for note in run.notes) == (
        kind in ("pipeline", "onnx")
    )


@pytest.mark.parametrize("form", ["predict", "predict_proba"])
def test_bare_predictions_are_tied_to(form):
    old = pipeline()
    models = [
        stayfit.tune(DATA, target="y", baseline=getattr(old, form)(DATA), trials=2, penalty=p).model
        for p in (1.5, 0)
    ]
    tied, free = (stayfit.compare(TEST, baseline=old, candidate=model) for model in models)
    assert tied.regressed < 0.9 * free.regressed


def test_monotone_constraints_are_inherited_from_lightgbm_and_xgboost():
    xgboost = pytest.importorskip("xgboost")
    models = (
        lightgbm.LGBMClassifier(monotone_constraints=[1, -1], verbosity=-1),
        xgboost.XGBClassifier(monotone_constraints="(1,-1)"),
    )
    for model in models:
        old = model.set_params(n_estimators=5).fit(OLD[["a", "b"]], CODES)
        tuned = stayfit.tune(DATA, target="y", baseline=old, trials=1).model
        assert tuned.info["options"]["monotone"] == {"a": 1, "b": -1}


def test_a_cut_off_lightgbm_text_is_refused_at_any_length(tmp_path):
    path, _ = build("text", tmp_path)
    text = path.read_bytes()
    for length in np.linspace(0, len(text) - 9, 25).astype(int):
        path.write_bytes(text[:length])
        with pytest.raises(stayfit.InputError, match="cut off"):
            stayfit.compare(TEST, target="y", baseline=path, candidate=path)


def booster_on(features, **params):
    params = {"objective": "binary", "verbosity": -1, "num_threads": 1} | params
    return lightgbm.train(params, lightgbm.Dataset(features, CODES), 10)


@pytest.mark.parametrize("labels", [(0, 1), ("no", "yes"), (False, True), ("good", "bad")])
def test_a_booster_gives_the_label_1_and_positive_names_it_only_where_that_is_open(labels):
    booster = booster_on(OLD[FEATURES[:4]])
    test = TEST.assign(y=np.where(TEST["y"] == "yes", labels[1], labels[0]))
    result = stayfit.compare(
        test, target="y", baseline=booster, candidate=booster, positive=min(labels)
    )
    truth = log_loss(TEST["y"], booster.predict(TEST[FEATURES[:4]]))
    assert result.metrics["baseline_loss"] == pytest.approx(truth)


@pytest.mark.parametrize("form", ["booster", "string", "file"])
def test_a_boosters_task_constraints_and_numbered_levels_are_found(form, tmp_path):
    features = OLD[["a", "b"]].assign(shop=(OLD["c"].rank() // 200 * 7).astype("category"))
    booster = booster_on(features, mc=[1, -1, 0])
    booster.save_model(path := tmp_path / "m.txt")
    forms = {"booster": booster, "string": lightgbm.Booster(model_str=path.read_text())}
    scorer = as_scorer(forms.get(form, path))
    table = open_table(features.astype({"shop": float}))
    assert not scorer.adapter.is_regressor
    assert scorer.monotone(table, [], None) == {"a": 1, "b": -1}
    assert scorer.adapter.output(table, table.names) == pytest.approx(booster.predict(features))


def test_a_model_without_names_reads_the_test_table_in_the_order_of_the_history():
    booster, names = booster_on(OLD[FEATURES[:4]].to_numpy()), [*FEATURES[:4], "y"]
    run = stayfit.refresh(
        DATA[names][:500],
        target="y",
        baseline=booster,
        test=TEST[names[::-1]],
        trials=1,
        rules=False,
    )
    truth = log_loss(TEST["y"], booster.predict(TEST[FEATURES[:4]].to_numpy()))
    assert run.comparison.metrics["baseline_loss"] == pytest.approx(truth)


@pytest.mark.parametrize("kind", ["gbtree", "dart"])
def test_an_xgboost_boosters_constraints_are_found_and_turned_to_the_last_class(kind):
    xgboost = pytest.importorskip("xgboost")
    params = {"objective": "binary:logistic", "monotone_constraints": "(1,-1,0,0)", "nthread": 1}
    booster = xgboost.train(
        params | {"booster": kind}, xgboost.DMatrix(OLD[FEATURES[:4]], CODES), 2
    )
    scorer, table = as_scorer(booster, for_positive=True), open_table(DATA)
    for positive, sign in ((1, 1), (0, -1)):
        outcome = Outcome("binary", "log_loss", ("bad", "good"), positive)
        assert scorer.monotone(table, ["y"], outcome) == {"a": sign, "b": -sign}


@pytest.mark.parametrize("model", [LogisticRegression, [[1], [1, 2]], [["a", "b"]] * 700])
def test_what_is_neither_a_model_nor_predictions_is_refused(model):
    with pytest.raises(stayfit.InputError, match="Pass a fitted model"):
        stayfit.compare(OLD, target="y", baseline=model, candidate=CODES)
