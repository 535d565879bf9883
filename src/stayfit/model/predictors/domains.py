"""One predictor for each domain, and a pooled one for the rest.

It holds another library's learners, or trees of format 1. Other trees split on the domain instead.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from stayfit.model.predictors import Predictor


@dataclass(frozen=True, eq=False)
class PerDomain(Predictor):
    """A row whose ``feature`` is ``values[i]`` goes to ``parts[i]``; any other to ``pooled``."""

    kind: ClassVar[str] = "domains"
    feature: int
    values: tuple[float, ...]
    parts: tuple[Predictor, ...]
    pooled: Predictor

    def route(self, features: np.ndarray) -> Iterator[tuple[Predictor, np.ndarray]]:
        """Each predictor with the positions of its rows, the pooled one first."""
        found, index = np.unique(features[:, self.feature], return_inverse=True)
        numbers = {value: number for number, value in enumerate(self.values, 1)}
        owner = np.array([numbers.get(value, 0) for value in found], int)[index]
        ends = np.cumsum(np.bincount(owner, minlength=len(self.parts) + 1))
        groups = np.split(np.argsort(owner, kind="stable"), ends[:-1])
        for part, rows in zip((self.pooled, *self.parts), groups, strict=True):
            if len(rows):
                yield part, rows

    def predict(self, features: np.ndarray) -> np.ndarray:
        answers = [(rows, part.predict(features[rows])) for part, rows in self.route(features)]
        if not answers:
            return self.pooled.predict(features)
        scores = np.empty((len(features), *answers[0][1].shape[1:]))
        for rows, answer in answers:
            scores[rows] = answer
        return scores

    def check(self, features: int) -> None:
        if len(self.values) != len(self.parts):
            raise ValueError("the domains and their models differ in number")
        for part in (self.pooled, *self.parts):
            part.check(features)
        rows = np.outer([0, np.nan], np.ones(features))
        if len({part.predict(rows).shape for part in (self.pooled, *self.parts)}) > 1:
            raise ValueError("the domains' models give different scores")
