"""Which rows train, which validate and which gate, so that neither model has seen the last."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from stayfit.learning.labelled import Labelled
from stayfit.learning.splits import GATE_SHARE, MAX_HELD_OUT, Timeline, hold_out, require_rows
from stayfit.model.scorer import Scorer
from stayfit.table.cells import distinct

# One slice with fewer rows, or fewer of its second class, seldom settles anything. Whether to
# add folds depends on these alone and never on a first verdict, so the gate is still one test.
SHORT_ROWS, SHORT_EVENTS = 1_000, 40
FOLDS, PERIODS, EARLIER_PERIODS = 4, 3, 6
VALIDATION_ROWS = 1_500  # validation reaches back into older rows to have this many
OLDEST_SHARE = 0.4  # of the history, which no period of a backtest reaches into
MIN_HISTORY = 0.9  # of a baseline's training rows, which the history must hold for a stand-in
PURGED_SHARE = 0.2  # the most training rows that are given up to keep a group out of the gate


@dataclass(frozen=True, eq=False)
class Fold:
    """Gate rows, and the rows on which the candidate is fitted for them."""

    train: np.ndarray
    test: np.ndarray
    stale: np.ndarray | None = None  # where the baseline saw ``test``, what its stand-in trains on


@dataclass(frozen=True, eq=False)
class Layout:
    """Positions in the history, oldest first. The last fold's model is delivered."""

    train: np.ndarray
    validation: np.ndarray
    folds: tuple[Fold, ...]
    unseen: bool  # whether the baseline is known not to have seen the validation rows
    gate_seen: bool = False  # whether it is known to have seen the gate rows
    split: dict[str, Any] | None = None  # the draw that the next refresh inherits


def can_stand_in(baseline: Scorer | None, rows: Labelled, fresh: np.ndarray | None) -> bool:
    """Whether the baseline's training can be repeated on older rows."""
    info = baseline.own.info if baseline and baseline.own else {}
    repeatable = info.get("method") == "refresh" and "rounds" in info.get("params", {})
    repeatable = repeatable and not (baseline and baseline.fills)
    repeatable = repeatable and "domain_rounds" not in info["params"] and "surrogate" not in info
    return repeatable and fresh is not None and (~fresh).sum() >= MIN_HISTORY * info["rows"]


def with_test(timeline: Timeline, fresh: np.ndarray | None) -> Layout:
    """The gate rows are given apart, so the whole history can train."""
    train, validation = hold_out(timeline)
    unseen = fresh is not None and bool(fresh[validation].all())
    return Layout(train, validation, (Fold(timeline.order, train[:0]),), unseen)


def by_time(
    timeline: Timeline, fresh: np.ndarray | None, *, backtest: bool, stand_in: bool
) -> Layout:
    """Of the fresh rows, the oldest train, the next validate and the newest gate."""
    rows, order, count = timeline.rows, timeline.order, len(timeline.rows)
    old = np.flatnonzero(~fresh[order]) if fresh is not None else order[:0]
    first_fresh = int(old[-1]) + 1 if len(old) else 0
    most, all_seen = min(GATE_SHARE * count, MAX_HELD_OUT), first_fresh == count
    size = most if all_seen else min(most, max((count - first_fresh) / 2, 1))
    cut = timeline.cut
    starts = [count, max(cut(count, size), 0 if all_seen else first_fresh)]
    backtest = backtest and _is_short(rows, order[starts[-1] :])
    while backtest and len(starts) <= PERIODS and starts[-1] - first_fresh > size / 2:
        starts.append(max(cut(starts[-1], size), first_fresh))
    folds = [Fold(order[:start], order[start:end]) for end, start in pairwise(starts)]
    if all_seen and stand_in:
        folds = [replace(fold, stale=fold.train) for fold in folds]
    # Earlier periods repeat today's question: a new fit against one that is a period older.
    period = count - first_fresh
    for _ in range(EARLIER_PERIODS * (backtest and stand_in and starts[-1] == first_fresh)):
        start = cut(starts[-1], period)
        if start - period < OLDEST_SHARE * count or count - starts[-1] >= 2 * SHORT_ROWS:
            break
        folds.append(Fold(order[:start], order[start : starts[-1]], order[: start - period]))
        starts.append(start)
    end = starts[-1]
    start = cut(end, min(most, max((end - first_fresh) / 2, VALIDATION_ROWS)))
    require_rows(rows, order[:start], order[start:end], *(fold.test for fold in folds))
    folds = [replace(fold, train=_without_groups(rows, fold)) for fold in reversed(folds)]
    unseen = fresh is not None and start >= first_fresh
    return Layout(order[:start], order[start:end], tuple(folds), unseen, all_seen and not stand_in)


def by_hash(timeline: Timeline, fresh: np.ndarray | None, *, folded: bool) -> Layout:
    """Hold out the rows that the baseline held out, or else those that came after it."""
    rows, lottery, order = timeline.rows, timeline.lottery, timeline.order
    draws, settings = lottery.draws, lottery.settings
    gates, validates = draws < settings["gate"], draws < settings["validation"]
    known = lottery.inherited or (fresh is not None and bool(fresh.all()))
    if not known and fresh is not None and fresh.any():
        # The baseline saw every older row, so the gate takes a larger share of the added ones.
        share = min(settings["gate"] / fresh.mean(), 0.5)
        gates = fresh & (draws < share)
        validates = gates | (fresh & (draws < 1.5 * share))
        if (validates & ~gates).sum() < min(VALIDATION_ROWS, 0.05 * len(rows)):
            validates |= draws < settings["gate"] / 2
        settings = None
    train, validation, gate = order[~validates], order[validates & ~gates], order[gates]
    require_rows(rows, train, validation, gate)
    folds = []
    if folded and fresh is not None and _is_short(rows, gate):
        turns = np.where(fresh[train], (draws[train] * 1e6).astype(int) % FOLDS, -1)
        folds = [Fold(train[turns != turn], train[turns == turn]) for turn in range(FOLDS)]
        folds = folds if min(len(fold.test) for fold in folds) > len(gate) / 10 else []
    unseen = lottery.inherited or (fresh is not None and bool(fresh[validation].all()))
    gate_seen = not lottery.inherited and fresh is not None and not fresh.any()
    return Layout(train, validation, (*folds, Fold(train, gate)), unseen, gate_seen, settings)


def _is_short(rows: Labelled, gate: np.ndarray) -> bool:
    if len(gate) < SHORT_ROWS or not rows.outcome.classes:
        return len(gate) < SHORT_ROWS
    return np.sort(np.bincount(rows.y[gate], minlength=2))[-2] < SHORT_EVENTS


def _without_groups(rows: Labelled, fold: Fold) -> np.ndarray:
    """The training rows, less those of the gate's groups, unless groups recur all through time."""
    if rows.roles.group is None:
        return fold.train
    groups = distinct(rows.table.column(rows.roles.group))[1]
    shared = np.isin(groups[fold.train], groups[fold.test])
    return fold.train if shared.mean() > PURGED_SHARE else fold.train[~shared]
