"""Results by audited group, such as sex or age, with 95% intervals."""

import math
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from stayfit.errors import InputError
from stayfit.evaluation.harms import group_harm, worse_groups
from stayfit.evaluation.pair import Groups, Pair
from stayfit.learning.labelled import Labelled
from stayfit.model.predictions import Predictions
from stayfit.report.blocks import show
from stayfit.table.cells import partition

MAX_GROUPS = 100
MAX_VALUES, RANGES = 10, 4  # a column with more different numbers is cut into so many ranges
REFERENCE_ROWS = 30  # a smaller group is often the most flagged by luck
Z = 1.959964

type Interval = tuple[
    np.ndarray, np.ndarray, np.ndarray
]  # by group: a figure, its low and its high


def audited_groups(rows: Labelled, name: str) -> Groups:
    series = rows.table.typed(name)
    if series.dtype.is_numeric() and series.n_unique() > MAX_VALUES:
        values = rows.table.values(name, "number")
        cuts = np.unique(np.nanquantile(values, np.arange(1, RANGES) / RANGES, method="lower"))
        ends = [show(cut) for cut in cuts]
        names = [f"up to {ends[0]}", *(f"over {a}, to {b}" for a, b in pairwise(ends))]
        names += [f"over {ends[-1]}", "(missing)"]
        ranges = np.searchsorted(np.append(cuts, np.inf), values)
        present, codes = np.unique(ranges, return_inverse=True)
        return [names[position] for position in present], codes
    names, codes = partition(series)
    if len(names) > MAX_GROUPS:
        raise InputError(
            f'The audited column "{name}" has {len(names):,} values; the limit is {MAX_GROUPS}. '
            "Use a coarser column."
        )
    return names, codes


def worse_audited(pair: Pair, margin: float) -> list[str]:
    """A sentence for each audited column with a group that clearly gets worse."""
    harms = []
    for name in pair.rows.roles.audit:
        groups = audited_groups(pair.rows, name)
        if worse := worse_groups(pair, groups[1], margin, len(pair.rows.roles.audit)):
            harms.append(group_harm(pair, groups, worse, f'Where "{name}" is'))
    return harms


def audit_table(pair: Pair, margin: float) -> pl.DataFrame | None:
    """A row for each audited group and model."""
    frames, audited = [], pair.rows.roles.audit
    for name in audited:
        names, codes = audited_groups(pair.rows, name)
        worse = np.isin(np.arange(len(names)), worse_groups(pair, codes, margin, len(audited)))
        for side, (role, model) in enumerate((("baseline", pair.old), ("candidate", pair.new))):
            columns: dict[str, Any] = {"column": name, "group": names, "model": role}
            columns |= {"rows": np.bincount(codes), "worse": worse & (role == "candidate")}
            columns["loss"] = pair.by_group(codes, pair.losses[side])
            for figure, interval in _figures(pair.rows, model, codes).items():
                columns |= dict(
                    zip((figure, f"{figure}_low", f"{figure}_high"), interval, strict=True)
                )
            frames.append(pl.DataFrame(columns, nan_to_null=True).with_row_index("place"))
    if not frames:
        return None
    both = [pl.concat(frames[i : i + 2], how="diagonal") for i in range(0, len(frames), 2)]
    return pl.concat([each.sort("place", maintain_order=True) for each in both]).drop("place")


def _figures(rows: Labelled, model: Predictions, codes: np.ndarray) -> dict[str, Interval]:
    outcome, y = rows.outcome, rows.y
    weight = np.ones(len(y)) if rows.weight is None else rows.weight
    if outcome.task == "multiclass":
        return {"accuracy": _share(model.decided == y, weight, codes)}
    if outcome.task == "regression":
        predicted = _mean(model.scores, weight, codes)
        figures = {"predicted": predicted, "error": _mean(np.abs(model.scores - y), weight, codes)}
        return figures | {"calibration": _mean(model.scores - y, weight, codes)}
    flagged, events = model.decided == outcome.positive, y == outcome.positive
    figures = {"flagged": _share(flagged, weight, codes)}
    figures["ratio"] = _ratio(figures["flagged"], np.bincount(codes))
    figures["recall"] = _share(flagged, weight * events, codes)
    figures["false_alarms"] = _share(flagged, weight * ~events, codes)
    if not model.labels_only:
        figures["calibration"] = _mean(outcome.chance(model.scores) - events, weight, codes)
    return figures


def _moments(values: np.ndarray, weight: np.ndarray, codes: np.ndarray) -> list[np.ndarray]:
    """By group: the mean, and the rows that its weights are worth. NaN where there are none."""
    total = np.bincount(codes, weight)
    total[total == 0] = math.nan
    squares = np.maximum(np.bincount(codes, weight**2), 1e-300)
    return [np.bincount(codes, weight * values) / total, total**2 / squares]


def _share(hits: np.ndarray, weight: np.ndarray, codes: np.ndarray) -> Interval:
    """Wilson's interval."""
    share, count = _moments(hits, weight, codes)
    centre = (share + Z**2 / (2 * count)) / (1 + Z**2 / count)
    reach = Z * np.sqrt(share * (1 - share) / count + Z**2 / (4 * count**2)) / (1 + Z**2 / count)
    return share, np.maximum(centre - reach, 0), np.minimum(centre + reach, 1)


def _mean(values: np.ndarray, weight: np.ndarray, codes: np.ndarray) -> Interval:
    average, count = _moments(values, weight, codes)
    variance = _moments((values - np.nan_to_num(average)[codes]) ** 2, weight, codes)[0]
    reach = Z * np.sqrt(variance / np.where(count > 1, count - 1, math.nan))
    return average, average - reach, average + reach


def _ratio(shares: Interval, sizes: np.ndarray) -> Interval:
    """Each share over the highest, with the two intervals combined on the scale of logarithms."""
    share, low, high = shares
    if not (share > 0).any():
        return share * math.nan, low * math.nan, high * math.nan
    large = (sizes >= REFERENCE_ROWS) & (share > 0)
    top = int(np.nanargmax(np.where(large, share, 0) if large.any() else share))
    ratio = share / share[top]
    others = np.arange(len(share)) != top
    with np.errstate(divide="ignore", invalid="ignore"):
        down = np.hypot(np.log(share / low), np.log(high[top] / share[top])) * others
        up = np.hypot(np.log(high / share), np.log(share[top] / low[top])) * others
        upper = np.where(share > 0, ratio * np.exp(up), high / low[top])
    return ratio, np.where(share > 0, ratio * np.exp(-down), 0), upper
