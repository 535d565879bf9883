"""Constraints across rules as linear rows, over what each rule counts and the label it gives."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from stayfit.rules import costs
from stayfit.rules.constraints import Constraints
from stayfit.rules.costs import Impurity, RuleCosts
from stayfit.rules.programs import SharedConstraints
from stayfit.rules.sample import Sample

# What a constraint's shortfall costs, in errors per row. It is low enough for the prices of the
# master program to guide the growth.
SLACK_PENALTY = 20.0
# Limits are tightened by this share of the rows, beyond the solver's tolerance.
SAFETY = 1e-6


def formulate(
    sample: Sample, constraints: Constraints, impurity: Impurity
) -> tuple[RuleCosts, SharedConstraints]:
    """Return a cost whose statistics count each class in each group, and the constraints on those.

    The rows' `usage` is constraints by labels by statistics.
    """
    classes, groups = sample.classes, sample.groups
    cell_of = groups * classes + sample.target
    cells = costs.one_hot(cell_of, sample.weights, (groups.max() + 1) * classes)
    rows = _linear_rows(
        constraints, cells.sum(axis=0).reshape(-1, classes), sample.outcome.positive
    )
    objective = costs.class_cost(sample.mass, impurity, cells)
    return replace(objective, prices=np.zeros(rows.usage.shape[1:])), rows


def _linear_rows(constraints: Constraints, mass: np.ndarray, positive: int) -> SharedConstraints:
    """Write the constraints over the statistics, in rows. `mass` is groups by classes."""
    groups, classes = mass.shape
    found = list(_rates(constraints, mass, positive))
    total = mass.sum()
    usage = np.zeros((len(found), classes, 1 + classes + mass.size))
    for row, (rate, _, _) in zip(usage, found, strict=True):
        cells = np.broadcast_to(rate, (classes, groups, classes))
        row[:, 1 + classes :] = total * cells.reshape(classes, -1)
    limits = np.array([total * (limit - SAFETY) for _, limit, _ in found])
    return SharedConstraints(
        usage, limits, np.array([SLACK_PENALTY * firmness for *_, firmness in found])
    )


def _rates(
    constraints: Constraints, mass: np.ndarray, positive: int
) -> Iterator[tuple[np.ndarray, float, float]]:
    """Yield what a row adds to a rate by its label, group and class; the limit; how firm it is."""
    label, group, actual = np.ogrid[: mass.shape[1], : mass.shape[0], : mass.shape[1]]
    called, is_positive = label == positive, actual == positive
    positives = max(mass[:, positive].sum(), 1e-12)
    if constraints.max_error is not None:
        # It yields first, so that a failure reads: with the rest kept, this much error is too much.
        yield (label != actual) / mass.sum(), constraints.max_error, 0.05
    if constraints.min_recall is not None:
        yield -1.0 * called * is_positive / positives, -constraints.min_recall, 1.0
    if constraints.min_precision:
        yield called * (constraints.min_precision - is_positive) / positives, 0.0, 1.0
        # Calling no row positive would meet the row above, but gives no precision at all.
        yield -1.0 * called * is_positive / positives, -0.5 / positives, 2 * mass.sum()
    gaps = (
        (constraints.max_parity_gap, called, mass.sum(axis=1)),
        (constraints.max_recall_gap, called * is_positive, mass[:, positive]),
    )
    for gap, counted, sizes in gaps:
        if gap is not None:
            for a, b in itertools.permutations(np.flatnonzero(sizes), 2):
                yield counted * ((group == a) / sizes[a] - (group == b) / sizes[b]), gap, 1.0
