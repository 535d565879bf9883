"""The anchor: the baseline as something that a saved model can carry."""

import re
from dataclasses import replace

import numpy as np

from stayfit.learning.boosting import Booster, Rows
from stayfit.learning.labelled import Labelled
from stayfit.model.model import Model
from stayfit.model.outcome import Outcome
from stayfit.model.predictors import Predictor
from stayfit.model.predictors.domains import PerDomain
from stayfit.model.predictors.held import Anchor, Held
from stayfit.model.predictors.trees import Trees
from stayfit.model.scorer import Scorer
from stayfit.table.cells import Matcher, fold
from stayfit.table.schema import Schema
from stayfit.table.table import Table
from stayfit.tuning.trainer import Clock

MAX_SIZE = 1.7  # the anchor's leaves, over the new model's, beyond which its own anchor is cut off
MAX_DEPTH = 3
PUPIL = {"learning_rate": 0.22, "num_leaves": 40, "min_data_in_leaf": 5, "max_delta_step": 0}
PUPIL_ROUNDS, PUPIL_FEATURES = 150, 80  # the most features that one of its trees sees
PUPIL_CELLS, PUPIL_ROWS = 3_000_000, 70_000  # bound the stand-in's cost
INVENTED, SWAPPED = 4, 0.2  # invented rows for each real one, and the share of their cells swapped
_STATISTICS = re.compile(r"\n(tree_sizes|split_gain|leaf_weight|internal_value|internal_weight)=.*")


def carry(baseline: Model, schema: Schema, rows: Labelled) -> Anchor | None:
    """The baseline itself, if it reads only what the new model does and keeps its promises."""
    old, outcome = baseline.outcome, rows.outcome
    inherited = baseline.info.get("options", {}).get("monotone") or {}
    same_classes = [*map(Matcher(old.classes).find, outcome.classes)] == [*range(len(old.classes))]
    promised = all(inherited.get(name) == sign for name, sign in rows.monotone.items() if sign)
    promised &= not rows.monotone or old.positive == outcome.positive
    if baseline.predictor.reads_links or not (
        same_classes and promised and _leaves(baseline.predictor)
    ):
        return None
    features = Matcher(schema.features)
    positions = [features.find(feature) for feature in baseline.schema.features]
    kinds = {fold(name): kind for name, kind in schema.kinds.items()}
    if None in positions or any(kinds.get(fold(n)) != k for n, k in baseline.schema.kinds.items()):
        return None
    recodes = []
    for feature in np.flatnonzero(baseline.schema.categorical).tolist():
        before = baseline.schema.columns[baseline.schema.owners[feature]]
        now = schema.columns[schema.owners[positions[feature]]]
        if now.levels != before.levels:
            recodes.append((feature, (0.0, *map(before.code, now.levels))))
    return Anchor(baseline.predictor, np.array(positions), tuple(recodes))


def trimmed(anchor: Anchor, main: Predictor) -> Anchor:
    """The anchor without its oldest ancestors, so that models do not grow with each refresh."""
    depths = (_ancestry(anchor.predictor, depth) for depth in range(MAX_DEPTH, 1, -1))
    fitting = (p for p in depths if _leaves(p) <= MAX_SIZE * _leaves(main))
    return replace(anchor, predictor=next(fitting, _ancestry(anchor.predictor, 1)))


def imitate(
    baseline: Scorer,
    rows: Labelled,
    schema: Schema,
    train: np.ndarray,
    batch: Table | None,
    seed: int,
    clock: Clock,
) -> Anchor:
    """Trees fitted to the baseline's scores, for a baseline that cannot be carried.

    A baseline that can be called also scores the batch, and rows invented near the real ones.
    """
    rng, outcome = np.random.default_rng(seed), rows.outcome
    budget = max(min(PUPIL_CELLS // (len(schema.features) * outcome.outputs), PUPIL_ROWS), 2_000)
    chosen = train if len(train) <= budget else np.sort(rng.choice(train, budget, replace=False))
    tables = [rows.table.take(chosen)]
    if baseline.given is None:
        tables += [] if batch is None else [batch.take(slice(budget))]
        if count := min(INVENTED * len(chosen), budget - len(chosen)):
            read = baseline.columns(rows.table, rows.roles.reserved)
            tables.append(_invent(tables[0], read, count, rng))
    scores = [baseline.predict(table, outcome, rows.roles.reserved).scores for table in tables]
    lessons = Rows(np.concatenate([schema.encode(t) for t in tables]), np.concatenate(scores))
    taught = outcome if outcome.classes else Outcome("regression", "squared")
    booster = Booster(lessons, taught, schema.categorical, rows.directions(schema), seed=seed)
    params = PUPIL | {"lambda_l2": 0.1, "min_data_per_group": 10, "cat_l2": 1, "cat_smooth": 1}
    params["feature_fraction"] = min(PUPIL_FEATURES / len(schema.features), 1)
    trees = booster.fit(params, rounds=PUPIL_ROUNDS // min(outcome.outputs, 2), callbacks=[clock])
    return Anchor(trees, np.arange(len(schema.features)), imitated=True)


def _invent(table: Table, names: list[str], count: int, rng: np.random.Generator) -> Table:
    """Copies of real rows, each with a few cells from another."""
    own, other = rng.integers(len(table), size=(2, count))
    cells = [table.column(n)[np.where(rng.random(count) < SWAPPED, other, own)] for n in names]
    return table.take(own).with_columns(cells)


def _ancestry(predictor: Predictor, depth: int) -> Predictor:
    """A predictor with so many generations, less the statistics that only a main model needs."""
    if isinstance(predictor, Trees):
        return replace(predictor, text=_STATISTICS.sub("", predictor.text))
    if not isinstance(predictor, Held):
        return predictor
    main = _ancestry(predictor.main, 1)
    if depth == 1:
        return main
    older = _ancestry(predictor.anchor.predictor, depth - 1)
    return replace(predictor, main=main, anchor=replace(predictor.anchor, predictor=older))


def _leaves(predictor: Predictor) -> int:
    """A predictor's size. 0 for one that cannot be stored."""
    if isinstance(predictor, Held):
        return _leaves(predictor.main) and _leaves(predictor.main) + _leaves(
            predictor.anchor.predictor
        )
    if isinstance(predictor, PerDomain):
        return sum(map(_leaves, (predictor.pooled, *predictor.parts)))
    if isinstance(predictor, Trees):
        return int((predictor.forest.left < 0).sum())
    return int(bool(predictor.kind))
