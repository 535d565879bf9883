"""A foreign tree model, opened: its trees, and the features that they are given."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from stayfit.errors import InputError
from stayfit.explanation.features import Encode, prepare, prepared_table, raw_scale, sources
from stayfit.explanation.pipelines import dense
from stayfit.explanation.subject import Subject
from stayfit.model.foreign import LightGBM, library_of
from stayfit.model.forest import Forest, read_lightgbm
from stayfit.table.schema import Column
from stayfit.table.table import Table

Raw = Callable[[Table, np.ndarray], np.ndarray]  # of some rows, and the same rows encoded


@dataclass(frozen=True, eq=False)
class Opened:
    """Trees whose features each come from one of the subject's columns."""

    forest: Forest
    encode: Encode
    owners: np.ndarray  # per feature, its column
    scale: str
    # The raw output, where the forest lacks an intercept: libraries keep those in many forms.
    raw: Raw | None


def open_trees(subject: Subject) -> Opened | None:
    """The trees of LightGBM, XGBoost or scikit-learn. None for any other model."""
    learner = subject.stages.learner
    readers = {"lightgbm": _lightgbm, "xgboost": _xgboost}
    reader = readers.get(library_of(learner), _sklearn_trees if hasattr(learner, "fit") else None)
    return reader(subject, learner) if reader else None


def _with_owners(
    subject: Subject,
    forest: Forest | None,
    encode: Encode,
    scale: str,
    raw: Raw | None = None,
    order: Any = slice(None),
) -> Opened | None:
    """`order` is for a learner that rearranges its features: where it takes each from."""
    if forest is None:
        return None
    if not subject.stages.steps:
        return Opened(forest, encode, np.arange(len(subject.names))[order], scale, raw)
    membership = sources(subject, encode)
    if (membership.sum(axis=1)[forest.feature[forest.left >= 0]] != 1).any():
        return None
    return Opened(forest, encode, membership.argmax(axis=1), scale, raw)


def _lightgbm(subject: Subject, learner: Any) -> Opened | None:
    adapter = LightGBM(learner)

    def encode(table: Table) -> np.ndarray:
        prepared = prepared_table(subject, table)
        with subject.scorer.blamed(table.name):
            return adapter.encode(*prepared)

    forest = read_lightgbm(adapter.booster.model_to_string())
    return _with_owners(subject, forest, encode, raw_scale(subject))


def _xgboost(subject: Subject, learner: Any) -> Opened | None:
    import xgboost

    from stayfit.explanation.foreign_trees import read_xgboost

    booster = learner.get_booster() if hasattr(learner, "get_booster") else learner
    missing = getattr(learner, "missing", np.nan)
    forest, stored = read_xgboost(booster)
    if booster is not learner and booster.attr("best_iteration"):
        booster = booster[: learner.best_iteration + 1]  # The slice has lost the levels.
        forest = read_xgboost(booster)[0]
    levels = {feature: _whole_levels(subject, feature, each) for feature, each in stored.items()}

    def encode(table: Table) -> np.ndarray:
        table, names = prepared_table(subject, table, absent=np.nan)
        columns = [
            Column(name, "text", tuple(levels[j])).codes(table.column(name)) - 1
            if j in levels
            else table.values(name, "number")
            for j, name in enumerate(names)
        ]
        features = np.column_stack(columns)
        return np.where(features == missing, np.nan, features)

    def raw(table: Table, features: np.ndarray) -> np.ndarray:
        rows = xgboost.DMatrix(features)
        return booster.predict(rows, output_margin=True, validate_features=False)

    return _with_owners(subject, forest, encode, raw_scale(subject), raw)


def _whole_levels(subject: Subject, feature: int, stored: list[Any]) -> list[Any]:
    """XGBoost cuts its levels in the wrong places unless they are ASCII. Then take the table's."""
    if all(str(level).isascii() for level in stored):
        return stored
    table, names = prepared_table(subject, subject.table)
    dtype = table.source[names[feature]].dtype if hasattr(table.source, "iloc") else None
    present = table.column(names[feature]).drop_nulls().unique().sort()
    levels = list(getattr(dtype, "categories", present))
    if len(levels) != len(stored):
        raise InputError(
            f'XGBoost has not kept the {len(stored)} levels of "{names[feature]}" readably. '
            "Pass the column as a pandas category with the levels that the model was trained on."
        )
    return levels


def _sklearn_trees(subject: Subject, learner: Any) -> Opened | None:
    from stayfit.explanation.foreign_trees import BOOSTED, HISTOGRAM, read_sklearn

    boosted, order = isinstance(learner, BOOSTED + HISTOGRAM), slice(None)
    recodes = isinstance(learner, HISTOGRAM) and learner.is_categorical_ is not None
    if recodes:  # It moves its categorical features to the front.
        order = np.argsort(~learner.is_categorical_, kind="stable")

    def encode(table: Table) -> np.ndarray:
        prepared = prepare(subject, table)
        with subject.scorer.blamed(table.name):
            return learner._preprocess_X(prepared, reset=False) if recodes else dense(prepared)

    def raw(table: Table, features: np.ndarray) -> np.ndarray:
        binned = isinstance(learner, HISTOGRAM)
        given = prepare(subject, table) if binned else features.astype("f4")
        return learner._raw_predict(given)

    if boosted:
        return _with_owners(subject, read_sklearn(learner), encode, raw_scale(subject), raw, order)
    return _with_owners(subject, read_sklearn(learner), encode, subject.scale)
