"""``slim=True``: choose fewer columns, and train and tie the same recipe on those."""

from collections.abc import Sequence
from dataclasses import replace

from stayfit.evaluation.findings import Finding
from stayfit.learning.metrics import headline_score
from stayfit.model.model import Model
from stayfit.model.predictors.bag import Bag, Generation
from stayfit.model.provenance import Provenance
from stayfit.report.blocks import show
from stayfit.surrogate.ranking import Choices
from stayfit.surrogate.result import Surrogate
from stayfit.surrogate.slim import slim_rows
from stayfit.surrogate.verification import (
    LOSS_MARGIN,
    RISK,
    extra_loss,
    gap_and_bound,
    loss_in_words,
    row_gaps,
)
from stayfit.tuning.method import Candidate, retrain


def slim_candidate(
    candidate: Candidate, protect: Sequence[str]
) -> tuple[Candidate, Surrogate, list[Finding]]:
    """The candidate on fewer columns if that is verified, and otherwise as it was."""
    task = candidate.task
    surrogate = _choose_columns(candidate, protect)
    if surrogate.verified and surrogate.dropped:
        narrow = retrain(candidate, replace(task, schema=task.schema.select(surrogate.columns)))
        surrogate = _verified_again(surrogate, candidate, narrow)
        candidate = narrow if surrogate.verified else candidate
    refusal = Finding("not_slimmed", f"The model was not slimmed. {surrogate.reason}")
    return candidate, surrogate, [] if surrogate.verified else [refusal]


def _choose_columns(candidate: Candidate, protect: Sequence[str]) -> Surrogate:
    """The teacher is the search's best trial, on the split that it was raced on."""
    task, searcher = candidate.task, candidate.searcher
    trial, setting = next(iter(candidate.selection.settings.items()))
    member = task.trainer.member(searcher.fits[trial], setting.rounds)
    bag = Bag((Generation((member,)),), candidate.bag.link)
    teacher = Model(task.schema, task.rows.outcome, bag, Provenance(recipe=candidate.recipe))
    needed = [*protect, *([str(task.rows.roles.domain)] if task.search.per_domain else [])]
    kept = tuple(name for name in task.rows.table.require(needed) if name in task.schema.names)
    train, held = task.rows.take(searcher.split.train), task.rows.take(searcher.split.held)
    return slim_rows(teacher, train, held, Choices(protect=kept), seed=task.seed)


def _verified_again(surrogate: Surrogate, wide: Candidate, narrow: Candidate) -> Surrogate:
    """The record of the student that is delivered, against the model that it replaces."""
    rows = wide.task.rows.take(wide.task.plan.judged)
    gaps = row_gaps(narrow.scores, wide.scores)
    outcome = rows.outcome
    gap, bound = gap_and_bound(rows, gaps, RISK)
    extra, extra_bound = extra_loss(rows, narrow.scores, wide.scores, RISK)
    close = bound <= surrogate.tolerance
    verified = close and extra_bound <= LOSS_MARGIN
    scores = [headline_score(rows.y, c.scores, outcome, rows.weight)[1] for c in (narrow, wide)]
    reason = (
        f"On {len(rows):,} held-out rows the mean gap is {show(gap)}, and at most {show(bound)}. "
        f"That is {'within' if close else 'above'} the tolerance of "
        f"{show(surrogate.tolerance)}, which is how far retraining would move the model. "
        + loss_in_words(extra, extra_bound)
    )
    return replace(
        surrogate,
        verified=verified,
        reason=reason,
        rows=len(rows),
        gap=gap,
        bound=bound,
        score=scores[0],
        teacher_score=scores[1],
        extra_loss=extra,
        extra_loss_bound=extra_bound,
    )
