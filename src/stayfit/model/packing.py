"""A forest as the compact arrays that a model file holds."""

from collections.abc import Mapping

import numpy as np

from stayfit.model.forest import Forest


def pack_forest(forest: Forest) -> dict[str, np.ndarray]:
    """What only inner nodes or only leaves need is stored for those alone."""
    inner = forest.left >= 0
    own = np.flatnonzero(inner)
    nodes = sorted(forest.levels)
    codes = [forest.levels[node] for node in nodes]
    return {
        "roots": forest.roots.astype(np.int32),
        "outputs": forest.outputs.astype(np.int32),
        "offset": forest.offset,
        "inner": inner,
        "cover": forest.cover,
        "left": (forest.left[own] - own).astype(np.int32),
        "right": (forest.right[own] - own).astype(np.int32),
        "feature": forest.feature[own].astype(np.int32),
        "threshold": forest.threshold[own],
        "missing_left": forest.missing_left[own],
        "value": forest.value[~inner, 0],
        "level_nodes": np.array(nodes, np.int32),
        "level_counts": np.array([len(each) for each in codes], np.int32),
        "level_codes": np.concatenate([np.zeros(0), *codes]).astype(np.int32),
    }


def unpack_forest(arrays: Mapping[str, np.ndarray]) -> Forest:
    """The forest. Raises ValueError unless every node belongs to exactly one tree."""
    inner = arrays["inner"].astype(bool)
    own = np.flatnonzero(inner)

    def per_node(values: np.ndarray, kind: type, at_leaves: int = 0) -> np.ndarray:
        nodes = np.full(len(inner), at_leaves, kind)
        nodes[own] = values
        return nodes

    value = np.zeros((len(inner), 1))
    value[~inner, 0] = arrays["value"]
    codes = np.split(arrays["level_codes"].astype(np.uint16), np.cumsum(arrays["level_counts"]))
    forest = Forest(
        roots=arrays["roots"].astype(int),
        outputs=arrays["outputs"].astype(int).reshape(len(arrays["roots"])),
        left=per_node(own + arrays["left"], int, -1),
        right=per_node(own + arrays["right"], int, -1),
        feature=per_node(arrays["feature"], int),
        threshold=per_node(arrays["threshold"], float),
        missing_left=per_node(arrays["missing_left"], bool),
        cover=arrays["cover"].astype(float).reshape(len(inner)),
        value=value,
        offset=arrays["offset"].astype(float).ravel(),
        levels={
            int(node): each.astype(int)
            for node, each in zip(arrays["level_nodes"], codes[:-1], strict=True)
        },
    )
    _check_trees(forest, own)
    return forest


def _check_trees(forest: Forest, inner: np.ndarray) -> None:
    reached = np.concatenate([forest.roots, forest.left[inner], forest.right[inner]])
    if not np.array_equal(np.sort(reached), np.arange(len(forest.left))):
        raise ValueError("a node has no parent, or several")
    tree_of = np.repeat(np.arange(len(forest.roots)), forest.ends - forest.roots)
    if any((tree_of[side[inner]] != tree_of[inner]).any() for side in (forest.left, forest.right)):
        raise ValueError("a node belongs to another tree than its parent")
    if not np.isin([*forest.levels], inner).all():
        raise ValueError("a leaf tests levels")
