"""One column at a time: its profile on the training rows, and how a batch differs from that."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
import polars as pl

from stayfit.drift.fault import SMALL_BATCH
from stayfit.drift.rounding import without_noise
from stayfit.drift.statistics import chi_squared_p, ks_p, ks_statistic, total_variation
from stayfit.learning.splits import random_rows
from stayfit.table.binning import bin_codes, quantile_edges, sorted_present
from stayfit.table.cells import holds_values, to_values
from stayfit.table.profile import LEVEL_BINS, NUMBER_BINS, ColumnProfile, History
from stayfit.table.schema import MAX_LEVELS, MIN_CELL, Column, fit_column
from stayfit.table.table import Table

SAMPLE_ROWS = 20_000  # relations and behaviour over time are measured on this many rows
PERIODS = 8
PERIOD_ROWS = 150  # fewer rows say little about a period
QUANTILES = 101
MIN_SIZES = 30  # non-zero values that a typical size needs
RUN_SHARE = 0.8  # values come in runs if this share of rows equals the row before
WELL_KNOWN = 3 * MIN_CELL  # a level with fewer rows may have been kept by luck
RISE = 0.8  # the correlation with time from which a column may be a clock


@dataclass(frozen=True, eq=False)
class RowPairs:
    """Positions of some rows in time order, and of the row that follows each."""

    rows: np.ndarray
    next_rows: np.ndarray

    @cached_property
    def periods(self) -> list[slice]:
        count = int(np.clip(len(self.rows) // PERIOD_ROWS, 2, PERIODS))
        ends = np.linspace(0, len(self.rows), count + 1).astype(int)
        return [slice(start, end) for start, end in pairwise(ends) if end > start]


def draw_sample(rows: int, order: np.ndarray | None, seed: int) -> RowPairs:
    """A random sample, since an even one could fall in step with a cycle."""
    chosen = random_rows(rows, SAMPLE_ROWS, seed)
    following = np.minimum(chosen + 1, rows - 1)
    return (
        RowPairs(chosen, following) if order is None else RowPairs(order[chosen], order[following])
    )


@dataclass(frozen=True, eq=False)
class Scan:
    """A column of the batch, measured in the bins of the training rows."""

    new: ColumnProfile  # the batch's own distribution
    codes: np.ndarray  # the sampled rows' bins
    statistic: float | None  # KS for numbers, total variation for levels
    effect: float
    p_value: float
    unread: float = 0.0  # the share of the filled cells that are of another type
    example: str = ""  # one of those cells, or an unseen level
    renewed: bool = False  # whether its new levels could be new periods, as a month's are
    new_levels: int = 0
    numbers: np.ndarray = field(default_factory=lambda: np.empty(0))  # a small batch's, sorted


def profile_column(
    series: pl.Series, sample: RowPairs, zone: str | None = None
) -> tuple[ColumnProfile, np.ndarray, np.ndarray]:
    """A training column's profile, its sampled rows' bins, and its sorted numbers."""
    column, flaw = fit_column(series, zone)
    if column.kind == "text":
        column, values = _by_frequency(column, series)
        profile = replace(_describe_levels(column, values), borderline=_borderline(values))
        ordered = np.empty(0)
    else:
        values = to_values(series, column.kind, column.zone)[0]
        ordered = sorted_present(values)
        if column.kind == "number":
            values, ordered = without_noise(values, ordered)
        edges = quantile_edges(ordered, NUMBER_BINS, least=MIN_CELL)
        profile = _describe_numbers(column, ordered, len(values), edges)
    codes = _bins(profile, values[sample.rows])
    history = _history(profile, values, codes, sample)
    return replace(profile, history=history, flaw=flaw), codes, ordered


def scan_column(
    profile: ColumnProfile, series: pl.Series, sample: RowPairs, ordered: np.ndarray | None = None
) -> Scan:
    """Test a batch column. With ``ordered``, the training numbers, the KS statistic is exact."""
    column = profile.column
    if not holds_values(series):
        series = series.is_null().replace_strict({False: str(series.dtype)}, default=None)
    if column.kind == "text":
        return _scan_levels(profile, series, sample)
    values, unread = to_values(series, column.kind, column.zone)
    if column.kind == "boolean" and (other := (values < 0) | (values % 1 > 0) | (values > 1)).any():
        values = np.where(other, np.nan, values)
        unread = np.union1d(unread, np.flatnonzero(other))
    batch = sorted_present(values)
    if column.kind == "number":
        values, batch = without_noise(values, batch, np.array(profile.quantiles))
    seen = _describe_numbers(column, batch, len(values), np.array(profile.edges))
    old, new = np.array(profile.counts), np.array(seen.counts)
    statistic, p_value = None, 1.0
    if old[:-1].any() and len(batch):
        gaps = np.cumsum(old[:-1]) / old[:-1].sum() - np.cumsum(new[:-1]) / len(batch)
        statistic = float(np.abs(gaps).max() if ordered is None else ks_statistic(ordered, batch))
        p_value = ks_p(statistic, old[:-1].sum(), len(batch))
    if old[-1] or new[-1]:  # two tests, so each counts double
        blanks = np.array([[side[:-1].sum(), side[-1]] for side in (old, new)])
        p_value = min(1.0, 2 * p_value, 2 * chi_squared_p(blanks))
    effect = max(statistic or 0.0, abs(profile.shares[-1] - seen.shares[-1]))
    share = len(unread) / max(len(unread) + len(batch), 1)
    example = str(series[int(unread[0])]) if len(unread) else ""
    if series.dtype == pl.Boolean and len(batch) and not set(profile.quantiles) <= {0, 1}:
        share, example = 1.0, str(series.drop_nulls()[0])
    codes = _bins(profile, values[sample.rows])
    few = batch if len(values) < SMALL_BATCH else np.empty(0)
    return Scan(seen, codes, statistic, float(effect), p_value, share, example, numbers=few)


def _scan_levels(profile: ColumnProfile, series: pl.Series, sample: RowPairs) -> Scan:
    values = profile.column.codes(series)
    seen = _describe_levels(profile.column, values)
    counts = _comparable(profile, seen)
    distance = total_variation(*counts / np.maximum(counts.sum(axis=1, keepdims=True), 1))
    p_value = chi_squared_p(counts)
    example = str(series[int((values == 0).argmax())]) if seen.counts[-2] else ""
    words = pl.Series(profile.column.levels, dtype=pl.String).cast(pl.Float64, strict=False)
    recoded = not profile.flaw and series.dtype.is_numeric() and words.is_null().all()
    unread = 1.0 if recoded and seen.counts[-2] else 0.0
    codes = _bins(profile, values[sample.rows])
    # Renaming leaves no old level, and as many new ones as there were.
    added = series.filter(values == 0).n_unique()
    renewed = added != max(len(profile.column.levels), 2) or any(seen.counts[:-2])
    return Scan(seen, codes, distance, distance, p_value, unread, example, renewed, added)


def _comparable(old: ColumnProfile, new: ColumnProfile) -> np.ndarray:
    """The training rows' and the batch's counts of levels, corrected for selection.

    Levels were kept because they were common in the training rows, so a healthy batch has more
    rare ones. Levels that were only just kept are pooled, and some of them count as rare.
    """
    counts = np.array([old.counts, new.counts], float)
    if not (old.counts[-2] or old.counts[-3]):
        return counts
    named, (other, rare, blank) = counts[:, :-3], counts[:, -3:].T
    lucky = named[0] < WELL_KNOWN
    other = other + named[:, lucky].sum(axis=1)
    excess = rare[1] * counts[0].sum() / max(counts[1].sum(), 1) - rare[0]
    moved = np.clip(excess, 0, min(2 * old.borderline * counts[0].sum(), other[0]))
    other, rare = other - np.array([moved, 0]), rare + np.array([moved, 0])
    return np.column_stack([named[:, ~lucky], other, rare, blank])


def _borderline(codes: np.ndarray) -> float:
    """The share of rows whose level would be rare but for that one row."""
    rare, *kept = np.bincount(codes[~np.isnan(codes)].astype(int), minlength=1).tolist()
    least = min(kept) if len(kept) == MAX_LEVELS else MIN_CELL
    return least * kept.count(least) / len(codes) if rare else 0.0


def _by_frequency(column: Column, series: pl.Series) -> tuple[Column, np.ndarray]:
    """The column with its most common level first, and its codes."""
    if not holds_values(series) or not column.levels:
        return column, np.where(series.is_null().to_numpy(), np.nan, 0)
    codes = np.nan_to_num(column.codes(series), nan=len(column.levels) + 1).astype(int)
    counts = np.bincount(codes, minlength=len(column.levels) + 2)[1:-1]
    order = np.argsort(-counts, kind="stable")
    recode = np.concatenate([[0], np.argsort(order) + 1, [np.nan]])
    return replace(column, levels=tuple(column.levels[i] for i in order)), recode[codes]


def bins_of(profile: ColumnProfile, table: Table) -> np.ndarray:
    """Each row's bin in a column's profile."""
    column = profile.column
    if column.kind == "text":
        return _bins(profile, column.codes(table.column(column.name)))
    return _bins(
        profile, to_values(table.typed(column.name, column.kind), column.kind, column.zone)[0]
    )


def _bins(profile: ColumnProfile, values: np.ndarray) -> np.ndarray:
    if profile.column.kind != "text":
        return bin_codes(values, np.array(profile.edges))
    other = min(len(profile.column.levels), LEVEL_BINS)
    bins = np.where(values == 0, other + 1, np.minimum(values - 1, other))
    return np.nan_to_num(bins, nan=other + 2).astype(np.uint8)


def _describe_levels(column: Column, values: np.ndarray) -> ColumnProfile:
    named = min(len(column.levels), LEVEL_BINS)
    counts = np.bincount(_bins(ColumnProfile(column, ()), values), minlength=named + 3)
    by_level = np.bincount(values[values > 0].astype(int) - 1)
    mode = (float(by_level.argmax()), by_level.max() / counts[:-1].sum()) if by_level.size else None
    return ColumnProfile(column, tuple(counts.tolist()), mode=mode)


def _describe_numbers(
    column: Column, ordered: np.ndarray, rows: int, edges: np.ndarray
) -> ColumnProfile:
    ends = np.searchsorted(ordered, edges, "right")
    counts = tuple(np.diff([0, *ends, len(ordered), rows]).tolist())
    profile = ColumnProfile(column, counts, tuple(edges.tolist()))
    if len(ordered) < MIN_CELL:
        return profile
    # No extreme value is kept, and at most one value for every MIN_CELL rows.
    trim = min(MIN_CELL - 1, (len(ordered) - 1) // 2)
    count = max(min(QUANTILES, len(ordered) // MIN_CELL), 2)
    quantiles = ordered[np.linspace(trim, len(ordered) - 1 - trim, count).astype(int)]
    ties = np.searchsorted(ordered, quantiles, "right") - np.searchsorted(ordered, quantiles)
    mode = float(quantiles[ties.argmax()]), float(ties.max() / len(ordered))
    start, end = np.searchsorted(ordered, 0), np.searchsorted(ordered, 0, "right")
    step = (len(ordered) - (end - start)) // 2_000 + 1
    sizes = _size_quartiles(np.concatenate([ordered[:start:step], ordered[end::step]]))
    return replace(profile, quantiles=tuple(quantiles.tolist()), magnitudes=sizes, mode=mode)


def _size_quartiles(values: np.ndarray) -> tuple[float, ...]:
    sizes = sorted_present(np.abs(values[values != 0]))
    return (
        tuple(sizes[len(sizes) * np.arange(1, 4) // 4].tolist()) if len(sizes) >= MIN_SIZES else ()
    )


def _history(
    profile: ColumnProfile, values: np.ndarray, codes: np.ndarray, sample: RowPairs
) -> History:
    now, following = values[sample.rows], values[sample.next_rows]
    tallies = np.array(
        [np.bincount(codes[p], minlength=len(profile.counts)) for p in sample.periods]
    )
    shares = tallies / tallies.sum(axis=1, keepdims=True)
    wander = max(total_variation(share, profile.shares) for share in shares)
    # A column that is nearly all zeros repeats itself by chance, which makes no runs.
    changes = _changes(now, following)
    runs = changes <= 1 - RUN_SHARE and changes < _changes(now, np.roll(now, len(now) // 3)) / 2
    stalls = any(not _changes(now[p][1:], now[p][:-1]) for p in sample.periods)
    blanks = np.isnan(now), np.isnan(following)
    history = History(wander, None, changes, runs, stalls, blankest=float(shares[:, -1].max()))
    history = replace(history, blank_persistence=_correlation(*blanks))
    if profile.column.kind == "text":
        return history
    sizes = [quartiles[1] for p in sample.periods if (quartiles := _size_quartiles(now[p]))]
    present, both = codes[~blanks[0]], ~(blanks[0] | blanks[1])
    return replace(
        history,
        magnitudes=(min(sizes), max(sizes)) if sizes else None,
        rises=_correlation(present, np.arange(len(present))) >= RISE,
        persistence=_correlation(codes[both], _bins(profile, following[both])),
    )


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Pearson's, or 0 if either side never varies."""
    varies = len(first) > 2 and first.min() < first.max() and second.min() < second.max()
    if not varies:
        return 0.0
    first, second = first - first.mean(), second - second.mean()  # np.corrcoef is slow to call
    return float(np.clip(first @ second / np.sqrt((first @ first) * (second @ second)), -1, 1))


def _changes(first: np.ndarray, second: np.ndarray) -> float:
    """The share of pairs that differ, among those with both values."""
    both = ~np.isnan(first + second)
    return float(np.count_nonzero((first != second) & both) / max(np.count_nonzero(both), 1))
