"""The record of a fitted set of rules, and its report."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar

import polars as pl

from stayfit.errors import InputError, suggestion
from stayfit.model.model import Model
from stayfit.model.provenance import Label
from stayfit.report.blocks import Bars, Block, Facts, Grid, Heading, Text, Tree, Verdict, show
from stayfit.report.result import Result
from stayfit.rules.constraints import MAX_RULES
from stayfit.rules.layers import GraphSize
from stayfit.rules.rule import Rule, Target
from stayfit.rules.sql import rules_sql

SHOWN_COLUMNS = 12
_METRICS = {
    "accuracy": "Accuracy",
    "auc": "AUC",
    "log_loss": "Log loss",
    "r2": "R²",
    "rmse": "RMSE",
}


@dataclass(frozen=True, repr=False, eq=False)
class Rules(Result):
    """Weighted rules, with what they achieve. `len` counts them, and a loop yields them.

    Attributes
    ----------
    table
        A row for each rule: its text, tree, weight, support, outcome, purity and value.
    rules
        The same rules as records, with every condition and coefficient.
    model
        The rules as a `Model`.
    beta
        1 for a single tree, 2 for weighted rules from several.
    constraints
        A row for each constraint: its limit, and its value on training and held-out rows.
    margins
        By how much a limit had to be cleared on the training rows, to hold on new ones.
    metrics, held_out
        Scores on the training rows and on held-out rows, which `held_out_rows` describes.
    agreement
        For rules that describe a model: the share of held-out rows that get the model's label,
        or the R² against its numbers.
    undecided
        The share of the training rows in rules below `min_purity`.
    optimal
        Whether every possible tree over the bins was compared.
    timed_out
        Whether `seconds` ended the search.
    importance, graph
        The importances that order the columns, and the size of the feature graph.
    left_out, unlabelled
        Columns that could not be used, with the reason, and the number of rows without a target.

    Examples
    --------
    >>> import stayfit
    >>> tree = stayfit.RuleTreeRegressor(max_rules=2).fit([[1], [2], [8], [9]], [0, 0, 5, 5])
    >>> [rule.text for rule in tree.rules_]
    ['x0 ≤ 5', 'x0 > 5']
    """

    title: ClassVar[str] = "Rules"

    table: pl.DataFrame
    rules: tuple[Rule, ...]
    model: Model
    beta: int
    constraints: pl.DataFrame
    metrics: dict[str, float]
    undecided: float
    optimal: bool
    timed_out: bool
    importance: dict[str, float]
    graph: GraphSize
    left_out: dict[str, str]
    _target: Target
    _drawings: tuple[Tree, ...]
    margins: dict[str, float] = field(default_factory=dict)
    unlabelled: int = 0
    held_out: dict[str, float] | None = None
    held_out_rows: str | None = None
    agreement: float | None = None

    def __len__(self) -> int:
        return len(self.rules)

    def __iter__(self) -> Iterator[Rule]:
        return iter(self.rules)

    def __getitem__(self, index: int) -> Rule:
        return self.rules[index]

    def to_sql(self, *, probability_of: Label | None = None) -> str:
        """Write the prediction as one SQL expression, to follow `SELECT`.

        Parameters
        ----------
        probability_of
            A class whose probability is wanted instead of the predicted class.
        """
        target = self._target
        if probability_of is not None and probability_of not in target.classes:
            hint = suggestion(probability_of, target.classes) if target.classes else ""
            raise InputError(f'The rules predict no class "{probability_of}". {hint}'.strip())
        of = None if probability_of is None else target.classes.index(probability_of)
        return rules_sql(self.rules, target, self.model.schema, of)

    def summary(self) -> list[Block]:
        """The verdict, the trees and the constraints."""
        return [self._verdict(), *self._warnings(), *self._drawings, self._constraint_grid()]

    def blocks(self) -> list[Block]:
        """The whole report."""
        trees = [Text(self._how_to_read()), *self._drawings]
        if self.agreement is not None:
            return [self._verdict(), *trees]
        shown = dict(list(self.importance.items())[:SHOWN_COLUMNS])
        return [
            self._verdict(),
            *self._warnings(),
            Facts(
                {"Rules": len(self), "Trees": len(self._drawings), "Columns read": self._columns}
            ),
            *trees,
            Heading("Scores"),
            self._score_grid(),
            self._constraint_grid(),
            Heading("The rules one by one"),
            Grid([self._row(rule) for rule in self], percent=["Weight", "Purity"], most=MAX_RULES),
            Heading("The search"),
            Bars(
                "Importance in a boosted model", list(shown), {"Share": list(shown.values())}, True
            ),
            Text(self._search_note(), "footnote"),
        ]

    @property
    def _columns(self) -> int:
        return len({column for rule in self for column in rule.columns})

    def _verdict(self) -> Verdict:
        classes = self._target.classes
        scores = self.held_out or self.metrics
        rows = "held-out rows" if self.held_out else "the training rows"
        if self.agreement is not None:
            if classes:
                share = f"{self.agreement:.1%} of {rows}"
                headline = f"{self._rules_that('give')} the model's class on {share}."
            else:
                share = f"{self.agreement:.1%} of the variance of the model's predictions"
                headline = f"{self._rules_that('explain')} {share}."
            return Verdict("neutral", headline, self._fidelity_note())
        score = f"{scores['accuracy']:.1%} accuracy" if classes else f"an R² of {scores['r2']:.3f}"
        headline = f'{self._rules_that("predict")} "{self._target.name}" with {score} on {rows}.'
        margin = ", with a margin for new ones" if self.margins else ""
        kept = (
            [f"Every constraint holds on the training rows{margin}."]
            if len(self.constraints)
            else []
        )
        held = [f"Held out: {self.held_out_rows}."] if self.held_out else []
        return Verdict("pass" if kept else "neutral", headline, " ".join(kept + held))

    def _rules_that(self, verb: str) -> str:
        return f"1 rule {verb}s" if len(self) == 1 else f"{len(self)} rules {verb}"

    def _fidelity_note(self) -> str:
        if self.held_out and "probability_r2" in self.held_out:
            explained = self.held_out["probability_r2"]
            return f"They explain {explained:.1%} of the variance of its probabilities."
        return "They describe the model, and do not replace it."

    def _warnings(self) -> list[Block]:
        notes = [
            f"On held-out rows, {row['constraint']}={row['limit']:g} is missed: it reaches "
            f"{row['held_out']:.4g}. Tighten the limit to leave more room."
            for row in self.constraints.to_dicts()
            if row["holds_held_out"] is False
        ]
        if self.undecided:
            notes.append(
                f"{self.undecided:.1%} of the rows fall in undecided rules, which are below "
                "min_purity. They still get a prediction."
            )
        if self.timed_out:
            notes.append("The time limit ended the search. More seconds may give better rules.")
        if self.unlabelled:
            notes.append(f"{self.unlabelled:,} rows have no target, and were left out.")
        if self.left_out:
            listed = "; ".join(f'"{name}" is {why}' for name, why in [*self.left_out.items()][:8])
            notes.append(f"Not used: {listed}.")
        return [Text(note, "warning") for note in notes]

    def _how_to_read(self) -> str:
        target = self._target
        if len(self._drawings) == 1:
            return "Follow the branches: each row ends in one rule, which gives its prediction."
        mean = "log-odds" if target.log_odds else "probabilities" if target.classes else "values"
        return (
            "Each row ends in one rule of each tree. Its prediction is the mean of those rules' "
            f"{mean}, weighted by their trees' weights."
        )

    def _score_grid(self) -> Grid:
        sets = {"Training": self.metrics, "Held out": self.held_out}
        return Grid(
            [
                {"Rows": name} | {_METRICS[metric]: scores.get(metric) for metric in self.metrics}
                for name, scores in sets.items()
                if scores
            ],
            percent=["Accuracy"],
        )

    def _constraint_grid(self) -> Grid:
        headings = {"constraint": "Constraint", "limit": "Limit", "training": "Training"}
        headings |= {"held_out": "Held out"} if self.held_out else {}
        return Grid(self.constraints.select(*headings).rename(headings).to_dicts())

    def _row(self, rule: Rule) -> dict[str, object]:
        row: dict[str, object] = {"Rule": rule.text, "Weight": rule.weight, "Rows": rule.support}
        if not self._target.classes:
            return row | {
                "Mean": rule.outcome,
                "Value": rule.formula if rule.terms else show(rule.values[0]),
            }
        row |= {"Class": f"{rule.outcome}{'' if rule.decided else ' (undecided)'}"}
        row["Purity"] = rule.purity
        if len(self._target.classes) == 2:
            row[self._target.value_name.capitalize()] = self._target.value_of(rule)
        return row

    def _search_note(self) -> str:
        graph = self.graph
        digits = len(graph.rules)
        paths = f"{int(graph.rules):,}" if digits < 13 else f"over 10^{digits - 1}"
        reach = (
            "All of them were compared, so this tree is optimal over these bins."
            if self.optimal
            else "The search visits a part of them, so better rules may exist."
        )
        return (
            f"The feature graph has {len(graph.layers)} layers, {graph.nodes:,} nodes, "
            f"{graph.arcs:,} arcs between layers and {paths} paths, each a possible rule. {reach}"
        )
