"""Weighted rules, with a constant or a linear formula in each."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from stayfit.model.predictors import Predictor
from stayfit.model.predictors.trees import LinkFunction, to_scores
from stayfit.threads import row_blocks

BLOCK_ROWS = 8192  # rows at a time, so that their table of rules stays in the cache


@dataclass(frozen=True, eq=False)
class Test:
    """Which rules admit each stretch of one feature.

    Stretch i ends at ``edges[i]``, inclusive. The last edge is infinite, and missing values come
    after it. ``admits`` is stretches by rules.
    """

    feature: int
    edges: np.ndarray
    admits: np.ndarray


@dataclass(frozen=True, eq=False)
class Slope:
    """One feature's coefficient in each rule, and the range to which that rule clips it."""

    feature: int
    fill: float
    coefficients: np.ndarray
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True, eq=False)
class WeightedRules(Predictor):
    """Rules whose weights sum to 1 on every row. ``values`` has an entry or a row for each."""

    kind: ClassVar[str] = "rules"
    tests: tuple[Test, ...]
    weights: np.ndarray
    values: np.ndarray
    link: LinkFunction
    slopes: tuple[Slope, ...] = ()

    def covers(self, features: np.ndarray) -> np.ndarray:
        """Rows by rules: whether the rule covers the row."""
        covered = np.ones((len(features), len(self.weights)), bool)
        for test in self.tests:
            covered &= test.admits.take(test.edges.searchsorted(features[:, test.feature]), axis=0)
        return covered

    def predict(self, features: np.ndarray) -> np.ndarray:
        raw = np.empty((len(features), *self.values.shape[1:]))
        for block in row_blocks(len(features), BLOCK_ROWS):
            raw[block] = self._raw(features[block])
        return to_scores(raw, self.link)

    def check(self, features: int) -> None:
        for test in self.tests:
            if len(test.admits) <= test.edges.searchsorted(np.nan):
                raise ValueError("a rule does not answer for every value")

    def _raw(self, features: np.ndarray) -> np.ndarray:
        weights = self.covers(features) * self.weights
        raw = weights @ self.values
        for slope in self.slopes:
            inputs = np.nan_to_num(features[:, [slope.feature]], nan=slope.fill)
            raw += (weights * np.clip(inputs, slope.low, slope.high)) @ slope.coefficients
        return raw
