"""Fitting a scikit-learn style estimator in place of LightGBM."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from stayfit.errors import InputError, suggestion
from stayfit.learning.boosting import Rows
from stayfit.model.adapters.libraries import is_a
from stayfit.model.outcome import Outcome
from stayfit.model.predictors.learned import Learned

_MONOTONE_NAMES = ("monotone_constraints", "monotonic_cst")


def check_learner(learner: Any, names: Mapping[str, Any], outcome: Outcome) -> None:
    """Raise unless the estimator suits the task and has the parameters of the space."""
    kind = type(learner).__name__
    is_estimator = hasattr(learner, "fit") and hasattr(learner, "get_params")
    if not is_estimator or isinstance(learner, type):
        raise InputError("learner must be a scikit-learn style estimator, such as Ridge().")
    if bool(outcome.classes) != hasattr(learner, "predict_proba"):
        wanted = "a classifier with predict_proba" if outcome.classes else "a regressor"
        raise InputError(
            f"The task is {outcome.task}, so the learner must be {wanted}, not {kind}."
        )
    known = learner.get_params()
    if unknown := [name for name in names if name not in known]:
        raise InputError(f'{kind} has no parameter "{unknown[0]}". {suggestion(unknown[0], known)}')


def fit_learner(
    learner: Any,
    params: Mapping[str, Any],
    train: Rows,
    outcome: Outcome,
    categorical: np.ndarray,
    directions: np.ndarray,
    seed: int,
) -> Learned:
    """Fit a copy. Levels are one-hot encoded, and blanks filled if the estimator takes none."""
    from sklearn.base import clone
    from sklearn.compose import ColumnTransformer
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import Pipeline
    from sklearn.preprocessing import OneHotEncoder
    from sklearn.utils import get_tags
    from sklearn.utils.validation import has_fit_parameter

    estimator = clone(learner).set_params(**params)
    settings = estimator.get_params()
    estimator.set_params(
        **{n: seed for n, v in settings.items() if n.endswith("random_state") and v is None}
    )
    takes_blanks = (
        hasattr(estimator, "__sklearn_tags__") and get_tags(estimator).input_tags.allow_nan
    )
    numbers = (
        "passthrough"
        if takes_blanks
        else SimpleImputer(strategy="median", keep_empty_features=True)
    )
    levels = OneHotEncoder(handle_unknown="ignore", sparse_output=False, max_categories=64)
    prepare = ColumnTransformer(
        [("numbers", numbers, ~categorical), ("levels", levels, categorical)]
    )
    features = prepare.fit_transform(train.features)
    if directions.any():
        signs = np.zeros(features.shape[1], int)
        signs[: (~categorical).sum()] = directions[~categorical]
        estimator.set_params(**{_monotone_name(estimator): tuple(signs.tolist())})
    weights = {}
    if train.weight is not None:
        step, last = estimator.steps[-1] if isinstance(estimator, Pipeline) else ("", estimator)
        if not has_fit_parameter(last, "sample_weight"):
            raise InputError(f"{type(last).__name__} takes no row weights. Choose another learner.")
        weights = {f"{step}__sample_weight" if step else "sample_weight": train.weight}
    estimator.fit(features, train.y, **weights)
    return Learned(Pipeline([("prepare", prepare), ("learner", estimator)]), len(outcome.classes))


def _monotone_name(estimator: Any) -> str:
    if is_a(estimator, "lightgbm", "LGBMModel"):
        return _MONOTONE_NAMES[0]
    for name in _MONOTONE_NAMES:
        if name in estimator.get_params():
            return name
    raise InputError(f"{type(estimator).__name__} cannot keep monotone. Choose another learner.")
