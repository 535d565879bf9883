"""Training rows as arrays, and the order of their features."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from stayfit.learning.boosting import Booster, Rows
from stayfit.learning.scaling import standardise
from stayfit.learning.splits import random_rows
from stayfit.model.outcome import Outcome
from stayfit.rules.costs import one_hot
from stayfit.table.schema import Schema

SMALL_ROWS = 1_000  # a table up to this size is full of ties, and easily overfitted
# The boosted model only has to rank the features, which a small one on a sample does.
RANKING_ROWS = 8_000
RANKING_TREES = 24
RANKING_PARAMS = {"num_leaves": 16, "learning_rate": 0.3, "feature_fraction": 0.7}


@dataclass(frozen=True)
class Sample:
    """Encoded rows with their targets.

    Attributes
    ----------
    name, target
        The target's name, and its class positions or values.
    weights
        Above 0, and 1 on average.
    groups
        Each row's level of the sensitive column.
    probabilities
        Rows by classes: a model's probabilities, which a single tree fits in place of `target`.
    clusters
        Each row's value of the `group` column, such as its customer, if there is one.
    """

    schema: Schema
    outcome: Outcome
    name: str
    matrix: np.ndarray
    target: np.ndarray
    weights: np.ndarray
    groups: np.ndarray
    probabilities: np.ndarray | None = None
    clusters: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.target)

    @property
    def classes(self) -> int:
        """The number of classes, or 0 for numbers."""
        return len(self.outcome.classes)

    @cached_property
    def mass(self) -> np.ndarray:
        """Rows by classes: how each row's weight is divided."""
        if self.probabilities is None:
            return one_hot(self.target, self.weights, self.classes)
        return self.probabilities * self.weights[:, None]

    def column(self, position: int) -> str:
        """Return the user's column behind a feature."""
        return self.schema.names[self.schema.owners[position]]

    def take(self, rows: np.ndarray) -> Sample:
        """Return some of the rows."""
        weights = self.weights[rows]
        return replace(
            self,
            matrix=self.matrix[rows],
            target=self.target[rows],
            weights=weights / weights.mean(),
            groups=self.groups[rows],
            probabilities=None if self.probabilities is None else self.probabilities[rows],
            clusters=None if self.clusters is None else self.clusters[rows],
        )


def importances(sample: Sample, seed: int) -> np.ndarray:
    """Return each feature's share of the gain of a small boosted model."""
    count = len(sample.schema.features)
    if count < 2:
        return np.ones(count)
    rows = sample.take(random_rows(len(sample), RANKING_ROWS, seed))
    outcome = sample.outcome
    y = rows.target
    if outcome.task == "binary" and rows.probabilities is not None:
        y = rows.probabilities[:, 1]
    elif not outcome.classes:
        y = standardise(y).scores
    booster = Booster(
        Rows(rows.matrix, y, rows.weights), outcome, rows.schema.categorical, seed=seed
    )
    params = RANKING_PARAMS | {"min_data_in_leaf": max(1, min(20, len(rows) // 10))}
    totals = booster.boost(params, max(1, RANKING_TREES // outcome.outputs)).gains
    return totals / (totals.sum() or 1.0)
