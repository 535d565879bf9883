"""Exact values, for the models whose insides can be read: trees, linear models and GAMs."""

from functools import partial
from typing import Any

import numpy as np

from stayfit.errors import InputError
from stayfit.explanation.features import SCALES, prepared_matrix, raw_scale, sources
from stayfit.explanation.opened import Opened, open_trees
from stayfit.explanation.own_trees import own_shap
from stayfit.explanation.result import Attributions
from stayfit.explanation.subject import Subject
from stayfit.explanation.treeshap import tree_shap_in_parts
from stayfit.model.adapters.catboost import CatBoost
from stayfit.model.adapters.libraries import is_a, is_from
from stayfit.model.adapters.pygam import PyGam
from stayfit.model.adapters.stages import dense
from stayfit.table.table import Table

_LINEAR = ("sklearn.linear_model", "sklearn.svm", "sklearn.discriminant_analysis")


def exact_shap(subject: Subject) -> Attributions | None:
    """Exact Shapley values, or None for a model that has to be sampled."""
    learner = subject.stages.learner
    if subject.model:
        return own_shap(subject, subject.model)
    if _is_linear(learner):
        return _linear_terms(subject, share_mixed=False)
    adapter = subject.adapter and subject.adapter.learner
    if isinstance(adapter, CatBoost) and not subject.stages.steps:
        return _catboost(subject, adapter)
    opened = open_trees(subject)
    return _opened_trees(subject, opened) if opened else None


def is_gam(subject: Subject) -> bool:
    """Whether the model is pyGAM's, or a linear model of splines."""
    steps, learner = subject.stages.steps, subject.stages.learner
    parts = [*steps, *(part for step in steps for part in step.get_params().values())]
    splines = any(is_a(part, "sklearn.preprocessing", "SplineTransformer") for part in parts)
    return PyGam.takes(learner) or (splines and _is_linear(learner))


def gam_terms(subject: Subject) -> Attributions:
    """Each column's term, less its mean."""
    learner = subject.stages.learner
    if PyGam.takes(learner):
        return _pygam_terms(subject, learner)
    found = _linear_terms(subject, share_mixed=True) if _is_linear(learner) else None
    if found is None:
        raise InputError(
            f"A {type(learner).__name__} has no additive terms that can be read. Those of pyGAM, "
            'and of a linear model after a SplineTransformer, can. Use method="shap".'
        )
    return found


def _opened_trees(subject: Subject, opened: Opened) -> Attributions:
    parts, shape = map(opened.encode, subject.parts()), (len(subject.rows), len(subject.names))
    values, base = tree_shap_in_parts(opened.forest, parts, opened.owners, shape)
    return _by_sorted_class(subject, Attributions(values, base + opened.intercept, opened.scale))


def _by_sorted_class(subject: Subject, found: Attributions) -> Attributions:
    """Values for several classes in sorted order, which need not be the model's own."""
    own = subject.adapter.own_classes if subject.adapter else []
    if len(own) != len(found.base) or own == sorted(own):
        return found
    order = [own.index(label) for label in sorted(own)]
    return Attributions(found.values[:, :, order], found.base[order], found.scale)


def _catboost(subject: Subject, adapter: CatBoost) -> Attributions:
    """CatBoost's trees may test statistics of its own making, so it computes the values itself."""
    with subject.scorer.blamed(subject.table.name):
        pool = adapter.pool(adapter.cells(subject.table, subject.names), subject.names)
        values = adapter.model.get_feature_importance(pool, "ShapValues")
    scale, factor = raw_scale(subject)
    values = factor * values.reshape(len(values), -1, values.shape[-1]).transpose(0, 2, 1)
    return _by_sorted_class(subject, Attributions(values[:, :-1], values[0, -1], scale))


def _is_linear(learner: Any) -> bool:
    duels = hasattr(learner, "support_vectors_") and len(getattr(learner, "classes_", ())) > 2
    return (
        any(is_from(learner, module) for module in _LINEAR)
        and hasattr(learner, "coef_")
        and not duels
    )


def _linear_terms(subject: Subject, *, share_mixed: bool) -> Attributions | None:
    """To share a feature of several columns equally suits a GAM, but is no Shapley value."""
    learner = subject.stages.learner

    def encode(table: Table) -> np.ndarray:
        features = prepared_matrix(subject, table)
        if not np.isfinite(features).all():
            raise InputError("A linear model cannot read blank cells. Fill them as in training.")
        return features

    membership = sources(subject, encode)
    counts = membership.sum(axis=1, keepdims=True)
    if counts.max() > 1 and not share_mixed:
        return None
    weights = np.atleast_2d(dense(learner.coef_)).T
    spread = (membership / np.maximum(counts, 1))[:, :, None] * weights[:, None]
    terms, total = [], 0.0
    for features in map(encode, subject.parts()):
        terms.append(np.tensordot(features, spread, 1))
        total += features.sum(axis=0) @ weights
    values = np.concatenate(terms)
    values -= values.mean(axis=0)
    scale = "decision value" if subject.gives_margins else raw_scale(subject)[0]
    return Attributions(values, total / len(values) + learner.intercept_, scale)


def _pygam_terms(subject: Subject, gam: Any) -> Attributions:
    encode = partial(prepared_matrix, subject)
    features, membership = encode(subject.table), sources(subject, encode)
    values, base = np.zeros((len(features), len(subject.names), 1)), 0.0
    for position, term in enumerate(gam.terms):
        coefficients = gam.coef_[gam.terms.get_coef_indices(position)]
        with subject.scorer.blamed(subject.table.name):
            curve = term.build_columns(features) @ coefficients
        base += curve.mean()
        if not term.isintercept:
            read = [
                *np.ravel(term.feature),
                *([] if getattr(term, "by", None) is None else [term.by]),
            ]
            columns = membership[read].any(axis=0)
            values[:, columns, 0] += (curve - curve.mean())[:, None] / max(columns.sum(), 1)
    return Attributions(values, np.array([base]), SCALES.get(str(gam.link), "raw score"))
