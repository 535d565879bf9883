"""The search: Optuna proposes, the smooth loss steers, and it stops at convergence."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import optuna

from stayfit.errors import StayfitError
from stayfit.learning.metrics import row_losses
from stayfit.tuning.journal import Journal
from stayfit.tuning.objective import Objective
from stayfit.tuning.space import Space
from stayfit.tuning.trainer import Clock
from stayfit.tuning.trials import Attempt, Crew

PATIENCE, MIN_GAIN = 8, 0.005  # trials in a row that lower the loss by less than this share
MAX_TRIALS = 24
MAX_FAILURES = 12  # if the first this many trials all fail, so would the rest
RANDOM_TRIALS = 4  # before the sampler models the results; starting points count
FINALISTS, CLOSE = 3, 0.005  # the objective chooses among so many trials, this near the best loss
CLOSING_FITS = 6  # time that is kept for the last fit, in fits of the best trial


@dataclass(frozen=True, eq=False)
class Plan:
    """What is searched, and for how long."""

    space: Space
    starts: Sequence[Mapping[str, Any]]
    choices: Mapping[str, Sequence[Any]]
    trials: int | None
    journal: Journal | None
    seed: int

    def settings(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """A trial's parameters as the learner takes them."""
        return {n: self.choices[n][v] if n in self.choices else v for n, v in params.items()}


@dataclass(eq=False)
class Searcher:
    """The state of a search. Only the finalists' models are kept, so memory does not grow."""

    plan: Plan
    crew: Crew
    objective: Objective
    clock: Clock
    records: list[dict[str, Any]] = field(default_factory=list)
    attempts: dict[int, Attempt] = field(default_factory=dict)
    interrupted: bool = False

    def run(self, advance: Callable[..., None]) -> None:
        """Search until converged, out of trials or out of time. Ctrl-C keeps what is finished."""
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        try:
            self._search(advance)
        except KeyboardInterrupt:
            self.clock.stopped.append(True)
            self.interrupted = True
            if not self.attempts:
                raise
        finally:
            optuna.logging.set_verbosity(verbosity)
        if not self.attempts:
            raise StayfitError(f"Every trial failed. The last said: {self.records[-1]['error']}")

    @property
    def converged(self) -> bool:
        best, stale = np.inf, 0
        for record in self.records:
            gained = record["loss"] is not None and record["loss"] < best * (1 - MIN_GAIN)
            best, stale = (record["loss"], 0) if gained else (best, stale + 1)
        return best < np.inf and (stale >= PATIENCE or not self.plan.space)

    @property
    def finalists(self) -> list[dict[str, Any]]:
        """The best trials by loss, best first, and then the first trial, which they must beat."""
        ranked = sorted((r for r in self.records if r["loss"] is not None), key=lambda r: r["loss"])
        close = [r for r in ranked[:FINALISTS] if r["loss"] <= ranked[0]["loss"] * (1 + CLOSE)]
        return close + [r for r in ranked[len(close) :] if r["trial"] == 0]

    def _search(self, advance: Callable[..., None]) -> None:
        study, plan = optuna.create_study(), self.plan
        for record in plan.journal.resume() if plan.journal else []:
            self._learn(study, record)
            advance()
        self._refit_finalists()
        while size := self._wave_size():
            first = len(self.records)
            wave = [self._propose(study, number) for number in range(first, first + size)]
            attempts = self.crew.run([*map(plan.settings, wave)], self._best_losses(), self.clock)
            for params, attempt in zip(wave, attempts, strict=True):
                self._record(study, params, attempt)
                advance()

    def _wave_size(self) -> int:
        """Waves start at multiples of the width, so that a resumed search repeats a whole one."""
        count, width = len(self.records), self.crew.width
        limit = self.plan.trials or (MAX_TRIALS if self.plan.space else 1)
        if not self.attempts:
            limit = min(limit, MAX_FAILURES)
        else:
            settled = count % width == 0 and self.plan.trials is None and self.converged
            late = self.clock.left < (1 + CLOSING_FITS) * self.finalists[0]["seconds"]
            limit = count if settled or late else limit
        return max(min(width - count % width, limit - count), 0)

    def _propose(self, study: optuna.Study, number: int) -> dict[str, Any]:
        """A trial's parameters, which depend only on the seed and the waves before its own."""
        if number < len(self.plan.starts):
            return dict(self.plan.starts[number])
        seed = (self.plan.seed * 100_003 + number) % 2**32
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_TRIALS)
        known = optuna.create_study(sampler=sampler)
        known.add_trials(study.get_trials(deepcopy=False)[: number - number % self.crew.width])
        return known.ask(self.plan.space).params

    def _record(self, study: optuna.Study, params: dict[str, Any], attempt: Attempt) -> None:
        number = len(self.records)
        state = "failed" if attempt.error else "pruned" if attempt.scores is None else "complete"
        record: dict[str, Any] = {"trial": number, "state": state, "params": params, "loss": None}
        record |= {} if attempt.scores is None else self.objective.measure(attempt.scores)
        record |= {"seconds": attempt.seconds, "error": attempt.error}
        self._learn(study, record)
        attempts = self.attempts | {number: attempt}
        self.attempts = {
            r["trial"]: attempts[r["trial"]] for r in self.finalists if r["trial"] in attempts
        }
        if self.plan.journal and self.clock.left > 0:  # a trial that was cut short is run again
            self.plan.journal.append(record)

    def _learn(self, study: optuna.Study, record: dict[str, Any]) -> None:
        self.records.append(record)
        loss = np.inf if record["loss"] is None else record["loss"]
        study.add_trial(
            optuna.trial.create_trial(
                params=record["params"], distributions=self.plan.space, value=loss
            )
        )

    def _refit_finalists(self) -> None:
        """The journal holds no models."""
        finalists = self.finalists
        wave = [self.plan.settings(record["params"]) for record in finalists]
        for record, attempt in zip(finalists, self.crew.run(wave, None, self.clock), strict=True):
            if attempt.predictor is not None:
                self.attempts[record["trial"]] = attempt

    def _best_losses(self) -> np.ndarray | None:
        bench = self.crew.bench
        for attempt in self.attempts.values():
            return row_losses(bench.validation.y, np.asarray(attempt.scores), bench.trainer.outcome)
        return None
