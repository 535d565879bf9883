"""Training rows as arrays, and the order of their features."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from stayfit.learning.boosting import Booster, Rows
from stayfit.model.outcome import Outcome
from stayfit.rules.costs import spread
from stayfit.table.schema import Schema

# The black box only has to rank the features, which a small one on a sample does.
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
    chances
        Rows by classes: a model's probabilities, which a single tree fits in place of `target`.
    """

    schema: Schema
    outcome: Outcome
    name: str
    matrix: np.ndarray
    target: np.ndarray
    weights: np.ndarray
    groups: np.ndarray
    chances: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.target)

    @property
    def classes(self) -> int:
        """The number of classes, or 0 for numbers."""
        return len(self.outcome.classes)

    @cached_property
    def mass(self) -> np.ndarray:
        """Rows by classes: how each row's weight is divided."""
        if self.chances is None:
            return spread(self.target, self.weights, self.classes)
        return self.chances * self.weights[:, None]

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
            chances=None if self.chances is None else self.chances[rows],
        )


def draw_rows(count: int, most: int, seed: int) -> np.ndarray:
    """Return at most `most` of `count` positions, at random and in order."""
    return np.sort(np.random.default_rng(seed).choice(count, min(count, most), replace=False))


def importances(sample: Sample, seed: int) -> np.ndarray:
    """Return each feature's share of the gain of a small boosted model."""
    count = len(sample.schema.features)
    if count < 2:
        return np.ones(count)
    rows, outcome = sample.take(draw_rows(len(sample), RANKING_ROWS, seed)), sample.outcome
    y = rows.target
    if outcome.task == "binary" and rows.chances is not None:
        y = rows.chances[:, 1]
    elif not outcome.classes:
        y = (y - y.mean()) / (y.std() or 1.0)
    booster = Booster(
        Rows(rows.matrix, y, rows.weights), outcome, rows.schema.categorical, seed=seed
    )
    params = RANKING_PARAMS | {"min_data_in_leaf": max(1, min(20, len(rows) // 10))}
    totals = booster.boost(params, max(1, RANKING_TREES // outcome.outputs)).gains
    return totals / (totals.sum() or 1.0)
