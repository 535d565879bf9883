"""The result of ``compare``, and its report."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import polars as pl

from stayfit.evaluation import findings as found
from stayfit.evaluation.cutoffs import TOP
from stayfit.model.outcome import Outcome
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
    "coverage": "Share covered",
    "rmse": "RMSE",
    "mae": "MAE",
}
_MEANINGS = {
    "auc": "AUC is the chance that a positive row scores above a negative one.",
    "brier": "The Brier score is the mean squared error of the probabilities.",
    "ks": "KS is the widest gap between the shares of each class above a cut-off.",
    "rmse": "RMSE is the root of the mean squared error, and MAE the mean absolute error.",
}
_AUDITED = {
    "flagged": "Flagged",
    "ratio": "Ratio to highest",
    "recall": "Recall",
    "false_alarms": "False alarms",
    "accuracy": "Accuracy",
    "predicted": "Mean prediction",
    "error": "Mean error",
    "calibration": "Predicted less seen",
}
_AUDIT_NOTE = (
    "Recall is the share of a group's positive rows that are flagged, and false alarms the share "
    "of its negative rows. The ratio is its share flagged, over that of the most flagged group."
)
_MOVED = "top_replaced", "band_changed"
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
    migration
        The share of rows in each band of the baseline and each of the candidate.
    audit
        A row per audited group and model.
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
    audit: pl.DataFrame | None
    migration: pl.DataFrame | None
    _figures: list[Block]
    _outcome: Outcome

    @property
    def headline(self) -> str:
        """The verdict in a line, with any large change in the share of rows that is flagged."""
        old = self.metrics.get("production_flagged", self.metrics.get("baseline_flagged", 0))
        new = self.metrics.get("candidate_flagged", 0)
        headline = _HEADLINES[self.verdict]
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
        first = [self._verdict(), self.facts(), *self.warnings()]
        return [*first, Heading("Scores"), *self.evidence(), *self.details(), *self.fairness()]

    def evidence(self, old: str = "Baseline") -> list[Block]:
        """Both models' scores with their intervals, and the curves."""
        names = self._names | {"brier": "Brier score", "ks": "KS"}
        rows = [
            {"Score": name}
            | {
                title: _with_interval(self.metrics, f"{role}_{key}")
                for role, title in (("baseline", old), ("candidate", "Candidate"))
            }
            for key, name in names.items()
            if f"baseline_{key}" in self.metrics
        ]
        title = "Out of fold, with 95% intervals" if self.out_of_fold else "With 95% intervals"
        meanings = " ".join(
            text for key, text in _MEANINGS.items() if f"baseline_{key}" in self.metrics
        )
        return [Grid(rows, title), Text(meanings, "footnote"), *self._figures]

    def fairness(self) -> list[Block]:
        """Each audited column's groups."""
        if self.audit is None:
            return []
        blocks: list[Block] = [Heading("Audited groups")]
        figures = {key: name for key, name in _AUDITED.items() if key in self.audit.columns}
        for (column,), frame in self.audit.partition_by("column", as_dict=True).items():
            rows = [
                {"Group": row["group"], "Rows": row["rows"]}
                | {"Model": row["model"] + (", clearly worse" if row["worse"] else "")}
                | {
                    name: _with_interval(row, key, self.task != "regression")
                    for key, name in figures.items()
                }
                for row in frame.to_dicts()
            ]
            blocks.append(Grid(rows, f'By "{column}", with 95% intervals', most=len(rows)))
        return [*blocks, Text(_AUDIT_NOTE if self.task == "binary" else "", "footnote")]

    @property
    def _names(self) -> dict[str, str]:
        """The headline scores, with the loss where it is none of the usual ones."""
        usual = self._outcome.metric in ("log_loss", "squared", "absolute")
        return _SCORES if usual else {"loss": self.loss[0].upper() + self.loss[1:]} | _SCORES

    def _movement(self) -> list[Block]:
        if self.migration is None:
            return []
        top = show(self._outcome.top or TOP, percent=True)
        replaced, changed = (show(self.metrics[key], percent=True) for key in _MOVED)
        band = "band" if self._outcome.bands else "fifth"
        story = f"Of the top {top} of rows, {replaced} leave that list. "
        story += f"{changed} of all rows change their {band}."
        rows = self.migration.rename({"baseline": "From \\ to"}).to_dicts()
        title = f"Share of rows by the baseline's {band}, and across by the candidate's"
        return [Text(story), Grid(rows, title, self.migration.columns[1:])]

    def warnings(self) -> list[Block]:
        """The findings that the reason does not already give."""
        return [Text(note, "warning") for note in self.notes if note not in self.reason]

    def facts(self) -> Facts:
        """The rows, and how many of them changed."""
        shares = {"Improved": self.improved, "Regressed": self.regressed}
        changed = {name: show(share, percent=True) for name, share in shares.items()}
        if self._outcome.bands and self.migration is not None:
            changed["Change band"] = show(self.metrics["band_changed"], percent=True)
        if self._outcome.top and self.migration is not None:
            changed["Leave the top list"] = show(self.metrics["top_replaced"], percent=True)
        return Facts({"Rows compared": int(self.metrics["rows"]), **changed})

    def scores(self, old: str = "Baseline", new: str = "Candidate") -> Grid:
        """Both models' scores, side by side under these headings."""
        rows = [
            {"Score": name, old: before, new: self.metrics.get(f"candidate_{key}")}
            for key, name in self._names.items()
            if (before := self.metrics.get(f"baseline_{key}")) is not None
        ]
        return Grid(rows, "Out of fold" if self.out_of_fold else "")

    def details(self) -> list[Block]:
        """Where the regressed rows are."""
        domains = self.table.sort("worse", "rows", descending=True, maintain_order=True)
        blocks = self._movement()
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
            "its absolute error grew by more than half the baseline's usual error at that size"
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


def _with_interval(figures: Mapping[str, Any], key: str, percent: bool = False) -> str:
    value, low, high = (
        show(figures.get(key + end), percent=percent) for end in ("", "_low", "_high")
    )
    return f"{value} ({low}\u00a0to\u00a0{high})" if low and high else value
