"""A schema derived from rows. It reveals their statistics, so people review it before use."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from stayfit.errors import InputError
from stayfit.federation.conformity import fault_of, typical_size
from stayfit.federation.declaration import MAX_LEVELS, Declaration, Declared
from stayfit.model.outcome import fit_outcome
from stayfit.options import Problem
from stayfit.table.cells import fold, kind_of, to_values
from stayfit.table.schema import Column, calendar, fit_column
from stayfit.table.table import Table
from stayfit.table.unit_changes import STEADY_FOLD, STEADY_SIZES

BINS = 16
MOST_SUSPECTS = 10  # sites that are tried as the odd ones out, for each column
TARGET_RANGES = 8
TAIL = 0.005  # this share at each end is cut off, so that no extreme row shows in the schema
LARGEST = 1e100  # sums of squares stay finite
DIGITS = 2  # of a scale, and to the same place for its centre


def derive(
    tables: Sequence[Table],
    target: str,
    ignore: Sequence[str],
    problem: Problem,
    protect: Sequence[str] = (),
) -> tuple[Declaration, dict[str, str]]:
    """Declare the columns that most tables have. Also say which were left out, and why."""
    for name in (target, *ignore):
        if not any(table.find(name) for table in tables):
            tables[0].require([name], "given as " + ("target" if name == target else "ignore"))
    names = {fold(name): name for table in tables for name in table.names}
    skipped = {fold(name) for name in (target, *ignore)}
    columns, left_out = [], {}

    def conforming(name: str) -> Sequence[Table]:
        return tables if fold(name) in map(fold, protect) else _conforming(tables, name)

    for name in (name for key, name in names.items() if key not in skipped):
        if 2 * sum(bool(table.find(name)) for table in tables) <= len(tables):
            left_out[name] = "not at most of the sites"
            continue
        series = _pooled(conforming(name), name)
        column, flaw = fit_column(series)
        if flaw:
            left_out[name] = flaw
        else:
            columns.append(_declare(column, series))
    if not columns:
        raise InputError("The sites have no column in common to learn from. Check their names.")
    pooled = _pooled(tables, names[fold(target)])
    outcome = fit_outcome(Table(pooled.to_frame(), "the sites' rows"), pooled.name, problem)
    if outcome.classes:
        positive = outcome.classes[outcome.positive] if outcome.task == "binary" else None
        return Declaration(pooled.name, tuple(columns), outcome.classes, positive), left_out
    pooled = _pooled(conforming(pooled.name), pooled.name)
    return Declaration(pooled.name, tuple(columns), ranges=_ranges(pooled)), left_out


def _conforming(tables: Sequence[Table], name: str) -> Sequence[Table]:
    """The tables, less a minority whose column contradicts a majority that agrees on it.

    Pooled with the rest, a column in other units would stretch the schema until it fitted.
    """
    having = [table for table in tables if table.find(name)]
    suspects = _suspects([table.column(name) for table in having]) if len(having) > 2 else []
    if not suspects or len(suspects) > min(MOST_SUSPECTS, (len(having) - 1) // 2):
        return tables
    series = _pooled([table for at, table in enumerate(having) if at not in suspects], name)
    column, flaw = fit_column(series)
    if flaw:
        return tables
    declared, kind = _declare(column, series), kind_of(series)
    cells = {at: having[at].column(name) for at in suspects}
    odd = [at for at, own in cells.items() if kind_of(own) == kind and fault_of(declared, own)]
    return [table for at, table in enumerate(having) if at not in odd]


def _suspects(parts: list[pl.Series]) -> list[int]:
    """The sites whose sizes or levels stand apart, provided that the others are alike."""
    if all(part.dtype.is_numeric() for part in parts):
        sizes = np.array([typical_size(to_values(part, "number")[0]) for part in parts])
        if not sizes.all():
            return []
        change = np.exp(np.abs(np.log(sizes) - np.median(np.log(sizes))))
        alike = change <= STEADY_SIZES
        apart = change >= np.sqrt(STEADY_FOLD)  # the schema of the rest then decides
        return np.flatnonzero(apart).tolist() if 2 * alike.sum() > len(parts) else []
    if any(part.dtype.is_nested() for part in parts):
        return []
    levels = [set(map(fold, part.drop_nulls().unique().head(10 * MAX_LEVELS))) for part in parts]
    sites_with = Counter(level for own in levels for level in own)
    common = {level for level, count in sites_with.items() if 2 * count > len(parts)}
    # A column with one level at a site, such as its region, may simply describe the site.
    return [at for at, own in enumerate(levels) if len(common) > 1 and not own & common]


def _pooled(tables: Sequence[Table], name: str) -> pl.Series:
    """A column's cells at the sites that agree with the majority on its kind."""
    parts = [table.column(name).alias(name) for table in tables if table.find(name)]
    filled = [(kind_of(p), p) for p in parts if p.null_count() < len(p) and not p.dtype.is_nested()]
    if not filled:
        return parts[0]
    usual = Counter(kind for kind, _ in filled).most_common(1)[0][0]
    agreed = [part for kind, part in filled if kind == usual]
    if len({part.dtype for part in agreed}) > 1 and usual != "number":
        agreed = [part.cast(pl.String) for part in agreed]
    pooled = pl.concat([part.to_frame() for part in agreed], how="vertical_relaxed").to_series()
    return pooled.extend_constant(None, sum(len(p) for p in parts if p.null_count() == len(p)))


def _declare(column: Column, series: pl.Series) -> Declared:
    declared = Declared(column.name, column.kind, parts=column.parts)
    if column.kind == "text":
        codes = np.nan_to_num(column.codes(series)).astype(int)
        counts = np.bincount(codes, minlength=len(column.levels) + 1)[1:]
        common = np.sort(np.argsort(-counts, kind="stable")[:MAX_LEVELS])
        return replace(declared, levels=tuple(column.levels[level] for level in common))
    values, _ = to_values(series, column.kind)
    values = calendar(values, ["year"])[0] if column.kind == "date" else values
    present = values[~np.isnan(values)]
    trimmed = present.clip(*np.quantile(present, [TAIL, 1 - TAIL], method="nearest"))
    _check_size(column.name, trimmed)
    scale = float(np.ptp(trimmed) and trimmed.std()) or float(np.ptp(present)) or 1.0
    centre, scale = _rounded([trimmed.mean(), scale], scale)
    declared = replace(declared, centre=centre, scale=scale, blanks=len(present) < len(values))
    if column.kind != "number":
        return declared
    size = float(f"{typical_size(trimmed):.{DIGITS}g}")
    return replace(declared, knots=_knots(trimmed, scale), size=size)


def _knots(values: np.ndarray, scale: float) -> tuple[float, ...]:
    """Rounded quantiles. A common value, such as 0, counts for no more than one bin."""
    distinct, counts = np.unique(values, return_counts=True)
    ranks = np.minimum(counts, np.count_nonzero(values != distinct[counts.argmax()]) / BINS + 1)
    ranks = ranks.cumsum()
    knots = distinct[np.searchsorted(ranks[:-1], np.linspace(0, ranks[-1], BINS + 1))]
    rounded = sorted(set(_rounded(knots.tolist(), scale / 10)))
    return tuple(rounded) if len(rounded) > 1 else ()


def _ranges(series: pl.Series) -> tuple[float, ...]:
    """The edges of ranges that hold about equally many rows."""
    values, _ = to_values(series, "number")
    edges = np.nanquantile(values, np.linspace(TAIL, 1 - TAIL, TARGET_RANGES + 1))
    if edges[0] == edges[-1]:
        edges = np.array([np.nanmin(values), np.nanmax(values)])
    if edges[0] == edges[-1]:
        raise InputError(f'The target "{series.name}" is constant. A model needs it to vary.')
    _check_size(series.name, edges)
    return tuple(sorted(set(_rounded(edges.tolist(), np.ptp(edges) / TARGET_RANGES))))


def _check_size(name: str, values: np.ndarray) -> None:
    if (largest := np.abs(values).max()) > LARGEST:
        raise InputError(
            f'Column "{name}" holds numbers as large as {largest:g}, which cannot be scaled. '
            "If they stand for missing values, leave those cells empty."
        )


def _rounded(values: Sequence[float], scale: float) -> list[float]:
    places = DIGITS - 1 - int(np.floor(np.log10(scale)))
    return [round(float(value), places) + 0.0 for value in values]
