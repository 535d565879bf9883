"""Cutting rows up: into folds by a hash that never changes, or at moments in time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stayfit.learning.labelled import Labelled
from stayfit.model.predictors.bag import FOLDS
from stayfit.model.provenance import RowHash
from stayfit.table import hashing
from stayfit.table.cells import distinct
from stayfit.table.table import Table

FEW_DISTINCT = 0.5  # with so many copies, holding out by value would hold out whole kinds of row
COARSE = 0.5  # a cut between two times may miss the wanted size by this share of it
PURGED_SHARE = 0.2  # the most training rows that are given up to keep a group on one side


@dataclass(frozen=True, eq=False)
class Split:
    """Rows that train and rows that are held out, as sorted positions."""

    train: np.ndarray
    held: np.ndarray

    @classmethod
    def holding(cls, marked: np.ndarray) -> Split:
        """The split that holds out the marked rows."""
        return cls(np.flatnonzero(~marked), np.flatnonzero(marked))


def new_row_hash(rows: Labelled, columns: list[str], seed: int) -> RowHash:
    """A hash of the group, or else of these columns."""
    if rows.roles.group is not None:
        return RowHash((rows.roles.group,), seed, by_group=True)
    hashes = hashing.row_hashes(rows.table, columns)
    few = len(np.unique(hashes)) < FEW_DISTINCT * len(hashes)
    return RowHash(tuple(columns), seed, numbered=few)


def draws(table: Table, row_hash: RowHash) -> np.ndarray:
    """Each row's number from 0 to 1."""
    hashes = hashing.row_hashes(table, row_hash.columns, exact=row_hash.by_group)
    hashes = hashing.numbered(hashes) if row_hash.numbered else hashes
    return hashing.to_unit(hashes, row_hash.seed)


def folds_of(draws: np.ndarray) -> np.ndarray:
    return (draws * FOLDS).astype(np.int8)


@dataclass(frozen=True, eq=False)
class TimeOrder:
    """The rows in time order, and where that order may be cut."""

    rows: Labelled
    draws: np.ndarray  # orders the rows of one time, where a cut has to pass between them

    @cached_property
    def order(self) -> np.ndarray:
        return np.lexsort((self.draws, np.asarray(self.rows.times)))

    @cached_property
    def times(self) -> np.ndarray:
        return np.asarray(self.rows.times)[self.order]

    def boundary_near(self, place: float) -> int:
        """The place in the order that is nearest to this one and lies between two times."""
        time = self.times[int(np.clip(place, 0, len(self.order) - 1))]
        sides = [int(np.searchsorted(self.times, time, side)) for side in ("left", "right")]
        return min(sides, key=lambda side: abs(side - place))

    def cut(self, end: int, size: float) -> int:
        """Where about ``size`` rows before ``end`` start. Equal times stay together if they can."""
        wanted = int(np.clip(end - size, 1, end - 1))
        nearest = self.boundary_near(wanted)
        if abs(nearest - wanted) <= COARSE * size and 0 < nearest < end:
            return nearest
        same = np.flatnonzero(self.draws[self.order] == self.draws[self.order[wanted]])
        first_copy = int(same[self.times[same] == self.times[wanted]][0])  # or row of its group
        return first_copy or wanted

    def split(self, start: int, end: int) -> Split:
        """A run of the order is held out, and what came before it trains.

        The held rows' groups do not train, unless groups recur all through time.
        """
        train, held = np.sort(self.order[:start]), np.sort(self.order[start:end])
        if self.rows.roles.group is None:
            return Split(train, held)
        groups = distinct(self.rows.table.column(self.rows.roles.group))[1]
        shared = np.isin(groups[train], groups[held])
        return Split(train if shared.mean() > PURGED_SHARE else train[~shared], held)


def evenly(positions: np.ndarray, most: int) -> np.ndarray:
    """At most so many of the positions, evenly spaced."""
    if len(positions) <= most:
        return positions
    return positions[np.linspace(0, len(positions) - 1, most).astype(int)]


def random_rows(count: int, most: int, seed: int) -> np.ndarray:
    """At most so many of ``count`` positions, drawn at random and then sorted."""
    return np.sort(np.random.default_rng(seed).choice(count, min(count, most), replace=False))


def latest_or_random(rows: Labelled, count: int, seed: int) -> Split:
    """Hold out about ``count`` rows: the latest, or random ones without a time, in whole groups.

    Unlike ``Timeline``, it never cuts between equal times, so it may hold out none.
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
    return Split.holding(
        places > border if too_many or border == places.min() else places >= border
    )
