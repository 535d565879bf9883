"""Exact values, for the models whose insides can be read: trees, linear models and GAMs."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from stayfit.errors import InputError
from stayfit.explanation.pipelines import dense, dependence, named_after
from stayfit.explanation.result import Found
from stayfit.explanation.subject import Subject, library_of
from stayfit.explanation.treeshap import tree_shap, tree_shap_in_parts
from stayfit.model.foreign import LightGBM
from stayfit.model.forest import Forest, read_lightgbm
from stayfit.model.model import Model
from stayfit.model.predictors import Predictor
from stayfit.model.predictors.domains import PerDomain
from stayfit.model.predictors.held import Held
from stayfit.model.predictors.linked import Linked
from stayfit.model.predictors.trees import Trees, to_raw
from stayfit.table.schema import Column
from stayfit.table.table import Table, open_table

Encode = Callable[[Table], np.ndarray]

_SCALES = {"identity": "prediction", "log": "log of the prediction", "logit": "log-odds"}
_LINEAR = ("sklearn.linear_model", "sklearn.svm", "sklearn.discriminant_analysis")


def exact_shap(subject: Subject) -> Found | None:
    """Exact Shapley values, or None for a model that has to be sampled."""
    learner = subject.stages.learner
    if subject.scorer.own:
        return _own_trees(subject, subject.scorer.own)
    if _is_linear(learner):
        return _linear_terms(subject, share_mixed=False)
    readers = {"lightgbm": _lightgbm, "xgboost": _xgboost, "catboost": _catboost}
    reader = readers.get(library_of(learner), _sklearn_trees if hasattr(learner, "fit") else None)
    return reader(subject, learner) if reader else None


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


def _prepared(subject: Subject, table: Table) -> Any:
    """What the last step of the model is given for some rows."""
    return subject.guarded(lambda: subject.stages.prepare(subject.native(table)))


def _prepared_table(subject: Subject, table: Table, absent: float = 0.0) -> tuple[Table, list[str]]:
    """The same as a table, with its columns. `absent` fills the gaps of a sparse matrix."""
    if not subject.stages.steps:
        return table, subject.names
    prepared = _prepared(subject, table)
    if hasattr(prepared, "tocoo"):
        cells, prepared = prepared.tocoo(), np.full(prepared.shape, absent)
        prepared[cells.row, cells.col] = cells.data
    table = open_table(prepared)
    return table, table.names


def _membership(subject: Subject, encode: Encode) -> np.ndarray:
    """Which columns each feature is made of (features × columns). None of them, if unknown."""
    if not subject.stages.steps:
        return np.eye(len(subject.names), dtype=bool)
    probe = subject.probe
    moves = dependence(lambda rows: encode(probe.rows(rows)), probe.matrix, encode(subject.table))
    features = subject.stages.feature_names(subject.names)
    # A feature that is constant on these rows, such as a level that they lack, goes by its name.
    for feature in np.flatnonzero(~moves.any(axis=1)) if len(features) == len(moves) else ():
        if (column := named_after(features[feature], subject.names)) is not None:
            moves[feature, column] = True
    return moves


def _explain_forest(
    subject: Subject, forest: Forest | None, encode: Encode, scale: str, order: Any = slice(None)
) -> Found | None:
    """`order` is for a learner that rearranges its features: where it takes each from."""
    if forest is None:
        return None
    if subject.stages.steps:
        membership = _membership(subject, encode)
        if (membership.sum(axis=1)[forest.feature[forest.left >= 0]] != 1).any():
            return None
        owners = membership.argmax(axis=1)
    else:
        owners = np.arange(len(subject.names))[order]
    shape = len(subject.rows), len(subject.names)
    return Found(*tree_shap_in_parts(forest, map(encode, subject.parts()), owners, shape), scale)


def _raw_scale(subject: Subject) -> str:
    return "log-odds" if len(subject.scorer.classes) == 2 else "raw score"


def _lightgbm(subject: Subject, learner: Any) -> Found | None:
    adapter = LightGBM(learner)

    def encode(table: Table) -> np.ndarray:
        return adapter.encode(*_prepared_table(subject, table))

    forest = read_lightgbm(adapter.booster.model_to_string())
    return _explain_forest(subject, forest, encode, _raw_scale(subject))


def _xgboost(subject: Subject, learner: Any) -> Found | None:
    import xgboost

    from stayfit.explanation.foreign_trees import read_xgboost, xgboost_levels

    booster = learner.get_booster() if hasattr(learner, "get_booster") else learner
    levels = {j: _whole_levels(subject, j, stored) for j, stored in xgboost_levels(booster).items()}
    missing = getattr(learner, "missing", np.nan)
    if booster is not learner and booster.attr("best_iteration"):
        booster = booster[: learner.best_iteration + 1]

    def encode(table: Table) -> np.ndarray:
        table, names = _prepared_table(subject, table, absent=np.nan)
        columns = [
            Column(name, "text", tuple(levels[j])).codes(table.column(name)) - 1
            if j in levels
            else table.values(name, "number")
            for j, name in enumerate(names)
        ]
        features = np.column_stack(columns)
        return np.where(features == missing, np.nan, features)

    found = _explain_forest(subject, read_xgboost(booster), encode, _raw_scale(subject))
    if found is None:
        return None
    row = xgboost.DMatrix(encode(next(subject.parts()).take(slice(1))))
    return _with_base(found, booster.predict(row, output_margin=True, validate_features=False))


def _whole_levels(subject: Subject, feature: int, stored: list[Any]) -> list[Any]:
    """XGBoost cuts its levels in the wrong places unless they are ASCII. Then take the table's."""
    if all(str(level).isascii() for level in stored):
        return stored
    table, names = _prepared_table(subject, subject.table)
    dtype = table.source[names[feature]].dtype if hasattr(table.source, "iloc") else None
    present = table.column(names[feature]).drop_nulls().unique().sort()
    levels = list(getattr(dtype, "categories", present))
    if len(levels) != len(stored):
        raise InputError(
            f'XGBoost has not kept the {len(stored)} levels of "{names[feature]}" readably. '
            "Pass the column as a pandas category with the levels that the model was trained on."
        )
    return levels


def _sklearn_trees(subject: Subject, learner: Any) -> Found | None:
    from stayfit.explanation.foreign_trees import BOOSTED, HISTOGRAM, read_sklearn

    boosted, order = isinstance(learner, BOOSTED + HISTOGRAM), slice(None)
    recodes = isinstance(learner, HISTOGRAM) and learner.is_categorical_ is not None
    if recodes:  # It moves its categorical features to the front.
        order = np.argsort(~learner.is_categorical_, kind="stable")

    def encode(table: Table) -> np.ndarray:
        prepared = _prepared(subject, table)
        return subject.guarded(
            lambda: learner._preprocess_X(prepared, reset=False) if recodes else dense(prepared)
        )

    scale = _raw_scale(subject) if boosted else subject.scale
    found = _explain_forest(subject, read_sklearn(learner), encode, scale, order)
    if found is None or not boosted:
        return found
    row = next(subject.parts()).take(slice(1))
    given = _prepared(subject, row) if isinstance(learner, HISTOGRAM) else encode(row).astype("f4")
    return _with_base(found, learner._raw_predict(given))


def _with_base(found: Found, first_raw: np.ndarray) -> Found:
    """Libraries keep their intercepts in many forms, but each can give a row's raw output."""
    return Found(found.values, first_raw.ravel() - found.values[0].sum(axis=0), found.scale)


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
    return Found(values[:, :-1], values[0, -1], _raw_scale(subject))


def _is_linear(learner: Any) -> bool:
    duels = hasattr(learner, "support_vectors_") and len(getattr(learner, "classes_", ())) > 2
    return type(learner).__module__.startswith(_LINEAR) and hasattr(learner, "coef_") and not duels


def _linear_terms(subject: Subject, *, share_mixed: bool) -> Found | None:
    """To share a feature of several columns equally suits a GAM, but is no Shapley value."""
    learner = subject.stages.learner

    def encode(table: Table) -> np.ndarray:
        features = subject.guarded(lambda: dense(_prepared(subject, table)))
        if not np.isfinite(features).all():
            raise InputError("A linear model cannot read blank cells. Fill them as in training.")
        return features

    membership = _membership(subject, encode)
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
    scale = "decision value" if subject.gives_margins else _raw_scale(subject)
    return Found(values, total / len(values) + learner.intercept_, scale)


def _pygam_terms(subject: Subject, gam: Any) -> Found:
    def encode(table: Table) -> np.ndarray:
        return dense(_prepared(subject, table))

    features, membership = encode(subject.table), _membership(subject, encode)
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
