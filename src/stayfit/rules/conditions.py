"""A rule's conditions in the user's own names and values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from stayfit.rules.kernels import MISSING
from stayfit.rules.layers import Layer
from stayfit.table.cells import Kind
from stayfit.table.schema import Column, Schema


@dataclass(frozen=True)
class RuleCondition:
    """What one rule demands of one column, or of one calendar `part` of a date.

    Attributes
    ----------
    ranges
        For numbers: the value must have low < value ≤ high for one of these pairs.
    levels, excluded
        For text: the value must be one of the levels or, if `excluded`, none of them.
    missing
        Whether a missing value meets the condition.
    match_case
        Whether the column has levels that differ only in letter case.
    """

    column: str
    kind: Kind
    part: str | None
    ranges: tuple[tuple[float, float], ...]
    levels: tuple[str, ...]
    excluded: bool
    missing: bool
    match_case: bool
    text: str


Condition = RuleCondition  # its name in estimators that earlier releases pickled


def to_condition(schema: Schema, layer: Layer, mask: int, has_missing: bool) -> RuleCondition:
    """Read a set of bins. The text names missing values only if the training rows had some."""
    column, part = locate(schema, layer.position)
    name = schema.features[layer.position]
    missing = bool(mask >> MISSING)
    ranges, levels, excluded = (), (), False
    if layer.levels is None:
        ranges = _ranges(layer, mask)
        words = (
            _truth_words(ranges, name) if column.kind == "boolean" else _number_words(ranges, name)
        )
    else:
        # The side that takes rare and unseen levels can only be told by what it leaves out.
        excluded = bool(mask & 1)
        codes = enumerate(layer.levels.tolist(), start=1)
        levels = tuple(column.levels[code - 1] for b, code in codes if mask >> b & 1 != excluded)
        words = _level_words(levels, excluded, name)
    if words is None:
        words = f"{name} is not missing"
    elif not words:
        words = f"{name} is missing"
    elif missing and has_missing:
        words += " or missing"
    cased = len({level.casefold() for level in column.levels}) < len(column.levels)
    return RuleCondition(
        column.name, column.kind, part, ranges, levels, excluded, missing, cased, words
    )


def locate(schema: Schema, position: int) -> tuple[Column, str | None]:
    """Return the column behind a feature, and the calendar part if it is a date."""
    column = schema.columns[schema.owners[position]]
    parts = dict(zip(column.features, column.parts, strict=False))
    return column, parts.get(schema.features[position])


def join_conditions(conditions: Sequence[RuleCondition]) -> str:
    """Write a rule as one sentence."""
    texts = [condition.text for condition in conditions]
    if len(texts) > 1:
        texts = [f"({text})" if " or " in text else text for text in texts]
    return " and ".join(texts) or "every row"


def _ranges(layer: Layer, mask: int) -> tuple[tuple[float, float], ...]:
    bounds = [-math.inf, *layer.edges.tolist(), math.inf]
    ranges = []
    for b in range(layer.size):
        if mask >> b & 1:
            low = ranges.pop()[0] if b and mask >> (b - 1) & 1 else bounds[b]
            ranges.append((low, bounds[b + 1]))
    return tuple(ranges)


# The three functions below return "" for no value at all, and None for any value.


def _number_words(ranges: Sequence[tuple[float, float]], name: str) -> str | None:
    if ranges == ((-math.inf, math.inf),):
        return None
    if len(ranges) == 1 and all(map(math.isfinite, ranges[0])):
        return f"{_digits(ranges[0][0])} < {name} ≤ {_digits(ranges[0][1])}"
    pieces = []
    for low, high in ranges:
        if math.isfinite(low) and math.isfinite(high):
            pieces.append(f"in ({_digits(low)}, {_digits(high)}]")
        else:
            pieces.append(f"> {_digits(low)}" if math.isfinite(low) else f"≤ {_digits(high)}")
    return f"{name} {' or '.join(pieces)}" if pieces else ""


def _truth_words(ranges: Sequence[tuple[float, float]], name: str) -> str | None:
    held = [value for value in (0, 1) if any(low < value <= high for low, high in ranges)]
    if len(held) == 1:
        return f"{name} is {'yes' if held[0] else 'no'}"
    return None if held else ""


def _level_words(levels: Sequence[str], excluded: bool, name: str) -> str | None:
    if not levels:
        return None if excluded else ""
    negation = "not " if excluded else ""
    if len(levels) == 1:
        return f"{name} is {negation}{levels[0]}"
    listed = ", ".join(f'"{level}"' if "," in level else level for level in levels)
    return f"{name} {negation}in {{{listed}}}"


def _digits(number: float) -> str:
    """Every digit of a threshold, so that the text is the rule."""
    return repr(number).removesuffix(".0")
