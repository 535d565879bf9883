"""The profile: what a model remembers of its training table, in order to check later ones."""

from dataclasses import dataclass, replace

import numpy as np

from stayfit.table.schema import MIN_CELL, Column

NUMBER_BINS = 16
LEVEL_BINS = 31  # the most common levels; then come the other levels, the unseen, and the missing


@dataclass(frozen=True)
class History:
    """How a column behaved from one period of the training rows to the next."""

    wander: float = 0.0  # the furthest that a period's distribution was from the whole
    magnitudes: tuple[float, float] | None = None  # the least and greatest of the periods'
    changes: float = 1.0  # the share of rows that differ from the row before
    runs: bool = False  # values come in runs, as a month's or an interest rate's do
    stalls: bool = False  # it sat on one value for a whole period
    rises: bool = False  # it rises with time
    persistence: float = 0.0  # the correlation of a row's bin with the next row's
    blank_persistence: float = 0.0  # the same, of whether a cell is missing
    blankest: float = 0.0  # the greatest share of missing cells in a period


@dataclass(frozen=True)
class ColumnProfile:
    """One column's distribution. Its levels are in falling order of frequency."""

    column: Column
    counts: tuple[int, ...]  # per bin; the last is for missing cells
    edges: tuple[float, ...] = ()
    quantiles: tuple[float, ...] = ()  # evenly spaced, from near the least to near the greatest
    magnitudes: tuple[float, ...] = ()  # the quartiles of the sizes of non-zero values
    mode: tuple[float, float] | None = None  # the most common value, with its share
    history: History = History()
    flaw: str = ""  # what makes it useless as a feature, if anything
    relevance: float | None = None  # the q-value of its relation to the target
    # The share of rows in levels that were only just common enough to be kept. In new rows, about
    # as many more will be rare (Good and Turing's estimate).
    borderline: float = 0.0

    @property
    def shares(self) -> np.ndarray:
        return np.array(self.counts) / max(sum(self.counts), 1)

    @property
    def typical(self) -> str | float | None:
        """The most common level, or the median number."""
        middle = self.quantiles[len(self.quantiles) // 2 :] if self.column.kind != "date" else ()
        return next(iter(self.column.levels or middle), None)


@dataclass(frozen=True, eq=False)
class Relations:
    """Pairs of columns that move together. Each array has an entry per pair."""

    pairs: np.ndarray  # the two columns' positions in the profile
    joints: np.ndarray  # rows in each pair of bins
    axes: np.ndarray  # for each of the two columns, a score per bin
    ranges: np.ndarray  # the least and greatest correlation of those scores over the periods

    def take(self, chosen: np.ndarray) -> Relations:
        return Relations(*(array[chosen] for array in vars(self).values()))


@dataclass(frozen=True, eq=False)
class Profile:
    """Binned distributions and relations, with no rows."""

    rows: int
    columns: tuple[ColumnProfile, ...]
    relations: Relations

    def pooled(self) -> Profile:
        """The profile as it may be stored: cells with few rows share their total evenly."""
        joints = self.relations.joints
        used = joints.any(axis=2, keepdims=True) & joints.any(axis=1, keepdims=True)
        small = used & (joints < MIN_CELL)
        total, cells = (
            a.sum(axis=(1, 2), keepdims=True) for a in (np.where(small, joints, 0), small)
        )
        evened = np.where(small, total / np.maximum(cells, 1), joints).astype(np.float32)
        columns = [replace(c, counts=_pool(c.counts)) for c in self.columns]
        return Profile(self.rows, tuple(columns), replace(self.relations, joints=evened))

    def check(self) -> None:
        """Raise ValueError unless the parts fit together."""
        pairs, joints, axes, ranges = vars(self.relations).values()
        count = len(pairs)
        bins = max(len(column.counts) for column in self.columns)
        shapes = [(count, 2), (count, bins, bins), (count, 2, bins), (count, 2)]
        if [array.shape for array in (pairs, joints, axes, ranges)] != shapes:
            raise ValueError("the profile's relations have the wrong shape")
        if pairs.dtype.kind != "i" or not np.isin(pairs, range(len(self.columns))).all():
            raise ValueError("the profile relates columns that it lacks")
        for entry in self.columns:
            levels = min(len(entry.column.levels), LEVEL_BINS)
            needed = levels + 3 if entry.column.kind == "text" else len(entry.edges) + 2
            if len(entry.counts) != needed or needed > LEVEL_BINS + 3:
                raise ValueError("the profile's bins and counts differ in number")


def _pool(counts: tuple[int, ...]) -> tuple[int, ...]:
    """Only the bins without a name, for rare and for missing cells, can be this small."""
    return tuple(MIN_CELL // 2 if 0 < count < MIN_CELL else count for count in counts)
