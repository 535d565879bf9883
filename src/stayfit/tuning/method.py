"""The method, on rows that are already split: search, and tie to the baseline."""

import hashlib
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from stayfit.comparison.changes import Yardstick, telling_threshold, yardstick
from stayfit.comparison.paired import Design, estimate
from stayfit.learning.boosting import Rows, link_of
from stayfit.learning.metrics import row_losses
from stayfit.model.predictions import Predictions
from stayfit.model.predictors.held import Anchor, Tie
from stayfit.progress import progress_bar
from stayfit.table.cells import Matcher
from stayfit.tuning.anchor import carry, imitate
from stayfit.tuning.journal import Journal
from stayfit.tuning.learner import check_learner
from stayfit.tuning.objective import Objective
from stayfit.tuning.recipe import Recipe
from stayfit.tuning.search import CLOSE, Plan, Searcher
from stayfit.tuning.space import lightgbm_space, read_space, starting_points
from stayfit.tuning.task import Task
from stayfit.tuning.tie import choose_tie
from stayfit.tuning.trainer import SEARCH_ROUNDS, Clock
from stayfit.tuning.transcript import transcribe
from stayfit.tuning.trials import Bench, hire

SEARCH_ROWS = 100_000  # trials on a sample this large rank settings as all the rows would
PROBE = {"rounds": 50, "learning_rate": 0.2, "num_leaves": 15, "feature_fraction_bynode": 0.5}
PROBE_ROWS = 20_000
LUCK = 0.01  # the level at which a trial must beat the first, on rows in time order
PREPARATION = 0.15  # of the time limit, for each of the anchor and the unstable rows


def find_recipe(task: Task, progress: bool) -> Recipe:
    """Search for hyperparameters, and choose the trial and its tie by the objective."""
    search, seconds = task.search, task.search.seconds or np.inf
    clock, plan = Clock(time.time() + seconds), _plan(task)
    sample = task.train[np.unique(np.linspace(0, len(task.train) - 1, SEARCH_ROWS).astype(int))]
    bench = Bench(
        task.trainer, task.rows.encode(task.schema, sample), task.validation.encode(task.schema)
    )
    with progress_bar("Studying the baseline", None, progress and task.baseline is not None):
        anchor, plain = _anchor(task, Clock(time.time() + PREPARATION * seconds))
        anchored = None if anchor is None else anchor.predict(bench.validation.features)
        answers = task.answers
        if answers is None and anchored is not None:
            answers = Predictions(anchored, task.rows.outcome.decide(anchored))
        objective, answers = _objective(
            task, bench, answers, Clock(time.time() + PREPARATION * seconds)
        )
    with (
        hire(bench, search.executor) as crew,
        progress_bar("Searching", search.trials, progress) as advance,
    ):
        searcher = Searcher(plan, crew, objective, clock)
        searcher.run(advance)
    finalists = _finalists(task, searcher)
    if anchored is None or answers is None:
        best = max(finalists, key=lambda number: searcher.records[number].get("objective", 0))
        return Recipe(task, searcher, best, None, plain)
    exact, timed = anchor is not None and not anchor.imitated, task.rows.times is not None
    choices = {
        number: choose_tie(
            objective,
            scores,
            anchored,
            answers,
            plain,
            unseen=task.unseen,
            exact=exact,
            timed=timed,
        )
        for number, scores in finalists.items()
    }
    link = link_of(task.rows.outcome)
    tied = {n: choices[n].tie.apply(scores, anchored, link) for n, scores in finalists.items()}
    best = max(tied, key=lambda number: objective.measure(tied[number])["objective"])
    return Recipe(task, searcher, best, anchor, choices[best].tie)


def _finalists(task: Task, searcher: Searcher) -> dict[int, np.ndarray]:
    """The validation scores of the trials among which the objective chooses.

    One period's winner is often that period's luck. So with a time, the first trial, which has
    the baseline's settings or the usual ones, stands unless it is shown to be worse.
    """
    scores = {number: np.asarray(attempt.scores) for number, attempt in searcher.attempts.items()}
    held, best = task.validation, next(iter(scores))
    if held.times is not None and searcher.plan.starts and 0 in scores:
        losses = [row_losses(held.y, scores[number], held.outcome) for number in (best, 0)]
        gain = estimate(losses[1] - losses[0], Design(held.weight, times=held.times))
        if not gain.below(LUCK) > 0:
            return {0: scores[0]}
    least = searcher.records[best]["loss"] * (1 + CLOSE)
    return {n: found for n, found in scores.items() if searcher.records[n]["loss"] <= least}


def _plan(task: Task) -> Plan:
    search = task.search
    if search.space is None and search.learner is None:
        shape, timed = (len(task.train), len(task.schema.features)), task.rows.times is not None
        space, choices = lightgbm_space(*shape, timed=timed), {}
        starts = starting_points(space, task.inherited)
    else:
        space, choices = read_space(search.space or {}, for_lightgbm=search.learner is None)
        starts = []
    if search.learner is not None:
        check_learner(search.learner, space, task.rows.outcome)
    journal = Journal(Path(search.journal), _fingerprint(task, space)) if search.journal else None
    return Plan(space, starts, choices, search.trials, journal, task.seed)


def _fingerprint(task: Task, space: Mapping[str, Any]) -> str:
    """Everything that a trial's record depends on. The limits on trials and time are not."""
    search = replace(task.search, trials=None, seconds=None, journal=None, executor=None)
    facts = task.rows.roles, task.rows.outcome, task.rows.monotone, task.schema, search, space
    digest = hashlib.sha256(repr((*facts, task.seed, SEARCH_ROUNDS)).encode())
    for rows in (task.rows.encode(task.schema, task.train), task.validation.encode(task.schema)):
        for column in (*rows.features.T, rows.y, rows.weight):
            digest.update(b"" if column is None else column.tobytes())
    digest.update(b"" if task.answers is None else task.answers.scores.astype(np.float32).tobytes())
    return digest.hexdigest()


def _anchor(task: Task, clock: Clock) -> tuple[Anchor | None, Tie]:
    """The anchor, and a tie to it that does nothing yet."""
    outcome, baseline = task.rows.outcome, task.baseline
    cut = float(outcome.chance(np.array(outcome.threshold)))
    plain = Tie(cut=cut, anchor_cut=cut, smooth=any(task.rows.monotone.values()))
    if baseline is None or not task.search.penalty:
        return None, plain
    if baseline.own:
        old = baseline.own.outcome
        plain = replace(plain, anchor_cut=float(old.chance(np.array(old.threshold))))
        if anchor := carry(baseline.own, task.schema, task.rows):
            return anchor, plain
    sample = task.rows.take(task.train[:: len(task.train) // SEARCH_ROWS + 1])
    if trees := transcribe(baseline, sample, task.schema):
        return Anchor(trees, np.arange(len(task.schema.features))), plain
    return imitate(
        baseline, task.rows, task.schema, task.train, task.batch, task.seed, clock
    ), plain


def _objective(
    task: Task, bench: Bench, answers: Predictions | None, clock: Clock
) -> tuple[Objective, Predictions | None]:
    """The objective, and the baseline's answers as it counts them."""
    held, measure, stable = task.validation, None, np.ones(len(task.validation), bool)
    if answers is not None:
        counted = telling_threshold(held.y, held.outcome, answers)
        if counted != held.outcome:
            answers = replace(answers, decided=counted.decide(answers.scores))
        measure = yardstick(held.y, counted, answers.decided)
        stable = _stable_rows(bench, measure, clock)
    names, codes = held.domains
    found = Matcher(names)
    names = [*names, *(name for name in task.rows.domains[0] if found.find(name) is None)]
    weight = np.ones(len(held)) if held.weight is None else held.weight
    objective = Objective(held.y, held.outcome, weight, names, codes, task.search, measure, stable)
    objective.value(stable, stable)  # refuses a misspelt domain before the search, not after
    return objective, answers


def _stable_rows(bench: Bench, measure: Yardstick, clock: Clock) -> np.ndarray:
    """The validation rows on which fits to two resamples agree. A new seed alone shows too few."""
    rng, count = np.random.default_rng(bench.trainer.seed), len(bench.train.y)
    trainer, answers = replace(bench.trainer, learner=None, domain=None, hidden=False), []
    for _ in range(2):
        resample: Rows = bench.train.take(np.sort(rng.integers(count, size=min(count, PROBE_ROWS))))
        fitted = trainer.fit(resample, PROBE, clock=clock)
        assert fitted is not None
        answers.append(measure.outcome.decide(fitted.predict(bench.validation.features)))
    return np.abs(answers[0] - answers[1]) <= measure.tolerance
