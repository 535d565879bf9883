"""Fit rules to a labelled table: check the request, search, verify, and score."""

import math
import random
import time
from dataclasses import asdict, replace

import numpy as np
import polars as pl

from stayfit.arguments import TableLike
from stayfit.drift.profiling import profile_of
from stayfit.errors import ConstraintError
from stayfit.evaluation.expectations import with_expectations
from stayfit.learning.labelled import Labelled, relabel
from stayfit.learning.seen import provenance_of
from stayfit.learning.splits import latest_or_random
from stayfit.progress import progress_bar
from stayfit.rules.assembly import RuleModel
from stayfit.rules.checks import failure, margins_of, measure, misses, score, tabulate
from stayfit.rules.constraints import Constraints, Settings
from stayfit.rules.growth import Effort
from stayfit.rules.layers import measure_graph
from stayfit.rules.request import check_request, encode
from stayfit.rules.result import Rules
from stayfit.rules.sample import SMALL_ROWS, Sample, importances
from stayfit.rules.selection import select
from stayfit.table.schema import fit_schema
from stayfit.table.table import open_table

# Without test rows, a second fit without this share of the rows is scored on it.
HELD_OUT = 0.2
FEWEST_TO_HOLD_OUT = 100
# The part of `seconds` that the delivered model gets when there is a second fit.
MAIN_SHARE = 0.65
# The search ends a little early, to leave time for the rules' values and their scores.
SEARCH_SHARE = 0.9


def fit_rules(
    labelled: Labelled,
    settings: Settings,
    constraints: Constraints,
    *,
    test: TableLike | None = None,
    estimate: bool = False,
    seed: int = 0,
    progress: bool = False,
) -> Rules:
    """Fit rules to all the labelled rows.

    They are scored on `test`. Without it, a second fit estimates the held-out figures if
    `estimate` is set or a constraint depends on the predictions.

    Raises
    ------
    ConstraintError
        If no model was found that keeps every constraint, with its margin.
    """
    deadline = time.monotonic() + SEARCH_SHARE * (settings.seconds or math.inf)
    if labelled.weight is not None and not labelled.weight.all():
        labelled = labelled.take(np.flatnonzero(labelled.weight))
    constraints = check_request(labelled, settings, constraints)
    reserved = [*labelled.roles.reserved, *filter(None, [constraints.sensitive])]
    schema, left_out = fit_schema(labelled.table, reserved)
    sample = encode(labelled, schema, constraints)
    held = None
    if test is not None:
        test = open_table(test, "the test rows", kinds=schema.kinds)
        held = encode(relabel(test, labelled.roles, labelled.outcome), schema, constraints)
    can_estimate = held is None and len(sample) >= FEWEST_TO_HOLD_OUT
    estimate = can_estimate and (estimate or constraints.on_predictions)
    with progress_bar("Searching for rules", None, progress) as advance:
        effort = Effort(random.Random(seed), deadline, advance)
        with effort.part(MAIN_SHARE if estimate else 1):
            best, importance = fit_sample(sample, settings, constraints, effort, seed)
        rules = to_result(sample, best, importance, constraints, effort.timed_out)
        if any(misses(sample, best, constraints).values()):
            why = {"proven": best.found.impossible, "timed_out": rules.timed_out}
            raise failure(rules.constraints, rules.margins, settings.max_rules, **why)
        if held is not None:
            rules = with_held_out(rules, best, held, constraints, f"{len(held):,} test rows")
        elif estimate:
            rules = _estimate(rules, labelled, sample, settings, constraints, effort, seed)
    details = {"rules": asdict(settings), "constraints": asdict(constraints), "seed": seed}
    model = replace(rules.model, provenance=provenance_of(labelled, "rules", details=details))
    model = with_expectations(model, labelled)  # a few rules hardly fit the rows' noise
    if read := model.schema.names:
        model = replace(model, profile=profile_of(labelled.table, labelled.roles, read, seed))
    return replace(rules, model=model, left_out=left_out, unlabelled=labelled.unlabelled)


def fit_sample(
    sample: Sample, settings: Settings, constraints: Constraints, effort: Effort, seed: int
) -> tuple[RuleModel, np.ndarray]:
    """Return the best model that keeps the constraints, or else the nearest; and importances."""
    sample = _in_fixed_order(sample)
    importance = importances(sample, seed)
    order = np.argsort(-importance, kind="stable")
    return select(sample, order, settings, constraints, effort), importance


def to_result(
    sample: Sample,
    best: RuleModel,
    importance: np.ndarray,
    constraints: Constraints,
    timed_out: bool,
) -> Rules:
    """Describe a model on its training rows."""
    found, rules = best.found, best.rules
    shares = np.bincount(sample.schema.owners, importance).tolist()
    table = {
        "rule": [rule.text for rule in rules],
        **{
            name: [getattr(rule, name) for rule in rules]
            for name in ("tree", "weight", "support", "outcome", "purity", "decided")
        },
        "value": [best.target.value_of(rule) for rule in rules],
    }
    if any(rule.terms for rule in rules):
        table["formula"] = [rule.formula for rule in rules]
    sizes = [layer.nodes(seen) for layer, seen in zip(found.layers, found.space.seen, strict=True)]
    return Rules(
        table=pl.DataFrame(table, strict=False),
        rules=rules,
        model=best.model,
        beta=min(len(found.trees), 2),
        constraints=tabulate(measure(sample, best, constraints)),
        margins=margins_of(sample, best, constraints),
        metrics=score(sample, best),
        undecided=sum(rule.support for rule in rules if not rule.decided) / len(sample),
        optimal=found.optimal,
        timed_out=timed_out,
        importance=dict(sorted(zip(sample.schema.names, shares, strict=True), key=lambda i: -i[1])),
        graph=measure_graph(sizes),
        left_out={},
        _target=best.target,
        _drawings=best.drawings,
    )


def with_held_out(
    rules: Rules, model: RuleModel, held: Sample, constraints: Constraints, rows: str
) -> Rules:
    """Add the figures of a model on rows that it never saw."""
    training = {name: (limit, value) for name, limit, value in rules.constraints[:, :3].iter_rows()}
    table = tabulate(training, measure(held, model, constraints))
    return replace(rules, constraints=table, held_out=score(held, model), held_out_rows=rows)


def _estimate(
    rules: Rules,
    labelled: Labelled,
    sample: Sample,
    settings: Settings,
    constraints: Constraints,
    effort: Effort,
    seed: int,
) -> Rules:
    """Score a second fit on rows left out of it, since the delivered rules have seen them all."""
    split = latest_or_random(labelled, round(HELD_OUT * len(labelled)), seed)
    kept, held = split.train, split.held
    if not (len(kept) and len(held)) or effort.spent():
        return rules
    try:
        refitted, _ = fit_sample(sample.take(kept), settings, constraints, effort, seed)
    except ConstraintError:  # min_support exceeds the rows that are left
        return rules
    note = f"{len(held):,} rows, scored by a second fit on the other {len(kept):,}"
    return with_held_out(rules, refitted, sample.take(held), constraints, note)


def _in_fixed_order(sample: Sample) -> Sample:
    """Sort a small table, whose many ties the order of its rows would otherwise decide."""
    if len(sample) > SMALL_ROWS:
        return sample
    return sample.take(np.lexsort([*sample.matrix.T, sample.target, sample.weights]))
