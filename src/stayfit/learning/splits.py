"""Holding rows out: the newest by time, or the same ones at every refresh by a hash."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from stayfit.errors import InputError
from stayfit.learning.labelled import Labelled
from stayfit.model.scorer import Scorer
from stayfit.table import hashing
from stayfit.table.cells import distinct
from stayfit.table.times import write_moment

GATE_SHARE, VALIDATION_SHARE = 0.15, 0.10
ONLY_SHARE = 0.2  # where one part is held out, not two
MAX_HELD_OUT = 50_000  # more rows than this sharpen neither a search nor the gate
MIN_ROWS = 30
FEW_DISTINCT = 0.5  # with so many copies, holding out by value would hold out whole kinds of row
COARSE = 0.5  # a cut between two times may miss the wanted size by this share of it


@dataclass(frozen=True, eq=False)
class Lottery:
    """Each row's draw from 0 to 1. The lowest gate, and the next validate."""

    rows: Labelled
    settings: dict[str, Any]  # stored in the model, and inherited at the next refresh
    inherited: bool

    @cached_property
    def draws(self) -> np.ndarray:
        by_group = self.rows.roles.group is not None
        hashes = hashing.row_hashes(self.rows.table, self.settings["columns"], exact=by_group)
        if "numbered" not in self.settings:
            few = len(np.unique(hashes)) < FEW_DISTINCT * len(hashes)
            self.settings["numbered"] = bool(few and not by_group)
        hashes = hashing.numbered(hashes) if self.settings["numbered"] else hashes
        return hashing.to_unit(hashes, self.settings["seed"])


def hold_lottery(
    rows: Labelled,
    features: Sequence[str],
    baseline: Scorer | None,
    seed: int,
    *,
    gates: bool = True,
) -> Lottery:
    """Draw as the baseline did where that is possible, so that the same rows stay held out.

    Copies of a row share a draw only where the draw ``gates``. A search should meet them as often
    as new rows will.
    """
    info = baseline.own.info if baseline and baseline.own else {}
    stored = info.get("split")
    keys = list(features) if rows.roles.group is None else [rows.roles.group]
    same_group = info.get("options", {}).get("group") == rows.roles.group
    if stored and same_group and all(map(rows.table.find, stored["columns"])):
        return Lottery(rows, dict(stored), inherited=True)
    settings = {"version": hashing.VERSION, "columns": keys, "seed": seed, "gate": GATE_SHARE}
    settings |= {} if gates or rows.roles.group else {"numbered": True}
    return Lottery(rows, settings | {"validation": GATE_SHARE + VALIDATION_SHARE}, inherited=False)


def fresh_rows(rows: Labelled, baseline: Scorer | None, until: Any = None) -> np.ndarray | None:
    """Which rows came after the baseline's training, or None if that is unknown."""
    if baseline is None:
        return np.ones(len(rows), bool)
    info = baseline.own.info if baseline.own else {}
    if until is None and rows.roles.time is not None:
        until = info.get("trained_until")
    if until is not None:
        return rows.moment(until, "baseline_until") < np.asarray(rows.times)
    if info and rows.target_hash(info.get("rows", 0)) == info.get("target_hash"):
        return np.arange(len(rows)) >= info["rows"]
    return None


@dataclass(frozen=True, eq=False)
class Timeline:
    """The rows in time order, or as given without a time, and where that order may be cut."""

    rows: Labelled
    lottery: Lottery

    @cached_property
    def order(self) -> np.ndarray:
        """Rows with equal times follow their draws if a cut may have to pass between them."""
        if (times := self.rows.times) is None:
            return np.arange(len(self.rows))
        order = np.argsort(times, kind="stable")
        newest = times[order[-max(len(order) // 2, 1) :]]
        crowd = np.unique(newest, return_counts=True)[1].max()
        return np.lexsort((-self.lottery.draws, times)) if crowd > MIN_ROWS else order

    @cached_property
    def _times(self) -> np.ndarray:
        return np.asarray(self.rows.times)[self.order]

    def cut(self, end: int, size: float) -> int:
        """Where about ``size`` rows before ``end`` start. Equal times stay together if they can."""
        wanted = int(np.clip(end - max(size, 1), 0, len(self.order) - 1))
        sides = [np.searchsorted(self._times, self._times[wanted], s) for s in ("left", "right")]
        nearest = int(min(sides, key=lambda side: abs(side - wanted)))
        if abs(nearest - wanted) <= COARSE * size and 0 < nearest < end:
            return nearest
        draws = self.lottery.draws[self.order[sides[0] : sides[1]]]  # a group shares one draw
        by_draws = int(sides[0] + np.count_nonzero(draws > draws[wanted - sides[0]]))
        return by_draws if 0 < by_draws < end else wanted

    def last_time(self, positions: np.ndarray) -> str | float | None:
        """The latest time of some rows, as a model records it."""
        if self.rows.times is None:
            return None
        latest = self.rows.times[positions].max()
        return write_moment(latest, self.rows.table, str(self.rows.roles.time))


def hold_out(timeline: Timeline, share: float = ONLY_SHARE) -> tuple[np.ndarray, np.ndarray]:
    """The positions of training rows and of held-out ones: the newest, or else by their draws."""
    rows, order = timeline.rows, timeline.order
    size = min(share * len(rows), MAX_HELD_OUT)
    if rows.times is None:
        held = timeline.lottery.draws < size / len(rows)
        train, rest = order[~held], order[held]
    else:
        train, rest = np.split(order, [timeline.cut(len(rows), size)])
    require_rows(rows, train, rest)
    return train, rest


def require_rows(rows: Labelled, *parts: np.ndarray) -> None:
    """Raise unless there are enough rows to split, and each part has some."""
    if len(rows) < MIN_ROWS or not all(map(len, parts)):
        what = f'groups in "{rows.roles.group}"' if len(rows) >= MIN_ROWS else "labelled rows"
        what = what if rows.roles.group or len(rows) < MIN_ROWS else "different rows"
        raise InputError(
            f"{rows.table.subject} has too few {what} to hold some out: it has {len(rows):,} "
            f"labelled rows, and at least {MIN_ROWS} different ones are needed."
        )
    if rows.weight is not None and not all(rows.weight[part].any() for part in parts):
        raise InputError(
            f'Every weight in "{rows.roles.weight}" is 0 in the rows that would train, or in '
            "those that would be held out. Remove the rows that should not count."
        )


def latest_or_random(rows: Labelled, count: int, seed: int) -> np.ndarray:
    """Mark about ``count`` rows: the latest, or random ones without a time, in whole groups.

    Unlike ``hold_out``, it never cuts between equal times, so it may mark none.
    """
    group = rows.roles.group
    groups = distinct(rows.table.column(group))[1] if group else np.arange(len(rows))
    sizes = np.bincount(groups)
    if rows.times is None:
        places = np.random.default_rng(seed).permutation(len(sizes))[groups]
    else:
        places = (np.bincount(groups, rows.times) / np.maximum(sizes, 1))[groups]
    border = np.sort(places)[-count]
    too_many = np.mean(places >= border) > 0.5 and border < places.max()
    return places > border if too_many or border == places.min() else places >= border
