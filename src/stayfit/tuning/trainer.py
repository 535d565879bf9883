"""Training with one set of hyperparameters: one model for all domains, or one for each."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from stayfit.learning.boosting import BINNING, Booster, Rows
from stayfit.model.outcome import Outcome
from stayfit.model.predictors import Predictor
from stayfit.model.predictors.domains import PerDomain
from stayfit.model.predictors.trees import Trees
from stayfit.tuning.learner import fit_learner

SEARCH_RATE, SEARCH_ROUNDS = 0.2, 200  # trials learn fast; the delivered model takes its time
MAX_STEP = 2.0  # bounds a leaf of a rare class, where Newton's step would overshoot
DOMAIN_ROWS, DOMAIN_EVENTS = 300, 20  # what a domain needs for a model of its own


@dataclass(frozen=True, eq=False)
class Clock:
    """When boosting must stop: at a deadline, or once ``stopped`` has an item."""

    deadline: float = float("inf")  # on time.time(), which a cluster's machines share
    stopped: list[bool] = field(default_factory=list)

    @property
    def left(self) -> float:
        return 0.0 if self.stopped else self.deadline - time.time()

    def __call__(self, state: Any) -> None:
        if self.left <= 0:
            from lightgbm.callback import EarlyStopException

            raise EarlyStopException(state.iteration, state.evaluation_result_list or [])


@dataclass(frozen=True, eq=False)
class Trainer:
    """All that is the same in every fit. Rows come oldest first."""

    outcome: Outcome
    categorical: np.ndarray
    directions: np.ndarray
    seed: int
    learner: Any = None
    domain: int | None = None  # the feature by which each domain gets its own model
    hidden: bool = False  # whether that feature serves only to choose the model
    sharing: int = 1

    def fit(
        self,
        train: Rows,
        params: Mapping[str, Any],
        validation: Rows | None = None,
        clock: Clock | None = None,
        give_up: Callable[[Predictor, np.ndarray], bool] = lambda part, rows: False,
    ) -> Predictor | None:
        """Fit, or give up after a domain: ``give_up`` sees its model and its validation rows.

        With ``validation`` boosting stops at its best round, and otherwise at ``params["rounds"]``.
        """
        if self.domain is None:
            return self._fit_one(train, params, validation, clock)
        values, parts = [], []
        rounds = params.get("domain_rounds", {})
        for value, rows in self._domains(train):
            held = (
                np.flatnonzero(validation.features[:, self.domain] == value) if validation else ()
            )
            checks = validation.take(held) if validation and len(held) >= DOMAIN_EVENTS else None
            own = {"rounds": rounds[str(value)]} if str(value) in rounds else {}
            own = {"rounds": SEARCH_ROUNDS // 3} if validation and not checks else own
            values.append(value)
            parts.append(self._fit_one(train.take(rows), {**params, **own}, checks, clock))
            if checks and give_up(parts[-1], np.asarray(held)):
                return None
        pooled = self._fit_one(train, params, validation, clock)
        return PerDomain(self.domain, tuple(values), tuple(parts), pooled)

    def _domains(self, train: Rows) -> Iterator[tuple[float, np.ndarray]]:
        """The domains with enough rows for a model, largest first. Code 0 pools the rare ones."""
        cells = train.features[:, self.domain]
        values, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
        for value in values[np.argsort(-counts, kind="stable")][: (counts >= DOMAIN_ROWS).sum()]:
            rows = np.flatnonzero(cells == value)
            events = (
                np.sort(np.bincount(train.y[rows], minlength=2))[-2]
                if self.outcome.classes
                else len(rows)
            )
            if events >= DOMAIN_EVENTS and (value or not self.categorical[self.domain]):
                yield float(value), rows

    def _fit_one(
        self, train: Rows, params: Mapping[str, Any], validation: Rows | None, clock: Clock | None
    ) -> Predictor:
        params = dict(params)
        params.pop("domain_rounds", None)
        if self.hidden:
            features = train.features.copy()
            features[:, self.domain] = 0
            train = replace(train, features=features)
        if self.learner is not None:
            return fit_learner(
                self.learner,
                params,
                train,
                self.outcome,
                self.categorical,
                self.directions,
                self.seed,
            )
        if recency := params.pop("recency", 0):
            weight = np.exp(np.linspace(-recency, 0, len(train.y)))
            weight = weight if train.weight is None else weight * train.weight
            train = replace(train, weight=weight / weight.mean())
        defaults = {"learning_rate": SEARCH_RATE, "bagging_freq": 1}
        defaults |= {"max_delta_step": MAX_STEP} if self.outcome.classes else {}
        rounds = params.pop("rounds", SEARCH_ROUNDS)
        booster = Booster(
            train,
            self.outcome,
            self.categorical,
            self.directions,
            validation,
            self.seed,
            self.sharing,
            {name: params[name] for name in BINNING if name in params},
        )
        return booster.fit(defaults | params, rounds=rounds, callbacks=[clock] if clock else [])


def fitted_rounds(predictor: Predictor, factor: float = 1.0) -> dict[str, Any]:
    """The parameters that repeat a fit's number of rounds, times a factor, without validation."""
    if isinstance(predictor, PerDomain):
        rounds = [fitted_rounds(part, factor).get("rounds") for part in predictor.parts]
        own = {"domain_rounds": dict(zip(map(str, predictor.values), rounds, strict=True))}
        return pooled | own if (pooled := fitted_rounds(predictor.pooled, factor)) else {}
    if isinstance(predictor, Trees):
        return {
            "rounds": max(
                round(factor * len(predictor.forest.roots) / len(predictor.forest.offset)), 1
            )
        }
    return {}
