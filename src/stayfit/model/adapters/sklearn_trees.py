"""The trees of scikit-learn's estimators."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn import ensemble
from sklearn.base import is_classifier
from sklearn.tree import BaseDecisionTree

from stayfit.model.adapters.trees import join_trees
from stayfit.model.forest import Forest
from stayfit.model.lightgbm_text import codes_in

AVERAGED = (
    BaseDecisionTree,
    ensemble.RandomForestClassifier,
    ensemble.RandomForestRegressor,
    ensemble.ExtraTreesClassifier,
    ensemble.ExtraTreesRegressor,
)
BOOSTED = (ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor)
HISTOGRAM = (ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor)


def read_sklearn(estimator: Any) -> Forest | None:
    """The trees of an estimator, without a boosted model's intercept. None if it has none."""
    if isinstance(estimator, HISTOGRAM):
        rounds = estimator._predictors
        trees = [_histogram_tree(tree) for members in rounds for tree in members]
        width = len(rounds[0])
        return join_trees(trees, np.arange(len(trees)) % width, width, single_precision=False)
    if isinstance(estimator, BOOSTED) and estimator.init in (None, "zero"):
        trees = [_cart(tree, estimator.learning_rate) for tree in estimator.estimators_.ravel()]
        width = estimator.estimators_.shape[1]
        return join_trees(trees, np.arange(len(trees)) % width, width, single_precision=True)
    if isinstance(estimator, AVERAGED) and estimator.n_outputs_ == 1:
        members = getattr(estimator, "estimators_", [estimator])
        trees = [_cart(tree, 1 / len(members)) for tree in members]
        width = trees[0]["value"].shape[1]
        forest = join_trees(trees, [0] * len(trees), width, single_precision=True)
        if is_classifier(estimator) and width == 2:
            return replace(forest, value=forest.value[:, 1:], offset=np.zeros(1))
        return forest
    return None


def read_intercept(estimator: Any) -> np.ndarray | float:
    """What a boosted model starts from."""
    if isinstance(estimator, HISTOGRAM):
        return estimator._baseline_prediction.ravel()
    if isinstance(estimator, BOOSTED):
        return estimator._raw_predict_init(np.zeros((1, estimator.n_features_in_), "f4")).ravel()
    return 0.0


def _cart(estimator: Any, weight: float) -> dict[str, Any]:
    tree = estimator.tree_
    return {
        "left": tree.children_left,
        "right": tree.children_right,
        "feature": tree.feature,
        "threshold": tree.threshold,
        "missing_left": tree.missing_go_to_left.astype(bool),
        "cover": tree.weighted_n_node_samples,
        "value": tree.value[:, 0] * weight,
        "levels": {},
    }


def _histogram_tree(tree: Any) -> dict[str, Any]:
    nodes = tree.nodes
    inner = nodes["is_leaf"] == 0
    bitsets = tree.raw_left_cat_bitsets
    categorical = np.flatnonzero(inner & (nodes["is_categorical"] > 0))
    return {
        "left": np.where(inner, nodes["left"].astype(int), -1),
        "right": np.where(inner, nodes["right"].astype(int), -1),
        "feature": nodes["feature_idx"],
        "threshold": nodes["num_threshold"],
        "missing_left": nodes["missing_go_to_left"].astype(bool),
        "cover": nodes["count"],
        "value": nodes["value"][:, None],
        "levels": {int(n): codes_in(bitsets[nodes["bitset_idx"][n]]) for n in categorical},
    }
