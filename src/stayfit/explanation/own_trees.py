"""Exact values for stayfit's own trees: one forest, or format 1's trees by domain or tied."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stayfit.explanation.explained import Explained
from stayfit.explanation.features import SCALES
from stayfit.explanation.result import Attributions
from stayfit.explanation.treeshap import tree_shap
from stayfit.model.model import Model
from stayfit.model.predictors import Predictor
from stayfit.model.predictors.bag import Bag
from stayfit.model.predictors.domains import PerDomain
from stayfit.model.predictors.held import Held
from stayfit.model.predictors.linked import Linked
from stayfit.model.predictors.trees import CLIP, LinkFunction, Trees, to_raw, to_scores
from stayfit.table.schema import Column, Schema


class _Values(NamedTuple):
    values: np.ndarray  # Rows × columns × outputs.
    base: np.ndarray
    link: LinkFunction


class _Identity(Predictor):
    """Gives back its features, to show what an anchor passes to its predictor."""

    def predict(self, features: np.ndarray) -> np.ndarray:
        return features


def own_shap(explained: Explained, model: Model) -> Attributions | None:
    """None if the model is not made of trees."""
    schema, predictor = model.schema, model.predictor
    if isinstance(predictor, Linked):  # Its features are already columns of the table.
        derived = [Column(str(aggregate), "number") for aggregate in predictor.aggregates]
        schema = Schema((*schema.columns, *derived))
        predictor = predictor.trees
    values = np.zeros((len(explained.rows), len(explained.names), model.outcome.outputs))
    done = 0
    for features in map(schema.encode, explained.parts()):
        found = _values(predictor, features, schema.owners, len(explained.names))
        if found is None:
            return None
        values[done : done + len(features)], done = found.values, done + len(features)
    if model.outcome.exposure:
        _add_exposure(values, found.base, model.outcome.exposures(explained.table), found.link)
    return Attributions(values, found.base, SCALES.get(found.link, "raw score"))


def _add_exposure(
    values: np.ndarray, base: np.ndarray, exposure: np.ndarray, link: LinkFunction
) -> None:
    """Give the last column the effect of the exposure, against one unit of it."""
    if link == "log":
        values[:, -1, 0] = np.log(np.maximum(exposure, CLIP))
        return
    # The two factors of a product share what they add together.
    rate = values.sum(axis=(1, 2)) + base
    values *= ((1 + exposure) / 2)[:, None, None]
    values[:, -1, 0] = (exposure - 1) * (rate + base) / 2


def _values(
    predictor: Predictor, features: np.ndarray, owners: np.ndarray, width: int
) -> _Values | None:
    """`owners` says to which of `width` columns each feature belongs."""
    if isinstance(predictor, Trees | Bag) and predictor.forest is not None:
        return _Values(*tree_shap(predictor.forest, features, owners, width), predictor.link)
    if isinstance(predictor, PerDomain):
        return _by_domain(predictor, features, owners, width)
    return _tied(predictor, features, owners, width) if isinstance(predictor, Held) else None


def _by_domain(
    domains: PerDomain, features: np.ndarray, owners: np.ndarray, width: int
) -> _Values | None:
    """What sets a domain's base apart from the pooled one is the effect of the domain's column."""
    pooled = _values(domains.pooled, features[:0], owners, width)
    if pooled is None or not all(isinstance(part, Trees) for part in domains.parts):
        return None
    values = np.zeros((len(features), *pooled.values.shape[1:]))
    for trees, rows in domains.route(features):
        found = _values(trees, features[rows], owners, width)
        assert found is not None
        values[rows] = found.values
        values[rows, owners[domains.feature]] += found.base - pooled.base
    return pooled._replace(values=values)


def _tied(held: Held, features: np.ndarray, owners: np.ndarray, width: int) -> _Values | None:
    """A blend's values are the blend of its two models'. Holding a row is shared out by size."""
    main = _values(held.main, features, owners, width)
    anchor = held.anchor
    blend = held.tie.blend
    if main is None:
        return None
    values, base = main.values, main.base
    if blend:
        given = replace(anchor, predictor=_Identity()).predict(features)
        old = _values(anchor.predictor, given, owners[anchor.positions], width)
        if old is not None and old.link == main.link:
            values, base = values + blend * (old.values - values), base + blend * (old.base - base)
    tied = held.predict(features)
    untied = to_scores(values.sum(axis=1) + base, main.link)
    rest = to_raw(tied, held.link).reshape(untied.shape) - to_raw(untied, held.link)
    sizes = np.abs(values) + 1e-300
    return _Values(values + rest[:, None] * (sizes / sizes.sum(1, keepdims=True)), base, main.link)
