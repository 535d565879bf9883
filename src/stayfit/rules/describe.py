"""A few rules that describe what a model predicts."""

import random
from dataclasses import replace

import numpy as np

from stayfit.arguments import TableLike
from stayfit.learning.splits import random_rows
from stayfit.model.model import Model
from stayfit.rules.checks import explained
from stayfit.rules.constraints import Constraints, Settings
from stayfit.rules.fitting import HELD_OUT, fit_sample, to_result, with_held_out
from stayfit.rules.growth import Effort
from stayfit.rules.result import Rules
from stayfit.rules.sample import Sample
from stayfit.table.schema import fit_schema

# Enough to place a handful of splits, and to measure the agreement within about a percent.
DESCRIBED_ROWS = 20_000


def describe_model(model: Model, rows: TableLike, *, max_rules: int = 8, seed: int = 0) -> Rules:
    """Fit one small tree to a model's probabilities or numbers, on at least two unlabelled rows.

    The result's `agreement` is measured on rows that the tree was not fitted to.
    """
    table = model.open(rows)
    table = table.take(random_rows(len(table), DESCRIBED_ROWS, seed))
    scores = model.scores(table)
    outcome = replace(model.outcome, floor=None)
    names = set(model.feature_names_in_)
    schema = model.schema.select(names)
    if set(schema.names) != names:
        schema, _ = fit_schema(table, set(table.names) - set(table.require(names)))
    sample = Sample(
        schema,
        outcome if outcome.classes else replace(outcome, metric="squared"),
        name=model.provenance.options.get("target") or "prediction",
        matrix=schema.encode(table),
        target=outcome.decide(scores).astype(int if outcome.classes else float),
        weights=np.ones(len(table)),
        groups=np.zeros(len(table), int),
        probabilities=outcome.probabilities(scores) if outcome.classes else None,
    )
    held_rows = random_rows(len(table), max(1, round(HELD_OUT * len(table))), seed)
    kept_rows = np.delete(np.arange(len(table)), held_rows)
    kept = sample.take(kept_rows)
    held = sample.take(held_rows)
    free = Constraints()
    settings = Settings(max_rules=max_rules, max_conditions=3, beta=1)
    best, importance = fit_sample(kept, settings, free, Effort(random.Random(seed)), seed)
    rules = to_result(kept, best, importance, free, timed_out=False)
    rules = with_held_out(rules, best, held, free, f"{len(held):,} rows, against the model")
    figures = dict(rules.held_out or {})
    if outcome.task == "binary":
        figures["probability_r2"] = explained(scores[held_rows], best.scores(held))
    agreement = figures["accuracy" if outcome.classes else "r2"]
    return replace(rules, held_out=figures, agreement=agreement)
