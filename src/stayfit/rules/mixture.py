"""Weighted rules (β = 2): several small trees that share the rule budget, fitted by backfitting."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from stayfit.rules.costs import RuleCosts
from stayfit.rules.graph import Graph
from stayfit.rules.growth import Effort, grow
from stayfit.rules.space import RuleTree, Space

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
class Ensemble:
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

    trees: list[RuleTree]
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

    def fit(self, trees: list[RuleTree], leaves: list[np.ndarray]) -> Ensemble:
        """Fit the values of all the trees together."""

    def objective(self, ensemble: Ensemble, index: int) -> RuleCosts:
        """Price rules for the tree at `index`, with the other trees held fixed."""


@dataclass(frozen=True)
class Breadth:
    """How widely `mix` searches. Every start gets one sweep, and only the finalists get more."""

    starts: int = 4
    finalists: int = 2
    replant: bool = True
    most_trees: int = TREE_COUNTS[-1]


def mix(space: Space, family: Family, budget: int, effort: Effort, breadth: Breadth) -> Ensemble:
    """Find the trees with the lowest loss that have at most `budget` leaves together."""
    # On a tiny table even a perfect split gains little, so the price falls with the rows.
    search = _Backfitting(space, family, budget, effort, min(RULE_PRICE, len(space.codes) / 100))
    counts = [c for c in TREE_COUNTS if c <= min(budget / FEWEST_LEAVES, breadth.most_trees)]
    plans = [[1.0] * count for count in counts[-breadth.starts :]]
    # A small budget has few even divisions, and can afford to try uneven ones too.
    plans += [[2.0, *plan[1:]] for plan in plans[: breadth.starts - len(plans)]]
    ensembles = []
    for plan in [*plans, [1.0]]:
        if not (ensembles and effort.spent()):
            ensembles.append(search.start(plan))
    ensembles = sorted(map(search.sweep, ensembles), key=search.score)[: breadth.finalists]
    ensembles = sorted(map(search.converge, ensembles), key=search.score)
    several = [ensemble for ensemble in ensembles if len(ensemble.trees) > 1 and breadth.replant]
    return min([ensembles[0], *map(search.replant, several[:1])], key=search.score)


@dataclass(frozen=True)
class _Backfitting:
    space: Space
    family: Family
    budget: int
    effort: Effort
    rule_price: float

    def score(self, ensemble: Ensemble) -> float:
        return ensemble.loss + self.rule_price * (ensemble.size - len(ensemble.trees))

    def start(self, plan: list[float]) -> Ensemble:
        """Fit trees in turn on what is left unexplained, with sizes in the ratio of `plan`."""
        ensemble = self.family.fit([RuleTree()], [self.space.leaf_of(RuleTree())])
        for number, part in enumerate(plan):
            room = self.budget - (ensemble.size if number else 0)
            size = math.ceil(room * part / sum(plan[number:]))
            if number and size < 2:
                continue
            index = len(ensemble.trees) if number else 0
            ensemble = min(ensemble, self._plant(ensemble, index, size), key=self.score)
            if self.effort.spent():
                break
        return ensemble

    def replant(self, ensemble: Ensemble) -> Ensemble:
        """Regrow each tree in turn from nothing, which finds what a sweep's small changes miss."""
        index = 0
        while index < len(ensemble.trees) and not self.effort.spent():
            other = self._plant(ensemble, index, ensemble.trees[index].size)
            if other.trees != ensemble.trees:
                ensemble = min(ensemble, self.sweep(other), key=self.score)
            index += 1
        return ensemble

    def converge(self, ensemble: Ensemble) -> Ensemble:
        """Sweep until that no longer pays for a rule."""
        for _ in range(SWEEPS - 1):
            before = self.score(ensemble)
            ensemble = self.sweep(ensemble)
            if self.score(ensemble) >= before - self.rule_price:
                break
        return ensemble

    def sweep(self, ensemble: Ensemble) -> Ensemble:
        """Regrow each tree with the others fixed, then try moving a leaf between trees."""
        larger = []
        smaller = []
        count = len(ensemble.trees)
        for index in range(count):
            if self.effort.spent() or len(ensemble.trees) < count:
                return ensemble
            current = ensemble.trees[index]
            size = current.size + self.budget - ensemble.size
            graph = Graph(self.space, self.family.objective(ensemble, index))
            grow(graph, size, SWEEP_ROUNDS, self.effort, start=current)
            frontier = graph.solve(size + 1)
            price = self.rule_price * ensemble.unit
            tree = frontier.best(size, price)
            if tree != current:
                ensemble = min(ensemble, self._with(ensemble, {index: tree}), key=self.score)
            for options, most in (larger, tree.size + 1), (smaller, max(1, tree.size - 1)):
                other = frontier.best(most, price)
                options.append((frontier.costs[other.size] - frontier.costs[tree.size], other))
        return (
            self._move_leaf(ensemble, larger, smaller) if len(ensemble.trees) == count else ensemble
        )

    def _plant(self, ensemble: Ensemble, index: int, size: int) -> Ensemble:
        """Grow the tree at `index` from nothing, after the others have adjusted to its absence."""
        bare = self._with(ensemble, {index: RuleTree()}, prune=False)
        graph = Graph(self.space, self.family.objective(bare, index))
        grow(graph, size, 1, self.effort)
        return self._with(bare, {index: graph.solve(size).best(size, self.rule_price * bare.unit)})

    def _move_leaf(
        self,
        ensemble: Ensemble,
        larger: list[tuple[float, RuleTree]],
        smaller: list[tuple[float, RuleTree]],
    ) -> Ensemble:
        pairs = sorted(
            (gain + loss, taker, giver)
            for taker, (gain, _) in enumerate(larger)
            for giver, (loss, _) in enumerate(smaller)
            if taker != giver
        )
        moved = [
            self._with(ensemble, {taker: larger[taker][1], giver: smaller[giver][1]})
            for _, taker, giver in pairs[:MOVES]
        ]
        return min([ensemble, *(m for m in moved if m.size <= self.budget)], key=self.score)

    def _with(
        self, ensemble: Ensemble, changes: dict[int, RuleTree], prune: bool = True
    ) -> Ensemble:
        """Refit with some trees replaced or added, and without those that tell nothing new."""
        parts = dict(enumerate(zip(ensemble.trees, ensemble.leaves, strict=True)))
        parts |= {index: (tree, self.space.leaf_of(tree)) for index, tree in changes.items()}
        if prune:
            for index in changes:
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
