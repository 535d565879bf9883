"""The gate inside a refresh: against a constant, or the baseline as the faults will leave it."""

from dataclasses import dataclass, replace

import numpy as np

from stayfit.errors import quoted
from stayfit.evaluation.baseline import ComparedModel, compared_model
from stayfit.evaluation.cutoffs import movement
from stayfit.evaluation.findings import FAVOURS_BASELINE, FAVOURS_CANDIDATE, Finding
from stayfit.evaluation.judge import judge
from stayfit.evaluation.late import late_labels
from stayfit.evaluation.overlap import saw_rows
from stayfit.evaluation.pair import Pair
from stayfit.evaluation.result import Comparison
from stayfit.learning.labelled import Labelled
from stayfit.learning.metrics import mean
from stayfit.model.model import Model
from stayfit.model.predictions import Predictions
from stayfit.model.scorers import GivenScorer, OwnScorer
from stayfit.options import Gate
from stayfit.pipeline.differences import Differences, find_differences
from stayfit.pipeline.replay import Replay
from stayfit.pipeline.screening import Screening
from stayfit.report.blocks import show
from stayfit.tuning.delivery import carried_over, newest_rows
from stayfit.tuning.method import Candidate

_FAIR_ROWS = (
    "Give rows that the baseline never saw as test, or say what it saw with baseline_until."
)


@dataclass(frozen=True, eq=False)
class Gated:
    """The comparison that decides, and the one on intact rows if faults were replayed."""

    comparison: Comparison
    intact: Comparison | None = None
    differences: Differences | None = None


def gate_candidate(
    candidate: Candidate, model: Model, gate: Gate, replay: Replay, findings: list[Finding]
) -> Gated:
    """Try both models on the test rows, or on the history's out of fold or by period."""
    inputs, baseline = candidate.task.inputs, candidate.task.inputs.test_baseline
    delivered = compared_model(
        OwnScorer("candidate", model), replace(inputs.rows, outcome=model.outcome)
    )
    if inputs.test is not None:
        rows = inputs.test
        new = delivered.predict(inputs.test.table)
        folds = None
        findings = findings + (saw_rows(baseline, rows) if baseline else [])
    else:
        rows, new, folds = _held_out(candidate, model)
        findings = findings + _fairness(candidate)
    out_of_fold = inputs.test is None and not candidate.task.plan.periods
    if baseline is None:
        flat = inputs.rows.constant(rows)
        pair = Pair(rows, Predictions(flat, rows.outcome.decide(flat)), new, out_of_fold)
        return Gated(judge(pair, Gate(margin=0), findings))
    pair = Pair(rows, baseline.predict(replay.apply(rows).table, folds), new, out_of_fold)
    if baseline.line and inputs.test is None:  # as the delivered model's threshold was carried
        carried = carried_over(rows.outcome, new.scores, baseline.predict(rows.table))
        new = replace(new, decided=carried.decide(new.scores), bands=carried.bands)
        pair = replace(pair, new=new)
    if folds is not None:
        lead = baseline.bagging_gain(rows) - delivered.bagging_gain(rows)
        pair = replace(pair, bagging_lead=min(max(lead, 0.0) / (pair.mean_losses[0] or 1), 0.5))
    comparison = judge(pair, gate, findings + replay.findings, baseline)
    comparison, differences = _with_whole_models(comparison, candidate, delivered, replay)
    if not replay.faults:
        return Gated(comparison, None, differences)
    repaired = replace(pair, old=baseline.predict(rows.table, folds))
    intact = judge(repaired, gate, (), baseline)
    return Gated(_after_replay(comparison, intact, quoted(replay.faults)), intact, differences)


def row_findings(
    candidate: Candidate, checked: Screening, *, labels_complete: bool
) -> list[Finding]:
    """What is wrong with the gate's rows, whichever the candidate."""
    inputs, findings = candidate.task.inputs, []
    dropped, repaired = checked.dropped, checked.repaired
    if not labels_complete:
        newest = len(periods[-1].held) if (periods := candidate.task.plan.periods) else None
        late = late_labels(inputs.test, inputs.test_baseline) if inputs.test else []
        findings += late or late_labels(inputs.rows, inputs.baseline, newest)
    if repaired and inputs.test is None:
        message = (
            f"{quoted(repaired)} was broken in the gate rows and works in the batch, where the "
            "baseline will do better than it does here."
        )
        advice = (
            "Keep the baseline. Repair or remove the broken rows of the history, and run again."
        )
        findings.append(Finding("fault_is_over", message, FAVOURS_CANDIDATE, advice))
    if dropped and inputs.test_baseline and isinstance(inputs.test_baseline.scorer, GivenScorer):
        message = (
            f"The baseline's predictions were made while {quoted(dropped)} worked, and the fault "
            "cannot be replayed on them."
        )
        advice = "Give the baseline model itself."
        findings.append(Finding("fault_not_replayed", message, FAVOURS_BASELINE, advice))
    return findings


def _held_out(
    candidate: Candidate, model: Model
) -> tuple[Labelled, Predictions, np.ndarray | None]:
    """The gate's rows, the recipe's predictions for them, and their folds if the baseline's count.

    An old model that may have seen the rows would flatter the candidate too, so the new bag then
    has to earn the pass alone.
    """
    task, plan = candidate.task, candidate.task.plan
    gates = candidate.blocks > 0 if plan.periods else np.ones(len(plan.judged), bool)
    scores = (candidate.scores if plan.fair else candidate.untied)[gates]
    positions = plan.judged[gates]
    folds = task.inputs.overlap.folds[positions] if plan.by_fold else None
    return task.rows.take(positions), Predictions(scores, model.outcome.decide(scores)), folds


def _fairness(candidate: Candidate) -> list[Finding]:
    """Where the history's rows cannot be fair to the candidate, say so instead of blaming it."""
    inputs, plan = candidate.task.inputs, candidate.task.plan
    overlap, findings = inputs.overlap, []
    if inputs.baseline is None:
        return []
    if overlap.finding and not plan.periods:
        findings.append(
            replace(
                overlap.finding, undermines=() if plan.fair else FAVOURS_BASELINE, advice=_FAIR_ROWS
            )
        )
    if inputs.rows.times is not None and plan.by_fold:
        message = (
            "Too few rows of the history are newer than the baseline, so the gate ran out of fold. "
            "That cannot show how either model does on later rows."
        )
        findings.append(Finding("no_newer_rows", message))
    if not plan.fair:
        known = overlap.newer is not None and not overlap.has_folds
        who = "An ancestor of the baseline" if overlap.has_folds else "The baseline"
        message = (
            f"{who} {'was' if known else 'may have been'} trained on the gate rows, which flatters "
            "it. Give test or baseline_until to avoid that."
        )
        code = "baseline_saw_rows" if known else "baseline_may_have_seen_rows"
        findings.append(Finding(code, message, FAVOURS_BASELINE, _FAIR_ROWS))
    return findings


def _with_whole_models(
    comparison: Comparison, candidate: Candidate, delivered: ComparedModel, replay: Replay
) -> tuple[Comparison, Differences | None]:
    """What needs no labels is counted with the whole models, since members flip more rows."""
    inputs, baseline = candidate.task.inputs, candidate.task.inputs.test_baseline
    assert baseline is not None
    rows = inputs.test or newest_rows(inputs.rows)
    served = replay.apply(rows).table
    old, new = baseline.predict(served), delivered.predict(rows.table)
    moved = movement(old, new, delivered.outcome)
    metrics = comparison.metrics | moved.metrics
    if baseline.model and baseline.threshold is not None:  # production has its own threshold
        decided = replace(baseline, threshold=None).predict(served).decided
        metrics["production_flagged"] = mean(decided == rows.outcome.positive, rows.weight)
    schema = inputs.columns.schema.select(filter(rows.table.find, inputs.columns.schema.names))
    differences = find_differences(rows, schema, old.scores, new.scores)
    return replace(comparison, metrics=metrics, migration=moved.migration), differences


def _after_replay(comparison: Comparison, intact: Comparison, columns: str) -> Comparison:
    repaired, candidate = intact.metrics["baseline_loss"], intact.metrics["candidate_loss"]
    prize = (
        f"With {columns} repaired, the baseline's {intact.loss} would be {show(repaired)}, against "
        f"{show(candidate)} for the candidate without."
    )
    first = "Deploy the candidate" if comparison.verdict == "pass" else "Keep the baseline"
    reason = ""
    advice = comparison.advice or f"{first}, and repair the feed."
    if comparison.verdict == "pass" and intact.verdict != "pass":
        reason = f" The pass depends on replaying the fault in {columns} for the baseline."
        advice = "Check that the feed is really broken, then deploy the candidate."
    elif comparison.verdict == "fail":
        reason = f" That is with the fault in {columns} replayed for the baseline."
    return replace(comparison, reason=comparison.reason + reason, advice=f"{advice} {prize}")
