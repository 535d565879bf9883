"""The objective: improved rows less a penalty for regressed ones, summed over the domains."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from stayfit.errors import InputError, suggestion
from stayfit.evaluation.changes import BaselineErrors, baseline_errors, telling_threshold
from stayfit.evaluation.cutoffs import cutoffs_for
from stayfit.learning.boosting import link_of
from stayfit.learning.labelled import Labelled
from stayfit.learning.metrics import mean, row_losses
from stayfit.model.outcome import Outcome
from stayfit.model.predictions import Predictions
from stayfit.model.predictors.bag import raw_to_scores
from stayfit.options import Search
from stayfit.table.cells import Matcher


@dataclass(frozen=True, eq=False)
class Objective:
    """Scores predictions for some held-out rows. Without a baseline, only the loss counts."""

    y: np.ndarray
    outcome: Outcome
    weight: np.ndarray
    names: Sequence[str]
    codes: np.ndarray  # each row's domain
    search: Search
    baseline: BaselineErrors | None
    stable: np.ndarray  # the rows on which a model repeats itself when it is trained again
    exposure: np.ndarray | None = None
    above: tuple[np.ndarray, ...] = ()  # for each band's cut-off and the top list, the baseline's

    def scores(self, raw: np.ndarray) -> np.ndarray:
        """A bag's raw output for these rows, as scores."""
        scores = raw_to_scores(raw, link_of(self.outcome))
        scores = scores if self.outcome.floor is None else np.maximum(scores, self.outcome.floor)
        return scores if self.exposure is None else scores * self.exposure

    def crossings(self, scores: np.ndarray) -> Iterator[tuple[float, np.ndarray, np.ndarray]]:
        """For each of those cut-offs: its value, the rows above it, and the rows that crossed."""
        cuts = cutoffs_for(scores, self.outcome) if self.above else []
        for cut, before in zip(cuts, self.above, strict=True):
            after = self.outcome.ranking(scores) >= cut
            yield cut, after, after != before

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.codes, self.weight, len(self.names))

    @cached_property
    def domain_weights(self) -> np.ndarray:
        """They sum to 1. A domain that is given no weight keeps its share of the rows."""
        shares = self.sizes / self.sizes.sum()
        weights = by_domain(self.search.domain_weights or {}, self.names, shares, "domain_weights")
        if not weights.any():
            raise InputError("domain_weights gives no weight to any domain.")
        weights = weights * (self.sizes > 0)
        return weights / weights.sum() if weights.sum() else shares

    @cached_property
    def acceptable(self) -> np.ndarray:
        given = self.search.acceptable_regression
        none = np.zeros(len(self.names))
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
        """Σ weight × (I - penalty × R) over the domains."""
        return self.average(improved) - self.search.penalty * self.harm(regressed)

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
        gains, harms = improved.astype(float), regressed.astype(float)
        for cut, above, crossed in self.crossings(scores):
            belongs = self.y == self.outcome.positive if self.outcome.classes else self.y >= cut
            gains = gains + crossed * (above == belongs)
            harms = harms + crossed * (above != belongs)
        return {
            "loss": self.loss(scores),
            "improved": mean(improved, self.weight),
            "regressed": mean(regressed, self.weight),
            "regressed_stable": mean(regressed & self.stable, self.weight),
            "objective": self.value(gains * self.stable, harms * self.stable),
        }

    def cost(self, measured: Mapping[str, float]) -> float:
        """What the search lowers, from what ``measure`` gave."""
        return -measured["objective"] if self.steers else measured["loss"]

    @property
    def steers(self) -> bool:
        return self.search.steer == "objective" and self.baseline is not None

    def only(self, rows: np.ndarray) -> Objective:
        """The objective with no weight on the rows that are not marked."""
        return replace(self, weight=self.weight * rows)


def objective_for(
    rows: Labelled, answers: Predictions | None, search: Search, domains: Sequence[str]
) -> Objective:
    """The objective on these rows, against the baseline's ``answers``, with every row stable.

    ``domains`` are those of the whole history, which options may name.
    """
    errors, above, outcome = None, (), rows.outcome
    if answers is not None:
        counted = telling_threshold(rows.y, rows.outcome, answers)
        decided = answers.decided if counted == rows.outcome else counted.decide(answers.scores)
        errors = baseline_errors(rows.y, counted, decided, rows.domains[1])
        if outcome.task != "multiclass" and not answers.labels_only:
            cuts = cutoffs_for(answers.scores, outcome, answers.bands)
            above = tuple(outcome.ranking(answers.scores) >= cut for cut in cuts)
    names, codes = rows.domains
    found = Matcher(names)
    names = [*names, *(name for name in domains if found.find(name) is None)]
    weight = np.ones(len(rows)) if rows.weight is None else rows.weight
    stable = np.ones(len(rows), bool)
    exposure = rows.exposure if outcome.exposure else None
    objective = Objective(
        rows.y, outcome, weight, names, codes, search, errors, stable, exposure, above
    )
    objective.value(stable, stable)  # refuses a misspelt domain before the search, not after
    return objective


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
