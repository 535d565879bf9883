"""One rule as its reader sees it, and the multiway tree that a set of rules forms."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from stayfit.model.provenance import Label
from stayfit.report import blocks
from stayfit.rules.conditions import RuleCondition, join_conditions
from stayfit.rules.space import Path, RuleTree
from stayfit.table.cells import TRUTH, fold
from stayfit.table.kinds import Kind


@dataclass(frozen=True)
class Term:
    """A coefficient times a column. A missing value counts as `fill`, and all are clipped."""

    name: str
    column: str
    kind: Kind
    part: str | None
    coefficient: float
    low: float
    high: float
    fill: float


@dataclass(frozen=True)
class Rule:
    """A rule of a fitted model.

    Attributes
    ----------
    tree, weight
        Each row meets one rule of each tree, and the weights of those rules sum to 1.
    support
        The training rows that the rule covers.
    outcome, purity
        The class of those rows and its share of them; for numbers, their mean and None.
    shares
        Each class's share of those rows.
    values, terms
        What the rule adds to the weighted mean: a value for each class, or a number plus terms.
    decided
        False if the purity is below `min_purity`.
    """

    tree: int
    conditions: tuple[RuleCondition, ...]
    weight: float
    support: int
    outcome: Label
    purity: float | None
    shares: tuple[float, ...]
    values: tuple[float, ...]
    terms: tuple[Term, ...] = ()
    decided: bool = True

    @property
    def text(self) -> str:
        """The conditions as one sentence."""
        return join_conditions(self.conditions)

    @property
    def formula(self) -> str:
        """A numeric rule's value, to four digits."""
        parts = [blocks.show(self.values[0])]
        for term in self.terms:
            sign = "-" if term.coefficient < 0 else "+"
            parts.append(f"{sign} {blocks.show(abs(term.coefficient))} × {term.name}")
        return " ".join(parts)

    @property
    def columns(self) -> set[str]:
        """The columns that the rule reads."""
        return {part.column for part in (*self.conditions, *self.terms)}


@dataclass(frozen=True)
class Target:
    """What rules predict, and how their values are read. Numbers have no `classes`."""

    name: str
    classes: tuple[Label, ...]
    positive: int
    threshold: float
    log_odds: bool

    @property
    def value_name(self) -> str:
        """What `value_of` gives for two classes."""
        return "log-odds" if self.log_odds else "probability"

    def value_of(self, rule: Rule) -> float:
        """Return a rule's number or intercept, or its value for the positive or its own class."""
        if len(self.classes) != 2:
            return rule.values[self.classes.index(rule.outcome) if self.classes else 0]
        own, other = rule.values[self.positive], rule.values[1 - self.positive]
        return own - other if self.log_odds else own

    def note(self, rule: Rule) -> str:
        """Sum a rule up, to stand beside its leaf."""
        rows = "1 row" if rule.support == 1 else f"{rule.support:,} rows"
        if rule.purity is None:
            return f"{rule.formula} ({rows})"
        if len(self.classes) > 2:
            found = f"{rule.outcome} ({rule.purity:.0%} of {rows})"
        else:
            lead = f"log-odds {self.value_of(rule):+.2f}" if self.log_odds else rule.outcome
            positive = self.classes[self.positive]
            # "14% late" says more than "14% True".
            affirms = TRUTH.get(fold(positive)) or positive == 1
            word = self.name if affirms and len(self.name) > 1 else positive
            share = f"{rule.shares[self.positive]:.0%} {word}"
            found = f"{lead} ({share} in {rows})"
        return found if rule.decided else f"undecided, leaning to {found}"


def branches(tree: RuleTree) -> list[RuleTree]:
    """Return the subtrees of a multiway split: repeated splits on one feature, merged."""

    def flatten(node: RuleTree) -> Iterator[RuleTree]:
        for side in node.sides:
            yield from flatten(side) if side.feature == tree.feature else [side]

    def lowest_bin(node: RuleTree) -> int:
        mask = dict(node.path)[tree.feature]
        return mask & -mask

    return sorted(flatten(tree), key=lowest_bin)


def reading_order(tree: RuleTree) -> list[Path]:
    """Return a tree's rules from the top of its drawing to the bottom."""
    return [path for branch in branches(tree) for path in reading_order(branch)] or [tree.path]


def draw(
    tree: RuleTree, label: str, word: Callable[[int, int], str], notes: Mapping[Path, str]
) -> blocks.Tree:
    """Draw a tree, with `word(feature, bins)` on each branch and a note on each rule."""
    below = [
        draw(branch, word(tree.feature, dict(branch.path)[tree.feature]), word, notes)
        for branch in branches(tree)
    ]
    return blocks.Tree(label, notes.get(tree.path, ""), below)
