"""Scoring a few rows, or very large trees: many rows walk down in step, without branching."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from stayfit.compiled import kernel

if TYPE_CHECKING:
    from stayfit.model.forest import Forest

PAIRS = 128  # pairs of a row and a tree that walk together; they stay in the fastest cache

_NODE = np.dtype(
    [
        ("threshold", "f8"),  # at a leaf, its value
        ("column", "u4"),  # 2 × the feature, plus 1 if a missing value goes right
        ("left", "u4"),  # the right child comes next; 0 at a leaf
        ("levels", "u4"),  # where the node's flags start in the table of levels
        ("level_count", "u4"),  # 0 at a numeric node
    ],
    align=True,
)


class Walk(NamedTuple):
    """A forest laid out for walking: the roots, and then each inner node's two children."""

    nodes: np.ndarray
    outputs: np.ndarray  # per tree
    goes_right: np.ndarray  # for each categorical node in turn, a flag per code and one for others


def lay_out_walk(forest: Forest) -> Walk:
    """Prepare a checked forest."""
    inner, trees = forest.left >= 0, len(forest.roots)
    children = np.column_stack([forest.left[inner], forest.right[inner]]).ravel()
    source = np.concatenate([forest.roots, children])
    owners, codes = forest.listed
    sizes = np.zeros(len(inner), int)
    sizes[[*forest.levels]] = 1
    np.maximum.at(sizes, owners, codes + 1)
    ends = np.cumsum(np.where(sizes > 0, sizes + 1, 0))
    starts = np.where(sizes > 0, ends - sizes, 0)
    goes_right = np.ones(ends.max(initial=0) + 1, np.bool_)
    goes_right[0] = False  # what a numeric node looks up
    goes_right[starts[owners] + codes] = False
    nodes: Any = np.zeros(len(source), _NODE)
    thresholds = np.where(sizes > 0, np.inf, forest.finite_threshold)
    nodes["threshold"] = np.where(inner, thresholds, forest.value[:, 0])[source]
    nodes["column"] = (2 * forest.feature + np.where(forest.missing_left, 0, 1))[source]
    nodes["left"] = np.where(inner, trees + 2 * (np.cumsum(inner) - 1), 0)[source]
    nodes["levels"], nodes["level_count"] = starts[source], sizes[source]
    return Walk(nodes, forest.outputs.astype(np.int64), goes_right)


def add_walked(walk: Walk, trees: range, features: np.ndarray, raw: np.ndarray) -> None:
    """Add some of the trees to ``raw``, which is rows by outputs."""
    _walk(np.array(features, float, order="C"), *walk, trees.start, trees.stop, raw)


@kernel()
def _walk(
    features: np.ndarray,
    nodes: np.ndarray,
    outputs: np.ndarray,
    goes_right: np.ndarray,
    first_tree: int,
    end_tree: int,
    raw: np.ndarray,
) -> None:
    # Each feature comes twice: with a missing value below every threshold, and above.
    block = np.empty((min(PAIRS, len(features)), 2 * features.shape[1]))
    at, row_of = np.empty(PAIRS, np.uint32), np.empty(PAIRS, np.uint32)
    walking = np.empty(PAIRS, np.uint32)
    with_levels = len(goes_right) > 1
    for start in range(0, len(features), PAIRS):
        rows = min(PAIRS, len(features) - start)
        for row in range(rows):
            for feature in range(features.shape[1]):
                value = features[start + row, feature]
                block[row, 2 * feature] = value if value == value else -np.inf
                block[row, 2 * feature + 1] = value if value == value else np.inf
        for first in range(first_tree, end_tree, PAIRS // rows):
            trees = min(PAIRS // rows, end_tree - first)
            count = np.uint64(0)
            for tree in range(trees):
                for row in range(rows):
                    pair = tree * rows + row
                    at[pair], row_of[pair], walking[count] = first + tree, row, pair
                    count += np.uint64(nodes[first + tree].left != 0)
            while count:
                # One step down for each pair that is still walking; those at a leaf drop out.
                still = np.uint64(0)
                for turn in range(count):
                    walker = walking[turn]
                    node = nodes[at[walker]]
                    value = block[row_of[walker], node.column]
                    step = node.left + np.uint32(value > node.threshold)
                    if with_levels:
                        code = np.uint32(min(abs(value), np.float64(node.level_count)))
                        step += np.uint32(goes_right[node.levels + code])
                    at[walker], walking[still] = step, walker
                    still += np.uint64(nodes[step].left != 0)
                count = still
            for tree in range(trees):
                for row in range(rows):
                    leaf = nodes[at[tree * rows + row]]
                    raw[start + row, outputs[first + tree]] += leaf.threshold
