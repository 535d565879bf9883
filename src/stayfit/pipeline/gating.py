"""The gate inside a refresh: against a constant, or the baseline as the faults will leave it."""

from dataclasses import dataclass, replace

import numpy as np

from stayfit.comparison.compare import SUSPICIOUS, judge
from stayfit.comparison.gate import Contest
from stayfit.comparison.result import Comparison
from stayfit.errors import quoted
from stayfit.learning.labelled import Labelled
from stayfit.learning.metrics import constant_scores, mean, row_losses
from stayfit.model.model import Model
from stayfit.model.scorer import Predictions, Scorer
from stayfit.options import Gate
from stayfit.pipeline.layout import Fold, Layout
from stayfit.pipeline.replay import Replay
from stayfit.tuning.anchor import carry
from stayfit.tuning.recipe import Recipe
from stayfit.tuning.trainer import Trainer

MIN_HISTORY = 0.9  # of a baseline's training rows, which the history must hold for a stand-in
OWN_RISK = 0.25
SAMPLE_ROWS = 20_000
SAME_LOSS = 1.1  # a baseline's loss on the gate rows, over that on the training rows


@dataclass(frozen=True, eq=False)
class Round:
    """Some gate rows, with the two models that are tried on them."""

    rows: Labelled
    baseline: Scorer | None
    candidate: Model
    real: bool = True  # whether the baseline is itself, and not a stand-in


@dataclass(frozen=True, eq=False)
class Gated:
    """The comparison that decides, and the one on intact rows if faults were replayed."""

    comparison: Comparison
    intact: Comparison | None = None
    advice: str = ""


def can_stand_in(baseline: Scorer | None, rows: Labelled, fresh: np.ndarray | None) -> bool:
    """Whether the baseline's training can be repeated on older rows."""
    info = baseline.own.info if baseline and baseline.own else {}
    repeatable = info.get("method") == "refresh" and "rounds" in info.get("params", {})
    repeatable = repeatable and not (baseline and baseline.fills)
    repeatable = repeatable and "domain_rounds" not in info["params"] and "surrogate" not in info
    return repeatable and fresh is not None and (~fresh).sum() >= MIN_HISTORY * info["rows"]


def play(recipe: Recipe, fold: Fold, baseline: Scorer | None, model: Model, fitted: bool) -> Round:
    """A fold's round. ``fitted`` says that ``model`` is already the fold's candidate."""
    rows, real = recipe.task.rows, fold.stale is None
    if baseline and baseline.own and fold.stale is not None:
        old = baseline.own
        trainer = Trainer(
            rows.outcome, old.schema.categorical, rows.directions(old.schema), recipe.task.seed
        )
        trees = trainer.fit(rows.encode(old.schema, fold.stale), old.info["params"])
        baseline = replace(baseline, own=replace(old, predictor=trees))
        # The real anchor has seen these rows, and would lend the candidate its knowledge of them.
        recipe = replace(
            recipe, anchor=recipe.anchor and carry(baseline.own or old, model.schema, rows)
        )
    if not (fitted and real):
        model = replace(model, predictor=recipe.fit(fold.train))
    return Round(rows.take(fold.test), baseline, model, real)


def gate_rounds(
    rounds: list[Round], rows: Labelled, train: Labelled, gate: Gate, replay: Replay
) -> Gated:
    """Judge all the rounds as one test. ``rows`` holds their rows in turn."""
    new = _joined([r.rows.predictions(Scorer("candidate", own=r.candidate)) for r in rounds])
    baselines = [r.baseline for r in rounds if r.baseline]
    if not baselines:
        scores = constant_scores(train.y, train.outcome, train.weight).repeat(len(rows), axis=0)
        constant = Predictions(scores, rows.outcome.decide(scores))
        return Gated(judge(Contest(rows, constant, new), Gate(margin=0), loss_only=True))
    pairs = list(zip(rounds, baselines, strict=True))
    replayed, notes = zip(*(replay.predictions(r.rows, old) for r, old in pairs), strict=True)
    real = sum(len(r.rows) for r in rounds if r.real)
    comparison = _judge_periods(Contest(rows, _joined(replayed), new), real, gate)
    if notes[-1]:
        comparison = comparison.noting(notes[-1])
    if not replay.findings:
        return Gated(comparison)
    intact = judge(Contest(rows, _joined([r.rows.predictions(old) for r, old in pairs]), new), gate)
    return _after_replay(comparison, intact, quoted(replay.findings))


def _judge_periods(contest: Contest, real: int, gate: Gate) -> Comparison:
    """Only the last ``real`` rows met the baseline itself, and the others a stand-in.

    Stand-ins cannot speak for it, so its own rows have a veto. With a share of the risk, they
    can also pass a candidate whose lead is clear there and uneven over the earlier periods.
    """
    if real in (0, len(contest.rows)):
        return judge(contest, gate)
    pooled, last = judge(replace(contest, risk=1 - OWN_RISK), gate), slice(-real, None)
    parts = contest.rows.take(last), contest.old.take(last), contest.new.take(last)
    own = judge(Contest(*parts, risk=OWN_RISK), gate)
    settles = own.verdict == "pass" and pooled.verdict == "inconclusive"
    return own if own.verdict == "fail" or settles else pooled


def doubt_baseline(
    gated: Gated,
    baseline: Scorer,
    rows: Labelled,
    layout: Layout,
    *,
    known: bool,
    dropped: list[str],
) -> Gated:
    """Where the gate could not be fair to the candidate, say so instead of blaming it."""
    comparison = gated.comparison
    if comparison.verdict == "pass":
        return gated
    remedy = "Give rows that it never saw as test, or its last training time as baseline_until."
    if layout.gate_seen:
        reason = (
            f"The baseline was trained on every row of the history, so it is bound to win. {remedy}"
        )
        return replace(gated, comparison=comparison.amended(reason, "inconclusive"), advice="")
    split = baseline.own.info.get("split") if baseline.own and not known else None
    if lost := [name for name in (split or {}).get("columns", ()) if not rows.table.find(name)]:
        reason = (
            f"{comparison.reason} But the baseline may have been trained on the gate rows: without "
            f"{quoted(lost)}, those that it held out cannot be found. Keep every column of its "
            "history, or give rows that it never saw as test."
        )
        comparison = comparison.amended(reason, "inconclusive")
    elif dropped and baseline.given is not None:
        reason = (
            f"{comparison.reason} But the baseline's predictions were made while {quoted(dropped)} "
            "worked, and the fault cannot be replayed on them. Give the baseline model itself."
        )
        comparison = comparison.amended(reason, "inconclusive")
    elif not known and _does_too_well(gated.intact or comparison, baseline, rows, layout):
        comparison = comparison.amended(
            f"The baseline does suspiciously well, as if it was trained on the gate rows. {remedy}"
        )
    return replace(gated, comparison=comparison)


def doubt_pass(gated: Gated, repaired: list[str]) -> Gated:
    """A pass proves nothing if the baseline was held back by a fault that is now over."""
    if not repaired or gated.comparison.verdict != "pass":
        return gated
    reason = (
        f"{gated.comparison.reason} But {quoted(repaired)} was broken in the gate rows and works "
        "in the batch, where the baseline will do better than it does here."
    )
    advice = "Keep the baseline. Repair or remove the broken rows of the history, and run again."
    return replace(
        gated, comparison=gated.comparison.amended(reason, "inconclusive"), advice=advice
    )


def _does_too_well(
    comparison: Comparison, baseline: Scorer, rows: Labelled, layout: Layout
) -> bool:
    """Whether it is far ahead, or as good on the gate rows as on the oldest ones."""
    old, new = (comparison.metrics[f"{role}_loss"] for role in ("baseline", "candidate"))
    sample = rows.take(layout.train[:SAMPLE_ROWS])
    found = sample.predictions(baseline)
    losses = (
        found.decided != sample.y
        if found.labels_only
        else row_losses(sample.y, found.scores, rows.outcome)
    )
    return old < SUSPICIOUS * new or (old < new and old <= SAME_LOSS * mean(losses, sample.weight))


def _after_replay(comparison: Comparison, intact: Comparison, columns: str) -> Gated:
    repaired, candidate = intact.metrics["baseline_loss"], intact.metrics["candidate_loss"]
    prize = (
        f"With {columns} repaired, the baseline's {intact.loss} would be {repaired:.4g}, against "
        f"{candidate:.4g} for the candidate without."
    )
    if comparison.verdict == "pass" and intact.verdict != "pass":
        reason = f"The pass depends on replaying the fault in {columns} for the baseline."
        advice = f"Check that the feed is really broken, then deploy the candidate. {prize}"
        return Gated(comparison.amended(reason), intact, advice)
    if comparison.verdict == "fail":
        reason = f"Even with the fault in {columns} replayed, the baseline is ahead."
        return Gated(
            comparison.amended(reason), intact, f"Keep the baseline, and repair the feed. {prize}"
        )
    first = "Deploy the candidate" if comparison.verdict == "pass" else "Keep the baseline for now"
    return Gated(comparison, intact, f"{first}, and repair the feed. {prize}")


def _joined(parts: list[Predictions] | tuple[Predictions, ...]) -> Predictions:
    scores, decided = (
        np.concatenate([vars(p)[key] for p in parts]) for key in ("scores", "decided")
    )
    return Predictions(scores, decided, parts[-1].labels_only)
