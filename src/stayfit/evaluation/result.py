"""The result of ``compare``, and its report."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import polars as pl

from stayfit.evaluation import findings as found
from stayfit.options import Task
from stayfit.report.blocks import Bars, Block, Facts, Grid, Heading, Text, Verdict, show
from stayfit.report.result import Result

CHARTED = 12  # domains or classes in a chart
LARGE_CHANGE = 0.25  # in the share flagged, as a part of the baseline's
_HEADLINES = {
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
    findings
        What the tests cannot vouch for, each with a ``code`` and a ``message``.
    """

    title: ClassVar[str] = "Comparison"
    verdict: found.Verdict
    reason: str
    advice: str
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
    findings: list[found.Finding]
    notes: list[str]
    out_of_fold: bool

    @property
    def headline(self) -> str:
        """The verdict in a line, with any large change in the share of rows that is flagged."""
        old = self.metrics.get("production_flagged", self.metrics.get("baseline_flagged", 0))
        new, headline = self.metrics.get("candidate_flagged", 0), _HEADLINES[self.verdict]
        if abs(new - old) <= LARGE_CHANGE * old or abs(new - old) * self.metrics["rows"] < 20:
            return headline
        shares = f"{show(new, percent=True)} of rows, not {show(old, percent=True)}"
        return (
            f"{headline}, but it flags {shares}"
            if self.verdict == "pass"
            else f"{headline}. The candidate flags {shares}"
        )

    def summary(self) -> list[Block]:
        return [self._verdict(), *self.warnings(), self.scores(), self.facts()]

    def blocks(self) -> list[Block]:
        return [self._verdict(), self.facts(), *self.warnings(), self.scores(), *self.details()]

    def warnings(self) -> list[Block]:
        """The findings that the reason does not already give."""
        return [Text(note, "warning") for note in self.notes if note not in self.reason]

    def facts(self) -> Facts:
        """The rows, and how many of them changed."""
        shares = {"Improved": self.improved, "Regressed": self.regressed}
        changed = {name: show(share, percent=True) for name, share in shares.items()}
        return Facts({"Rows compared": int(self.metrics["rows"]), **changed})

    def scores(self, old: str = "Baseline", new: str = "Candidate") -> Grid:
        """Both models' scores, side by side under these headings."""
        rows = [
            {"Score": name, old: before, new: self.metrics.get(f"candidate_{key}")}
            for key, name in _SCORES.items()
            if (before := self.metrics.get(f"baseline_{key}")) is not None
        ]
        return Grid(rows, "Out of fold" if self.out_of_fold else "")

    def details(self) -> list[Block]:
        """Where the regressed rows are."""
        domains = self.table.sort("worse", "rows", descending=True, maintain_order=True)
        blocks: list[Block] = []
        if len(shown := domains.head(CHARTED)) > 1:
            series = {name: shown[name].to_list() for name in ("improved", "regressed")}
            blocks.append(Bars("Changed rows by domain", shown["domain"].to_list(), series, True))
        if self.classes is not None and self.regressed:
            worst = self.classes.sort("regressed", descending=True, maintain_order=True)[:CHARTED]
            series = {"regressed": worst["regressed"].to_list()}
            blocks.append(Bars("Regressed rows by class", worst["class"].to_list(), series, True))
        shares = ("Share of all rows", "Share of regressed rows")
        spots = [
            dict(zip(("Column", "Range", *shares), s.values(), strict=True)) for s in self.hotspots
        ]
        blocks += [Grid(spots, "Ranges that hold many regressed rows", shares)] if spots else []
        for frame, title in ((domains, "Domains"), (self.classes, "Classes")):
            if frame is not None and len(frame) > 1:
                spaced = frame.rename(lambda name: name.replace("_", " "))
                blocks.append(Grid(spaced.to_dicts(), title, _SHARES))
        heading = [Heading("Where rows change")] if blocks else []
        return [*heading, *blocks, Text(self._method(), "footnote")]

    def _verdict(self) -> Verdict:
        return Verdict(
            self.verdict, self.headline, self.reason, self.advice or _ADVICE[self.verdict]
        )

    def _method(self) -> str:
        meaning = (
            "its absolute error grew by more than half the baseline's mean absolute error"
            if self.task == "regression"
            else "the baseline gets it right and the candidate does not"
        )
        kept = ""
        if "backward_trust" in self.metrics:
            share = show(self.metrics["backward_trust"], percent=True)
            kept = f" Of the rows that the baseline gets right, the candidate keeps {share} right."
        return (
            f"A row is regressed if {meaning}, and improved the other way round.{kept} The verdict "
            f"rests on the {self.loss}, a measure of error in which lower is better, by a "
            "one-sided paired test that passes a bad candidate at most 5% of the time."
        )
