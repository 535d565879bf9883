"""Exact values, for the models whose insides can be read: trees, linear models and GAMs."""

from functools import partial
from typing import Any

import numpy as np

from stayfit.errors import InputError
from stayfit.explanation.explained import Explained
from stayfit.explanation.features import SCALES, prepared_matrix, raw_scale, sources
from stayfit.explanation.foreign_trees import ForeignTrees, read_foreign_trees
from stayfit.explanation.own_trees import own_shap
from stayfit.explanation.result import Attributions
from stayfit.explanation.treeshap import tree_shap_in_parts
from stayfit.model.adapters.catboost import CatBoost
from stayfit.model.adapters.libraries import is_a, is_from
from stayfit.model.adapters.pygam import PyGam
from stayfit.model.adapters.stages import dense
from stayfit.table.table import Table

_LINEAR = ("sklearn.linear_model", "sklearn.svm", "sklearn.discriminant_analysis")


def exact_shap(explained: Explained) -> Attributions | None:
    """Exact Shapley values, or None for a model that has to be sampled."""
    learner = explained.stages.learner
    if explained.model:
        return own_shap(explained, explained.model)
    if _is_linear(learner):
        return _linear_terms(explained, share_mixed=False)
    adapter = explained.adapter and explained.adapter.learner
    if isinstance(adapter, CatBoost) and not explained.stages.steps:
        return _catboost(explained, adapter)
    trees = read_foreign_trees(explained)
    return _tree_values(explained, trees) if trees else None


def is_gam(explained: Explained) -> bool:
    """Whether the model is pyGAM's, or a linear model of splines."""
    steps, learner = explained.stages.steps, explained.stages.learner
    parts = [*steps, *(part for step in steps for part in step.get_params().values())]
    splines = any(is_a(part, "sklearn.preprocessing", "SplineTransformer") for part in parts)
    return PyGam.takes(learner) or (splines and _is_linear(learner))


def gam_terms(explained: Explained) -> Attributions:
    """Each column's term, less its mean."""
    learner = explained.stages.learner
    if PyGam.takes(learner):
        return _pygam_terms(explained, learner)
    found = _linear_terms(explained, share_mixed=True) if _is_linear(learner) else None
    if found is None:
        raise InputError(
            f"A {type(learner).__name__} has no additive terms that can be read. Those of pyGAM, "
            'and of a linear model after a SplineTransformer, can. Use method="shap".'
        )
    return found


def _tree_values(explained: Explained, trees: ForeignTrees) -> Attributions:
    parts = map(trees.encode, explained.parts())
    shape = (len(explained.rows), len(explained.names))
    values, base = tree_shap_in_parts(trees.forest, parts, trees.owners, shape)
    return _by_sorted_class(explained, Attributions(values, base + trees.intercept, trees.scale))


def _by_sorted_class(explained: Explained, found: Attributions) -> Attributions:
    """Values for several classes in sorted order, which need not be the model's own."""
    own = explained.adapter.own_classes if explained.adapter else []
    if len(own) != len(found.base) or own == sorted(own):
        return found
    order = [own.index(label) for label in sorted(own)]
    return Attributions(found.values[:, :, order], found.base[order], found.scale)


def _catboost(explained: Explained, adapter: CatBoost) -> Attributions:
    """CatBoost's trees may test statistics of its own making, so it computes the values itself."""
    with explained.scorer.blamed(explained.table.name):
        pool = adapter.pool(adapter.cells(explained.table, explained.names), explained.names)
        values = adapter.model.get_feature_importance(pool, "ShapValues")
    scale, factor = raw_scale(explained)
    values = factor * values.reshape(len(values), -1, values.shape[-1]).transpose(0, 2, 1)
    return _by_sorted_class(explained, Attributions(values[:, :-1], values[0, -1], scale))


def _is_linear(learner: object) -> bool:
    if hasattr(learner, "support_vectors_") and len(getattr(learner, "classes_", ())) > 2:
        return False  # its coefficients are for pairs of classes
    return any(is_from(learner, module) for module in _LINEAR) and hasattr(learner, "coef_")


def _linear_terms(explained: Explained, *, share_mixed: bool) -> Attributions | None:
    """To share a feature of several columns equally suits a GAM, but is no Shapley value."""
    from scipy.sparse import csr_array

    learner = explained.stages.learner

    def encode(table: Table) -> np.ndarray:
        features = prepared_matrix(explained, table)
        if not np.isfinite(features).all():
            raise InputError("A linear model cannot read blank cells. Fill them as in training.")
        return features

    membership = sources(explained, encode)
    counts = membership.sum(axis=1, keepdims=True)
    if counts.max() > 1 and not share_mixed:
        return None
    weights = np.atleast_2d(dense(learner.coef_)).T
    shares = csr_array(membership).multiply(1 / np.maximum(counts, 1)).tocsr()
    terms, total = [], 0.0
    for features in map(encode, explained.parts()):
        terms.append(np.stack([(features * output) @ shares for output in weights.T], axis=2))
        total += features.sum(axis=0) @ weights
    values = np.concatenate(terms)
    values -= values.mean(axis=0)
    scale = "decision value" if explained.gives_margins else raw_scale(explained)[0]
    return Attributions(values, total / len(values) + learner.intercept_, scale)


def _pygam_terms(explained: Explained, gam: Any) -> Attributions:
    encode = partial(prepared_matrix, explained)
    features = encode(explained.table)
    membership = sources(explained, encode)
    values = np.zeros((len(features), len(explained.names), 1))
    base = 0.0
    for position, term in enumerate(gam.terms):
        coefficients = gam.coef_[gam.terms.get_coef_indices(position)]
        with explained.scorer.blamed(explained.table.name):
            curve = term.build_columns(features) @ coefficients
        base += curve.mean()
        if not term.isintercept:
            read = np.ravel(term.feature).tolist()
            if getattr(term, "by", None) is not None:
                read.append(term.by)
            columns = membership[read].any(axis=0)
            values[:, columns, 0] += (curve - curve.mean())[:, None] / max(columns.sum(), 1)
    return Attributions(values, np.array([base]), SCALES.get(str(gam.link), "raw score"))
