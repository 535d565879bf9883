"""What is to be trained: the rows, the columns, the baseline and the options."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stayfit.errors import InputError
from stayfit.evaluation.baseline import ComparedModel
from stayfit.evaluation.inputs import TrainingInputs
from stayfit.learning.labelled import Labelled
from stayfit.learning.trainer import Trainer
from stayfit.model.predictions import Predictions
from stayfit.model.predictors.bag import FOLDS
from stayfit.options import Search
from stayfit.table.schema import Schema
from stayfit.tuning.objective import Objective, objective_for
from stayfit.tuning.plan import Plan

LEAVES = 200_000  # for each output. Scoring then takes about as long as default LightGBM's does
FEWEST_LEAVES = 200  # for each output, below which ten members cannot learn anything


@dataclass(frozen=True, eq=False)
class TrainingTask:
    """Positions past the history's end are those of the ``validation`` rows."""

    inputs: TrainingInputs
    plan: Plan
    schema: Schema
    search: Search
    seed: int
    validation: Labelled | None = None
    # The rows as the baseline will meet them in production, where a feed may be broken.
    as_served: Callable[[Labelled], Labelled] = lambda rows: rows
    intact: np.ndarray | None = None  # marks the history's rows in which no column is broken

    @property
    def rows(self) -> Labelled:
        return self.inputs.rows

    @property
    def baseline(self) -> ComparedModel | None:
        return self.inputs.baseline

    @cached_property
    def max_leaves(self) -> int:
        outputs, given = self.rows.outcome.outputs, self.search.max_leaves
        if given is not None and self.search.learner is not None:
            raise InputError("max_leaves counts LightGBM's leaves, so it cannot go with learner.")
        if given is not None and given < FEWEST_LEAVES * outputs:
            raise InputError(
                f"max_leaves must be at least {FEWEST_LEAVES * outputs:,}, not {given}."
            )
        return given or LEAVES * outputs

    @property
    def member_leaves(self) -> int:
        """The most leaves in one fold of the new bag, which gets half of all."""
        return self.max_leaves // 2 // FOLDS

    @cached_property
    def trainer(self) -> Trainer:
        rows, domain, hidden = self.rows, None, False
        if self.search.per_domain:
            name = str(rows.roles.domain)
            domain = int(self.schema.positions([name])[0])
            hidden = name in rows.roles.reserved
        encoded, ranks = rows.encode(self.schema), None
        if self.validation is not None:
            encoded = encoded.followed_by(self.validation.encode(self.schema))
        if rows.times is not None:
            ranks = np.searchsorted(np.sort(rows.times), rows.times)
            ranks = np.pad(ranks, (0, len(encoded.y) - len(ranks)), "maximum")
        return Trainer(
            encoded,
            self.schema,
            rows.outcome,
            rows.directions(self.schema),
            self.seed,
            ranks=ranks,
            learner=self.search.learner,
            domain=domain,
            hidden=hidden,
        )

    def held(self, positions: np.ndarray) -> Labelled:
        """Held-out rows."""
        if self.validation is None:
            return self.rows.take(positions)
        return self.validation.take(positions - len(self.rows))

    def answers(self, positions: np.ndarray, *, by_fold: bool) -> Predictions | None:
        """The baseline's predictions for held-out rows, with any fault replayed."""
        baseline = self.baseline if self.validation is None else self.inputs.test_baseline
        if baseline is None:
            return None
        folds = self.inputs.overlap.folds[positions] if by_fold else None
        return baseline.predict(self.as_served(self.held(positions)).table, folds)

    def objective(self, positions: np.ndarray, answers: Predictions | None) -> Objective:
        return objective_for(self.held(positions), answers, self.search, self.rows.domains[0])
