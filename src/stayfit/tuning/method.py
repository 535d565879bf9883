"""The method: search, train the bag on every row, and tie it to the baseline."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import get_args

import numpy as np

from stayfit.learning.boosting import link_of
from stayfit.learning.metrics import constant_scores
from stayfit.learning.splits import evenly
from stayfit.learning.trainer import Job, mean_of
from stayfit.model.predictions import Predictions
from stayfit.model.predictors.bag import FOLDS, Bag, Generation, Member
from stayfit.model.provenance import Alignment, Recipe
from stayfit.progress import progress_bar
from stayfit.tuning.parent import parent_bag, shares_columns
from stayfit.tuning.runner import ClusterLostError, Runner, start_runner
from stayfit.tuning.search import Searcher
from stayfit.tuning.selection import Selection, select, start_search
from stayfit.tuning.task import TrainingTask
from stayfit.tuning.tie import HeldOut, Line, TieChoice, TieChooser, alignments

# Beyond so many cells, one fit of each setting stands for the bag when a period is replayed.
REPLAYED_CELLS = 40_000
CHOOSING_CELLS = 60_000  # rows × outputs on which the tie is chosen
ALIGNING_ROWS = 200, 20_000


@dataclass(frozen=True, eq=False)
class Candidate:
    """The tied bag, and how its recipe does on the rows that ``task.plan`` judges."""

    task: TrainingTask
    searcher: Searcher
    selection: Selection
    bag: Bag
    recipe: Recipe
    blocks: np.ndarray  # each judged row's fold or period
    scores: np.ndarray  # each by a tie that its own block had no say in
    untied: np.ndarray
    answers: Predictions | None  # the baseline's


def train_candidate(task: TrainingTask, progress: bool) -> Candidate:
    with start_runner(task.trainer, task.search.executor) as runner:
        searcher = start_search(task, runner)
        try:
            with progress_bar("Searching", task.search.trials, progress) as advance:
                searcher.run(advance)
            with progress_bar("Training the bag", None, progress):
                return _build(task, runner, searcher, select(task, searcher))
        except ClusterLostError as error:
            raise searcher.lost(error) from error


def retrain(candidate: Candidate, task: TrainingTask) -> Candidate:
    """The candidate's settings on another task, such as one with fewer columns, and tied anew."""
    with start_runner(task.trainer, task.search.executor) as runner:
        return _build(task, runner, candidate.searcher, replace(candidate.selection, members=()))


def _build(
    task: TrainingTask, runner: Runner, searcher: Searcher, selection: Selection
) -> Candidate:
    plan, link = task.plan, link_of(task.rows.outcome)
    everything = np.arange(len(task.rows))
    members = selection.members or _members(task, runner, selection, [everything], FOLDS)[0]
    new = Bag((Generation(members),), link)
    old = parent_bag(task, new) if task.baseline and task.search.penalty else None
    if plan.periods:
        held, blocks = _by_period(task, runner, selection, new, old)
    else:
        held = _out_of_fold(task, new, old)
        blocks = task.inputs.overlap.folds[plan.judged]
    answers = task.answers(plan.judged, by_fold=plan.by_fold)
    tie = TieChoice()
    tied = held.new
    if old is not None and answers is not None:
        tie, tied = _choose_ties(task, held, blocks, answers)
    if old is not None and tie.share:
        old = old.aligned(*_alignments(task, new, old, everything)[tie.alignment])
        older = [replace(each, share=each.share * tie.share) for each in old.generations]
        new = Bag((replace(new.generations[0], share=1 - tie.share), *older), link)
    untied = held.new
    if task.rows.outcome.quantile:
        shift, shifts = _coverage_shifts(task, tied if plan.fair else untied, blocks)
        new = new.aligned(1.0, np.array([shift]))
        tied = tied + shifts
        untied = untied + shifts
    recipe = Recipe(tuple(selection.settings.values()), tie.share, tie.alignment)
    scores = task.objective(plan.judged, None).scores
    return Candidate(
        task, searcher, selection, new, recipe, blocks, scores(tied), scores(untied), answers
    )


def _members(
    task: TrainingTask,
    runner: Runner,
    selection: Selection,
    histories: Sequence[np.ndarray],
    folds: int,
) -> list[tuple[Member, ...]]:
    """For each set of rows, a member for each of the ``folds``. A lone one leaves none out."""
    settings, jobs = [*selection.settings.values()], []
    for rows, fold in product(histories, range(folds)):
        outside = rows[task.inputs.overlap.folds[rows] != fold]
        train = outside if len(outside) and folds > 1 else rows
        for setting in settings:
            leaves = selection.leaves_for(setting, task.member_leaves)
            jobs.append(Job(setting.params, train, leaves, fold, rounds=setting.rounds))
    fits = iter(runner.run_all(jobs))
    weights = [setting.weight for setting in settings]

    def next_member() -> Member:
        return mean_of([task.trainer.member(next(fits), s.rounds) for s in settings], weights)

    return [tuple(next_member() for _ in range(folds)) for _ in histories]


def _out_of_fold(task: TrainingTask, new: Bag, old: Bag | None) -> HeldOut:
    judged = task.plan.judged
    features, folds = task.trainer.rows.features[judged], task.inputs.overlap.folds[judged]
    raw = new.raw_out_of_fold(features, folds)
    if old is None:
        return HeldOut(raw, {})
    before = old.raw_out_of_fold(features, folds)
    return _held_out(raw, before, _alignments(task, new, old, np.arange(len(task.rows))))


def _by_period(
    task: TrainingTask, runner: Runner, selection: Selection, new: Bag, old: Bag | None
) -> tuple[HeldOut, np.ndarray]:
    """Each period, as predicted by the recipe on what came before it."""
    periods = task.plan.periods
    features = task.trainer.rows.features
    bags = [new]
    if task.validation is None:
        cells = features.size * task.rows.outcome.outputs
        folds = FOLDS if cells <= REPLAYED_CELLS else 1
        replayed = _members(task, runner, selection, [period.train for period in periods], folds)
        bags = [Bag((Generation(members),), new.link) for members in replayed]
    parts, outcome = [], task.rows.outcome
    if old is not None and not shares_columns(task):
        old = parent_bag(task, bags[0], train=periods[0].train)
    for period, bag in zip(periods, bags, strict=True):
        rows = features[period.held]
        if old is None or task.baseline is None:
            parts.append(HeldOut(bag.raw(rows), {}))
            continue
        if len(task.baseline.known_classes) < len(outcome.classes):
            train = np.arange(len(task.rows)) if shares_columns(task) else period.train
            old = parent_bag(task, bag, train=train)  # it borrows the bag's new class
        lines = _alignments(task, bag, old, period.train)
        parts.append(_held_out(bag.raw(rows), old.raw(rows), lines))
    aligned = {name: np.concatenate([part.old[name] for part in parts]) for name in parts[0].old}
    blocks = np.repeat(np.arange(len(periods)), [len(period.held) for period in periods])
    return HeldOut(np.concatenate([part.new for part in parts]), aligned), blocks


def _alignments(task: TrainingTask, new: Bag, old: Bag, known: np.ndarray) -> dict[Alignment, Line]:
    """The alignments on the newest of the ``known`` rows, or on all without a time."""
    ranks, (fewest, most) = task.trainer.ranks, ALIGNING_ROWS
    if ranks is not None:
        newer = task.inputs.overlap.newer
        count = len(task.rows) if newer is None else int(newer.sum())
        count = max(min(count, len(task.rows) // 8), fewest)
        known = known[np.argsort(ranks[known], kind="stable")][-count:]
    features = task.trainer.rows.features[evenly(known, most // task.rows.outcome.outputs)]
    return alignments(new.raw(features), old.raw(features))


def _held_out(new: np.ndarray, old: np.ndarray, lines: dict[Alignment, Line]) -> HeldOut:
    return HeldOut(
        new, {name: lines[name][0] * old + lines[name][1] for name in get_args(Alignment)}
    )


def _choose_ties(
    task: TrainingTask, held: HeldOut, blocks: np.ndarray, answers: Predictions
) -> tuple[TieChoice, np.ndarray]:
    """The tie that is delivered, and the raw output under ties that were chosen on other rows."""
    most = max(CHOOSING_CELLS // task.rows.outcome.outputs, 5_000)
    sample = evenly(np.arange(len(blocks)), most)
    objective = task.objective(task.plan.judged[sample], answers.take(sample))
    chooser = TieChooser(objective, held.take(sample), answers.scores[sample], task.plan.fair)
    delivered = chooser.choose(np.ones(len(sample), bool))
    tied = np.empty_like(held.new)
    for block in np.unique(blocks):
        others = _choosing(task, blocks[sample], block)
        tie = chooser.choose(others) if others.any() else delivered
        tied[blocks == block] = held.tied(tie)[blocks == block]
    return delivered, tied


def _choosing(task: TrainingTask, blocks: np.ndarray, block: int) -> np.ndarray:
    """Mark the rows that may choose for a block: the other folds, or the earlier periods."""
    return blocks < block if task.plan.periods else blocks != block


def _coverage_shifts(
    task: TrainingTask, raw: np.ndarray, blocks: np.ndarray
) -> tuple[float, np.ndarray]:
    """The shift at which a quantile covers its share of held-out rows, and each row's by others."""
    rows = task.held(task.plan.judged).as_rates()
    residuals, shifts = rows.y - raw[:, 0], np.zeros_like(raw)
    weight = np.ones(len(rows)) if rows.weight is None else rows.weight
    for block in np.unique(blocks):
        if (own := weight * _choosing(task, blocks, block)).any():
            shifts[blocks == block] = constant_scores(residuals, rows.outcome, own)
    return float(constant_scores(residuals, rows.outcome, weight)[0]), shifts
