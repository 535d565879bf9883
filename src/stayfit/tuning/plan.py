"""Which rows choose the settings, and which the tie and the gate see, so that none is flattered."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from stayfit.errors import InputError
from stayfit.evaluation.inputs import TrainingInputs
from stayfit.evaluation.pair import class_counts, testable
from stayfit.learning.labelled import Labelled
from stayfit.learning.splits import Split, TimeOrder, evenly
from stayfit.model.predictors.bag import FOLDS

MIN_ROWS = 30
MAX_JUDGED = 100_000  # more rows than this sharpen neither the tie nor the gate
PERIODS = 4  # the first only chooses the tie, and the others gate
FIRST_SHARE, MOST_SHARE = 1 / 3, 0.5  # of the history in those: without newer rows, and at most
ORIGINS, ORIGIN_SHARE, ORIGIN_ROWS = 3, 0.12, 20_000  # the splits in time that choose settings


@dataclass(frozen=True, eq=False)
class Plan:
    """Positions in the history."""

    search: tuple[Split, ...]  # on which settings are chosen; trials run on the first
    judged: np.ndarray  # the rows that the tie and the gate see, out of fold or by period
    fair: bool  # whether the baseline can score those without having seen them
    by_fold: bool  # whether that takes its members, as opposed to the whole model
    periods: tuple[Split, ...] = ()  # the judged rows, each run with all that came before it
    searches_folds: bool = False  # whether the search's splits are the bag's folds


def plan_rows(inputs: TrainingInputs, *, gates: bool) -> Plan:
    """``gates`` says that the gate needs rows of the history, which then choose no settings."""
    rows, overlap = inputs.rows, inputs.overlap
    folds = [
        Split(*map(np.flatnonzero, (overlap.folds != k, overlap.folds == k))) for k in range(FOLDS)
    ]
    used = tuple(split for split in folds if len(split.held))
    _require_rows(rows, used)
    fair = _enough(rows, overlap.unseen)
    judged = evenly(np.flatnonzero(overlap.unseen | (not fair)), MAX_JUDGED)
    if rows.times is None:
        return Plan(used, judged, fair, overlap.has_folds, searches_folds=len(used) == FOLDS)
    timeline = TimeOrder(rows, overlap.draws)
    newer = overlap.newer
    has_newer = newer is not None and _enough(rows, newer)
    if newer is not None and has_newer and inputs.baseline:
        periods = _periods(timeline, min(newer.sum(), MOST_SHARE * len(rows)), newer)
    else:
        periods = () if overlap.has_folds and fair else _periods(timeline, FIRST_SHARE * len(rows))
    end = len(rows) - sum(len(period.held) for period in periods[1:]) if gates else len(rows)
    search = _origins(timeline, end)
    _require_rows(rows, (*search, *periods))
    if periods:
        judged = np.concatenate([period.held for period in periods])
        return Plan(search, judged, has_newer, by_fold=False, periods=periods)
    if newer is not None and has_newer:  # too few times to cut at, so the hash cuts them
        return Plan(search, evenly(np.flatnonzero(newer), MAX_JUDGED), fair=True, by_fold=False)
    return Plan(search, judged, fair, overlap.has_folds)


def plan_with_validation(rows: int, validation: int) -> Plan:
    """The validation rows come after the history's."""
    split = Split(np.arange(rows), rows + np.arange(validation))
    return Plan((split,), split.held, fair=True, by_fold=False, periods=(split,))


def _enough(rows: Labelled, marked: np.ndarray) -> bool:
    """Whether the marked rows are all, or enough for a test. No verdict has a say in that."""
    if marked.all() or not marked.any():
        return bool(marked.all())
    counts = class_counts(rows.take(np.flatnonzero(marked))).sum(axis=0)
    return bool(testable(counts * (PERIODS - 1) / PERIODS))


def _periods(
    timeline: TimeOrder, size: float, newer: np.ndarray | None = None
) -> tuple[Split, ...]:
    """The newest rows in four runs. None if they have too few times for that."""
    count, size = len(timeline.order), min(size, MAX_JUDGED)
    places = [timeline.boundary_near(count - size * (1 - p / PERIODS)) for p in range(PERIODS)]
    places = sorted({*places, count})
    if len(places) <= PERIODS or not places[0]:
        return ()
    periods = [timeline.split(start, end) for start, end in pairwise(places)]
    if newer is not None:
        periods = [Split(each.train, each.held[newer[each.held]]) for each in periods]
    return tuple(periods) if all(len(period.held) for period in periods) else ()


def _origins(timeline: TimeOrder, end: int) -> tuple[Split, ...]:
    """The last runs before ``end``, the newest first, each held out from what came before it."""
    size = min(max(ORIGIN_SHARE * end, 3), ORIGIN_ROWS)
    places = [end]
    while len(places) <= ORIGINS and places[-1] > 2 * size:
        places.append(timeline.cut(places[-1], size))
    return tuple(timeline.split(start, stop) for stop, start in pairwise(places))


def _require_rows(rows: Labelled, splits: tuple[Split, ...]) -> None:
    parts = [part for split in splits for part in (split.train, split.held)]
    if len(rows) < MIN_ROWS or not all(map(len, parts)):
        what = f'groups in "{rows.roles.group}"' if rows.roles.group else "different rows"
        what = what if len(rows) >= MIN_ROWS else "labelled rows"
        raise InputError(
            f"{rows.table.subject} has too few {what} to hold some out: it has {len(rows):,} "
            f"labelled rows, and at least {MIN_ROWS} different ones are needed."
        )
    if rows.weight is not None and not all(rows.weight[part].any() for part in parts):
        raise InputError(
            f'Every weight in "{rows.roles.weight}" is 0 in the rows that would train, or in '
            "those that would be held out. Remove the rows that should not count."
        )
