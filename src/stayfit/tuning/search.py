"""The search: learnt settings and then Optuna's, each raced on one split, until it converges."""

import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import optuna

from stayfit.errors import StayfitError
from stayfit.learning.splits import Split
from stayfit.learning.trainer import Clock, Fit, Job, best_rounds
from stayfit.model.predictors.bag import Member
from stayfit.tuning.journal import Journal
from stayfit.tuning.objective import Objective
from stayfit.tuning.runner import ClusterLostError, Runner
from stayfit.tuning.space import MAX_RATE, Candidates

PATIENCE = 2  # Optuna's trials in a row without a gain, after the learnt settings
OPEN_PATIENCE = 8  # the same in the user's own space, where nothing was learnt beforehand
MIN_GAIN, MIN_OBJECTIVE_GAIN = 0.005, 0.0005  # a share of the loss, and a share of the rows
FASTER = 2.0
MAX_TRIALS = 24
MAX_FAILURES = 12  # if the first this many trials all fail, so would the rest
RANDOM_TRIALS = 4  # before the sampler models the results; starting points count

type Record = dict[
    str, Any
]  # what came of a trial, as a line of the journal and a row of its table


@dataclass(eq=False)
class Searcher:
    """The state of a search. Only the finalists' models are kept, so memory does not grow."""

    candidates: Candidates
    job: Job  # that of every trial, but for its parameters
    runner: Runner
    objective: Objective
    trials: int | None
    finalists: int
    closing_fits: float  # what must still be trained after the search, in trials' time
    deadline: float
    journal: Journal | None
    fingerprint: Callable[[], str]
    records: list[Record] = field(default_factory=list)
    fits: dict[int, Fit] = field(default_factory=dict)  # by trial, the best first
    interrupted: bool = False

    def run(self, advance: Callable[..., None]) -> None:
        """Search until converged, out of trials or out of time. Ctrl-C keeps what is finished."""
        try:
            self._search(advance)
        except KeyboardInterrupt:
            self.interrupted = True
            if not self.fits:
                raise
        if not self.fits:
            raise StayfitError(f"Every trial failed. The last said: {self.records[-1]['error']}")

    @property
    def split(self) -> Split:
        """The rows that every trial trains and is scored on."""
        return Split(self.job.train, np.asarray(self.job.held))

    @property
    def converged(self) -> bool:
        best = np.inf
        stale = 0
        learnt = len(self.candidates.starts)
        for record in self.records:
            cost = self._cost(record)
            gain = MIN_OBJECTIVE_GAIN if self.objective.steers else MIN_GAIN * abs(cost)
            best, stale = (cost, 0) if cost + gain < best else (best, stale + 1)
        stale = min(stale, len(self.records) - learnt)
        patience = PATIENCE if learnt else OPEN_PATIENCE
        if self.candidates.only_starts and self.trials is None:
            patience = 0
        return best < np.inf and (stale >= patience or not self.candidates.space)

    def time_is_short(self, fits: float) -> bool:
        """Whether so many more fits like the best trial's would overrun the time limit."""
        seconds = self.records[next(iter(self.fits))]["seconds"]
        return self.interrupted or time.time() + fits * seconds > self.deadline

    def settings(self, trial: int) -> dict[str, Any]:
        """A trial's parameters as the learner takes them."""
        return self.candidates.settings(self.records[trial]["params"])

    def lost(self, error: ClusterLostError) -> StayfitError:
        """The error for a lost cluster, after the trials so far are safe in a journal."""
        if self.journal is None:
            path = Path(tempfile.mkdtemp(prefix="stayfit-"), "journal.log")
            self.journal = Journal(path, self.fingerprint())
            self.journal.resume()
            for record in self.records:
                self.journal.append(record)
        return StayfitError(f"{error} To resume, run again with the journal {self.journal.path}")

    def _search(self, advance: Callable[..., None]) -> None:
        self.records = self.journal.resume() if self.journal else []
        advance(len(self.records))
        best = self._best()  # the journal holds no models
        jobs = [replace(self.job, params=self.settings(trial)) for trial in best]
        self.fits = dict(zip(best, self.runner.run_all(jobs), strict=True))
        while size := self._wave_size():
            first = len(self.records)
            wave = [self._propose(number) for number in range(first, first + size)]
            job = replace(self.job, best_losses=self._best_losses(), clock=self._clock())
            fits = self.runner.run([replace(job, params=self.candidates.settings(p)) for p in wave])
            for params, fit in zip(wave, fits, strict=True):
                self._record(params, fit, cut_short=job.clock.left <= 0)
                advance()

    def _clock(self) -> Clock:
        """A trial may take only its part of the time that is left."""
        now = time.time()
        return Clock(now + (self.deadline - now) / (1 + self.closing_fits))

    def _wave_size(self) -> int:
        """Waves start at multiples of the width, so that a resumed search repeats a whole one."""
        count, width = len(self.records), self.runner.width
        limit = self.trials or (MAX_TRIALS if self.candidates.space else 1)
        if self.candidates.only_starts and self.trials is None:
            limit = len(self.candidates.starts)
        if not self.fits:
            limit = min(limit, MAX_FAILURES)
        elif self.time_is_short(1 + self.closing_fits) or (
            count % width == 0 and self.trials is None and self.converged
        ):
            return 0
        return max(min(width - count % width, limit - count), 0)

    def _propose(self, number: int) -> dict[str, Any]:
        """A trial's parameters, which depend only on the seed and the waves before its own."""
        if number < len(self.candidates.starts):
            return dict(self.candidates.starts[number])
        earlier = self.records[: number - number % self.runner.width]
        if len(faster := self._faster(earlier)) > number - len(earlier):
            return faster[number - len(earlier)]
        space = self.candidates.space
        verbosity = optuna.logging.get_verbosity()
        seed = (self.runner.trainer.seed * 100_003 + number) % 2**32
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        try:
            sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_TRIALS)
            study = optuna.create_study(sampler=sampler)
            study.add_trials(
                optuna.trial.create_trial(
                    params=r["params"], distributions=space, value=self._cost(r)
                )
                for r in earlier
            )
            return study.ask(space).params
        finally:
            optuna.logging.set_verbosity(verbosity)

    def _faster(self, records: Sequence[Record]) -> list[dict[str, Any]]:
        """The best trials that ran out of leaves while they still gained, at a higher rate."""
        if not self.candidates.starts:
            return []
        best = sorted(records, key=self._cost)[: self.finalists]
        short = [record["params"] for record in best if record.get("ran_out")]
        faster = [p | {"learning_rate": min(FASTER * p["learning_rate"], MAX_RATE)} for p in short]
        return [p for p in faster if all(p != record["params"] for record in records)]

    def _record(self, params: Mapping[str, Any], fit: Fit, *, cut_short: bool) -> None:
        record: Record = {"trial": len(self.records), "state": "pruned", "params": params}
        record |= {"loss": None, "seconds": fit.seconds, "error": fit.error}
        if fit.error:
            record["state"] = "failed"
        elif fit.parts and np.isfinite(scores := self._scores(fit)).all():
            record |= {"state": "complete"} | self.objective.measure(scores)
            record["ran_out"] = fit.ran_out
        elif fit.parts:
            record |= {"state": "failed", "error": "its predictions are not finite"}
        self.records.append(record)
        fits = self.fits | {record["trial"]: fit}
        self.fits = {trial: fits[trial] for trial in self._best()}
        if self.journal and not cut_short:  # a trial that was cut short is run again
            self.journal.append(record)

    def _cost(self, record: Record) -> float:
        return np.inf if record["loss"] is None else self.objective.cost(record)

    def _best(self) -> Sequence[int]:
        ranked = sorted((r for r in self.records if r["loss"] is not None), key=self._cost)
        distinct = {repr(record["params"]): record["trial"] for record in reversed(ranked)}
        return [r["trial"] for r in ranked if r["trial"] in distinct.values()][: self.finalists]

    def _member(self, fit: Fit) -> Member:
        return self.runner.trainer.member(fit, best_rounds([fit]))

    def _scores(self, fit: Fit) -> np.ndarray:
        features = self.runner.trainer.rows.features[self.split.held]
        return self.objective.scores(self._member(fit).raw(features))

    def _best_losses(self) -> np.ndarray | None:
        """The best trial's loss on each held row, against which a trial by domain is pruned."""
        if self.runner.trainer.domain is None or not self.fits:
            return None
        return self.runner.trainer.losses(
            self._member(next(iter(self.fits.values()))), self.split.held
        )
