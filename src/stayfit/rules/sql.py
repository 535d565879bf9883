"""Rules as one SQL expression. Every name and value in it is quoted."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from stayfit.errors import InputError
from stayfit.rules.conditions import Condition, truths
from stayfit.rules.rule import Rule, Target, Term
from stayfit.table.cells import TRUTH

_DATE_FORMATS = {"year": "%Y", "month": "%m", "day": "%d", "weekday": "%w", "hour": "%H"}


def number_sql(rules: Sequence[Rule]) -> str:
    """The weighted mean of the rules' formulas."""
    return _weighted(rules, lambda r: " + ".join([literal(r.values[0]), *map(_term, r.terms)]))


def probability_sql(rules: Sequence[Rule], index: int, target: Target) -> str:
    """The probability of the class at `index`."""
    if not target.log_odds:
        return _score(rules, index)
    others = [other for other in range(len(rules[0].values)) if other != index]
    return f"1.0 / (1.0 + {' + '.join(f'EXP({_score(rules, k, index)})' for k in others)})"


def label_sql(rules: Sequence[Rule], target: Target) -> str:
    """The predicted class."""
    names = [literal(label) for label in target.classes]
    positive, threshold = target.positive, target.threshold
    if len(names) == 2:
        score = _weighted(rules, lambda rule: literal(target.value_of(rule)))
        border = math.log(threshold / (1 - threshold)) if target.log_odds else threshold
        choice = f"THEN {names[positive]} ELSE {names[1 - positive]}"
        return f"CASE WHEN {score} >= {literal(border)}\n{choice} END"
    if rules[0].tree == rules[-1].tree:
        return _case(rules, lambda rule: names[rule.values.index(max(rule.values))])
    scores = "\nUNION ALL ".join(
        f"SELECT {name} AS label, {k} AS place, {_score(rules, k)} AS score"
        for k, name in enumerate(names)
    )
    return f"(SELECT s.label FROM (\n{scores}\n) AS s ORDER BY s.score DESC, s.place LIMIT 1)"


def literal(value: Any) -> str:
    """Write a number, a truth value or text."""
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    return repr(value) if isinstance(value, int | float) else _quote(str(value), "'")


def _quote(text: str, mark: str) -> str:
    if "\0" in text:
        raise InputError(f"SQL cannot hold the NUL character in {text!r}. Remove it and fit again.")
    return mark + text.replace(mark, 2 * mark) + mark


def _score(rules: Sequence[Rule], index: int, against: int | None = None) -> str:
    def value(rule: Rule) -> str:
        return literal(rule.values[index] - (0.0 if against is None else rule.values[against]))

    return _weighted(rules, value)


def _weighted(rules: Sequence[Rule], value: Callable[[Rule], str]) -> str:
    trees = [list(group) for _, group in itertools.groupby(rules, lambda rule: rule.tree)]
    if len(trees) == 1:
        return _case(rules, value)
    return "(" + "\n+ ".join(f"{literal(t[0].weight)} * {_case(t, value)}" for t in trees) + ")"


def _case(rules: Sequence[Rule], value: Callable[[Rule], str]) -> str:
    """One tree. Its rules cover every row once, so the last needs no test."""
    if len(rules) == 1:
        return f"({value(rules[0])})"
    lines = [f"  WHEN {' AND '.join(map(_test, r.conditions))} THEN {value(r)}" for r in rules[:-1]]
    return "\n".join(["CASE", *lines, f"  ELSE {value(rules[-1])}", "END"])


def _test(condition: Condition) -> str:
    value = _value(condition)
    if condition.kind == "text":
        tests = _level_tests(condition, value)
    elif condition.kind == "boolean":
        tests = [f"{value} = {truth}" for truth in truths(condition.ranges)]
    else:
        tests = [_range_test(value, *bounds) for bounds in condition.ranges]
    tests += [f"{value} IS NULL"] * condition.missing
    return tests[0] if len(tests) == 1 else f"({' OR '.join(tests)})"


def _range_test(value: str, low: float, high: float) -> str:
    bounds = [f"{value} > {literal(low)}"] * math.isfinite(low)
    bounds += [f"{value} <= {literal(high)}"] * math.isfinite(high)
    return " AND ".join(bounds) or f"{value} IS NOT NULL"


def _level_tests(condition: Condition, value: str) -> list[str]:
    if not condition.levels:
        return [f"{value} IS NOT NULL"] * condition.excluded
    levels = [literal(level) for level in condition.levels]
    if not condition.match_case:
        value, levels = f"LOWER({value})", [f"LOWER({level})" for level in levels]
    return [f"{value} {'NOT ' * condition.excluded}IN ({', '.join(levels)})"]


def _value(source: Condition | Term) -> str:
    """A column as the model reads it."""
    name = _quote(source.column, '"')
    text = f"NULLIF(TRIM(CAST({name} AS TEXT)), '')"
    if source.kind == "boolean":
        words = TRUTH | {"0": 0, "1": 1, "0.0": 0, "1.0": 1}
        no, yes = (", ".join(literal(w) for w in words if words[w] == truth) for truth in (0, 1))
        return f"CASE WHEN LOWER({text}) IN ({yes}) THEN 1 WHEN LOWER({text}) IN ({no}) THEN 0 END"
    if source.part:
        number = f"CAST(STRFTIME('{_DATE_FORMATS[source.part]}', {name}) AS INTEGER)"
        return f"(({number} + 6) % 7 + 1)" if source.part == "weekday" else number
    return text if source.kind == "text" else name


def _term(term: Term) -> str:
    value = f"COALESCE({_value(term)}, {literal(term.fill)})"
    low, high = literal(term.low), literal(term.high)
    clipped = (
        f"CASE WHEN {value} < {low} THEN {low} WHEN {value} > {high} THEN {high} ELSE {value} END"
    )
    return f"{literal(term.coefficient)} * {clipped}"
