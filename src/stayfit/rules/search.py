"""From arrays to rule sets, with or without the constraints across rules."""

import math
from dataclasses import dataclass, replace

import numpy as np

from stayfit.errors import ConstraintError
from stayfit.learning.scaling import standardise
from stayfit.learning.splits import random_rows
from stayfit.rules import costs
from stayfit.rules.column_generation import constrained_tree
from stayfit.rules.columns import affordable, choose_columns
from stayfit.rules.constraints import Constraints, Settings
from stayfit.rules.costs import Impurity, RuleCosts
from stayfit.rules.families import LogOdds, Numbers, Probabilities
from stayfit.rules.graph import Graph
from stayfit.rules.growth import ROUNDS, Effort, enumerate_all, grow
from stayfit.rules.kernels import MISSING
from stayfit.rules.layers import Layer, fit_layer
from stayfit.rules.linear import Formulas
from stayfit.rules.mixture import Breadth, Family, mix
from stayfit.rules.sample import SMALL_ROWS, Sample
from stayfit.rules.space import RuleTree, Space

# Only the most important features are searched. A few dozen rules cannot use more.
MAX_FEATURES = 48
# Splits are chosen on at most this many rows; values and constraints always use them all.
SEARCH_ROWS = 200_000
SUPPORT = 20
# A formula needs more rows than a constant, and makes up for coarser thresholds.
LINEAR_SUPPORT = 60
LINEAR_BINS = 32
LINEAR_ROWS = 30_000
LINEAR_ROUNDS = 8
# Each step costs several times more with formulas or with many classes, so fewer are taken.
LINEAR_BREADTH = Breadth(starts=1, most_trees=2)
# On a small table a wider search than this only fits noise.
NARROW_BREADTH = Breadth(starts=2, finalists=1, replant=False)


@dataclass(frozen=True)
class SearchResult:
    """Trees over `layers`, and what is known about them.

    Attributes
    ----------
    labels
        The class of each leaf, where constraints chose it.
    optimal
        No tree over these bins costs less.
    impossible
        No tree over these bins keeps the constraints.
    shift
        What is added to the log-odds of weighted rules, where constraints moved their threshold.
    """

    layers: list[Layer]
    space: Space
    trees: list[RuleTree]
    labels: np.ndarray | None = None
    optimal: bool = False
    impossible: bool = False
    shift: float = 0.0

    @property
    def splits(self) -> int:
        """The number of splits in all the trees."""
        return sum(tree.size - 1 for tree in self.trees)


@dataclass(frozen=True)
class TreeSearch:
    """The binned features of a sample. `complete` says that none was left out."""

    sample: Sample
    layers: list[Layer]
    space: Space
    complete: bool
    settings: Settings
    effort: Effort

    @classmethod
    def over(
        cls,
        sample: Sample,
        order: np.ndarray,
        settings: Settings,
        constraints: Constraints,
        effort: Effort,
    ) -> TreeSearch:
        """Bin the most important features that the limits on columns allow."""
        layers, space = _lay_out(sample, order, settings, constraints)
        if not affordable(frozenset(space.columns), constraints):
            graph = Graph(
                space, _tree_cost(sample, layers, space, replace(settings, leaves="constant"))
            )
            kept = choose_columns(graph, settings.max_rules, constraints, effort)
            chosen = [layer.position for layer in layers if sample.column(layer.position) in kept]
            layers, space = _lay_out(sample, np.array(chosen, int), settings, constraints)
        return cls(sample, layers, space, len(layers) == len(order), settings, effort)

    def unconstrained(self) -> list[SearchResult]:
        """Return the best rule sets under the limits within a rule alone."""
        free = _unconstrained(self.sample, self.layers, self.space, self.settings, self.effort)
        return [replace(found, optimal=found.optimal and self.complete) for found in free]

    def constrained(self, limits: Constraints, size: int) -> SearchResult:
        """Return a tree that keeps the limits on the training rows, or comes nearest to them."""
        best = constrained_tree(self.space, self.sample, limits, size, self.effort)
        impossible = best.impossible and self.complete
        return SearchResult(
            self.layers, self.space, [best.tree], best.labels, impossible=impossible
        )


def family_of(sample: Sample, layers: list[Layer], space: Space, settings: Settings) -> Family:
    """Return how the rules will predict."""
    if sample.classes:
        kind = LogOdds if settings.mixing == "log_odds" else Probabilities
        return kind(sample.target, sample.weights, sample.classes)
    target = standardise(sample.target, sample.weights).scores
    positions = numeric_positions(layers)
    if settings.leaves == "constant" or not positions:
        return Numbers(target, sample.weights)
    inputs = standardise(sample.matrix[:, positions], sample.weights).scores
    columns = tuple(sample.column(position) for position in positions)
    return Formulas(space, np.ascontiguousarray(inputs), columns, target, sample.weights)


def numeric_positions(layers: list[Layer]) -> list[int]:
    """Return the features that a formula may use."""
    return [layer.position for layer in layers if layer.levels is None and layer.size > 1]


def _unconstrained(
    sample: Sample, layers: list[Layer], space: Space, settings: Settings, effort: Effort
) -> list[SearchResult]:
    """Search with the limits within a rule alone."""
    searched, linear = space, settings.leaves == "linear"
    most = LINEAR_ROWS if linear else SEARCH_ROWS
    # The support is demanded of the sample itself, which would make a large one too strict.
    if len(sample) > most and space.support <= most / 200:
        rows = random_rows(len(sample), most, effort.rng.getrandbits(32))
        sample = sample.take(rows)
        searched = replace(space, codes=space.codes[rows])
    found = []
    single = settings.beta == 1 or (settings.priority == "error" and bool(sample.classes))
    if settings.beta != 1:
        family = family_of(sample, layers, searched, settings)
        breadth = _breadth(sample, linear)
        with effort.part(1 / 2 if single else 1):
            ensemble = mix(searched, family, settings.max_rules, effort, breadth)
        found.append(SearchResult(layers, space, ensemble.trees))
    if single:
        graph = Graph(searched, _tree_cost(sample, layers, searched, settings))
        whole = enumerate_all(graph, effort)
        rounds = LINEAR_ROUNDS if linear else ROUNDS
        tree = _best_tree(graph, sample, settings, 0 if whole else rounds, effort)
        found.append(
            SearchResult(layers, space, [tree], optimal=whole and searched is space and not linear)
        )
    return found


def _breadth(sample: Sample, linear: bool) -> Breadth:
    if linear:
        return LINEAR_BREADTH
    return NARROW_BREADTH if sample.classes > 2 or len(sample) <= SMALL_ROWS else Breadth()


def _best_tree(
    graph: Graph, sample: Sample, settings: Settings, rounds: int, effort: Effort
) -> RuleTree:
    size = settings.max_rules
    if not sample.classes or settings.priority == "purity":
        grow(graph, size, rounds, effort)
    else:  # entropy guides the first rounds, and then only breaks ties
        grow(graph, size, rounds * 2 // 3, effort)
        graph.reprice(graph.objective.with_impurity(Impurity(errors=1.0, entropy=costs.TIE_BREAK)))
        grow(graph, size, rounds // 3, effort)
    return graph.solve(size).best(size)


def _tree_cost(sample: Sample, layers: list[Layer], space: Space, settings: Settings) -> RuleCosts:
    """The cost of a single tree's rules."""
    if not sample.classes:
        family = family_of(sample, layers, space, settings)
        return family.objective(family.fit([RuleTree()], [space.leaf_of(RuleTree())]), 0)
    if settings.priority == "error":
        impurity = Impurity(errors=1.0, entropy=costs.ENTROPY_GUIDE)
    elif sample.classes > 2:
        # With many classes, entropy is content to separate groups of them, and labels none well.
        impurity = Impurity(errors=1.0, gini=1.0, entropy=0.0)
    else:
        impurity = Impurity()
    return costs.class_cost(sample.mass, impurity)


def _lay_out(
    sample: Sample, order: np.ndarray, settings: Settings, constraints: Constraints
) -> tuple[list[Layer], Space]:
    """Bin the features worth searching, in their order."""
    usable = [p for p in order.tolist() if affordable(frozenset([sample.column(p)]), constraints)]
    paired = {column for pair in constraints.only_together for column in pair}
    usable[MAX_FEATURES:] = [p for p in usable[MAX_FEATURES:] if sample.column(p) in paired]
    linear = settings.leaves == "linear"
    text = sample.schema.categorical
    layers = []
    codes = np.zeros((len(sample.target), len(usable)), np.uint8)
    for place, position in enumerate(usable):
        values = np.ascontiguousarray(sample.matrix[:, position])
        layers.append(
            fit_layer(position, values, text[position], LINEAR_BINS if linear else MISSING)
        )
        codes[:, place] = layers[-1].encode(values)
    return layers, Space(
        codes,
        text[usable],
        tuple(layer.bins for layer in layers),
        tuple(sample.column(position) for position in usable),
        _support(len(codes), constraints.min_support, linear),
        settings.max_conditions,
        constraints.never_together,
        constraints.only_together,
        settings.ordered,
    )


def _support(rows: int, asked: float | None, linear: bool) -> int:
    """The fewest rows in a rule, from ``min_support`` as a count or a share, or by default."""
    if asked is None:
        return max(1, min(LINEAR_SUPPORT, rows // 5) if linear else min(SUPPORT, rows // 30))
    support = max(1, math.ceil(asked * rows - 1e-9 if asked < 1 else asked))
    if support > rows:
        raise ConstraintError(
            f"min_support of {support:,} rows is missed by {support - rows:,}: the table has only "
            f"{rows:,}. Lower it, or bring more rows."
        )
    return support
