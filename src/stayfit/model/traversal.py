"""Running rows through a forest.

LightGBM's own predictor aborts the interpreter on a damaged text, and takes a second to import.
This one checks every index first, and walks many rows in step without branching.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import njit

from stayfit.model.forest import Forest
from stayfit.threads import row_blocks, thread_map

LANES = 256  # rows that walk a tree together; their features stay in the fastest cache
TASK_ROWS = 4_096  # rows that a thread takes at a time
MAX_CODE = 1 << 16  # above any level's code

_NODE = np.dtype(
    [
        ("threshold", "f8"),  # at a leaf, its value
        ("feature", "u4"),
        ("left", "u4"),
        ("right", "u4"),
        ("missing", "u4"),  # where a missing value goes
        ("levels", "u4"),  # where the node's levels start in the table of levels
        ("level_count", "u4"),  # 0 at a numeric node
    ],
    align=True,
)


@dataclass(frozen=True)
class Traversal:
    """A forest laid out for speed. Leaves come after every inner node."""

    nodes: np.ndarray
    first_leaf: int
    roots: np.ndarray
    outputs: np.ndarray
    goes_left: np.ndarray  # for each categorical node in turn, a flag per code
    offset: np.ndarray
    width: int

    def run(self, features: np.ndarray) -> np.ndarray:
        """The raw output, rows by outputs."""
        if features.shape[1] < self.width:
            raise ValueError(f"the trees read {self.width} features, not {features.shape[1]}")
        raw = np.empty((len(features), len(self.offset)))
        raw[:] = self.offset
        forest = self.nodes, self.first_leaf, self.roots, self.outputs, self.goes_left

        def walk(rows: slice) -> None:
            _walk(np.array(features[rows], float, order="C"), *forest, raw[rows])

        thread_map(walk, row_blocks(len(features), TASK_ROWS))
        return raw


def lay_out(forest: Forest) -> Traversal:
    """Prepare a forest of LightGBM's. Raises ValueError if a row could get lost in it."""
    inner = forest.left >= 0
    own = np.flatnonzero(inner)
    for children in (forest.left[inner], forest.right[inner]):
        if not ((own < children) & (children < len(inner))).all():
            raise ValueError("a tree's nodes are out of order")
    sizes = {node: int(codes.max(initial=0)) + 1 for node, codes in forest.levels.items()}
    if (forest.feature < 0).any() or max(sizes.values(), default=0) > MAX_CODE:
        raise ValueError("a tree tests a feature or level that cannot exist")
    if not np.isfinite(forest.value).all():
        raise ValueError("a leaf has no value")
    place = np.where(inner, np.cumsum(inner), len(own) + np.cumsum(~inner)) - 1
    nodes: Any = np.zeros(len(inner), _NODE)
    nodes["threshold"][place] = np.where(inner, forest.threshold, forest.value[:, 0])
    nodes["feature"][place] = forest.feature
    nodes["left"][place], nodes["right"][place] = place[forest.left], place[forest.right]
    nodes["missing"][place] = place[np.where(forest.missing_left, forest.left, forest.right)]
    starts = np.cumsum([0, *sizes.values()])
    nodes["levels"][place[[*sizes]]] = starts[:-1]
    nodes["level_count"][place[[*sizes]]] = [*sizes.values()]
    goes_left = np.zeros(starts[-1] + 1, np.bool_)
    for start, codes in zip(starts, forest.levels.values(), strict=False):
        goes_left[start + codes] = True
    width = int(forest.feature.max(initial=-1)) + 1 if len(own) else 0
    roots = place[forest.roots].astype(np.uint32)
    return Traversal(nodes, len(own), roots, forest.outputs, goes_left, forest.offset, width)


@njit(nogil=True, cache=True)
def _walk(
    features: np.ndarray,
    nodes: np.ndarray,
    first_leaf: int,
    roots: np.ndarray,
    outputs: np.ndarray,
    goes_left: np.ndarray,
    raw: np.ndarray,
) -> None:
    at, walking = np.empty(LANES, np.uint32), np.empty(LANES, np.uint32)
    for start in range(0, len(features), LANES):
        block = features[start : start + LANES]
        for tree in range(len(roots)):
            for lane in range(len(block)):
                at[lane], walking[lane] = roots[tree], lane
            count = np.uint64(len(block) if roots[tree] < first_leaf else 0)
            while count:
                # One step down for each row that is still walking; those at a leaf drop out.
                still = np.uint64(0)
                for turn in range(count):
                    lane = walking[turn]
                    node = nodes[at[lane]]
                    value = block[lane, node.feature]
                    left = value <= node.threshold
                    if node.level_count:
                        known = (value >= 0) & (value < node.level_count)
                        code = np.uint32(value if known else 0.0)
                        left = known & goes_left[node.levels + code]
                    step = node.right ^ ((node.left ^ node.right) * np.uint32(left))
                    step ^= (step ^ node.missing) * np.uint32(value != value)
                    at[lane], walking[still] = step, lane
                    still += np.uint64(step < first_leaf)
                count = still
            for lane in range(len(block)):
                raw[start + lane, outputs[tree]] += nodes[at[lane]].threshold
