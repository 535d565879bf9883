"""Margins by which a model must clear its limits on the training rows, to keep them on new rows.

A margin is a number of standard errors. Part of it is for sampling, and part for the optimism of
a search that saw the same rows, which grows with the number of splits.
"""

import math
from dataclasses import replace

import numpy as np

from stayfit.evaluation.bounds import Design, estimate
from stayfit.rules.constraints import GAPS, Constraints
from stayfit.rules.sample import Sample

# Standard errors for sampling: in the training rows, and in the new ones.
SAMPLING = 2.0
# The optimism is so many standard errors times splits ** GROWTH, as measured on the development
# tables. A search that aims at a limit flatters it more than one that only lowers the loss.
AIMED, UNAIMED, OF_GAPS, GROWTH = 0.75, 0.55, 0.08, 0.75
# A rule's purity is one of many, each of which must hold.
OF_PURITY = 3.0


def standard_errors(name: str, splits: int, *, aimed: bool) -> float:
    """Return a constraint's margin in standard errors. `aimed`: the search knew the limits."""
    if name in GAPS:
        return SAMPLING + (OF_GAPS * splits**GROWTH if aimed else 0.0)
    return SAMPLING + (AIMED if aimed or name == "max_error" else UNAIMED) * splits**GROWTH


def margins(
    sample: Sample, predicted: np.ndarray, constraints: Constraints, splits: int, *, aimed: bool
) -> dict[str, float]:
    """Return the margin of each limit on the labels or numbers that a model predicts."""
    if constraints.holds_on == "training":
        return {}
    called, actual = predicted == sample.outcome.positive, sample.target == sample.outcome.positive
    everyone, errors = np.ones(len(sample), bool), {}
    weights, groups = sample.weights, sample.groups
    if constraints.max_error is not None and sample.classes:
        error = _of_share(constraints.max_error, weights)
        errors["max_error"] = error * _clustering(sample, predicted != sample.target, everyone)
    elif constraints.max_error is not None:
        error = _of_rmse(predicted - sample.target, weights)
        squares = (predicted - sample.target) ** 2
        errors["max_error"] = error * _clustering(sample, squares, everyone)
    if constraints.min_recall:
        # Calling every row positive has full recall on any rows.
        sure = called.all() and not splits
        error = 0.0 if sure else _of_share(constraints.min_recall, weights[actual])
        errors["min_recall"] = error * _clustering(sample, called, actual)
    if constraints.min_precision:
        among = called if called.any() else actual
        error = _of_share(constraints.min_precision, weights[among])
        errors["min_precision"] = error * _clustering(sample, actual, among)
    for name, among in ("max_parity_gap", everyone), ("max_recall_gap", actual):
        if getattr(constraints, name) is not None:
            error = _of_gap(called[among], weights[among], groups[among])
            errors[name] = error * _clustering(sample, called, among)
    return {
        name: error * standard_errors(name, splits, aimed=aimed) for name, error in errors.items()
    }


def purity_margin(constraints: Constraints, weights: np.ndarray) -> float:
    """Return by how much a rule whose rows have these weights must exceed `min_purity`."""
    if constraints.holds_on == "training" or not constraints.min_purity:
        return 0.0
    return OF_PURITY * _of_share(constraints.min_purity, weights)


def tightened(constraints: Constraints, by: dict[str, float]) -> Constraints:
    """Return the limits that a search must keep on the training rows."""
    limits = {}
    for name, margin in by.items():
        limit = getattr(constraints, name)
        limits[name] = (
            min(limit + margin, 1.0) if name.startswith("min") else max(limit - margin, 0)
        )
    return replace(constraints, **limits)


def _clustering(sample: Sample, values: np.ndarray, among: np.ndarray) -> float:
    """The factor by which clusters of alike rows widen the standard error of a mean."""
    if sample.clusters is None or not among.any():
        return 1.0
    design = Design(sample.weights, sample.clusters).take(among)
    (plain, _), (clustered, _) = estimate(values[among].astype(float), design).errors
    return max(clustered / plain, 1.0) if plain > 0 else 1.0


def _effective_rows(weights: np.ndarray) -> float:
    """Kish's number of equal rows that say as much as these weighted ones."""
    return float(weights.sum() ** 2 / (weights @ weights)) if len(weights) else 1.0


def _of_share(share: float, weights: np.ndarray) -> float:
    """The standard error of a share that is just at its limit. It is never under one row."""
    rows = _effective_rows(weights)
    return math.sqrt(max(share * (1 - share), 1 / rows) / rows)


def _of_rmse(errors: np.ndarray, weights: np.ndarray) -> float:
    """The standard error of a root mean square, by the delta method."""
    mean = np.average(errors**2, weights=weights)
    variance = np.average((errors**2 - mean) ** 2, weights=weights) / _effective_rows(weights)
    return math.sqrt(variance / mean) / 2 if mean else 0.0


def _of_gap(called: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> float:
    """The standard error of the gap between the two smallest groups."""
    sizes = sorted(_effective_rows(weights[groups == group]) for group in np.unique(groups))
    if len(sizes) < 2:
        return 0.0
    rate = np.average(called, weights=weights)
    return math.sqrt(rate * (1 - rate) * (1 / sizes[0] + 1 / sizes[1]))
