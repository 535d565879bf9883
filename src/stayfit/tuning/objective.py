"""The objective: improved rows less a penalty for regressed ones, summed over the domains."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stayfit.comparison.changes import Yardstick
from stayfit.errors import InputError, suggestion
from stayfit.learning.metrics import mean, row_losses
from stayfit.model.outcome import Outcome
from stayfit.options import Search
from stayfit.table.cells import Matcher


@dataclass(frozen=True, eq=False)
class Objective:
    """Scores predictions for the validation rows. Without a baseline, only the loss counts."""

    y: np.ndarray
    outcome: Outcome
    weight: np.ndarray
    names: Sequence[str]
    codes: np.ndarray  # each row's domain
    search: Search
    baseline: Yardstick | None
    stable: np.ndarray  # the rows on which a model repeats itself when it is trained again

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.codes, self.weight, len(self.names))

    @cached_property
    def domain_weights(self) -> np.ndarray:
        """They sum to 1. A domain that is given no weight keeps its share of the rows."""
        shares = self.sizes / self.sizes.sum()
        weights = by_domain(self.search.domain_weights or {}, self.names, shares, "domain_weights")
        weights = weights * (self.sizes > 0)
        if not weights.sum():
            raise InputError("domain_weights gives no weight to any domain with validation rows.")
        return weights / weights.sum()

    @cached_property
    def acceptable(self) -> np.ndarray:
        given, none = self.search.acceptable_regression, np.zeros(len(self.names))
        if isinstance(given, Mapping):
            return by_domain(given, self.names, none, "acceptable_regression")
        return none + given

    def shares(self, values: np.ndarray) -> np.ndarray:
        """A value's weighted mean in each domain."""
        totals = np.bincount(self.codes, values * self.weight, len(self.names))
        return totals / np.maximum(self.sizes, 1e-300)

    def average(self, values: np.ndarray) -> float:
        """A value's mean, with each domain counting by its weight."""
        return float(self.shares(values) @ self.domain_weights)

    def value(self, improved: np.ndarray, regressed: np.ndarray) -> float:
        """Σ weight × (I - penalty × R) over the domains, with unstable rows left out."""
        harm = self.harm(regressed * self.stable)
        return self.average(improved * self.stable) - self.search.penalty * harm

    def harm(self, regressed: np.ndarray) -> float:
        """Σ weight × R over the domains, less what is acceptable in each."""
        harms = self.shares(regressed)
        if self.search.hinge:
            harms = np.maximum(harms - self.acceptable, 0)
        else:
            harms = np.where(harms < self.acceptable, 0, harms)
        return float(harms @ self.domain_weights)

    def loss(self, scores: np.ndarray) -> float:
        return self.average(row_losses(self.y, scores, self.outcome))

    def measure(self, scores: np.ndarray) -> dict[str, float]:
        """A model's row in the table of trials."""
        if self.baseline is None:
            return {"loss": self.loss(scores)}
        improved, regressed = self.baseline.changes(self.baseline.outcome.decide(scores))
        return {
            "loss": self.loss(scores),
            "improved": mean(improved, self.weight),
            "regressed": mean(regressed, self.weight),
            "regressed_stable": mean(regressed & self.stable, self.weight),
            "objective": self.value(improved, regressed),
        }


def by_domain(
    given: Mapping[str, float], names: Sequence[str], default: np.ndarray, option: str
) -> np.ndarray:
    """An option's number for each domain."""
    numbers, matcher = default.astype(float), Matcher(names)
    for name, number in given.items():
        if (position := matcher.find(name)) is None:
            raise InputError(
                f'{option} names "{name}", which is no domain. {suggestion(name, names)}'
            )
        numbers[position] = number
    return numbers
