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

    Earlier releases of XGBoost count the levels' characters, and then keep that many bytes. So
    unless they are ASCII, the last ones are cut off, and only their lengths remain. Later releases
    count bytes. A model does not say which it did, so the cells have to tell.
    """

    known: list[Any]
    lost: list[int]  # the lengths of those that are cut off, if it counted characters
    by_bytes: list[str] | None = None  # all the levels, if it may have counted bytes

    @property
    def are_whole(self) -> bool:
        return not self.lost

    def completed(self, cells: Iterable[Any]) -> list[Any] | None:
        """All the levels, by the reading that explains more of ``cells``. None if in doubt."""
        cells = list(cells)
        by_characters = self._with_lost_levels(cells)
        if self.by_bytes is None:
            return by_characters
        explained = len(set(cells) & set(self.by_bytes))
        if by_characters is not None:
            fits_better = len(set(cells) & set(by_characters)) > explained
            return by_characters if fits_better else self.by_bytes
        is_clear = explained == len(cells) or explained > len(set(cells) & set(self.known))
        return self.by_bytes if is_clear else None

    def _with_lost_levels(self, cells: list[Any]) -> list[Any] | None:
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
            content = np.array(entry["values"]).astype(np.uint8).tobytes()
            levels[feature] = _text_levels(content, list(pairwise(entry["offsets"])))
        elif entry["values"]:
            levels[feature] = Levels(entry["values"], [])
    return levels


def _text_levels(content: bytes, spans: list[tuple[int, int]]) -> Levels:
    text = content.decode(errors="ignore")
    known = [text[start:end] for start, end in spans if end <= len(text)]
    lost = [end - start for start, end in spans[len(known) :]]
    try:
        return Levels(known, lost, [content[start:end].decode() for start, end in spans])
    except UnicodeDecodeError:
        return Levels(known, lost)


def read_trees(learner: dict[str, Any], rounds: int) -> Forest | None:
    """The trees of the first rounds, without the intercept. None if their leaves are vectors."""
    model = _model(learner)
    settings = learner["learner_model_param"]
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
    missing_left = np.array(tree["default_left"], bool)
    levels = {}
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
