"""What a search settles on, from which a model can be fitted on any rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from stayfit.learning.boosting import link_of
from stayfit.model.predictors import Predictor
from stayfit.model.predictors.held import Anchor, Held, Tie
from stayfit.tuning.anchor import trimmed
from stayfit.tuning.search import CLOSING_FITS, Searcher
from stayfit.tuning.task import Task
from stayfit.tuning.trainer import SEARCH_RATE, fitted_rounds
from stayfit.tuning.trials import Attempt

SLOWER = 3.5  # the delivered model learns this much more slowly than a trial, for as much longer
LONGER = 1.4  # and longer still: a fast trial stops early, at the first lull in a noisy loss
STEADY_ROUNDS = 0.9, 2.0  # of the baseline's rounds: one odd period can stop boosting far too soon


@dataclass(frozen=True, eq=False)
class Recipe:
    """The chosen trial and its tie."""

    task: Task
    searcher: Searcher
    chosen: int  # the trial
    anchor: Anchor | None
    tie: Tie

    @property
    def attempt(self) -> Attempt:
        return self.searcher.attempts[self.chosen]

    @cached_property
    def params(self) -> dict[str, Any]:
        """The chosen trial's, with the rate and rounds of the delivered model."""
        params = self.searcher.plan.settings(self.searcher.records[self.chosen]["params"])
        slower, longer = (1, 1) if self.task.search.space else (SLOWER, LONGER)
        rounds = fitted_rounds(self.searched, slower * longer)
        before = self.task.inherited.get("rounds")
        if before and rounds and self.task.rows.times is not None and not self.chosen:
            rounds["rounds"] = round(
                float(np.clip(rounds["rounds"] / before, *STEADY_ROUNDS)) * before
            )
        return ({"learning_rate": SEARCH_RATE / slower} if rounds else {}) | params | rounds

    @property
    def searched(self) -> Predictor:
        """The chosen trial's own model."""
        assert self.attempt.predictor is not None
        return self.attempt.predictor

    def fit(self, rows: np.ndarray) -> Predictor:
        """The tied model, trained on these positions, oldest first."""
        train = self.task.rows.encode(self.task.schema, rows)
        return self.tied(self.task.trainer.fit(train, self.params) or self.searched)

    def fit_in_time(self, rows: np.ndarray) -> Predictor:
        """``fit``, unless time is up or the search was interrupted: then the trial's own model."""
        scale = len(rows) / len(self.searcher.crew.bench.train.y)
        needed = (CLOSING_FITS - 1) * self.attempt.seconds * scale
        return self.fit(rows) if self.searcher.clock.left > needed else self.tied(self.searched)

    def tied(self, main: Predictor) -> Predictor:
        if self.anchor is None or not (self.tie.blend or self.tie.reach):
            return main
        return Held(main, trimmed(self.anchor, main), self.tie, link_of(self.task.rows.outcome))
