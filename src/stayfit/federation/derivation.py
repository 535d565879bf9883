"""A schema derived from rows. It reveals their statistics, so people review it before use."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from statistics import mode

import numpy as np
import polars as pl

from stayfit.errors import InputError
from stayfit.federation.conformity import typical_size
from stayfit.federation.declaration import MAX_LEVELS, Declaration, Declared
from stayfit.model.outcome import fit_outcome
from stayfit.options import Problem
from stayfit.table.cells import fold, kind_of, to_values
from stayfit.table.schema import Column, calendar, fit_column
from stayfit.table.table import Table

BINS = 16
TARGET_RANGES = 8
TAIL = 0.005  # this share at each end is cut off, so that no extreme row shows in the schema
LARGEST = 1e100  # sums of squares stay finite
DIGITS = 2  # of a scale, and to the same place for its centre


def derive(
    tables: Sequence[Table],
    target: str,
    ignore: Sequence[str],
    problem: Problem,
    odd: Mapping[str, Collection[Table]] | None = None,
) -> tuple[Declaration, dict[str, str]]:
    """Declare the columns that most tables have. Also say which were left out, and why.

    ``odd`` gives, by folded column name, the tables whose cells are not to count.
    """
    for name in (target, *ignore):
        if not any(table.find(name) for table in tables):
            tables[0].require([name], "given as " + ("target" if name == target else "ignore"))
    names = {fold(name): name for table in tables for name in table.names}
    skipped = {fold(name) for name in (target, *ignore)}
    columns, left_out = [], {}

    def pooled(name: str) -> pl.Series:
        excluded = (odd or {}).get(fold(name), ())
        counted = [table for table in tables if table.find(name) and table not in excluded]
        return pool([table.column(name) for table in counted]).alias(name)

    for name in (name for key, name in names.items() if key not in skipped):
        series = pooled(name)
        column, flaw = fit_column(series)
        if column.zone:
            zone = _common_zone([table.column(name) for table in tables if table.find(name)])
            column = replace(fit_column(series, zone)[0], zone=zone)
        if flaw := _flaw_at_sites(tables, name) or flaw:
            left_out[name] = flaw
        else:
            columns.append(declare(column, series))
    if not columns:
        raise InputError("The sites have no column in common to learn from. Check their names.")
    return _with_target(tuple(columns), pooled(names[fold(target)]), problem), left_out


def _common_zone(parts: Sequence[pl.Series]) -> str | None:
    """The sites' time zone, or None if they have several, so that each keeps its own clock.

    UTC says how a site stores its times, and not where it is.
    """
    zones = {fit_column(part)[0].zone for part in parts} - {None}
    zones = zones - {"UTC"} or zones
    return zones.pop() if len(zones) == 1 else None


def _with_target(columns: tuple[Declared, ...], y: pl.Series, problem: Problem) -> Declaration:
    outcome = fit_outcome(Table(y.to_frame(), "the sites' rows"), y.name, problem)
    if not outcome.classes:
        return Declaration(y.name, columns, ranges=_ranges(y))
    positive = outcome.classes[outcome.positive] if outcome.task == "binary" else None
    return Declaration(y.name, columns, outcome.classes, positive)


def _flaw_at_sites(tables: Sequence[Table], name: str) -> str:
    """What makes a column useless as a feature, of the things that pooling its cells would hide."""
    having = [table for table in tables if table.find(name)]
    if 2 * len(having) <= len(tables):
        return "not at most of the sites"
    if any(table.find(name) in table.index for table in having):
        return "a saved row index"
    # Each site may number its own rows, and the pooled numbers then repeat.
    cells = max((table.column(name) for table in having), key=len)
    if cells.dtype.is_integer() and cells.n_unique() == len(cells) > 1:
        return fit_column(cells)[1]
    return ""


def pool(parts: Sequence[pl.Series]) -> pl.Series:
    """One column from each site's cells, less those of a site that holds another kind."""
    filled = [part for part in parts if part.count() and not part.dtype.is_nested()]
    if not filled:
        return parts[0]
    kinds = [kind_of(part) for part in filled]
    usual = mode(kinds)
    agreed = [part for part, kind in zip(filled, kinds, strict=True) if kind == usual]
    if len({part.dtype for part in agreed}) > 1 and usual != "number":
        agreed = [part.cast(pl.String) for part in agreed]
    frames = [part.to_frame(parts[0].name) for part in agreed]
    pooled = pl.concat(frames, how="vertical_relaxed").to_series()
    return pooled.extend_constant(None, sum(len(part) for part in parts if not part.count()))


def declare(column: Column, series: pl.Series) -> Declared:
    """A fitted column with its most common levels, or with its rounded centre, scale and knots."""
    declared = Declared(column.name, column.kind, parts=column.parts, zone=column.zone)
    if column.kind == "text":
        codes = np.nan_to_num(column.codes(series)).astype(int)
        counts = np.bincount(codes, minlength=len(column.levels) + 1)[1:]
        common = np.sort(np.argsort(-counts, kind="stable")[:MAX_LEVELS])
        return replace(declared, levels=tuple(column.levels[level] for level in common))
    values, _ = to_values(series, column.kind, column.zone)
    values = calendar(values, ["year"])[0] if column.kind == "date" else values
    present = values[~np.isnan(values)]
    trimmed = present.clip(*np.quantile(present, [TAIL, 1 - TAIL], method="nearest"))
    _check_size(column.name, trimmed)
    scale = float(trimmed.std() if np.ptp(trimmed) else np.ptp(present)) or 1.0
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
