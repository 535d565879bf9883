"""From two sets of predictions and the findings to a `Comparison`."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from stayfit.errors import quoted
from stayfit.evaluation.audit import audit_table
from stayfit.evaluation.baseline import ComparedModel
from stayfit.evaluation.changes import BaselineErrors, baseline_errors, telling_threshold
from stayfit.evaluation.curves import figures
from stayfit.evaluation.cutoffs import Movement, movement
from stayfit.evaluation.findings import FAVOURS_CANDIDATE, Finding, notes_of
from stayfit.evaluation.gate import Decision, conclude, run_tests
from stayfit.evaluation.hotspots import find_hotspots
from stayfit.evaluation.pair import Pair, testable
from stayfit.evaluation.result import Comparison
from stayfit.evaluation.scores import model_scores
from stayfit.learning.metrics import mean, row_losses
from stayfit.model.scorers import ForeignScorer
from stayfit.options import Gate

SUSPICIOUS = 0.7  # a baseline's loss, as a share of the candidate's, that suggests it saw the rows
FAR_BEHIND = 0.6  # a baseline's gain over a constant, as a share of the candidate's
FAR_HIGHER = 2.0  # or its loss, over the candidate's
NEGLIGIBLE = 0.005  # log loss that a nearly perfect model may give up in order to learn a class


def judge(
    pair: Pair, gate: Gate, findings: Sequence[Finding] = (), baseline: ComparedModel | None = None
) -> Comparison:
    """Run the gate. Without a ``baseline``, the old predictions are those of a mere constant."""
    rows = pair.rows
    outcome = pair.rows.outcome
    findings = list(findings)
    old, new = pair.old.decided, pair.new.decided
    counted = telling_threshold(rows.y, outcome, pair.old, pair.new) if baseline else outcome
    if counted != outcome:
        old, new = counted.decide(pair.old.scores), counted.decide(pair.new.scores)
        message = (
            f"The positive class is rare, and almost no row reaches the threshold of 0.5. Changed "
            f"rows count at {counted.threshold:.3g}, where as many are flagged as are positive."
        )
        findings.append(Finding("rare_class", message))
    errors = baseline_errors(rows.y, counted, old, rows.domains[1])
    improved, regressed = errors.changes(new)
    decision = run_tests(pair, gate, mean(regressed), loss_only=baseline is None)
    if baseline and len(baseline.known_classes) < len(outcome.classes):
        decision = _on_old_classes(decision, pair.among(baseline.known_classes), gate)
    elif baseline:
        findings += _distance_findings(pair, baseline, decision)
    table = _domain_table(pair, decision, improved, regressed)
    if len(table) > 1 and len(untested := table.filter(~pl.col("tested"))["domain"]):
        message = f"Too few rows to test in these domains: {quoted(untested)}."
        findings.append(Finding("untested_domains", message))
    decision = conclude(decision, pair, findings)
    moved = movement(pair.old, pair.new, outcome) if baseline else Movement()
    metrics = _change_metrics(errors, new) | model_scores(pair) | moved.metrics
    return Comparison(
        verdict=decision.verdict,
        reason=decision.reason,
        advice=decision.advice,
        better=decision.better,
        improved=metrics["improved"],
        regressed=metrics["regressed"],
        metrics={name: float(value) for name, value in metrics.items() if math.isfinite(value)},
        table=table,
        regressed_rows=rows.table.position(np.flatnonzero(regressed)),
        task=outcome.task,
        loss=pair.loss_name,
        rows_needed=decision.rows_needed,
        classes=_class_table(pair, regressed),
        hotspots=find_hotspots(rows, regressed) if baseline else [],
        findings=findings,
        notes=notes_of(findings),
        out_of_fold=pair.out_of_fold,
        audit=audit_table(pair, gate.margin),
        migration=moved.migration,
        _figures=figures(pair, "baseline" if baseline else "constant"),
        _outcome=outcome,
    )


def _change_metrics(baseline: BaselineErrors, decided: np.ndarray) -> dict[str, float]:
    """How the candidate's answers, ``decided``, differ from the baseline's."""
    improved, regressed = baseline.changes(decided)
    metrics = {"rows": len(decided), "improved": mean(improved), "regressed": mean(regressed)}
    if baseline.outcome.classes:
        metrics["backward_trust"] = 1 - mean(regressed[~baseline.errors])
        metrics["error_compatibility"] = mean(baseline.errors[decided != baseline.y])
    if baseline.outcome.task == "binary":
        metrics["threshold"] = baseline.outcome.threshold
    return metrics


def _on_old_classes(decision: Decision, pair: Pair, gate: Gate) -> Decision:
    """A baseline's loss on a class that it does not know would let anything pass."""
    margin = max(gate.margin, NEGLIGIBLE / max(pair.mean_losses[0], 1e-12))
    old = run_tests(pair, Gate(margin=margin), 0.0)
    if decision.verdict == "fail" or old.verdict == decision.verdict == "pass":
        return decision
    return replace(old, reason=f"On the old classes alone: {old.reason}")


def _distance_findings(pair: Pair, baseline: ComparedModel, decision: Decision) -> list[Finding]:
    """A foreign baseline far ahead may have seen the rows, and one far behind may be misread."""
    (old, new), rows, scorer = pair.mean_losses, pair.rows, baseline.scorer
    if baseline.model or pair.labels_only:
        return []
    if decision.verdict == "fail" and old < SUSPICIOUS * new:
        message = (
            "The baseline does suspiciously well. If it was trained on these rows, it wins every "
            "time. Compare on rows that it never saw; in refresh, give test or baseline_until."
        )
        return [Finding("baseline_may_have_seen_rows", message)]
    constant = mean(row_losses(rows.y, rows.constant(rows), rows.outcome), rows.weight)
    weak = constant - old < FAR_BEHIND * (constant - new) and old > 1.1 * new
    far_behind = decision.better and (weak or old > FAR_HIGHER * new)
    if not (isinstance(scorer, ForeignScorer) and far_behind):
        return []
    message = "The baseline is far behind. It may be stale."
    if scorer.adapter.names is not None:
        return [Finding("baseline_far_behind", message)]
    message += " But it has no column names, so its columns may also be out of order."
    advice = "Check the order of the baseline's columns. If it is right, pass its predictions."
    return [Finding("baseline_far_behind", message, FAVOURS_CANDIDATE, advice)]


def _domain_table(
    pair: Pair, decision: Decision, improved: np.ndarray, regressed: np.ndarray
) -> pl.DataFrame:
    names, codes = pair.rows.domains
    sizes = np.bincount(codes, minlength=len(names))
    columns = {
        "domain": names,
        "rows": sizes,
        "improved": np.bincount(codes[improved], minlength=len(names)) / sizes,
        "regressed": np.bincount(codes[regressed], minlength=len(names)) / sizes,
        "baseline_loss": pair.by_group(codes, pair.losses[0]),
        "candidate_loss": pair.by_group(codes, pair.losses[1]),
        "tested": testable(pair.class_counts),
        "worse": np.isin(np.arange(len(names)), decision.worse_domains),
    }
    return pl.DataFrame(columns, nan_to_null=True)


def _class_table(pair: Pair, regressed: np.ndarray) -> pl.DataFrame | None:
    y, classes = pair.rows.y, pair.rows.outcome.classes
    if not classes:
        return None
    sizes = np.bincount(y, minlength=len(classes))
    columns = {
        "class": [str(name) for name in classes],
        "rows": sizes,
        "regressed": np.bincount(y[regressed], minlength=len(classes)) / np.maximum(sizes, 1),
        "baseline_recall": pair.recalls[0],
        "candidate_recall": pair.recalls[1],
    }
    return pl.DataFrame(columns, nan_to_null=True)
