"""The few column ranges that hold most of the regressed rows."""

from typing import Any

import numpy as np
import polars as pl

from stayfit.learning.labelled import Labelled
from stayfit.report.blocks import show
from stayfit.table.binning import bin_codes, quantile_edges, sorted_present
from stayfit.table.cells import to_values
from stayfit.table.schema import fit_column

SAMPLE_ROWS = 20_000
BINS, SHOWN = 10, 5
EXAMINED = 15  # columns of numbers that are looked at one by one
SIGMAS = 3.5  # many ranges are tried, so a lesser excess is likely to be chance


def find_hotspots(rows: Labelled, regressed: np.ndarray) -> list[dict[str, Any]]:
    """For the columns that tell most, the range in which regressed rows are densest."""
    step = len(rows) // SAMPLE_ROWS + 1
    hits = regressed[::step]
    names = [name for name in rows.table.names if name not in rows.roles.reserved]
    if not (names and hits.any()):
        return []
    sample = rows.table.take(slice(None, None, step))
    numeric = [name for name, dtype in sample.frame[names].schema.items() if dtype.is_numeric()]
    unpromising = set(_by_promise(sample.frame[numeric], hits)[EXAMINED:])
    names = [name for name in names if name not in unpromising]
    spots = filter(None, (_best_range(sample.typed(name), hits) for name in names))
    return [spot for _, spot in sorted(spots, key=lambda found: -found[0])[:SHOWN]]


def _by_promise(numbers: pl.DataFrame, hits: np.ndarray) -> list[str]:
    """Columns of numbers, the likeliest to hold a hotspot first, judged all at once."""
    if numbers.width <= EXAMINED:
        return numbers.columns
    values = numbers.to_numpy().T.astype(float, copy=False)
    # Blanks sort last, and compare as above every edge.
    edges = np.sort(values)[:, np.arange(1, BINS) * len(hits) // BINS].T
    edges = np.vstack([np.nan_to_num(edges, nan=np.inf), np.full(len(values), np.inf)])
    shares = []
    none = np.zeros(len(values))
    whole = np.ones(len(values))
    for cells in (values, values[:, hits]):
        below = [(cells <= edge[:, None]).mean(axis=1) for edge in edges]
        shares.append(np.array([none, *below, whole]))
    starts, ends = np.triu_indices(BINS + 2, 1)
    held, hit = (share[ends] - share[starts] for share in shares)
    order = np.argsort(-_excess(held, hit, hits.sum()).max(axis=0), kind="stable")
    return pl.Series(numbers.columns)[order].to_list()


def _excess(held: np.ndarray, hit: np.ndarray, regressed: int) -> np.ndarray:
    """In standard errors, how far a range's share of the regressed rows is above that of all."""
    return (hit - held) / np.sqrt(np.maximum(held * (1 - held), 1 / regressed) / regressed)


def _best_range(series: pl.Series, hits: np.ndarray) -> tuple[float, dict[str, Any]] | None:
    column, flaw = fit_column(series)
    if flaw or column.kind == "date":
        return None
    if column.kind == "text":
        labels = ["rare", *column.levels, "missing"]
        codes = np.nan_to_num(column.codes(series), nan=len(labels) - 1).astype(int)
        starts = ends = np.arange(len(labels))
    else:
        values = to_values(series, column.kind)[0]
        edges = quantile_edges(sorted_present(values), BINS)
        codes, last = bin_codes(values, edges), len(edges) + 1
        starts, ends = (np.append(side, last) for side in np.triu_indices(last))
    totals = [np.append(0, np.bincount(codes, w, ends[-1] + 1).cumsum()) for w in (None, hits)]
    held, hit = ((total[ends + 1] - total[starts]) / total[-1] for total in totals)
    excess = _excess(held, hit, hits.sum())
    if excess[best := int(excess.argmax())] < SIGMAS:
        return None
    if column.kind == "text":
        where = labels[best]
    else:
        inside = values[(codes >= starts[best]) & (codes <= ends[best])]
        where = " to ".join(dict.fromkeys(map(show, (inside.min(), inside.max())))) or "missing"
    spot = {"column": series.name, "range": where, "rows": held[best], "regressed": hit[best]}
    return float(excess[best]), spot
