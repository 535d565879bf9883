"""The result of ``refresh``. Its report is its steps' blocks in order."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from stayfit.comparison import gate
from stayfit.comparison.result import HEADLINES, Comparison
from stayfit.drift.result import Drift
from stayfit.model.model import Model
from stayfit.report.blocks import Bars, Block, Facts, Grid, Heading, Text, Verdict
from stayfit.report.result import Result
from stayfit.rules.result import Rules
from stayfit.surrogate.result import Surrogate
from stayfit.tuning.result import Tuning

RANKED = 12
_ADVICE = {
    "pass": "Deploy the new model.",
    "fail": "Keep the baseline, and see below where the candidate falls short.",
    "inconclusive": "Keep the baseline for now, and run again when more labels are in.",
}
_FIRST = {
    "pass": (
        "Pass: a first model that beats a constant",
        "Deploy it, and give it as the baseline next time.",
    ),
    "fail": (
        "Fail: the model does worse than a constant",
        "Check the target, or add better columns.",
    ),
    "inconclusive": ("Inconclusive: not shown to beat a constant", "Add rows, or better columns."),
}
_GATED_ON = {
    "test": "the {gate:,} test rows",
    "time": "the newest {gate:,} rows",
    "hash": "{gate:,} rows held out by a hash of their values",
}


@dataclass(frozen=True, repr=False, eq=False)
class Refresh(Result):
    """A new model, the verdict on it, and the result of each step.

    Attributes
    ----------
    verdict, reason
        "pass", "fail" or "inconclusive", and why.
    model
        The candidate, whatever the verdict. None if the run stopped at a fault.
    drift, tuning, surrogate, rules, comparison
        Each step's result, or None where it did not run.
    history_drift
        The fresh history, checked against the baseline's profile.
    intact_comparison
        The comparison without the fault replayed, where one was.
    """

    title: ClassVar[str] = "Refresh"
    verdict: gate.Verdict
    reason: str
    advice: str
    dropped: list[str]
    notes: list[str]
    first: bool = False
    model: Model | None = None
    drift: Drift | None = None
    history_drift: Drift | None = None
    tuning: Tuning | None = None
    surrogate: Surrogate | None = None
    rules: Rules | None = None
    comparison: Comparison | None = None
    intact_comparison: Comparison | None = None
    importance: dict[str, float] = field(default_factory=dict)
    split: dict[str, Any] = field(default_factory=dict)

    def summary(self) -> list[Block]:
        blocks: list[Block] = [self._verdict(), *map(Text, self.notes)]
        blocks += [self.drift.concerns()] if self.drift else []
        return blocks + ([self._scores(), self._facts()] if self.comparison else [])

    def blocks(self) -> list[Block]:
        blocks: list[Block] = [self._verdict(), *(Text(note, "warning") for note in self.notes)]
        blocks += [self._facts()] if self.comparison else []
        checks = [("The batch", self.drift)] if self.drift else []
        if self.history_drift and self.history_drift.dropped:
            checks.append(("The fresh history", self.history_drift))
        for heading, check in checks:
            blocks += [Heading(heading), check.concerns(), *check.pictures()]
        if self.comparison and self.tuning:
            blocks += [Heading("Scores"), Text(self._story()), self._scores()]
            blocks += [] if self.first else self.comparison.details()
            blocks += [*self.tuning.details(), *self._description(), self.tuning.omissions()]
        return blocks + ([Heading("Every column"), *self.drift.listing()] if self.drift else [])

    def _verdict(self) -> Verdict:
        headline, advice = HEADLINES[self.verdict], _ADVICE[self.verdict]
        if self.first:
            headline, advice = _FIRST[self.verdict]
        if self.model is None:
            headline = "Fail: a column is broken"
        return Verdict(self.verdict, headline, self.reason, self.advice or advice)

    def _facts(self) -> Facts:
        assert self.comparison is not None and self.model is not None
        figures = dict(self.comparison.facts().figures)
        if self.first:
            del figures["Improved"], figures["Regressed"]
        return Facts(figures | {"Columns read": len(self.model.feature_names_in_)})

    def _scores(self) -> Grid:
        assert self.comparison is not None
        name = (
            "Constant"
            if self.first
            else "Baseline with the fault"
            if self.intact_comparison
            else "Baseline"
        )
        rows = self.comparison.scores(name).rows
        if self.intact_comparison:
            repaired = self.intact_comparison.scores().rows
            rows = [
                {**row, "Baseline if repaired": r["Baseline"]}
                for row, r in zip(rows, repaired, strict=True)
            ]
        return Grid(rows)

    def _story(self) -> str:
        story = f"Measured on {_GATED_ON[self.split['by']]}"
        if self.split["folds"] > 1:
            story = (
                "Measured on {gate:,} rows in {folds} slices, each with a fit that did not see it"
            )
        if self.split["stand_ins"]:
            story += ". Where the baseline had seen the rows, it was trained again on older ones"
        story += ". The delivered model was trained on {fitted:,} rows."
        return story.format(**self.split)

    def _description(self) -> list[Block]:
        names = list(self.importance)[:RANKED]
        sizes = {"importance": [self.importance[name] for name in names]}
        caption = "The mean size of each column's effect on a prediction (SHAP)."
        blocks: list[Block] = [
            Heading("What the model does"),
            Bars("Its main columns", names, sizes, caption=caption),
        ]
        steps = self.surrogate.summary() if self.surrogate else []
        for block in steps + (self.rules.blocks() if self.rules else []):
            if isinstance(block, Verdict):  # a page has one verdict
                block = Text(f"{block.headline.rstrip('.')}. {block.detail}")
            blocks.append(block)
        return blocks
