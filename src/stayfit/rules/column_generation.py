"""One tree under constraints across rules, by column generation and an integer program."""

import time
from dataclasses import dataclass, replace

import numpy as np

from stayfit.rules import costs
from stayfit.rules.constraints import Constraints
from stayfit.rules.costs import Impurity
from stayfit.rules.formulation import SAFETY, SLACK_PENALTY, formulate
from stayfit.rules.graph import ROOT, Graph
from stayfit.rules.growth import Effort, enumerate_all, grow, nearby_splits
from stayfit.rules.programs import SharedConstraints, solve_flow, solve_master
from stayfit.rules.sample import Sample
from stayfit.rules.space import RuleTree, Space

# The integer program must not trade a constraint for accuracy.
FINAL_PENALTY = 50 * SLACK_PENALTY
REGROWTHS = 4
REGROWTH_ROUNDS = 6
PRICINGS = 20
# The integer program chooses among the arcs of this many of the latest trees.
FINAL_TREES = 30
# Then it runs again around its own answer, with this many new splits of each last node.
POLISHES = 2
POLISH_SPLITS = 4
# By then entropy has done its guiding, and should not outweigh errors.
FINAL_ENTROPY = 0.03
# The integer program gets this long even when the time is up, or nothing would keep the limits.
LAST_SECONDS = 0.1
# A whole graph up to this size goes to the integer program as it is.
FINAL_ARCS = 1500


@dataclass(frozen=True)
class LabelledTree:
    """A tree with a class for each leaf. `impossible` is a proof that no tree keeps the limits."""

    tree: RuleTree
    labels: np.ndarray
    impossible: bool = False


def constrained_tree(
    space: Space, sample: Sample, constraints: Constraints, size: int, effort: Effort
) -> LabelledTree:
    """Find a tree with few errors that keeps the constraints, or else comes nearest to them."""
    classes = sample.classes
    impurity = Impurity(
        errors=1.0,
        entropy=costs.ENTROPY_GUIDE,
        purity=constraints.min_purity or 0.0,
        coverage=constraints.coverage_penalty,
    )
    objective, rows = formulate(sample, constraints, impurity)
    graph = Graph(space, objective)
    search = _ColumnGeneration(graph, classes, rows, size, effort)
    whole = enumerate_all(graph, effort)
    trees: list[LabelledTree] = []
    regrowths, rounds = (0, 0) if whole else (REGROWTHS, REGROWTH_ROUNDS)
    for _ in range(1 + regrowths):
        grow(graph, size, rounds, effort)
        search.generate(trees)
        if effort.spent():
            break
    mass = graph.totals[:, 1 : 1 + classes]
    purest = float((mass.max(axis=1) / mass.sum(axis=1)).max())
    if purest < impurity.purity - 1e-9:
        # No rule is pure enough, so the nearest tree is one with the purest rule there is.
        impurity = replace(impurity, purity=purest)
        graph.reprice(objective.with_impurity(impurity))
        search.generate(trees)
    if not len(rows.limits):
        return trees[-1]
    graph.reprice(graph.objective.with_impurity(replace(impurity, entropy=FINAL_ENTROPY)))
    return replace(search.finish(trees, whole), impossible=whole and search.relaxation_fails())


@dataclass(frozen=True)
class _ColumnGeneration:
    """`rows.usage` is constraints by labels by statistics."""

    graph: Graph
    classes: int
    rows: SharedConstraints
    size: int
    effort: Effort

    @property
    def _seconds(self) -> float:
        return max(LAST_SECONDS, self.effort.deadline - time.monotonic())

    def generate(self, trees: list[LabelledTree]) -> None:
        """Add the best tree at the master program's prices, until those no longer change."""
        figures = [self._figures(tree) for tree in trees]
        value = np.inf
        for _ in range(PRICINGS):
            tree = self.graph.solve(self.size).best(self.size)
            nodes = [self.graph.nodes[path] for path in tree.leaves()]
            priced = self._label_costs(nodes, self.graph.objective.prices)
            trees.append(LabelledTree(tree, priced.argmin(axis=1)))
            figures.append(self._figures(trees[-1]))
            table, before = np.array(figures).T, value
            master = solve_master(table[0], replace(self.rows, usage=table[1:]), self._seconds)
            if master is None:
                break
            value, duals = master
            prices = np.tensordot(duals, self.rows.usage, 1)
            if value > before - 1e-6 and np.allclose(prices, self.graph.objective.prices):
                break
            self.graph.reprice(replace(self.graph.objective, prices=prices))
            if self.effort.spent():
                break

    def finish(self, trees: list[LabelledTree], whole: bool) -> LabelledTree:
        """Choose one tree and its labels, since rounding the mixture would break constraints."""
        found = [*trees, *(LabelledTree(RuleTree(), np.array([k])) for k in range(self.classes))]
        if whole and len(self.graph.arcs) <= FINAL_ARCS:
            found.append(self._choose(self.graph.arcs, found))
        else:
            pairs = {pair for each in trees[-FINAL_TREES:] for pair in self._pairs(each.tree)}
            found.append(self._choose(self._arcs(pairs), found))
            for _ in range(POLISHES):
                if not self.effort.spent():
                    arcs = self._arcs(self._neighbours(found[-1].tree))
                    found.append(self._choose(arcs, found[-1:]))
        # The programs only charge for a shortfall, so a tiny one can beat a tree that has none.
        table = np.array([self._figures(tree) for tree in found])
        leeway = (SAFETY + 1e-12) * self.graph.totals[ROOT, 0]
        keeps = (table[:, 1:] - self.rows.limits).max(axis=1) <= leeway
        if keeps[-1] or not keeps.any():
            return found[-1]
        return found[int(np.argmin(np.where(keeps, table[:, 0], np.inf)))]

    def _choose(self, arcs: np.ndarray, found: list[LabelledTree]) -> LabelledTree:
        """Return the best of some trees and of the integer program's answer on some arcs."""
        penalties = self.rows.penalties * FINAL_PENALTY / SLACK_PENALTY
        nodes, labels, label_costs, usage = self._choices(arcs)
        rows = SharedConstraints(usage, self.rows.limits, penalties)
        if answer := solve_flow(arcs, nodes, label_costs, self.size, rows, self._seconds):
            label_of = dict(zip(nodes[answer[0] > 0.5], labels[answer[0] > 0.5], strict=True))
            tree = self._assemble(ROOT, {arc[0]: arc for arc in arcs[answer[1] > 0.5].tolist()})
            chosen = [label_of[self.graph.nodes[path]] for path in tree.leaves()]
            found = [*found, LabelledTree(tree, np.array(chosen))]
        table = np.array([self._figures(tree) for tree in found])
        shortfalls = np.maximum(table[:, 1:] - self.rows.limits, 0)
        return found[int(np.argmin(table[:, 0] + shortfalls @ penalties))]

    def _neighbours(self, whole: RuleTree) -> set[tuple[int, int]]:
        """A tree's arcs, and other last splits, with which it can get closer to its limits."""
        graph, pairs = self.graph, self._pairs(whole)
        for tree in whole.walk():
            if tree.size <= 2:
                node = graph.nodes[tree.path]
                splits = [split[1:] for split in graph.ranked(node)[:POLISH_SPLITS]]
                if tree.sides:
                    moved = nearby_splits(graph, node, tree, self.effort.rng)
                    splits += [(tree.feature, mask) for mask in moved]
                for sides in filter(None, [graph.split(node, *split) for split in splits]):
                    pairs |= {(node, side) for side in sides}
        return pairs

    def _pairs(self, whole: RuleTree) -> set[tuple[int, int]]:
        nodes = self.graph.nodes
        return {
            (nodes[tree.path], nodes[side.path]) for tree in whole.walk() for side in tree.sides
        }

    def _arcs(self, pairs: set[tuple[int, int]]) -> np.ndarray:
        """The arcs that join these pairs of a node and one of its sides."""
        arcs = self.graph.arcs
        return arcs[[(node, left) in pairs for node, left in arcs[:, :2].tolist()]]

    def relaxation_fails(self) -> bool:
        """Say whether even fractional rule weights cannot keep the constraints."""
        arcs = self.graph.arcs
        if len(arcs) > FINAL_ARCS:
            return False
        nodes, _, _, usage = self._choices(arcs)
        rows = SharedConstraints(usage, self.rows.limits, np.ones(len(usage)))
        free = np.zeros(len(nodes))
        answer = solve_flow(arcs, nodes, free, self.size, rows, self._seconds, integer=False)
        margin = 2 * SAFETY * self.graph.totals[0, 0] * len(usage)
        return answer is not None and bool((usage @ answer[0] - rows.limits).max() > margin)

    def _choices(self, arcs: np.ndarray) -> tuple[np.ndarray, ...]:
        """Each rule on the arcs with each label: its node, label, cost and usage."""
        nodes = np.union1d(arcs[:, :3], [ROOT])
        nodes = nodes[np.isfinite(self.graph.costs[nodes])]
        usage = np.einsum("cls,ns->cnl", self.rows.usage, self.graph.totals[nodes])
        return (
            np.repeat(nodes, self.classes),
            np.tile(np.arange(self.classes), len(nodes)),
            self._label_costs(nodes).ravel(),
            usage.reshape(len(usage), -1),
        )

    def _label_costs(
        self, nodes: list[int] | np.ndarray, prices: np.ndarray | None = None
    ) -> np.ndarray:
        """Nodes by labels. Each label is priced by ruling out the others."""
        totals, table = self.graph.totals[nodes], []
        for label in range(self.classes):
            only = np.zeros((self.classes, totals.shape[1])) if prices is None else prices.copy()
            only[np.arange(self.classes) != label, 0] = np.inf
            table.append(replace(self.graph.objective, prices=only).price(totals))
        return np.column_stack(table)

    def _figures(self, labelled: LabelledTree) -> np.ndarray:
        """A tree's cost, followed by its usage of each constraint."""
        nodes = [self.graph.nodes[path] for path in labelled.tree.leaves()]
        cost = self._label_costs(nodes)[np.arange(len(nodes)), labelled.labels].sum()
        usage = np.einsum(
            "cns,ns->c", self.rows.usage[:, labelled.labels], self.graph.totals[nodes]
        )
        return np.append(cost, usage)

    def _assemble(self, node: int, arc_of: dict[int, list[int]]) -> RuleTree:
        if node not in arc_of:
            return RuleTree(self.graph.paths[node])
        _, left, right, feature, mask = arc_of[node]
        sides = self._assemble(left, arc_of), self._assemble(right, arc_of)
        return RuleTree(self.graph.paths[node], feature, mask, sides, sides[0].size + sides[1].size)
