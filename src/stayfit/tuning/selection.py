"""From the search to a bag: complete the best settings on every split, and weigh them."""

import hashlib
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from stayfit.learning.boosting import Booster
from stayfit.learning.learner import check_learner
from stayfit.learning.splits import Split, evenly
from stayfit.learning.trainer import (
    MANY_CLASSES,
    MAX_ROUNDS,
    MAX_STEP,
    POOLED,
    Job,
    best_rounds,
    mean_of,
)
from stayfit.model.forest import Forest
from stayfit.model.predictors.bag import FOLDS, Member
from stayfit.model.provenance import Setting
from stayfit.tuning.journal import Journal
from stayfit.tuning.objective import Objective
from stayfit.tuning.runner import Runner
from stayfit.tuning.search import Searcher
from stayfit.tuning.space import Candidates, lightgbm_space, read_space, starting_points
from stayfit.tuning.task import TrainingTask

SEARCH_ROWS, HELD_ROWS = 60_000, 20_000  # samples this large rank settings as all the rows would
FINALISTS = ((30_000, 3), (150_000, 2))  # up to so many rows, so many settings; beyond, one
CLASSES_PER_ROW = 4  # with many classes, so many of them cost as much as one more row
MOST_CLASSES = 50  # with more, a second setting costs more time than it is worth
ROOMY = 3_000  # leaves in a fold, for each output, from which several settings share them
BEHIND = 0.15  # a finalist's loss may exceed the best one's by this share
LONGER = 1.2  # a bag gains from more rounds than suit one member
VOTES = 8  # steps of the greedy selection, in each of which one setting gains weight
PROBE = {"learning_rate": 0.2, "num_leaves": 15, "feature_fraction_bynode": 0.5}
PROBE_ROWS, PROBE_ROUNDS = 20_000, 40


@dataclass(frozen=True, eq=False)
class Selection:
    """The settings in the bag by trial, the heaviest first, and its members if they exist yet."""

    settings: dict[int, Setting]
    members: tuple[Member, ...] = ()

    def leaves_for(self, setting: Setting, leaves: int) -> int:
        """A setting's part of a fold's leaves, by what it would take."""
        sizes = [_size(each) for each in self.settings.values()]
        return leaves * _size(setting) // sum(sizes)


def _size(setting: Setting) -> int:
    return setting.params.get("num_leaves", 31) * setting.rounds[POOLED] if setting.rounds else 1


def start_search(task: TrainingTask, runner: Runner) -> Searcher:
    search = task.search
    plan = task.plan
    rows = len(task.rows)
    deadline = time.time() + (search.seconds or np.inf)
    candidates = _candidates(task)
    split = _sampled(plan.search[0])
    finalists = _finalist_count(task)
    job = Job({}, split.train, task.member_leaves // min(finalists, 2), held=split.held)
    by_fold = task.inputs.overlap.has_folds and task.validation is None
    objective = task.objective(split.held, task.answers(split.held, by_fold=by_fold))
    if objective.baseline is not None:
        objective = replace(objective, stable=stable_rows(task, split, objective))
    later = FOLDS + len(plan.periods) + (0 if plan.searches_folds else len(plan.search))

    def fingerprint() -> str:
        return _fingerprint(task, candidates, job, objective)

    return Searcher(
        candidates,
        job,
        runner,
        objective,
        trials=search.trials,
        finalists=finalists,
        closing_fits=later * rows / len(split.train),
        deadline=deadline,
        journal=Journal(Path(search.journal), fingerprint()) if search.journal else None,
        fingerprint=fingerprint,
    )


def select(task: TrainingTask, searcher: Searcher) -> Selection:
    """Fit the finalists on the other splits too, and choose among them on all the held rows."""
    plan = task.plan
    trainer = task.trainer
    trials = _finalists(searcher)
    hurried = searcher.time_is_short(len(trials) * searcher.closing_fits)
    trials = trials[:1] if hurried else trials
    splits = [
        Split(split.train, evenly(split.held, HELD_ROWS))
        if plan.searches_folds
        else _sampled(split)
        for split in plan.search
    ]
    raced = len(splits[0].train) == len(searcher.job.train)  # so the trial is the first fit
    jobs = {
        (trial, number): replace(
            searcher.job,
            params=searcher.settings(trial),
            train=split.train,
            held=split.held,
            number=number,
            rounds=best_rounds([searcher.fits[trial]], LONGER) if hurried else {},
        )
        for trial in trials
        for number, split in enumerate(splits)
        if number or not raced
    }
    fits = {(trial, 0): searcher.fits[trial] for trial in trials}
    fits |= dict(zip(jobs, searcher.runner.run_all([*jobs.values()]), strict=True))
    own = {trial: [fits[trial, number] for number in range(len(splits))] for trial in trials}
    rounds = {trial: best_rounds(own[trial], LONGER) for trial in trials}
    members = {
        trial: [trainer.member(fit, rounds[trial]) for fit in own[trial]] for trial in trials
    }
    weights = _weigh(task, searcher, splits, members) if len(trials) > 1 else {trials[0]: 1.0}
    # Rounds were counted on fewer rows than the bag's members will have.
    growth = max(len(task.rows) * (1 - 1 / FOLDS) / np.mean([len(s.train) for s in splits]), 1)
    growth = 1 if plan.searches_folds or hurried else float(np.sqrt(growth))
    settings = {}
    for trial, weight in weights.items():
        params = searcher.settings(trial)
        counted = best_rounds(own[trial], LONGER * growth)
        most = params.get("rounds", MAX_ROUNDS)
        settings[trial] = Setting(params, weight, {n: min(r, most) for n, r in counted.items()})
    if not plan.searches_folds:
        return Selection(settings)
    by_fold = zip(*(members[trial] for trial in weights), strict=True)
    bag = tuple(mean_of(fold, [*weights.values()]) for fold in by_fold)
    return Selection(settings, bag)


def _candidates(task: TrainingTask) -> Candidates:
    search = task.search
    if search.space is None and search.learner is None:
        space = lightgbm_space(len(task.schema.features), timed=task.rows.times is not None)
        inherited = task.baseline.scorer.provenance.params if task.baseline else {}
        outputs = task.rows.outcome.outputs
        starts = starting_points(space, inherited, len(task.rows), outputs)
        return Candidates(space, starts, only_starts=outputs > MANY_CLASSES)
    candidates = read_space(search.space or {}, for_lightgbm=search.learner is None)
    if search.learner is not None:
        check_learner(search.learner, candidates.space, task.rows.outcome)
    return candidates


def _finalist_count(task: TrainingTask) -> int:
    """How many settings may share the bag."""
    rows, outputs = len(task.rows), task.rows.outcome.outputs
    if task.member_leaves < ROOMY * outputs or outputs > MOST_CLASSES:
        return 1
    size = rows * outputs / CLASSES_PER_ROW if outputs > MANY_CLASSES else rows
    return next((count for most, count in FINALISTS if size <= most), 1)


def _sampled(split: Split) -> Split:
    return Split(evenly(split.train, SEARCH_ROWS), evenly(split.held, HELD_ROWS))


def _finalists(searcher: Searcher) -> list[int]:
    losses = {trial: searcher.records[trial]["loss"] for trial in searcher.fits}
    best = next(iter(losses.values()))
    return [trial for trial, loss in losses.items() if loss <= best * (1 + BEHIND) + 1e-12]


def _weigh(
    task: TrainingTask,
    searcher: Searcher,
    splits: Sequence[Split],
    members: dict[int, list[Member]],
) -> dict[int, float]:
    """Caruana's greedy selection on the held rows, among settings that fit in the leaves."""
    features = task.trainer.rows.features
    held = np.concatenate([split.held for split in splits])
    answers = None
    if searcher.objective.steers:
        by_fold = task.inputs.overlap.has_folds and task.validation is None
        answers = task.answers(held, by_fold=by_fold)
    objective = task.objective(held, answers)
    raws, leaves = {}, {}
    for trial, own in members.items():
        parts = zip(own, splits, strict=True)
        raws[trial] = np.concatenate([member.raw(features[split.held]) for member, split in parts])
        leaves[trial] = max(each.leaves if isinstance(each, Forest) else 0 for each in own)
    votes: Counter[int] = Counter()
    total = 0.0
    for step in range(1, VOTES + 1):
        costs = {
            trial: objective.cost(objective.measure(objective.scores((total + raw) / step)))
            for trial, raw in raws.items()
            if sum(leaves[each] for each in {*votes, trial}) <= task.member_leaves
        }
        best = min(costs, key=costs.__getitem__)
        votes[best] += 1
        total = total + raws[best]
    return {trial: count / VOTES for trial, count in votes.most_common()}


def stable_rows(task: TrainingTask, split: Split, objective: Objective) -> np.ndarray:
    """The held rows on which fits to two halves of the rows agree. A new seed shows too few."""
    assert objective.baseline is not None
    trainer, errors, answers = task.trainer, objective.baseline, []
    shuffled = np.random.default_rng(task.seed).permutation(evenly(split.train, PROBE_ROWS))
    params = PROBE | ({"max_delta_step": MAX_STEP} if trainer.outcome.classes else {})
    rounds = PROBE_ROUNDS // 4 if trainer.outcome.outputs > MANY_CLASSES else PROBE_ROUNDS
    for half in np.array_split(shuffled, 2):
        rows = trainer.rows.take(np.sort(half))
        booster = Booster(rows, trainer.outcome, task.schema.categorical, trainer.directions)
        raw = booster.boost(params, rounds).forest.raw(trainer.rows.features[split.held])
        answers.append(errors.outcome.decide(objective.scores(raw)))
    return np.abs(answers[0] - answers[1]) <= errors.tolerance


def _fingerprint(task: TrainingTask, candidates: Candidates, job: Job, objective: Objective) -> str:
    """Everything that a trial's record depends on. The limits on trials and time are not."""
    search = replace(task.search, trials=None, seconds=None, journal=None, executor=None)
    facts = task.rows.options, task.schema, search, candidates.space, candidates.starts, task.seed
    digest = hashlib.sha256(repr(facts).encode())
    rows = task.trainer.rows
    decided = objective.baseline.decided.astype(np.float32) if objective.baseline else None
    for column in (*rows.features.T, rows.y, rows.weight, job.train, job.held, decided):
        digest.update(b"" if column is None else column.tobytes())
    return digest.hexdigest()
