"""Weighted rules (β = 2): several small trees that share the rule budget, fitted by backfitting."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from stayfit.rules.costs import RuleCosts
from stayfit.rules.graph import Graph
from stayfit.rules.growth import Effort, grow
from stayfit.rules.space import Space, Tree

# Numbers of trees to start from. Those that would leave a tree under `FEWEST_LEAVES` are skipped.
TREE_COUNTS = (2, 3, 4, 5, 6, 8, 12)
FEWEST_LEAVES = 2.6
SWEEPS = 6
SWEEP_ROUNDS = 3
# Moves of a leaf from one tree to another that are tried after a sweep.
MOVES = 3
# A split must gain this much log-likelihood. The best split of pure noise gains about as much.
RULE_PRICE = 5.0


@dataclass(frozen=True)
class Forest:
    """Trees with fitted rules.

    Attributes
    ----------
    leaves
        For each tree, the leaf of each row.
    values
        For each tree, a row of parameters for each leaf.
    loss
        The negative log-likelihood of the training rows.
    unit
        The cost, in the family's objective, of one unit of that loss.
    shares
        The trees' weights, where the family fits them.
    """

    trees: list[Tree]
    leaves: list[np.ndarray]
    values: list[np.ndarray]
    loss: float
    unit: float
    shares: np.ndarray | None = None

    @property
    def size(self) -> int:
        """The number of rules."""
        return sum(tree.size for tree in self.trees)


class Family(Protocol):
    """How rules predict: the values of given trees, and the cost of rules for one more."""

    def fit(self, trees: list[Tree], leaves: list[np.ndarray]) -> Forest:
        """Fit the values of all the trees together."""

    def objective(self, forest: Forest, index: int) -> RuleCosts:
        """Price rules for the tree at `index`, with the other trees held fixed."""


@dataclass(frozen=True)
class Breadth:
    """How widely `mix` searches. Every start gets one sweep, and only the finalists get more."""

    starts: int = 4
    finalists: int = 2
    replant: bool = True
    most_trees: int = TREE_COUNTS[-1]


def mix(space: Space, family: Family, budget: int, effort: Effort, breadth: Breadth) -> Forest:
    """Find the trees with the lowest loss that have at most `budget` leaves together."""
    # On a tiny table even a perfect split gains little, so the price falls with the rows.
    search = _Search(space, family, budget, effort, min(RULE_PRICE, len(space.codes) / 100))
    counts = [c for c in TREE_COUNTS if c <= min(budget / FEWEST_LEAVES, breadth.most_trees)]
    plans = [[1.0] * count for count in counts[-breadth.starts :]]
    # A small budget has few even divisions, and can afford to try uneven ones too.
    plans += [[2.0, *plan[1:]] for plan in plans[: breadth.starts - len(plans)]]
    forests = []
    for plan in [*plans, [1.0]]:
        if not (forests and effort.spent()):
            forests.append(search.start(plan))
    forests = sorted(map(search.sweep, forests), key=search.score)[: breadth.finalists]
    forests = sorted(map(search.converge, forests), key=search.score)
    several = [forest for forest in forests if len(forest.trees) > 1 and breadth.replant]
    return min([forests[0], *map(search.replant, several[:1])], key=search.score)


@dataclass(frozen=True)
class _Search:
    space: Space
    family: Family
    budget: int
    effort: Effort
    rule_price: float

    def score(self, forest: Forest) -> float:
        return forest.loss + self.rule_price * (forest.size - len(forest.trees))

    def start(self, plan: list[float]) -> Forest:
        """Fit trees in turn on what is left unexplained, with sizes in the ratio of `plan`."""
        forest = self.family.fit([Tree()], [self.space.leaf_of(Tree())])
        for number, part in enumerate(plan):
            room = self.budget - (forest.size if number else 0)
            size = math.ceil(room * part / sum(plan[number:]))
            if number and size < 2:
                continue
            index = len(forest.trees) if number else 0
            forest = min(forest, self._plant(forest, index, size), key=self.score)
            if self.effort.spent():
                break
        return forest

    def replant(self, forest: Forest) -> Forest:
        """Cut down each tree in turn and grow a new one, which sweeps are too timid to do."""
        index = 0
        while index < len(forest.trees) and not self.effort.spent():
            other = self._plant(forest, index, forest.trees[index].size)
            if other.trees != forest.trees:
                forest = min(forest, self.sweep(other), key=self.score)
            index += 1
        return forest

    def converge(self, forest: Forest) -> Forest:
        """Sweep until that no longer pays for a rule."""
        for _ in range(SWEEPS - 1):
            before, forest = self.score(forest), self.sweep(forest)
            if self.score(forest) >= before - self.rule_price:
                break
        return forest

    def sweep(self, forest: Forest) -> Forest:
        """Regrow each tree with the others fixed, then try moving a leaf between trees."""
        larger, smaller, count = [], [], len(forest.trees)
        for index in range(count):
            if self.effort.spent() or len(forest.trees) < count:
                return forest
            current = forest.trees[index]
            size = current.size + self.budget - forest.size
            graph = Graph(self.space, self.family.objective(forest, index))
            grow(graph, size, SWEEP_ROUNDS, self.effort, start=current)
            frontier, price = graph.solve(size + 1), self.rule_price * forest.unit
            tree = frontier.best(size, price)
            if tree != current:
                forest = min(forest, self._with(forest, {index: tree}), key=self.score)
            for options, most in (larger, tree.size + 1), (smaller, max(1, tree.size - 1)):
                other = frontier.best(most, price)
                options.append((frontier.costs[other.size] - frontier.costs[tree.size], other))
        return self._move_leaf(forest, larger, smaller) if len(forest.trees) == count else forest

    def _plant(self, forest: Forest, index: int, size: int) -> Forest:
        """Grow the tree at `index` from nothing, after the others have adjusted to its absence."""
        bare = self._with(forest, {index: Tree()}, prune=False)
        graph = Graph(self.space, self.family.objective(bare, index))
        grow(graph, size, 1, self.effort)
        return self._with(bare, {index: graph.solve(size).best(size, self.rule_price * bare.unit)})

    def _move_leaf(
        self, forest: Forest, larger: list[tuple[float, Tree]], smaller: list[tuple[float, Tree]]
    ) -> Forest:
        pairs = sorted(
            (gain + loss, taker, giver)
            for taker, (gain, _) in enumerate(larger)
            for giver, (loss, _) in enumerate(smaller)
            if taker != giver
        )
        moved = [
            self._with(forest, {taker: larger[taker][1], giver: smaller[giver][1]})
            for _, taker, giver in pairs[:MOVES]
        ]
        return min([forest, *(m for m in moved if m.size <= self.budget)], key=self.score)

    def _with(self, forest: Forest, changes: dict[int, Tree], prune: bool = True) -> Forest:
        """Refit with some trees replaced or added, and without those that tell nothing new."""
        parts = dict(enumerate(zip(forest.trees, forest.leaves, strict=True)))
        parts |= {index: (tree, self.space.leaf_of(tree)) for index, tree in changes.items()}
        for index in changes if prune else ():
            others = [leaves for other, (_, leaves) in parts.items() if other != index]
            if any(_refines(leaves, parts[index][1]) for leaves in others):
                del parts[index]
        kept = [part for part in parts.values() if part[0].sides or not prune] or [*parts.values()]
        return self.family.fit([tree for tree, _ in kept], [leaves for _, leaves in kept])


def _refines(fine: np.ndarray, coarse: np.ndarray) -> bool:
    """Say whether rows that share a leaf of one tree always share a leaf of another."""
    image = np.zeros(fine.max() + 1, np.intp)
    image[fine] = coarse
    return bool((image.take(fine) == coarse).all())
