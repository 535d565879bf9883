"""The periods in turn: each one's faults, scores and action."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from stayfit.drift.fault import Fault
from stayfit.drift.result import Drift
from stayfit.errors import quoted
from stayfit.evaluation.expectations import answer_terms, beyond_chance
from stayfit.learning.metrics import LOSS_NAMES, mean
from stayfit.model.expectations import Expectations
from stayfit.monitoring.alarms import MATERIAL, higher_loss, loss_sums, prediction_shift, usual_in
from stayfit.monitoring.correction import Correction
from stayfit.monitoring.deployment import Deployment
from stayfit.monitoring.result import Action, Monitoring
from stayfit.monitoring.scoring import PeriodScores, score_period
from stayfit.monitoring.stream import Period
from stayfit.report.blocks import show
from stayfit.table.table import Table

MIN_ROWS = 20  # of a period or a domain that gets scores
_NEEDS_LABELS = "Without labels it cannot see the target itself change."
_NO_WEIGHT = Fault("constant", "every weight is 0, so no row counts and the loss cannot be tested.")


class PeriodLog:
    """The periods so far. Each one's action rests on it and on those before it."""

    def __init__(
        self, deployment: Deployment, expected: Expectations, domains: list[str], runs: float
    ) -> None:
        self.deployment, self.expected, self.domains = deployment, expected, domains
        self.runs = runs  # in a year, over which the chance of a false alarm is spread
        self.outcome = deployment.model.outcome
        self.correction = Correction(
            deployment.model, expected, deployment.profile, deployment.history
        )
        self.rows: list[dict[str, Any]] = []  # of the result's table
        self.drifts: list[Drift | None] = []
        self.losses: list[np.ndarray] = []  # the sums of each labelled period without a fault
        self.misses: dict[str, list[tuple[float, float]]] = defaultdict(list)  # by score
        self.metrics: dict[str, float] = {}  # of the newest period

    def add(self, period: Period) -> None:
        """Check and score the next period."""
        cells = Table(period.cells, f"the period {period.key}")
        drift = self.deployment.check(cells)
        faults = {name: Fault("type", why) for name, why in period.unreadable.items()}
        faults |= drift.faults if drift else {}
        has_no_weight = period.weighs_nothing
        if has_no_weight:
            period = replace(period, weight=None)
        scores = self._score(period, cells, faults)
        if has_no_weight:
            faults[str(self.deployment.roles.weight)] = _NO_WEIGHT
        if not faults:
            self._learn_from(period, scores)
        psi, shift = prediction_shift(period, self.expected, self.outcome, self.runs)
        if faults:
            cost = "" if has_no_weight else self._cost(scores)
            action = "repair"
            reason = " ".join(filter(None, [_about(faults), cost, shift]))
        else:
            action, reason = self._action(period, scores, shift)
        row: dict[str, Any] = {"period": period.key, "rows": len(period)}
        row["labelled"] = mean(~np.isnan(period.y))
        row |= {"action": action, "reason": reason, "broken": list(faults), "source": scores.source}
        if self.outcome.task != "multiclass":
            row["mean_prediction"] = mean(self.outcome.ranking(period.predictions.scores))
        self.metrics = scores.metrics
        self.rows.append(row | self._flagged(period) | {"prediction_psi": psi} | scores.metrics)
        self.drifts.append(drift)

    def result(self, newest: Period, notes: list[str]) -> Monitoring:
        types = {"broken": pl.List(pl.String)}
        return Monitoring(
            action=self.rows[-1]["action"],
            reason=self.rows[-1]["reason"],
            metrics=self.metrics,
            table=pl.DataFrame(self.rows, infer_schema_length=None, schema_overrides=types),
            domains=self._by_domain(newest),
            notes=notes,
            _drifts=self.drifts,
            _expected=self.expected,
            _outcome=self.outcome,
        )

    def _score(self, period: Period, cells: Table, faults: dict[str, Fault]) -> PeriodScores:
        """Its intervals allow for how far estimates missed in the labelled periods so far."""
        misses = dict(self.expected.misses)
        for name, found in self.misses.items():
            gaps, errors = zip(*found, strict=True)
            misses[name] = max(misses.get(name, 0), beyond_chance([*gaps], [*errors]))
        expected = replace(self.expected, misses=misses)
        corrected = None
        if faults:
            as_run = period.predictions.scores[period.sampled]
            corrected = self.correction.belief(cells, faults, as_run)
        return score_period(period, self.outcome, expected, corrected, broken=bool(faults))

    def _learn_from(self, period: Period, scores: PeriodScores) -> None:
        """Keep what a sound period's labels show, for the tests and intervals of later ones."""
        for name, miss in scores.misses.items():
            self.misses[name].append(miss)
        if scores.usable.any():
            self.losses.append(loss_sums(period, scores.usable, self.outcome, len(self.domains)))

    def _action(self, period: Period, scores: PeriodScores, shift: str) -> tuple[Action, str]:
        """The action and its reason, for a period without a fault."""
        has_labels = scores.usable.any()
        loss_is_tested = has_labels and self.expected.loss is not None
        if rise := higher_loss(self.losses, self.expected, self.domains, self.outcome, self.runs):
            return "retrain", f"{rise} {shift}".strip()
        if shift and not loss_is_tested:
            return "retrain", (
                f"{shift} No column is plainly broken, so check the feed for a subtler fault; "
                "otherwise the rows are no longer those that the model learnt from. "
                + _NEEDS_LABELS
            )
        if has_labels and self.deployment.expected is None and len(self.losses) == 1:
            return "ok", "No earlier labels tell what loss to expect. Give history to check it."
        if loss_is_tested:
            return "ok", f"The labels show no clear rise in the loss. {shift}".strip()
        sound = "No column is broken" if self.deployment.profile else "The columns were not checked"
        reason = f"{sound}, and the predictions have not shifted far."
        if not np.isnan(period.y).all():
            reason += " The labels so far are too few, or not a random sample."
        return "ok", f"{reason} {_NEEDS_LABELS}"

    def _cost(self, scores: PeriodScores) -> str:
        """A sentence on how far a fault has raised the loss, where that can be told."""
        if self.expected.loss is None or not self.expected.loss.mean or "loss" not in scores.levels:
            return ""
        loss, usual = scores.levels["loss"].mean, self.expected.loss.mean
        source = "The labels put"
        if scores.source == "corrected estimate":
            source = "An estimate that allows for the fault puts"
        found = f"{source} the {LOSS_NAMES[self.outcome.metric]} at {show(loss)}"
        if loss < (1 + MATERIAL) * usual:
            return f"{found} against the usual {show(usual)}, so the fault costs little."
        return f"{found}, {loss / usual - 1:.0%} above the usual {show(usual)}."

    def _flagged(self, period: Period) -> dict[str, float]:
        """The share of rows that are given the positive class, if the model has one."""
        if self.outcome.task != "binary":
            return {}
        return {"flagged": mean(answer_terms(period.predictions, self.outcome)[0])}

    def _by_domain(self, period: Period) -> pl.DataFrame | None:
        """The newest period's rows, answers and scores in each domain."""
        rows, broken = [], bool(self.rows[-1]["broken"])
        for place, name in enumerate(self.domains):
            part = period.take(np.flatnonzero(period.domains == place))
            row: dict[str, Any] = {"domain": name, "rows": len(part)}
            if len(part) >= MIN_ROWS and not part.weighs_nothing:
                usual = usual_in(name, self.expected)
                scores = score_period(part, self.outcome, self.expected, None, broken=broken)
                row |= {"usual_loss": usual.mean if usual else None} | self._flagged(part)
                row |= {"source": scores.source} | scores.metrics
            rows.append(row)
        return pl.DataFrame(rows, infer_schema_length=None) if rows else None


def _about(faults: dict[str, Fault]) -> str:
    """The broken columns, and what is wrong with the first."""
    name, fault = next(iter(faults.items()))
    reason = f'"{name}" is broken: {fault.reason}'
    if not reason.endswith((".", "?")):
        reason += "."
    return f"{quoted(faults)} broke. {reason}" if len(faults) > 1 else reason
