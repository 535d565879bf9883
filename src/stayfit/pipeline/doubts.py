"""Reasons to doubt the gate's verdict, which lie in the rows and not in the candidate."""

from dataclasses import replace

from stayfit.comparison.compare import SUSPICIOUS
from stayfit.comparison.late import late_labels
from stayfit.comparison.result import Comparison
from stayfit.errors import quoted
from stayfit.learning.labelled import Labelled
from stayfit.learning.metrics import mean, row_losses
from stayfit.model.scorer import Scorer
from stayfit.pipeline.gating import Gated
from stayfit.pipeline.inputs import Inputs
from stayfit.pipeline.layout import Layout
from stayfit.pipeline.screening import Screening

SAMPLE_ROWS = 20_000
SAME_LOSS = 1.1  # a baseline's loss on the gate rows, over that on the training rows


def with_doubts(
    gated: Gated, given: Inputs, layout: Layout, checked: Screening, *, labels_complete: bool
) -> Gated:
    """The gate's result, amended wherever its rows favoured one of the models."""
    gated = _doubt_baseline(gated, given, layout, checked.dropped)
    if given.test is None:
        gated = _doubt_pass(gated, checked.repaired)
    newest = len(layout.folds[-1].test)
    if not labels_complete and (doubt := late_labels(given.test or given.rows, newest)):
        advice = "Run again with labels_until, or once the labels are in."
        return replace(
            gated, comparison=gated.comparison.amended(doubt, "inconclusive"), advice=advice
        )
    return gated


def _doubt_baseline(gated: Gated, given: Inputs, layout: Layout, dropped: list[str]) -> Gated:
    """Where the gate could not be fair to the candidate, say so instead of blaming it."""
    comparison, baseline, rows = gated.comparison, given.gate_baseline, given.rows
    if baseline is None or comparison.verdict == "pass":
        return gated
    known = given.test is not None or given.fresh is not None or layout.unseen
    remedy = "Give rows that it never saw as test, or its last training time as baseline_until."
    if layout.gate_seen:
        reason = (
            f"The baseline was trained on every row of the history, so it is bound to win. {remedy}"
        )
        return replace(gated, comparison=comparison.amended(reason, "inconclusive"), advice="")
    split = baseline.own.info.get("split") if baseline.own and not known else None
    if lost := [name for name in (split or {}).get("columns", ()) if not rows.table.find(name)]:
        reason = (
            f"{comparison.reason} But the baseline may have been trained on the gate rows: without "
            f"{quoted(lost)}, those that it held out cannot be found. Keep every column of its "
            "history, or give rows that it never saw as test."
        )
        comparison = comparison.amended(reason, "inconclusive")
    elif dropped and baseline.given is not None:
        reason = (
            f"{comparison.reason} But the baseline's predictions were made while {quoted(dropped)} "
            "worked, and the fault cannot be replayed on them. Give the baseline model itself."
        )
        comparison = comparison.amended(reason, "inconclusive")
    elif not known and _does_too_well(gated.intact or comparison, baseline, rows, layout):
        comparison = comparison.amended(
            f"The baseline does suspiciously well, as if it was trained on the gate rows. {remedy}"
        )
    return replace(gated, comparison=comparison)


def _doubt_pass(gated: Gated, repaired: list[str]) -> Gated:
    """A pass proves nothing if the baseline was held back by a fault that is now over."""
    if not repaired or gated.comparison.verdict != "pass":
        return gated
    reason = (
        f"{gated.comparison.reason} But {quoted(repaired)} was broken in the gate rows and works "
        "in the batch, where the baseline will do better than it does here."
    )
    advice = "Keep the baseline. Repair or remove the broken rows of the history, and run again."
    return replace(
        gated, comparison=gated.comparison.amended(reason, "inconclusive"), advice=advice
    )


def _does_too_well(
    comparison: Comparison, baseline: Scorer, rows: Labelled, layout: Layout
) -> bool:
    """Whether it is far ahead, or as good on the gate rows as on the oldest ones."""
    old, new = (comparison.metrics[f"{role}_loss"] for role in ("baseline", "candidate"))
    sample = rows.take(layout.train[:SAMPLE_ROWS])
    found = sample.predictions(baseline)
    losses = (
        found.decided != sample.y
        if found.labels_only
        else row_losses(sample.y, found.scores, rows.outcome)
    )
    return old < SUSPICIOUS * new or (old < new and old <= SAME_LOSS * mean(losses, sample.weight))
