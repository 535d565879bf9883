"""Running rows through a forest.

LightGBM's own predictor aborts the interpreter on a damaged text, and takes a second to import.
This one checks every index first, and walks many rows in step without branching.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from stayfit.compiled import kernel
from stayfit.threads import row_blocks, thread_map

if TYPE_CHECKING:
    from stayfit.model.forest import Forest

LANES = 128  # rows that walk a tree together; their features stay in the fastest cache
TASK_ROWS = 4_096  # rows that a thread takes at a time
MAX_CODE = 1 << 16  # above any level's code
MAX_FEATURE = 1 << 20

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


@dataclass(frozen=True)
class Traversal:
    """A forest laid out for speed: the roots, and then each inner node's two children."""

    nodes: np.ndarray
    outputs: np.ndarray  # per tree
    has_levels: np.ndarray  # per tree
    goes_right: np.ndarray  # for each categorical node in turn, a flag per code and one for others
    offset: np.ndarray
    width: int

    def run(self, features: np.ndarray) -> np.ndarray:
        """The raw output, rows by outputs."""
        if features.shape[1] < self.width:
            raise ValueError(f"the trees read {self.width} features, not {features.shape[1]}")
        raw = np.empty((len(features), len(self.offset)))
        raw[:] = self.offset
        forest = self.nodes, self.outputs, self.has_levels, self.goes_right

        def walk(rows: slice) -> None:
            _walk(np.array(features[rows, : self.width], float, order="C"), *forest, raw[rows])

        thread_map(walk, row_blocks(len(features), TASK_ROWS))
        return raw


def lay_out(forest: "Forest") -> Traversal:
    """Prepare a forest of LightGBM's. Raises ValueError if a row could get lost in it."""
    _check(forest)
    inner, trees = forest.left >= 0, len(forest.roots)
    children = np.column_stack([forest.left[inner], forest.right[inner]]).ravel()
    source = np.concatenate([forest.roots, children])
    sizes = np.zeros(len(inner), int)
    sizes[[*forest.levels]] = [codes.max(initial=0) + 1 for codes in forest.levels.values()]
    if sizes.max(initial=0) > MAX_CODE:
        raise ValueError("a tree tests a level that cannot exist")
    ends = np.cumsum(sizes + (sizes > 0))
    starts = (ends - sizes) * (sizes > 0)
    goes_right = np.ones(ends.max(initial=0) + 1, np.bool_)
    goes_right[0] = False  # what a numeric node looks up
    for node, codes in forest.levels.items():
        goes_right[starts[node] + codes] = False
    nodes: Any = np.zeros(len(source), _NODE)
    thresholds = np.where(sizes > 0, np.inf, np.clip(forest.threshold, -1e300, 1e300))
    nodes["threshold"] = np.where(inner, thresholds, forest.value[:, 0])[source]
    nodes["column"] = (2 * forest.feature + ~forest.missing_left)[source]
    nodes["left"] = (inner * (trees + 2 * (np.cumsum(inner) - 1)))[source]
    nodes["levels"], nodes["level_count"] = starts[source], sizes[source]
    has_levels = np.add.reduceat(sizes, forest.roots) > 0 if trees else inner
    width = int(forest.feature[inner].max(initial=-1)) + 1
    return Traversal(nodes, forest.outputs, has_levels, goes_right, forest.offset, width)


def _check(forest: "Forest") -> None:
    own = np.flatnonzero(forest.left >= 0)
    for children in (forest.left[own], forest.right[own]):
        if not ((own < children) & (children < len(forest.left))).all():
            raise ValueError("a tree's nodes are out of order")
    if not ((forest.feature >= 0) & (forest.feature < MAX_FEATURE)).all():
        raise ValueError("a tree tests a feature that cannot exist")
    if not ((forest.outputs >= 0) & (forest.outputs < forest.width)).all():
        raise ValueError("a tree adds to an output that does not exist")
    if not np.isfinite(forest.value).all():
        raise ValueError("a leaf has no value")


@kernel()
def _walk(
    features: np.ndarray,
    nodes: np.ndarray,
    outputs: np.ndarray,
    has_levels: np.ndarray,
    goes_right: np.ndarray,
    raw: np.ndarray,
) -> None:
    # Each feature comes twice: with a missing value below every threshold, and above.
    block = np.empty((min(LANES, len(features)), 2 * features.shape[1]))
    at, walking = np.empty(LANES, np.uint32), np.empty(LANES, np.uint32)
    for start in range(0, len(features), LANES):
        lanes = min(LANES, len(features) - start)
        for lane in range(lanes):
            for feature in range(features.shape[1]):
                value = features[start + lane, feature]
                block[lane, 2 * feature] = value if value == value else -np.inf
                block[lane, 2 * feature + 1] = value if value == value else np.inf
        for tree in range(len(outputs)):
            for lane in range(lanes):
                at[lane], walking[lane] = tree, lane
            count, with_levels = np.uint64(lanes if nodes[tree].left else 0), has_levels[tree]
            while count:
                # One step down for each row that is still walking; those at a leaf drop out.
                still = np.uint64(0)
                for turn in range(count):
                    row = walking[turn]
                    node = nodes[at[row]]
                    value = block[row, node.column]
                    step = node.left + np.uint32(value > node.threshold)
                    if with_levels:
                        code = np.uint32(min(abs(value), np.float64(node.level_count)))
                        step += np.uint32(goes_right[node.levels + code])
                    at[row], walking[still] = step, row
                    still += np.uint64(nodes[step].left != 0)
                count = still
            for lane in range(lanes):
                raw[start + lane, outputs[tree]] += nodes[at[lane]].threshold
