"""LightGBM's Booster, its scikit-learn wrappers and its text file. It only ever gets arrays."""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from stayfit.errors import InputError
from stayfit.model.adapters.base import Foreign
from stayfit.model.adapters.libraries import is_a, predicts_as
from stayfit.model.adapters.lightgbm_levels import Categories
from stayfit.model.adapters.monotone import read_signs
from stayfit.model.adapters.stated import LossName, StatedLoss
from stayfit.model.forest import Forest
from stayfit.model.lightgbm_text import read_lightgbm
from stayfit.model.traversal import lay_out
from stayfit.openmp import load_lightgbm
from stayfit.table.table import Table

_END = re.compile(r"(\npandas_categorical:.*(null|\])|end of parameters)\s*$")
_LOSSES: dict[str, LossName] = {
    "regression": "squared",
    "regression_l1": "absolute",
    "poisson": "poisson",
    "gamma": "gamma",
}


class LightGBM(Foreign):
    """Settings are read from the model's text: ``params`` has aliases, and may be empty."""

    @staticmethod
    def takes(model: Any) -> bool:
        kinds = "Booster", "LGBMModel", "LGBMClassifier", "LGBMRegressor", "LGBMRanker"
        fitted = hasattr(model, "booster_") or hasattr(model, "feature_name")
        return predicts_as(model, "lightgbm", *kinds) and fitted

    @property
    def booster(self) -> Any:
        return getattr(self.model, "booster_", self.model)

    @cached_property
    def _text(self) -> str:
        return self.booster.model_to_string(num_iteration=1)

    def _stated(self, pattern: str) -> str:
        found = re.search(pattern, self._text, re.MULTILINE)
        return found[1] if found else ""

    def parameter(self, name: str) -> str:
        """A parameter with which it was trained, or "" if its text does not say."""
        return self._stated(rf"^\[{name}: (.*)\]")

    @property
    def _objective(self) -> str:
        return self._stated(r"^objective=(\w+)")

    @property
    def stored_names(self) -> list[str]:
        return self.booster.feature_name()

    @property
    def is_regressor(self) -> bool:
        if self._objective in ("", "custom"):
            return is_a(self.model, "lightgbm", "LGBMRegressor")
        return not self._objective.startswith(("binary", "multiclass", "cross_entropy"))

    @property
    def loss(self) -> StatedLoss | None:
        if self._objective == "quantile":
            return StatedLoss("quantile", quantile=float(self.parameter("alpha") or 0.9))
        if self._objective == "tweedie":
            power = self.parameter("tweedie_variance_power")
            return StatedLoss("tweedie", power=float(power or 1.5))
        return StatedLoss(_LOSSES[self._objective]) if self._objective in _LOSSES else None

    @property
    def one_against_all(self) -> bool:
        return self._objective == "multiclassova"

    @property
    def signs(self) -> dict[int, int]:
        return read_signs(self._stated(r"^monotone_constraints=(.*)"))

    @property
    def log_odds(self) -> float | None:
        if self._objective == "binary":
            return float(self._stated(r"^objective=.*sigmoid:(\S+)"))
        return 1.0 if self._objective == "cross_entropy" else None

    @cached_property
    def forest(self) -> Forest | None:
        return read_lightgbm(self.booster.model_to_string())

    @property
    def has_levels(self) -> bool:
        return bool(self.booster.pandas_categorical)

    def cells(self, table: Table, columns: Sequence[str]) -> Table:
        return table  # The stored levels say how a file is to be read.

    def score(self, cells: Table, columns: Sequence[str]) -> np.ndarray:
        output = self.booster.predict(self.encode(cells, columns))
        two_classes = self.classes and output.ndim == 1
        return np.column_stack([1 - output, output]) if two_classes else output

    def levels(self, table: Table, columns: Sequence[str]) -> dict[int, list[Any]]:
        return self._categories.by_feature(table, columns)

    def encode(self, table: Table, columns: Sequence[str]) -> np.ndarray:
        return self.files.matrix(table, columns, self.levels(table, columns), np.float64)

    @cached_property
    def _categories(self) -> Categories:
        ranges = self._stated(r"^feature_infos=(.*)").split(" ")
        return Categories(self.booster.pandas_categorical or [], ranges, self.files)


def open_lightgbm(path: Path) -> Any:
    """The Booster in a text file. LightGBM aborts on a damaged one, so it is checked first."""
    lightgbm = load_lightgbm()
    try:
        text = path.read_text(encoding="utf-8")
        if not text.startswith("tree") or not _END.search(text):
            raise ValueError("it does not start and end as LightGBM's text does")
        if forest := read_lightgbm(text):
            lay_out(forest)
        # With the sizes, LightGBM parses trees in threads, where any error aborts the process.
        return lightgbm.Booster(model_str=re.sub(r"\ntree_sizes=.*", "", text, count=1))
    except (ValueError, LookupError, MemoryError, lightgbm.basic.LightGBMError) as error:
        raise InputError(
            f"{path} is cut off, or is no model file of stayfit, LightGBM, XGBoost, CatBoost or "
            "ONNX. Copy it again, or pass the model's predictions instead."
        ) from error
