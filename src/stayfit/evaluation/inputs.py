"""Reading the inputs of `refresh`, `tune` and `compare`, so that bad ones are refused first."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stayfit.arguments import ModelLike, Moment, PredictionsLike, TableLike
from stayfit.errors import InputError, quoted
from stayfit.evaluation.baseline import ComparedModel, compared_model, recalibrated, refuse_inverted
from stayfit.evaluation.columns import Columns, choose_columns
from stayfit.evaluation.findings import Finding
from stayfit.evaluation.overlap import Overlap, find_overlap
from stayfit.learning.labelled import Labelled, label, labelled_until
from stayfit.model.scorers import OwnScorer, Scorer, as_scorer
from stayfit.options import Search, names_of, pick
from stayfit.table.cells import Kind, fold
from stayfit.table.hashing import row_hashes
from stayfit.table.table import Table, open_table

OVERLAP = 0.02  # of the test rows, beyond those that chance alone would put in the history too
STRAY_ROWS, STRAY_SHARE = 3, 0.001  # the most rows that a slip in a date explains
STRAY_GAP, STRAY_SPAN = 10, 0.05  # their distance: over the other gaps, and of the whole span


@dataclass(frozen=True, eq=False)
class TrainingInputs:
    """The tables and the baseline of a training run, read and checked against each other."""

    rows: Labelled
    columns: Columns
    overlap: Overlap
    batch: Table | None
    test: Labelled | None  # rows that never train
    baseline: ComparedModel | None  # for the history; bare predictions may cover only the test rows
    test_baseline: ComparedModel | None
    findings: list[Finding]

    @property
    def baseline_columns(self) -> list[str]:
        old = self.baseline
        return old.scorer.columns(self.rows.table, self.rows.roles.reserved) if old else []


def open_model(model: ModelLike | PredictionsLike, role: str, options: Mapping[str, Any]) -> Scorer:
    return as_scorer(model, role, for_positive=options.get("positive") is not None)


def read_rows(
    table: Table,
    options: Mapping[str, Any],
    models: Sequence[Scorer],
    labels_until: Moment | None,
    *,
    training: bool,
) -> tuple[Labelled, list[Finding]]:
    """A table's labelled rows, under the roles that were given or that the models hand on."""
    rows = label(table, options, models, training=training)
    message = f"{rows.unlabelled:,} rows have no target and are left out."
    findings = [Finding("unlabelled_rows", message)] if rows.unlabelled else []
    rows = labelled_until(rows, labels_until)
    if (stray := _stray_times(rows)).any():
        first, time = int(stray.argmax()), str(rows.roles.time)
        message = (
            f'The time "{time}" holds "{rows.table.column(time)[first]}" '
            f"{rows.table.place(first)}, far after all the others. It is taken for a slip, and "
            f"left out ({stray.sum()} in all)."
        )
        rows = rows.take(np.flatnonzero(~stray))
        findings.append(Finding("stray_times", message))
    return rows, findings


def read_inputs(
    history: TableLike,
    baseline: ModelLike | PredictionsLike | None,
    options: Mapping[str, Any],
    seed: int,
    *,
    batch: TableLike | None = None,
    test: TableLike | None = None,
    names: tuple[str, str] = ("the history", "the test table"),
    baseline_until: Moment | None = None,
    labels_until: Moment | None = None,
) -> TrainingInputs:
    """Open and check everything. ``names`` are those of the history and the test in messages."""
    old = None if baseline is None else open_model(baseline, "baseline", options)
    codes: dict[str, Kind] = dict.fromkeys(names_of(options.get("categorical")), "text")
    table = open_table(history, names[0], kinds=(old.kinds if old else {}) | codes)
    batch, test_table = (
        None if given is None else open_table(given, name, kinds=table.text_kinds)
        for given, name in ((batch, "the batch"), (test, names[1]))
    )
    old, findings = _allow_for_gone_columns(old, table, batch)
    for_history, for_test = old.divide(table, test_table) if old else (None, None)
    if old and not for_test:
        raise InputError(
            f"The baseline's predictions cover {table.name} but not {names[1]}. Give those for "
            "its rows too, after the others."
        )
    models = [old] if old and (for_history or not old.reserved) else []
    search = pick(Search, options)
    rows, noted = read_rows(table, _unignored(options, old), models, labels_until, training=True)
    columns = choose_columns(rows, for_history, search)
    findings += noted + columns.findings
    held = rows.like(test_table) if test_table else None
    if held and held.roles.time:
        held = labelled_until(held, labels_until)
    if held and (shared := _also_in_test(rows, held, columns.schema.names)).any():
        rows = rows.take(np.flatnonzero(~shared))
        message = f"{shared.sum():,} rows of {table.name} are in {names[1]} too, so do not train."
        findings.append(Finding("test_rows_in_history", message))
    before = compared_model(for_history, rows, options) if for_history else None
    tested = compared_model(for_test, held or rows, options) if for_test else None
    overlap = find_overlap(rows, columns.keys, before, baseline_until, seed)
    inputs = TrainingInputs(rows, columns, overlap, batch, held, before, tested, findings)
    return _with_checked_baseline(inputs) if tested else inputs


def new_class_findings(baseline: ComparedModel) -> list[Finding]:
    classes = baseline.outcome.classes
    new = [label for i, label in enumerate(classes) if i not in baseline.known_classes]
    message = (
        f"The baseline does not know the class {quoted(new)}. The candidate has to pass on all the "
        "rows, and also on those of the old classes alone."
    )
    return [Finding("new_class", message)] if new else []


def _with_checked_baseline(inputs: TrainingInputs) -> TrainingInputs:
    """Refuse a misread baseline, and put a class-weighted one on the scale of probabilities."""
    before, tested = inputs.baseline, inputs.test_baseline
    old, rows = (before, inputs.rows) if before else (tested, inputs.test)
    assert old is not None and tested is not None and rows is not None
    refuse_inverted(old, rows)
    inputs = replace(inputs, findings=inputs.findings + new_class_findings(old))
    line = recalibrated(old, rows, inputs.overlap.newer if before else None).line
    if line is None:
        return inputs
    carry = replace(old, line=line).on_new_scale
    bands = tuple(map(carry, rows.outcome.bands))
    outcome = replace(rows.outcome, threshold=carry(rows.outcome.threshold), bands=bands)
    return replace(
        inputs,
        rows=replace(inputs.rows, outcome=outcome),
        test=inputs.test and replace(inputs.test, outcome=outcome),
        baseline=before and replace(before, line=line),
        test_baseline=replace(tested, line=line),
    )


def _unignored(options: Mapping[str, Any], baseline: Scorer | None) -> Mapping[str, Any]:
    """The options, under which a column in ``add_columns`` is no longer ignored by inheritance."""
    added = set(map(fold, names_of(options.get("add_columns"))))
    ignored = baseline.inherited.get("ignore", ()) if baseline else ()
    if options.get("ignore") is not None or added.isdisjoint(map(fold, ignored)):
        return options
    return {**options, "ignore": [name for name in ignored if fold(name) not in added]}


def _stray_times(rows: Labelled) -> np.ndarray:
    """Mark the few rows, if any, that lie far after all the others."""
    if rows.times is None:
        return np.zeros(len(rows), bool)
    most = max(STRAY_ROWS, int(STRAY_SHARE * len(rows)))
    times = np.sort(rows.times)
    gaps, usual = np.diff(times[-most - 1 :]), times[:-most]
    if len(usual) < 20 or usual[0] == usual[-1]:
        return np.zeros(len(rows), bool)
    far = gaps > max(STRAY_GAP * np.diff(usual).max(), STRAY_SPAN * np.ptp(usual))
    return rows.times > (times[-most - 1 + far.argmax()] if far.any() else np.inf)


def _allow_for_gone_columns(
    baseline: Scorer | None, history: Table, batch: Table | None
) -> tuple[Scorer | None, list[Finding]]:
    """The baseline with a typical value for each column that neither table has.

    The history alone may be a faulty export, on which the baseline would lose unfairly.
    """
    if not isinstance(baseline, OwnScorer):
        return baseline, []
    read = baseline.model.feature_names_in_.tolist()
    profile = baseline.profile
    gone = [name for name in read if not history.find(name)]
    if len(gone) in (0, len(read)):
        return baseline, []
    if batch is None or any(map(batch.find, gone)):
        raise InputError(
            f"{history.subject} lacks {quoted(gone)}, which the baseline reads. Add what is "
            "missing or, if it is gone for good, give a batch that lacks it too."
        )
    typical = {entry.column.name: entry.typical for entry in profile.columns} if profile else {}
    message = (
        f"The baseline cannot score the batch at all, because of {quoted(gone)}, which the history "
        "lacks too. It was compared with a typical value filled in."
    )
    filled = replace(baseline, fills={name: typical.get(name) for name in gone})
    return filled, [Finding("baseline_cannot_score", message)]


def _also_in_test(rows: Labelled, test: Labelled, features: list[str]) -> np.ndarray:
    """Which rows of the history were copied into the test table, where a fit would flatter itself.

    None are, if test rows recur in the history no more often than the history's own rows do.
    """
    names = [*features, *filter(None, [rows.roles.target, rows.roles.time])]
    ours, theirs = (row_hashes(r.table, [*filter(test.table.find, names)]) for r in (rows, test))
    copies = np.unique(ours, return_counts=True)[1]
    usual = copies[copies > 1].sum() / len(ours)
    chance = usual + OVERLAP + 4 * np.sqrt(usual * (1 - usual) / len(theirs))
    shared = np.isin(ours, theirs) & (np.isin(theirs, ours).mean() > chance)
    if shared.all():
        raise InputError(
            f"Every row of {rows.table.name} is also in {test.table.name}. Give other rows there, "
            "or leave it out."
        )
    return shared
