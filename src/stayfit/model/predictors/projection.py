"""Linear maps of the features: as components that trees read, or as the whole model."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from stayfit.model.predictors import Predictor
from stayfit.model.predictors.trees import LinkFunction, to_scores


@dataclass(frozen=True, eq=False)
class LinearMap:
    """Sums of one term per feature. Each array's last axis is the outputs."""

    centre: np.ndarray  # per feature
    slopes: np.ndarray  # per feature: the weight of its distance from the centre
    blanks: np.ndarray  # per feature: its term where it is missing
    coded: tuple[int, ...]  # the features that hold level codes,
    tables: tuple[np.ndarray, ...]  # and for each, the term of every code
    offset: np.ndarray

    def apply(self, features: np.ndarray) -> np.ndarray:
        blank = np.isnan(features)
        total = np.where(blank, 0, features - self.centre) @ self.slopes + blank @ self.blanks
        for feature, table in zip(self.coded, self.tables, strict=True):
            known = ~blank[:, feature]
            total[known] += table[features[known, feature].astype(int)]
        return total + self.offset


@dataclass(frozen=True, eq=False)
class Projected(Predictor):
    """Trees on the principal components or factors of the features."""

    kind: ClassVar[str] = "projected"
    projection: LinearMap
    trees: Predictor

    def predict(self, features: np.ndarray) -> np.ndarray:
        return self.trees.predict(self.projection.apply(features))

    def check(self, features: int) -> None:
        self.trees.check(self.projection.apply(np.zeros((1, features))).shape[1])


@dataclass(frozen=True, eq=False)
class Linear(Predictor):
    """A linear model, whose raw output ``link`` relates to the score."""

    kind: ClassVar[str] = "linear"
    terms: LinearMap
    link: LinkFunction

    def predict(self, features: np.ndarray) -> np.ndarray:
        raw = self.terms.apply(features)
        return to_scores(raw if self.link == "softmax" else raw[:, 0], self.link)
