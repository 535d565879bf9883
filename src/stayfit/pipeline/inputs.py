"""Reading the inputs of a refresh, and deciding which rows serve which step."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stayfit.errors import InputError, quoted
from stayfit.learning.labelled import Labelled, label, labelled_until
from stayfit.learning.splits import Lottery, Timeline, fresh_rows, hold_lottery
from stayfit.model.scorer import Scorer, as_scorer, with_implied_task
from stayfit.pipeline.layout import Layout, by_hash, by_time, can_stand_in, with_test
from stayfit.table.hashing import row_hashes
from stayfit.table.schema import Schema, fit_schema
from stayfit.table.table import Table, open_table
from stayfit.tuning.calibration import recalibrate

OVERLAP = 0.02  # of the test rows, beyond those that chance alone would put in the history too


@dataclass(frozen=True, eq=False)
class Inputs:
    """The tables and the baseline, read and checked against each other."""

    rows: Labelled
    schema: Schema
    left_out: dict[str, str]
    batch: Table | None
    test: Labelled | None
    baseline: Scorer | None  # for the history; bare predictions may cover only the test rows
    gate_baseline: Scorer | None
    fresh: np.ndarray | None
    notes: tuple[str, ...] = ()

    @property
    def baseline_columns(self) -> list[str]:
        old = self.baseline
        return old.columns(self.rows.table, self.rows.roles.reserved) if old else []

    def lay_out(self, seed: int, *, folds: bool) -> tuple[Timeline, Layout]:
        """Split the history. ``folds`` allows several gate slices where one would be too small."""
        rows, fresh = self.rows, self.fresh
        timeline = Timeline(rows, hold_lottery(rows, self.schema.names, self.baseline, seed))
        if self._rows_were_edited(timeline.lottery):
            timeline = Timeline(rows, hold_lottery(rows, self.schema.names, None, seed))
        if self.test is not None:
            return timeline, with_test(timeline, fresh)
        if rows.times is None:
            return timeline, by_hash(timeline, fresh, folded=folds)
        stand_in = folds and can_stand_in(self.baseline, rows, fresh)
        return timeline, by_time(timeline, fresh, backtest=folds, stand_in=stand_in)

    def _rows_were_edited(self, lottery: Lottery) -> bool:
        """Whether the baseline's rows now hash otherwise, so that it trained on most gate rows."""
        info = self.baseline.own.info if self.baseline and self.baseline.own else {}
        witnesses = info.get("first_gate_rows")
        same_order = self.rows.target_hash(info.get("rows", 0)) == info.get("target_hash")
        if not (lottery.inherited and witnesses and same_order):
            return False
        return bool(np.mean(lottery.draws[witnesses] < lottery.settings["gate"]) < 0.5)

    def recalibrated(self, layout: Layout, *, keep_threshold: bool) -> "Inputs":
        """The inputs with a class-weighted baseline put on the scale of probabilities."""
        old, parts = self.baseline, (self.rows, layout.train, layout.validation)
        fix = recalibrate(old, *parts, keep_threshold=keep_threshold) if old else None
        if not fix:
            return self
        return replace(
            self,
            rows=replace(self.rows, outcome=fix.outcome),
            test=self.test and replace(self.test, outcome=fix.outcome),
            baseline=fix.apply(self.baseline),
            gate_baseline=fix.apply(self.gate_baseline),
            notes=(fix.note, *self.notes),
        )


def read_inputs(
    history: Any,
    batch: Any,
    baseline: Any,
    test: Any,
    baseline_until: Any,
    labels_until: Any,
    options: Mapping[str, Any],
) -> Inputs:
    """Open everything, so that bad input is refused before any work is done."""
    for_positive = options.get("positive") is not None
    old = None if baseline is None else as_scorer(baseline, "baseline", for_positive=for_positive)
    table = open_table(history, "the history", kinds=old.kinds if old else None)
    batch, test = (
        None if given is None else open_table(given, name, kinds=table.text_kinds)
        for given, name in ((batch, "the batch"), (test, "the test table"))
    )
    old, notes = _allow_for_gone_columns(old, table, batch)
    for_history, for_gate = old.divide(table, test) if old else (None, None)
    if old and not for_gate:
        raise InputError(
            "The baseline's predictions cover the history but not the test rows. Give those for "
            "the test rows, after those for the history."
        )
    models = [old] if old and (for_history or not old.reserved) else []
    options = with_implied_task(options, table, models)
    rows = labelled_until(label(table, options, models), labels_until)
    schema, left_out = fit_schema(rows.table, rows.roles.reserved)
    fresh = fresh_rows(rows, old, baseline_until)
    gate_rows = rows.like(test) if test else None
    if gate_rows and gate_rows.roles.time:
        gate_rows = labelled_until(gate_rows, labels_until)
    if gate_rows and (shared := _also_in_test(rows, gate_rows, schema)).any():
        rows = rows.take(np.flatnonzero(~shared))
        fresh = None if fresh is None else fresh[~shared]
        notes += (f"{shared.sum():,} rows of the history are test rows too, so do not train.",)
    return Inputs(rows, schema, left_out, batch, gate_rows, for_history, for_gate, fresh, notes)


def _allow_for_gone_columns(
    baseline: Scorer | None, history: Table, batch: Table | None
) -> tuple[Scorer | None, tuple[str, ...]]:
    """The baseline with a typical value for each column that neither table has, and a note.

    The history alone may be a faulty export, on which the baseline would lose unfairly.
    """
    if baseline is None or baseline.own is None:
        return baseline, ()
    read, profile = baseline.own.feature_names_in_.tolist(), baseline.own.profile
    gone = [name for name in read if not history.find(name)]
    if len(gone) in (0, len(read)):
        return baseline, ()
    if batch is None or any(map(batch.find, gone)):
        raise InputError(
            f"{history.subject} lacks {quoted(gone)}, which the baseline reads. Add what is "
            "missing or, if it is gone for good, give a batch that lacks it too."
        )
    typical = {entry.column.name: entry.typical for entry in profile.columns} if profile else {}
    note = (
        f"The baseline cannot score the batch at all, because of {quoted(gone)}, which the history "
        "lacks too. It was compared with a typical value filled in."
    )
    return replace(baseline, fills={name: typical.get(name) for name in gone}), (note,)


def _also_in_test(rows: Labelled, test: Labelled, schema: Schema) -> np.ndarray:
    """Which rows of the history were copied into the test table, where a fit would flatter itself.

    None are, if test rows recur in the history no more often than the history's own rows do.
    """
    names = [*schema.names, *filter(None, [rows.roles.target, rows.roles.time])]
    ours, theirs = (row_hashes(r.table, [*filter(test.table.find, names)]) for r in (rows, test))
    copies = np.unique(ours, return_counts=True)[1]
    usual = copies[copies > 1].sum() / len(ours)
    chance = usual + OVERLAP + 4 * np.sqrt(usual * (1 - usual) / len(theirs))
    shared = np.isin(ours, theirs) & (np.isin(theirs, ours).mean() > chance)
    if shared.all():
        raise InputError(
            f"Every row of {rows.table.name} is also in {test.table.name}. Give other rows as "
            "test, or leave it out."
        )
    return shared
