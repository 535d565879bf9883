"""``compare``: two models on the same labelled rows, and the gate's verdict."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from stayfit.comparison.changes import telling_threshold, yardstick
from stayfit.comparison.gate import Contest, Ruling, rule
from stayfit.comparison.hotspots import find_hotspots
from stayfit.comparison.late import late_labels
from stayfit.comparison.result import Comparison
from stayfit.errors import InputError, quoted
from stayfit.learning.labelled import Labelled, label, labelled_until
from stayfit.learning.metrics import mean
from stayfit.model.predictions import Predictions
from stayfit.model.scorer import Scorer, as_scorer, with_implied_task
from stayfit.options import Gate, Problem, Roles, keywords, pick
from stayfit.table.table import open_table

SUSPICIOUS = 0.7  # a baseline's loss, as a share of the candidate's, that suggests it saw the rows


@keywords(Roles, Problem, Gate)
def compare(
    data: Any,
    *,
    baseline: Any,
    candidate: Any,
    labels_until: Any = None,
    seed: int = 0,
    progress: bool = False,
    **options: Any,
) -> Comparison:
    """Count the rows that a candidate improves and regresses, and test whether it is safe to ship.

    Parameters
    ----------
    data
        Labelled rows that neither model was trained on.
    baseline, candidate
        Each a model, the path of one, or its labels, values or probabilities for every row.
    labels_until
        The last ``time`` whose labels are complete. Later rows are left out.

    Examples
    --------
    >>> import stayfit
    >>> data = {"y": [0, 1] * 50}
    >>> old, new = [0.4, 0.6] * 50, [0.1, 0.9] * 50
    >>> result = stayfit.compare(data, target="y", baseline=old, candidate=new)
    >>> result.verdict, result.regressed
    ('pass', 0.0)
    """
    gate, for_positive = pick(Gate, options), options.get("positive") is not None
    old = as_scorer(baseline, "baseline", for_positive=for_positive)
    new = as_scorer(candidate, "candidate", for_positive=for_positive)
    table = open_table(data, kinds=new.kinds | old.kinds)
    old.check_length(table)
    new.check_length(table)
    settled = with_implied_task(options, table, [old, new])
    rows = labelled_until(label(table, settled, [old, new], training=False), labels_until)
    own_threshold = options.get("threshold") is None
    before, after = (rows.predictions(m, own_threshold=own_threshold) for m in (old, new))
    if own_threshold and not (old.own or before.own_decisions) and rows.outcome.task == "binary":
        # The candidate's threshold is on the candidate's scale, so the baseline keeps the usual.
        usual = replace(rows.outcome, threshold=Problem.threshold)
        before = replace(before, decided=usual.decide(before.scores))
    contest = Contest(rows, before, after)
    result = judge(contest, gate)
    if labels_until is None and (doubt := late_labels(rows)):
        return result.amended(doubt, "inconclusive")
    for model in (old, new):
        if model.own and model.own.info.get("data_hash") == rows.data_hash:
            seen = f"The {model.role} was trained on these very rows. Compare on others."
            return result.amended(seen, "inconclusive")
    for model in (old, new):
        if share := _share_before_training_ended(rows, model):
            result = result.noting(
                f"{share:.0%} of the rows are from the period that the {model.role} was trained "
                "on. If it saw them, the comparison flatters it."
            )
    return _with_suspicion(result, old, contest)


def judge(contest: Contest, gate: Gate, *, loss_only: bool = False) -> Comparison:
    """Compare two sets of predictions. ``loss_only`` suits a baseline that is a mere constant."""
    rows, outcome, notes = contest.rows, contest.rows.outcome, []
    old, new = contest.old.decided, contest.new.decided
    counted = telling_threshold(rows.y, outcome, contest.old, contest.new)
    if counted != outcome:
        old, new = counted.decide(contest.old.scores), counted.decide(contest.new.scores)
        notes.append(
            f"The positive class is rare, and almost no row reaches the threshold of 0.5. Changed "
            f"rows count at {counted.threshold:.3g}, where as many are flagged as are positive."
        )
    measure = yardstick(rows.y, counted, old)
    improved, regressed = measure.changes(new)
    ruling = rule(contest, gate, mean(regressed), loss_only=loss_only)
    table = _domain_table(contest, ruling, improved, regressed)
    if len(table) > 1 and len(untested := table.filter(~pl.col("tested"))["domain"]):
        notes.append(f"Too few rows to test in these domains: {quoted(untested)}.")
    if rows.unlabelled:
        notes.append(f"{rows.unlabelled:,} rows have no target and are left out.")
    metrics = {"rows": len(rows), "improved": mean(improved), "regressed": mean(regressed)}
    for role, model, loss, area in zip(
        ("baseline", "candidate"),
        (contest.old, contest.new),
        contest.mean_losses,
        contest.aucs,
        strict=True,
    ):
        scores = {"loss": loss, "auc": area} | _scores(contest, model, loss)
        metrics |= {f"{role}_{name}": value for name, value in scores.items()}
    if outcome.classes:
        wrong = new != rows.y
        metrics["backward_trust"] = 1 - mean(regressed[~measure.errors])
        metrics["error_compatibility"] = mean(measure.errors[wrong])
    metrics["threshold"] = counted.threshold if outcome.task == "binary" else math.nan
    return Comparison(
        verdict=ruling.verdict,
        reason=ruling.reason,
        better=ruling.better,
        improved=metrics["improved"],
        regressed=metrics["regressed"],
        metrics={name: float(value) for name, value in metrics.items() if math.isfinite(value)},
        table=table,
        regressed_rows=rows.table.position(np.flatnonzero(regressed)),
        task=outcome.task,
        loss=contest.loss_name,
        rows_needed=ruling.rows_needed,
        classes=_class_table(contest, regressed),
        hotspots=find_hotspots(rows, regressed),
        notes=notes,
    )


def _share_before_training_ended(rows: Labelled, model: Scorer) -> float:
    until = model.own.info.get("trained_until") if model.own else None
    if until is None or rows.roles.time is None or rows.roles.time != model.inherited.get("time"):
        return 0.0
    try:
        return mean(np.asarray(rows.times) <= rows.moment(until, "trained_until"))
    except InputError:  # this table writes its times on another scale
        return 0.0


def _with_suspicion(result: Comparison, baseline: Scorer, contest: Contest) -> Comparison:
    old, new = contest.mean_losses
    if result.verdict != "fail" or baseline.own or old >= SUSPICIOUS * new:
        return result
    return result.noting(
        "If the baseline was trained on these rows, it wins every time. Compare on rows that it "
        "never saw; in refresh, give test or baseline_until."
    )


def _scores(contest: Contest, model: Predictions, loss: float) -> dict[str, float]:
    y, weight, outcome = contest.rows.y, contest.rows.weight, contest.rows.outcome
    if not outcome.classes:
        errors = model.scores - y
        return {"rmse": math.sqrt(mean(errors**2, weight)), "mae": mean(np.abs(errors), weight)}
    scores = {"accuracy": mean(model.decided == y, weight)}
    scores["log_loss"] = math.nan if contest.labels_only else loss
    if outcome.task == "binary":
        scores["flagged"] = mean(model.decided == outcome.positive, weight)
    return scores


def _domain_table(
    contest: Contest, ruling: Ruling, improved: np.ndarray, regressed: np.ndarray
) -> pl.DataFrame:
    names, codes = contest.rows.domains
    sizes = np.bincount(codes, minlength=len(names))
    columns = {
        "domain": names,
        "rows": sizes,
        "improved": np.bincount(codes[improved], minlength=len(names)) / sizes,
        "regressed": np.bincount(codes[regressed], minlength=len(names)) / sizes,
        "baseline_loss": contest.by_domain(contest.losses[0]),
        "candidate_loss": contest.by_domain(contest.losses[1]),
        "tested": contest.testable(contest.class_counts),
        "worse": np.isin(np.arange(len(names)), ruling.worse_domains),
    }
    return pl.DataFrame(columns, nan_to_null=True)


def _class_table(contest: Contest, regressed: np.ndarray) -> pl.DataFrame | None:
    y, classes = contest.rows.y, contest.rows.outcome.classes
    if not classes:
        return None
    sizes = np.bincount(y, minlength=len(classes))
    columns = {
        "class": [str(name) for name in classes],
        "rows": sizes,
        "regressed": np.bincount(y[regressed], minlength=len(classes)) / np.maximum(sizes, 1),
        "baseline_recall": contest.recalls[0],
        "candidate_recall": contest.recalls[1],
    }
    return pl.DataFrame(columns, nan_to_null=True)
