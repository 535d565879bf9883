import itertools
import math

import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import ensemble, tree

from stayfit.explanation.treeshap import tree_shap
from stayfit.model.adapters import wrap
from stayfit.model.adapters.sklearn_trees import read_sklearn
from stayfit.model.lightgbm_text import read_lightgbm


def sample(seed, rows=600, classes=2, blanks=0.1):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 5))
    x[:, 3] = rng.integers(40, size=rows)
    x[:, 4] *= rng.random(rows) < 0.5
    score = x[:, 0] * x[:, 1] + np.sin(x[:, 3]) + x[:, 4] + rng.normal(size=rows) / 3
    x[rng.random(x.shape) < blanks] = np.nan
    return x, np.digitize(score, np.quantile(score, np.arange(1, classes) / classes))


@pytest.mark.parametrize("blanks", [0, 0.1])
@pytest.mark.parametrize(
    "params",
    [
        {"objective": "binary"},
        {"objective": "multiclass", "num_class": 3},
        {"objective": "poisson", "zero_as_missing": True},
        {"objective": "l1", "use_missing": False},
        {"objective": "binary", "boosting": "dart"},
        {"objective": "l2", "min_gain_to_split": 1e9},
        {"objective": "l2", "num_leaves": 2},
    ],
)
def test_equals_lightgbm_with_levels_blanks_and_unseen_codes(params, blanks):
    x, y = sample(0, classes=params.get("num_class", 2), blanks=blanks)
    settings = {"verbose": -1, "min_data_in_leaf": 3, "min_data_per_group": 3, "cat_smooth": 1}
    booster = lgb.train(settings | params, lgb.Dataset(x, y, categorical_feature=[3]), 8)
    new = sample(1, rows=545)[0]
    new[:4, 3] = [-1, 1e6, 0.5, -0.5]
    values, base = tree_shap(read_lightgbm(booster.model_to_string()), new)
    expected = booster.predict(new, pred_contrib=True).reshape(len(new), -1, 6).transpose(0, 2, 1)
    np.testing.assert_allclose(values, expected[:, :-1], atol=1e-11, rtol=0)
    np.testing.assert_allclose(base, expected[0, -1], atol=1e-11)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("booster", ["gbtree", "dart"])
def test_equals_xgboost_with_levels_and_blanks(classes, booster):
    x, y = sample(2, classes=classes)
    data = xgb.DMatrix(x, y, feature_types=list("qqqcq"), enable_categorical=True)
    params = {"objective": "multi:softprob", "num_class": classes, "booster": booster}
    model = xgb.train(params | ({"rate_drop": 0.3} if booster == "dart" else {}), data, 5)
    expected = model.predict(data, pred_contribs=True).transpose(0, 2, 1)
    np.testing.assert_allclose(tree_shap(wrap(model).forest, x)[0], expected[:, :-1], atol=1e-5)


@pytest.mark.parametrize(
    "model",
    [
        ensemble.RandomForestClassifier(4, random_state=0),
        ensemble.ExtraTreesRegressor(3, random_state=0),
        ensemble.GradientBoostingRegressor(n_estimators=8),
        ensemble.HistGradientBoostingClassifier(max_iter=5),
    ],
    ids=lambda model: type(model).__name__,
)
def test_equals_shap_on_scikit_learn_trees(model):
    shap = pytest.importorskip("shap")
    x, y = sample(3, classes=3, blanks=0)
    values = tree_shap(read_sklearn(model.fit(x, y)), x[:70])[0]
    expected = shap.TreeExplainer(model).shap_values(x[:70])
    np.testing.assert_allclose(values, expected.reshape(values.shape), atol=1e-9, rtol=0)


def expectation(nodes, row, known, node=0):
    left, right = nodes.children_left[node], nodes.children_right[node]
    if left < 0:
        return nodes.value[node, 0, 0]
    if nodes.feature[node] in known:
        cell = np.float32(row[nodes.feature[node]])
        low = nodes.missing_go_to_left[node] if np.isnan(cell) else cell <= nodes.threshold[node]
        return expectation(nodes, row, known, left if low else right)
    cover = nodes.weighted_n_node_samples
    return sum(cover[c] / cover[node] * expectation(nodes, row, known, c) for c in (left, right))


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 10_000), st.integers(1, 12))
def test_equals_the_definition_of_a_shapley_value(seed, depth):
    x, y = sample(seed, rows=80, classes=9)
    model = tree.DecisionTreeRegressor(max_depth=depth, random_state=seed).fit(x, y)
    expected = np.zeros(5)
    for j, size in itertools.product(range(5), range(5)):
        for others in itertools.combinations(set(range(5)) - {j}, size):
            with_it, without = (expectation(model.tree_, x[0], k) for k in ({*others, j}, others))
            expected[j] += (with_it - without) / (5 * math.comb(4, size))
    np.testing.assert_allclose(
        tree_shap(read_sklearn(model), x[:1])[0].ravel(), expected, atol=1e-12
    )
