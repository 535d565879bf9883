"""The six ways from an explainability vector to a second feature set."""

from dataclasses import replace

import numpy as np

from stayfit.errors import InputError, quoted
from stayfit.learning.splits import random_rows
from stayfit.model.predictors.linked import Linked, as_links, compute_all
from stayfit.model.predictors.projection import Projected
from stayfit.surrogate.combination import combined_vector
from stayfit.surrogate.components import common_factors, pivot_columns, principal_components
from stayfit.surrogate.linear import project
from stayfit.surrogate.ranking import Ranking
from stayfit.surrogate.relational import learn_aggregates
from stayfit.surrogate.search import FeaturePath, FeatureSet

RELATIONAL_ROWS = 20_000  # on which the relational tree is grown
COVERAGE = 0.95
_MOST_COMPONENTS = 0.75  # per column: with more, little would be gained
MIN_SHARE = 0.05  # of the largest importance: the default threshold


def by_columns(ranking: Ranking) -> FeaturePath:
    return ranking.prefixes(ranking.order(ranking.values))


def by_threshold(ranking: Ranking) -> FeaturePath:
    importance, least = ranking.importance, ranking.choices.min_importance
    least = MIN_SHARE * importance.max() if least is None else least
    kept = {*ranking.protected, *np.flatnonzero(importance > least)}
    if not kept:
        raise InputError(
            f"No column's importance is above {least:g}; the largest is {importance.max():.3g}. "
            "Lower min_importance."
        )
    path = ranking.prefixes(np.argsort(-importance, kind="stable").tolist())
    return FeaturePath(path.at, len(kept), len(kept))


def by_components(ranking: Ranking) -> FeaturePath:
    """Principal components or factors, as derived features or as the real columns behind them."""
    distillation, choices = ranking.distillation, ranking.choices
    if choices.method == "pca":
        coverage = COVERAGE if choices.coverage is None else choices.coverage
        components = principal_components(ranking.values, coverage)
        unit = "component"
    else:
        components, unit = common_factors(ranking.values), "factor"
    if choices.real_columns:
        return ranking.prefixes(pivot_columns(components))
    if distillation.directions.any():
        raise InputError(
            f"A model of {unit}s cannot keep the teacher's monotone constraints. "
            'Pass real_columns=True, or use method="columns".'
        )
    used = np.flatnonzero(np.abs(components.loadings).sum(axis=1))
    schema = distillation.schema.select(
        ranking.names[j] for j in {*used, *ranking.protected} or [0]
    )
    columns = [ranking.names.index(name) for name in schema.names]
    positions = distillation.schema.positions(schema.names)
    train, held = (part.features[:, positions] for part in (distillation.train, distillation.held))

    def at(size: int) -> FeatureSet:
        loadings = components.loadings[columns, :size]
        projection = project(train[ranking.rows], schema, ranking.values[:, columns], loadings)
        leading = np.array(schema.names)[np.argsort(-np.abs(loadings), axis=0)[:3].T]
        names = [f"{unit} {n}, mostly {quoted(top)}" for n, top in enumerate(leading, 1)]
        derived = projection.apply(train), projection.apply(held)
        return FeatureSet(
            schema.names,
            derived,
            names,
            only_derived=True,
            wrap=lambda trees: Projected(projection, trees),
        )

    if choices.n_columns is not None:
        return FeaturePath(at, *ranking.span(1, components.loadings.shape[1]), unit=f"{unit}s")
    # Unless the user has fixed the coverage, more are added if these do not verify.
    most = min(components.loadings.shape[1], int(_MOST_COMPONENTS * len(ranking.names)))
    most = max(components.kept, most if choices.coverage is None else 0)
    return FeaturePath(at, components.kept, most, unit=f"{unit}s")


def by_links(ranking: Ranking) -> FeaturePath:
    """The tests that win in a relational tree, and own columns for what those leave unexplained."""
    distillation = ranking.distillation
    links = as_links(ranking.choices.links)
    train, time = distillation.train, distillation.train.rows.roles.time
    rows = np.union1d(
        random_rows(len(train.rows), RELATIONAL_ROWS, distillation.seed), ranking.rows
    )
    outputs = train.predicted.scores.reshape(len(train.rows), -1)
    if distillation.has_labels:  # What the teacher never saw shows only in its errors.
        errors = 2 * (distillation.targets(0.5).reshape(outputs.shape) - outputs)
        outputs = np.column_stack([outputs, errors])
    aggregates, leaves = learn_aggregates(train.rows.table.take(rows), links, time, outputs[rows])
    values = ranking.values.copy()
    leaves = leaves[np.searchsorted(rows, ranking.rows)]
    for leaf in np.unique(leaves):
        values[leaves == leaf] -= values[leaves == leaf].mean(axis=0)
    own = ranking.prefixes(ranking.order(values))
    if not aggregates:
        return own
    derived = [
        compute_all(aggregates, part.rows.table, links, time) for part in (train, distillation.held)
    ]
    time = time if any(hop.time for each in aggregates for hop in each.path) else None

    def at(size: int) -> FeatureSet:
        return FeatureSet(
            own.at(size).columns,
            (derived[0], derived[1]),
            list(map(str, aggregates)),
            wrap=lambda trees: Linked(tuple(aggregates), time, trees),
        )

    low, high = ranking.span(len(ranking.protected), len(ranking.names))
    return FeaturePath(at, low, high, own.start, adds_data=True)


def by_combination(ranking: Ranking) -> FeaturePath:
    """Columns in the order that they would have if the combined vector were the teacher's."""
    vector = np.maximum(combined_vector(ranking), 0)
    own = ranking.importance
    values = ranking.values * (vector / np.where(own > 0, own, np.inf))[:, None]
    path = ranking.prefixes(ranking.order(values))
    return replace(path, vector=dict(zip(ranking.names, vector.tolist(), strict=True)))


FEATURE_PATHS = {
    "columns": by_columns,
    "threshold": by_threshold,
    "pca": by_components,
    "factor": by_components,
    "relational": by_links,
    "combined": by_combination,
}
