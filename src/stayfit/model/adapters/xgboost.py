"""XGBoost's Booster, its scikit-learn wrappers, and its JSON and UBJ files."""

import json
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from pydantic_core import from_json
from scipy.special import expit, softmax

from stayfit.errors import InputError
from stayfit.model.adapters.base import Foreign
from stayfit.model.adapters.cells import TEXT
from stayfit.model.adapters.libraries import import_library, is_a, predicts_as
from stayfit.model.adapters.monotone import read_signs, signs_in_trees
from stayfit.model.adapters.stages import as_table
from stayfit.model.adapters.stated import Cutoff, LossName, StatedLoss
from stayfit.model.adapters.xgboost_dump import Levels, read_levels, read_trees
from stayfit.model.forest import Forest
from stayfit.table.table import Table

_LOSSES: dict[str, LossName] = {
    "reg:squarederror": "squared",
    "reg:absoluteerror": "absolute",
    "count:poisson": "poisson",
    "reg:gamma": "gamma",
}
_END = re.compile(rb"version.{0,64}\}\s*\Z", re.DOTALL)  # of a whole file, in either format
_LOGISTIC = ("binary:logistic", "binary:logitraw", "reg:logistic")


class XGBoost(Foreign):
    """It gets arrays, in which a category is the code that the model stores for it."""

    @staticmethod
    def takes(model: Any) -> bool:
        if predicts_as(model, "xgboost", "XGBModel", "XGBClassifier", "XGBRanker"):
            return model.__sklearn_is_fitted__()
        return predicts_as(model, "xgboost", "Booster")

    @property
    def booster(self) -> Any:
        return self.model.get_booster() if hasattr(self.model, "get_booster") else self.model

    @cached_property
    def _config(self) -> dict[str, Any]:
        return json.loads(self.booster.save_config())["learner"]

    @property
    def _objective(self) -> str:
        return self._config["objective"]["name"]

    @property
    def _is_linear(self) -> bool:
        return self._config["gradient_booster"]["name"] == "gblinear"

    @cached_property
    def _rounds(self) -> int:
        """How many rounds predict. A wrapper stops at its best, and a Booster does not."""
        best = None if self.booster is self.model else self.booster.attr("best_iteration")
        return self.booster.num_boosted_rounds() if best is None else int(best) + 1

    @property
    def stored_names(self) -> list[str]:
        return list(self.booster.feature_names or [])

    @property
    def width(self) -> int:
        return self.booster.num_features()

    @property
    def is_regressor(self) -> bool:
        if self.booster is not self.model:
            return is_a(self.model, "xgboost", "XGBRegressor")
        return not self._objective.startswith(("binary:", "multi:", "reg:logistic"))

    @property
    def cutoff(self) -> Cutoff | None:
        # The wrapper takes this objective's log-odds for a probability, and cuts them at 0.5.
        raw = self._objective == "binary:logitraw" and self.classes
        return Cutoff(1, float(expit(0.5))) if raw else None

    @property
    def loss(self) -> StatedLoss | None:
        objective = self._config["objective"]
        if self.classes or callable(getattr(self.model, "objective", None)):
            return None
        if self._objective == "reg:tweedie":
            power = objective["tweedie_regression_param"]["tweedie_variance_power"]
            return StatedLoss("tweedie", power=round(float(power), 6))
        if self._objective == "reg:quantileerror":
            level, *others = (
                objective["quantile_loss_param"]["quantile_alpha"].strip("[]()").split(",")
            )
            return None if others else StatedLoss("quantile", quantile=round(float(level), 6))
        return StatedLoss(_LOSSES[self._objective]) if self._objective in _LOSSES else None

    @cached_property
    def signs(self) -> dict[int, int]:
        boosting = self._config["gradient_booster"]
        settings = boosting.get("gbtree", boosting).get("tree_train_param", {})  # DART nests them
        if stated := read_signs(settings.get("monotone_constraints")):
            return stated
        # A model file keeps no settings of the training: neither constraints nor a metric.
        return {} if self._config["metrics"] else signs_in_trees(self.forest)

    @property
    def log_odds(self) -> float | None:
        return 1.0 if self._objective in _LOGISTIC else None

    def cells(self, table: Table, columns: Sequence[str]) -> Table:
        return table  # The stored levels say how a file is to be read.

    def score(self, cells: Table, columns: Sequence[str]) -> np.ndarray:
        features = self.encode(cells, columns)
        if self._objective == "multi:softmax":  # which would give bare labels
            return softmax(self._predict(features, margin=True), axis=1)
        output = self._predict(features, margin=False)
        output = expit(output) if self._objective == "binary:logitraw" else output
        two_classes = self.classes and output.ndim == 1
        return np.column_stack([1 - output, output]) if two_classes else output

    def _predict(self, features: np.ndarray, *, margin: bool) -> np.ndarray:
        if self._is_linear:
            import xgboost

            rows = xgboost.DMatrix(features)
            return self.booster.predict(rows, output_margin=margin, validate_features=False)
        return self.booster.inplace_predict(
            features,
            iteration_range=(0, self._rounds),
            predict_type="margin" if margin else "value",
            validate_features=False,
        )

    def _dump(self) -> dict[str, Any]:
        return from_json(bytes(self.booster.save_raw("json")))["learner"]

    @cached_property
    def forest(self) -> Forest | None:
        return None if self._is_linear else read_trees(self._dump(), self._rounds)

    @property
    def intercept(self) -> np.ndarray:
        """XGBoost stores it on many scales, so it is found from a row of blanks."""
        forest = self.forest
        assert forest is not None
        nodes = forest.roots.copy()
        while (inner := forest.left[nodes] >= 0).any():
            at = nodes[inner]
            nodes[inner] = np.where(forest.missing_left[at], forest.left[at], forest.right[at])
        leaves = np.bincount(forest.outputs, forest.value[nodes, 0], len(forest.offset))
        return self._predict(np.full((1, self.width), np.nan), margin=True).ravel() - leaves

    @property
    def has_levels(self) -> bool:
        return "c" in (self.booster.feature_types or ())

    @cached_property
    def _stored_levels(self) -> dict[int, Levels]:
        return read_levels(self._dump())

    def levels(self, table: Table, columns: Sequence[str]) -> dict[int, list[Any]]:
        coded = [j for j, kind in enumerate(self.booster.feature_types or ()) if kind == "c"]
        found = {j: self._levels_of(table, columns[j], j) for j in coded}
        return {j: levels for j, levels in found.items() if levels is not None}

    def encode(self, table: Table, columns: Sequence[str]) -> np.ndarray:
        features = self.files.matrix(table, columns, self.levels(table, columns), np.float32)
        if (missing := getattr(self.model, "missing", None)) is not None:
            features[features == np.float32(missing)] = np.nan
        return features

    def encode_prepared(self, prepared: Any) -> np.ndarray:
        table = as_table(prepared, absent=np.nan)  # To XGBoost, a sparse matrix's gaps are blanks.
        return self.encode(table, table.names)

    def _levels_of(self, table: Table, name: str, feature: int) -> list[Any] | None:
        stored = self._stored_levels.get(feature)
        if stored is not None and stored.are_whole:
            return stored.known
        levels = self.files.own_categories(table, name)
        if stored is not None:
            sheet = self.files.sheet(table)
            cells = sheet.written.get_column(name) if sheet else table.column(name)
            levels = stored.completed(levels or cells.cast(pl.String).drop_nulls().unique().sort())
        elif levels is None and self.names is None and table.column(name).dtype not in TEXT:
            return None  # It was fitted on an array of codes.
        if levels is None or len(levels) <= self._highest_code(feature):
            raise InputError(
                f'XGBoost has not kept the levels of "{name}". Pass it as a pandas category or a '
                "polars Enum, with all the levels of training in their order."
            )
        return levels

    def _highest_code(self, feature: int) -> int:
        forest = self.forest
        if forest is None:
            return -1
        tested = (each for node, each in forest.levels.items() if forest.feature[node] == feature)
        return max((int(each.max(initial=-1)) for each in tested), default=-1)


def open_xgboost(path: Path) -> Any:
    """The model in a JSON or UBJ file: the wrapper that saved it, or else a Booster."""
    xgboost = import_library("xgboost", path)
    content = bytearray(path.read_bytes())
    try:
        if not _END.search(content[-128:]):  # XGBoost would read past the end, and crash.
            raise ValueError("it does not end as XGBoost's files do")
        booster = xgboost.Booster(model_file=content)
        saver = json.loads(booster.attr("scikit_learn") or "{}").get("_estimator_type")
        if saver not in ("classifier", "regressor"):
            return booster
        model = xgboost.XGBClassifier() if saver == "classifier" else xgboost.XGBRegressor()
        model.load_model(content)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"{path} is cut off, or is no model of XGBoost. Write it again with save_model."
        ) from error
    return model
