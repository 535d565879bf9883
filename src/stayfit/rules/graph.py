"""The part of the graph of rules that a search has visited, and the best trees inside it."""

from array import array
from dataclasses import dataclass, replace

import numpy as np

from stayfit.rules import kernels
from stayfit.rules.costs import RuleCosts
from stayfit.rules.kernels import WIDTH
from stayfit.rules.space import Path, RuleTree, Space, count_ranges, narrow

ROOT = 0
# Histograms are kept up to this size, since a child's is its parent's minus its sibling's.
HISTOGRAM_BYTES = 96 << 20
# A threshold, the best range that ends at it, and the best range from that range's other end.
RANGE_PASSES = 3
# Text levels are lined up once for each class, but only for so many of a node's largest.
MAX_ORDERINGS = 6

type Split = tuple[float, int, int]
"""The change in cost, the feature and the bins on one side."""


class Graph:
    """Rules as nodes, and arcs that each split a rule in two.

    A rule is one node however it was reached, so trees that the search proposes share their
    parts, and `solve` combines them into trees that nobody proposed.
    """

    def __init__(self, space: Space, objective: RuleCosts) -> None:
        self.space = space
        self.paths: list[Path] = [()]
        self.nodes: dict[Path, int] = {(): ROOT}
        self._arcs = array("q")
        self._sides: dict[tuple[int, int, int], tuple[int, int] | None] = {}
        self._origin: dict[int, tuple[int, int]] = {}
        self._histograms: dict[int, np.ndarray] = {}
        size = objective.stats.shape[1]
        self._totals = np.zeros((256, size))
        kernels.add_rows(objective.stats, space.rows(()), self._totals[ROOT])
        self._scratch = (
            np.zeros((3, 2 * WIDTH + 2, size)),
            np.zeros(WIDTH, np.int64),
            np.zeros(2 * WIDTH + 2),
        )
        self.reprice(objective)

    def reprice(self, objective: RuleCosts) -> None:
        """Take new costs for the same statistics."""
        settings = objective.settings.copy()
        settings[kernels.SUPPORT] = self.space.support
        self.objective = replace(objective, settings=settings)
        self._ranked: dict[int, list[Split]] = {}
        self._costs = np.empty(0)

    @property
    def totals(self) -> np.ndarray:
        """Nodes by statistics."""
        return self._totals[: len(self.paths)]

    @property
    def arcs(self) -> np.ndarray:
        """A row for each arc: its node, its two sides, its feature and the first side's bins."""
        return np.array(self._arcs, np.int64).reshape(-1, 5)

    @property
    def costs(self) -> np.ndarray:
        """What each node costs as a rule; infinite where it lacks a partner column."""
        known = len(self._costs)
        if known < len(self.paths):
            fresh = self.objective.price(self.totals[known:])
            if self.space.only_together:
                fresh[[bool(self.space.lacking(path)) for path in self.paths[known:]]] = np.inf
            self._costs = np.concatenate([self._costs, fresh])
        return self._costs

    def admitted(self, node: int, feature: int) -> int:
        """Return the bins of a feature that a node admits."""
        for other, mask in self.paths[node]:
            if other == feature:
                return mask
        return self.space.bins[feature]

    def split(self, node: int, feature: int, mask: int) -> tuple[int, int] | None:
        """Add an arc, and return its side inside `mask` and the other, or None if not allowed."""
        admitted = self.admitted(node, feature)
        inside, outside = admitted & mask, admitted & ~mask
        if (node, feature, inside) not in self._sides:
            sides = self._add_sides(node, feature, inside, outside)
            self._sides[node, feature, inside] = sides
            self._sides[node, feature, outside] = sides and sides[::-1]
            if sides:
                self._arcs.extend((node, *sides, feature, inside))
        return self._sides[node, feature, inside]

    def ranked(self, node: int) -> list[Split]:
        """Return the best split of a node on each open feature, best first."""
        if node not in self._ranked:
            enough = self._totals[node, 0] >= 2 * self.space.support
            self._ranked[node] = self._scan(node) if enough else []
        return self._ranked[node]

    def solve(self, most: int) -> Frontier:
        """Find the cheapest tree of each size up to `most`, by dynamic programming."""
        arcs = self.arcs
        value = np.full((len(self.paths), most + 1), np.inf)
        value[:, 1] = self.costs
        choice = np.empty((len(self.paths), most + 1, 2), np.int32)
        order = np.argsort(self._totals[arcs[:, 0], 0], kind="stable")
        kernels.best_trees(arcs, order, value, np.ones(len(self.paths), np.int64), choice)
        return Frontier(value[ROOT].copy(), self.paths, arcs, choice)

    def _add_sides(
        self, node: int, feature: int, inside: int, outside: int
    ) -> tuple[int, int] | None:
        space, path = self.space, self.paths[node]
        if not (inside and outside and feature in space.open_features(path).tobytes()):
            return None
        if not (space.readable(feature, inside) and space.readable(feature, outside)):
            return None
        paths = narrow(path, feature, inside), narrow(path, feature, outside)
        whole = self._totals[node]
        first = self._first_total(whole, *paths)
        if not space.support <= first[0] <= whole[0] - space.support:
            return None
        left, right = self._add_node(paths[0], first), self._add_node(paths[1], whole - first)
        for side, other in (left, right), (right, left):
            if side not in self._origin or node in self._histograms:
                self._origin[side] = node, other
        return left, right

    def _first_total(self, whole: np.ndarray, first: Path, second: Path) -> np.ndarray:
        """Total the first of two sides, reading only the rows of the smaller."""
        if first in self.nodes:
            return self._totals[self.nodes[first]]
        if second in self.nodes:
            return whole - self._totals[self.nodes[second]]
        total = np.zeros(len(whole))
        rows = self.space.few_rows(first, int(whole[0]) // 2)
        kernels.add_rows(
            self.objective.stats, self.space.rows(second) if rows is None else rows, total
        )
        return whole - total if rows is None else total

    def _add_node(self, path: Path, total: np.ndarray) -> int:
        node = self.nodes.setdefault(path, len(self.paths))
        if node == len(self.paths):
            self.paths.append(path)
            if node == len(self._totals):
                self._totals = np.concatenate([self._totals, np.empty_like(self._totals)])
            self._totals[node] = total
        return node

    def _histogram(self, node: int) -> np.ndarray:
        known = self._histograms
        if node in known:
            return known[node]
        parent, sibling = self._origin.get(node, (-1, -1))
        if parent in known and (
            sibling in known or self._totals[sibling, 0] < self._totals[node, 0]
        ):
            histogram = known[parent] - self._histogram(sibling)
        else:
            space = self.space
            stats = self.objective.stats
            path = self.paths[node]
            histogram = np.zeros((len(space.bins), WIDTH, stats.shape[1]))
            features = space.open_features(path)
            kernels.fill_histogram(space.codes, stats, space.rows(path), features, histogram)
        if len(known) * histogram.nbytes > HISTOGRAM_BYTES:
            known.clear()
        known[node] = histogram
        return histogram

    def _orderings(self, node: int) -> np.ndarray:
        """The ratios by which to line up text levels. A ratio's later statistic is its weight."""
        ratios = self.objective.ratios
        if len(ratios) <= MAX_ORDERINGS:
            return ratios
        weights = self._totals[node, ratios.max(axis=1)]
        return ratios[np.argsort(-weights, kind="stable")[:MAX_ORDERINGS]]

    def _scan(self, node: int) -> list[Split]:
        space = self.space
        objective = self.objective
        path = self.paths[node]
        features = space.open_features(path)
        passes = np.where(space.text, 1, RANGE_PASSES)
        for feature, mask in path:
            if count_ranges(mask) > 1:
                passes[feature] = 1
        costs = np.empty(len(features))
        masks = np.zeros(len(features), np.int64)
        unsplit = float(objective.price(self._totals[node : node + 1])[0])
        kernels.best_splits(
            self._histogram(node),
            self._totals[node],
            unsplit,
            features,
            space.text,
            passes,
            self._orderings(node),
            objective.kind,
            objective.settings,
            objective.prices,
            *self._scratch,
            costs,
            masks,
        )
        costs -= unsplit
        splits = zip(costs.tolist(), features.tolist(), masks.tolist(), strict=True)
        return sorted([split for split in splits if split[0] < np.inf])


@dataclass(frozen=True)
class Frontier:
    """The cheapest tree of each size in a graph. `costs[k]` is for exactly k leaves."""

    costs: np.ndarray
    paths: list[Path]
    arcs: np.ndarray
    choice: np.ndarray

    def best(self, most: int, rule_price: float = 0.0) -> RuleTree:
        """Return the cheapest tree of at most `most` leaves, if each adds `rule_price`."""
        costs = self.costs[1 : most + 1]
        rounding = 1e-9 * (abs(costs[0]) + abs(costs.min())) + 1e-12
        size = 1 + int(np.argmin(costs + (rule_price + rounding) * np.arange(len(costs))))
        return self._trace(ROOT, size)

    def _trace(self, node: int, size: int) -> RuleTree:
        if size == 1:
            return RuleTree(self.paths[node])
        arc, on_left = self.choice[node, size].tolist()
        _, left, right, feature, mask = self.arcs[arc].tolist()
        sides = self._trace(left, on_left), self._trace(right, size - on_left)
        return RuleTree(self.paths[node], feature, mask, sides, size)
