"""Whether a site's columns are those that the schema describes.

These are the drift checks for units, range and unseen levels, with the schema as the reference.
Sites may differ widely for good reasons, so only what looks like another unit or coding counts.
"""

from collections.abc import Collection, Iterable

import numpy as np
import polars as pl

from stayfit.errors import InputError, suggestion
from stayfit.federation.declaration import MAX_LEVELS, Declaration, Declared
from stayfit.table.cells import fold, to_values
from stayfit.table.schema import Column
from stayfit.table.table import Table
from stayfit.table.unit_changes import STEADY_FOLD, UNITS_FOLD

FEWEST = 20  # values, for their size to say anything
MOSTLY_UNKNOWN, FEW_KNOWN = 0.9, 0.5  # shares of a site's cells, and of the schema's levels
SAME_SHAPE = 1.6  # wide enough for degrees Fahrenheit, whose zero lies elsewhere
SCALES = 3  # a column without knots is taken to reach this far from its centre


def check_conformity(
    table: Table, y: np.ndarray, declaration: Declaration, protect: Collection[str]
) -> None:
    """Raise if a column is in other units, or has unknown levels, unless it is protected."""
    protected = set(map(fold, protect))
    checked = [column for column in declaration.columns if fold(column.name) not in protected]
    faults = column_faults(table, checked)
    is_checked = declaration.ranges and fold(declaration.target) not in protected
    if is_checked and (fault := _target_fault(y, declaration)):
        faults[declaration.target] = fault
    found = [f'Column "{name}" {fault}.' for name, fault in faults.items()]
    if found:
        raise InputError(
            f"{' '.join(found[:3])} Convert it to the schema's units or levels. If the site "
            "really is that different, name the column in protect."
        )


def column_faults(table: Table, columns: Iterable[Declared]) -> dict[str, str]:
    """The declared columns that a table contradicts, each with how it does."""
    faults = {column.name: fault_of(column, table.column(column.name)) for column in columns}
    return {name: fault for name, fault in faults.items() if fault}


def _target_fault(y: np.ndarray, declaration: Declaration) -> str | None:
    """A numeric target's size is only known roughly, so only its range can tell."""
    middles = np.convolve(declaration.ranges, [0.5, 0.5], "valid")
    centre, scale = declaration.target_scaling
    knots = (declaration.ranges[0], declaration.ranges[-1])
    size = typical_size(middles)
    target = Declared(declaration.target, "number", centre, scale, knots=knots, size=size)
    return _of_numbers(target, y, by_size=False)


def check_protected(protect: Collection[str], declaration: Declaration) -> None:
    """Raise if a protected column is not in the schema."""
    names = declaration.names
    known = set(map(fold, names))
    for name in protect:
        if fold(name) not in known:
            raise InputError(
                f'protect names "{name}", which the schema lacks. {suggestion(name, names)}'
            )


def fault_of(column: Declared, cells: pl.Series) -> str | None:
    """How a site's cells contradict a declared column, if they do."""
    if column.kind == "number":
        return _of_numbers(column, to_values(cells, "number")[0])
    # Where the schema keeps only the most common levels, a site may well have none of them.
    if column.kind != "text" or not 0 < len(column.levels) < MAX_LEVELS:
        return None
    codes = Column(column.name, "text", column.levels).codes(cells)
    filled = codes[~np.isnan(codes)]
    if len(filled) < FEWEST or (unknown := np.mean(filled == 0)) < MOSTLY_UNKNOWN:
        return None
    if unknown < 1 and np.unique(filled).size > FEW_KNOWN * len(column.levels) + 1:
        return None  # it has the schema's levels, among many that were too rare to be listed
    example = cells[int(np.argmax(codes == 0))]
    return (
        f'has {unknown:.0%} unknown levels, such as "{example}", where the schema has levels '
        f'such as "{column.levels[0]}"'
    )


def typical_size(values: np.ndarray) -> float:
    """The median size of the values other than 0, or 0 if there are none."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    return float(np.median(sizes)) if len(sizes) else 0.0


def _of_numbers(column: Declared, values: np.ndarray, *, by_size: bool = True) -> str | None:
    values = values[np.isfinite(values)]
    if np.count_nonzero(values) < FEWEST:
        return None
    reach = SCALES * column.scale
    low, *_, high = column.knots or (column.centre - reach, column.centre + reach)
    ratio = typical_size(values) / (column.size or np.hypot(column.centre, column.scale))
    change = max(ratio, 1 / ratio)
    distance = np.maximum(low - values, values - high)
    outside = np.mean(distance > 0) > 0.5
    # Small counts and codes differ manyfold between sites without any change of units.
    measured = by_size and column.size > 0 and len(np.unique(values)) >= FEWEST
    # Less change will do where the spread has changed alike, and 0 is not among the usual values.
    rescaled = low * high >= 0 and 1 / SAME_SHAPE < values.std() / column.scale / ratio < SAME_SHAPE
    if (change >= UNITS_FOLD and (measured or outside)) or (
        change >= STEADY_FOLD and rescaled and outside
    ):
        times = f"{float(f'{change:.2g}'):,g} times {'larger' if ratio > 1 else 'smaller'}"
        return f"is about {times} than in the schema, as if in other units"
    if np.mean(distance > high - low) > 0.5:
        return f"lies far outside the schema's range, {low:g} to {high:g}, as if in other units"
    return None
