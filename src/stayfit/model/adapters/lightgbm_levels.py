"""Which columns a LightGBM model's stored category levels belong to.

LightGBM keeps a list of levels for each column that was a pandas category, in order, but not which
columns those were: a declared code has no list, and an ordered category is not declared. It does
keep the range of each feature. So each list goes to a feature whose range can be its codes, and
whose cells are its levels rather than numbers in that range.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stayfit.errors import InputError, quoted
from stayfit.model.adapters.cells import TEXT, Files, numbers
from stayfit.table.cells import to_values
from stayfit.table.table import Table

MATCHED_ROWS = 2_000  # on which levels are matched to columns
HINT = 1e-4  # the weight of a sign that only breaks ties, in shares of the rows


@dataclass(frozen=True, eq=False)
class Categories:
    """A model's lists of levels, and its features' ranges: "[0:3.5]", codes "-1:2:0" or "none"."""

    lists: list[list[Any]]
    ranges: list[str]
    files: Files
    _settled: dict[int, list[Any]] = field(default_factory=dict)  # once a table has left no doubt

    def by_feature(self, table: Table, columns: Sequence[str]) -> dict[int, list[Any]]:
        """The levels of each feature that was a category."""
        if len(self._settled) == len(self.lists):
            return self._settled
        dtypes = table.source.dtypes.items() if hasattr(table.source, "iloc") else ()
        categories = {str(label) for label, dtype in dtypes if hasattr(dtype, "categories")}
        own = [j for j, name in enumerate(columns) if name in categories]
        if len(own) == len(self.lists):
            return dict(zip(own, self.lists, strict=True))  # as LightGBM itself pairs them
        table = table.take(np.linspace(0, len(table) - 1, min(len(table), MATCHED_ROWS), dtype=int))
        shares, gains = self._fits(table, columns)
        first = _best_in_order(gains)
        if first is None:
            raise InputError(f"its stored categories fit none of the columns {quoted(columns)}")
        last = [len(columns) - 1 - j for j in (_best_in_order(gains[::-1, ::-1]) or [])[::-1]]
        found, rival = (dict(zip(each, self.lists, strict=True)) for each in (first, last))
        ambiguous = [
            columns[j]
            for j in sorted(found | rival)
            if found.get(j) is not rival.get(j)
            and self._differ(table, columns[j], found.get(j), rival.get(j))
        ]
        if ambiguous:
            raise InputError(
                f"LightGBM has not kept which of {quoted(ambiguous)} were categories. Pass a "
                "pandas frame in which the same columns are categories as in training."
            )
        if first == last and (shares[range(len(first)), first] > 0.5).all():
            self._settled.update(found)
        return found

    def _fits(self, table: Table, columns: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """For each list and column, the share of cells that are levels, and the gain of pairing."""
        count = len(self.lists)
        shares = np.zeros((count, len(columns)))
        gains = np.full((count, len(columns)), -np.inf)
        for j, (name, seen) in enumerate(zip(columns, self.ranges, strict=True)):
            low, high = _limits(seen)
            if low < 0 or low % 1 or high % 1:  # These are no codes.
                continue
            evidence = self._evidence(table, name, low, high)
            for i in range(max(j - len(columns) + count, 0), min(j + 1, count)):
                if high < len(levels := self.lists[i]):
                    shares[i, j] = np.isfinite(self.files.codes(table, name, levels)).mean()
                    all_seen = HINT if (low, high) == (0, len(levels) - 1) else 0.0
                    gains[i, j] = shares[i, j] + evidence + all_seen
        return shares, np.round(gains * 1e9)  # Whole numbers, so that ties are exact.

    def _evidence(self, table: Table, name: str, low: float, high: float) -> float:
        """1 for a column that is plainly a category, and down to -1 for numbers in the range."""
        cells = table.column(name)
        values, unread = to_values(cells, "number")
        words = cells.dtype in TEXT and 2 * len(unread) > len(cells) - cells.null_count()
        if words or self.files.own_categories(table, name) is not None:
            return 1.0
        return -float(np.mean((values >= low) & (values <= high)))

    def _differ(self, table: Table, name: str, *lists: list[Any] | None) -> bool:
        """Whether a column gives other features with one list of levels, or none, than another."""
        first, second = (
            numbers(table, name) if levels is None else self.files.codes(table, name, levels)
            for levels in lists
        )
        return not np.array_equal(first, second, equal_nan=True)


def _limits(seen: str) -> tuple[float, float]:
    """The least and the greatest value of a feature in training."""
    if seen == "none":
        return 0, 0
    values = [float(value) for value in seen.strip("[]").split(":")]
    return min(values) if seen.startswith("[") else 0, max(values)


def _best_in_order(gains: np.ndarray) -> list[int] | None:
    """A column for each row, in rising order, with the greatest total: the first such, if any."""
    totals = gains.copy()
    for row in range(1, len(gains)):
        totals[row] += np.append(-np.inf, np.maximum.accumulate(totals[row - 1])[:-1])
    if not np.isfinite(totals[-1].max()):
        return None
    positions = [gains.shape[1]]
    for row in totals[::-1]:
        positions.append(int(row[: positions[-1]].argmax()))
    return positions[:0:-1]
