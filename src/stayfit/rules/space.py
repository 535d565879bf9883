"""The rules that may be used: binned rows, the limits within a rule, and trees of such rules."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from stayfit.rules import kernels
from stayfit.rules.kernels import MISSING, WIDTH

type Path = tuple[tuple[int, int], ...]
"""A path through the feature graph: (feature, bins) in order. An absent feature is SKIP."""

# A number may be held to a range or kept out of one. More pieces than that are hard to read.
MAX_RANGES = 2


@dataclass(frozen=True, slots=True)
class RuleTree:
    """A tree of rules. `sides` holds the subtree with the bins in `mask`, then the other one."""

    path: Path = ()
    feature: int = -1
    mask: int = 0
    sides: tuple[RuleTree, ...] = ()
    size: int = 1

    def walk(self) -> Iterator[RuleTree]:
        """Yield this tree and every subtree, parents first."""
        pending: list[RuleTree] = [self]
        while pending:
            tree = pending.pop()
            yield tree
            pending.extend(reversed(tree.sides))

    def leaves(self) -> list[Path]:
        """Return the rules, from left to right."""
        return [tree.path for tree in self.walk() if not tree.sides]


@dataclass(frozen=True)
class Space:
    """Binned rows, with features in order of importance, and what a rule may do with them.

    Attributes
    ----------
    codes
        Rows by features: the bin of each value.
    text
        Whether each feature's bins are unordered levels.
    bins
        For each feature, the set of all its bins.
    columns
        The user's column behind each feature. The limits count columns, not features.
    ordered
        Whether a tree must split on features in their order.
    """

    codes: np.ndarray
    text: np.ndarray
    bins: tuple[int, ...]
    columns: tuple[str, ...]
    support: int = 1
    max_conditions: int = 4
    never_together: tuple[tuple[str, str], ...] = ()
    only_together: tuple[tuple[str, str], ...] = ()
    ordered: bool = False
    _open: dict[tuple[int, ...], np.ndarray] = field(default_factory=dict, init=False, repr=False)

    def open_features(self, path: Path) -> np.ndarray:
        """Return the features on which a rule may be split further."""
        used = tuple([feature for feature, _ in path])
        if used not in self._open:
            read = {self.columns[feature] for feature in used}
            barred = self._barred(read)
            room = len(read) < self.max_conditions
            first = used[-1] if used and self.ordered else 0
            found = [
                feature
                for feature, column in enumerate(self.columns)
                if feature >= first and (column in read or (room and column not in barred))
            ]
            self._open[used] = np.array(found, np.uint8)
        return self._open[used]

    def lacking(self, path: Path) -> set[str]:
        """Return the columns that a rule must still read, because it reads their partners."""
        read = {self.columns[feature] for feature, _ in path}
        return {c for pair in self.only_together if read & set(pair) for c in pair} - read

    def may_add(self, read: set[str], column: str) -> bool:
        """Say whether a rule that reads some columns may read one more, with no partner."""
        paired = any(column in pair for pair in self.only_together)
        return column in read or not (paired or column in self._barred(read))

    def readable(self, feature: int, mask: int) -> bool:
        """Say whether a set of bins makes a condition short enough to read."""
        return count_ranges(mask) <= MAX_RANGES or bool(self.text[feature])

    def rows(self, path: Path) -> np.ndarray:
        """Return the rows that a rule covers. The next call overwrites the array."""
        if not path:
            return np.arange(len(self.codes), dtype=np.uint32)
        return self._index[2][: self._list_rows(path, len(self.codes))]

    def few_rows(self, path: Path, most: int) -> np.ndarray | None:
        """Like `rows`, but return None, and at once, if there are more than `most`."""
        count = self._list_rows(path, most)
        return self._index[2][:count] if count <= most else None

    def leaf_of(self, tree: RuleTree) -> np.ndarray:
        """Return the number of the leaf that each row falls in."""
        leaves = np.zeros(len(self.codes), np.intp)
        for number, path in enumerate(tree.leaves()[1:], start=1):
            leaves[self.rows(path)] = number
        return leaves

    def _list_rows(self, path: Path, most: int) -> int:
        below, words, rows = self._index
        masks = np.zeros(len(self.bins), np.int64)
        for feature, mask in path:
            masks[feature] = mask
        return kernels.list_rows(below, masks, words, rows, most)

    def _barred(self, read: set[str]) -> set[str]:
        return {b for pair in self.never_together for a, b in (pair, pair[::-1]) if a in read}

    @cached_property
    def seen(self) -> list[int]:
        """For each feature, the set of bins that hold rows."""
        filled = (np.flatnonzero(np.bincount(codes)).tolist() for codes in self.codes.T)
        return [sum(1 << b for b in bins) for bins in filled]

    @cached_property
    def has_missing(self) -> list[bool]:
        """Whether each feature has missing values."""
        return [bool(seen >> MISSING) for seen in self.seen]

    @cached_property
    def _index(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows in each cumulative bin as bits, and the scratch space to combine them in."""
        count, words = len(self.codes), -(-len(self.codes) // 64)
        below = np.zeros((len(self.bins), WIDTH, 8 * words), np.uint8)
        for feature, bins in enumerate(self.bins):
            codes = np.ascontiguousarray(self.codes[:, feature])
            for b in range(WIDTH):
                if bins >> b & 1 or b == MISSING:
                    packed = np.packbits(codes <= b, bitorder="little")
                    below[feature, b, : len(packed)] = packed
                elif b:
                    below[feature, b] = below[feature, b - 1]
        return below.view(np.int64), np.zeros((2, words), np.int64), np.zeros(count, np.uint32)


def count_ranges(mask: int) -> int:
    """Count the runs of adjoining bins in a set, apart from the bin of missing values."""
    values = mask & ~(1 << MISSING)
    return (values & ~(values << 1)).bit_count()


def narrow(path: Path, feature: int, mask: int) -> Path:
    """Return the path with its condition on `feature` set to `mask`."""
    for place, (other, _) in enumerate(path):
        if other == feature:
            return (*path[:place], (feature, mask), *path[place + 1 :])
        if other > feature:
            return (*path[:place], (feature, mask), *path[place:])
    return (*path, (feature, mask))
