"""A candidate as a `Model`, with its threshold carried over and its provenance."""

from dataclasses import replace

import numpy as np

from stayfit.errors import InputError
from stayfit.evaluation.baseline import judged, recalibration_finding
from stayfit.evaluation.findings import Finding
from stayfit.evaluation.overlap import describe_folds
from stayfit.learning.labelled import Labelled
from stayfit.learning.seen import describe_rows, provenance_of
from stayfit.learning.splits import evenly
from stayfit.model.model import Model
from stayfit.model.outcome import Outcome
from stayfit.model.provenance import Ancestor
from stayfit.model.scorer import Scorer
from stayfit.tuning.method import Candidate

NEWEST_SHARE, NEWEST_ROWS = 0.25, (2_000, 50_000)  # of the history, on which a cut-off is carried


def deliver(candidate: Candidate, method: str) -> tuple[Model, list[Finding]]:
    task, findings = candidate.task, []
    rows, inputs, baseline = task.rows, task.inputs, task.inputs.test_baseline
    if candidate.bag.leaves > task.max_leaves:
        raise InputError(f"max_leaves is too small: the model takes {candidate.bag.leaves:,}.")
    model = Model(task.schema, rows.outcome, candidate.bag)
    own = baseline.scorer.own if baseline else None
    given = None
    if own and own.outcome.threshold == rows.outcome.threshold:
        given = own.provenance.given_threshold
    if baseline and baseline.line:
        recent = newest_rows(rows if inputs.baseline else inputs.test or rows)
        decided = (inputs.baseline or baseline).predict(recent.table).decided
        outcome = flagging_as_many(rows.outcome, model.scores(recent.table), decided)
        model, rows = replace(model, outcome=outcome), replace(rows, outcome=outcome)
        given = baseline.outcome.threshold
        findings.append(
            recalibration_finding(inputs.baseline or baseline, recent, given, outcome.threshold)
        )
    if candidate.searcher.interrupted:
        findings.append(
            Finding("interrupted", "The search was interrupted. This is its best model so far.")
        )
    foreign = (Ancestor(None, "another library"),) if baseline else ()
    provenance = provenance_of(
        rows,
        method,
        given_threshold=given,
        given_columns=inputs.columns.given,
        trained_on=describe_rows(rows, inputs.columns.keys),
        folds=describe_folds(
            judged(Scorer("candidate", own=model), rows, None), rows, inputs.overlap
        ),
        recipe=candidate.recipe,
        ancestors=own.lineage if own else foreign,
        details={"seed": task.seed},
    )
    return replace(model, provenance=provenance), findings


def newest_rows(rows: Labelled) -> Labelled:
    """The newest part of the history, or a sample of all of it without a time."""
    fewest, most = NEWEST_ROWS
    if rows.times is None:
        return rows.take(evenly(np.arange(len(rows)), most))
    count = int(np.clip(NEWEST_SHARE * len(rows), fewest, most))
    return rows.take(np.sort(np.argsort(rows.times, kind="stable")[-count:]))


def flagging_as_many(outcome: Outcome, scores: np.ndarray, decided: np.ndarray) -> Outcome:
    """The outcome at whose threshold these scores flag as many rows as ``decided`` does."""
    share = np.mean(decided == outcome.positive)
    if not 0 < share < 1:
        return outcome
    threshold = np.quantile(outcome.chance(scores), 1 - share)
    return replace(outcome, threshold=float(np.clip(threshold, 1e-9, 1 - 1e-9)))
