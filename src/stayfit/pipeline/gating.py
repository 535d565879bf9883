"""The gate inside a refresh: against a constant, or the baseline as the faults will leave it."""

from dataclasses import dataclass, replace

import numpy as np

from stayfit.comparison.compare import judge
from stayfit.comparison.gate import Contest
from stayfit.comparison.result import Comparison
from stayfit.errors import quoted
from stayfit.learning.labelled import Labelled
from stayfit.learning.metrics import constant_scores
from stayfit.model.model import Model
from stayfit.model.predictions import Predictions
from stayfit.model.scorer import Scorer
from stayfit.options import Gate
from stayfit.pipeline.inputs import Inputs
from stayfit.pipeline.layout import Fold, Layout
from stayfit.pipeline.replay import Replay
from stayfit.threads import thread_map
from stayfit.tuning.anchor import carry
from stayfit.tuning.recipe import Recipe
from stayfit.tuning.trainer import Trainer

OWN_RISK = 0.25  # the share of the risk of a false pass that the real baseline's rows get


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


def gate_candidate(
    model: Model, recipe: Recipe, given: Inputs, layout: Layout, gate: Gate, replay: Replay
) -> Gated:
    """Try both models on the test rows, or on each fold. ``model`` was fitted for the last."""
    history, baseline, last = given.rows, given.gate_baseline, layout.folds[-1]
    if given.test is not None:
        rows, rounds = given.test, [Round(given.test, baseline, model)]
    else:
        rows = history.take(np.concatenate([fold.test for fold in layout.folds]))
        rounds = thread_map(lambda f: _play(recipe, f, baseline, model, f is last), layout.folds)
    return _judge_rounds(rounds, rows, history, gate, replay)


def _play(recipe: Recipe, fold: Fold, baseline: Scorer | None, model: Model, fitted: bool) -> Round:
    """A fold's round. ``fitted`` says that ``model`` is already the fold's candidate."""
    rows, real = recipe.task.rows, fold.stale is None
    if baseline and baseline.own and fold.stale is not None:
        old = baseline.own
        trainer = Trainer(
            rows.outcome, old.schema.categorical, rows.directions(old.schema), recipe.task.seed
        )
        trees = trainer.fit(rows.encode(old.schema, fold.stale), old.info["params"])
        stand_in = replace(old, predictor=trees)
        baseline = replace(baseline, own=stand_in)
        # The real anchor has seen these rows, and would lend the candidate its knowledge of them.
        recipe = replace(recipe, anchor=recipe.anchor and carry(stand_in, model.schema, rows))
    if not (fitted and real):
        model = replace(model, predictor=recipe.fit(fold.train))
    return Round(rows.take(fold.test), baseline, model, real)


def _judge_rounds(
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
    comparison, decisive = _judge_periods(Contest(rows, _joined(replayed), new), real, gate)
    if not real:
        comparison = comparison.noting(
            "No row of the history is newer than the baseline, so its scores are those of a copy "
            "that was trained on older rows. Add the newly labelled rows to test the real one."
        )
    if notes[-1]:
        comparison = comparison.noting(notes[-1])
    if not replay.findings:
        return Gated(comparison)
    repaired = _joined([r.rows.predictions(old) for r, old in pairs])
    intact = judge(replace(decisive, old=repaired.take(slice(-len(decisive.rows), None))), gate)
    return _after_replay(comparison, intact, quoted(replay.findings))


def _judge_periods(contest: Contest, real: int, gate: Gate) -> tuple[Comparison, Contest]:
    """The comparison that decides, and the part of the contest that it rests on.

    Only the last ``real`` rows met the baseline itself, and the others a stand-in. Stand-ins
    cannot speak for it, so its own rows have a veto. With a share of the risk, they can also
    pass a candidate whose lead is clear there and uneven over the earlier periods.
    """
    if real in (0, len(contest.rows)):
        return judge(contest, gate), contest
    whole, last = replace(contest, risk=1 - OWN_RISK), slice(-real, None)
    newest = Contest(whole.rows.take(last), whole.old.take(last), whole.new.take(last), OWN_RISK)
    pooled, own = judge(whole, gate), judge(newest, gate)
    settles = own.verdict == "pass" and pooled.verdict == "inconclusive"
    return (own, newest) if own.verdict == "fail" or settles else (pooled, whole)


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
