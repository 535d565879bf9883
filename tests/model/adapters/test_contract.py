"""Every adapter gives what its library's own ``predict`` gives, from every form of table."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pygam
import pytest
import xgboost
from sklearn import ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import stayfit
from stayfit.model.adapters import ADAPTERS, wrap
from stayfit.model.adapters.sklearn import Estimator
from stayfit.model.outcome import Outcome
from stayfit.model.scorers import as_scorer
from stayfit.table.table import File, open_table

catboost = pytest.importorskip("catboost")

NUMBERS, LEVELS = ["net pay", "age"], ["town", "shop"]
TOWNS, SHOPS = [" Oslo", "Bonn", "5%", "oslo"], [30, 10, 20]
OUTCOME = Outcome("binary", "log_loss", (0, 1))
QUIET = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}


def made_up(count, seed):
    rng = np.random.default_rng(seed)
    pay, age = rng.normal(size=count).round(4), rng.integers(18, 80, count)
    town, shop = rng.integers(4, size=count), rng.integers(3, size=count)
    y = pay + age / 30 + town % 3 - shop + rng.normal(size=count) > 1.5
    rows = pd.DataFrame({"net pay": pay, "town": np.array(TOWNS)[town], "age": age})
    rows["shop"] = np.array(SHOPS)[shop]
    rows.loc[::9, "net pay"] = rows.loc[::11, "town"] = np.nan
    return rows, y.astype(int)


TRAIN, Y = made_up(800, 0)
TEST = made_up(120, 1)[0]
TEST.loc[[1, 2], "net pay"] = np.inf, -np.inf
TEST.loc[[3, 4], "town"], TEST.loc[5, "shop"] = ["Lima", "Oslo"], 1


def categories(rows):
    """What the owner of a model on pandas categories does: any other level becomes a blank."""
    known = {"town": TOWNS, "shop": SHOPS}
    return rows.assign(
        **{n: pd.Categorical(rows[n].where(rows[n].isin(k)), k) for n, k in known.items()}
    )


def finite(rows):
    return rows.assign(**{"net pay": rows["net pay"].clip(-9, 9)})


def filled(rows):
    return rows.fillna({"town": "none given"})


def complete(rows):
    return finite(rows).fillna({"net pay": 0})[NUMBERS]


def lgbm():
    return lightgbm.LGBMClassifier(n_estimators=8, min_data_per_group=5, verbose=-1, n_jobs=1)


def xgb(**params):
    return xgboost.XGBClassifier(n_estimators=8, enable_categorical=True, n_jobs=1, **params)


def cat(**params):
    return catboost.CatBoostClassifier(8, **QUIET, **params)


def pipeline(learner):
    text = make_pipeline(
        SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore")
    )
    codes = OneHotEncoder(handle_unknown="ignore")
    columns = (SimpleImputer(), NUMBERS), (text, ["town"]), (codes, ["shop"])
    return make_pipeline(make_column_transformer(*columns), learner)


def saved(name, **options):
    def save(model, folder):
        getattr(model, "booster_", model).save_model(str(folder / name), **options)
        return folder / name

    return save


def exported(**options):
    def export(model, folder):
        from skl2onnx import to_onnx
        from skl2onnx.common.data_types import FloatTensorType, Int64TensorType, StringTensorType

        kinds = FloatTensorType, StringTensorType, FloatTensorType, Int64TensorType
        inputs = [(name, kind([None, 1])) for name, kind in zip(TRAIN, kinds, strict=True)]
        graph = to_onnx(model, initial_types=inputs, options=options)
        (folder / "m.onnx").write_bytes(graph.SerializeToString())
        return folder / "m.onnx"

    return export


def exportable():
    columns = (SimpleImputer(), NUMBERS)
    coded = [(OneHotEncoder(handle_unknown="ignore"), [name]) for name in LEVELS]
    return make_pipeline(make_column_transformer(columns, *coded), LogisticRegression(max_iter=500))


@dataclass(frozen=True)
class Case:
    make: Callable
    cells: Callable = lambda rows: rows  # the rows that the library can take at all
    owner: Callable = lambda rows: rows  # what the owner does to them before predict
    passed: Callable = lambda model, folder: model


CASES = {
    "lightgbm": Case(lgbm, owner=categories),
    "lightgbm booster": Case(lgbm, owner=categories, passed=lambda model, _: model.booster_),
    "lightgbm file": Case(lgbm, owner=categories, passed=saved("m.txt")),
    "xgboost": Case(xgb, owner=categories),
    "xgboost booster": Case(xgb, owner=categories, passed=lambda model, _: model.get_booster()),
    "xgboost json": Case(xgb, owner=categories, passed=saved("m.json")),
    "xgboost ubj": Case(xgb, owner=categories, passed=saved("m.ubj")),
    "xgboost linear": Case(lambda: xgb(booster="gblinear"), complete, passed=saved("m.json")),
    "catboost": Case(lambda: cat(cat_features=LEVELS), filled),
    "catboost cbm": Case(lambda: cat(cat_features=LEVELS), filled, passed=saved("m.cbm")),
    "catboost json": Case(cat, lambda rows: rows[NUMBERS], passed=saved("m.json", format="json")),
    "catboost threshold": Case(
        lambda: cat(cat_features=LEVELS, class_names=[1, 0]),
        filled,
        passed=lambda model, _: model.set_probability_threshold(0.3) or model,
    ),
    "histogram": Case(
        lambda: ensemble.HistGradientBoostingClassifier(max_iter=8), owner=categories
    ),
    "forest with ties": Case(lambda: ensemble.RandomForestClassifier(2, random_state=0), complete),
    "pipeline": Case(lambda: pipeline(LogisticRegression(max_iter=500)), finite),
    "pipeline to xgboost": Case(lambda: pipeline(xgb()), finite),
    "pipeline to categories": Case(
        lambda: make_pipeline(FunctionTransformer(), lgbm()), owner=categories
    ),
    "search": Case(lambda: GridSearchCV(lgbm(), {"num_leaves": [4]}, cv=2), owner=categories),
    "threshold": Case(lambda: FixedThresholdClassifier(xgb(), threshold=0.2), owner=categories),
    "calibrated": Case(lambda: CalibratedClassifierCV(lgbm(), cv=2), owner=categories),
    "voting": Case(
        lambda: ensemble.VotingClassifier([("a", xgb()), ("b", lgbm())], voting="soft"),
        owner=categories,
    ),
    "onnx": Case(exportable, lambda rows: filled(finite(rows)), passed=exported()),
    "onnx tensors": Case(
        exportable, lambda rows: filled(finite(rows)), passed=exported(zipmap=False)
    ),
    "pygam": Case(lambda: pygam.LogisticGAM(n_splines=5), complete),
}


@cache
def fitted(name):
    case = CASES[name]
    return case.make().fit(case.owner(case.cells(TRAIN)), Y)


def as_csv(rows, folder):
    rows.to_csv(folder / "rows.csv", index=False)
    return folder / "rows.csv"


def as_export(rows, folder):
    """With a title, semicolons and decimal commas."""
    body = rows.to_csv(index=False, sep=";", decimal=",", lineterminator="\n")
    (folder / "rows.csv").write_text(f"Rows of July\n\n{body}")
    return File(folder / "rows.csv")


def as_parquet(rows, folder):
    rows.to_parquet(folder / "rows.parquet")
    return folder / "rows.parquet"


FORMS = {
    "pandas": lambda rows, _: rows,
    "polars": lambda rows, _: pl.from_pandas(rows),
    "csv": as_csv,
    "export": as_export,
    "parquet": as_parquet,
}


@pytest.mark.parametrize("name", CASES)
def test_an_adapter_scores_and_decides_as_its_library_does(name, tmp_path):
    case, model = CASES[name], fitted(name)
    passed, rows = case.passed(model, tmp_path), case.cells(TEST)
    chances = model.predict_proba(case.owner(rows))
    if chances.ndim == 2:
        chances = chances[:, list(model.classes_).index(1)]
    labels = model.predict(case.owner(rows))
    scorer = as_scorer(passed)
    shown = rows if name == "pygam" else rows[rows.columns[::-1]].assign(unused="x")
    for form, make in FORMS.items():
        table = open_table(make(shown, tmp_path))
        found = scorer.predict(table, OUTCOME)
        np.testing.assert_allclose(found.scores, chances, atol=2e-6, err_msg=form)
        np.testing.assert_array_equal(found.decided, labels, err_msg=form)
        # Some of the rows, with every column overwritten by another row's cells.
        some, others = np.array([7, 3, 3, 0, 4]), np.array([3, 1, 0, 5, 4])
        moved = table.take(some).with_columns(table.frame[others].get_columns())
        for part, positions in ((table.take(some), some), (moved, others)):
            scores = scorer.predict(part, OUTCOME).scores
            np.testing.assert_allclose(scores, chances[positions], atol=2e-6, err_msg=form)


@pytest.mark.parametrize("name", [name for name in CASES if "onnx" not in name])
def test_exact_values_add_up_to_the_librarys_own_output(name, tmp_path):
    case, model = CASES[name], fitted(name)
    rows = case.cells(TEST.drop(index=4))  # Sampling cannot tell its "Oslo" from " Oslo".
    chances = model.predict_proba(case.owner(rows))
    chances = chances[:, list(model.classes_).index(1)] if chances.ndim == 2 else chances
    found = stayfit.explain(case.passed(model, tmp_path), as_csv(rows, tmp_path), method="shap")
    assert found.exact == (name not in ("xgboost linear", "pygam", "calibrated", "voting"))
    total = found.values.sum(axis=1) + found.base
    total = 1 / (1 + np.exp(-total)) if found.scale == "log-odds" else total
    np.testing.assert_allclose(total, chances, atol=2e-6)


def test_every_adapter_has_a_case(tmp_path):
    names = "lightgbm", "xgboost", "catboost", "onnx", "pygam", "pipeline", "histogram"
    covered = {type(as_scorer(CASES[n].passed(fitted(n), tmp_path)).adapter) for n in names}
    assert covered == {*ADAPTERS, Estimator}
    assert type(wrap(object())) is Estimator
