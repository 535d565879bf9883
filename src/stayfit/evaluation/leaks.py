"""Columns that alone predict the target almost perfectly, which usually means they follow it."""

import numpy as np

from stayfit.errors import quoted
from stayfit.evaluation.findings import Finding
from stayfit.learning.labelled import Labelled
from stayfit.table.binning import bin_codes, quantile_edges, sorted_present
from stayfit.table.schema import Schema

SAMPLE_ROWS, BINS = 10_000, 64
EXPLAINED = 0.95  # of the target's variance, beyond what so many bins explain by chance


def likely_leaks(rows: Labelled, schema: Schema) -> list[Finding]:
    """A finding on the likely leaks, if there are any."""
    sample = rows.take(slice(None, None, len(rows) // SAMPLE_ROWS + 1)).encode(schema)
    y = sample.y if rows.outcome.classes else np.searchsorted(np.sort(sample.y), sample.y)
    leaks, are_classes = [], bool(rows.outcome.classes)
    for feature, cells in enumerate(sample.features.T):
        if not schema.categorical[feature]:
            cells = bin_codes(cells, quantile_edges(sorted_present(cells), BINS, least=5))
        bins = np.nan_to_num(cells + 1.0).astype(int)  # a blank gets bin 0
        if _explained(bins, y, are_classes) > EXPLAINED:
            leaks.append(schema.names[schema.owners[feature]])
    names = quoted(dict.fromkeys(leaks))
    note = (
        f"A likely leak: the target is predicted almost perfectly by {names} alone. "
        "If that is not known before the target is, list it in ignore."
    )
    return [Finding("likely_leak", note)] if leaks else []


def _explained(bins: np.ndarray, y: np.ndarray, are_classes: bool) -> float:
    """The adjusted R² of the bins' means, on a number's ranks or on the classes' indicators."""

    def unexplained(groups: np.ndarray) -> float:
        sizes = np.maximum(np.bincount(groups), 1)
        if not are_classes:
            return (y**2.0).sum() - (np.bincount(groups, y) ** 2 / sizes).sum()
        cells, counts = np.unique(groups * (width := y.max() + 1) + y, return_counts=True)
        return len(y) - (counts**2 / sizes[cells // width]).sum()

    freedom = len(y) - np.count_nonzero(np.bincount(bins))
    total = unexplained(bins * 0) / len(y)
    return 1 - unexplained(bins) / freedom / total if freedom > 0 and total > 0 else 0.0
