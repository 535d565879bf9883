"""The rows on which an export is checked: some of the user's, or made-up ones."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import polars as pl

from stayfit.export.computation import Computation
from stayfit.export.values import LARGEST, Value
from stayfit.model.model import Model
from stayfit.table.cells import distinct
from stayfit.table.schema import Column
from stayfit.table.table import Table, open_table

MADE_UP_ROWS = 500
GIVEN_ROWS = 2_000  # evenly spaced rows of the user's, besides one for each spelling of a level
BLANK = 0.05  # of the made-up cells
TINY = 1e-30  # LightGBM splits at ±1e-35 to set zero apart, and reads any such value as zero
_YEARS = np.array(["1995", "2040"], "datetime64[s]").astype(np.int64)


def some_rows(table: Table, computation: Computation) -> Table:
    """Rows from all over a table, with each spelling in its columns of text up to a limit."""
    table.require([column.name for column in computation.columns], "which the model reads")
    chosen = [np.linspace(0, len(table) - 1, min(len(table), GIVEN_ROWS)).astype(int)]
    for column in computation.columns:
        if column.kind == "text":
            cells, index = distinct(table.column(column.name))
            known = np.array([column.code(cell) != 0 for cell in cells])
            found, first = np.unique(index, return_index=True)
            chosen.append(first[known[found]][:GIVEN_ROWS])
    return table.take(np.unique(np.concatenate(chosen)))


def made_up_rows(model: Model, computation: Computation) -> Table:
    """Usual values from the profile, values on and beside thresholds, unseen levels and blanks."""
    rng, borders = np.random.default_rng(0), defaultdict(list)
    for name, numbers in _borders(computation):
        borders[name].append(numbers[(np.abs(numbers) > TINY) & (np.abs(numbers) < LARGEST)])
    profiles = model.profile.columns if model.profile else ()
    usual = {entry.column.name: entry.quantiles for entry in profiles}
    columns = []
    for column in computation.columns:
        on = np.unique(np.concatenate([[0.0], *borders[column.name]]))
        cells = _cells(column, on, np.array(usual.get(column.name) or on), rng)
        if column.name == model.outcome.exposure:
            columns.append(pl.Series(column.name, rng.exponential(size=MADE_UP_ROWS)))
            continue
        columns.append(cells.scatter(np.flatnonzero(rng.random(len(cells)) < BLANK), None))
    return open_table(pl.DataFrame(columns or {"row": range(MADE_UP_ROWS)}), "the made-up rows")


def _cells(
    column: Column, borders: np.ndarray, usual: np.ndarray, rng: np.random.Generator
) -> pl.Series:
    if column.kind == "text":
        levels = [*column.levels, "a level that was never seen"]
        return pl.Series(column.name, levels).gather(rng.permutation(MADE_UP_ROWS) % len(levels))
    if column.kind == "boolean":
        return pl.Series(column.name, rng.random(MADE_UP_ROWS) < 0.5)
    if column.kind == "date":
        seconds = rng.integers(_YEARS[0], _YEARS[1], MADE_UP_ROWS)
        moments = pl.Series(column.name, seconds * 1_000_000)
        return moments.cast(pl.Datetime("us", "UTC" if column.zone else None))
    on = rng.choice(borders, MADE_UP_ROWS)
    between = np.quantile(usual, rng.random(MADE_UP_ROWS))
    just_above = np.where(on == 0, 1.0, np.nextafter(on, np.inf))
    return pl.Series(column.name, np.choose(rng.integers(0, 3, len(on)), [on, just_above, between]))


def _borders(computation: Computation) -> Iterator[tuple[str, np.ndarray]]:
    """Columns, with numbers that the computation sets them against."""

    def column_of(value: Value) -> str:
        return value.detail[0].name if value.operation == "feature" else ""

    for step in computation.steps:
        if step.operation == "trees":
            forest = step.detail
            for position, feature in enumerate(step.arguments):
                splits = (forest.feature == position) & (forest.left >= 0)
                yield column_of(feature), forest.threshold[splits]
        elif len(step.arguments) == 2:
            for one, other in (step.arguments, step.arguments[::-1]):
                if other.operation == "constant" and one.operation == "stack":
                    numbers = np.broadcast_to(other.detail, one.width)[:, None]
                    yield from zip(map(column_of, one.arguments), numbers, strict=False)
                elif other.operation == "constant":
                    yield column_of(one), other.detail
