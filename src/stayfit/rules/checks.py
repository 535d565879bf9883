"""Measure a model against its constraints, and explain those that it misses."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from stayfit.errors import ConstraintError
from stayfit.learning import metrics
from stayfit.model.outcome import Outcome
from stayfit.rules.assembly import RuleModel
from stayfit.rules.constraints import OF_POSITIVE, ON_PREDICTIONS, Constraints
from stayfit.rules.margins import margins, purity_margin
from stayfit.rules.sample import Sample

type Measured = dict[str, tuple[float, float]]
"""For each constraint that is set, its limit and its value."""

_COLUMNS = {
    "constraint": pl.String,
    "limit": pl.Float64,
    "training": pl.Float64,
    "held_out": pl.Float64,
    "holds_held_out": pl.Boolean,
}


def shortfall(constraint: str, limit: float, value: float, margin: float = 0.0) -> float:
    """Return by how much a value misses its limit and margin, or 0."""
    missed = margin + (limit - value if constraint.startswith("min") else value - limit)
    return (
        missed if missed > (1e-12 if constraint in ("max_error", *OF_POSITIVE) else 1e-9) else 0.0
    )


def keeps(measured: Measured, needed: dict[str, float]) -> bool:
    """Say whether every value clears its limit by the margin that it needs."""
    return not any(shortfall(name, *pair, needed.get(name, 0.0)) for name, pair in measured.items())


def margins_of(sample: Sample, model: RuleModel, constraints: Constraints) -> dict[str, float]:
    """Return the margins that a model needs on its training rows."""
    if not constraints.on_predictions:
        return {}
    found = model.found
    aimed = found.labels is not None
    needed = margins(sample, model.predict(sample), constraints, found.splits, aimed=aimed)
    # A rule is only decided if it has its own margin, so more is needed only where none is.
    if constraints.min_purity and not any(rule.decided for rule in model.rules):
        purest = np.argmax([rule.purity or 0.0 for rule in model.rules])
        rows = model.predictor.covers(model.features(sample))[:, purest]
        needed["min_purity"] = purity_margin(constraints, sample.weights[rows])
    return needed


def misses(sample: Sample, model: RuleModel, constraints: Constraints) -> dict[str, float]:
    """Return by how much a model misses each limit and its margin, on its training rows."""
    needed = margins_of(sample, model, constraints)
    measured = measure(sample, model, constraints)
    return {name: shortfall(name, *pair, needed.get(name, 0.0)) for name, pair in measured.items()}


def error_of(sample: Sample, predicted: np.ndarray) -> float:
    """Return the share of wrong labels, or the root mean squared error."""
    if sample.classes:
        return metrics.mean(predicted != sample.target, sample.weights)
    return metrics.mean((predicted - sample.target) ** 2, sample.weights) ** 0.5


def explained(y: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Return R². Of a constant, that is 1 if the predictions match it and otherwise 0."""
    if y.min() == y.max():
        return float(np.allclose(y, predicted))
    return metrics.headline_score(y, predicted, Outcome("regression", "squared"), weights)[1]


def score(sample: Sample, model: RuleModel) -> dict[str, float]:
    """Return the usual scores of a model."""
    scores, outcome = model.scores(sample), sample.outcome
    y, weights = sample.target, sample.weights
    error = error_of(sample, outcome.decide(scores))
    if not sample.classes:
        return {"r2": explained(y, scores, weights), "rmse": error}
    found = {"accuracy": 1 - error}
    if sample.classes == 2:
        found["auc"] = metrics.auc(y, scores, None if weights.min() == weights.max() else weights)
    return found | {"log_loss": metrics.mean(metrics.row_losses(y, scores, outcome), weights)}


def measure(sample: Sample, model: RuleModel, constraints: Constraints) -> Measured:
    """Measure every constraint that is set, from the model's own predictions and rules."""
    read = [rule.columns for rule in model.rules]
    apart, paired = constraints.never_together, constraints.only_together
    values = {
        "max_columns": len(set().union(*read)),
        "max_cost": constraints.cost_of(set().union(*read)),
        "min_support": min(rule.support for rule in model.rules),
    }
    if constraints.min_support is not None and constraints.min_support < 1:
        values["min_support"] /= len(model.found.space.codes)
    if constraints.min_purity is not None:
        values["min_purity"] = _least_purity(sample, model)
    found = _with_limits(values, constraints)
    if constraints.on_predictions:
        found |= on_labels(sample, model.predict(sample), constraints)
    # A limit on pairs is measured by the rules that break it, of which none may.
    for name, pairs, wrong in ("never_together", apart, 2), ("only_together", paired, 1):
        if pairs:
            found[name] = 0, sum(any(len(set(p) & rule) == wrong for p in pairs) for rule in read)
    return found


def tabulate(training: Measured, held_out: Measured | None = None) -> pl.DataFrame:
    """Return a row for each constraint. Only those on predictions can differ on other rows."""
    rows = []
    for name, (limit, value) in training.items():
        held = held_out[name][1] if held_out and name in ON_PREDICTIONS else None
        holds = None if held is None else not shortfall(name, limit, held)
        rows.append((name, float(limit), float(value), held, holds))
    return pl.DataFrame(rows, _COLUMNS, orient="row")


def failure(
    table: pl.DataFrame, needed: dict[str, float], rules: int, *, proven: bool, timed_out: bool
) -> ConstraintError:
    """Say which constraints the nearest model misses, and by how much."""
    missed, kept, lacks_margin = [], [], False
    for name, limit, value in table[:, :3].iter_rows():
        if gap := shortfall(name, limit, value):
            missed.append(f"{name}={limit:g} is missed by {gap:.3g} (it reaches {value:.4g})")
        elif shortfall(name, limit, value, needed.get(name, 0.0)):
            lacks_margin = True
            missed.append(
                f"{name}={limit:g} reaches {value:.4g} on the training rows, but needs a margin "
                f"of {needed[name]:.3g} to hold on new ones"
            )
        elif name in ON_PREDICTIONS:
            kept.append(f"{name}={limit:g}")
    size = "at most 1 rule" if rules == 1 else f"at most {rules} rules"
    opening = (
        f"No tree of {size} can meet the constraints."
        if proven
        else f"A model of {size} that meets the constraints was not found."
    )
    nearest = f"In the nearest{', which keeps ' + ' and '.join(kept) if kept else ''}, "
    remedy = "Loosen a limit, or raise max_rules" + (" or seconds." if timed_out else ".")
    if lacks_margin:
        remedy = 'Loosen a limit, bring more rows, or do without margins: holds_on="training".'
    return ConstraintError(f"{opening} {nearest}{', and '.join(missed)}. {remedy}")


def _with_limits(values: Mapping[str, float], constraints: Constraints) -> Measured:
    limits = {name: getattr(constraints, name) for name in values}
    return {
        name: (limit, float(values[name])) for name, limit in limits.items() if limit is not None
    }


def on_labels(sample: Sample, predicted: np.ndarray, constraints: Constraints) -> Measured:
    """Measure the constraints that depend on nothing but the predicted labels or numbers."""
    positive = sample.outcome.positive
    called, actual = predicted == positive, sample.target == positive
    everyone = np.zeros_like(sample.groups)

    def rates(hits: np.ndarray, among: np.ndarray | bool, groups: np.ndarray) -> np.ndarray:
        mass = np.bincount(groups, sample.weights * among)
        found = np.bincount(groups, sample.weights * among * hits)
        return found[mass > 0] / mass[mass > 0] if mass.any() else np.zeros(1)

    values = {
        "min_recall": rates(called, actual, everyone)[0],
        "min_precision": rates(actual, called, everyone)[0],
        "max_parity_gap": np.ptp(rates(called, True, sample.groups)),
        "max_recall_gap": np.ptp(rates(called, actual, sample.groups)),
        "max_error": error_of(sample, predicted),
    }
    return _with_limits(values, constraints)


def _least_purity(sample: Sample, model: RuleModel) -> float:
    """The purity of the least pure decided rule; if none is decided, that of the purest."""
    covers = model.predictor.covers(model.features(sample))
    purities = {True: [], False: []}
    for rule, rows in zip(model.rules, covers.T, strict=True):
        if rows.any():
            right = sample.target[rows] == sample.outcome.classes.index(rule.outcome)
            purities[rule.decided].append(metrics.mean(right, sample.weights[rows]))
    return min(purities[True]) if purities[True] else max(purities[False])
