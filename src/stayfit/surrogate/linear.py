"""Least squares on a schema's features: linear students, and the terms of a projection."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from stayfit.explanation.explained import centred
from stayfit.learning.boosting import link_of
from stayfit.learning.scaling import standardise
from stayfit.model.predictors.projection import Linear, LinearMap
from stayfit.model.predictors.trees import CLIP, to_raw
from stayfit.surrogate.distillation import Distillation
from stayfit.table.schema import Schema

LINEAR_FIT = 0.99  # the share of its variance that a linear fit must explain in a linear teacher
_RIDGE = 1e-6  # per row: only enough to settle indicators that add up to one
_MAX_TERMS = 2000
_SHARPNESS = 10.0  # turns a decision value into log-odds that are near the teacher's bare labels


@dataclass(frozen=True, eq=False)
class DesignMatrix:
    """Features as terms: a standardised number, an indicator of each level, and one of blanks."""

    matrix: sparse.csc_array
    feature: np.ndarray  # Per term.
    level: np.ndarray  # Per term: a code, or one of the two below.
    centre: np.ndarray  # Per feature.
    scale: np.ndarray
    sizes: np.ndarray  # Per feature: how many codes it has, or 0 for a number.

    NUMBER, BLANK = -1, -2

    def as_map(self, weights: np.ndarray, offset: np.ndarray, positions: np.ndarray) -> LinearMap:
        """The map of the features at `positions` that has these weights (terms × outputs)."""
        slopes, blanks = np.zeros((2, len(self.centre), weights.shape[1]))
        for target, level in ((slopes, self.NUMBER), (blanks, self.BLANK)):
            target[self.feature[self.level == level]] = weights[self.level == level]
        coded = np.flatnonzero(self.sizes[positions])
        tables = (weights[(self.feature == j) & (self.level >= 0)] for j in positions[coded])
        slopes /= self.scale[:, None]
        arrays = self.centre[positions], slopes[positions], blanks[positions]
        return LinearMap(*arrays, tuple(coded.tolist()), tuple(tables), offset)


def design_of(features: np.ndarray, schema: Schema) -> DesignMatrix:
    """The terms of some rows that a schema has encoded."""
    sizes = np.array([len(c.levels) + 1 if c.kind == "text" else 0 for c in schema.columns])
    sizes = sizes[schema.owners]
    scores, centre, scale = standardise(features)
    blocks, terms = [], []
    for j, cells in enumerate(features.T):
        known = np.flatnonzero(~np.isnan(cells))
        if sizes[j]:
            entries = np.ones(len(known)), (known, cells[known].astype(int))
            blocks.append(sparse.csc_array(entries, shape=(len(cells), sizes[j])))
            terms += [(j, code) for code in range(sizes[j])]
        else:
            blocks.append(sparse.csc_array(scores[:, [j]]))
            terms.append((j, DesignMatrix.NUMBER))
        if len(known) < len(cells):
            blocks.append(sparse.csc_array(np.isnan(cells)[:, None], dtype=float))
            terms.append((j, DesignMatrix.BLANK))
    feature, level = np.array(terms).T
    return DesignMatrix(sparse.hstack(blocks, format="csc"), feature, level, centre, scale, sizes)


@dataclass(frozen=True, eq=False)
class LeastSquares:
    """Weighted fits of `targets` (rows × outputs) on any of a design's terms."""

    matrix: sparse.csc_array
    targets: np.ndarray
    shares: np.ndarray  # Row weights that add up to 1.

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        matrix, means = self.matrix, self.matrix.T @ self.shares
        if matrix.nnz > 0.1 * np.prod(matrix.shape):
            matrix = matrix.toarray()
        gram = matrix.T @ (matrix * self.shares[:, None]) - np.outer(means, means)
        deviations = self.targets - self.shares @ self.targets
        return np.asarray(gram), matrix.T @ (deviations * self.shares[:, None]), means

    def solve(self, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weights of all terms, zero but for those in the mask `terms`, and the offset."""
        gram, moments, means = self._moments
        weights = np.zeros(moments.shape)
        ridged = gram[np.ix_(terms, terms)] + _RIDGE * np.eye(terms.sum())
        weights[terms] = np.linalg.solve(ridged, moments[terms])
        return weights, self.shares @ self.targets - means @ weights

    def r_squared(self) -> float:
        """The adjusted share of the targets' variance that all the terms explain."""
        rows = np.count_nonzero(self.shares)
        terms = self.matrix.shape[1]
        weights, offset = self.solve(np.ones(terms, bool))
        missed = self.shares @ (self.targets - self.matrix @ weights - offset) ** 2
        spread = (self.shares @ (self.targets - self.shares @ self.targets) ** 2).sum()
        return 1 - missed.sum() / spread * rows / (rows - terms) if rows > terms and spread else 0.0


@dataclass(frozen=True, eq=False)
class LinearStudents:
    """Students of a linear teacher, which trees could only approximate."""

    design: DesignMatrix
    squares: LeastSquares
    distillation: Distillation

    def fit(self, positions: np.ndarray) -> Linear:
        fitted = self.squares.solve(np.isin(self.design.feature, positions))
        return Linear(self.design.as_map(*fitted, positions), link_of(self.distillation.outcome))


def linear_students(distillation: Distillation) -> LinearStudents | None:
    """None unless the teacher's raw output is linear in the features."""
    terms = sum(len(column.levels) + 2 for column in distillation.schema.columns)
    if distillation.is_lightgbm or distillation.directions.any() or terms > _MAX_TERMS:
        return None
    train = distillation.train
    link = link_of(distillation.outcome)
    explained = distillation.explained
    shares = np.ones(len(train.rows)) if train.rows.weight is None else train.rows.weight
    if explained.gives_margins:
        raw = _SHARPNESS * explained.outputs(explained.table)
    else:
        raw = to_raw(train.predicted.scores, link).reshape(len(shares), -1)
        if distillation.outcome.classes:  # Probabilities at 0 or 1 have lost their raw output.
            least = distillation.outcome.probabilities(train.predicted.scores).min(axis=1)
            shares = np.where(least > CLIP, shares, 0)
    if raw.shape[1] != distillation.outcome.outputs or not shares.any():
        return None
    design = design_of(train.features, distillation.schema)
    squares = LeastSquares(design.matrix, centred(raw), shares / shares.sum())
    return (
        LinearStudents(design, squares, distillation) if squares.r_squared() > LINEAR_FIT else None
    )


def project(
    features: np.ndarray, schema: Schema, values: np.ndarray, loadings: np.ndarray
) -> LinearMap:
    """Apply loadings (columns × components) of an explanation to the standardised columns.

    Each column becomes one standardised number: the linear fit of its `values` on it. That turns a
    column whose effect is negative around, and gives each level of text its mean effect.
    """
    design = design_of(features, schema)
    owners = schema.owners[design.feature]
    shares = np.full(len(features), 1 / len(features))
    weights = np.zeros((len(owners), loadings.shape[1]))
    for column in range(len(schema.columns)):
        own = design.matrix[:, owners == column]
        effects = values[:, column, [values[:, column].var(axis=0).argmax()]]
        slopes = LeastSquares(own, effects, shares).solve(np.ones(own.shape[1], bool))[0]
        weights[owners == column] = slopes / ((own @ slopes).std() or 1.0) * loadings[column]
    return design.as_map(weights, np.zeros(loadings.shape[1]), np.arange(features.shape[1]))
