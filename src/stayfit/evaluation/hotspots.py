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
SIGMAS = 3.5  # many ranges are tried, so a lesser excess is likely to be chance


def find_hotspots(rows: Labelled, regressed: np.ndarray) -> list[dict[str, Any]]:
    """For the columns that tell most, the range in which regressed rows are densest."""
    step = len(rows) // SAMPLE_ROWS + 1
    hits = regressed[::step]
    names = [name for name in rows.table.names if name not in rows.roles.reserved]
    if not (names and hits.any()):
        return []
    sample = rows.table.take(slice(None, None, step))
    spots = filter(None, (_best_range(sample.typed(name), hits) for name in names))
    return [spot for _, spot in sorted(spots, key=lambda found: -found[0])[:SHOWN]]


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
    excess = (hit - held) / np.sqrt(np.maximum(held * (1 - held), 1 / hits.sum()) / hits.sum())
    if excess[best := int(excess.argmax())] < SIGMAS:
        return None
    if column.kind == "text":
        where = labels[best]
    else:
        inside = values[(codes >= starts[best]) & (codes <= ends[best])]
        where = " to ".join(dict.fromkeys(map(show, (inside.min(), inside.max())))) or "missing"
    spot = {"column": series.name, "range": where, "rows": held[best], "regressed": hit[best]}
    return float(excess[best]), spot
