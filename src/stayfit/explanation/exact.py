"""Exact values, for the models whose insides can be read: trees, linear models and GAMs."""

from dataclasses import replace
from typing import Any

import numpy as np

from stayfit.errors import InputError
from stayfit.explanation.features import prepare, raw_scale, sources
from stayfit.explanation.opened import Opened, open_trees
from stayfit.explanation.pipelines import dense
from stayfit.explanation.result import Found
from stayfit.explanation.subject import Subject, library_of
from stayfit.explanation.treeshap import tree_shap, tree_shap_in_parts
from stayfit.model.model import Model
from stayfit.model.predictors import Predictor
from stayfit.model.predictors.domains import PerDomain
from stayfit.model.predictors.held import Held
from stayfit.model.predictors.linked import Linked
from stayfit.model.predictors.trees import Trees, to_raw
from stayfit.table.schema import Column
from stayfit.table.table import Table

_SCALES = {"identity": "prediction", "log": "log of the prediction", "logit": "log-odds"}
_LINEAR = ("sklearn.linear_model", "sklearn.svm", "sklearn.discriminant_analysis")


def exact_shap(subject: Subject) -> Found | None:
    """Exact Shapley values, or None for a model that has to be sampled."""
    learner = subject.stages.learner
    if subject.scorer.own:
        return _own_trees(subject, subject.scorer.own)
    if _is_linear(learner):
        return _linear_terms(subject, share_mixed=False)
    if library_of(learner) == "catboost":
        return _catboost(subject, learner)
    opened = open_trees(subject)
    return _opened_trees(subject, opened) if opened else None


def is_gam(subject: Subject) -> bool:
    """Whether the model is pyGAM's, or a linear model of splines."""
    steps, learner = subject.stages.steps, subject.stages.learner
    parts = [*steps, *(part for step in steps for part in step.get_params().values())]
    splines = any(type(part).__name__ == "SplineTransformer" for part in parts)
    return library_of(learner) == "pygam" or (splines and _is_linear(learner))


def gam_terms(subject: Subject) -> Found:
    """Each column's term, less its mean."""
    learner = subject.stages.learner
    if library_of(learner) == "pygam":
        return _pygam_terms(subject, learner)
    found = _linear_terms(subject, share_mixed=True) if _is_linear(learner) else None
    if found is None:
        raise InputError(
            f"A {type(learner).__name__} has no additive terms that can be read. Those of pyGAM, "
            'and of a linear model after a SplineTransformer, can. Use method="shap".'
        )
    return found


def _own_trees(subject: Subject, model: Model) -> Found | None:
    schema, predictor = model.schema, model.predictor
    shape = len(subject.rows), len(subject.names)
    if isinstance(predictor, Held):
        found = _own_trees(subject, replace(model, predictor=predictor.main))
        return found and _with_tie(found, subject, model, predictor)
    if isinstance(predictor, Linked):  # Its features are already columns of the table.
        derived = [Column(str(aggregate), "number") for aggregate in predictor.aggregates]
        schema, predictor = type(schema)((*schema.columns, *derived)), predictor.trees
    if isinstance(predictor, Trees):
        parts = map(schema.encode, subject.parts())
        values, base = tree_shap_in_parts(predictor.forest, parts, schema.owners, shape)
        return Found(values, base, _SCALES.get(predictor.link, "raw score"))
    if not isinstance(predictor, PerDomain):
        return None
    members: list[Predictor] = [predictor.pooled, *predictor.parts]
    if not all(isinstance(member, Trees) for member in members):
        return None
    features, values = schema.encode(subject.table), np.zeros((*shape, model.outcome.outputs))
    bases, scale = np.zeros(values.shape[::2]), ""
    for trees, rows in predictor.route(features):
        assert isinstance(trees, Trees)
        values[rows], bases[rows] = tree_shap(trees.forest, features[rows], schema.owners, shape[1])
        scale = _SCALES.get(trees.link, "raw score")
    # What sets one domain's base apart from the others' is the effect of the domain's column.
    values[:, schema.owners[predictor.feature]] += bases - bases.mean(axis=0)
    return Found(values, bases.mean(axis=0), scale)


def _with_tie(found: Found, subject: Subject, model: Model, held: Held) -> Found:
    """Share what the tie to the baseline adds to a row among its columns, by their sizes."""
    start = 0
    for features in map(model.schema.encode, subject.parts()):
        tied, own = (to_raw(p.predict(features), held.link) for p in (held, held.main))
        values, start = found.values[start : start + len(features)], start + len(features)
        sizes = np.abs(values) + 1e-300
        shift = (tied - own).reshape(len(features), 1, -1)
        values += shift * (sizes / sizes.sum(axis=1, keepdims=True))
    return found


def _opened_trees(subject: Subject, opened: Opened) -> Found:
    parts, shape = map(opened.encode, subject.parts()), (len(subject.rows), len(subject.names))
    values, base = tree_shap_in_parts(opened.forest, parts, opened.owners, shape)
    if opened.raw is not None:
        base = opened.raw(next(subject.parts()).take(slice(1))).ravel() - values[0].sum(axis=0)
    return Found(values, base, opened.scale)


def _catboost(subject: Subject, learner: Any) -> Found | None:
    """CatBoost's trees test statistics of its own making, so it computes the values itself."""
    import catboost

    if subject.stages.steps:
        return None
    rows, text = subject.native(subject.table), learner.get_cat_feature_indices()
    values = subject.guarded(
        lambda: learner.get_feature_importance(catboost.Pool(rows, cat_features=text), "ShapValues")
    )
    values = values.reshape(len(values), -1, values.shape[-1]).transpose(0, 2, 1)
    return Found(values[:, :-1], values[0, -1], raw_scale(subject))


def _is_linear(learner: Any) -> bool:
    duels = hasattr(learner, "support_vectors_") and len(getattr(learner, "classes_", ())) > 2
    return type(learner).__module__.startswith(_LINEAR) and hasattr(learner, "coef_") and not duels


def _linear_terms(subject: Subject, *, share_mixed: bool) -> Found | None:
    """To share a feature of several columns equally suits a GAM, but is no Shapley value."""
    learner = subject.stages.learner

    def encode(table: Table) -> np.ndarray:
        features = subject.guarded(lambda: dense(prepare(subject, table)))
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
    scale = "decision value" if subject.gives_margins else raw_scale(subject)
    return Found(values, total / len(values) + learner.intercept_, scale)


def _pygam_terms(subject: Subject, gam: Any) -> Found:
    def encode(table: Table) -> np.ndarray:
        return dense(prepare(subject, table))

    features, membership = encode(subject.table), sources(subject, encode)
    values, base = np.zeros((len(features), len(subject.names), 1)), 0.0
    for position, term in enumerate(gam.terms):
        coefficients = gam.coef_[gam.terms.get_coef_indices(position)]
        curve = subject.guarded(lambda t=term: t.build_columns(features)) @ coefficients
        base += curve.mean()
        if not term.isintercept:
            read = [
                *np.ravel(term.feature),
                *([] if getattr(term, "by", None) is None else [term.by]),
            ]
            columns = membership[read].any(axis=0)
            values[:, columns, 0] += (curve - curve.mean())[:, None] / max(columns.sum(), 1)
    return Found(values, np.array([base]), _SCALES.get(str(gam.link), "raw score"))
