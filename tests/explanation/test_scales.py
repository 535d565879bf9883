"""Values are in the unit that they are said to be in, and LIME sees a column at its cap."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy.special import expit, softmax
from sklearn import discriminant_analysis, ensemble, linear_model
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import stayfit

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(400, 3)), columns=["a", "b", "c"])
SCORE = (X.a - X.b / 2 + RNG.normal(size=400)).to_numpy()
Y = (SCORE > 0).astype(int)


def cat(**params):
    catboost = pytest.importorskip("catboost")
    return catboost.CatBoostClassifier(
        9, verbose=0, allow_writing_files=False, thread_count=1, **params
    )


def total(found):
    return found.values.sum(axis=1) + found.base


@pytest.mark.parametrize(
    "model",
    [
        lightgbm.LGBMClassifier(sigmoid=0.4, n_estimators=9, verbose=-1),
        FixedThresholdClassifier(lightgbm.LGBMClassifier(sigmoid=2, n_estimators=9, verbose=-1)),
        xgboost.XGBClassifier(n_estimators=9, booster="dart", base_score=0.2),
        ensemble.GradientBoostingClassifier(loss="exponential", n_estimators=9),
        linear_model.SGDClassifier(loss="log_loss", alpha=0.1),
        discriminant_analysis.LinearDiscriminantAnalysis(),
    ],
    ids=lambda model: type(model).__name__,
)
def test_log_odds_are_those_of_the_last_sorted_class(model):
    assert_log_odds_of_the_last_class(model)


def test_catboost_s_log_odds_are_too_whatever_its_order_of_classes():
    assert_log_odds_of_the_last_class(cat(class_names=[1, 0]))
    shifted = cat(class_names=[1, 0], boost_from_average=True)
    assert_log_odds_of_the_last_class(make_pipeline(StandardScaler(), shifted))


def assert_log_odds_of_the_last_class(model):
    found = stayfit.explain(model.fit(X, Y), X)
    assert (found.scale, found.classes, found.exact) == ("log-odds", [0, 1], True)
    expected = model.predict_proba(X)[:, list(model.classes_).index(1)]
    np.testing.assert_allclose(expit(total(found)), expected, atol=1e-6)


def test_a_margin_that_is_no_log_odds_is_not_called_so():
    model = linear_model.SGDClassifier(loss="modified_huber", alpha=0.1).fit(X, Y)
    found = stayfit.explain(model, X)
    assert found.scale == "decision value"
    np.testing.assert_allclose(total(found), model.decision_function(X))


@pytest.mark.parametrize("steps", [[], [StandardScaler()]])
def test_several_classes_come_in_sorted_order(steps):
    model = make_pipeline(*steps, cat(class_names=[2, 0, 1])).fit(X, np.digitize(SCORE, [-1, 1]))
    found = stayfit.explain(model, X)
    assert found.classes == [0, 1, 2]
    np.testing.assert_allclose(softmax(total(found), axis=1), model.predict_proba(X)[:, [1, 2, 0]])


@pytest.mark.parametrize("share", [0.3, 0.6, 0.8, 0.97])
@pytest.mark.parametrize("kind", ["flag", "cap", "floor", "middle"])
def test_lime_weighs_a_value_that_most_rows_hold(kind, share):
    rng = np.random.default_rng(0)
    held, others = rng.random(1000) < share, rng.uniform(0, 90, 1000)
    cells = {
        "flag": held.astype(int),
        "cap": np.where(held, 100, others),
        "floor": np.where(held, -10, others),
        "middle": np.where(held, 45, others),
    }[kind]

    class AtThatValue:
        def predict(self, rows):
            return (rows["x"] == cells[held][0]).to_numpy(float)

    rows = pd.DataFrame({"x": cells, "noise": rng.normal(size=1000)})
    found = stayfit.explain(AtThatValue(), rows, method="lime")
    np.testing.assert_allclose(found.values[held, 0], 1, atol=0.03)
    assert found.importance["noise"] < 0.02
