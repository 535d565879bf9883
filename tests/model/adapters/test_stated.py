"""What models state about themselves: constraints, cut-offs and losses."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy.special import expit
from sklearn import ensemble, linear_model, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from stayfit.model.adapters.stated import StatedLoss
from stayfit.model.outcome import Outcome
from stayfit.model.scorers import as_scorer
from stayfit.table.table import open_table

catboost = pytest.importorskip("catboost")


def made_up(count=1500, seed=0):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.normal(size=(count, 3)), columns=["a", "b", "c"])
    return x, (rng.random(count) < expit(1.5 * x.a - x.b + x.c / 2)).astype(int).to_numpy()


X, Y = made_up()
TABLE, OUTCOME = open_table(X), Outcome("binary", "log_loss", (0, 1))
QUIET = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
Histogram, Logistic = ensemble.HistGradientBoostingClassifier, linear_model.LogisticRegression


def lgbm(**params):
    return lightgbm.LGBMClassifier(n_estimators=3, verbose=-1, n_jobs=1, **params)


def cat(**params):
    return catboost.CatBoostClassifier(3, **QUIET, **params)


def constraints(model, table=TABLE):
    return as_scorer(model).monotone(table, [], None)


CONSTRAINED = {
    "lightgbm alias": lgbm(monotone_constraint=[1, -1, 0]),
    "xgboost names": xgboost.XGBClassifier(n_estimators=3, monotone_constraints={"b": -1, "a": 1}),
    "catboost names": cat(monotone_constraints="b:-1,a:1"),
    "catboost turned": cat(monotone_constraints=[-1, 1, 0], class_names=[1, 0]),
    "histogram": Histogram(max_iter=3, monotonic_cst={"b": -1, "a": 1}),
    "forest": ensemble.RandomForestClassifier(2, monotonic_cst=np.array([1, -1, 0])),
    "search": GridSearchCV(lgbm(), {"mc": [[1, -1, 0]]}, cv=2),
    "calibrated": CalibratedClassifierCV(
        make_pipeline(StandardScaler(), lgbm(mc=[1, -1, 0])), cv=2
    ),
    "threshold": FixedThresholdClassifier(lgbm(mc=[1, -1, 0]), threshold=0.2),
    "reordered": make_pipeline(
        make_column_transformer((StandardScaler(), ["c", "b"]), remainder="passthrough"),
        Histogram(max_iter=3, monotonic_cst=[0, -1, 1]),
    ),
    "negated": make_pipeline(FunctionTransformer(np.negative), lgbm(mc=[-1, 1, 0])),
    "also squared": make_pipeline(
        FunctionTransformer(lambda x: x.assign(d=x.c**2)), lgbm(mc=[1, -1, 1, 1])
    ),
    "target": TransformedTargetRegressor(
        lightgbm.LGBMRegressor(n_estimators=3, verbose=-1, mc=[1, -1, 0]),
        func=np.log1p,
        inverse_func=np.expm1,
    ),
}


@pytest.mark.parametrize("name", CONSTRAINED)
def test_constraints_are_found_in_every_spelling_and_wrapper(name):
    assert constraints(CONSTRAINED[name].fit(X, Y)) == {"a": 1, "b": -1}


def test_constraints_pass_encoders_and_imputers_from_a_file(tmp_path):
    rows = X.assign(a=X.a.mask(X.c > 1), c=np.where(X.c > 0, " up", " down"))
    columns = (OneHotEncoder(), ["c"]), (SimpleImputer(add_indicator=True), ["a", "b"])
    model = make_pipeline(make_column_transformer(*columns), lgbm(mc=[1, 0, 1, -1, 0]))
    rows.to_csv(tmp_path / "rows.csv", index=False)
    assert constraints(model.fit(rows, Y), open_table(tmp_path / "rows.csv")) == {"a": 1, "b": -1}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("signs", [{}, {"a": 1, "b": -1}])
def test_constraints_that_a_file_has_lost_are_read_off_its_trees(signs, seed, tmp_path):
    model = xgboost.XGBClassifier(n_estimators=30, max_depth=4, monotone_constraints=signs)
    model.fit(*made_up(seed=seed)).save_model(tmp_path / "m.ubj")
    assert constraints(tmp_path / "m.ubj") == signs


def test_trees_that_are_in_order_by_chance_or_by_their_data_show_no_constraint(tmp_path):
    few = xgboost.XGBClassifier(n_estimators=6, max_depth=1).fit(X, Y)
    few.save_model(tmp_path / "m.json")
    assert constraints(tmp_path / "m.json") == {}
    # A model that has kept its settings is believed, however its trees look.
    many = xgboost.XGBClassifier(n_estimators=80, max_depth=1, learning_rate=0.05).fit(X, Y)
    assert constraints(many) == {}
    assert (
        constraints(xgboost.train({"max_depth": 1, "eta": 0.05}, xgboost.DMatrix(X, Y), 80)) == {}
    )


@pytest.mark.parametrize("signs", [None, [-1, 1, 0]])
def test_constraints_are_read_off_the_trees_of_an_onnx_pipeline(signs, tmp_path):
    from skl2onnx import to_onnx

    columns = make_column_transformer((StandardScaler(), ["b", "a", "c"]))
    forest = ensemble.RandomForestClassifier(12, max_depth=5, monotonic_cst=signs, random_state=0)
    graph = to_onnx(make_pipeline(columns, forest).fit(X, Y), X[:1].astype("f4"))
    (tmp_path / "m.onnx").write_bytes(graph.SerializeToString())
    assert constraints(tmp_path / "m.onnx") == ({"a": 1, "b": -1} if signs else {})


class Strict(Logistic):
    def predict(self, X):
        return (self.predict_proba(X)[:, 1] > 0.8).astype(int)


def fixed(model, threshold=0.2, **options):
    return FixedThresholdClassifier(model, threshold=threshold, **options)


@pytest.mark.parametrize(
    ("model", "threshold"),
    [
        (fixed(Logistic()), 0.2),
        (fixed(lgbm(), 0.4, pos_label=0), 0.6),
        (make_pipeline(StandardScaler(), fixed(Logistic())), 0.2),
        (fixed(make_pipeline(StandardScaler(), lgbm()), 0.45), 0.45),
        (GridSearchCV(fixed(Logistic()), {"threshold": [0.3]}, cv=2), 0.3),
        (fixed(FrozenEstimator(Logistic().fit(X, Y))), 0.2),
        (fixed(Logistic(), 1.0, response_method="decision_function"), expit(1)),
        (fixed(svm.LinearSVC(), 0.7), None),
        (fixed(Logistic(), "auto"), None),
        (Strict(), None),
        (Logistic(), None),
    ],
)
def test_a_stated_threshold_is_found_and_the_decisions_are_the_models_own(model, threshold):
    scorer = as_scorer(model.fit(X, Y))
    assert scorer.threshold(OUTCOME) == pytest.approx(threshold)
    np.testing.assert_array_equal(scorer.predict(TABLE, OUTCOME).decided, model.predict(X))


def test_a_tuned_threshold_is_told_from_the_side_of_the_positive_class():
    model = TunedThresholdClassifierCV(Logistic(), scoring="f1", cv=2).fit(X, Y)
    outcome = Outcome("binary", "log_loss", ("bad", "good"), positive=0)
    assert as_scorer(model).threshold(outcome) == pytest.approx(1 - model.best_threshold_)
    coded = as_scorer(model, for_positive=True)  # 1 stands for "bad"
    assert coded.threshold(outcome) == pytest.approx(model.best_threshold_)
    np.testing.assert_array_equal(coded.predict(TABLE, outcome).decided, 1 - model.predict(X))


def regressors(lightgbm_params, xgboost_params, catboost_loss, *others):
    return [
        lightgbm.LGBMRegressor(n_estimators=2, verbose=-1, **lightgbm_params),
        xgboost.XGBRegressor(n_estimators=2, **xgboost_params),
        *(
            [catboost.CatBoostRegressor(2, loss_function=catboost_loss, **QUIET)]
            * bool(catboost_loss)
        ),
        *others,
    ]


LOSSES = {
    StatedLoss("squared"): regressors({}, {}, "RMSE", linear_model.Lasso(0.01)),
    StatedLoss("absolute"): regressors(
        {"objective": "mae"}, {"objective": "reg:absoluteerror"}, "MAE"
    ),
    StatedLoss("poisson"): regressors(
        {"objective": "poisson"},
        {"objective": "count:poisson"},
        "Poisson",
        make_pipeline(StandardScaler(), linear_model.PoissonRegressor()),
    ),
    StatedLoss("gamma"): regressors(
        {"objective": "gamma"},
        {"objective": "reg:gamma"},
        None,
        linear_model.TweedieRegressor(power=2),
    ),
    StatedLoss("tweedie", power=1.3): regressors(
        {"objective": "tweedie", "tweedie_variance_power": 1.3},
        {"objective": "reg:tweedie", "tweedie_variance_power": 1.3},
        "Tweedie:variance_power=1.3",
    ),
    StatedLoss("quantile", quantile=0.8): regressors(
        {"objective": "quantile", "alpha": 0.8},
        {"objective": "reg:quantileerror", "quantile_alpha": 0.8},
        "Quantile:alpha=0.8",
        ensemble.GradientBoostingRegressor(loss="quantile", alpha=0.8, n_estimators=2),
        ensemble.HistGradientBoostingRegressor(loss="quantile", quantile=0.8, max_iter=2),
    ),
    None: regressors({"objective": "huber"}, {"objective": "reg:pseudohubererror"}, "MAPE"),
}


@pytest.mark.parametrize("loss", LOSSES, ids=str)
def test_a_regressor_and_its_file_state_its_loss_and_give_its_values(loss, tmp_path):
    for model in LOSSES[loss]:
        forms = [model.fit(X, np.exp(X.a / 2))]
        if hasattr(saver := getattr(model, "booster_", model), "save_model"):
            saver.save_model(str(tmp_path / "model.json"))
            forms.append(tmp_path / "model.json")
        for scorer in map(as_scorer, forms):
            assert scorer.stated_loss == loss
            assert scorer.adapter.is_regressor
            values = scorer.predict(TABLE, Outcome("regression", "squared")).scores
            np.testing.assert_allclose(values, model.predict(X), rtol=1e-6)
