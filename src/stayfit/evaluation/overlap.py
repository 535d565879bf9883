"""Which rows a model has seen, and which of its members have not."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stayfit.errors import InputError, quoted
from stayfit.evaluation.baseline import ComparedModel
from stayfit.evaluation.findings import FAVOURS_BASELINE, FAVOURS_CANDIDATE, Finding
from stayfit.learning import seen
from stayfit.learning.labelled import Labelled
from stayfit.learning.splits import draws, evenly, folds_of, new_row_hash
from stayfit.model.provenance import Folds, RowHash, TrainingRows
from stayfit.table.cells import fold

SAMPLED_FOLDS = 200  # rows whose folds a model stores, to notice later that rows were edited
EDITED = 0.02  # the share of those that may have moved to another fold
SIGMAS = 4


@dataclass(frozen=True, eq=False)
class Overlap:
    """How the history falls into folds, and what the baseline knows of it."""

    row_hash: RowHash
    draws: np.ndarray
    newer: np.ndarray | None  # the rows that no part of the baseline has seen; None if unknown
    unseen: np.ndarray  # those that it can score fairly, by fold where it ``has_folds``
    trained_on: TrainingRows  # the rows that it may have seen, as a descendant records them
    has_folds: bool = False  # whether its members left out today's folds
    finding: Finding | None = None  # why they no longer did

    @property
    def folds(self) -> np.ndarray:
        return folds_of(self.draws)


def find_overlap(
    rows: Labelled, keys: list[str], baseline: ComparedModel | None, until: Any, seed: int
) -> Overlap:
    """Hash the rows as the baseline did where that is possible, or else by the columns ``keys``."""
    stored = baseline.scorer.provenance.folds if baseline and baseline.bag else None
    finding = _folds_lost(stored.row_hash, rows) if stored else None
    row_hash = stored.row_hash if stored and not finding else new_row_hash(rows, keys, seed)
    drawn = draws(rows.table, row_hash)
    everything = np.ones(len(rows), bool)
    if baseline is None:
        return Overlap(row_hash, drawn, everything, everything, TrainingRows())
    trained_on = baseline.scorer.provenance.trained_on
    if until is not None:
        trained_on = stated_rows(rows, keys, until)
    old = seen.seen_rows(trained_on, rows)
    if stored and not finding and _was_edited(stored, trained_on, baseline, rows, folds_of(drawn)):
        message = "Rows that the baseline was trained on were edited since, so its folds are lost."
        finding = Finding("history_edited", message)
    if old is None:
        trained_on = seen.describe_rows(rows, keys)
    newer = None if old is None else ~old
    unseen = ~everything if newer is None else newer
    if finding or not stored or baseline.bag is None:
        return Overlap(row_hash, drawn, newer, unseen, trained_on, finding=finding)
    clean = everything.copy()
    for record in {record for each in baseline.bag.generations for record in each.saw}:
        by_ancestor = seen.seen_rows(record, rows)
        clean &= unseen if by_ancestor is None else ~by_ancestor
    return Overlap(row_hash, drawn, newer, clean, trained_on, has_folds=True)


def describe_folds(model: ComparedModel, rows: Labelled, overlap: Overlap) -> Folds:
    """What a new model stores of its folds."""
    sample = overlap.folds[evenly(np.arange(len(rows)), SAMPLED_FOLDS)]
    left_out, trained = _losses_by_fold(model, rows, overlap.folds)
    return Folds(overlap.row_hash, tuple(sample.tolist()), left_out.mean(), trained.mean())


def saw_rows(model: ComparedModel, rows: Labelled) -> list[Finding]:
    """A finding if a stayfit model was trained on these test rows, or in their period."""
    own, role = model.model, model.scorer.role
    if own is None:
        return []
    trained_on, stored = own.provenance.trained_on, own.provenance.folds
    saw = len(rows) <= 1.1 * trained_on.count and seen.leading_rows(trained_on, rows) is not None
    saw = saw and (len(rows) == trained_on.count or not seen.starts_with(trained_on, rows))
    if not saw and stored and model.bag and all(map(rows.table.find, stored.row_hash.columns)):
        # Only on training rows do a row's own members, which left it out, fall behind the others.
        folds = folds_of(draws(rows.table, stored.row_hash))
        lead = np.subtract(*_losses_by_fold(model, rows, folds))
        saw = len(lead) >= 20 and lead.mean() > SIGMAS * lead.std() / np.sqrt(len(lead)) > 0
    period = seen.in_training_period(trained_on, rows)
    message = f"The {role} was trained on these rows, which flatters it."
    findings = []
    advice = "Compare on rows that neither model has seen."
    if saw and role == "baseline":
        findings.append(Finding("baseline_saw_rows", message, FAVOURS_BASELINE, advice))
    elif saw:
        findings.append(Finding("candidate_saw_rows", message, FAVOURS_CANDIDATE, advice))
    if period is not None and period.any():
        message = (
            f"{period.mean():.0%} of the rows are from the period that the {role} was trained "
            "on. If it saw them, the comparison flatters it."
        )
        findings.append(Finding("training_period", message))
    return findings


def stated_rows(rows: Labelled, keys: list[str], until: Any) -> TrainingRows:
    """The rows that ``baseline_until`` names: up to a time, or without one so many."""
    if rows.roles.time is not None:
        old = np.flatnonzero(np.asarray(rows.times) <= rows.moment(until, "baseline_until"))
        if not len(old):
            return TrainingRows(time=rows.roles.time, until=str(until))
        return replace(seen.describe_rows(rows.take(old)), target_hash="")
    if not str(until).strip().isdigit():
        raise InputError(
            f'baseline_until is "{until}". Without a time column it must be the number of leading '
            "rows that the baseline was trained on. For a moment, name the column with time."
        )
    count = np.searchsorted(rows.table.position(np.arange(len(rows))), int(until))
    return seen.describe_rows(rows.take(slice(int(count))), keys)


def _folds_lost(row_hash: RowHash, rows: Labelled) -> Finding | None:
    group = fold(row_hash.columns[0]) if row_hash.by_group else ""
    if lost := [name for name in row_hash.columns if not rows.table.find(name)]:
        return Finding("folds_lost", f"Without {quoted(lost)}, the baseline's folds are lost.")
    if group != fold(rows.roles.group):
        return Finding("folds_lost", "The baseline had another group, so its folds are lost.")
    return None


def _was_edited(
    stored: Folds,
    trained_on: TrainingRows,
    baseline: ComparedModel,
    rows: Labelled,
    folds: np.ndarray,
) -> bool:
    """Whether old rows now fall into other folds, whose members were trained on them."""
    sample = evenly(np.arange(trained_on.count), SAMPLED_FOLDS)
    if seen.starts_with(trained_on, rows) and len(sample) == len(stored.sample):
        return bool(np.mean(folds[sample] != stored.sample) > EDITED)
    if stored.loss is None or stored.training_loss is None:
        return False
    # In another order, edited rows show by a loss that is too good, whichever member scores them.
    left_out, trained = _losses_by_fold(baseline, rows, folds)
    gap, error = stored.loss - stored.training_loss, left_out.std() / np.sqrt(len(left_out))
    too_good = stored.loss - left_out.mean() > max(gap / 3, error)
    return bool(gap > 0 and too_good and left_out.mean() - trained.mean() < gap / 3)


def _losses_by_fold(
    model: ComparedModel, rows: Labelled, folds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For a sample of rows: the loss of their own fold's members, and the mean of the others'."""
    sample = model.known_sample(rows)
    losses = model.member_losses(rows.take(sample))
    own = losses[folds[sample], np.arange(len(sample))]
    return own, (losses.sum(axis=0) - own) / (len(losses) - 1)
