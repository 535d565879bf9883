"""``refresh``: the main job, as its steps in order."""

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Literal, Unpack

import numpy as np

from stayfit.arguments import ModelLike, Moment, PredictionsLike, TableLike
from stayfit.errors import quoted
from stayfit.evaluation.columns import with_domain
from stayfit.evaluation.findings import Verdict, notes_of
from stayfit.evaluation.inputs import TrainingInputs, read_inputs
from stayfit.evaluation.leaks import likely_leaks
from stayfit.explanation.explain import explain
from stayfit.keywords import RefreshKeywords
from stayfit.learning.labelled import Labelled
from stayfit.model.model import Model, is_uri
from stayfit.options import (
    Gate,
    Problem,
    Roles,
    Search,
    check_choice,
    check_number,
    keywords,
    names_of,
    pick,
)
from stayfit.pipeline.gating import gate_candidate, row_findings
from stayfit.pipeline.replay import Replay
from stayfit.pipeline.result import Refresh
from stayfit.pipeline.screening import Screening, screen
from stayfit.pipeline.slimming import slim_candidate
from stayfit.progress import progress_bar
from stayfit.rules.describe import describe_model
from stayfit.table.times import write_moment
from stayfit.tuning.delivery import deliver
from stayfit.tuning.method import Candidate, train_candidate
from stayfit.tuning.plan import Plan, plan_rows
from stayfit.tuning.result import describe_tuning
from stayfit.tuning.task import TrainingTask

EXPLAINED_CELLS = 30_000_000  # rows × leaves, from which the importances come
EXPLAINED_ROWS, SAMPLED_ROWS = (128, 2_000), 100  # the fewest and most; for another learner


@keywords(Roles, Problem, Gate, Search)
def refresh(
    history: TableLike,
    *,
    batch: TableLike | None = None,
    baseline: ModelLike | PredictionsLike | None = None,
    test: TableLike | None = None,
    baseline_until: Moment | None = None,
    labels_until: Moment | None = None,
    protect: Iterable[str] = (),
    on_fault: Literal["drop", "stop"] = "drop",
    slim: bool = False,
    rules: bool = True,
    seed: int = 0,
    progress: bool = False,
    **options: Unpack[RefreshKeywords],
) -> Refresh:
    """Drop the columns that broke, tune a new model against the old, gate it and describe it.

    Parameters
    ----------
    history
        The labelled rows.
    batch
        The unlabelled rows to be scored next.
    baseline
        The model in production, the path of one, or its predictions for the history. Without it,
        a first model is trained, which must beat a constant.
    test
        The gate rows. By default the history gates, out of fold or by time.
    baseline_until
        The last ``time`` that the baseline was trained on or, without ``time``, how many leading
        rows. A stayfit model records it.
    labels_until
        The last ``time`` whose labels are complete. Later rows are left out.
    protect
        Columns that are never dropped.
    on_fault
        Whether a broken column is dropped, or ends the run with a fail.
    slim, rules
        Whether to shrink the model to fewer columns, and to describe it in rules.

    Examples
    --------
    >>> import stayfit
    >>> run = stayfit.refresh(stayfit.flights().head(20000), target="late", trials=2, rules=False)
    >>> run.verdict
    'pass'
    """
    check_choice("on_fault", on_fault, ("drop", "stop"))
    check_number("seed", seed, 0, 2**31 - 1, whole=True)
    gate = pick(Gate, options)
    search = pick(Search, options)
    protect = names_of(protect)
    inputs = read_inputs(
        history,
        baseline,
        options,
        seed,
        batch=batch,
        test=test,
        baseline_until=baseline_until,
        labels_until=labels_until,
    )
    plan = plan_rows(inputs, gates=test is None)
    names = inputs.columns.schema.names
    checked = screen(inputs, protect, seed, progress)
    if checked.dropped and (on_fault == "stop" or set(names) <= set(checked.dropped)):
        return _stopped(checked)
    task, replay = _task(inputs, plan, checked, search, seed)
    candidate = train_candidate(task, progress)
    with progress_bar("Gating and describing", None, progress):
        surrogate = None
        findings = [*inputs.findings, *checked.findings]
        if slim:
            candidate, surrogate, refusals = slim_candidate(candidate, protect)
            findings += refusals
        model, noted = deliver(candidate, "refresh")
        findings += likely_leaks(inputs.rows, model.schema)
        findings += row_findings(candidate, checked, labels_complete=labels_until is not None)
        gated = gate_candidate(candidate, model, gate, replay, noted + findings)
        model = _with_verdict(model, gated.comparison.verdict, checked)
        importance = _importance(model, candidate)
        described = describe_model(model, inputs.rows.table, seed=seed) if rules else None
    if surrogate and surrogate.verified:
        surrogate = replace(surrogate, model=model)
    added, removed = _changed_columns(model, inputs)
    return Refresh(
        verdict=gated.comparison.verdict,
        reason=gated.comparison.reason,
        advice=gated.comparison.advice,
        dropped=checked.dropped,
        added=added,
        removed=removed,
        unused=inputs.columns.unused,
        findings=gated.comparison.findings,
        notes=gated.comparison.notes,
        first=baseline is None,
        model=model,
        drift=checked.batch,
        history_drift=checked.history,
        tuning=describe_tuning(candidate, model, noted),
        surrogate=surrogate,
        rules=described,
        comparison=gated.comparison,
        intact_comparison=gated.intact,
        importance=importance,
        differences=gated.differences,
        _baseline_uri=str(baseline).replace(os.sep, "/") if is_uri(baseline) else None,
        _since=_first_time(inputs.rows),
        split=_sizes(candidate, int(gated.comparison.metrics["rows"])),
    )


def _with_verdict(model: Model, verdict: Verdict, checked: Screening) -> Model:
    """The model with all that its file records of the run."""
    details = model.provenance.details | {"dropped": checked.dropped}
    provenance = replace(model.provenance, verdict=verdict, details=details)
    return replace(model, provenance=provenance, profile=checked.profile)


def _importance(model: Model, candidate: Candidate) -> dict[str, float]:
    """Each column's mean SHAP value, on as many rows as the model's size allows."""
    task = candidate.task
    rows = int(np.clip(EXPLAINED_CELLS // max(candidate.bag.leaves, 1), *EXPLAINED_ROWS))
    if task.search.learner is not None:
        rows = SAMPLED_ROWS
    return explain(model, task.rows.table, rows=rows, seed=task.seed).importance


def _changed_columns(model: Model, inputs: TrainingInputs) -> tuple[list[str], list[str]]:
    """The columns that only the model reads, and those that only the baseline reads."""
    rows, baseline = inputs.rows, inputs.baseline
    before = baseline.scorer.columns_read(rows.table, rows.roles.reserved) if baseline else []
    if not before:
        return [], []
    read = model.feature_names_in_.tolist()
    added = [name for name in read if name not in before]
    return added, [name for name in before if name not in read]


def _stopped(checked: Screening) -> Refresh:
    check = checked.batch if checked.batch and checked.batch.dropped else checked.history
    name, finding = next(iter(check.faults.items() if check else ()))
    broken = quoted(checked.dropped)
    return Refresh(
        verdict="fail",
        reason=f'No model was trained, since {broken} broke. In "{name}", {finding.reason}',
        advice="Repair the feed, and run again.",
        dropped=checked.dropped,
        findings=checked.findings,
        notes=notes_of(checked.findings),
        drift=checked.batch,
        history_drift=checked.history,
    )


def _task(
    inputs: TrainingInputs, plan: Plan, checked: Screening, search: Search, seed: int
) -> tuple[TrainingTask, Replay]:
    """The task without the broken columns, and the replay of their faults for the baseline."""
    rows, schema, read = inputs.rows, inputs.columns.schema, inputs.baseline_columns
    if rows.roles.domain in checked.dropped:  # a broken column cannot choose a model either
        search = replace(search, per_domain=False)
    schema = with_domain(schema.select(set(schema.names) - set(checked.dropped)), rows, search)
    if inputs.test is not None:
        inputs.test.table.require([*schema.names, *read], "which the models read")
    found = checked.batch.faults if checked.batch else {}
    faults = {name: fault for name, fault in found.items() if name in read}
    replay = Replay(faults, rows.table, inputs.batch, inputs.baseline, seed)
    newer, intact = inputs.overlap.newer, None
    if checked.history and checked.history.dropped and newer is not None and not newer.all():
        intact = ~newer
    return TrainingTask(
        inputs, plan, schema, search, seed, as_served=replay.apply, intact=intact
    ), replay


def _first_time(rows: Labelled) -> str | float | None:
    if rows.times is None:
        return None
    return write_moment(rows.times.min(), rows.table, str(rows.roles.time))


def _sizes(candidate: Candidate, gate: int) -> dict[str, Any]:
    task, plan = candidate.task, candidate.task.plan
    by = "time" if plan.periods else "hash"
    folds = len(plan.periods) - 1 if plan.periods else len(np.unique(candidate.blocks))
    return {
        "by": by if task.inputs.test is None else "test",
        "train": len(task.rows),
        "validation": sum(len(split.held) for split in plan.search),
        "gate": gate,
        "folds": folds if task.inputs.test is None else 1,
        "fitted": len(task.rows),
    }
