"""The result of ``compare``, and its report."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import polars as pl

from stayfit.comparison import gate
from stayfit.options import Task
from stayfit.report.blocks import Bars, Block, Facts, Grid, Heading, Text, Verdict, show
from stayfit.report.result import Result

CHARTED = 12  # domains or classes in a chart
HEADLINES = {
    "pass": "Pass: the candidate is safe to ship",
    "fail": "Fail: keep the baseline",
    "inconclusive": "Inconclusive: the rows do not settle it",
}
_ADVICE = {
    "pass": "Deploy the candidate.",
    "fail": "Do not deploy the candidate. See where its rows regress.",
    "inconclusive": "Keep the baseline for now, and compare again with more labelled rows.",
}
_SCORES = {
    "accuracy": "Accuracy",
    "auc": "AUC",
    "log_loss": "Log loss",
    "flagged": "Share flagged",
    "rmse": "RMSE",
    "mae": "MAE",
}
_SHARES = ("improved", "regressed", "baseline recall", "candidate recall")


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Result):
    """How a candidate fares against the baseline.

    Attributes
    ----------
    verdict, reason
        "pass", "fail" or "inconclusive", and why.
    better
        Whether the candidate's loss was also shown to be lower.
    improved, regressed
        The shares of all rows that only the candidate, or only the baseline, gets right.
    metrics
        Both models' scores, as a flat dict of numbers.
    table
        A row per domain.
    regressed_rows
        The positions of the regressed rows in the user's table.
    """

    title: ClassVar[str] = "Comparison"
    verdict: gate.Verdict
    reason: str
    better: bool
    improved: float
    regressed: float
    metrics: dict[str, float]
    table: pl.DataFrame
    regressed_rows: np.ndarray
    task: Task
    loss: str
    rows_needed: int | None
    classes: pl.DataFrame | None
    hotspots: list[dict[str, Any]]
    notes: list[str]

    def amended(self, reason: str, verdict: gate.Verdict | None = None) -> "Comparison":
        """The comparison with a further reason, which comes first if it overrules the verdict."""
        if verdict is None:
            return replace(self, reason=f"{self.reason} {reason}")
        return replace(self, verdict=verdict, reason=reason, better=False, rows_needed=None)

    def noting(self, note: str) -> "Comparison":
        return replace(self, notes=[*self.notes, note])

    def summary(self) -> list[Block]:
        return [self._verdict(), *map(Text, self.notes), self.scores(), self.facts()]

    def blocks(self) -> list[Block]:
        warnings = [Text(note, "warning") for note in self.notes]
        return [self._verdict(), self.facts(), *warnings, self.scores(), *self.details()]

    def facts(self) -> Facts:
        """The rows, and how many of them changed."""
        shares = {"Improved": self.improved, "Regressed": self.regressed}
        changed = {name: show(share, percent=True) for name, share in shares.items()}
        return Facts({"Rows compared": int(self.metrics["rows"]), **changed, "Task": self.task})

    def scores(self, old: str = "Baseline", new: str = "Candidate") -> Grid:
        """Both models' scores, side by side under these headings."""
        rows = [
            {"Score": name, old: before, new: self.metrics.get(f"candidate_{key}")}
            for key, name in _SCORES.items()
            if (before := self.metrics.get(f"baseline_{key}")) is not None
        ]
        return Grid(rows)

    def details(self) -> list[Block]:
        """Where the regressed rows are."""
        domains = self.table.sort("worse", "rows", descending=True, maintain_order=True)
        blocks: list[Block] = [Heading("Where rows regress")]
        shown = domains.head(CHARTED)
        series = {name: shown[name].to_list() for name in ("improved", "regressed")}
        blocks.append(Bars("Changed rows by domain", shown["domain"].to_list(), series, True))
        if self.classes is not None:
            worst = self.classes.sort("regressed", descending=True, maintain_order=True)[:CHARTED]
            series = {"regressed": worst["regressed"].to_list()}
            blocks.append(Bars("Regressed rows by class", worst["class"].to_list(), series, True))
        shares = ("Share of all rows", "Share of regressed rows")
        spots = [
            dict(zip(("Column", "Range", *shares), s.values(), strict=True)) for s in self.hotspots
        ]
        blocks.append(Grid(spots, "Ranges that hold many regressed rows", shares))
        for frame, title in ((domains, "Domains"), (self.classes, "Classes")):
            if frame is not None and len(frame) > 1:
                spaced = frame.rename(lambda name: name.replace("_", " "))
                blocks.append(Grid(spaced.to_dicts(), title, _SHARES))
        return [*blocks, Text(self._method(), "footnote")]

    def _verdict(self) -> Verdict:
        return Verdict(self.verdict, HEADLINES[self.verdict], self.reason, _ADVICE[self.verdict])

    def _method(self) -> str:
        meaning = (
            "its absolute error grew by more than half the baseline's mean absolute error"
            if self.task == "regression"
            else "the baseline gets it right and the candidate does not"
        )
        extras = [
            f" {name.replace('_', ' ').capitalize()}: {self.metrics[name]:.3f}."
            for name in ("backward_trust", "error_compatibility")
            if name in self.metrics
        ]
        return (
            f"A row is regressed if {meaning}. The verdict rests on a one-sided paired test at 5% "
            f"on the {self.loss}.{''.join(extras)}"
        )
