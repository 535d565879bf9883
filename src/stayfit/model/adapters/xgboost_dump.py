"""The trees and category levels in XGBoost's JSON."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from stayfit.model.adapters.trees import join_trees
from stayfit.model.forest import Forest


@dataclass(frozen=True)
class Levels:
    """A feature's levels in the order of their codes.

    XGBoost counts their characters, and then keeps that many bytes. So unless they are ASCII, the
    last ones are cut off, and only their lengths remain.
    """

    known: list[Any]
    lost: list[int]

    @property
    def are_whole(self) -> bool:
        return not self.lost

    def completed(self, cells: Iterable[Any]) -> list[Any] | None:
        """All the levels, with the lost ones taken in order from ``cells``. None if in doubt."""
        known = set(self.known)
        others = [cell for cell in cells if cell not in known]
        found = {size: [cell for cell in others if len(str(cell)) == size] for size in self.lost}
        if any(len(each) not in (0, self.lost.count(size)) for size, each in found.items()):
            return None
        absent = (f"\0{position}" for position in range(len(self.lost)))
        return self.known + [found[n].pop(0) if found[n] else next(absent) for n in self.lost]


def read_levels(learner: dict[str, Any]) -> dict[int, Levels]:
    """The levels by feature. Versions before 3.1 store none."""
    levels = {}
    for feature, entry in enumerate(_model(learner).get("cats", {}).get("enc", [])):
        if entry.get("offsets"):
            text = np.array(entry["values"]).astype(np.uint8).tobytes().decode(errors="ignore")
            spans = list(pairwise(entry["offsets"]))
            known = [text[start:end] for start, end in spans if end <= len(text)]
            levels[feature] = Levels(known, [end - start for start, end in spans[len(known) :]])
        elif entry["values"]:
            levels[feature] = Levels(entry["values"], [])
    return levels


def read_trees(learner: dict[str, Any], rounds: int) -> Forest | None:
    """The trees of the first rounds, without the intercept. None if their leaves are vectors."""
    model, settings = _model(learner), learner["learner_model_param"]
    stored = model["trees"][: model["iteration_indptr"][rounds]]
    if not stored or int(stored[0]["tree_param"]["size_leaf_vector"]) > 1:
        return None
    weights = (learner["gradient_booster"] | model).get("weight_drop", np.ones(len(stored)))
    trees = [_tree(*pair) for pair in zip(stored, weights, strict=False)]
    width = max(int(settings["num_class"]), int(settings["num_target"]))
    forest = join_trees(trees, model["tree_info"][: len(trees)], width, single_precision=True)
    below = np.nextafter(forest.threshold, np.float32(-np.inf))  # Its test is "less than".
    return replace(forest, threshold=below)


def _model(learner: dict[str, Any]) -> dict[str, Any]:
    boosting = learner["gradient_booster"]
    return boosting.get("gbtree", boosting)["model"]  # DART nests it


def _tree(tree: dict[str, Any], weight: float) -> dict[str, Any]:
    left, right = np.array(tree["left_children"]), np.array(tree["right_children"])
    missing_left, levels = np.array(tree["default_left"], bool), {}
    conditions = np.array(tree["split_conditions"], np.float32)  # At a leaf, its value.
    if nodes := tree["categories_nodes"]:  # XGBoost sends the listed levels to the right.
        left[nodes], right[nodes] = right[nodes], left[nodes]
        missing_left[nodes] = ~missing_left[nodes]
        runs = zip(nodes, tree["categories_segments"], tree["categories_sizes"], strict=True)
        levels = {node: np.array(tree["categories"][a : a + size], int) for node, a, size in runs}
    return {
        "left": left,
        "right": right,
        "feature": np.array(tree["split_indices"]),
        "threshold": conditions,
        "missing_left": missing_left,
        "cover": np.array(tree["sum_hessian"], np.float32),
        "value": conditions[:, None].astype(float) * float(weight),
        "levels": levels,
    }
