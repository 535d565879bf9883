"""scikit-learn's learners, and any other model that is called as they are."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from stayfit.model.adapters.base import Foreign
from stayfit.model.adapters.libraries import is_a, is_from, predicts_as, public
from stayfit.model.adapters.monotone import read_signs
from stayfit.model.adapters.stages import dense, members
from stayfit.model.adapters.stated import LossName, StatedLoss
from stayfit.model.forest import Forest
from stayfit.table.native import native
from stayfit.table.table import Table

_CONSTRAINTS = ("monotonic_cst", "monotone_constraints", "monotone_constraint", "mc")
_LOSSES: dict[str, LossName] = {
    "squared_error": "squared",
    "friedman_mse": "squared",
    "absolute_error": "absolute",
    "poisson": "poisson",
    "gamma": "gamma",
}
_POWERS: dict[float, LossName] = {0: "squared", 1: "poisson", 2: "gamma"}
_LEAST_SQUARES = ("LinearRegression", "Ridge", "RidgeCV", "ElasticNet", "ElasticNetCV", "LassoCV")
_NUMERIC = ("linear_model", "tree", "svm", "neighbors", "neural_network", "naive_bayes")
_LIKELIEST = ("linear_model", "tree", "ensemble", "neural_network")
_LINEAR = "sklearn.linear_model"


class Estimator(Foreign):
    """A fitted model with ``predict``, and perhaps ``predict_proba`` and ``classes_``."""

    @property
    def stored_names(self) -> list[str]:
        own = _names_of(self.model)
        inner = (_names_of(member) for member in members(self.model))
        alike = [names for names in inner if [n.replace(" ", "_") for n in names] == own]
        # An ensemble may have taken its names from LightGBM, which puts "_" for a space.
        return next((names for names in alike if names != own), own)

    @property
    def width(self) -> int | None:
        return getattr(self.model, "n_features_in_", None) or None

    @property
    def is_fitted(self) -> bool:
        if not is_a(self.model, "sklearn.base", "BaseEstimator") or not hasattr(self.model, "fit"):
            return True
        from sklearn.exceptions import NotFittedError
        from sklearn.utils.validation import check_is_fitted

        try:
            check_is_fitted(self.model)
        except NotFittedError:
            return self._predicts_anyway()
        return True

    def _predicts_anyway(self) -> bool:
        """A user's own class may keep what it has learnt under any name, unlike a library's."""
        from sklearn.exceptions import NotFittedError

        try:
            self.model.predict(np.zeros((1, 1)))
        except Exception as error:  # any other complaint is about the made-up row
            return not isinstance(error, NotFittedError)
        return True

    @property
    def is_regressor(self) -> bool:
        tags = getattr(self.model, "__sklearn_tags__", None)
        return tags is not None and tags().estimator_type == "regressor"

    @property
    def _params(self) -> dict[str, Any]:
        return getattr(self.model, "get_params", dict)()

    @property
    def loss(self) -> StatedLoss | None:
        if not self.is_regressor:
            return None
        model, params = self.model, self._params
        if is_a(model, _LINEAR, *_LEAST_SQUARES):
            return StatedLoss("squared")
        if is_a(model, _LINEAR, "PoissonRegressor", "GammaRegressor"):
            return StatedLoss("poisson" if is_a(model, _LINEAR, "PoissonRegressor") else "gamma")
        if is_a(model, _LINEAR, "TweedieRegressor"):
            named = _POWERS.get(model.power)
            return StatedLoss(named) if named else StatedLoss("tweedie", power=model.power)
        stated = params.get("loss") or params.get("criterion")
        if stated == "quantile" or is_a(model, _LINEAR, "QuantileRegressor"):
            return StatedLoss("quantile", quantile=params.get("quantile", params.get("alpha")))
        return (
            StatedLoss(_LOSSES[stated]) if isinstance(stated, str) and stated in _LOSSES else None
        )

    @property
    def signs(self) -> dict[int, int]:
        params = self._params
        stated = next((params[key] for key in _CONSTRAINTS if params.get(key) is not None), None)
        return read_signs(stated, self.stored_names)

    @property
    def takes_only_numbers(self) -> bool:
        trees = is_from(self.model, "sklearn.ensemble") and hasattr(self.model, "max_depth")
        families = (is_from(self.model, f"sklearn.{family}") for family in _NUMERIC)
        return (trees and self._categorical is None) or any(families)

    @cached_property
    def _coder(self) -> Foreign | None:
        """A model inside this one that reads pandas categories, and knows their levels."""
        from stayfit.model.adapters import wrap  # which lists this adapter too

        inner = (wrap(member) for member in members(self.stages.learner))
        bare = (adapter.learner for adapter in inner if not adapter.stages.steps)
        return next((adapter for adapter in bare if adapter.has_levels), None)

    def cells(self, table: Table, columns: Sequence[str]) -> Table:
        if self._coder is None or self.stages.steps:
            return super().cells(table, columns)
        import pandas as pd

        # A file or another frame library has lost the categories, so they are put back.
        frame = native(replace(table, source=None), columns)
        for j, levels in self._coder.levels(table, columns).items():
            codes = np.nan_to_num(self._coder.files.codes(table, columns[j], levels), nan=-1)
            frame[columns[j]] = pd.Categorical.from_codes(codes.astype(int), levels)
        return replace(table, source=frame, positions=None, changed=())

    def score(self, cells: Table, columns: Sequence[str]) -> np.ndarray:
        probable = self.classes and hasattr(self.model, "predict_proba")
        predict = self.model.predict_proba if probable else self.model.predict
        return np.asarray(predict(self.frame(cells, columns)))

    @property
    def gives_likeliest(self) -> bool:
        """Whether ``predict`` is known to give the likeliest class, so that it need not be run."""
        modules = (f"sklearn.{family}" for family in _LIKELIEST)
        known = any(predicts_as(self.model, module, *public(module)) for module in modules)
        return known and not members(self.model)

    def labels(self, table: Table, columns: Sequence[str]) -> np.ndarray | None:
        if self.gives_likeliest:
            return None
        return np.asarray(self.model.predict(self.given(table, columns)))

    @cached_property
    def forest(self) -> Forest | None:
        if "sklearn.tree" not in sys.modules:
            return None
        from stayfit.model.adapters.sklearn_trees import read_sklearn

        return read_sklearn(self.model)

    @property
    def intercept(self) -> np.ndarray | float:
        from stayfit.model.adapters.sklearn_trees import read_intercept

        return read_intercept(self.model)

    @property
    def averages(self) -> bool:
        from stayfit.model.adapters.sklearn_trees import AVERAGED

        return isinstance(self.model, AVERAGED)

    @property
    def log_odds(self) -> float | None:
        model, loss = self.model, getattr(self.model, "loss", None)
        if len(self.classes) != 2:
            return None
        if is_a(model, "sklearn.ensemble", "GradientBoostingClassifier") and loss == "exponential":
            return 2.0
        logistic = (
            is_a(model, _LINEAR, "LogisticRegression")
            or is_a(model, "sklearn.discriminant_analysis", "LinearDiscriminantAnalysis")
            or loss == "log_loss"
        )
        return 1.0 if logistic else None

    @property
    def _categorical(self) -> np.ndarray | None:
        """Which columns are categories to HistGradientBoosting, which moves them to the front."""
        return getattr(self.model, "is_categorical_", None)

    @property
    def feature_columns(self) -> np.ndarray | slice:
        categorical = self._categorical
        return slice(None) if categorical is None else np.argsort(~categorical, kind="stable")

    def encode_prepared(self, prepared: Any) -> np.ndarray:
        if self._categorical is None:
            return dense(prepared)
        return self.model._preprocess_X(prepared, reset=False)


def _names_of(model: Any) -> list[str]:
    for attribute in ("feature_names_in_", "feature_names_", "feature_names"):
        if (names := getattr(model, attribute, None)) is not None:
            return [str(name) for name in names]
    return []
