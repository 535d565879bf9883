"""LightGBM's Booster, its scikit-learn wrappers and its text file. It only ever gets arrays."""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from stayfit.errors import InputError, quoted
from stayfit.model.adapters.base import Foreign
from stayfit.model.adapters.cells import TEXT, codes, numbers
from stayfit.model.adapters.libraries import is_a, predicts_as
from stayfit.model.adapters.monotone import read_signs
from stayfit.model.adapters.stated import LossName, StatedLoss
from stayfit.model.forest import Forest, read_lightgbm
from stayfit.table.cells import to_values
from stayfit.table.table import Table

MATCHED_ROWS = 500  # on which stored levels are matched to columns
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
            return StatedLoss("quantile", quantile=float(self._stated(r"^\[alpha: (.*)\]") or 0.9))
        if self._objective == "tweedie":
            power = self._stated(r"^\[tweedie_variance_power: (.*)\]")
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

    def encode(self, table: Table, columns: Sequence[str]) -> np.ndarray:
        levels, features = self._levels(table, columns), np.empty((len(table), len(columns)))
        for j, name in enumerate(columns):
            coded = j in levels
            features[:, j] = self._codes(table, name, levels[j]) if coded else numbers(table, name)
        return features

    def _codes(self, table: Table, name: str, levels: list[Any]) -> np.ndarray:
        return codes(self.files.spelt_for(table, name, levels), levels)

    @cached_property
    def _settled(self) -> dict[int, list[Any]]:
        """The levels by feature, once some table has shown beyond doubt where they belong."""
        return {}

    def _levels(self, table: Table, columns: Sequence[str]) -> dict[int, list[Any]]:
        """The stored levels, by feature.

        LightGBM keeps a list for each column that was a pandas category, in order, but not which
        columns those were: a declared code has no list, and an ordered category is not declared.
        So each list goes where the cells are its levels, rather than numbers that the model saw.
        """
        stored = self.booster.pandas_categorical or []
        if len(self._settled) == len(stored):
            return self._settled
        table = table.take(np.linspace(0, len(table) - 1, min(len(table), MATCHED_ROWS), dtype=int))
        ranges = self._stated(r"^feature_infos=(.*)").split(" ")
        known = np.full((len(stored), len(columns)), -np.inf)
        evidence = np.zeros(len(columns))
        for j, (name, seen) in enumerate(zip(columns, ranges, strict=True)):
            low, high = _seen_range(seen)
            if low < 0 or low % 1 or high % 1:  # no codes
                continue
            evidence[j] = self._evidence(table, name, seen)
            for i in range(max(j - len(columns) + len(stored), 0), min(j + 1, len(stored))):
                if high < len(stored[i]):
                    known[i, j] = np.isfinite(self._codes(table, name, stored[i])).mean()
        positions = _best_in_order(known + evidence)
        if positions is None:
            raise InputError(f"its stored categories fit none of the columns {quoted(columns)}")
        levels = dict(zip(positions, stored, strict=True))
        if len(table) == MATCHED_ROWS and (known[range(len(stored)), positions] > 0.5).all():
            self._settled.update(levels)
        return levels

    def _evidence(self, table: Table, name: str, seen: str) -> float:
        """How far a column looks like a category, and unlike the numbers that the model saw."""
        cells, (low, high) = table.column(name), _seen_range(seen)
        values, unread = to_values(cells, "number")
        own = table.file is None and self.files.own_categories(table, name) is not None
        if own or (cells.dtype in TEXT and 2 * len(unread) > len(cells) - cells.null_count()):
            return 1.0
        declared = 0.0 if seen.startswith(("[", "none")) else 0.01
        return declared - float(np.mean((values >= low) & (values <= high)))


def _seen_range(seen: str) -> tuple[float, float]:
    """The least and greatest value in training, from "[0:3.5]", the codes "-1:2:0", or "none"."""
    if seen == "none":
        return 0, 0
    values = [float(value) for value in seen.strip("[]").split(":")]
    return min(values) if seen.startswith("[") else 0, max(values)


def _best_in_order(gains: np.ndarray) -> list[int] | None:
    """A column for each row, in rising order, with the greatest total. None if all are -inf."""
    totals = gains.copy()
    for row in range(1, len(gains)):
        totals[row] += np.append(-np.inf, np.maximum.accumulate(totals[row - 1])[:-1])
    if not np.isfinite(totals[-1].max()):
        return None
    positions = [gains.shape[1]]
    for row in totals[::-1]:
        positions.append(int(row[: positions[-1]].argmax()))
    return positions[:0:-1]


def open_lightgbm(path: Path) -> Any:
    """The Booster in a text file. LightGBM aborts on a damaged one, so it is checked first."""
    import lightgbm

    from stayfit.model.traversal import lay_out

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
