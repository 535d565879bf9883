"""Rules as one SQL expression that a person can read: a CASE for each tree, a line for each rule.

They are described and written as any export is, in SQLite's dialect.
"""

import itertools
import math
import re
from collections.abc import Callable, Sequence

import numpy as np

from stayfit.export.dialects import Dialect
from stayfit.export.encoding import features_of
from stayfit.export.sql_expressions import Expressions
from stayfit.export.values import Value, all_of, apply, cases, constant, is_in, stack, where, within
from stayfit.rules.conditions import RuleCondition
from stayfit.rules.rule import Rule, Target, Term
from stayfit.table.schema import Column, Schema


def rules_sql(rules: Sequence[Rule], target: Target, schema: Schema, of: int | None = None) -> str:
    """The predicted class or number, or else the probability ``of`` the class at a position."""
    writer = _Writer(Dialect())
    trees = _Trees(rules, schema)
    if of is not None:
        return writer.of(trees.probability(of, target))[0]
    if target.classes:
        return writer.labelled(trees.decision(target), target.classes)
    return writer.of(trees.mean(trees.formula))[0]


class _Writer(Expressions):
    def cell(self, column: Column) -> str:
        """A duration has a unit of its own in each database, so its seconds are asked for by name.

        That name has no quotes, with which SQLite would take a column that it lacks for text.
        """
        if column.is_duration:
            return "seconds_of_" + re.sub(r"\W", "_", column.name)
        return super().cell(column)


class _Trees:
    """Rules by tree. Those of one tree cover every row once."""

    def __init__(self, rules: Sequence[Rule], schema: Schema) -> None:
        self._trees = [list(tree) for _, tree in itertools.groupby(rules, lambda rule: rule.tree)]
        self._features = {
            (column.name, feature.detail[1]): feature
            for column in schema.columns
            for feature in features_of(column)
        }

    def mean(self, value: Callable[[Rule], Value | float]) -> Value:
        """The weighted mean of a value, over the rules that cover a row."""
        if len(self._trees) == 1:
            return self._choose(self._trees[0], value)
        return stack([tree[0].weight * self._choose(tree, value) for tree in self._trees]).sum()

    def formula(self, rule: Rule) -> Value:
        return stack([rule.values[0], *map(self._term, rule.terms)]).sum()

    def probability(self, index: int, target: Target) -> Value:
        if not target.log_odds:
            return self.mean(lambda rule: rule.values[index])
        odds = [
            apply("exp", self.mean(lambda rule, k=other: rule.values[k] - rule.values[index]))
            for other in range(len(target.classes))
            if other != index
        ]
        return 1 / stack([1, *odds]).sum()

    def decision(self, target: Target) -> Value:
        """The position of the predicted class."""
        positive, threshold = target.positive, target.threshold
        if len(target.classes) == 2:
            border = math.log(threshold / (1 - threshold)) if target.log_odds else threshold
            return where(self.mean(target.value_of) >= border, positive, 1 - positive)
        if len(self._trees) == 1:
            return self._choose(self._trees[0], lambda rule: int(np.argmax(rule.values)))
        classes = range(len(target.classes))
        return stack([self.mean(lambda rule, k=k: rule.values[k]) for k in classes]).argmax()

    def _choose(self, tree: Sequence[Rule], value: Callable[[Rule], Value | float]) -> Value:
        tests = [all_of([*map(self._test, rule.conditions)]) for rule in tree[:-1]]
        return cases(zip(tests, map(value, tree), strict=False), value(tree[-1]))

    def _test(self, condition: RuleCondition) -> Value:
        feature = self._features[condition.column, condition.part]
        if condition.kind != "text":
            return within(feature, condition.ranges, missing=condition.missing)
        levels = enumerate((None, *feature.detail[0].levels))
        codes = [
            code for code, level in levels if (level in condition.levels) != condition.excluded
        ]
        return is_in(feature, codes, missing=condition.missing)

    def _term(self, term: Term) -> Value:
        feature = self._features[term.column, term.part]
        return constant(term.coefficient) * feature.filled(term.fill).clip(term.low, term.high)
