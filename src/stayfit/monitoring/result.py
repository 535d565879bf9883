"""The result of ``monitor``, and its page: a timeline."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

import numpy as np
import polars as pl

from stayfit.drift.result import Drift
from stayfit.learning.metrics import LOSS_NAMES
from stayfit.model.expectations import Expectations
from stayfit.model.outcome import Outcome
from stayfit.monitoring.periods import on_axis
from stayfit.report.blocks import (
    Block,
    Facts,
    Grid,
    Heading,
    Heat,
    Plot,
    Status,
    Text,
    Trace,
    Verdict,
    show,
)
from stayfit.report.result import Result

Action = Literal["ok", "repair", "retrain"]

COLUMNS, PERIODS = 30, 60  # in the picture of columns by period
_VERDICTS: dict[Action, tuple[Status, str, str]] = {
    "ok": ("pass", "OK: keep the model running", "Run again after the next period."),
    "repair": (
        "fail",
        "Repair: a column is broken",
        "Repair the feed, or refresh with these rows as the batch.",
    ),
    "retrain": (
        "inconclusive",
        "Retrain: the model no longer fits its rows",
        "Run refresh with the newest labels.",
    ),
}
_SCORES = {"accuracy": "Accuracy", "auc": "AUC", "rmse": "RMSE"}
_SOURCES = {
    "labels": "measured",
    "some labels": "from some labels",
    "estimate": "estimated",
    "corrected estimate": "estimated, allowing for the fault",
    "none": "unknown",
}


@dataclass(frozen=True, repr=False, eq=False)
class Monitoring(Result):
    """How a model is doing, period by period.

    Attributes
    ----------
    action, reason
        "ok", "repair" or "retrain" as of the newest period, and why.
    metrics
        The newest period's scores, each with a ``_low`` and a ``_high``.
    table
        A row per period.
    domains
        A row per domain, for the newest period.
    """

    title: ClassVar[str] = "Monitoring"
    action: Action
    reason: str
    metrics: dict[str, float]
    table: pl.DataFrame
    domains: pl.DataFrame | None
    notes: list[str]
    _drifts: Sequence[Drift | None]
    _expected: Expectations
    _outcome: Outcome

    def summary(self) -> list[Block]:
        return [*self._opening(), replace(self._periods(), most=8)]

    def blocks(self) -> list[Block]:
        blocks = self._opening()
        if len(self.table) > 1:
            blocks += [Heading("Timeline"), *self._timeline()]
        blocks += [Heading("Periods"), self._periods()]
        if self.domains is not None and len(self.domains) > 1:
            shown = self.domains.select(pl.exclude("^.*_(low|high)$")).sort("rows", descending=True)
            shown = shown.select(column for column in shown if column.null_count() < len(column))
            rows = (
                shown.drop("source", strict=False)
                .rename(lambda name: name.replace("_", " "))
                .to_dicts()
            )
            blocks += [Heading("Domains"), Grid(rows, "In the newest period", ["flagged"])]
        return blocks + self._columns()

    def _opening(self) -> list[Block]:
        status, headline, advice = _VERDICTS[self.action]
        newest = self.table.row(-1, named=True)
        figures = {"Newest period": str(newest["period"]), "Rows": newest["rows"]}
        figures["Labelled"] = show(newest["labelled"], percent=True)
        for key, name in _SCORES.items():
            if key in self.metrics:
                figures[f"{name}, {_SOURCES[newest['source']]}"] = self.metrics[key]
        notes = [Text(note, "warning") for note in self.notes]
        return [Verdict(status, headline, self.reason, advice), *notes, Facts(figures)]

    @property
    def _scores(self) -> dict[str, str]:
        loss = LOSS_NAMES[self._outcome.metric]
        names = dict(_SCORES)
        if self._outcome.metric != "squared":  # which the RMSE already shows
            names["loss"] = loss[0].upper() + loss[1:]
        return {key: name for key, name in names.items() if key in self.table.columns}

    def _periods(self) -> Grid:
        rows = []
        for row in self.table.reverse().to_dicts():
            cells = {"Period": str(row["period"]), "Rows": row["rows"], "Action": row["action"]}
            cells |= {"Flagged": row["flagged"]} if "flagged" in row else {}
            cells |= {name: row[key] for key, name in self._scores.items()}
            rows.append(
                cells | {"Scores are": _SOURCES[row["source"]], "Broken": ", ".join(row["broken"])}
            )
        return Grid(rows, percent=["Flagged"])

    def _timeline(self) -> list[Block]:
        table, (x, dates) = self.table, on_axis(self.table["period"])
        measured = (table["source"] == "labels").to_numpy()
        half = np.diff(x).min() / 2
        faults = [(at - half, at + half) for at in x[(table["action"] == "repair").to_numpy()]]

        def plot(title: str, traces: list[Trace], caption: str = "", percent: bool = False) -> Plot:
            return Plot(title, "period", "", traces, faults, "y" if percent else "", caption, dates)

        def usual(level: float) -> Trace:
            return Trace("usual", x[[0, -1]], [level, level], "dashed", muted=True)

        plots: list[Block] = []
        for key, name in self._scores.items():
            values, low, high = (table[key + end].to_numpy() for end in ("", "_low", "_high"))
            traces = [Trace("", [*x, *x[::-1]], [*low, *high[::-1]], "area", muted=True)]
            traces += (
                [usual(self._expected.loss.mean)] if key == "loss" and self._expected.loss else []
            )
            kinds = {"measured": measured, "estimated": ~measured}
            traces += [Trace(kind, x[own], values[own], "both") for kind, own in kinds.items()]
            plots.append(
                plot(name, traces, "With its 95% interval. Shaded periods had a broken column.")
            )
        labelled = table["rows"] * table["labelled"]
        volumes = [
            Trace("labelled", x, labelled, "dashed", muted=True),
            Trace("all", x, table["rows"], "both"),
        ]
        plots.append(plot("Rows", volumes))
        if "flagged" in table.columns:
            traces = [
                usual(self._expected.answers[0][0]),
                Trace("now", x, table["flagged"], "both"),
            ]
            plots.append(plot("Share flagged", traces, percent=True))
        if "mean_prediction" in table.columns:
            plots.append(plot("Mean prediction", [Trace("", x, table["mean_prediction"], "both")]))
        caption = (
            "The stability index (PSI) of the predictions. Above 0.25 is commonly called large."
        )
        shifts = [Trace("", x, table["prediction_psi"], "both")]
        return [*plots, plot("Shift in the predictions", shifts, caption)]

    def _columns(self) -> list[Block]:
        """Columns by period, each linked to its distribution in the period where it is worst."""
        periods = zip(self.table["period"], self._drifts, strict=True)
        shown = [(str(period), drift) for period, drift in periods if drift][-PERIODS:]
        if not shown:
            return []
        indices = [
            dict(drift.table.filter(pl.col("decision") != "ignore")["column", "psi"].iter_rows())
            for _, drift in shown
        ]
        sizes = {name: [own.get(name) or 0.0 for own in indices] for name in indices[-1]}
        broken = {name: [name in drift.dropped for _, drift in shown] for name in sizes}
        names = sorted(sizes, key=lambda name: (not any(broken[name]), -max(sizes[name])))[:COLUMNS]
        pictures = []
        for number, name in enumerate(names):
            broken_in = np.flatnonzero(broken[name])
            period, drift = shown[broken_in[-1] if len(broken_in) else np.argmax(sizes[name])]
            title, anchor = f"{name}, in {period}", f"column-{number}"
            pictures.append(replace(drift.distribution(name), title=title, anchor=anchor))
        heat = Heat(
            [period for period, _ in shown],
            {name: [min(size / 0.5, 1.0) for size in sizes[name]] for name in names},
            {name: broken[name] for name in names},
            {name: picture.anchor for name, picture in zip(names, pictures, strict=True)},
            "Darker is further from the training rows, and red is broken. A name leads to its "
            "distribution.",
        )
        return [Heading("Columns"), heat, *pictures]
