"""Running rows through a forest, in blocks or by walking. Both give the same sums, to the bit.

LightGBM's own predictor aborts the interpreter on a damaged text, and takes a second to import.
This one checks every index first.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from stayfit.model.blocks import MAX_LEAVES, Blocks, add_blocks, lay_out_blocks
from stayfit.model.walk import Walk, add_walked, lay_out_walk
from stayfit.threads import row_blocks, thread_map

if TYPE_CHECKING:
    from stayfit.model.forest import Forest

WALKED_ROWS = 12  # up to this many rows walk in less time than one block takes
TASK_ROWS = 4_096  # rows that a thread takes at a time
MAX_CODE = 1 << 16  # above any level's code
MAX_FEATURE = 1 << 20


@dataclass(frozen=True, eq=False)
class Traversal:
    """A checked forest, which is laid out for each way of scoring on first use."""

    forest: Forest
    width: int  # the features that it reads

    @cached_property
    def _walk(self) -> Walk:
        return lay_out_walk(self.forest)

    @cached_property
    def _blocks(self) -> Blocks:
        return lay_out_blocks(self.forest)

    @cached_property
    def _too_large(self) -> range:
        """The trees from the first that is too large for blocks to the last."""
        large = np.flatnonzero(self.forest.ends - self.forest.roots >= 2 * MAX_LEAVES)
        return range(large[0], large[-1] + 1) if len(large) else range(0)

    def run(self, features: np.ndarray) -> np.ndarray:
        """The raw output, rows by outputs."""
        if features.shape[1] < self.width:
            raise ValueError(f"the trees read {self.width} features, not {features.shape[1]}")
        raw = np.empty((len(features), self.forest.width))
        raw[:] = self.forest.offset
        trees = len(self.forest.roots)
        read = features[:, : self.width]
        if len(features) <= WALKED_ROWS:
            add_walked(self._walk, range(trees), read, raw)
            return raw
        before, after = range(self._too_large.start), range(self._too_large.stop, trees)
        blocks = self._blocks if before or after else None
        walk = self._walk if self._too_large else None

        def add(rows: slice) -> None:
            if blocks and before:
                add_blocks(blocks, before, read[rows], raw[rows])
            if walk:
                add_walked(walk, self._too_large, read[rows], raw[rows])
            if blocks and after:
                add_blocks(blocks, after, read[rows], raw[rows])

        thread_map(add, row_blocks(len(features), TASK_ROWS))
        return raw


def lay_out(forest: Forest) -> Traversal:
    """Prepare a forest. Raises ValueError if a row could get lost in it."""
    own = replace(forest)  # a copy, so that a forest that keeps its traversal is freed at once
    _check_nodes(own)
    _check_contents(own)
    return Traversal(own, int(own.feature[own.left >= 0].max(initial=-1)) + 1)


def _check_nodes(forest: Forest) -> None:
    count = len(forest.left)
    if not len(forest.roots) and not count:
        return
    sizes = forest.ends - forest.roots
    if forest.roots[:1].tolist() != [0] or (sizes < 1).any() or len(forest.outputs) != len(sizes):
        raise ValueError("the trees are out of order")
    if any(len(array) != count for array in (forest.right, forest.value)):
        raise ValueError("a tree lacks some of its nodes")
    own = np.flatnonzero(forest.left >= 0)
    children = np.stack([forest.left[own], forest.right[own]])
    if not ((own < children) & (children < np.repeat(forest.ends, sizes)[own])).all():
        raise ValueError("a tree's nodes are out of order")
    if np.bincount(children.ravel()).max(initial=0) > 1:
        raise ValueError("a node has two parents")


def _check_contents(forest: Forest) -> None:
    if not ((forest.feature >= 0) & (forest.feature < MAX_FEATURE)).all():
        raise ValueError("a tree tests a feature that cannot exist")
    if not ((forest.outputs >= 0) & (forest.outputs < forest.width)).all():
        raise ValueError("a tree adds to an output that does not exist")
    if not np.isfinite(forest.value).all():
        raise ValueError("a leaf has no value")
    codes = forest.listed[1]
    if not ((codes >= 0) & (codes < MAX_CODE)).all():
        raise ValueError("a tree tests a level that cannot exist")
    if not 0 <= min(forest.levels, default=0) <= max(forest.levels, default=0) <= len(forest.left):
        raise ValueError("a set of levels has no node")
