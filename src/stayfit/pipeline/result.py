"""The result of ``refresh``. Its report is its steps' blocks in order."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from stayfit.drift.result import Drift
from stayfit.errors import quoted
from stayfit.evaluation import findings as found
from stayfit.evaluation.result import Comparison
from stayfit.model.model import Model
from stayfit.pipeline.card import limits, model_card
from stayfit.pipeline.differences import Differences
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
    "test": "Measured on the {gate:,} test rows.",
    "time": "Measured on the newest {gate:,} rows in {folds} periods, each predicted by a "
    "candidate that was trained on what came before it.",
    "hash": "Measured out of fold on {gate:,} rows: each is scored only by the part of the model "
    "that was trained without it. The whole model does a little better, and changes fewer rows.",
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
    added, removed, unused
        The columns that only the candidate reads, that only the baseline reads, and that the
        candidate may not read since the baseline was not given them.
    findings
        What the tests cannot vouch for, each with a ``code`` and a ``message``.
    drift, tuning, surrogate, rules, comparison
        Each step's result, or None where it did not run.
    history_drift
        The fresh history, checked against the baseline's profile.
    intact_comparison
        The comparison without the fault replayed, where one was.
    """

    title: ClassVar[str] = "Refresh"
    verdict: found.Verdict
    reason: str
    advice: str
    dropped: list[str]
    notes: list[str]
    findings: list[found.Finding]
    added: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)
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
    differences: Differences | None = None
    _baseline_uri: str | None = None  # if the baseline came from MLflow
    _since: str | float | None = None  # the time of the first training row

    def summary(self) -> list[Block]:
        blocks: list[Block] = [self._verdict(), *self._changes()]
        blocks += [self.drift.concerns()] if self.drift else []
        return blocks + ([self._scores(), self._facts()] if self.comparison else [])

    def blocks(self) -> list[Block]:
        blocks: list[Block] = [self._verdict(), *self._changes()]
        blocks += [self._facts()] if self.comparison else []
        checks = [("The batch", self.drift)] if self.drift else []
        if self.history_drift and self.history_drift.dropped:
            checks.append(("The fresh history", self.history_drift))
        for heading, check in checks:
            blocks += [Heading(heading), check.concerns(), *check.pictures()]
        if self.comparison and self.tuning and self.model:
            blocks += [Heading("Scores"), Text(self._story())]
            blocks += self.comparison.evidence(self._old_name)
            blocks += [self._scores()] if self.intact_comparison else []
            blocks += [] if self.first else self.comparison.details()
            blocks += self.comparison.fairness()
            table = "the test table" if self.split["by"] == "test" else "the history"
            blocks += self.differences.blocks(table) if self.differences else []
            blocks += [*model_card(self.model, self._since), self.tuning.omissions()]
            blocks += [*self._description(), *self.tuning.details()]
            blocks += limits(self.model, self.findings, self.drift is not None)
        return blocks + ([Heading("Every column"), *self.drift.listing()] if self.drift else [])

    def _verdict(self) -> Verdict:
        headline = self.comparison.headline if self.comparison else "Fail: a column is broken"
        advice = self.advice or _ADVICE[self.verdict]
        if self.first:
            headline, advice = _FIRST[self.verdict]
            advice = self.advice if any(note in self.reason for note in self.notes) else advice
        return Verdict(self.verdict, headline, self.reason, advice)

    def _changes(self) -> list[Block]:
        """The columns added and removed, and the findings that the reason does not give."""
        lists = {"Columns added": self.added, "Columns removed": self.removed}
        changes = " ".join(f"{what}: {quoted(names)}." for what, names in lists.items() if names)
        warnings = [Text(note, "warning") for note in self.notes if note not in self.reason]
        return [Text(changes), *warnings] if changes else [*warnings]

    def _facts(self) -> Facts:
        assert self.comparison is not None and self.model is not None
        figures = dict(self.comparison.facts().figures)
        if self.first:
            del figures["Improved"], figures["Regressed"]
        return Facts(figures | {"Columns read": len(self.model.feature_names_in_)})

    @property
    def _old_name(self) -> str:
        if self.first:
            return "Constant"
        return "Baseline with the fault" if self.intact_comparison else "Baseline"

    def _scores(self) -> Grid:
        assert self.comparison is not None
        rows = self.comparison.scores(self._old_name).rows
        if self.intact_comparison:
            repaired = self.intact_comparison.scores().rows
            rows = [
                {**row, "Baseline if repaired": r["Baseline"]}
                for row, r in zip(rows, repaired, strict=True)
            ]
        return replace(self.comparison.scores(), rows=rows)

    def _story(self) -> str:
        story = _GATED_ON[self.split["by"]] + " The new model was trained on all {fitted:,} rows."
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
