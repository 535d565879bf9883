"""A forest as SQL, nested so little that any database's parser takes it."""

from collections.abc import Callable, Sequence
from functools import cache

from stayfit.export.dialects import Dialect
from stayfit.model.forest import Forest

TERMS = 8  # in one pair of brackets. Parsers limit both nesting and the length of a chain


def sum_sql(terms: Sequence[str], sign: str = " + ") -> str:
    """A sum of any length, as a balanced tree."""
    while len(terms) > TERMS:
        terms = [sum_sql(terms[at : at + TERMS], sign) for at in range(0, len(terms), TERMS)]
    return f"({sign.join(terms) or 0})"


def forest_sql(forest: Forest, feature: Callable[[int], str], dialect: Dialect) -> list[str]:
    """The raw output, with an expression for each output and a line for each tree.

    The smaller side of a split is nested, and the larger goes on in the same CASE. So a tree of
    n leaves nests at most log2(n) deep, whatever its shape.
    """
    left, right = forest.left.tolist(), forest.right.tolist()
    features, values = forest.feature.tolist(), forest.value[:, 0].tolist()
    thresholds, missing_left = forest.finite_threshold.tolist(), forest.missing_left.tolist()
    leaves, column = [1] * len(left), cache(feature)
    for node in reversed(range(len(left))):
        if left[node] >= 0:
            leaves[node] = leaves[left[node]] + leaves[right[node]]

    def test(node: int, to_left: bool) -> str:
        cell = column(features[node])
        if node in forest.levels:
            holds = dialect.listed(cell, forest.levels[node].tolist(), wanted=to_left)
            takes_missing = not to_left
        else:
            holds = f"{cell}{'<=' if to_left else '> '}{dialect.number(thresholds[node])}"
            takes_missing = missing_left[node] == to_left
        return f"{holds} OR {cell} IS NULL" if takes_missing else holds

    def tree(node: int) -> str:
        branches = []
        while left[node] >= 0:
            to_left = leaves[left[node]] <= leaves[right[node]]
            nested, rest = (left[node], right[node]) if to_left else (right[node], left[node])
            branches.append(f"WHEN {test(node, to_left)} THEN {tree(nested)}")
            node = rest
        leaf = dialect.number(values[node])
        return f"CASE {' '.join(branches)} ELSE {leaf} END" if branches else leaf

    terms = [[dialect.number(offset)] for offset in forest.offset.tolist()]
    for root, output in zip(forest.roots.tolist(), forest.outputs.tolist(), strict=True):
        terms[output].append(tree(root))
    return [sum_sql(each, "\n+ ") for each in terms]
