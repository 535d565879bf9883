"""CatBoost's models, and its .cbm and JSON files."""

import json
import re
import tempfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from stayfit.errors import InputError
from stayfit.model.adapters.base import Foreign
from stayfit.model.adapters.cells import numbers, refuse_cells
from stayfit.model.adapters.libraries import import_library, predicts_as
from stayfit.model.adapters.monotone import read_signs
from stayfit.model.adapters.stated import Cutoff, LossName, StatedLoss
from stayfit.model.adapters.trees import join_trees
from stayfit.model.forest import Forest
from stayfit.table.table import Table

MAX_LEAVES = 1 << 20  # of trees that are worth writing out node by node
_LOSSES: dict[str, LossName] = {"RMSE": "squared", "MAE": "absolute", "Poisson": "poisson"}
_LOGISTIC = ("Logloss", "CrossEntropy")
_EMPTY = 1e-9  # the weight of a leaf that no training row reached


class CatBoost(Foreign):
    """It gets a Pool, with its categories and texts as the user's cells."""

    @staticmethod
    def takes(model: Any) -> bool:
        kinds = "CatBoost", "CatBoostClassifier", "CatBoostRegressor", "CatBoostRanker"
        return predicts_as(model, "catboost", *kinds)

    @cached_property
    def _params(self) -> dict[str, Any]:
        return self.model.get_all_params()

    @property
    def _objective(self) -> str:
        return self._params.get("loss_function", "").partition(":")[0]

    @property
    def is_fitted(self) -> bool:
        return self.model.is_fitted()

    @property
    def stored_names(self) -> list[str]:
        return list(self.model.feature_names_ or [])

    @property
    def is_regressor(self) -> bool:
        return self.is_fitted and not self.classes and self._objective not in _LOGISTIC

    @property
    def cutoff(self) -> Cutoff | None:
        stated = self.model.get_metadata().get("binclass_probability_threshold")
        if stated is None or len(self.classes) != 2:
            return None
        return Cutoff(self.classes.index(self.own_classes[1]), float(stated))

    @property
    def loss(self) -> StatedLoss | None:
        settings = dict(re.findall(r"(\w+)=([^;]+)", self._params.get("loss_function", "")))
        if self._objective == "Quantile":
            return StatedLoss("quantile", quantile=float(settings.get("alpha", 0.5)))
        if self._objective == "Tweedie":
            return StatedLoss("tweedie", power=float(settings["variance_power"]))
        return StatedLoss(_LOSSES[self._objective]) if self._objective in _LOSSES else None

    @property
    def one_against_all(self) -> bool:
        return self._objective == "MultiClassOneVsAll"

    @property
    def signs(self) -> dict[int, int]:
        return read_signs(self._params.get("monotone_constraints"))  # always stored by position

    @property
    def log_odds(self) -> float | None:
        return float(self.turn) if self._objective in _LOGISTIC else None

    @property
    def _kinds(self) -> dict[str, list[int]]:
        """The positions of the features that are no numbers, as a Pool is told of them."""
        return {
            "cat_features": self.model.get_cat_feature_indices(),
            "text_features": self.model.get_text_feature_indices(),
            "embedding_features": self.model.get_embedding_feature_indices(),
        }

    @property
    def takes_only_numbers(self) -> bool:
        return not any(self._kinds.values())

    def pool(self, cells: Table, columns: Sequence[str]) -> Any:
        """The owner's cells, as CatBoost takes them."""
        import catboost
        import pandas as pd  # which CatBoost requires

        kinds = self._kinds
        others = {position for positions in kinds.values() for position in positions}
        frame = {
            stored: _words(cells, name) if j in others else numbers(cells, name)
            for j, (stored, name) in enumerate(zip(self.stored_names, columns, strict=True))
        }
        return catboost.Pool(pd.DataFrame(frame), **{k: v or None for k, v in kinds.items()})

    def score(self, cells: Table, columns: Sequence[str]) -> np.ndarray:
        pool = self.pool(cells, columns)
        if self.is_regressor:
            output = self.model.predict(pool)
            return output[:, 0] if self._objective == "RMSEWithUncertainty" else output
        return self.model.predict(pool, prediction_type="Probability")

    def encode(self, table: Table, columns: Sequence[str]) -> np.ndarray:
        return np.column_stack([numbers(table, name) for name in columns])

    @cached_property
    def forest(self) -> Forest | None:
        """Symmetric trees on numbers. Those on categories test statistics of CatBoost's making."""
        model = self.model
        if not self.takes_only_numbers or model.get_tree_leaf_counts().sum() > MAX_LEAVES:
            return None
        with tempfile.TemporaryDirectory() as folder:  # It writes JSON only to a file.
            model.save_model(str(path := Path(folder, "model.json")), format="json")
            dump = json.loads(path.read_bytes())
        if not dump.get("oblivious_trees"):
            return None
        features = dump["features_info"]["float_features"]
        blank_left = np.array([each["nan_value_treatment"] != "AsTrue" for each in features])
        scale = model.get_scale_and_bias()[0]
        trees = [_tree(tree, blank_left, scale) for tree in dump["oblivious_trees"]]
        width = trees[0]["value"].shape[1]
        return join_trees(trees, [0] * len(trees), width, single_precision=True)

    @property
    def intercept(self) -> np.ndarray:
        return np.ravel(self.model.get_scale_and_bias()[1])


def _words(table: Table, name: str) -> np.ndarray:
    """A column of categories or texts. A code that has become a float is a whole number again."""
    cells = table.column(name)
    cells = cells.fill_nan(None) if cells.dtype.is_float() else cells
    refuse_cells(table, name, cells.is_null().to_numpy(), "CatBoost takes no blank in text")
    if cells.dtype.is_float() and (cells % 1 == 0).all():
        cells = cells.cast(pl.Int64)
    return cells.to_numpy()


def _tree(tree: dict[str, Any], blank_left: np.ndarray, scale: float) -> dict[str, Any]:
    """A symmetric tree, level by level. Its last split gives the highest bit of a leaf's number."""
    splits = (tree["splits"] or [])[::-1]
    leaves, per_level = 2 ** len(splits), 2 ** np.arange(len(splits))
    values = scale * np.reshape(tree["leaf_values"], (leaves, -1))
    weights = np.maximum(tree.get("leaf_weights", np.ones(leaves)), _EMPTY)

    def per_node(key: str, dtype: type) -> np.ndarray:
        inner = np.repeat(np.array([split[key] for split in splits], dtype), per_level)
        return np.pad(inner, (0, leaves))

    feature = per_node("float_feature_index", int)
    inner = np.arange(leaves - 1)
    covers = [weights.reshape(count, -1).sum(axis=1) for count in per_level]
    return {
        "left": np.pad(2 * inner + 1, (0, leaves), constant_values=-1),
        "right": np.pad(2 * inner + 2, (0, leaves), constant_values=-1),
        "feature": feature,
        "threshold": per_node("border", np.float32),
        "missing_left": blank_left[feature],
        "cover": np.concatenate([*covers, weights]),
        "value": np.pad(values, ((leaves - 1, 0), (0, 0))),
        "levels": {},
    }


def open_catboost(path: Path, form: str) -> Any:
    """The model in a file whose ``form`` is "cbm" or "json"."""
    catboost = import_library("catboost", path)
    try:
        if form == "json":
            json.loads(path.read_bytes())  # CatBoost takes a JSON that is cut off near its end.
        model = catboost.CatBoost().load_model(str(path), format=form)
        kind = "CatBoostRegressor" if CatBoost(model).is_regressor else "CatBoostClassifier"
        return getattr(catboost, kind)().load_model(str(path), format=form)
    except (catboost.CatBoostError, ValueError) as error:
        raise InputError(
            f"{path} is cut off, or is no model of CatBoost. Write it again with save_model."
        ) from error
