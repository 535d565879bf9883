"""A candidate as a `Model`, with its threshold carried over and its provenance."""

from dataclasses import replace

import numpy as np

from stayfit.errors import InputError
from stayfit.evaluation.baseline import ComparedModel, compared_model, recalibration_finding
from stayfit.evaluation.expectations import expectations_of
from stayfit.evaluation.findings import Finding
from stayfit.evaluation.overlap import describe_folds
from stayfit.learning.labelled import Labelled
from stayfit.learning.seen import describe_rows, provenance_of
from stayfit.learning.splits import evenly
from stayfit.model.expectations import Expectations
from stayfit.model.model import Model
from stayfit.model.outcome import Outcome
from stayfit.model.predictions import Predictions
from stayfit.model.provenance import Ancestor
from stayfit.model.scorers import OwnScorer
from stayfit.tuning.method import Candidate

NEWEST_SHARE, NEWEST_ROWS = 0.25, (2_000, 50_000)  # of the history, on which a cut-off is carried


def deliver(candidate: Candidate, method: str) -> tuple[Model, list[Finding]]:
    task, findings = candidate.task, []
    rows, inputs, baseline = task.rows, task.inputs, task.inputs.test_baseline
    if candidate.bag.leaves > task.max_leaves:
        raise InputError(f"max_leaves is too small: the model takes {candidate.bag.leaves:,}.")
    model = Model(task.schema, rows.outcome, candidate.bag)
    own = baseline.model if baseline else None
    given, given_bands = None, ()
    if own and own.outcome.threshold == rows.outcome.threshold:
        given = own.provenance.given_threshold
    if own and own.outcome.bands == rows.outcome.bands:
        given_bands = own.provenance.given_bands
    if baseline and baseline.line:
        recent = newest_rows(rows if inputs.baseline else inputs.test or rows)
        before = (inputs.baseline or baseline).predict(recent.table)
        outcome = carried_over(rows.outcome, model.scores(recent.table), before)
        model, rows = replace(model, outcome=outcome), replace(rows, outcome=outcome)
        given, given_bands = baseline.outcome.threshold, baseline.bands
        findings.append(
            recalibration_finding(inputs.baseline or baseline, recent, given, outcome.threshold)
        )
    if candidate.searcher.interrupted:
        findings.append(
            Finding("interrupted", "The search was interrupted. This is its best model so far.")
        )
    until = inputs.overlap.trained_on.until if inputs.overlap.newer is not None else None
    foreign = (Ancestor(None, "another library", trained_until=until),) if baseline else ()
    delivered = compared_model(OwnScorer("candidate", model), rows)
    provenance = provenance_of(
        rows,
        method,
        given_threshold=given,
        given_bands=given_bands,
        given_columns=inputs.columns.given,
        trained_on=describe_rows(rows, inputs.columns.keys),
        folds=describe_folds(delivered, rows, inputs.overlap),
        expectations=_expectations(candidate, delivered),
        recipe=candidate.recipe,
        ancestors=own.lineage if own else foreign,
        details={"seed": task.seed},
    )
    return replace(model, provenance=provenance), findings


def _expectations(candidate: Candidate, model: ComparedModel) -> Expectations:
    """What the recipe did on held-out rows, which is what `monitor` will expect."""
    task, outcome = candidate.task, model.outcome
    rows = task.held(task.plan.judged)
    scores = candidate.scores if task.plan.fair else candidate.untied
    # Members disagree more on their training rows than on new ones, so half their gain is counted.
    lead = 0.0 if task.plan.periods else model.bagging_gain(rows) / 2
    return expectations_of(rows, Predictions(scores, outcome.decide(scores)), lead)


def newest_rows(rows: Labelled) -> Labelled:
    """The newest part of the history, or a sample of all of it without a time."""
    fewest, most = NEWEST_ROWS
    if rows.times is None:
        return rows.take(evenly(np.arange(len(rows)), most))
    count = int(np.clip(NEWEST_SHARE * len(rows), fewest, most))
    return rows.take(np.sort(np.argsort(rows.times, kind="stable")[-count:]))


def carried_over(outcome: Outcome, scores: np.ndarray, old: Predictions) -> Outcome:
    """The outcome whose threshold and bands have as many rows above them as the baseline's do."""

    def matching(above: np.ndarray, otherwise: float) -> float:
        if above.all() or not above.any():
            return otherwise
        return float(np.clip(np.quantile(outcome.chance(scores), 1 - above.mean()), 1e-9, 1 - 1e-9))

    bands = sorted(matching(outcome.chance(old.scores) >= cut, cut) for cut in old.bands)
    threshold = matching(old.decided == outcome.positive, outcome.threshold)
    return replace(outcome, threshold=threshold, bands=tuple(bands))
