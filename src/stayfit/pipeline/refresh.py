"""``refresh``: the main job, as its steps in order."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from stayfit.errors import quoted
from stayfit.explanation.explain import explain
from stayfit.learning.splits import Timeline
from stayfit.model.model import Model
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
from stayfit.pipeline.doubts import with_doubts
from stayfit.pipeline.gating import Gated, gate_candidate
from stayfit.pipeline.inputs import Inputs, read_inputs
from stayfit.pipeline.layout import Layout
from stayfit.pipeline.leaks import leak_notes
from stayfit.pipeline.refit import refit_checked
from stayfit.pipeline.replay import Replay
from stayfit.pipeline.result import Refresh
from stayfit.pipeline.screening import Screening, screen
from stayfit.progress import progress_bar
from stayfit.rules.describe import describe_model
from stayfit.surrogate.ranking import Choices
from stayfit.surrogate.result import Surrogate
from stayfit.surrogate.slim import slim_rows
from stayfit.tuning.method import find_recipe
from stayfit.tuning.result import deliver
from stayfit.tuning.task import Task, schema_for

EXPLAINED_ROWS, SAMPLED_ROWS = 2_000, 100  # for the importances: from trees, and from other models
WITNESSES = 20  # gate rows whose positions show the next refresh whether old rows were edited


@keywords(Roles, Problem, Gate, Search)
def refresh(
    history: Any,
    *,
    batch: Any = None,
    baseline: Any = None,
    test: Any = None,
    baseline_until: Any = None,
    labels_until: Any = None,
    protect: Iterable[str] = (),
    on_fault: Literal["drop", "stop"] = "drop",
    slim: bool = False,
    rules: bool = True,
    refit: bool | None = None,
    seed: int = 0,
    progress: bool = False,
    **options: Any,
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
        The gate rows. By default they are held out of the history.
    baseline_until
        The last ``time`` that the baseline was trained on. A stayfit model records it.
    labels_until
        The last ``time`` whose labels are complete. Later rows are left out.
    protect
        Columns that are never dropped.
    on_fault
        Whether a broken column is dropped, or ends the run with a fail.
    slim, rules
        Whether to shrink the model to fewer columns, and to describe it in rules.
    refit
        Whether to fit again on all rows after the gate. By default only with ``time``.

    Examples
    --------
    >>> import stayfit
    >>> run = stayfit.refresh(stayfit.flights().head(20000), target="late", trials=2, rules=False)
    >>> run.verdict
    'pass'
    """
    check_choice("on_fault", on_fault, ("drop", "stop"))
    check_number("seed", seed, 0, 2**31 - 1, whole=True)
    gate, search, protect = pick(Gate, options), pick(Search, options), names_of(protect)
    given = read_inputs(history, batch, baseline, test, baseline_until, labels_until, options)
    timeline, layout = given.lay_out(seed, folds=not slim)
    read = [*given.schema.names, *given.baseline_columns]
    checked = screen(
        given.rows, given.batch, given.baseline, given.fresh, read, protect, seed, progress
    )
    if checked.dropped and (on_fault == "stop" or set(given.schema.names) <= set(checked.dropped)):
        return _stopped(checked)
    if given.test is not None:
        kept = [name for name in given.schema.names if name not in checked.dropped]
        given.test.table.require([*kept, *given.baseline_columns], "which the models read")
    given = given.recalibrated(layout, keep_threshold=options.get("threshold") is not None)
    findings = checked.batch.findings if checked.batch else {}
    faults = {name: finding for name, finding in findings.items() if name in given.baseline_columns}
    replay = Replay(faults, given.rows.table, given.batch, seed)
    recipe = find_recipe(_task(given, layout, checked, replay, search, seed), progress)
    with progress_bar("Fitting and gating", None, progress):
        fitted_on = layout.folds[-1].train
        tuning = deliver(recipe, recipe.fit_in_time(fitted_on), given.left_out, ())
        surrogate = _slim(tuning.model, given, layout, protect, seed) if slim else None
        model = surrogate.model if surrogate and surrogate.verified else tuning.model
        gated = gate_candidate(model, recipe, given, layout, gate, replay)
        gated = with_doubts(gated, given, layout, checked, labels_complete=labels_until is not None)
    notes = [*given.notes, *checked.notes, *leak_notes(given.rows, tuning.model.schema)]
    notes += [*tuning.notes, *gated.comparison.notes]
    if surrogate and not surrogate.verified:
        notes.append(f"The model was not slimmed. {surrogate.reason}")
    with progress_bar("Refitting and describing", None, progress):
        wanted = given.rows.times is not None if refit is None else refit
        if wanted and len(fitted_on) < len(given.rows) and not recipe.searcher.interrupted:
            model, refusal = refit_checked(recipe, model, fitted_on, timeline.order)
            if refusal:
                notes.append(refusal)
            else:
                fitted_on = timeline.order
        model = _stamped(model, tuning.model, timeline, layout, fitted_on, gated, checked)
        sample = (
            SAMPLED_ROWS if search.learner is not None else EXPLAINED_ROWS // model.outcome.outputs
        )
        importance = explain(model, given.rows.table, rows=sample, seed=seed).importance
        described = describe_model(model, given.rows.table, seed=seed) if rules else None
    return Refresh(
        verdict=gated.comparison.verdict,
        reason=gated.comparison.reason,
        advice=gated.advice,
        dropped=checked.dropped,
        notes=list(dict.fromkeys(notes)),
        first=baseline is None,
        model=model,
        drift=checked.batch,
        history_drift=checked.history,
        tuning=tuning,
        surrogate=surrogate,
        rules=described,
        comparison=gated.comparison,
        intact_comparison=gated.intact,
        importance=importance,
        split=_sizes(given, layout, gated, fitted_on),
    )


def _stopped(checked: Screening) -> Refresh:
    check = checked.batch if checked.batch and checked.batch.dropped else checked.history
    name, finding = next(iter(check.findings.items() if check else ()))
    broken = quoted(checked.dropped)
    return Refresh(
        verdict="fail",
        reason=f'No model was trained, since {broken} broke. In "{name}", {finding.reason}',
        advice="Repair the feed, and run again.",
        dropped=checked.dropped,
        notes=checked.notes,
        drift=checked.batch,
        history_drift=checked.history,
    )


def _task(
    given: Inputs, layout: Layout, checked: Screening, replay: Replay, search: Search, seed: int
) -> Task:
    rows, validation = given.rows, given.rows.take(layout.validation)
    if rows.roles.domain in checked.dropped:  # a broken column cannot choose a model either
        search = replace(search, per_domain=False)
    schema = given.schema.select(set(given.schema.names) - set(checked.dropped))
    usable = given.batch is not None and not (checked.dropped or replay.findings)
    usable = usable and all(map(given.batch.find, [*schema.names, *given.baseline_columns]))
    return Task(
        rows=rows,
        schema=schema_for(schema, rows, search),
        train=layout.train,
        validation=validation,
        search=search,
        seed=seed,
        baseline=given.baseline,
        answers=replay.predictions(validation, given.baseline)[0] if given.baseline else None,
        unseen=layout.unseen,
        batch=given.batch if usable else None,
    )


def _slim(
    model: Model, given: Inputs, layout: Layout, protect: tuple[str, ...], seed: int
) -> Surrogate:
    kept = [name for name in given.rows.table.require(protect) if name in model.schema.names]
    parts = map(given.rows.take, (layout.train, layout.validation))
    return slim_rows(model, *parts, Choices(protect=tuple(kept)), seed=seed)


def _stamped(
    model: Model,
    tuned: Model,
    timeline: Timeline,
    layout: Layout,
    fitted_on: np.ndarray,
    gated: Gated,
    checked: Screening,
) -> Model:
    """The model with what the next refresh needs to know of this one."""
    facts = {
        "method": "refresh",
        "verdict": gated.comparison.verdict,
        "trained_until": timeline.last_time(fitted_on),
        "split": layout.split if len(fitted_on) < len(timeline.rows) else None,
        "first_gate_rows": layout.folds[-1].test[:WITNESSES].tolist() if layout.split else None,
        "dropped": checked.dropped,
    }
    lineage = {
        key: tuned.info[key] for key in ("options", "rows", "data_hash", "target_hash", "parent")
    }
    return replace(model, info=model.info | lineage | facts, profile=checked.profile)


def _sizes(given: Inputs, layout: Layout, gated: Gated, fitted_on: np.ndarray) -> dict[str, Any]:
    gate, folds = int(gated.comparison.metrics["rows"]), layout.folds
    if gate < sum(len(fold.test) for fold in folds):  # the real baseline's rows decided alone
        folds = [fold for fold in folds if fold.stale is None]
    return {
        "by": "test" if given.test else "hash" if given.rows.times is None else "time",
        "train": len(layout.train),
        "validation": len(layout.validation),
        "gate": gate,
        "folds": len(folds),
        "stand_ins": sum(fold.stale is not None for fold in folds),
        "fitted": len(fitted_on),
    }
