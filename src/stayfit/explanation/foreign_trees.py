"""Readers of XGBoost's and scikit-learn's trees."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from sklearn import ensemble
from sklearn.base import is_classifier
from sklearn.tree import BaseDecisionTree

from stayfit.explanation.ubjson import read_ubjson
from stayfit.model.forest import Forest, codes_in

_AVERAGED = (
    ensemble.RandomForestClassifier,
    ensemble.RandomForestRegressor,
    ensemble.ExtraTreesClassifier,
    ensemble.ExtraTreesRegressor,
)
BOOSTED = (ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor)
HISTOGRAM = (ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor)


def read_xgboost(booster: Any) -> tuple[Forest | None, dict[int, list[Any]]]:
    """A booster's trees without its intercept, and each categorical feature's levels if stored.

    There is no forest if the booster is linear, or has vector leaves.
    """
    learner = read_ubjson(bytes(booster.save_raw("ubj")))["learner"]
    boosting, settings = learner["gradient_booster"], learner["learner_model_param"]
    model = boosting.get("gbtree", boosting)["model"]
    if not model.get("trees") or int(model["trees"][0]["tree_param"]["size_leaf_vector"]) > 1:
        return None, {}
    weights = (boosting | model).get("weight_drop", np.ones(len(model["trees"])))
    trees = [_xgboost_tree(*pair) for pair in zip(model["trees"], weights, strict=True)]
    n_outputs = max(int(settings["num_class"]), int(settings["num_target"]))
    forest = _join(trees, model["tree_info"], np.zeros(n_outputs), single_precision=True)
    below = np.nextafter(forest.threshold, np.float32(-np.inf))  # Its test is "less than".
    return replace(forest, threshold=below), _xgboost_levels(model.get("cats", {}).get("enc", []))


def _xgboost_levels(stored: list[dict[str, Any]]) -> dict[int, list[Any]]:
    """By feature, its levels in the order of their codes."""
    levels = {}
    for feature, entry in enumerate(stored):
        if len(entry.get("offsets", ())):
            text = np.array(entry["values"]).astype(np.uint8).tobytes()
            levels[feature] = [
                text[a:b].decode(errors="replace") for a, b in pairwise(entry["offsets"])
            ]
        elif len(entry["values"]):
            levels[feature] = np.asarray(entry["values"]).tolist()
    return levels


def _xgboost_tree(tree: dict[str, Any], weight: float) -> dict[str, Any]:
    left, right = tree["left_children"], tree["right_children"]
    missing_left, levels = tree["default_left"] > 0, {}
    if len(nodes := tree["categories_nodes"]):  # XGBoost sends the listed levels to the right.
        left, right = left.copy(), right.copy()
        left[nodes], right[nodes] = right[nodes], left[nodes]
        missing_left[nodes] = ~missing_left[nodes]
        runs = zip(nodes, tree["categories_segments"], tree["categories_sizes"], strict=True)
        levels = {node: tree["categories"][a : a + size].astype(int) for node, a, size in runs}
    return {
        "left": left,
        "right": right,
        "feature": tree["split_indices"],
        "threshold": tree["split_conditions"],
        "missing_left": missing_left,
        "cover": tree["sum_hessian"],
        "value": tree["split_conditions"][:, None].astype(float) * float(weight),
        "levels": levels,
    }


def read_sklearn(estimator: Any) -> Forest | None:
    """The trees of an estimator, without a boosted model's intercept. None if it has none."""
    if isinstance(estimator, HISTOGRAM):
        rounds = estimator._predictors
        trees = [_histogram_tree(tree) for members in rounds for tree in members]
        width = len(rounds[0])
        return _join(trees, np.arange(len(trees)) % width, np.zeros(width), single_precision=False)
    if isinstance(estimator, BOOSTED) and estimator.init in (None, "zero"):
        trees = [_cart(tree, estimator.learning_rate) for tree in estimator.estimators_.ravel()]
        width = estimator.estimators_.shape[1]
        return _join(trees, np.arange(len(trees)) % width, np.zeros(width), single_precision=True)
    if isinstance(estimator, (BaseDecisionTree, *_AVERAGED)) and estimator.n_outputs_ == 1:
        members = getattr(estimator, "estimators_", [estimator])
        trees = [_cart(tree, 1 / len(members)) for tree in members]
        width = trees[0]["value"].shape[1]
        forest = _join(trees, [0] * len(trees), np.zeros(width), single_precision=True)
        if is_classifier(estimator) and width == 2:
            return replace(forest, value=forest.value[:, 1:], offset=np.zeros(1))
        return forest
    return None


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


def _join(
    trees: Sequence[dict[str, Any]], outputs: Any, offset: np.ndarray, *, single_precision: bool
) -> Forest:
    sizes = np.array([len(tree["left"]) for tree in trees])
    roots = np.cumsum(sizes) - sizes
    arrays = {k: np.concatenate([tree[k] for tree in trees]) for k in trees[0] if k != "levels"}
    for side in ("left", "right"):
        arrays[side] = np.where(arrays[side] < 0, -1, arrays[side] + np.repeat(roots, sizes))
    levels = {
        int(root + node): codes
        for root, tree in zip(roots, trees, strict=True)
        for node, codes in tree["levels"].items()
    }
    return Forest(
        roots=roots,
        outputs=np.asarray(outputs),
        offset=offset,
        levels=levels,
        single_precision=single_precision,
        **arrays,
    )
