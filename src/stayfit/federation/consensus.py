"""Which sites stand apart from the others, where a simulation has no schema to hold them to.

Pooled with the rest, a column in other units would stretch a derived schema until it fitted.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from itertools import pairwise
from statistics import median

import numpy as np
import polars as pl

from stayfit.errors import InputError, quoted
from stayfit.federation.conformity import FEWEST, fault_of, typical_size
from stayfit.federation.declaration import MAX_LEVELS
from stayfit.federation.derivation import declare, pool
from stayfit.table.cells import fold, holds_values, kind_of, to_values
from stayfit.table.schema import fit_column
from stayfit.table.table import Table
from stayfit.table.unit_changes import STEADY_FOLD, STEADY_SIZES

MOST_SUSPECTS = 10  # sites that are tried as the odd ones out, for each column
APART = np.sqrt(STEADY_FOLD)  # sizes this far apart are worth a test

type Cells = Mapping[str, pl.Series]  # one column, by site


def odd_sites(
    tables: Mapping[str, Table], target: str, skipped: Collection[str]
) -> dict[str, list[Table]]:
    """By folded column name, the few sites that contradict a majority which agrees on it.

    Raises
    ------
    InputError
        If the sites contradict each other without a majority, so that none can be called wrong.
    """
    names = {fold(name): name for table in tables.values() for name in table.names}
    unchecked, odd = set(map(fold, skipped)), {}
    for key, name in names.items():
        if key in unchecked:
            continue
        cells = {site: table.column(name) for site, table in tables.items() if table.find(name)}
        numeric = all(series.dtype.is_numeric() for series in cells.values())
        # Sites may well have different classes, be those words or numbers.
        if key == fold(target) and not (numeric and _has_many_values(cells)):
            continue
        if numeric:
            sizes = {site: typical_size(to_values(cells[site], "number")[0]) for site in cells}
            if _has_many_values(cells):  # small counts and codes, such as a month, have no units
                _refuse_split(name, cells, sizes)
            suspects = _of_other_size(sizes)
        else:
            suspects = _of_other_levels(cells)
        if 0 < len(suspects) <= MOST_SUSPECTS and 2 * len(suspects) < len(cells):
            rest = [series for site, series in cells.items() if site not in suspects]
            if found := [tables[site] for site in suspects if _fault(cells[site], rest)]:
                odd[key] = found
    return odd


def _has_many_values(cells: Cells) -> bool:
    return median(series.n_unique() for series in cells.values()) >= FEWEST


def _fault(cells: pl.Series, others: list[pl.Series]) -> str | None:
    """How a site's cells contradict a schema that is derived from other sites', if they do."""
    pooled = pool(others)
    column, flaw = fit_column(pooled)
    if flaw or kind_of(cells) != column.kind:
        return None
    return fault_of(declare(column, pooled), cells)


def _of_other_size(sizes: Mapping[str, float]) -> list[str]:
    """The sites whose typical size stands apart, provided that most sites' are alike."""
    if not all(sizes.values()):
        return []
    logs = np.log(list(sizes.values()))
    changes = np.exp(np.abs(logs - np.median(logs)))
    if 2 * np.sum(changes <= STEADY_SIZES) <= len(sizes):
        return []
    return [site for site, change in zip(sizes, changes, strict=True) if change >= APART]


def _of_other_levels(cells: Cells) -> list[str]:
    """The sites that have none of the levels which most sites have."""
    if not all(map(holds_values, cells.values())):
        return []
    levels = {
        site: set(map(fold, series.drop_nulls().unique().head(10 * MAX_LEVELS)))
        for site, series in cells.items()
    }
    sites_with = Counter(level for own in levels.values() for level in own)
    common = {level for level, count in sites_with.items() if 2 * count > len(cells)}
    if len(common) < 2:  # a column with one level at a site, such as its region, describes the site
        return []
    return [site for site, own in levels.items() if not own & common]


def _refuse_split(name: str, cells: Cells, sizes: Mapping[str, float]) -> None:
    """Raise if the sites form groups that are in different units, and none is a majority."""
    if not all(sizes.values()):
        return
    ranked = sorted(sizes, key=sizes.__getitem__)
    groups = [ranked[:1]]
    for before, site in pairwise(ranked):
        if sizes[site] >= APART * sizes[before]:
            groups.append([])
        groups[-1].append(site)
    if any(2 * len(group) > len(ranked) for group in groups):
        return
    if any(sizes[group[-1]] > STEADY_SIZES * sizes[group[0]] for group in groups):
        return  # sizes of every kind, and not a few units
    for small, large in pairwise(groups):
        smaller, larger = ([cells[site] for site in group] for group in (small, large))
        if _fault(pool(larger), smaller) and _fault(pool(smaller), larger):
            raise InputError(
                f'Column "{name}" is typically {sizes[small[0]]:.3g} at {quoted(small)} but '
                f"{sizes[large[0]]:.3g} at {quoted(large)}, as if in other units, and no "
                "majority says which is right. Convert one, or give a schema. If the sites really "
                "are that different, name the column in protect."
            )
