"""Which rows of a table a model may have been trained on, from what it stores of them."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stayfit.errors import InputError
from stayfit.learning.labelled import Labelled
from stayfit.learning.splits import draws
from stayfit.model.provenance import Label, Provenance, TrainingRows, library_versions
from stayfit.table.cells import Matcher, fold
from stayfit.table.hashing import row_hashes
from stayfit.table.times import write_moment

ENDING_ROWS = 12  # hashed together, so that the hash says nothing of any one of them
_ODD = np.uint64(0x9E3779B97F4A7C15)


def provenance_of(rows: Labelled, method: str, **fields: Any) -> Provenance:
    """The provenance of a model that ``method`` trained on these rows."""
    known = Provenance(method, rows.options, data_hash=rows.data_hash, versions=library_versions())
    return replace(known, **({"trained_on": describe_rows(rows)} | fields))


def describe_rows(rows: Labelled, columns: Sequence[str] = ()) -> TrainingRows:
    """What a model stores of its training rows. ``columns`` are those that it reads."""
    until = None
    if rows.times is not None:
        until = write_moment(rows.times.max(), rows.table, str(rows.roles.time))
    ending = row_hashes(rows.table.take(slice(-ENDING_ROWS, None)), columns)
    return TrainingRows(
        count=len(rows),
        target_hash=_target_hash(rows, len(rows), rows.outcome.classes),
        classes=rows.outcome.classes,
        ending_hash="".join(map(str, _run_hashes(ending))) if columns else "",
        ending_columns=tuple(columns),
        time=rows.roles.time,
        until=until,
    )


def seen_rows(trained_on: TrainingRows, rows: Labelled) -> np.ndarray | None:
    """Mark the rows that the model may have seen. None if nothing shows which those are."""
    seen = in_training_period(trained_on, rows)
    count = leading_rows(trained_on, rows)
    if count is not None and (seen is None or seen.all()):
        seen = np.arange(len(rows)) < count
    held_out_by = trained_on.held_out_by
    if held_out_by and all(map(rows.table.find, held_out_by.columns)):
        trained = draws(rows.table, held_out_by) >= trained_on.held_out_share
        return trained if seen is None else seen & trained
    return seen


def in_training_period(trained_on: TrainingRows, rows: Labelled) -> np.ndarray | None:
    """Mark the rows that are no newer than the model, if both have the same time column."""
    same_column = rows.roles.time is not None and fold(trained_on.time) == fold(rows.roles.time)
    if trained_on.until is None or not same_column:
        return None
    try:
        return np.asarray(rows.times) <= rows.moment(trained_on.until, "trained_until")
    except InputError:  # this table writes its times on another scale
        return None


def leading_rows(trained_on: TrainingRows, rows: Labelled) -> int | None:
    """How many rows at the start of the table the model was trained on, if it continues those."""
    if starts_with(trained_on, rows):
        return trained_on.count
    if not (trained_on.ending_hash and all(map(rows.table.find, trained_on.ending_columns))):
        return None
    runs = _run_hashes(row_hashes(rows.table, trained_on.ending_columns))
    matches = np.flatnonzero(runs == np.uint64(trained_on.ending_hash))
    return int(matches[-1]) + ENDING_ROWS if len(matches) else None


def starts_with(trained_on: TrainingRows, rows: Labelled) -> bool:
    """Whether the table starts with the targets of all the training rows."""
    return trained_on.target_hash == _target_hash(rows, trained_on.count, trained_on.classes)


def _run_hashes(hashes: np.ndarray) -> np.ndarray:
    """One hash for each run of ``ENDING_ROWS`` rows."""
    runs = np.zeros(max(len(hashes) - ENDING_ROWS + 1, 0), np.uint64)
    for offset in range(ENDING_ROWS):
        runs = runs * _ODD + hashes[offset : offset + len(runs)]
    return runs


def _target_hash(rows: Labelled, count: int, classes: Sequence[Label]) -> str:
    y = rows.y[:count]
    if rows.outcome.classes:
        y = np.array([*map(Matcher(classes).find, rows.outcome.classes)], float)[y]
    return hashlib.sha256(y.astype(np.float32).tobytes()).hexdigest()
