"""A number for each row that depends on its values alone, so that a split never changes.

Stored models rely on these numbers, so they must never change.
"""

import zlib
from collections.abc import Sequence

import numpy as np

from stayfit.table.cells import as_levels, fold, kind_of, to_values
from stayfit.table.kinds import TRUTH, is_text
from stayfit.table.table import Table


def row_hashes(table: Table, names: Sequence[str], *, exact: bool = False) -> np.ndarray:
    """A 64-bit hash of each row's canonical values, whatever the columns' order, case or dtype.

    Numbers are rounded to single precision, so that a trip through a file changes nothing, unless
    they must stay ``exact``, as a customer's number must.
    """
    hashes = np.zeros(len(table), np.uint64)
    for name in names:
        series = table.typed(name)
        kind = kind_of(series)
        if kind == "text" or (kind == "number" and is_text(series)):
            cells, index = as_levels(series)
            values = np.array([_as_number(cell) for cell in cells])[index]
        else:
            values = to_values(series, kind, table.zones.get(series.name))[0]
        with np.errstate(over="ignore"):
            values = values if exact or kind == "date" else values.astype(np.float32)
        bits = np.where(np.isnan(values), np.inf, values + 0.0).astype(float).view(np.uint64)
        hashes += _mix(bits + np.uint64(zlib.crc32(fold(name).encode())))
    return hashes


def numbered(hashes: np.ndarray) -> np.ndarray:
    """Hashes that tell the copies of a row apart by their order, which added rows do not change."""
    order = np.argsort(hashes, kind="stable")
    copy = np.empty(len(hashes), np.uint64)
    copy[order] = np.arange(len(hashes)) - np.searchsorted(hashes[order], hashes[order])
    return hashes + _mix(copy)


def to_unit(hashes: np.ndarray, seed: int) -> np.ndarray:
    """Hashes as numbers spread evenly from 0 to 1."""
    return (_mix(hashes + np.uint64(seed % 2**64)) >> np.uint64(11)) / 2.0**53


def _as_number(cell: object) -> float:
    key = fold(cell)
    try:
        return float(key) if key else np.nan
    except ValueError:
        return TRUTH[key] if key in ("true", "false", "yes", "no") else zlib.crc32(key.encode())


def _mix(bits: np.ndarray) -> np.ndarray:
    """The finaliser of SplitMix64."""
    bits = bits + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    return bits ^ (bits >> np.uint64(31))
