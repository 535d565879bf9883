"""Counterfactuals: for each row, a small standardised move that flips its label."""

from collections.abc import Callable
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl
from sklearn.metrics import pairwise_distances_argmin
from sklearn.metrics.pairwise import pairwise_kernels

from stayfit.errors import InputError
from stayfit.explanation.explained import Explained
from stayfit.explanation.features import prepare, prepared_matrix
from stayfit.explanation.result import Attributions
from stayfit.learning.scaling import standardise
from stayfit.model.adapters.stages import dense

type Function = Callable[[np.ndarray], np.ndarray]
type Margin = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]

_STEPS = 12  # projections onto the boundary's tangent; a linear model needs one
_LONGEST_STEP = 1.0  # in standard deviations, at first: far from its vectors a kernel is flat
_HALVINGS = 10
_NUDGE = 1e-3  # of a standard deviation: large enough for columns in single precision
_OVERSHOOT = 1e-5  # past the boundary, so that rounding cannot undo the flip
_LEVELS = 10  # most common levels of a text column that are tried


def counterfactuals(explained: Explained) -> Attributions:
    """Each row's move, for a support vector machine or any other linear classifier."""
    learner, view = explained.stages.learner, explained.numeric
    if not explained.scorer.classes or not (
        hasattr(learner, "support_vectors_") or hasattr(learner, "coef_")
    ):
        raise InputError(
            "Counterfactuals need a support vector machine or a linear classifier, not a "
            f'{type(learner).__name__}. Use method="shap" or method="lime".'
        )
    fixed = np.isin(np.arange(len(view.names)), list(view.levels))
    scale = standardise(view.matrix).scales

    def prepared(matrix: np.ndarray) -> np.ndarray:
        return prepared_matrix(explained, view.rows(matrix))

    def label(matrix: np.ndarray) -> np.ndarray:
        features = prepare(explained, view.rows(matrix))
        with explained.scorer.blamed(explained.table.name):
            return np.searchsorted(learner.classes_, learner.predict(features))

    own_margin = svm_margin(learner)

    def margin(matrix: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        features = prepared(matrix)
        lead, slopes = own_margin(features, labels)
        if not explained.stages.steps:
            return lead, slopes
        # The chain rule, through the steps that prepare features.
        gradient = np.zeros(matrix.shape)
        for column in np.flatnonzero(~fixed):
            step = _NUDGE * scale[column]
            nudged = matrix.copy()
            nudged[:, column] += step
            gradient[:, column] = np.sum(slopes * (prepared(nudged) - features), axis=1) / step
        return lead, gradient

    moved = smallest_moves(label, margin, view.matrix, scale, fixed)
    found = ~np.isnan(moved).all(axis=1, keepdims=True)
    values = np.where(found, standardised_moves(view.matrix, moved, scale, fixed), 0)
    rows = pl.DataFrame(view.cells(moved))
    return Attributions(values[:, :, None], np.zeros(1), "standard deviations", moved=rows)


def smallest_moves(
    label: Function, margin: Margin, rows: np.ndarray, scale: np.ndarray, discrete: np.ndarray
) -> np.ndarray:
    """The nearest rows found that `label` gives another label. NaN where there is none.

    `margin(rows, labels)` gives each row's lead over the nearest other class, and its gradient.
    A number's move counts in units of `scale`, and another level of a `discrete` column as 1.
    """
    labels = label(rows)
    best, sizes = np.full(rows.shape, np.nan), np.full(len(rows), np.inf)

    def offer(which: np.ndarray, moved: np.ndarray) -> None:
        size = np.linalg.norm(standardised_moves(rows[which], moved, scale, discrete), axis=1)
        better = np.flatnonzero(size < sizes[which])
        if len(better):
            better = better[label(moved[better]) != labels[which[better]]]
            best[which[better]], sizes[which[better]] = moved[better], size[better]

    _follow_gradient(margin, rows, labels, np.where(discrete, 0, scale), offer)
    for column in np.flatnonzero(discrete):
        levels, counts = np.unique(rows[:, column], return_counts=True)
        for level in levels[np.argsort(-counts)[:_LEVELS]]:
            far = np.flatnonzero((sizes > 1) & (rows[:, column] != level))
            offer(far, np.where(np.arange(rows.shape[1]) == column, level, rows[far]))
    stuck = np.flatnonzero(np.isinf(sizes))
    if len(stuck) and len(np.unique(labels)) > 1:
        points = np.where(discrete, 0, np.nan_to_num(rows / scale))
        goals = rows[_nearest_unlike(points, labels, stuck)]
        offer(stuck, _bisect(label, rows[stuck], goals, labels[stuck], discrete))
    return best


def standardised_moves(
    rows: np.ndarray, moved: np.ndarray, scale: np.ndarray, discrete: np.ndarray
) -> np.ndarray:
    """How far each cell moved. To change a level, or to fill or empty a cell, counts as 1."""
    same = (rows == moved) | (np.isnan(rows) & np.isnan(moved))
    return np.where(same, 0, np.where(discrete, 1, np.nan_to_num((moved - rows) / scale, nan=1)))


def _follow_gradient(
    margin: Margin,
    rows: np.ndarray,
    labels: np.ndarray,
    scale: np.ndarray,
    offer: Callable[[np.ndarray, np.ndarray], None],
) -> None:
    """Again and again, take the point nearest the row on the boundary's tangent plane."""
    active, move = np.arange(len(rows)), np.zeros(rows.shape)
    for step in range(_STEPS):
        lead, gradient = margin(rows[active] + move * scale, labels[active])
        gradient = gradient * scale
        steepness = np.maximum(np.sum(gradient**2, axis=1), 1e-300)
        goal = gradient * ((np.sum(gradient * move, axis=1) - lead) / steepness)[:, None]
        distance = np.linalg.norm(goal - move, axis=1)
        settled = distance < _OVERSHOOT
        beyond = _OVERSHOOT * gradient / np.sqrt(steepness)[:, None]
        offer(active[lead < 0], (rows[active] + move * scale)[lead < 0])
        offer(active[settled], (rows[active] + (goal - beyond) * scale)[settled])
        # The last steps aim a little beyond the boundary, so that a curved one is crossed too.
        if step >= _STEPS - 5:
            goal *= 1 + 0.01 * 2.0 ** (step - _STEPS + 4)
        reach = np.minimum(1, _LONGEST_STEP * 1.5**step / np.maximum(distance, 1e-300))
        active, move = active[~settled], (move + (goal - move) * reach[:, None])[~settled]
        if not len(active):
            return


def _nearest_unlike(points: np.ndarray, labels: np.ndarray, which: np.ndarray) -> np.ndarray:
    nearest = np.empty(len(which), int)
    for label in np.unique(labels[which]):
        own = labels[which] == label
        others = np.flatnonzero(labels != label)
        nearest[own] = others[pairwise_distances_argmin(points[which[own]], points[others])]
    return nearest


def _bisect(
    label: Function, rows: np.ndarray, goals: np.ndarray, labels: np.ndarray, discrete: np.ndarray
) -> np.ndarray:
    """Walk back from goals that have another label, for as long as they keep one."""
    near = np.where(discrete | np.isnan(rows + goals), goals, rows)
    far = goals.copy()
    for _ in range(_HALVINGS):
        middle = (near + far) / 2
        flipped = label(middle) != labels
        far[flipped], near[~flipped] = middle[flipped], middle[~flipped]
    return far


def svm_margin(svm: Any) -> Margin:
    """A fitted classifier's margin and its gradient, in the space of its own features."""
    if hasattr(svm, "support_vectors_"):
        return _kernel_margin(svm)
    weights = dense(svm.coef_)
    intercepts = np.broadcast_to(svm.intercept_, len(weights))
    if len(weights) == 1:
        weights = np.vstack([0 * weights, weights])
        intercepts = np.append(0, intercepts)
    distances = np.linalg.norm(weights[:, None] - weights, axis=2)

    def margin(features: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scores = features @ weights.T + intercepts
        rows = np.arange(len(features))
        leads = scores[rows, labels, None] - scores
        far = distances[labels]
        rival = np.where(far > 0, leads / np.where(far > 0, far, 1), np.inf).argmin(axis=1)
        return leads[rows, rival], weights[labels] - weights[rival]

    return margin


def _kernel_margin(svm: Any) -> Margin:
    if svm.kernel not in ("linear", "rbf", "poly", "sigmoid"):
        raise InputError('Counterfactuals need a built-in kernel. Use method="lime" instead.')
    vectors = dense(svm.support_vectors_)
    pairwise = _one_against_one(svm)
    shape = {"gamma": svm._gamma, "degree": svm.degree, "coef0": svm.coef0}

    def margin(features: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        leads, gradients = np.empty(len(features)), np.empty(features.shape)
        for label in np.unique(labels):
            weights, intercepts = pairwise[label]
            own = np.flatnonzero(labels == label)
            for rows in np.array_split(own, 1 + len(own) * len(vectors) // 2_000_000):
                at = features[rows]
                kernel = pairwise_kernels(at, vectors, svm.kernel, filter_params=True, **shape)
                scores = kernel @ weights.T + intercepts
                leads[rows], chosen = scores.min(axis=1), weights[scores.argmin(axis=1)]
                pull = chosen * _kernel_slope(svm, kernel, at, vectors)
                gradients[rows] = pull @ vectors
                if svm.kernel == "rbf":
                    gradients[rows] -= pull.sum(axis=1, keepdims=True) * at
        return leads, gradients

    return margin


def _kernel_slope(
    svm: Any, kernel: np.ndarray, at: np.ndarray, vectors: np.ndarray
) -> np.ndarray | float:
    """The factor of each support vector in the gradient of its kernel."""
    if svm.kernel == "poly":
        return (
            svm.degree * svm._gamma * (svm._gamma * at @ vectors.T + svm.coef0) ** (svm.degree - 1)
        )
    if svm.kernel == "sigmoid":
        return svm._gamma * (1 - kernel**2)
    return 2 * svm._gamma * kernel if svm.kernel == "rbf" else 1.0


def _one_against_one(svm: Any) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each class, the weights and intercepts of its decisions against every other class."""
    count, dual = len(svm.classes_), dense(svm.dual_coef_)
    owner = np.repeat(np.arange(count), svm.n_support_)
    sign = -1 if count == 2 else 1  # With two classes, scikit-learn scores the second.
    table = np.zeros((count, count, len(owner) + 1))
    for pair, (a, b) in enumerate(combinations(range(count), 2)):
        weights = np.select([owner == a, owner == b], [dual[b - 1], dual[a]])
        table[a, b] = sign * np.append(weights, svm.intercept_[pair])
        table[b, a] = -table[a, b]
    against = (np.delete(table[own], own, axis=0) for own in range(count))
    return [(rows[:, :-1], rows[:, -1]) for rows in against]
