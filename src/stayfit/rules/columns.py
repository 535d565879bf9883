"""Choose the columns that all the rules may read, under a limit on their number or their cost."""

from collections.abc import Callable
from functools import cache

from stayfit.rules.constraints import Constraints
from stayfit.rules.graph import ROOT, Graph
from stayfit.rules.growth import Effort, split_greedily

Columns = frozenset[str]


def affordable(columns: Columns, constraints: Constraints) -> bool:
    """Say whether rules may read all of these columns."""
    most, budget = constraints.max_columns, constraints.max_cost
    if most is not None and len(columns) > most:
        return False
    return budget is None or constraints.cost_of(set(columns)) <= budget + 1e-9


def choose_columns(graph: Graph, size: int, constraints: Constraints, effort: Effort) -> Columns:
    """Return affordable columns on which a tree of `size` leaves does well.

    Columns are added by their gain, and again by their gain for their cost. Then each column of
    the better set is given up in turn, in case its place is better spent.
    """
    names = graph.space.columns
    bundles = list(dict.fromkeys(_bundle(name, constraints) for name in names))

    @cache
    def cost(columns: Columns) -> float:
        usable = {feature for feature, name in enumerate(names) if name in columns}
        return split_greedily(graph, ROOT, size - 1, usable)

    def fill(chosen: Columns, outlay: Callable[[Columns], float], barred: Columns) -> Columns:
        while options := [
            bundle
            for bundle in bundles
            if not bundle <= chosen | barred and affordable(chosen | bundle, constraints)
        ]:
            gains = [
                0.0 if effort.spent() else (cost(chosen) - cost(chosen | bundle)) / outlay(bundle)
                for bundle in options
            ]
            chosen |= options[gains.index(max(gains))]
        return chosen

    outlays: list[Callable[[Columns], float]] = [len]
    if constraints.max_cost is not None:
        outlays.append(lambda bundle: constraints.cost_of(set(bundle)) + 1e-9)
    best = min((fill(frozenset(), outlay, frozenset()) for outlay in outlays), key=cost)
    for bundle in bundles:
        if bundle <= best and not effort.spent():
            best = min(best, fill(best - bundle, len, bundle), key=cost)
    return best


def _bundle(column: str, constraints: Constraints) -> Columns:
    """A column with all those that must accompany it."""
    bundle = {column}
    for _ in constraints.only_together:
        bundle.update(*[pair for pair in constraints.only_together if bundle & set(pair)])
    return frozenset(bundle)
