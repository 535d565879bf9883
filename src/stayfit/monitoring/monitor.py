"""``monitor``: is the model still all right, and should it be retrained?"""

from dataclasses import dataclass, field, replace
from typing import Any, Unpack

import numpy as np
import polars as pl

from stayfit.drift.fault import Fault
from stayfit.drift.result import Drift
from stayfit.errors import InputError, quoted
from stayfit.evaluation.expectations import (
    answer_terms,
    beyond_chance,
    expectations_of,
    of_predictions,
)
from stayfit.keywords import RoleKeywords
from stayfit.learning.labelled import Labelled
from stayfit.learning.metrics import LOSS_NAMES, mean
from stayfit.model.expectations import Expectations
from stayfit.monitoring.alarms import MATERIAL, Losses, higher_loss, prediction_shift, usual_in
from stayfit.monitoring.opinions import SecondOpinion
from stayfit.monitoring.result import Action, Monitoring
from stayfit.monitoring.scoring import COMPLETE, Scored, score_period, usable_labels
from stayfit.monitoring.stream import Period, files_of, read_periods
from stayfit.monitoring.watched import Watched, watch
from stayfit.options import Roles, keywords
from stayfit.progress import progress_bar
from stayfit.report.blocks import show
from stayfit.table.table import Table

MIN_ROWS = 20
_BLIND = "Without labels it cannot see the target itself change."


@keywords(Roles)
def monitor(
    model: Any,
    data: Any,
    *,
    every: str | float | None = None,
    history: Any = None,
    progress: bool = False,
    **options: Unpack[RoleKeywords],
) -> Monitoring:
    """Check the rows that a model has scored, period by period, and say what to do.

    Parameters
    ----------
    model
        The model in production, or the path of one.
    data
        Its rows, with whatever labels have arrived: a table, a folder of files, or a glob.
    every
        The length of a period, such as "1d", "1w" or "1mo". By default each file is one.
    history
        Labelled rows from before. Another library's model needs them, and with them the estimate
        under a broken column is better.

    Examples
    --------
    >>> import stayfit
    >>> flights = stayfit.flights().sample(4000, shuffle=True, seed=0)
    >>> model = stayfit.refresh(flights[:3000], target="late", trials=1, rules=False).model
    >>> stayfit.monitor(model, flights[3000:].drop("late")).action
    'ok'
    """
    watched = watch(model, history, options)
    with progress_bar("Scoring", None, progress):
        periods, domains = read_periods(files_of(data), watched, every)
    if not (large := [period for period in periods if len(period) >= MIN_ROWS]):
        raise InputError(
            f"No period has {MIN_ROWS} rows: the largest has {max(map(len, periods), default=0)}. "
            "Give more rows, or a longer every."
        )
    notes = list(watched.notes)
    known = watched.known
    if known is None:
        known = _from_first(large, watched)
        notes.append(
            "The model stores nothing to expect, so its predictions are compared with its first "
            "period, and its loss with the first that has labels."
        )
    elif watched.roles.weight and large[-1].weight is None:
        notes.append(
            f'The rows lack the weight "{watched.roles.weight}", so their loss is not weighted as '
            "the expected one is."
        )
    if len(large) < len(periods):
        notes.append(
            f"{len(periods) - len(large)} periods have under {MIN_ROWS} rows, and are left out."
        )
    timeline = _Timeline(watched, known, domains)
    with progress_bar("Checking", len(large), progress) as advance:
        for period in large:
            timeline.add(period)
            advance()
    return timeline.result(large[-1], notes)


def _from_first(periods: list[Period], watched: Watched) -> Expectations:
    """What the first period shows, and the first with labels: all of them, or else a random few."""
    outcome = watched.model.outcome
    first = of_predictions(periods[0].model, outcome, [])
    usable = [
        (each, usable_labels(each, outcome, first)) for each in periods if not each.unreadable
    ]
    usable = [(period, labelled) for period, labelled in usable if labelled.any()]
    if not usable:
        return first
    period, labelled = max(usable, key=lambda pair: pair[1].mean() >= COMPLETE)
    y = period.y[labelled].astype(int) if outcome.classes else period.y[labelled]
    weight = None if period.weight is None else period.weight[labelled]
    rows = Labelled(Table(pl.DataFrame({"y": y}), "the table"), Roles(), outcome, y, weight, {})
    known = expectations_of(rows, period.model.take(labelled))
    return replace(first, loss=known.loss, calibration=known.calibration, errors=known.errors)


@dataclass(eq=False)
class _Timeline:
    """The periods so far. Each one's action rests on it and on those before it."""

    watched: Watched
    known: Expectations
    domains: list[str]
    rows: list[dict[str, Any]] = field(default_factory=list)
    drifts: list[Drift | None] = field(default_factory=list)
    labelled: list[Losses] = field(default_factory=list)  # of the periods without a fault
    misses: dict[str, list[tuple[float, float]]] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        watched = self.watched
        self.second = SecondOpinion(watched.model, self.known, watched.profile, watched.history)

    def add(self, period: Period) -> None:
        outcome, cells = self.watched.model.outcome, Table(period.cells, f"the period {period.key}")
        drift = self.watched.check(cells)
        faults = {name: Fault("type", why) for name, why in period.unreadable.items()}
        faults |= drift.faults if drift else {}
        second = (
            self.second.on(cells, faults, period.model.scores[period.sampled]) if faults else None
        )
        scored = score_period(period, outcome, self._with_misses(), second, broken=bool(faults))
        for name, miss in scored.misses.items():
            self.misses.setdefault(name, []).append(miss)
        if scored.usable.any() and not faults:
            self.labelled.append(Losses.of(period, scored.usable, outcome, len(self.domains)))
        index, shift = prediction_shift(period, self.known, outcome)
        action, reason = self._action(period, faults, scored, shift)
        row = {"period": period.key, "rows": len(period), "labelled": mean(~np.isnan(period.y))}
        row |= {"action": action, "reason": reason, "broken": list(faults), "source": scored.source}
        if outcome.task != "multiclass":
            row["mean_prediction"] = mean(outcome.ranking(period.model.scores))
        if outcome.task == "binary":
            row["flagged"] = mean(answer_terms(period.model, outcome)[0])
        self.metrics = scored.metrics
        self.rows.append(row | {"prediction_psi": index} | scored.metrics)
        self.drifts.append(drift)

    def result(self, newest: Period, notes: list[str]) -> Monitoring:
        table = pl.DataFrame(
            self.rows, infer_schema_length=None, schema_overrides={"broken": pl.List(pl.String)}
        )
        return Monitoring(
            action=self.rows[-1]["action"],
            reason=self.rows[-1]["reason"],
            metrics=self.metrics,
            table=table,
            domains=self._by_domain(newest),
            notes=notes,
            _drifts=self.drifts,
            _known=self.known,
            _outcome=self.watched.model.outcome,
        )

    def _with_misses(self) -> Expectations:
        """The expectations, with how far estimates missed in the labelled periods since."""
        misses = dict(self.known.misses)
        for name, found in self.misses.items():
            gaps, errors = zip(*found, strict=True)
            misses[name] = max(misses.get(name, 0), beyond_chance([*gaps], [*errors]))
        return replace(self.known, misses=misses)

    def _action(
        self, period: Period, faults: dict[str, Fault], scored: Scored, shift: str
    ) -> tuple[Action, str]:
        outcome, measured = self.watched.model.outcome, scored.usable.any()
        if faults:
            name, fault = next(iter(faults.items()))
            others = f"{quoted(faults)} broke. " if len(faults) > 1 else ""
            reason = f'{others}"{name}" is broken: {fault.reason}'
            reason += "" if reason[-1] in ".?" else "."
            return "repair", " ".join(filter(None, [reason, self._cost(scored), shift]))
        if rise := higher_loss(self.labelled, self.known, self.domains, outcome):
            return "retrain", f"{rise} {shift}".strip()
        if shift and not (measured and self.known.loss):
            return "retrain", (
                f"{shift} No column is plainly broken, so check the feed for a subtler fault; "
                f"otherwise the rows are no longer those that the model learnt from. {_BLIND}"
            )
        if measured and self.watched.known is None and len(self.labelled) == 1:
            return "ok", "No earlier labels tell what loss to expect. Give history to check it."
        if measured and self.known.loss:
            return "ok", f"The labels show no clear rise in the loss. {shift}".strip()
        early = (
            "" if np.isnan(period.y).all() else " The labels so far are too few, or no random few."
        )
        broke = "No column is broken" if self.watched.profile else "The columns were not checked"
        return "ok", f"{broke}, and the predictions have not shifted far.{early} {_BLIND}"

    def _cost(self, scored: Scored) -> str:
        if self.known.loss is None or "loss" not in scored.levels or not self.known.loss.mean:
            return ""
        loss, usual = scored.levels["loss"].mean, self.known.loss.mean
        how = (
            "A second opinion that does not trust it puts"
            if scored.source == "second opinion"
            else "The labels put"
        )
        measured = f"{how} the {LOSS_NAMES[self.watched.model.outcome.metric]} at {show(loss)}"
        if loss < (1 + MATERIAL) * usual:
            return f"{measured} against the usual {show(usual)}, so the fault costs little."
        return f"{measured}, {loss / usual - 1:.0%} above the usual {show(usual)}."

    def _by_domain(self, period: Period) -> pl.DataFrame | None:
        """The newest period's rows, answers and scores in each domain."""
        outcome, rows = self.watched.model.outcome, []
        broken = bool(self.rows[-1]["broken"])
        for place, name in enumerate(self.domains):
            own = np.flatnonzero(period.domains == place)
            row: dict[str, Any] = {"domain": name, "rows": len(own)}
            if len(own) >= MIN_ROWS:
                weight = None if period.weight is None else period.weight[own]
                part = replace(
                    period,
                    model=period.model.take(own),
                    y=period.y[own],
                    weight=weight,
                    sampled=own[:0],
                )
                usual = usual_in(name, self.known)
                row |= {"usual_loss": usual.mean if usual else None}
                if outcome.task == "binary":
                    row["flagged"] = mean(answer_terms(part.model, outcome)[0])
                scored = score_period(part, outcome, self.known, None, broken=broken)
                row |= {"source": scored.source} | scored.metrics
            rows.append(row)
        return pl.DataFrame(rows, infer_schema_length=None) if rows else None
